"""Adding an array to the records of a corpus, in shards of its own."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.store import blob, index
from jaxtts_data.store.folder import Folder
from jaxtts_data.store.manifest import UNFINISHED, File
from jaxtts_data.store.shards import write_shard
from jaxtts_data.store.writer import switch, widen, write_index

_SHARD_BYTES = 256 << 20
_SHARD_RECORDS = 50_000


def attach_array(
    base: Folder, name: str, entries: Iterable[tuple[int, str, Array]], *, keep: bool
) -> None:
    """Stores an array for some records, and commits. Until then the corpus is as it was.

    Args:
        entries: Each record's position, id and array, in any order, once at most. The caller holds
            the lock.
        keep: Keep what was attached under this name before, for the records that get nothing now.
    """
    assert isinstance(base.path, Path)
    (base.path / UNFINISHED).mkdir(exist_ok=True)
    shards = list(base.manifest.attached.get(name, ())) if keep else []
    dtypes = {key: dtype for key, dtype in base.manifest.arrays.items() if keep or key != name}
    cells, places = _write_shards(base.path, len(base), name, entries, shards, dtypes)
    own = (f"{name}.", f"_{name}.")
    kept = pa.schema([column for column in base.schema if keep or not column.name.startswith(own)])
    # Parquet names the items of a list in its own way, so a column that is there keeps its type.
    added = pa.schema([column for column in cells.schema if column.name not in kept.names])
    schema = index.common_schema([kept, added])
    cells = cells.cast(pa.schema([schema.field(column) for column in cells.column_names]))

    def tables() -> Iterator[pa.Table]:
        start = 0
        for table in base.index_pieces(kept.names):
            rows = places[start : start + len(table)]
            start += len(table)
            table, new = index.conform(table, schema), cells.take(pa.array(rows, mask=rows < 0))
            for column in new.column_names:
                both = pa.chunked_array([*table[column].chunks, *new[column].chunks])
                chosen = both.take(np.arange(len(table)) + len(table) * (rows >= 0))
                table = table.set_column(schema.get_field_index(column), column, chosen)
            yield table

    manifest = dataclasses.replace(
        base.manifest,
        **write_index(base.path, schema, tables()),
        arrays=dict(sorted(dtypes.items())),
        attached={**base.manifest.attached, name: shards},
    )
    switch(base.path, manifest)


def _write_shards(
    folder: Path,
    records: int,
    name: str,
    entries: Iterable[tuple[int, str, Array]],
    shards: list[File],
    dtypes: dict[str, str],
) -> tuple[pa.Table, Array]:
    """Extends `shards` and `dtypes`. Returns the new index cells, and each record's row of them."""
    places = np.full(records, -1)
    first_row, count = sum(shard.records for shard in shards), 0
    tables, rest = [], iter(entries)

    def blobs(entries: Iterable[tuple[int, str, Array]]) -> Iterator[bytes]:
        nonlocal count
        rows, size = [], 0
        for position, id, array in entries:
            rows.append(
                {**index.describe_array(name, array), index.row_column(name): first_row + count}
            )
            widen(dtypes, {name: array.dtype.name})
            places[position], count, size = count, count + 1, size + array.nbytes
            yield blob.pack({name: array}, {"id": id})
            if size >= _SHARD_BYTES or len(rows) >= _SHARD_RECORDS:
                break
        tables.append(index.to_table(rows))

    for first in rest:
        stem = f"attached-{len(shards):05d}"
        shards.append(write_shard(folder, stem, blobs(itertools.chain([first], rest))))
    if not tables:
        raise InputError(f"There is no array to attach as {name!r}.")
    schema = index.common_schema(table.schema for table in tables)
    return pa.concat_tables(index.conform(t, schema) for t in tables).combine_chunks(), places
