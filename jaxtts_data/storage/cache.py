"""The folder for what can be made again, and `cached`, which keeps values there.

A file is named by a hash of all that it was made from, so it is never out of date, and it may be
deleted at any time. It opens without copying, so that processes share one copy in memory:

    head      Bytes that are written a piece at a time, since they may not fit in memory.
    values    An Arrow IPC stream for each.
    ending    The size of `head`, and an XXH128 that is seeded with the file's name.
"""

import contextlib
import functools
import json
import mmap
import os
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import xxhash
from filelock import FileLock

from jaxtts_data.base.digest import digest
from jaxtts_data.base.wording import log
from jaxtts_data.storage.disk import load, replacing

Values = dict[str, Any]
"""By name: NumPy arrays of one dimension, Arrow's chunked arrays, or JSON values."""

HEAD, PATH = "head", "path"
"""Among the values that `cached` reads, the file's head and its path."""

LEAST_RECORDS = 200_000
"""For fewer, working columns and plans out again takes a few hundredths of a second."""

# Raise this whenever the same inputs would give other values, or the files' layout changes.
_VERSION = 2
_HOUR = 3600
_UNUSED_SECONDS = 14 * 24 * _HOUR
_ALIGNMENT = _SIZE_BYTES = 8
_CHECKSUM_BYTES = 16


