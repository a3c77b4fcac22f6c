"""`Index`: what is known of a folder's records without reading them. `columns` lists what."""

import itertools
import json
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import DamageError
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.record import LABELS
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
        self._of_thread = threading.local()
        self._kept: dict[str, pa.ChunkedArray] = {}
        self._distinct: dict[str, Distinct] = {}

    @cached_property
    def checksum(self) -> str:
        return quick_hash(np.frombuffer(self._bytes, np.uint8))

    def column(self, name: str) -> pa.ChunkedArray:
        return self.table([name])[name]

    def table(self, names: Iterable[str]) -> pa.Table:
        """Those of the named columns that exist. Even with none, it has a row for each record."""
        return self._file.read([name for name in names if name in self.names])

    def cell(self, name: str, position: int) -> Any:
        """A Python value, or None where the record has none. The column is then kept."""
        if name not in self._kept:
            kept = self._cached("cells", name, lambda: {"of": in_few_chunks(self.column(name))})
            self._kept[name] = kept["of"]
        return self._kept[name][position].as_py()

    def edited(self, position: int, record: dict[str, Any]) -> dict[str, Any]:
        """A record as its shard holds it, with the labels and fields that were changed since."""
        edits = columns.EDITS in self.names and self.cell(columns.EDITS, position)
        return columns.edited(record, json.loads(edits)) if edits else record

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
        return self._file.read_row_group(number, names)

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

    @property
    def _file(self) -> pq.ParquetFile:
        """Threads cannot share one, and opening it takes a time that grows with the columns."""
        if not hasattr(self._of_thread, "file"):
            self._of_thread.file = self._open()
        return self._of_thread.file

    def _open(self, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self._bytes), metadata=self._metadata, **options)


class Listing:
    """What an index says of the entries of a folder's own shards, or of an attached array's.

    They are numbered on from one shard to the next.
    """

    def __init__(self, index: Index, attached: str | None) -> None:
        self._index, self._attached = index, attached

    def position(self, number: int) -> int:
        """That of an entry's record, or -1 for an attached array that was replaced."""
        if self._attached is None:
            return number
        return int(self._owners[number]) if number < len(self._owners) else -1

    def id_of(self, number: int) -> str:
        position = self.position(number)
        return str(self._index.cell("id", position)) if position >= 0 else ""

    def check(self, number: int, entry: dict[str, Any]) -> None:
        """Raises `DamageError` unless all that a decoded entry holds is as the index says."""
        position, names = self.position(number), self._index.names

        def cell(name: str) -> Any:
            return self._index.cell(name, position) if name in names else None

        if entry.get("id") != cell("id"):
            raise DamageError(f"it holds the record {entry.get('id')!r} there")
        arrays = {name: value for name, value in entry.items() if isinstance(value, np.ndarray)}
        rest = {name: value for name, value in entry.items() if name not in arrays}
        if self._attached:
            held = [self._attached]
        else:
            held = [n for n in columns.arrays_in(names) if cell(columns.row_column(n)) is None]
            rest = self._index.edited(position, rest)
            if columns.stored_label_hash(rest) != cell(columns.LABEL_HASH):
                label = next((name for name in LABELS if rest.get(name) != cell(name)), "fields")
                raise DamageError(f"it and the index disagree on {label}")
        expected = {name: cell(columns.hash_column(name)) for name in held}
        found = {n: columns.array_hash(n, a, rest.get("sample_rate")) for n, a in arrays.items()}
        if wrong := [name for name in {*found, *held} if found.get(name) != expected.get(name)]:
            raise DamageError(f"it and the index disagree on {min(wrong)}")

    @cached_property
    def _owners(self) -> Array:
        assert self._attached is not None
        numbers = self._index.column(columns.row_column(self._attached)).fill_null(-1).to_numpy()
        owners = np.full(numbers.max() + 1, -1)
        owners[numbers[numbers >= 0]] = np.flatnonzero(numbers >= 0)
        return owners


def index_writer(file: Path | pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    """Each table that it is given becomes a section."""
    labels = ["speaker", "language", "split"]
    return pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=labels)


def in_few_chunks(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """That is one chunk, unless it holds more than 2 GB of text."""
    return pa.table({"": column}).combine_chunks()[0]
