"""Making many reads at once, for storage that keeps each one waiting."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def overlapped(
    read: Callable[[_Item], _Result], items: Iterable[_Item], at_once: int
) -> Iterator[_Result]:
    """`map(read, items)`, with up to `at_once` calls under way in threads."""
    if at_once == 1:
        for item in items:  # `map` would take a StopIteration from `read` for the end.
            yield read(item)
        return
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(at_once, "jaxtts-read") as pool:
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) == at_once:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
