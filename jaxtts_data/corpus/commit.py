"""Changing a corpus in such a way that it is whole at every moment.

A writer claims the folder, adds files under names that nothing uses yet, and then calls `switch`.
Converting, appending, revising and restoring all end this way, on a disk and in an object store.
"""

import hashlib
import json
import string
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NamedTuple

import pyarrow as pa

from jaxtts_data import jobs
from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError, InputError
from jaxtts_data.corpus import arrivals, columns, record
from jaxtts_data.corpus.folder import Folder, merge
from jaxtts_data.corpus.index import index_writer
from jaxtts_data.corpus.manifest import (
    INDEX,
    MANIFEST,
    REJECTED,
    SHARDS,
    UNFINISHED,
    File,
    Manifest,
    is_ours,
    readable_manifest,
    with_tables,
)
from jaxtts_data.corpus.names import Lists
from jaxtts_data.corpus.shard_writer import NewShard, widen
from jaxtts_data.corpus.versions import next_version
from jaxtts_data.storage.location import Claim, Location

JOB = "job.json"
"""In `unfinished/`: which conversion is under way. Its presence shows that one did not end."""

SCRATCH = "scratch"


def claim_folder(folder: Location) -> AbstractContextManager[Claim]:
    return folder.absolute().claim(f"{UNFINISHED}/{SCRATCH}", (MANIFEST, INDEX, REJECTED))


@contextmanager
def claim_corpus(folder: Location, *, changes: bool = True) -> Iterator[Claim]:
    """Claims a corpus that is there already, and finishes a `switch` that was stopped halfway.

    Args:
        changes: False if the newest version will stay as it is.
    """
    Manifest.read(folder)
    with claim_folder(folder) as claim:
        manifest = Manifest.read(claim.folder)
        is_halfway = manifest != manifest.with_fixed_names()
        if changes or is_halfway:
            _refuse_interrupted_conversion(claim.folder)
        if is_halfway:
            settle(claim, manifest)
        yield claim


def _refuse_interrupted_conversion(folder: Location) -> None:
    """That conversion could not go on after any other change to the corpus."""
    names = (folder / UNFINISHED).list()
    if JOB in names and any(name[0].isdigit() and jobs.is_receipt(name) for name in names):
        raise CorpusError(
            f"A conversion into {folder} was interrupted. Run it again to finish it, or remove "
            f"{folder / UNFINISHED} to give it up."
        )


def switch(
    claim: Claim,
    manifest: Manifest,
    command: str,
    base: Folder | None,
    *,
    ids: Lists | None = None,
    keep: Set[str] = frozenset(),
) -> None:
    """Makes `manifest` the folder's next version.

    Args:
        command: What `history` will say made this version.
        base: The newest version, which is kept. Without it, all that was there is replaced.
        ids: Those of the corpus that the new records were copied from, which they keep.
        keep: For `put_in_place`.
    """
    put_in_place(claim, next_version(claim, manifest, command, base, ids), keep)


def put_in_place(claim: Claim, manifest: Manifest, keep: Set[str] = frozenset()) -> None:
    """Makes `manifest` the folder's own, and then removes what none of its versions names.

    The old manifest may still need `index.parquet` and `rejected.jsonl`, so they cannot simply be
    replaced. The new manifest first names copies in `shards/`. Once it is in place the two files
    are replaced, and it is written again to name them.

    Args:
        keep: Other files to leave, such as the `stopped_work`.
    """
    _check_shards_are_there(claim, manifest)
    claim.commit(MANIFEST, manifest.encode())
    settle(claim, manifest, keep)


def settle(claim: Claim, manifest: Manifest, keep: Set[str] = frozenset()) -> None:
    """The rest of `put_in_place`, once `manifest` is the folder's own."""
    for file, name in ((manifest.index, INDEX), (manifest.rejected, REJECTED)):
        if file.path != name:
            claim.commit(name, file.read(claim.folder))
    manifest = manifest.with_fixed_names()
    claim.commit(MANIFEST, manifest.encode())
    _discard_all_but(claim, manifest, keep)


def _check_shards_are_there(claim: Claim, manifest: Manifest) -> None:
    sizes = {f"{SHARDS}/{name}": size for name, size in (claim.folder / SHARDS).list().items()}
    for file in manifest.files:
        if file.path.startswith(SHARDS) and sizes.get(file.path) != file.bytes:
            raise CorpusError(
                f"{claim.folder / file.path} was removed or changed, so nothing was committed. Run "
                "the same command again. If it fails again, check the corpus with `verify`."
            )


def receipts(claim: Claim, unless: Callable[[dict[str, Any]], bool] | None = None) -> jobs.Receipts:
    """Keeps tasks' results until the commit. One is good while every file that it names is.

    Args:
        unless: Says of an earlier run's result that its task must be done again even so.
    """
    folder = claim.folder

    def is_still_good(result: dict[str, Any]) -> bool:
        return not (unless and unless(result)) and all(f.is_in(folder) for f in _files_in(result))

    return jobs.Receipts(folder / UNFINISHED, is_still_good)


