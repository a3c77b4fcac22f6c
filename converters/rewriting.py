"""A new corpus from the records of another. `convert` and `segment` both work this way.

A task lists positions in the source, and its worker reads those records itself.
"""

import dataclasses
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxtts_data import jobs
from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest64
from jaxtts_data.base.errors import CorpusError, DamageError, InputError, OptionError
from jaxtts_data.base.wording import counted
from jaxtts_data.corpus.view import View
from jaxtts_data.files.location import Claim, Location
from jaxtts_data.store.attaching import encode_attached
from jaxtts_data.store.committing import abandon
from jaxtts_data.store.folder import Folder
from jaxtts_data.store.manifest import UNFINISHED, Manifest
from jaxtts_data.store.new_shard import Encoded, NewShard, write_shard
from jaxtts_data.store.record import LABELS
from jaxtts_data.store.stored_array import read_whole

from .keeping import Kept, Written, attached_names
from .pipeline.admission import Admitted, admit
from .pipeline.destination import Destination, finish_tidying, occupied, taken
from .pipeline.records import RecordMaker
from .pipeline.run import Run
from .pipeline.settings import Settings
from .pipeline.tasks import ShardTask, cut_tasks
from .summary import Summary, by_name
from .utterance import Item, RejectedError, Rejection, Utterance

POSITION = "position"
"""The one field of the utterances that `outlines` gives: the record's position in the source."""


@dataclass(frozen=True)
class Rewriting:
    """What to make of a corpus.

    Attributes:
        job: Names the work and its options, so that only the same work is resumed.
        verb: For the progress bar.
        items: Runs in a worker, and gives what one record becomes. It takes the source, one of
            the `outlines`, and a folder for temporary files.
        cuts: Whether a record becomes several, with ids such as `id#0000`. If not, it keeps
            its attached arrays and its provenance, and the corpus its metadata and shared arrays.
    """

    source: View
    job: str
    verb: str
    items: Callable[[View, Utterance, Path], Iterable[Item]]
    cuts: bool = False


def rewrite(work: Rewriting, folder: Location, settings: Settings, run: Run) -> Summary:
    """Writes the new corpus. After an interruption, the same call keeps the finished shards."""
    if not len(work.source):
        raise OptionError("The source has no records. Check what was selected from it.")
    for part in work.source.parts:
        if Path(part.folder.location).resolve().is_relative_to(Path(folder).resolve()):
            raise OptionError(f"The source is, or is inside, {folder}. Pass another DST.")
    indexes = [part.folder.manifest.index.checksum for part in work.source.parts]
    job = digest64(work.job, work.source.fingerprint, indexes, dataclasses.asdict(settings))
    try:
        with taken(folder, f"{job} {run.append}", overwrite=run.overwrite, append=run.append) as to:
            kept = Kept(None if work.cuts else work.source, to.base)
            entries = outlines(work.source, settings, to.base, cuts=work.cuts)
            stamped = (dataclasses.replace(entry, stamps=(job,)) for entry in entries)
            done = _run_tasks(work, cut_tasks(stamped, to.claim, settings), to.claim, run)
            only_tidies = to.already_committed and not (run.overwrite or run.append)
            if (
                only_tidies
                and [new.own.shard for new in done.shards] != Manifest.read(folder).shards
            ):
                abandon(to.claim)
                raise occupied(folder)
            return _finish(work, folder, to, done, kept)
    except OSError as error:
        raise CorpusError(
            f"Writing {folder} stopped: {error}. "
            "Once that is put right, run the same command again: finished shards are kept."
        ) from error


def outlines(
    source: View, settings: Settings, base: Folder | None, *, cuts: bool = False
) -> Iterator[Admitted]:
    """Each record's labels, position and size, from the index. `base` is what is appended to."""

    def utterances() -> Iterator[Utterance]:
        batches = pa.table({label: source.column(label) for label in LABELS}).to_batches(10_000)
        rows = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
        for position, labels in enumerate(rows):
            labels["text"] = "" if cuts else labels["text"]
            yield Utterance(**labels, fields={POSITION: position}, where=f"record {labels['id']}")

    # `admit` keeps the ids of pieces free whenever it is told of any length for them.
    settings = dataclasses.replace(settings, piece_seconds=1) if cuts else settings
    admitted = admit(utterances(), settings, base)
    sizes = sum(stored_sizes(source).values(), np.zeros(len(source), np.int64))
    for entry, size in zip(admitted, sizes, strict=True):
        yield dataclasses.replace(entry, weight=entry.weight + int(size))


def stored_sizes(source: View) -> dict[str, Array]:
    """About how many bytes of each array each record holds, going by its first and last axis."""
    sizes = {}
    for name, dtype in source.arrays.items():
        first, last = (source.lengths(name, axis=axis) for axis in (0, -1))
        sizes[name] = dtype.itemsize * last * np.where(first == last, 1, first)
    return sizes


