"""The members of a tar, without unpacking it."""

import lzma
import re
import tarfile
import zlib
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..utterance import RejectedError, Span

NAME = re.compile(r".*\.(tar|tar\.gz|tgz|tar\.bz2|tar\.xz)", re.IGNORECASE)
_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ")
_DAMAGE = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError)


@dataclass(frozen=True)
class Member:
    """`file` is good until the next member is asked for. `span` is None in a compressed tar."""

    name: str
    size: int
    file: IO[bytes]
    span: Span | None

    def read(self) -> bytes:
        try:
            return self.file.read()
        except _DAMAGE as error:
            raise _damaged(error) from error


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
        with tarfile.open(path, "r:*" if compressed else "r:", errors="backslashreplace") as tar:
            while (info := tar.next()) is not None:
                tar.members.clear()  # type: ignore[attr-defined]  # It keeps them all otherwise.
                if not compressed and info.offset_data + info.size > size:
                    raise tarfile.ReadError(f"it ends inside {info.name}")
                parts = [part for part in info.name.split("/") if part not in ("", ".", "..")]
                if info.isreg() and parts and parts[-1][0] != "." and "__MACOSX" not in parts:
                    name, file = "/".join(parts), tar.extractfile(info)
                    assert file is not None
                    plain = not compressed and not info.issparse()
                    span = Span(path, info.offset_data, info.size, name) if plain else None
                    yield Member(name, info.size, file, span)
            # tarfile takes a missing or garbled header for the end.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it stops before its end mark")
    except _DAMAGE as error:
        raise _damaged(error) from error


def spans(path: Path) -> dict[str, Span]:
    """The members of an uncompressed tar by name, as far as it can be read."""
    found = {}
    try:
        for member in members(path) if path.is_file() else ():
            if member.span:
                found[member.name] = member.span
    except RejectedError:
        return found  # Each row whose member is lost gets its own rejection.
    return found


def _damaged(error: Exception) -> RejectedError:
    if isinstance(error, OSError) and error.errno is not None:
        raise error  # The disk's fault, not the archive's.
    return RejectedError(
        "damaged_archive",
        f"The archive is damaged or cut short ({error}), and what follows is lost. Copy it again.",
    )