def _files_in(values: Any) -> Iterator[File]:
    """Each `File` among some JSON values, however deep it lies."""
    if isinstance(values, dict) and values.keys() >= {"path", "bytes", "xxh128", "records"}:
        yield File.from_json(values)
    elif isinstance(values, dict | list):
        for part in values.values() if isinstance(values, dict) else values:
            yield from _files_in(part)


def key_start(name: str) -> str:
    """How the keys start of the tasks that make an array or a field."""
    return f"for-{digest(name)[:12]}-"


def stopped_work(folder: Location, *, but: str | tuple[str, ...] = ()) -> set[str]:
    """The paths of the receipts that stopped runs left, and of the files that they name.

    Args:
        but: Leaves out the receipts whose keys start with this. A conversion's start with a digit.
    """
    paths = set()
    for name in (folder / UNFINISHED).list():
        if jobs.is_receipt(name) and not name.startswith(but):
            with suppress(ValueError):
                files = list(_files_in(json.loads((folder / UNFINISHED / name).read_bytes())))
                paths |= {f"{UNFINISHED}/{name}", *(file.path for file in with_tables(files))}
    return paths


def abandon(claim: Claim, keep: Set[str] = frozenset()) -> None:
    """Removes unfinished work. The shards of a corpus that is there stay, even if it is damaged.

    Args:
        keep: Files to leave, such as the `stopped_work` that was there before this claim.
    """
    if (manifest := readable_manifest(claim.folder)) or not holds_corpus(claim.folder):
        _discard_all_but(claim, manifest, keep)


def holds_corpus(folder: Location) -> bool:
    """Whether there is a corpus, or what is left of one."""
    return (folder / MANIFEST).exists() or (folder / INDEX).exists()


def _discard_all_but(claim: Claim, manifest: Manifest | None, keep: Set[str]) -> None:
    kept = {*keep, *(file.path for file in (manifest.files_of_all_versions if manifest else ()))}
    # Receipts go before their shards, so that no other writer adopts one that is about to go.
    claim.remove(UNFINISHED, lambda name: name != JOB and f"{UNFINISHED}/{name}" not in kept)
    claim.remove(SHARDS, lambda name: is_ours(name) and f"{SHARDS}/{name}" not in kept)
    claim.remove(UNFINISHED, lambda name: name == JOB and f"{UNFINISHED}/{name}" not in kept)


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
    ids: Lists | None = None,
    command: str = "convert",
) -> None:
    """Makes the folder the corpus of these shards, after the records of `base` if that is given.

    A corpus that is already there stays whole until the new manifest replaces its own. The caller
    makes sure that ids are unique, and that there is at least one record. `ids` and `command`
    are for `switch`.
    """
    claim.confirm()
    if beside is None:
        attached, computed = (base.manifest.attached, base.manifest.computed) if base else ({}, {})
        beside = Beside((), (), lambda _, section: section, attached, computed)
    arrays = dict(base.manifest.arrays) if base else {}
    schemas = [*beside.schemas, *([base.index.schema, arrivals.OF_RECORDS] if base else [])]
    for new in (*shards, *beside.shards):
        widen(arrays, new.arrays)
        schemas.append(new.open_index(claim.folder).schema_arrow)
    schema = columns.common_schema(schemas)
    if both := arrays.keys() & set(schema.names):
        raise InputError(f"{min(both)!r} is an array in some records and a field in others.")

    def sections() -> Iterator[pa.Table]:
        yield from base.index.sections() if base else ()
        arrival = arrivals.next_after(base) if base else None
        for number, new in enumerate(shards):
            section = beside.complete(number, new.open_index(claim.folder).read())
            yield section if arrival is None else arrivals.appended(section, arrival)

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
        name_counts=base.manifest.name_counts if base else {},
    )
    keep = stopped_work(claim.folder, but=tuple(string.digits)) if base else set()
    switch(claim, manifest, command, base, ids=ids, keep=keep)


def write_index(claim: Claim, schema: pa.Schema, sections: Iterable[pa.Table]) -> dict[str, Any]:
    """Writes the next index, a section at a time. Returns the manifest's entries about it."""
    fingerprint, count = hashlib.sha256(), 0
    with index_writer(claim.scratch / INDEX, schema) as writer:
        for table in sections:
            writer.write_table(columns.conform(table, schema))
            fingerprint.update(columns.content_hashes(table).tobytes())
            count += len(table)
    return {"fingerprint": fingerprint.hexdigest(), "index": File.move_in(claim, INDEX, count)}


def _write_rejected(claim: Claim, rejected: Iterable[Mapping[str, Any]]) -> File:
    count = 0
    with (claim.scratch / REJECTED).open("w", encoding="utf-8", errors="replace") as file:
        for entry in rejected:
            file.write(json.dumps(dict(entry), ensure_ascii=False) + "\n")
            count += 1
    return File.move_in(claim, REJECTED, count)


def write_shared(claim: Claim, shared: Mapping[str, Array]) -> File | None:
    if not shared:
        return None
    name = "shared.safetensors"
    (claim.scratch / name).write_bytes(record.pack(shared, {}))
    return File.move_in(claim, name, len(shared))
