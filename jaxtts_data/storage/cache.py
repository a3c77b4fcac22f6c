"""The folder for files that can be made again, and may be deleted at any time."""

import contextlib
import functools
import json
import mmap
import os
import shutil
import struct
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
import pyarrow as pa
import xxhash
from filelock import FileLock

from jaxtts_data.base.digest import digest
from jaxtts_data.base.wording import log
from jaxtts_data.storage.disk import load, replacing

_Value = TypeVar("_Value")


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
    path: Path, read: Callable[[Path], _Value | None], write: Callable[[Path], object]
) -> _Value:
    """What `read` makes of a file in the cache. Of processes that start together, one writes it.

    Args:
        read: Checks the file and returns its content, or None if it is missing or damaged.
        write: Writes the file at the path that it is given.

    Raises:
        OSError: if the cache cannot be written.
    """
    if (value := read(path)) is not None:
        return value
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(path.with_suffix(".lock")):
            if (value := read(path)) is None:
                with replacing(path) as temporary:
                    write(temporary)
                value = read(path)
    except NotImplementedError as error:
        raise OSError("its file system has no locks") from error
    if value is None:
        raise OSError(f"{path.name} was changed or removed as soon as it was written")
    return value


# A file of named values that opens without copying, and is checked whole as it opens.
#
#     head      Bytes that the writer put first. They are not checked here.
#     values    NumPy arrays as their bytes, and Arrow tables as IPC streams.
#     contents  JSON that says where those lie, and holds any other values.
#     ending    Where `values` and `contents` start, and the XXH128 of everything after `head`.
#
# Processes that open the same file share one copy of it in memory.

Values = dict[str, Any]
"""By name: NumPy arrays of one dimension, Arrow tables, or JSON values."""

HEAD = "head"
_STARTS = struct.Struct("<QQ")
_CHECKSUM_BYTES = 16
_ALIGNMENT = 64


def append_values(path: Path, name: str, values: Mapping[str, Any]) -> None:
    """Finishes a file whose head, if any, is written. It will open only under this name."""
    with path.open("ab") as file:
        start, contents = file.tell(), {}
        for key, value in values.items():
            contents[key] = _write(file, value)
        starts = _STARTS.pack(start, file.tell())
        file.write(json.dumps(contents).encode() + starts)
    with path.open("ab") as file:
        file.write(_checksum(name, memoryview(load(path))[start:]))


def read_values(path: Path, *, writable: bool = False) -> Values | None:
    """The values and the `HEAD`, or None if the file is missing or damaged.

    With `writable`, the arrays can be changed without changing the file. That keeps it open.
    """
    try:
        content = memoryview(_copy_on_write(path) if writable else load(path))
        body, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
        start, end = _STARTS.unpack(body[-_STARTS.size :])
    except (OSError, ValueError, struct.error):
        return None
    if _checksum(path.name, body[start:]) != checksum:
        return None
    contents = json.loads(bytes(body[end : -_STARTS.size]))
    return {HEAD: body[:start]} | {key: _read(body, entry) for key, entry in contents.items()}


def _write(file: BinaryIO, value: Any) -> dict[str, Any]:
    if not isinstance(value, np.ndarray | pa.Table):
        return {"value": value}
    file.write(bytes(-file.tell() % _ALIGNMENT))
    start = file.tell()
    if isinstance(value, np.ndarray):
        file.write(np.ascontiguousarray(value).data)
        return {"bytes": [start, file.tell()], "dtype": value.dtype.str}
    with pa.ipc.new_stream(file, value.schema) as writer:
        writer.write_table(value)
    return {"bytes": [start, file.tell()]}


def _read(body: memoryview, entry: dict[str, Any]) -> Any:
    if "value" in entry:
        return entry["value"]
    data = body[slice(*entry["bytes"])]
    if "dtype" in entry:
        return np.frombuffer(data, entry["dtype"])
    return pa.ipc.open_stream(pa.py_buffer(data.toreadonly())).read_all()


def _checksum(name: str, data: memoryview) -> bytes:
    return xxhash.xxh3_128_digest(data, xxhash.xxh3_64_intdigest(name.encode()))


def _copy_on_write(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


# What is worked out for a large corpus is saved in the cache, so that later starts only map it. A
# file is named by a hash of all that it was made from, so it is never out of date. It can only fall
# out of use, and is then removed.

LEAST_RECORDS = 200_000
"""For fewer, working things out again takes a few hundredths of a second, and nothing is saved."""

# Raise this whenever the same inputs would give other values, or the files' layout changes.
_VERSION = 1
_HOUR = 3600
_UNUSED_SECONDS = 14 * 24 * _HOUR


def saved(
    kind: str,
    records: int,
    inputs: Callable[[], Iterable[Any]],
    make: Callable[[], Values],
    *,
    writable: bool = False,
) -> Values:
    """What `make` returns. It is called only if the cache has no sound copy.

    Args:
        kind: A word for what this is, with which the file's name starts.
        records: How many records it is about.
        inputs: Gives everything that decides the values, as `quick_hash` takes it.
        writable: Whether the caller may change the arrays. No other caller sees that.
    """
    if records < LEAST_RECORDS:
        return make()
    path = cache_folder() / "mapped" / f"{kind}-{quick_hash(_VERSION, *inputs())}"
    make_once = functools.cache(make)

    def write(temporary: Path) -> None:
        values = make_once()
        _remove_unused(path.parent)
        append_values(temporary, path.name, values)

    try:
        values = cached(path, functools.partial(read_values, writable=writable), write)
    except OSError as error:
        _warn_once(path.parent, error.strerror or str(error))
        return make_once()
    # Arrow would keep the memory that making the values took, which can be gigabytes.
    make_once.cache_clear()
    pa.default_memory_pool().release_unused()
    with contextlib.suppress(OSError):  # A cache that is read-only can still be used.
        os.utime(path)
    return values


def saved_digest(*parts: Any) -> str:
    """`digest(*parts)`. For large arrays it is looked up by their `quick_hash`."""
    records = max(part.size if isinstance(part, np.ndarray) else 0 for part in parts)
    return str(saved("digest", records, lambda: parts, lambda: {"of": digest(*parts)})["of"])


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
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            files[path] = path.stat()
    crowded = sum(file.st_size for file in files.values()) > shutil.disk_usage(folder).free
    oldest = time.time() - (_HOUR if crowded else _UNUSED_SECONDS)
    for path, file in files.items():
        if file.st_mtime < oldest:
            with contextlib.suppress(OSError):  # It may be another user's.
                path.unlink()


@functools.cache
def _warn_once(folder: Path, cause: str) -> None:
    log.warning(
        "Columns and plans cannot be cached in %s (%s), so every start will work them out. "
        "Set JAXTTS_CACHE_DIR to a folder that you can write.",
        *(folder, cause),
    )
