"""Records in the form that a recipe asked for."""

import threading

import numpy as np

from jaxtts_data.base.audio import Array, to_float
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.view import View
from jaxtts_data.spec.contract import Example, Spec
from jaxtts_data.transforms.audio import Resample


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

    def reads_parts(self, corpus: Corpus | None = None) -> bool:
        """Whether a part of a stored array is just what the recipe would find in the record."""
        view = (self._corpus if corpus is None else corpus).view
        # Where each read is a slow request, it is better to make one for all of a record's arrays,
        # unless records are long.
        one_request = view.reads_at_once == 1 or len(self._arrays) == 1 or view.has_long_records
        # Shards of format 1 are read whole either way. They must not make long recordings so too.
        in_parts = view.reads_parts or (view.has_tables and view.has_long_records)
        return in_parts and one_request and not (self._spec.prepare or self._resamples(view))

    def _resamples(self, view: View) -> bool:
        rate = self._spec.sample_rate
        return bool(rate and "audio" in self._arrays and view.sample_rates - {rate})

    def read(self, position: int, corpus: Corpus | None = None, labels: bool = True) -> Example:
        """A whole record. Without `labels` it may have its arrays alone, which is quicker."""
        if corpus is None and (cached := self._cache.get(position)):
            return dict(cached)
        view = (self._corpus if corpus is None else corpus).view
        folder, there = view.locate(position)
        if labels or self._spec.prepare or self._room or self._resamples(view):
            record = folder.read(there, self._arrays)
        else:
            record = folder.read_arrays(there, self._arrays)
        if "audio" in record:
            if self._resample and "sample_rate" in record:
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
    return array.nbytes if array.base is None else memoryview(memoryview(array.base).obj).nbytes
