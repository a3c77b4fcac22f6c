"""Ids at ten million, in little memory: a set of them, and a table of values by id."""

import sqlite3
from collections.abc import Iterable, Iterator

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest64
from jaxtts_data.base.errors import CorpusError
from jaxtts_data.converters.utterance import RejectedError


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


class Lookup:
    """Values by key, in a temporary database that moves to disk as it grows. Close it."""

    def __init__(self, name: str, pairs: Iterable[tuple[str, str]]) -> None:
        self._name = name
        self._database = sqlite3.connect("", check_same_thread=False)
        try:
            self._database.execute("CREATE TABLE pairs (key BLOB, value TEXT)")
            rows = ((_encoded(key), value) for key, value in pairs)
            self._database.executemany("INSERT INTO pairs VALUES (?, ?)", rows)
            self._database.execute("CREATE INDEX keys ON pairs (key)")
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.OperationalError):
                raise CorpusError(
                    f"{name} cannot be indexed: {error}. Set TMPDIR to a folder with more room."
                ) from error
            raise

    def get(self, key: str) -> str | None:
        query = "SELECT DISTINCT value FROM pairs WHERE key = ? LIMIT 2"
        values = self._database.execute(query, (_encoded(key),)).fetchall()
        if len(values) > 1:
            raise RejectedError("duplicate_id", f"{self._name} has {key!r} twice, and they differ.")
        return str(values[0][0]) if values else None

    def __iter__(self) -> Iterator[str]:
        rows = self._database.execute("SELECT DISTINCT key FROM pairs")
        return (key.decode(errors="surrogatepass") for (key,) in rows)

    def close(self) -> None:
        self._database.close()


def _encoded(key: str) -> bytes:
    return key.encode(errors="surrogatepass")
