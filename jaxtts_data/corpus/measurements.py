"""Numbers that take a whole clip to work out, such as where its silence ends.

Each is worked out when a batch first needs it, and kept in the cache folder for every process and
every later run. From then on only a crop of the clip is read.
"""

import contextlib
import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from jaxtts_data.base.audio import Array, memory_file
from jaxtts_data.base.digest import digest
from jaxtts_data.base.wording import log
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.view import View
from jaxtts_data.storage.cache import cache_folder
from jaxtts_data.storage.location import overlapped

_VERSION = 2
_MOST_KEPT = 200_000


class Measurements:
    """A few floats for each record of a view. Threads can share it.

    Args:
        what: JSON values that name the measurement, with every option that bears on it.
        count: How many floats it gives.
    """

    def __init__(self, view: View, what: object, count: int) -> None:
        self._view = view
        self._files = {part.folder: _File(part.folder, what, count) for part in view.parts}

    def of(self, positions: Sequence[int], measure: Callable[[int], Sequence[float]]) -> Array:
        """A line for each position. `measure(n)` works out that of the n-th, if it is not known."""
        places = [self._view.locate(position) for position in positions]
        lines = [self._files[folder].get(there) for folder, there in places]
        unknown = [n for n, line in enumerate(lines) if line is None]
        for n, values in zip(
            unknown, overlapped(measure, unknown, self._view.reads_at_once), strict=True
        ):
            lines[n] = line = np.array(values, np.float64).tobytes()
            self._files[places[n][0]].put(places[n][1], line)
        return np.frombuffer(b"".join(filter(None, lines))).reshape(len(lines), -1)


class _File:
    """A line for each record of a folder, at a fixed place, and followed by its checksum.

    A line that was never written, is half written or is damaged fails its checksum, and is simply
    worked out again. So processes need no lock.
    """

    def __init__(self, folder: Folder, what: object, count: int) -> None:
        key = digest(_VERSION, folder.manifest.fingerprint, what)
        self._seed, self._size = int(key[:15], 16), 8 * count
        self._descriptor = _open(cache_folder() / f"measured-{key[:32]}")
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        # The first records' lines are kept in memory too, which saves a system call for each.
        self._known: dict[int, bytes] = {}

    def get(self, record: int) -> bytes | None:
        if line := self._known.get(record):
            return line
        stored = os.pread(self._descriptor, self._size + 8, record * (self._size + 8))
        line = stored[: self._size]
        if stored != self._with_checksum(record, line):
            return None
        if len(self._known) < _MOST_KEPT:
            self._known[record] = line
        return line

    def put(self, record: int, line: bytes) -> None:
        with contextlib.suppress(OSError):  # With a full disk, it is worked out again next time.
            os.pwrite(
                self._descriptor, self._with_checksum(record, line), record * (self._size + 8)
            )

    def _with_checksum(self, record: int, line: bytes) -> bytes:
        return line + checksum(line, self._seed + record).to_bytes(8)


def _open(path: Path) -> int:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        log.warning(
            "Clips' trim points cannot be cached in %s (%s), so every start will work them out. "
            "Set JAXTTS_CACHE_DIR to a folder that you can write.",
            *(path.parent, error),
        )
    with memory_file() as file:
        return os.dup(file.fileno())
