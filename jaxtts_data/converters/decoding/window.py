"""A file made of some new bytes and a part of another file, without a copy."""

import io
from typing import IO, Any


class Window(io.RawIOBase):
    """`head`, followed by `size` bytes of `file` from `offset`. Closing it leaves `file` open."""

    def __init__(self, file: "Readable", offset: int, size: int, head: bytes = b"") -> None:
        self._file, self._offset, self._head = file, offset, head
        self._size = len(head) + size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = min(max(0, offset + (0, self._position, self._size)[whence]), 1 << 62)
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = max(0, min(len(buffer), self._size - self._position))
        data = self._head[self._position : self._position + wanted]
        if len(data) < wanted:
            start = self._offset + self._position + len(data) - len(self._head)
            data += read_at(self._file, start, wanted - len(data))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


Readable = IO[bytes] | Window


def read_at(file: Readable, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size) or b""
