"""One conversion from start to end: claim the folder, run the tasks, commit.

`convert`, `write` and `segment` all work this way. They differ only in their `Origin`.
"""

import dataclasses
import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow.compute as pc

from jaxtts_data import jobs
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError, InputError
from jaxtts_data.base.wording import by_name, counted
from jaxtts_data.converters.pipeline.admission import admit
from jaxtts_data.converters.pipeline.destination import Destination, claim_destination
from jaxtts_data.converters.pipeline.settings import Run, Settings
from jaxtts_data.converters.pipeline.summary import Summary, Totals
from jaxtts_data.converters.pipeline.tasks import Admitted, ShardTask, cut_tasks
from jaxtts_data.converters.pipeline.worker import (
    Expand,
    as_it_is,
    note_crash,
    on_cluster,
    write_utterances,
)
from jaxtts_data.converters.utterance import Extras, Item
from jaxtts_data.corpus import arrivals
from jaxtts_data.corpus.commit import Beside, commit, receipts, settle
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.manifest import UNFINISHED, Manifest
from jaxtts_data.storage.location import Claim, Location


class Origin(Protocol):
    """Where the records come from: `Utterances`, or a `Rewriting` of another corpus."""

    @property
    def job(self) -> str:
        """Names the source and its options, so that only the same work is resumed."""

    @property
    def notes(self) -> Counter[str]:
        """What the source has counted as it was read."""

    @property
    def write(self) -> Callable[[ShardTask], dict[str, Any]]:
        """Is sent to the workers. It writes a task's shards, and gives `TaskRecords.result`."""

    @property
    def expand(self) -> Expand:
        """What `write` stores for each of the task's utterances."""

    def admit(self, settings: Settings, base: Folder | None) -> Iterable[Admitted]:
        """The source's items, checked against the corpus that is appended to, if any."""

    def commit(self, to: Destination, totals: Totals, command: str) -> None:
        """Makes the new shards the corpus. `command` is for its history."""


@dataclass(frozen=True)
class Utterances:
    """The items of a reader, or those that `write` is given. They are read once."""

    items: Iterable[Item]
    extras: Extras
    job: str

    write = staticmethod(write_utterances)
    expand = staticmethod(as_it_is)

    @property
    def notes(self) -> Counter[str]:
        return self.extras.notes

    def admit(self, settings: Settings, base: Folder | None) -> Iterable[Admitted]:
        return admit(self.items, settings, base)

    def commit(self, to: Destination, totals: Totals, command: str) -> None:
        self.extras.check()
        folder, shards = to.claim.folder, totals.shards
        sections = (n for n in (folder / UNFINISHED).list() if re.fullmatch(r"\d.*\.parquet", n))
        used = {new.index.path for new in shards}
        totals.stale_shards = sum(f"{UNFINISHED}/{name}" not in used for name in sections)
        beside, came = None, self.extras.arrivals
        if came and not to.base:
            beside = Beside(
                (), [arrivals.SCHEMA], lambda _, rows: arrivals.brought_back(rows, came), {}, {}
            )
        commit(
            to.claim,
            shards,
            rejected=totals.rejections(),
            shared=self.extras.shared,
            metadata=self.extras.metadata,
            base=to.base,
            beside=beside,
            ids=self.extras.ids,
            command=command,
        )
        totals.notes["reference_not_stored"] += _dangling_references(Folder(folder))


def run_conversion(
    origin: Origin, folder: Location, settings: Settings, run: Run, command: str = "convert"
) -> Summary:
    """After an interruption, the same call keeps the finished shards."""
    verb = "Segmenting" if command == "segment" else "Converting"
    command += " --append" * run.append + " --overwrite" * run.overwrite
    job = digest(origin.job, dataclasses.asdict(settings), run.append)
    try:
        with claim_destination(folder, job, run) as destination:
            admitted = origin.admit(settings, destination.base)
            tasks = cut_tasks(admitted, destination.claim, settings, run.overwrite)
            totals = _run_tasks(origin, tasks, destination.claim, run, verb)
            if destination.already_committed and not (run.overwrite or run.append):
                destination.check_is_the_same(totals.shards)
            return _finish(origin, folder, destination, totals, command)
    except MemoryError as error:
        raise CorpusError(
            f"The conversion into {folder} ran out of memory. Allow 1 GB for each process, or pass "
            "fewer --workers, and run the same command again: finished shards are kept."
        ) from error
    except OSError as error:
        if error.filename and not (folder / UNFINISHED).exists():
            raise
        raise CorpusError(
            f"The conversion into {folder} stopped: {error}. "
            "Once that is put right, run the same command again: finished shards are kept."
        ) from error


def _run_tasks(
    origin: Origin, tasks: Iterator[jobs.Task[ShardTask]], claim: Claim, run: Run, verb: str
) -> Totals:
    first = list(itertools.islice(tasks, 2))
    needs_processes = len(first) > 1 or any(task.input.decodes for task in first)
    write_there = functools.partial(on_cluster, origin.write, claim.folder.route())
    totals = Totals(claim.scratch / "rejections")
    with jobs.run(
        itertools.chain(first, tasks),
        write_there if run.scheduler else origin.write,
        workers=0 if run.workers is None and not needs_processes else run.workers,
        scheduler=run.scheduler,
        progress=verb if run.progress else None,
        receipts=receipts(claim),
        after_crash=note_crash,
    ) as finished:
        for task, result, reused in finished:
            task.items.unlink()
            totals.add(result, reused)
            if totals.first_rejection:
                run.check_allows(totals.first_rejection)
    return totals


def _finish(
    origin: Origin, folder: Location, destination: Destination, totals: Totals, command: str
) -> Summary:
    totals.notes += origin.notes
    if not totals.written:
        if destination.already_committed and destination.base:
            settle(destination.claim, Manifest.read(folder))
            return Summary(folder.for_users(), 0, 0.0, 0, notes={"appended_by_interrupted_run": 1})
        destination.give_up()
        raise InputError(_nothing_usable(totals))
    origin.commit(destination, totals, command)
    return Summary(
        folder.for_users(),
        records=sum(new.shard.records for new in totals.shards),
        seconds=totals.seconds,
        shards=len(totals.written),
        rejected=dict(totals.rejected),
        first_rejection=totals.first_rejection,
        notes=dict(sorted((+totals.notes).items())),
        reused_shards=totals.reused_shards,
        stale_shards=totals.stale_shards,
    )


def _dangling_references(corpus: Folder) -> int:
    if "reference" not in corpus.index.names:
        return 0
    references = corpus.index.column("reference").drop_null().cast("string")
    return int(pc.sum(pc.invert(pc.is_in(references, corpus.index.column("id")))).as_py() or 0)


def _nothing_usable(totals: Totals) -> str:
    if totals.first_rejection is None:
        passed_over = f" Passed over: {by_name(totals.notes)}." if totals.notes else ""
        return f"The source has no rows, so nothing was written.{passed_over}"
    return (
        f"Nothing is usable, so nothing was written. {counted(totals.rejected.total(), 'row')} "
        f"rejected: {by_name(totals.rejected)}. The first:\n{totals.first_rejection}"
    )
