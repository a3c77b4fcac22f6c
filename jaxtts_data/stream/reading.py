"""Records in the form that a recipe asked for."""

import itertools
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxtts_data.base.audio import Array, to_float
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.spec.contract import Example, Spec
from jaxtts_data.transforms.audio import Resample

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

_SLOW_SECONDS = 0.002
_MOST_READS_AT_ONCE = 64
_PROBE_EVERY = 4


class Reader:
    """Reads, resamples and prepares records, and keeps some if the recipe asked for that."""

    def __init__(self, corpus: Corpus, spec: Spec) -> None:
        self._corpus, self._spec = corpus, spec
        self._arrays = frozenset(spec.arrays)
        self._resample = Resample(spec.sample_rate) if spec.sample_rate else None
        # A full cache takes no more. Under a reshuffle, evicting would gain nothing.
        self._cache: dict[int, Example] = {}
        self._room = spec.cache_bytes
        self._lock = threading.Lock()

    def read(self, position: int, corpus: Corpus | None = None) -> Example:
        if corpus is None and (cached := self._cache.get(position)):
            return dict(cached)
        record = (self._corpus if corpus is None else corpus)._read(position, self._arrays)
        if "audio" in record:
            if self._resample:
                record = self._resample.map(record)
            if not self._spec.pcm:
                record["audio"] = to_float(record["audio"])
        if self._spec.prepare:
            record = self._spec.prepare(record)
        if corpus is None and self._room > 0:
            self._keep(position, record)
        return record

    def _keep(self, position: int, record: Example) -> None:
        arrays = [value for value in record.values() if isinstance(value, np.ndarray)]
        size = 1024 + sum(_bytes_held(array) for array in arrays)
        with self._lock:
            if size <= self._room and position not in self._cache:
                for array in arrays:
                    array.flags.writeable = False
                self._cache[position] = dict(record)
                self._room -= size


def _bytes_held(array: Array) -> int:
    """The size of the memory that an array keeps alive, which is more than its own for a view."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return len(array.base) if isinstance(array.base, bytes) else array.nbytes


def _blocked_seconds() -> float:
    """A clock that stands still while this thread runs, or on Linux waits for a core."""
    try:
        queued = int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:
        queued = 0
    return time.perf_counter() - time.thread_time() - queued


class Overlap:
    """Runs a batch's jobs one by one, or all at once while storage keeps them waiting.

    One by one is faster when the bytes are at hand: each record is copied while it is still in the
    processor's cache. The first job of every few batches, run alone, tells which case holds.
    """

    def __init__(self) -> None:
        self._waits = deque([0.0, 0.0], maxlen=5)
        self._batches = itertools.count()

    def map(self, work: Callable[[_Job], _Result], jobs: Sequence[_Job]) -> Iterator[_Result]:
        batch = next(self._batches)
        if jobs and (batch < 2 * _PROBE_EVERY or batch % _PROBE_EVERY == 0):
            start = _blocked_seconds()
            first = work(jobs[0])
            self._waits.append(_blocked_seconds() - start)
            yield first
            jobs = jobs[1:]
        if self._slow():
            with ThreadPoolExecutor(_MOST_READS_AT_ONCE, "jaxtts-read") as pool:
                yield from pool.map(work, jobs)
        else:
            yield from map(work, jobs)

    def _slow(self) -> bool:
        return statistics.median_low(self._waits.copy()) > _SLOW_SECONDS
