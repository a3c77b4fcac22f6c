"""Grain's prefetching, as both loaders use it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grain


class Prefetching(Iterator[Any]):
    """Yields `make(key)` for each key in order. Grain's threads start on the first ones at once.

    An error in `make` is raised in its result's place, never earlier. If this is dropped without
    `close`, the threads end by themselves.
    """

    def __init__(self, make: Callable[[Any], Any], keys: Sequence[Any], threads: int) -> None:
        used = self._threads = set[threading.Thread]()

        def load(number: int) -> Any:
            used.add(threading.current_thread())
            return make(keys[number])

        # One more than the threads keeps them all busy. A longer queue would only take memory.
        options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
        self._results = iter(grain.MapDataset.range(len(keys)).map(load).to_iter_dataset(options))
        self._results.start_prefetch()

    def __next__(self) -> Any:
        return next(self._results)

    def close(self) -> None:
        """Cancels the calls that have not begun and, unlike Grain, waits for the others."""
        self._results.close()
        for thread in list(self._threads):
            thread.join()
