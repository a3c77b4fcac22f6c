"""`attach`: arrays that were computed later, added to a corpus by id."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data import jobs
from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest64, digest_all
from jaxtts_data.base.errors import CorpusError, Error, InputError, OptionError
from jaxtts_data.base.wording import as_lines, counted
from jaxtts_data.converters.arrays import load_arrays, path_or_array
from jaxtts_data.converters.manifests.paths import clean_id, walk
from jaxtts_data.converters.pipeline.downloads import AT_ONCE, fetched_whole
from jaxtts_data.converters.pipeline.summary import by_name
from jaxtts_data.converters.pipeline.worker import shards_are_in
from jaxtts_data.converters.utterance import RejectedError, Rejection
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.commit import abandon, claim_folder, refuse_interrupted_conversion
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.manifest import UNFINISHED, Manifest
from jaxtts_data.corpus.record import check_name
from jaxtts_data.corpus.revision import Revision
from jaxtts_data.corpus.shard_writer import Encoded, NewShard, encode_attached, write_shard
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.location import Claim, Location, overlapped
from jaxtts_data.storage.remote_path import RemotePath, source_path, version_of
from jaxtts_data.storage.urls import locate

_SHARD_BYTES = 256 << 20
_SHARD_RECORDS = 50_000
_LISTED = 1000

_Reject = Callable[[Rejection], None]


@dataclass(frozen=True)
class Attachment:
    """Attributes:
    attached: How many records got the array now.
    without: How many records still lack it.
    rejected: How many arrays were not stored, by reason.
    rejections: The first 1,000 of those.
    """

    path: Path | Location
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
    corpus: StrPath,
    name: str,
    arrays: StrPath | Mapping[str, Any] | Iterable[tuple[str, Any]],
    *,
    strict: bool = False,
    overwrite: bool = False,
    append: bool = False,
) -> Attachment:
    """Adds an array to records, without rewriting their audio. Open the corpus again to see it.

    A recipe that reads only attached arrays reads no audio. If this fails or is stopped, the corpus
    stays as it was, and after a stop the same call keeps the shards that were finished.

    Args:
        corpus: The corpus's folder or URL.
        arrays: Arrays or `.npy` paths by id, as a mapping or as pairs in any order; or a folder
            of `<id>.npy` files, which may be in an object store.
        strict: Fail at an array that cannot be stored, such as one whose id is unknown.
        overwrite: Replace all that was attached under this name.
        append: Keep that, and add the array to records that lack it.
    """
    location = locate(corpus)
    Manifest.read(location)
    rejected: Counter[str] = Counter()
    rejections: list[Rejection] = []

    def reject(rejection: Rejection) -> None:
        if strict:
            raise InputError(f"{rejection} Nothing was attached.")
        rejected[rejection.reason] += 1
        if len(rejections) < _LISTED:
            rejections.append(rejection)

    with claim_folder(location) as claim:
        base = Folder(claim.folder)
        _check_name(base, name, overwrite=overwrite, append=append)
        had = _were_given(base, name) if append else np.zeros(len(base), bool)
        first_shard = len(base.manifest.attached.get(name, ())) if append else 0
        try:
            items = _admit(base, name, _pairs(arrays), had, reject)
            shards, owners = _write(claim, name, _cut_tasks(items, name, first_shard), reject)
            if not shards:
                raise InputError(
                    f"Nothing was attached: {by_name(rejected)}.\n{rejections[0]}"
                    if rejections
                    else f"There is no array to attach as {name!r}."
                )
            revision = Revision(claim, base)
            if not append:
                revision.detach_all(name)
                revision.forget(name)
            revision.attach(name, shards, np.array(owners))
            revision.note_given(name, np.array(owners))
            revision.commit()
        except Error:
            abandon(claim)
            raise
    without = len(base) - int(had.sum()) - len(owners)
    path = location.for_users()
    return Attachment(path, name, len(owners), without, dict(rejected), tuple(rejections))


class _Item(NamedTuple):
    """One record's array, or the file that holds it."""

    position: int
    id: str
    array: Array | Path


class _ShardTask(NamedTuple):
    stem: str
    items: list[_Item]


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
        yield jobs.Task(task, len(taken), size, f"{task.stem}-{digest_all(stamps)[:24]}")
        number += 1


