"""`Index`: what is known of a folder's records without reading them. `columns` lists what."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxtts_data.base.audio import Array
from jaxtts_data.storage.cache import Values, cached_if_large, quick_hash
from jaxtts_data.storage.location import Content

_PIECE_RECORDS = 1 << 18


class Distinct(NamedTuple):
    """A column's values in the order of their first appearance, and each record's place in them."""

    values: pa.Array
    numbers: Array


class Index:
    """A column by name, or a cell by position. Threads can share it.

    What `cell` and `distinct` keep of a large index is mapped from the cache folder.

    Args:
        parquet: The bytes of index.parquet.
    """

    def __init__(self, parquet: Content) -> None:
        self._bytes = pa.py_buffer(parquet)
        self._metadata = pq.read_metadata(pa.BufferReader(self._bytes))
        self.schema: pa.Schema = self._open().schema_arrow
        self.names = frozenset(self.schema.names)
        self._kept: dict[str, pa.ChunkedArray] = {}
        self._distinct: dict[str, Distinct] = {}

    @cached_property
    def checksum(self) -> str:
        return quick_hash(np.frombuffer(self._bytes, np.uint8))

    def column(self, name: str) -> pa.ChunkedArray:
        return self.table([name])[name]

    def table(self, names: Iterable[str]) -> pa.Table:
        """Those of the named columns that exist. Even with none, it has a row for each record."""
        return self._open().read([name for name in names if name in self.names])

    def cell(self, name: str, position: int) -> Any:
        """A Python value, or None where the record has none. The column is then kept."""
        if name not in self._kept:
            kept = self._cached("cells", name, lambda: {"of": in_few_chunks(self.column(name))})
            self._kept[name] = kept["of"]
        return self._kept[name][position].as_py()

    def distinct(self, name: str) -> Distinct:
        """A column of labels as numbers. It is then kept."""
        if name not in self._distinct:
            kept = self._cached("labels", name, lambda: self._numbered(name))
            self._distinct[name] = Distinct(kept["values"].chunk(0), kept["numbers"])
        return self._distinct[name]

    @property
    def section_sizes(self) -> list[int]:
        """The index is stored in sections of consecutive records, about one for each shard."""
        return [self._metadata.row_group(n).num_rows for n in range(self._metadata.num_row_groups)]

    def section(self, number: int, names: list[str] | None = None) -> pa.Table:
        return self._open().read_row_group(number, names)

    def sections(self, names: list[str] | None = None) -> Iterator[pa.Table]:
        """All of the index, without holding it in memory."""
        return (self.section(number, names) for number in range(self._metadata.num_row_groups))

    def in_batches(self, names: list[str], records: int) -> Iterator[pa.RecordBatch]:
        """Some columns, this many records at a time."""
        yield from self._open().iter_batches(records, columns=names)

    def reduced(self, names: list[str], dtype: type, of: Callable[[pa.Table], Any]) -> Array:
        """A value for each record, which `of` makes from some columns, a piece at a time.

        That takes less memory and time than reading them whole. If none exists, the values are 0.
        """
        values, start = np.zeros(self._metadata.num_rows, dtype), 0
        if present := [name for name in names if name in self.names]:
            for piece in self.in_batches(present, _PIECE_RECORDS):
                values[start : start + len(piece)] = of(pa.Table.from_batches([piece]))
                start += len(piece)
        return values

    def _numbered(self, name: str) -> Values:
        # Parquet lists each section's distinct values. Going through only those is quicker.
        parts = self._open(read_dictionary=[name]).read([name])[name].chunks
        listed = pa.chunked_array([part.dictionary for part in parts], pa.string())
        merged = listed.combine_chunks().dictionary_encode()
        ids = merged.indices.to_numpy()
        starts = itertools.accumulate((len(part.dictionary) for part in parts), initial=0)
        numbers = [ids[at:][p.indices.to_numpy()] for at, p in zip(starts, parts, strict=False)]
        return {"values": pa.chunked_array([merged.dictionary]), "numbers": np.concatenate(numbers)}

    def _cached(self, kind: str, column: str, make: Callable[[], Values]) -> Values:
        return cached_if_large(kind, self._metadata.num_rows, lambda: [self.checksum, column], make)

    def _open(self, **options: Any) -> pq.ParquetFile:
        # One for each use, since threads cannot share a ParquetFile.
        return pq.ParquetFile(pa.BufferReader(self._bytes), metadata=self._metadata, **options)


def in_few_chunks(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """That is one chunk, unless it holds more than 2 GB of text."""
    return pa.table({"": column}).combine_chunks()[0]
