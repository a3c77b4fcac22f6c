"""A set of ids that stays small at ten million."""

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest64


class IdSet:
    """The 64-bit hashes of ids, in 8 bytes each where a set would take 70."""

    def __init__(self, hashes: Array | None = None) -> None:
        self._sorted = np.zeros(0, np.uint64) if hashes is None else np.sort(hashes)
        self._recent: set[int] = set()

    def __contains__(self, id: str) -> bool:
        return self._holds(digest64(id))

    def add(self, id: str) -> bool:
        """Returns whether the id is new."""
        value = digest64(id)
        if self._holds(value):
            return False
        self._recent.add(value)
        if len(self._recent) > max(100_000, len(self._sorted) // 32):
            recent = np.sort(np.fromiter(self._recent, np.uint64))
            self._sorted = np.insert(self._sorted, self._sorted.searchsorted(recent), recent)
            self._recent.clear()
        return True

    def _holds(self, value: int) -> bool:
        if value in self._recent or not len(self._sorted):
            return value in self._recent
        place = self._sorted.searchsorted(np.uint64(value))
        return bool(place < len(self._sorted) and self._sorted[place] == value)
