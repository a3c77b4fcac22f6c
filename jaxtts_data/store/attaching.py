"""Adding an array to the records of a corpus, in shards of its own."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from jaxtts_data.base.audio import Array
from jaxtts_data.files.location import Claim
from jaxtts_data.store import blob, columns
from jaxtts_data.store.committing import switch
from jaxtts_data.store.folder import Folder
from jaxtts_data.store.new_shard import Encoded, NewShard, widen
from jaxtts_data.store.writer import write_index


def encode_attached(name: str, id: str, array: Array) -> Encoded:
    """What to give `write_shard` for one record's array."""
    entry = blob.pack({name: array}, {"id": id})
    return Encoded([entry], {name: array.dtype.name}, columns.describe_array(name, array))


def commit_attached(
    claim: Claim, base: Folder, name: str, shards: Sequence[NewShard], owners: Array, *, keep: bool
) -> None:
    """Makes shards of attached arrays part of the corpus. Until then the corpus is as it was.

    Args:
        owners: For each entry of the shards in turn, the position of its record.
        keep: Keep what was attached under this name before, for the records that get nothing now.
    """
    earlier = base.manifest.attached.get(name, []) if keep else []
    dtypes = {key: dtype for key, dtype in base.manifest.arrays.items() if keep or key != name}
    for new in shards:
        widen(dtypes, new.arrays)
    cells = columns.concatenate([new.open_index(claim.folder).read() for new in shards])
    numbers = sum(shard.records for shard in earlier) + np.arange(len(cells))
    cells = cells.append_column(columns.row_column(name), pa.array(numbers, pa.int64()))
    own = (f"{name}.", f"_{name}.")
    kept = pa.schema([c for c in base.index.schema if keep or not c.name.startswith(own)])
    schema = columns.common_schema([kept, cells.schema])
    cells = cells.cast(pa.schema([schema.field(column) for column in cells.column_names]))
    entry_of = np.full(len(base), -1)
    entry_of[owners] = np.arange(len(owners))

    def sections() -> Iterator[pa.Table]:
        start = 0
        for table in base.index.sections(kept.names):
            entries = entry_of[start : start + len(table)]
            start += len(table)
            table = columns.conform(table, schema)
            new = cells.take(pa.array(entries, mask=entries < 0))
            for column in new.column_names:
                # The old cells and then the new ones, from which each record takes one.
                both = pa.chunked_array([*table[column].chunks, *new[column].chunks])
                chosen = both.take(np.arange(len(table)) + len(table) * (entries >= 0))
                table = table.set_column(schema.get_field_index(column), column, chosen)
            yield table

    manifest = dataclasses.replace(
        base.manifest,
        **write_index(claim, schema, sections()),
        arrays=dict(sorted(dtypes.items())),
        attached={**base.manifest.attached, name: earlier + [new.shard for new in shards]},
    )
    switch(claim, manifest)
