"""Numbers that take a whole clip to work out, such as where its silence ends.

Each is worked out when a batch first needs it, and kept in the cache folder for every process and
every later run. From then on only a crop of the clip is read.
"""

import mmap
from collections.abc import Callable, Sequence
from typing import IO

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from jaxtts_data.base.audio import Array
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.view import View
from jaxtts_data.storage.cache import HEAD, Values, cached
from jaxtts_data.storage.location import overlapped


class Measurements:
    """A few floats for each record of a view. Threads can share it.

    Args:
        what: JSON values that name the measurement, with every option that bears on it.
        count: How many floats it gives.
    """

    def __init__(self, view: View, what: object, count: int) -> None:
        self._view = view
        self._lines = {part.folder: _Lines(part.folder, what, count) for part in view.parts}

    def of(self, positions: Sequence[int], measure: Callable[[int], Sequence[float]]) -> Array:
        """A line for each position. `measure(n)` works out that of the n-th, if it is not known."""
        places = [self._view.locate(position) for position in positions]
        lines = [self._lines[folder].get(there) for folder, there in places]
        unknown = [n for n, line in enumerate(lines) if line is None]
        for n, values in zip(
            unknown, overlapped(measure, unknown, self._view.reads_at_once), strict=True
        ):
            lines[n] = line = np.array(values, np.float64).tobytes()
            self._lines[places[n][0]].put(places[n][1], line)
        return np.frombuffer(b"".join(filter(None, lines))).reshape(len(lines), -1)


class _Lines:
    """A line for each record of a folder, and its checksum, in memory that all processes share.

    A line that was never written, is half written or is damaged fails its checksum, and is simply
    worked out again. So processes need no lock.
    """

    def __init__(self, folder: Folder, what: object, count: int) -> None:
        self._size = 8 * count + 8
        blank = np.zeros(len(folder) * self._size, np.uint8).data

        def make(head: IO[bytes]) -> Values:
            head.write(blank)
            return {}

        inputs = [folder.manifest.fingerprint, what, count]
        self._seed = checksum(repr(inputs).encode()) >> 1
        self._bytes: memoryview = cached(
            "measured",
            inputs,
            make,
            lambda: {HEAD: blank},
            access=mmap.ACCESS_WRITE,
            check_head=False,
        )[HEAD]

    def get(self, record: int) -> bytes | None:
        stored = self._bytes[record * self._size : (record + 1) * self._size].tobytes()
        line = stored[:-8]
        return line if stored == self._with_checksum(record, line) else None

    def put(self, record: int, line: bytes) -> None:
        start = record * self._size
        self._bytes[start : start + self._size] = self._with_checksum(record, line)

    def _with_checksum(self, record: int, line: bytes) -> bytes:
        return line + checksum(line, self._seed + record).to_bytes(8)
