"""Which speaker and which language has which id.

For each, a corpus has one list of every name that it ever had, and a name's id is its place there.
The list only grows, and each version uses as much of it as its `name_counts` say. It is stored only
if it is not the order in which the names first appear in the newest index.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxtts_data.corpus.index import Index
from jaxtts_data.corpus.manifest import Manifest
from jaxtts_data.storage.location import Location

LABELS = ("speaker", "language")
NONE = pa.array([], pa.string())

Lists = Mapping[str, pa.Array]
"""For each of `LABELS`, names in the order of their ids."""


class Names:
    """The names of one version.

    Args:
        newest, index: The manifest and the index of the newest version.
        counts: The `name_counts` of the version that is wanted.
    """

    def __init__(
        self, folder: Location, newest: Manifest, index: Index, counts: dict[str, int]
    ) -> None:
        # Read at once, since the next version may store them under another name.
        self._stored = {label: file.read(folder) for label, file in newest.names.items()}
        self._index, self._counts = index, counts
        self._lists: dict[str, pa.Array] = {}

    def of(self, label: str) -> pa.Array:
        """This version's speakers or languages, by id."""
        return self.ever(label)[: self._counts.get(label)]

    def ever(self, label: str) -> pa.Array:
        """As `of`, with those that only other versions have."""
        if label not in self._stored:
            return self._index.distinct(label).values
        if label not in self._lists:
            file = pq.ParquetFile(pa.BufferReader(self._stored[label]))
            self._lists[label] = file.read()["name"].combine_chunks()
        return self._lists[label]


def extended(known: pa.Array, present: pa.Array) -> tuple[pa.Array, int]:
    """The list with the names that are new, and how much of it the `present` ones need."""
    names = pa.chunked_array([known, present]).unique()
    return names, int(np.max(pc.index_in(present, names).to_numpy(), initial=-1)) + 1


def starts_with(names: pa.Array, first: pa.Array) -> bool:
    return bool(names[: len(first)].equals(first))


def write(names: pa.Array, path: Path) -> None:
    pq.write_table(pa.table({"name": names}), path, compression="zstd", use_dictionary=False)
