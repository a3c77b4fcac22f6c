"""Files of `key value` lines, and joining them by key without holding them in memory."""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxtts_data.base.errors import CorpusError
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import RejectedError


class KeyedLine(NamedTuple):
    """A line's first word, the rest of it (which may be empty), and its place for messages."""

    key: str
    value: str
    where: str


def keyed_lines(path: Path, source: Source) -> Iterator[KeyedLine]:
    """Yields the lines of a file such as Kaldi's `text`, without comments."""
    name = source.name(path)
    for number, line in text.lines(path, source):
        key, *rest = line.split(None, 1)
        if key.startswith("#"):
            source.notes["comment_line"] += 1
        else:
            yield KeyedLine(key, rest[0].strip() if rest else "", f"{name}, line {number}")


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
