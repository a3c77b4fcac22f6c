"""A new corpus from the records of another. `convert` and `segment` both work this way.

A task lists positions in the source, and its worker reads those records itself.
"""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest, digest64
from jaxtts_data.base.errors import DamageError, OptionError
from jaxtts_data.corpus.view import View
from jaxtts_data.files.location import Location
from jaxtts_data.store.attaching import encode_attached
from jaxtts_data.store.folder import Folder
from jaxtts_data.store.new_shard import Encoded, NewShard, write_shard
from jaxtts_data.store.record import LABELS
from jaxtts_data.store.stored_array import read_whole

from .keeping import Kept, Written, attached_names
from .pipeline.admission import Admitted, admit
from .pipeline.destination import Destination
from .pipeline.records import RecordMaker
from .pipeline.run import Run, Steps, Totals, run_steps
from .pipeline.settings import Settings
from .pipeline.tasks import ShardTask
from .summary import Summary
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
    job = digest(work.job, work.source.fingerprint, indexes)
    kept: Kept

    def admit_outlines(base: Folder | None) -> Iterator[Admitted]:
        nonlocal kept
        kept = Kept(None if work.cuts else work.source, base)
        entries = outlines(work.source, settings, base, cuts=work.cuts)
        return (dataclasses.replace(entry, stamps=(digest64(job),)) for entry in entries)

    def commit(to: Destination, totals: Totals) -> None:
        kept.commit(to.claim, list(map(Written.from_json, totals.written)), totals.rejections())

    write = functools.partial(_write_task, work)
    steps = Steps(job, work.verb, admit_outlines, write, _is_still_in, commit)
    inputs = dict.fromkeys(str(part.folder.location) for part in work.source.parts)
    summary = run_steps(steps, folder, settings, run)
    return dataclasses.replace(summary, format="corpus", inputs=tuple(inputs))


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
