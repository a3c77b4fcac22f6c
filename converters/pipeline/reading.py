"""Going through a whole corpus in order, without waiting for a bucket at every record."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from jaxtts_data.files.object_store import BucketPath
from jaxtts_data.store.folder import Folder

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")
_AHEAD = 32


def read_ahead(
    read: Callable[[_Job], _Result], jobs: Iterable[_Job], folders: Iterable[Folder]
) -> Iterator[_Result]:
    """`map`, with several reads under way if one of the `folders` is in a bucket."""
    if not any(isinstance(folder.path, BucketPath) for folder in folders):
        yield from map(read, jobs)
        return
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(_AHEAD, "jaxtts-read") as pool:
        for job in jobs:
            pending.append(pool.submit(read, job))
            if len(pending) == _AHEAD:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
