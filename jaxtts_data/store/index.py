"""`Index`: what is known of a folder's records without reading them. `columns` lists what."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxtts_data.base.audio import Array
from jaxtts_data.files.location import Content


class Distinct(NamedTuple):
    """A column's values in the order of their first appearance, and each record's place in them."""

    values: pa.Array
    numbers: Array


class Index:
    """A column by name, or a cell by position. Threads can share it.

    Args:
        parquet: The bytes of index.parquet.
    """

    def __init__(self, parquet: Content) -> None:
        self._bytes = pa.py_buffer(parquet)
        self._metadata = pq.read_metadata(pa.BufferReader(self._bytes))
        self.schema: pa.Schema = self._open().schema_arrow
        self.names = frozenset(self.schema.names)
        self._kept: dict[str, pa.Array] = {}
        self._distinct: dict[str, Distinct] = {}

    def column(self, name: str) -> pa.ChunkedArray:
        return self.table([name])[name]

    def table(self, names: Iterable[str]) -> pa.Table:
        """Those of the named columns that exist. Even with none, it has a row for each record."""
        return self._open().read([name for name in names if name in self.names])

    def cell(self, name: str, position: int) -> Any:
        """A Python value, or None where the record has none. The column is then kept in memory."""
        if name not in self._kept:
            column = self.column(name)
            is_text = column.type == pa.string()
            self._kept[name] = (
                column.cast(pa.large_string()) if is_text else column
            ).combine_chunks()
        return self._kept[name][position].as_py()

    def distinct(self, name: str) -> Distinct:
        """A column of labels as numbers. It is then kept in memory."""
        if name not in self._distinct:
            # Parquet lists each section's distinct values. Going through only those is quicker.
            parts = self._open(read_dictionary=[name]).read([name])[name].chunks
            listed = pa.chunked_array([part.dictionary for part in parts], pa.string())
            merged = listed.combine_chunks().dictionary_encode()
            ids = merged.indices.to_numpy()
            starts = itertools.accumulate((len(part.dictionary) for part in parts), initial=0)
            numbers = [ids[at:][p.indices.to_numpy()] for at, p in zip(starts, parts, strict=False)]
            self._distinct[name] = Distinct(merged.dictionary, np.concatenate(numbers))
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

    def _open(self, **options: Any) -> pq.ParquetFile:
        # One for each use, since threads cannot share a ParquetFile.
        return pq.ParquetFile(pa.BufferReader(self._bytes), metadata=self._metadata, **options)
