"""Files on this machine. They are written so that a crash leaves the old one or the new one."""

import mmap
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

StrPath = str | os.PathLike[str]

TEMPORARY = re.compile(r"\..*\.[0-9a-f]{32}\.tmp")
"""Matches what `temporary_name` gives."""

_LARGE_BYTES = 16 << 20


def load(file: IO[bytes]) -> bytes | memoryview:
    """An open file's content. A large one is mapped, so that it takes no memory of our own."""
    if file.seek(0, os.SEEK_END) > _LARGE_BYTES:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    file.seek(0)
    return file.read()


def temporary_name(path: Path) -> Path:
    """A hidden name beside `path` that no other process will choose."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")


def publish(temporary: Path, path: Path) -> None:
    """Renames a finished file into place, in an order that survives a power cut."""
    _sync(temporary)
    temporary.replace(path)
    _sync(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to write to, which becomes `path` if the block ends without an error."""
    temporary = temporary_name(path)
    try:
        yield temporary
        publish(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