def cache_folder() -> Path:
    """It may not exist yet."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jaxtts_data")
    chosen = os.environ.get("JAXTTS_CACHE_DIR") or ""
    if "://" in chosen:
        _warn_of_url_once(chosen, default)
        chosen = ""
    return Path(chosen or default).expanduser()


@functools.cache
def _warn_of_url_once(url: str, instead: Path) -> None:
    log.warning(
        "JAXTTS_CACHE_DIR is %s, but the cache must be on a disk, so it is kept in %s. "
        "Set JAXTTS_CACHE_DIR to a local folder.",
        *(url, instead),
    )


def cached(
    kind: str,
    inputs: Iterable[Any],
    make: Callable[[IO[bytes]], Values],
    otherwise: Callable[[], Values],
    *,
    access: int = mmap.ACCESS_READ,
    check_head: bool = True,
) -> Values:
    """What `make` returns, and as `HEAD` what it writes to the file that it is given.

    It is called only if the cache has no sound copy, and by one of the processes that start
    together.

    Args:
        kind: The subfolder of the cache.
        inputs: Everything that decides the values, as `quick_hash` takes it.
        otherwise: Gives the result instead, if the cache cannot be written.
        access: With `ACCESS_COPY` the caller may change the arrays, and nobody else sees that.
            With `ACCESS_WRITE` it may change the head, for everybody. Either keeps the file open.
        check_head: If not, the caller must check each part of the head that it uses.
    """
    path = cache_folder() / kind / quick_hash(_VERSION, kind, *inputs)
    read = functools.partial(_read, path, access, check_head)
    try:
        if (values := read()) is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if (values := read()) is None:
                    _write(path, make, check_head)
                    values = read()
        if values is None:
            raise OSError("a file was changed or removed as soon as it was written")
    except (OSError, NotImplementedError) as error:  # The second means that it has no locks.
        values = otherwise()  # First, since it raises the error again if that was not the cache's.
        _warn_once(cache_folder(), getattr(error, "strerror", None) or str(error))
    with contextlib.suppress(OSError):  # A cache that is read-only can still be used.
        os.utime(path)
    return values


def _write(path: Path, make: Callable[[IO[bytes]], Values], check_head: bool) -> None:
    # What a power cut damages is made again, if opening the file finds it.
    with replacing(path, durable=not check_head) as temporary, temporary.open("wb") as file:
        values = make(file)
        head_bytes = file.tell()
        file.write(bytes(-head_bytes % _ALIGNMENT))
        for name, value in values.items():
            table = _as_table(name, value)
            with pa.ipc.new_stream(file, table.schema) as stream:
                stream.write_table(table)
        file.write(head_bytes.to_bytes(_SIZE_BYTES))
        file.flush()
        file.write(_checksum(path, memoryview(load(temporary))[0 if check_head else head_bytes :]))


def _read(path: Path, access: int, check_head: bool) -> Values | None:
    """None if the file is missing or damaged."""
    try:
        content = memoryview(load(path) if access == mmap.ACCESS_READ else _mapped(path, access))
    except (OSError, ValueError):
        return None
    body, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    head_bytes = int.from_bytes(body[-_SIZE_BYTES:])
    if _checksum(path, body[0 if check_head else head_bytes :]) != checksum:
        return None
    values: Values = {HEAD: body[:head_bytes], PATH: path}
    streams = body[head_bytes + -head_bytes % _ALIGNMENT : -_SIZE_BYTES]
    reader = pa.BufferReader(streams)
    while reader.tell() < len(streams):
        table = pa.ipc.open_stream(reader).read_all()
        values[table.column_names[0]] = _as_value(table, streams)
    return values


def _as_table(name: str, value: Any) -> pa.Table:
    if isinstance(value, pa.ChunkedArray):
        return pa.table({name: value})
    if isinstance(value, np.ndarray):
        # Arrow would pack booleans into bits, which NumPy cannot map.
        numbers = value.view(np.uint8) if value.dtype == bool else value
        return pa.table({name: numbers}, metadata={"dtype": value.dtype.str})
    return pa.table({name: pa.nulls(0)}, metadata={"json": json.dumps(value)})


def _as_value(table: pa.Table, source: memoryview) -> Any:
    """Undoes `_as_table`, for a table that lies in `source`."""
    about = table.schema.metadata or {}
    if b"json" in about:
        return json.loads(about[b"json"])
    if b"dtype" not in about:
        return table[0]
    # Arrow's own view would be read-only, even where the mapping is not.
    start = table[0].chunk(0).buffers()[1].address - pa.py_buffer(source).address if table else 0
    return np.frombuffer(source, about[b"dtype"].decode(), len(table), start)


def _checksum(path: Path, data: memoryview) -> bytes:
    return xxhash.xxh3_128_digest(data, xxhash.xxh3_64_intdigest(path.name.encode()))


def _mapped(path: Path, access: int) -> mmap.mmap:
    with path.open("r+b" if access == mmap.ACCESS_WRITE else "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=access)


def cached_if_large(
    kind: str,
    records: int,
    inputs: Callable[[], Iterable[Any]],
    make: Callable[[], Values],
    *,
    writable: bool = False,
) -> Values:
    """`cached`, for what is quick to make but for a large corpus. Unused files are removed.

    Args:
        records: How many records it is about.
        writable: Whether the caller may change the arrays. No other caller sees that.
    """
    if records < LEAST_RECORDS:
        return make()
    make_once = functools.cache(make)

    def make_room_and_values(_head: IO[bytes]) -> Values:
        _remove_unused(cache_folder() / "mapped")
        return make_once()

    access = mmap.ACCESS_COPY if writable else mmap.ACCESS_READ
    values = cached(f"mapped/{kind}", inputs(), make_room_and_values, make_once, access=access)
    # Arrow would keep the memory that making the values took, which can be gigabytes.
    make_once.cache_clear()
    pa.default_memory_pool().release_unused()
    return values


def cached_digest(*parts: Any) -> str:
    """`digest(*parts)`. For large arrays it is looked up by their `quick_hash`."""
    records = max(part.size if isinstance(part, np.ndarray) else 0 for part in parts)
    values = cached_if_large("digest", records, lambda: parts, lambda: {"of": digest(*parts)})
    return str(values["of"])


def quick_hash(*parts: Any) -> str:
    """An XXH128 of NumPy arrays and JSON values. Unlike a `digest`, no stored run holds one."""
    state = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray) and not part.dtype.hasobject:
            state.update(f"{part.dtype.str}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            state.update(json.dumps([part], default=_as_json).encode())
    return state.hexdigest()


def _as_json(value: Any) -> Any:
    """Options may be numbers of any kind, such as NumPy's or fractions."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)


def _remove_unused(folder: Path) -> None:
    """Files go after two weeks without use, or after an hour once they outweigh the free space.

    A process that has one mapped keeps its content.
    """
    files = {}
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            files[path] = path.stat()
    crowded = sum(file.st_size for file in files.values()) > shutil.disk_usage(folder).free
    oldest = time.time() - (_HOUR if crowded else _UNUSED_SECONDS)
    for path, file in files.items():
        if file.st_mtime < oldest:
            with contextlib.suppress(OSError):  # It may be a folder, or another user's.
                path.unlink()


@functools.cache
def _warn_once(folder: Path, cause: str) -> None:
    log.warning(
        "The cache in %s cannot be written (%s), so every start will do the same work again. "
        "Set JAXTTS_CACHE_DIR to a folder that you can write.",
        *(folder, cause),
    )
