"""Making new shards a corpus: its index and its other files are written, and committed."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.files.disk import Disk
from jaxtts_data.files.location import Claim
from jaxtts_data.store import blob, columns
from jaxtts_data.store.committing import switch
from jaxtts_data.store.folder import Folder, merge
from jaxtts_data.store.manifest import INDEX, REJECTED, SHARDS, File, Manifest
from jaxtts_data.store.new_shard import NewShard, widen


class Beside(NamedTuple):
    """Attached arrays and provenance that come with new records, as when a corpus is copied.

    Attributes:
        shards: The shards of the attached arrays.
        schemas: Of the columns that `complete` adds, apart from those of these shards.
        complete: Given a new shard's number and its section of the index, adds those columns.
        attached, computed: For the manifest. They are read once every section is complete.
    """

    shards: Sequence[NewShard]
    schemas: Sequence[pa.Schema]
    complete: Callable[[int, pa.Table], pa.Table]
    attached: dict[str, list[File]]
    computed: dict[str, Any]


def commit(
    claim: Claim,
    shards: Sequence[NewShard],
    *,
    rejected: Iterable[Mapping[str, Any]] = (),
    shared: Mapping[str, Array] | None = None,
    metadata: Mapping[str, Any] | None = None,
    base: Folder | None = None,
    beside: Beside | None = None,
) -> None:
    """Makes the folder the corpus of these shards, after the records of `base` if that is given.

    A corpus that is already there stays whole until the new manifest replaces its own. The caller
    makes sure that ids are unique, and that there is at least one record.
    """
    claim.confirm()
    if beside is None:
        attached, computed = (base.manifest.attached, base.manifest.computed) if base else ({}, {})
        beside = Beside((), (), lambda _, section: section, attached, computed)
    arrays = dict(base.manifest.arrays) if base else {}
    schemas = [*beside.schemas, *([base.index.schema] if base else [])]
    for new in (*shards, *beside.shards):
        widen(arrays, new.arrays)
        schemas.append(new.open_index(claim.folder).schema_arrow)
    schema = columns.common_schema(schemas)
    if both := arrays.keys() & set(schema.names):
        raise InputError(f"{min(both)!r} is an array in some records and a field in others.")

    def sections() -> Iterator[pa.Table]:
        yield from base.index.sections() if base else ()
        for number, new in enumerate(shards):
            yield beside.complete(number, new.open_index(claim.folder).read())

    def rejections() -> Iterator[Mapping[str, Any]]:
        yield from base.rejected() if base else ()
        yield from rejected

    shared = merge("shared array", [base.shared if base else {}, shared or {}])
    manifest = Manifest(
        **write_index(claim, schema, sections()),
        rejected=_write_rejected(claim, rejections()),
        shards=(base.manifest.shards if base else []) + [new.shard for new in shards],
        arrays=dict(sorted(arrays.items())),
        attached=beside.attached,
        shared=write_shared(claim, shared),
        metadata=merge("metadata", [base.manifest.metadata if base else {}, metadata or {}]),
        computed=beside.computed,
    )
    switch(claim, manifest)


def write_index(claim: Claim, schema: pa.Schema, sections: Iterable[pa.Table]) -> dict[str, Any]:
    """Writes the next index, a section at a time. Returns the manifest's entries about it."""
    fingerprint, count = hashlib.sha256(), 0
    options = {"compression": "zstd", "use_dictionary": ["speaker", "language", "split"]}
    with pq.ParquetWriter(claim.scratch / INDEX, schema, **options) as writer:
        for table in sections:
            writer.write_table(columns.conform(table, schema))
            fingerprint.update(columns.content_hashes(table).tobytes())
            count += len(table)
    return {"fingerprint": fingerprint.hexdigest(), "index": _move_in(claim, INDEX, count)}


def _write_rejected(claim: Claim, rejected: Iterable[Mapping[str, Any]]) -> File:
    count = 0
    with (claim.scratch / REJECTED).open("w", encoding="utf-8", errors="replace") as file:
        for entry in rejected:
            file.write(json.dumps(dict(entry), ensure_ascii=False) + "\n")
            count += 1
    return _move_in(claim, REJECTED, count)


def write_shared(claim: Claim, shared: Mapping[str, Array]) -> File | None:
    if not shared:
        return None
    name = "shared.safetensors"
    (claim.scratch / name).write_bytes(blob.pack(shared, {}))
    return _move_in(claim, name, len(shared))


def _move_in(claim: Claim, name: str, records: int) -> File:
    """Moves a file from the scratch folder to `shards/`, with its hash in front of its name."""
    size, checksum = Disk(claim.scratch / name).measure()
    file = File(f"{SHARDS}/{checksum[:12]}-{name}", size, checksum, records)
    (claim.folder / file.path).move_in(claim.scratch / name)
    return file
