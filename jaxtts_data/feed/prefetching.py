"""Making batches in background threads, before the training loop asks for them."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any


class Prefetcher(Iterator[Any]):
    """Yields `make(key)` for each key in order, and starts on the first ones at once.

    An error in `make` is raised in its result's place, never earlier. If the prefetcher is dropped
    without `close`, its threads finish the few calls that were started, and then end.

    Args:
        pause: Seconds that a call waits before it begins, if every earlier result is ready. That
            leaves the GIL to the caller of `next` for a moment.
    """

    def __init__(
        self, make: Callable[[Any], Any], keys: Iterable[Any], threads: int, pause: float = 0
    ) -> None:
        self._make, self._keys, self._pause = make, iter(keys), pause
        self._pool = ThreadPoolExecutor(threads, "jaxtts_data.loader")
        # One more than the threads keeps them all busy. A longer queue would only take memory.
        self._started = deque(
            self._pool.submit(make, key) for key in islice(self._keys, threads + 1)
        )

    def __next__(self) -> Any:
        if not self._started:
            raise StopIteration
        should_pause = self._pause and self._started[-1].done()
        result = self._started.popleft().result()
        for key in islice(self._keys, 1):
            make = self._make_after_pause if should_pause else self._make
            self._started.append(self._pool.submit(make, key))
        return result

    def _make_after_pause(self, key: Any) -> Any:
        time.sleep(self._pause)
        return self._make(key)

    def close(self) -> None:
        """Cancels the calls that have not begun, and waits for the threads to end."""
        self._pool.shutdown(cancel_futures=True)