@dataclass
class _Done:
    shards: list[Written] = field(default_factory=list)
    rejections: list[dict[str, str]] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    seconds: float = 0.0
    reused_shards: int = 0


def _run_tasks(
    work: Rewriting, tasks: Iterator[jobs.Task[ShardTask]], claim: Claim, run: Run
) -> _Done:
    done, first = _Done(), list(itertools.islice(tasks, 2))
    receipts = jobs.Receipts(
        claim.folder / UNFINISHED, functools.partial(_is_still_in, claim.folder)
    )
    with jobs.run(
        itertools.chain(first, tasks),
        functools.partial(_write_task, work),
        workers=0 if run.workers is None and len(first) < 2 else run.workers,
        scheduler=run.scheduler,
        progress=work.verb if run.progress else None,
        receipts=receipts,
    ) as finished:
        for task, result, reused in finished:
            task.items.unlink()
            done.shards += map(Written.from_json, result["shards"])
            done.reused_shards += len(result["shards"]) * reused
            done.rejections += result["rejections"]
            done.notes.update(result["notes"])
            done.seconds += result["seconds"]
            if run.strict and done.rejections:
                raise InputError(
                    f"{Rejection(**done.rejections[0])}\n"
                    "Put that right, or leave out --strict to convert the other records."
                )
    return done


def _write_task(work: Rewriting, task: ShardTask) -> dict[str, Any]:
    """Runs in a worker. Returns JSON values: `shards`, `seconds`, `notes` and `rejections`."""
    rejections: list[Rejection] = []
    scratch, seconds = task.items.parent, 0.0
    maker = RecordMaker(task.settings, scratch)

    attached = set() if work.cuts else attached_names(work.source)
    positions: list[int] = []
    owners = defaultdict[str, list[int]](list)

    def stored(outline: Utterance) -> Iterator[Encoded]:
        nonlocal seconds
        for item in work.items(work.source, outline, scratch):
            if isinstance(item, Rejection):
                rejections.append(item)
                continue
            for record in maker.records(item):
                seconds += 0 if record.audio is None else len(record.audio) / record.sample_rate
                positions.append(outline.fields[POSITION])
                for name in attached.intersection(record.arrays):
                    owners[name].append(positions[-1])
                own = {name: a for name, a in record.arrays.items() if name not in attached}
                yield Encoded.of_record(
                    dataclasses.replace(record, arrays=own), task.settings.codec
                )

    def all_stored() -> Iterator[Encoded]:
        for item in task.read_items():
            if isinstance(item, Rejection):
                rejections.append(item)
                continue
            try:
                yield from stored(item)
            except RejectedError as error:
                rejections.append(error.at(item.id, item.where))
            except DamageError as error:
                rejections.append(Rejection(item.id, "damaged", item.where, str(error)))

    shards = []
    with closing(maker):
        records = all_stored()
        if first := next(records, None):
            shard = write_shard(task.folder, scratch, task.stem, itertools.chain([first], records))
            others = {n: _write_attached(work.source, task, n, owners[n]) for n in sorted(owners)}
            shards.append(Written(shard, positions, others, dict(owners)).to_json())
    return {
        "shards": shards,
        "seconds": seconds,
        "notes": dict(maker.notes),
        "rejections": [vars(rejection) for rejection in rejections],
    }


def _write_attached(source: View, task: ShardTask, name: str, positions: list[int]) -> NewShard:
    entries = (
        encode_attached(name, source.cell("id", position), read_whole(source.find(position, name)))
        for position in positions
    )
    return write_shard(task.folder, task.items.parent, f"{task.stem}-attached", entries)


def _is_still_in(folder: Location, result: dict[str, Any]) -> bool:
    return all(Written.from_json(values).is_in(folder) for values in result["shards"])


def _finish(work: Rewriting, folder: Location, to: Destination, done: _Done, kept: Kept) -> Summary:
    reasons = Counter(entry["reason"] for entry in done.rejections)
    first = Rejection(**done.rejections[0]) if done.rejections else None
    if not done.shards:
        if to.already_committed and to.base:
            finish_tidying(to.claim)
            return Summary(folder.for_users(), 0, 0.0, 0, notes={"appended_by_interrupted_run": 1})
        abandon(to.claim)
        raise InputError(
            f"Nothing is usable, so nothing was written. {counted(reasons.total(), 'row')} "
            f"rejected: {by_name(reasons)}. The first:\n{first}"
        )
    kept.commit(to.claim, done.shards, done.rejections)
    return Summary(
        folder.for_users(),
        records=sum(len(new.positions) for new in done.shards),
        seconds=done.seconds,
        shards=len(done.shards),
        rejected=dict(reasons),
        first_rejection=first,
        notes=dict(sorted(done.notes.items())),
        reused_shards=done.reused_shards,
        format="corpus",
        inputs=tuple(dict.fromkeys(str(part.folder.location) for part in work.source.parts)),
    )
