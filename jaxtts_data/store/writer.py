"""Writing a corpus: pieces first, in any order and by any process, and then one commit."""

import dataclasses
import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.files.local import publish, replacing
from jaxtts_data.store import blob, index
from jaxtts_data.store.folder import Folder, merge
from jaxtts_data.store.manifest import INDEX, REJECTED, SHARDS, UNFINISHED, File, Manifest, is_ours
from jaxtts_data.store.record import Codec, Record, encode, stored_arrays
from jaxtts_data.store.shards import write_shard


@dataclass(frozen=True)
class Piece:
    """A finished shard, and the Parquet file that holds its rows of the index."""

    shard: File
    arrays: dict[str, str]
    index: Path


def write_piece(folder: Path, number: int, records: Iterable[Record], codec: Codec) -> Piece:
    """Writes one shard, holding one record in memory at a time. It may be empty.

    Both of its files are named after its contents, so pieces of different runs cannot mix.
    """
    (folder / UNFINISHED).mkdir(parents=True, exist_ok=True)
    rows: list[dict[str, Any]] = []
    dtypes: dict[str, str] = {}

    def blobs() -> Iterator[bytes]:
        for record in records:
            arrays = stored_arrays(record, codec)
            rows.append(index.describe_record(record, arrays))
            widen(dtypes, {name: array.dtype.name for name, array in arrays.items()})
            yield encode(record, arrays, codec)

    shard = write_shard(folder, f"{number:05d}", blobs())
    piece = Piece(shard, dtypes, folder / UNFINISHED / f"{Path(shard.path).stem}.parquet")
    with replacing(piece.index) as temporary:
        pq.write_table(index.to_table(rows), temporary)
    return piece


def widen(dtypes: dict[str, str], more: Mapping[str, str]) -> None:
    """Updates each array's dtype to one that also holds the values of `more`."""
    for name, dtype in more.items():
        dtypes[name] = np.promote_types(dtypes.get(name, dtype), dtype).name


def commit(
    folder: Path,
    pieces: Sequence[Piece],
    *,
    rejected: Iterable[Mapping[str, Any]] = (),
    shared: Mapping[str, Array] | None = None,
    metadata: Mapping[str, Any] | None = None,
    base: Folder | None = None,
) -> Manifest:
    """Makes `folder` the corpus of these pieces, after the records of `base` if that is given.

    A corpus that is already there stays whole until the new manifest replaces its own. The caller
    makes sure that ids are unique and that nobody else is writing.
    """
    pieces = [piece for piece in pieces if piece.shard.records]
    if not pieces and base is None:
        raise InputError("There are no records to write, and a corpus needs at least one.")
    arrays = dict(base.manifest.arrays) if base else {}
    for piece in pieces:
        widen(arrays, piece.arrays)
    schemas = [pq.read_schema(piece.index) for piece in pieces] + ([base.schema] if base else [])
    schema = index.common_schema(schemas)
    if both := arrays.keys() & set(schema.names):
        raise InputError(f"{min(both)!r} is an array in some records and a field in others.")

    def tables() -> Iterator[pa.Table]:
        if base:
            yield from base.index_pieces()
        yield from (pq.read_table(piece.index) for piece in pieces)

    def rejections() -> Iterator[Mapping[str, Any]]:
        if base:
            yield from base.rejected()
        yield from rejected

    shared = merge("shared array", [base.shared if base else {}, shared or {}])
    manifest = Manifest(
        **write_index(folder, schema, tables()),
        rejected=_write_rejected(folder, rejections()),
        shards=(base.manifest.shards if base else []) + [piece.shard for piece in pieces],
        arrays=dict(sorted(arrays.items())),
        attached=base.manifest.attached if base else {},
        shared=_write_shared(folder, shared) if shared else None,
        metadata=merge("metadata", [base.manifest.metadata if base else {}, metadata or {}]),
    )
    return switch(folder, manifest)


def write_index(folder: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> dict[str, Any]:
    """Writes the next index, a table at a time. Returns the manifest's entries that describe it."""
    fingerprint, count = hashlib.sha256(), 0
    names: dict[str, dict[str, None]] = {"speaker": {}, "language": {}}
    with (
        replacing(folder / UNFINISHED / INDEX) as temporary,
        pq.ParquetWriter(
            temporary, schema, compression="zstd", use_dictionary=["speaker", "language", "split"]
        ) as writer,
    ):
        for table in tables:
            writer.write_table(index.conform(table, schema))
            fingerprint.update(index.content_hashes(table).tobytes())
            count += len(table)
            for column, seen in names.items():
                seen.update(dict.fromkeys(table[column].unique().to_pylist()))
    return {
        "fingerprint": fingerprint.hexdigest(),
        "index": _keep(folder, INDEX, count),
        "speakers": list(names["speaker"]),
        "languages": list(names["language"]),
    }


def switch(folder: Path, manifest: Manifest) -> Manifest:
    """Makes `manifest` the folder's own, and removes what it does not name.

    The index and the rejections have fixed names, which the old manifest may still need. So the new
    ones serve under the names from `_keep` while copies replace the old ones. At every moment the
    manifest names files that match it.
    """
    manifest.write(folder)
    for file, name in ((manifest.index, INDEX), (manifest.rejected, REJECTED)):
        if file.path != name:
            with replacing(folder / name) as temporary:
                shutil.copyfile(folder / file.path, temporary)
    manifest = manifest.settled()
    manifest.write(folder)
    discard_unfinished(folder, manifest)
    return manifest


def discard_unfinished(folder: Path, manifest: Manifest | None) -> None:
    """Removes what writers have left in a folder, apart from the files that `manifest` names."""
    named = {folder / file.path for file in manifest.files} if manifest else set()
    for path in (*(folder / SHARDS).glob("*"), *folder.glob(".*.tmp")):
        if path not in named and is_ours(path.name):
            path.unlink()
    if (folder / UNFINISHED).exists():
        shutil.rmtree(folder / UNFINISHED)


def _write_rejected(folder: Path, rejected: Iterable[Mapping[str, Any]]) -> File:
    count = 0
    with (folder / UNFINISHED / REJECTED).open("w", encoding="utf-8", errors="replace") as file:
        for entry in rejected:
            file.write(json.dumps(dict(entry), ensure_ascii=False) + "\n")
            count += 1
    return _keep(folder, REJECTED, count)


def _write_shared(folder: Path, shared: Mapping[str, Array]) -> File:
    name = "shared.safetensors"
    (folder / UNFINISHED / name).write_bytes(blob.pack(shared, {}))
    return _keep(folder, name, len(shared))


def interim_name(file: File, name: str) -> str:
    return f"{SHARDS}/{file.sha256[:12]}-{name}"


def _keep(folder: Path, name: str, records: int) -> File:
    """Moves a file out of the unfinished folder, to a name that starts with its hash."""
    file = File.measure(folder / UNFINISHED / name, "", records)
    path = interim_name(file, name)
    publish(folder / UNFINISHED / name, folder / path)
    return dataclasses.replace(file, path=path)
