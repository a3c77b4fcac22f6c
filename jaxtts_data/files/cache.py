"""The folder for files that can be made again, and may be deleted at any time."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from jaxtts_data.base.wording import log
from jaxtts_data.files.local import replacing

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
