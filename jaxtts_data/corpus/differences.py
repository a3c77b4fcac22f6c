"""The index of an earlier version, stored as the cells in which it differs from the next one's.

A difference is a Parquet file with a row for each record that has such a cell. It has `_position`,
and every column of the earlier index. A cell there is null if the next index has the same, and
else `{"was": value}`. A column or a record that the next index lacks differs in every cell.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxtts_data.base.audio import Array
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.index import Index, index_writer
from jaxtts_data.storage.location import Content

_POSITION = "_position"
_WAS = "was"


def write(earlier: Index, later: Index, path: Path) -> tuple[int, int]:
    """Returns how many rows it wrote, and how many records were added, changed or taken away."""
    cells = [(column.name, pa.struct([(_WAS, column.type)])) for column in earlier.schema]
    schema = pa.schema([(_POSITION, pa.int64()), *cells])
    options = {"use_dictionary": False, "column_encoding": {_POSITION: "DELTA_BINARY_PACKED"}}
    pairs = zip(earlier.sections(), _in_sections(later, earlier.section_sizes), strict=True)
    rows, start = 0, 0
    changed = abs(sum(later.section_sizes) - sum(earlier.section_sizes))
    with pq.ParquetWriter(
        path, schema, compression="zstd", write_statistics=[_POSITION], **options
    ) as writer:
        for old, new in pairs:
            differs = {name: _differing(old[name], new, name) for name in old.column_names}
            if len(places := np.flatnonzero(np.any(list(differs.values()), axis=0))):
                cells = [_was(old[name], mask, places) for name, mask in differs.items()]
                writer.write_table(pa.table([start + places, *cells], schema=schema))
            same = columns.content_hashes(old)[: len(new)] == columns.content_hashes(new)
            changed += int((~same).sum())
            rows, start = rows + len(places), start + len(old)
    return rows, changed


def _differing(old: pa.ChunkedArray, later: pa.Table, name: str) -> Array:
    differs = np.ones(len(old), bool)
    if not _has(later, name) or later[name].type != old.type:
        return differs
    old, new = old[: len(later)].combine_chunks(), later[name].combine_chunks()
    if pa.types.is_float64(old.type):  # By their bits, so that NaN is NaN, and -0.0 is not 0.0.
        old, new = old.view(pa.int64()), new.view(pa.int64())
    if old.equals(new):
        differs[: len(new)] = False
    elif pa.types.is_nested(old.type):
        differs[: len(new)] = [
            a != b for a, b in zip(old.to_pylist(), new.to_pylist(), strict=True)
        ]
    else:
        differs[: len(new)] = pc.coalesce(
            pc.not_equal(old, new), pc.xor(old.is_null(), new.is_null())
        )
    return differs


def _was(cells: pa.ChunkedArray, differs: Array, places: Array) -> pa.StructArray:
    is_same = pa.array(~differs[places])
    return pa.StructArray.from_arrays([cells.take(places).combine_chunks()], [_WAS], mask=is_same)


def rebuild(newest: Index, differences: Sequence[Content], sizes: Sequence[int]) -> Array:
    """The bytes of an earlier index, made a section at a time.

    Args:
        differences: That of the version that is wanted, and then those of all that came after it.
        sizes: How many records each of its sections has.
    """
    files = [_Difference(content) for content in differences]
    schema, sink, start = files[0].schema, pa.BufferOutputStream(), 0
    with index_writer(sink, schema) as writer:
        for size, section in zip(sizes, _in_sections(newest, sizes), strict=True):
            found = [rows for file in files[::-1] for rows in file.rows(start, start + size)]
            cells = [_column(column, section, found, start, size) for column in schema]
            writer.write_table(pa.table(cells, schema=schema))
            start += size
    return np.frombuffer(sink.getvalue(), np.uint8)


def _column(
    column: pa.Field, newest: pa.Table, found: Iterable[pa.Table], start: int, size: int
) -> pa.ChunkedArray:
    """Each cell comes from the last of `found` that has it, or else from the newest index.

    Where the column has another type, a table that comes later in `found` has all of its cells.
    """
    name, chosen = column.name, np.arange(size)
    is_kept = _has(newest, name) and newest[name].type == column.type
    chunks = newest[name].chunks if is_kept else []
    count = sum(map(len, chunks))
    for rows in found:
        if _has(rows, name) and rows[name].type.field(_WAS).type == column.type:
            differs = rows[name].is_valid()
            places = rows[_POSITION].filter(differs).to_numpy() - start
            chosen[places] = count + np.arange(len(places))
            chunks += pc.struct_field(rows[name].filter(differs), _WAS).chunks
            count += len(places)
    return pa.chunked_array(chunks, column.type).take(chosen)


class _Difference:
    def __init__(self, content: Content) -> None:
        self._file = pq.ParquetFile(pa.BufferReader(content))
        _, *cells = self._file.schema_arrow
        self.schema = pa.schema([(cell.name, cell.type.field(_WAS).type) for cell in cells])
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        ranges = (group.column(0).statistics for group in groups)
        self._ranges = np.array([(each.min, each.max) for each in ranges]).reshape(-1, 2)

    def rows(self, start: int, stop: int) -> Iterator[pa.Table]:
        """Those about the records from `start` to `stop`."""
        for group in np.flatnonzero((self._ranges[:, 0] < stop) & (self._ranges[:, 1] >= start)):
            rows = self._file.read_row_group(group, use_threads=False)
            first, end = rows[_POSITION].to_numpy().searchsorted([start, stop])
            yield rows[first:end]


def _has(table: pa.Table, column: str) -> bool:
    """Unlike `column_names`, this takes no longer with a thousand columns."""
    return bool(table.schema.get_field_index(column) >= 0)


def _in_sections(index: Index, sizes: Iterable[int]) -> Iterator[pa.Table]:
    """An index cut into sections of these sizes. Beyond its end they are short, or empty."""
    sections, rest = index.sections(), index.schema.empty_table()
    for size in sizes:
        while len(rest) < size and (section := next(sections, None)) is not None:
            rest = pa.concat_tables([rest, section]) if len(rest) else section
        yield rest[:size]
        rest = rest[size:]
