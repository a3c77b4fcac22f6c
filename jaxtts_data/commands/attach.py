"""`attach`: arrays that were computed later, added to a corpus by id."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data import jobs
from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest64, digest_all
from jaxtts_data.base.errors import CorpusError, Error, InputError, OptionError
from jaxtts_data.base.wording import as_lines, by_name, counted
from jaxtts_data.converters.arrays import load_arrays, path_or_array
from jaxtts_data.converters.manifests.paths import clean_id, walk
from jaxtts_data.converters.pipeline.downloads import AT_ONCE, fetched_whole
from jaxtts_data.converters.utterance import RejectedError, Rejection
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.commit import claim_corpus, key_start, receipts
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.provenance import flags, has, stale_column
from jaxtts_data.corpus.record import check_name
from jaxtts_data.corpus.revision import Revision
from jaxtts_data.corpus.scope import Scope
from jaxtts_data.corpus.shard_writer import (
    AttachedWriter,
    NewShard,
)
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.location import Claim, Location, overlapped
from jaxtts_data.storage.remote_path import RemotePath, source_path, version_of

_SHARD_BYTES = 256 << 20
_SHARD_RECORDS = 50_000
_LISTED = 1000

_Reject = Callable[[Rejection], None]


@dataclass(frozen=True)
class Attachment:
    """What `attach` did.

    Attributes:
        corpus: The records that were worked on, as they are now.
        attached: How many records got the array now.
        without: How many records still lack it.
        rejected: How many arrays were not stored, by reason.
        rejections: The first 1,000 of those.
    """

    path: Path | Location
    corpus: Corpus = field(compare=False, repr=False)
    name: str
    attached: int
    without: int
    rejected: dict[str, int]
    rejections: tuple[Rejection, ...]

    def __str__(self) -> str:
        lines = [f"Attached {self.name!r} to {counted(self.attached, 'record')} of {self.path}."]
        if self.without:
            lines.append(f"{counted(self.without, 'record')} without it.")
        if self.rejected:
            lines.append(f"Not stored: {by_name(self.rejected)}.")
        return as_lines([*lines, *(f"  {rejection}" for rejection in self.rejections[:10])])


def attach(
    corpus: Corpus | StrPath,
    name: str,
    arrays: StrPath | Mapping[str, Any] | Iterable[tuple[str, Any]],
    *,
    strict: bool = False,
    overwrite: bool = False,
    append: bool = False,
) -> Attachment:
    """Adds an array to records, without rewriting their audio.

    A recipe that reads only attached arrays reads no audio. If this fails or is stopped, the corpus
    stays as it was, and after a stop the same call keeps the shards that were finished. An open
    `Corpus` does not change: use the result's `corpus`.

    Args:
        corpus: A corpus's folder or URL, or a `Corpus`. Of a selection, only its records change.
        arrays: Arrays or `.npy` paths by id, as a mapping or as pairs in any order; or a folder
            of `<id>.npy` files, which may be in an object store.
        strict: Fail at an array that cannot be stored, such as one whose id is unknown.
        overwrite: Replace all that was attached to the records under this name.
        append: Keep that, and add the array to records that lack it.
    """
    scope = Scope(corpus, "attach")
    rejected: Counter[str] = Counter()
    rejections: list[Rejection] = []

    def reject(rejection: Rejection) -> None:
        if strict:
            raise InputError(f"{rejection} Nothing was attached.")
        rejected[rejection.reason] += 1
        if len(rejections) < _LISTED:
            rejections.append(rejection)

    with claim_corpus(scope.location) as claim:
        base = Folder(claim.folder)
        revision, chosen = Revision(claim, base, f"attach {name}"), scope.chosen(base)
        _check_name(base, name, chosen, overwrite=overwrite, append=append)
        if not append:
            revision.withdraw(name, chosen)
        had = has(base, name) & ~flags(base, stale_column(name)) & chosen & append
        items = _admit(base, name, _pairs(arrays), chosen, had, reject)
        attached = 0
        try:
            tasks = _cut_tasks(items, name, len(revision.attached.get(name, ())))
            for new, owners in _write(claim, name, tasks, reject):
                revision.attach(name, new, owners)
                revision.note_given(name, owners)
                attached += len(owners)
            if not attached:
                raise InputError(
                    f"Nothing was attached: {by_name(rejected)}.\n{rejections[0]}"
                    if rejections
                    else f"There is no array to attach as {name!r}."
                )
            revision.commit(finishes=key_start(name))
        except Error:
            revision.abandon()
            raise
        return Attachment(
            path=scope.location.for_users(),
            corpus=scope.reopened(),
            name=name,
            attached=attached,
            without=int(chosen.sum() - had.sum()) - attached,
            rejected=dict(rejected),
            rejections=tuple(rejections),
        )


def _check_name(base: Folder, name: str, chosen: Array, *, overwrite: bool, append: bool) -> None:
    if overwrite and append:
        raise OptionError("--overwrite and --append contradict each other. Pass one of them.")
    try:
        check_name(name)
    except InputError as error:
        raise OptionError(str(error)) from None
    if name in base.manifest.attached:
        if not (overwrite or append):
            raise CorpusError(
                f"{name!r} is attached to {base.location} already. Pass --overwrite to replace "
                "it, or --append to add it to more records."
            )
        with_the_audio = has(base, name) & ~flags(base, columns.row_column(name))
        if overwrite and (own := int((with_the_audio & chosen).sum())):
            raise CorpusError(
                f"{name!r} cannot be replaced in {base.location}: it is stored with the audio of "
                f"{counted(own, 'record')} appended later. Nothing was changed. Use another name."
            )
    elif name in base.manifest.arrays or name in base.index.names:
        raise CorpusError(
            f"The records of {base.location} have their own {name!r}. Use another name."
        )


class _Item(NamedTuple):
    """One record's array, or the file that holds it."""

    position: int
    id: str
    array: Array | Path


