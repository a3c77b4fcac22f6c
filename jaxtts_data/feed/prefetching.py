"""Making batches in background threads, before the training loop asks for them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any


class Prefetcher(Iterator[Any]):
    """Yields `make(key)` for each key in order, and starts on the first ones at once.

    An error in `make` is raised in its result's place, never earlier. If the prefetcher is dropped
    without `close`, its threads finish the few calls that were started, and then end.
    """

    def __init__(self, make: Callable[[Any], Any], keys: Iterable[Any], threads: int) -> None:
        self._pool = pool = ThreadPoolExecutor(threads, "jaxtts_data.loader")
        self._unstarted = (pool.submit(make, key) for key in keys)
        # One more than the threads keeps them all busy. A longer queue would only take memory.
        self._started = deque(islice(self._unstarted, threads + 1))

    def __next__(self) -> Any:
        if not self._started:
            raise StopIteration
        result = self._started.popleft().result()
        self._started.extend(islice(self._unstarted, 1))
        return result

    def close(self) -> None:
        """Cancels the calls that have not begun, and waits for the threads to end."""
        self._pool.shutdown(cancel_futures=True)
