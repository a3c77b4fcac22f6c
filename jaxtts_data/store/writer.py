"""Writing a corpus: shards first, in any order and by any process, and then one commit."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.files.disk import Disk
from jaxtts_data.files.local import temporary_name
from jaxtts_data.files.location import Claim, Location
from jaxtts_data.store import blob, columns
from jaxtts_data.store.committing import switch
from jaxtts_data.store.folder import Folder, merge
from jaxtts_data.store.manifest import INDEX, REJECTED, SHARDS, UNFINISHED, File, Manifest
from jaxtts_data.store.record import Codec, Record, encode, stored_arrays
from jaxtts_data.store.shards import write_shard


class Entry(NamedTuple):
    """What goes into a shard for one record, the arrays in it, and its cells of the index."""

    blob: bytes
    arrays: Mapping[str, Array]
    cells: dict[str, Any]

    @staticmethod
    def of_record(record: Record, codec: Codec) -> "Entry":
        arrays = stored_arrays(record, codec)
        return Entry(encode(record, arrays, codec), arrays, columns.describe_record(record, arrays))


@dataclass(frozen=True)
class NewShard:
    """A shard that is written but not yet committed.

    Attributes:
        arrays: Each array's name, and a dtype that holds all of its values.
        index: A Parquet file in `unfinished/` with the shard's section of the index.
    """

    shard: File
    arrays: dict[str, str]
    index: File

    @staticmethod
    def from_json(values: Mapping[str, Any]) -> "NewShard":
        """Undoes `dataclasses.asdict`."""
        return NewShard(File(**values["shard"]), values["arrays"], File(**values["index"]))

    def is_in(self, folder: Location) -> bool:
        return self.shard.is_in(folder) and self.index.is_in(folder)

    def open_index(self, folder: Location) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self.index.read(folder)))


def write_entries(folder: Location, scratch: Path, stem: str, entries: Iterable[Entry]) -> NewShard:
    """Writes one shard, holding one entry in memory at a time.

    Both of its files are named after its contents, so those of different runs cannot mix.
    """
    cells: list[dict[str, Any]] = []
    dtypes: dict[str, str] = {}

    def blobs() -> Iterator[bytes]:
        for entry in entries:
            cells.append(entry.cells)
            widen(dtypes, {name: array.dtype.name for name, array in entry.arrays.items()})
            yield entry.blob

    shard = write_shard(folder, scratch, stem, blobs())
    temporary = temporary_name(scratch / INDEX)
    pq.write_table(columns.to_table(cells), temporary)
    index = File(f"{UNFINISHED}/{Path(shard.path).stem}.parquet", *Disk(temporary).measure(), 0)
    (folder / index.path).move_in(temporary)
    return NewShard(shard, dtypes, index)


def widen(dtypes: dict[str, str], more: Mapping[str, str]) -> None:
    """Updates each array's dtype to one that also holds the values of `more`."""
    for name, dtype in more.items():
        dtypes[name] = np.promote_types(dtypes.get(name, dtype), dtype).name


def commit(
    claim: Claim,
    shards: Sequence[NewShard],
    *,
    rejected: Iterable[Mapping[str, Any]] = (),
    shared: Mapping[str, Array] | None = None,
    metadata: Mapping[str, Any] | None = None,
    base: Folder | None = None,
) -> None:
    """Makes the folder the corpus of these shards, after the records of `base` if that is given.

    A corpus that is already there stays whole until the new manifest replaces its own. The caller
    makes sure that ids are unique, and that there is at least one record.
    """
    claim.confirm()
    arrays = dict(base.manifest.arrays) if base else {}
    for new in shards:
        widen(arrays, new.arrays)
    schemas = [new.open_index(claim.folder).schema_arrow for new in shards]
    schema = columns.common_schema(schemas + ([base.index.schema] if base else []))
    if both := arrays.keys() & set(schema.names):
        raise InputError(f"{min(both)!r} is an array in some records and a field in others.")

    def sections() -> Iterator[pa.Table]:
        yield from base.index.sections() if base else ()
        yield from (new.open_index(claim.folder).read() for new in shards)

    def rejections() -> Iterator[Mapping[str, Any]]:
        yield from base.rejected() if base else ()
        yield from rejected

    shared = merge("shared array", [base.shared if base else {}, shared or {}])
    manifest = Manifest(
        **write_index(claim, schema, sections()),
        rejected=_write_rejected(claim, rejections()),
        shards=(base.manifest.shards if base else []) + [new.shard for new in shards],
        arrays=dict(sorted(arrays.items())),
        attached=base.manifest.attached if base else {},
        shared=_write_shared(claim, shared) if shared else None,
        metadata=merge("metadata", [base.manifest.metadata if base else {}, metadata or {}]),
    )
    switch(claim, manifest)


def write_index(claim: Claim, schema: pa.Schema, sections: Iterable[pa.Table]) -> dict[str, Any]:
    """Writes the next index, a section at a time. Returns the manifest's entries about it."""
    fingerprint, count = hashlib.sha256(), 0
    names: dict[str, dict[str, None]] = {"speaker": {}, "language": {}}
    options = {"compression": "zstd", "use_dictionary": ["speaker", "language", "split"]}
    with pq.ParquetWriter(claim.scratch / INDEX, schema, **options) as writer:
        for table in sections:
            writer.write_table(columns.conform(table, schema))
            fingerprint.update(columns.content_hashes(table).tobytes())
            count += len(table)
            for column, seen in names.items():
                seen.update(dict.fromkeys(table[column].unique().to_pylist()))
    return {
        "fingerprint": fingerprint.hexdigest(),
        "index": _move_in(claim, INDEX, count),
        "speakers": list(names["speaker"]),
        "languages": list(names["language"]),
    }


def _write_rejected(claim: Claim, rejected: Iterable[Mapping[str, Any]]) -> File:
    count = 0
    with (claim.scratch / REJECTED).open("w", encoding="utf-8", errors="replace") as file:
        for entry in rejected:
            file.write(json.dumps(dict(entry), ensure_ascii=False) + "\n")
            count += 1
    return _move_in(claim, REJECTED, count)


def _write_shared(claim: Claim, shared: Mapping[str, Array]) -> File:
    name = "shared.safetensors"
    (claim.scratch / name).write_bytes(blob.pack(shared, {}))
    return _move_in(claim, name, len(shared))


def _move_in(claim: Claim, name: str, records: int) -> File:
    """Moves a file from the scratch folder to `shards/`, with its hash in front of its name."""
    size, sha256 = Disk(claim.scratch / name).measure()
    file = File(f"{SHARDS}/{sha256[:12]}-{name}", size, sha256, records)
    (claim.folder / file.path).move_in(claim.scratch / name)
    return file
