"""What is worked out for a large corpus is saved in the cache, so that later starts only map it.

A file is named by a hash of all that it was made from, so it is never out of date. It can only
fall out of use, and is then removed.
"""

import contextlib
import functools
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from jaxtts_data.base.digest import digest
from jaxtts_data.base.wording import log
from jaxtts_data.files.cache import cache_folder, cached
from jaxtts_data.files.mapped import Values, append_values, read_values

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
