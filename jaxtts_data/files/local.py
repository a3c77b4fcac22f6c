"""Files on this machine. They are written so that a crash leaves the old one or the new one."""

import os
import re
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

StrPath = str | os.PathLike[str]

TEMPORARY = re.compile(r"\..*\.[0-9a-f]{32}\.tmp")
"""Matches what `temporary_name` gives."""

_LARGE_BYTES = 64 << 10
# Linux allows a process 65,530 mappings, and its own memory needs some of them.
_may_be_mapped = threading.Semaphore(40_000)


def load(path: Path) -> bytes | memoryview:
    """A file's content. A large one is mapped, so that processes share one copy in memory."""
    if path.stat().st_size < _LARGE_BYTES or not _may_be_mapped.acquire(blocking=False):
        return path.read_bytes()
    # Python's own mmap would keep a descriptor open for as long as the mapping lives.
    with pa.memory_map(os.fsencode(path)) as file:
        content = np.frombuffer(file.read_buffer(), np.uint8)
    weakref.finalize(content, _may_be_mapped.release).atexit = False
    return content.data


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
