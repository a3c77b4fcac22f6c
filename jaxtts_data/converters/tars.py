"""The members of a tar, without unpacking it."""

import io
import lzma
import re
import tarfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from jaxtts_data.converters.utterance import RejectedError, Span

NAME = re.compile(r".*\.(tar|tar\.gz|tgz|tar\.bz2|tar\.xz)", re.IGNORECASE)
_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ")
_DAMAGE = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError)


@dataclass(frozen=True)
class Member:
    """One file in a tar.

    Attributes:
        file: Its content, which can be read only until the next member is asked for.
        span: Where its bytes lie in the tar, or None if the tar is compressed.
    """

    name: str
    size: int
    file: IO[bytes]
    span: Span | None

    def read(self) -> bytes:
        try:
            return self.file.read()
        except _DAMAGE as error:
            raise _damaged(error) from error


def at_span(span: Span) -> Member:
    """A member that an earlier pass found. Its content is to be read through its span."""
    return Member(span.name, span.size, io.BytesIO(), span)


def is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(5).startswith(_COMPRESSED)


def members(path: Path) -> Generator[Member]:
    """Yields the regular files that are not hidden, under names without ".." or a leading "/".

    Raises:
        RejectedError: where the archive turns out to be damaged or cut short.
    """
    compressed, size = is_compressed(path), path.stat().st_size
    try:
        with (
            path.open("rb") as raw,
            tarfile.open(
                None, "r:*" if compressed else "r:", raw, errors="backslashreplace"
            ) as tar,
        ):
            while (info := tar.next()) is not None:
                # tarfile remembers every header, which takes too much memory in a large tar.
                tar.members.clear()  # type: ignore[attr-defined]
                if not compressed and info.offset_data + info.size > size:
                    raise tarfile.ReadError(f"it ends inside {info.name}")
                name = member_name(info.name)
                parts = name.split("/")
                if info.isreg() and name and parts[-1][0] != "." and "__MACOSX" not in parts:
                    file = tar.extractfile(info)
                    assert file is not None
                    plain = not compressed and not info.issparse()
                    span = Span(path, info.offset_data, info.size, name) if plain else None
                    yield Member(name, info.size, file, span)
            # tarfile ends quietly at a missing or garbled header, so look for the real end mark.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it stops before its end mark")
    except _DAMAGE as error:
        raise _damaged(error) from error


def member_name(written: str) -> str:
    """The name that `members` gives: "/a/../b.wav" becomes "a/b.wav"."""
    return "/".join(part for part in written.split("/") if part not in ("", ".", ".."))


def spans(path: Path) -> Iterator[Span]:
    """Where the members of an uncompressed tar lie, in order. A missing tar has none.

    It stops at damage without an error, since each entry whose member is lost is rejected later.
    """
    if path.is_file():
        with suppress(RejectedError):
            yield from (member.span for member in members(path) if member.span)


def _damaged(error: Exception) -> RejectedError:
    if isinstance(error, OSError) and error.errno is not None:
        raise error  # The disk failed. The archive itself may be whole.
    return RejectedError(
        "damaged_archive",
        f"The archive is damaged or cut short ({error}), and what follows is lost. Copy it again.",
    )
