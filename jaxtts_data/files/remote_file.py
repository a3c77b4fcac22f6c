"""An object in a store, read as a file is: a block at a time, and never kept on the disk."""

import errno
import io
import os
from collections import deque
from typing import Any, NamedTuple

from jaxtts_data.base.errors import CorpusError, DamageError
from jaxtts_data.files.locating import locate

# A file that is read from start to end is fetched in blocks that double, between these sizes.
_FIRST_BLOCK, _LARGEST_BLOCK = 128 << 10, 16 << 20
# Fetching this much takes about as long as starting a request, so it is not worth skipping.
_WORTH_SKIPPING = 2 << 20
# Parquet's columns lie apart, and are read in turns.
_BLOCKS_HELD = 3


class Block(NamedTuple):
    start: int
    data: bytearray

    @property
    def stop(self) -> int:
        return self.start + len(self.data)


def fetch(url: str, size: int, start: int, stop: int) -> Block:
    """A part of an object that was listed with this size, in one request."""
    block = Block(start, bytearray(max(0, min(stop, size) - start)))
    try:
        if block.data:
            locate(url).open(size).read_into([memoryview(block.data)], start, block.stop)
    except (FileNotFoundError, DamageError) as error:
        raise CorpusError(
            f"{url} was changed or removed while it was being read. "
            "Once nothing is writing there, run the same command again."
        ) from error
    return block


class RemoteFile(io.RawIOBase):
    """`fetched` is a part of the object that is here already."""

    def __init__(self, url: str, size: int, fetched: Block | None) -> None:
        self._url, self._size, self._position = url, size, 0
        self._blocks = deque([fetched] if fetched else [], _BLOCKS_HELD)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        held = (block for block in self._blocks if block.start <= self._position < block.stop)
        block = next(held, None) or self._fetch(len(buffer))
        part = memoryview(block.data)[self._position - block.start :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def readall(self) -> bytes:
        rest = bytearray(max(0, self._size - self._position))
        unread = memoryview(rest)
        while unread:
            unread = unread[self.readinto(unread) :]
        return bytes(rest)

    def _fetch(self, wanted: int) -> Block:
        """The block that starts here. It is larger than one that it follows."""
        start = self._position
        followed = [len(b.data) for b in self._blocks if 0 <= start - b.stop < _WORTH_SKIPPING]
        length = max(min(2 * max(followed, default=0), _LARGEST_BLOCK), _FIRST_BLOCK, wanted)
        stop = min([start + length, *(b.start for b in self._blocks if b.start > start)])
        self._blocks.append(fetch(self._url, self._size, start, stop))
        return self._blocks[-1]