def _write(
    claim: Claim, name: str, tasks: Iterator[jobs.Task[_ShardTask]], reject: _Reject
) -> tuple[list[NewShard], list[int]]:
    """Returns the shards, and the position of the record that each of their arrays is for."""
    first = list(itertools.islice(tasks, 1))
    # Arrays that are in memory would take longer to send to another process than to write.
    files = [task for task in first if isinstance(task.input.items[0].array, Path)]
    shards, owners = [], []
    with jobs.run(
        itertools.chain(first, tasks),
        functools.partial(_write_arrays, claim.folder, claim.scratch, name),
        workers=jobs.workers_for(sum(task.held_bytes for task in files)),
        receipts=jobs.Receipts(
            claim.folder / UNFINISHED, functools.partial(shards_are_in, claim.folder)
        ),
    ) as finished:
        for _, result, _ in finished:
            for rejection in result["rejections"]:
                reject(Rejection(**rejection))
            shards += [NewShard.from_json(new) for new in result["shards"] if result["owners"]]
            owners += result["owners"]
    return shards, owners


def _write_arrays(folder: Location, scratch: Path, name: str, task: _ShardTask) -> dict[str, Any]:
    owners, rejections = [], []

    def entries() -> Iterator[Encoded]:
        remote = isinstance(task.items[0].array, RemotePath)
        for position, id, array in (
            overlapped(_fetched, task.items, AT_ONCE) if remote else task.items
        ):
            try:
                yield encode_attached(name, id, load_arrays({name: array})[name])
                owners.append(position)
            except RejectedError as error:
                rejections.append(vars(error.at(id, "")))

    shard = write_shard(folder, scratch, task.stem, entries())
    return {"shards": [shard.to_json()], "owners": owners, "rejections": rejections}


def _fetched(item: _Item) -> _Item:
    return item._replace(array=fetched_whole(item.array))


def _check_name(base: Folder, name: str, *, overwrite: bool, append: bool) -> None:
    if overwrite and append:
        raise OptionError("--overwrite and --append contradict each other. Pass one of them.")
    try:
        check_name(name)
    except InputError as error:
        raise OptionError(str(error)) from None
    refuse_interrupted_conversion(base.location)
    if name in base.manifest.attached:
        if not (overwrite or append):
            raise CorpusError(
                f"{name!r} is attached to {base.location} already. Pass --overwrite to replace "
                "it, or --append to add it to more records."
            )
        if overwrite and (own := int(_holding_their_own(base, name).sum())):
            raise CorpusError(
                f"{name!r} cannot be replaced in {base.location}: it is stored with the audio of "
                f"{counted(own, 'record')} appended later. Nothing was changed. Use another name."
            )
    elif name in base.manifest.arrays or name in base.index.names:
        raise CorpusError(
            f"The records of {base.location} have their own {name!r}. Use another name."
        )


def _were_given(base: Folder, name: str) -> Array:
    """True for the records that this array was attached to earlier."""
    if name not in base.manifest.attached:
        return np.zeros(len(base), bool)
    return np.array(base.index.column(columns.row_column(name)).is_valid())


def _holding_their_own(base: Folder, name: str) -> Array:
    """True for the records that were appended with this array, after it had been attached."""
    if name not in base.manifest.attached:
        return np.zeros(len(base), bool)
    have = np.array(base.index.column(f"{name}.shape").is_valid())
    return np.asarray(have & ~_were_given(base, name))


def _pairs(arrays: Any) -> Iterable[Any]:
    if not isinstance(arrays, str | os.PathLike):
        return arrays.items() if isinstance(arrays, Mapping) else arrays
    folder = source_path(arrays, whole=True)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Pass the one that holds the <id>.npy files.")
    files = (file for _, files in walk(folder) for file in files if file.suffix.lower() == ".npy")
    return ((clean_id(file.relative_to(folder).as_posix()[:-4]), file) for file in files)


def _admit(
    base: Folder, name: str, pairs: Iterable[Any], had: Array, reject: _Reject
) -> Iterator[_Item]:
    """Finds each pair's record. Files are not read yet."""
    hashes = base.index.column(columns.ID_HASH).to_numpy()
    order = np.argsort(hashes)
    hashes, has = hashes[order], had | _holding_their_own(base, name)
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
            if has[position]:
                raise RejectedError("duplicate_id", f"The record has {name!r} already.")
            array = path_or_array(pair[1])
            if not (isinstance(array, Path) and array.is_file()):
                array = load_arrays({name: array})[name]
        except RejectedError as error:
            reject(error.at(id, ""))
        else:
            has[position] = True
            yield _Item(position, id, array)