class _ShardTask(NamedTuple):
    stem: str
    items: list[_Item]


def _pairs(arrays: Any) -> Iterable[Any]:
    if not isinstance(arrays, str | os.PathLike):
        return arrays.items() if isinstance(arrays, Mapping) else arrays
    folder = source_path(arrays, whole=True)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Pass the one that holds the <id>.npy files.")
    files = (file for _, files in walk(folder) for file in files if file.suffix.lower() == ".npy")
    return ((clean_id(file.relative_to(folder).as_posix()[:-4]), file) for file in files)


def _admit(
    base: Folder, name: str, pairs: Iterable[Any], chosen: Array, had: Array, reject: _Reject
) -> Iterator[_Item]:
    """Finds each pair's record. Files are not read yet."""
    hashes = base.index.column(columns.ID_HASH).to_numpy()
    order = np.argsort(hashes)
    hashes, taken = hashes[order], had.copy()
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"arrays must yield pairs of an id and an array, not {type(pair)}.")
        id = str(pair[0])
        place = min(int(hashes.searchsorted(np.uint64(digest64(id)))), len(hashes) - 1)
        position = int(order[place])
        try:
            if int(hashes[place]) != digest64(id):
                example = base.index.cell("id", 0)
                raise RejectedError("unknown_id", f"No record has this id. One is {example!r}.")
            if not chosen[position]:
                raise RejectedError("not_selected", "The record is not in this selection.")
            if taken[position]:
                raise RejectedError("duplicate_id", f"The record has {name!r} already.")
            array = path_or_array(pair[1])
            if not (isinstance(array, Path) and array.is_file()):
                array = load_arrays({name: array})[name]
        except RejectedError as error:
            reject(error.at(id, ""))
        else:
            taken[position] = True
            yield _Item(position, id, array)


def _cut_tasks(items: Iterable[_Item], name: str, number: int) -> Iterator[jobs.Task[_ShardTask]]:
    """One task for each shard, the first of which has this number."""
    rest = iter(items)
    for first in rest:
        taken, stamps, size = [], list[object]([name]), 0
        for item in itertools.chain([first], rest):
            taken.append(item)
            if isinstance(item.array, Path):
                status = item.array.stat()
                size += status.st_size
                stamps.append([item.position, item.id, str(item.array), version_of(status)])
            else:
                size += item.array.nbytes
                stamps += [[item.position, item.id], item.array]
            if size >= _SHARD_BYTES or len(taken) >= _SHARD_RECORDS:
                break
        task = _ShardTask(f"attached-{number:05d}", taken)
        key = f"{key_start(name)}{task.stem}-{digest_all(stamps)[:24]}"
        yield jobs.Task(task, len(taken), size, key)
        number += 1


def _write(
    claim: Claim, name: str, tasks: Iterator[jobs.Task[_ShardTask]], reject: _Reject
) -> list[tuple[NewShard, Array]]:
    """Returns each shard, with the position of the record that each of its arrays is for."""
    first = list(itertools.islice(tasks, 1))
    # Arrays that are in memory would take longer to send to another process than to write.
    files = [task for task in first if isinstance(task.input.items[0].array, Path)]
    written = []
    with jobs.run(
        itertools.chain(first, tasks),
        functools.partial(_write_arrays, claim.folder, claim.scratch, name),
        workers=jobs.workers_for(sum(task.held_bytes for task in files)),
        receipts=receipts(claim),
    ) as finished:
        for _, result, _ in finished:
            for rejection in result["rejections"]:
                reject(Rejection(**rejection))
            if result["owners"]:
                written.append((NewShard.from_json(*result["shards"]), np.array(result["owners"])))
    return written


def _write_arrays(folder: Location, scratch: Path, name: str, task: _ShardTask) -> dict[str, Any]:
    writer, owners, rejections = AttachedWriter(folder, scratch, task.stem), [], []
    at_once = AT_ONCE if isinstance(task.items[0].array, RemotePath) else 1
    for position, id, array in overlapped(_fetched, task.items, at_once):
        try:
            writer.add(id, name, load_arrays({name: array})[name])
            owners.append(position)
        except RejectedError as error:
            rejections.append(vars(error.at(id, "")))
    return {"shards": list(writer.finish().values()), "owners": owners, "rejections": rejections}


def _fetched(item: _Item) -> _Item:
    return item._replace(array=fetched_whole(item.array))
