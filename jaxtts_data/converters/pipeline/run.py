"""One conversion from start to end: claim the folder, run the tasks, commit."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow.compute as pc

from jaxtts_data import jobs
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError, InputError
from jaxtts_data.base.wording import counted
from jaxtts_data.converters.pipeline.admission import Admitted, admit
from jaxtts_data.converters.pipeline.destination import (
    Destination,
    claim_destination,
    finish_tidying,
    occupied,
)
from jaxtts_data.converters.pipeline.settings import Run, Settings
from jaxtts_data.converters.pipeline.summary import Summary, Totals, by_name
from jaxtts_data.converters.pipeline.tasks import ShardTask, cut_tasks
from jaxtts_data.converters.pipeline.worker import (
    convert_items,
    note_crash,
    on_cluster,
    shards_are_in,
)
from jaxtts_data.converters.utterance import Extras, Item
from jaxtts_data.corpus.commit import (
    abandon,
    commit,
)
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.manifest import (
    UNFINISHED,
    Manifest,
)
from jaxtts_data.storage.location import Claim, Location


@dataclass(frozen=True)
class Steps:
    """The parts of a conversion that depend on whether its source is utterances or a corpus.

    Attributes:
        job: Names the source and its options, so that only the same work is resumed.
        verb: For the progress bar.
        admit: Gives the source's items, checked against the corpus that is appended to, if any.
        write: Runs in a worker, as `convert_items` does.
        is_still_in: Whether the files of a result of `write` are in a folder.
        commit: Makes the new shards the corpus.
        notes: What the source counts as it is read.
    """

    job: str
    verb: str
    admit: Callable[[Folder | None], Iterable[Admitted]]
    write: Callable[[ShardTask], dict[str, Any]]
    is_still_in: Callable[[Location, dict[str, Any]], bool]
    commit: Callable[[Destination, Totals], None]
    notes: Counter[str] = field(default_factory=Counter)


def run_conversion(
    items: Iterable[Item], folder: Location, settings: Settings, run: Run, extras: Extras, job: str
) -> Summary:
    """`job` names the source and the reader's options."""
    steps = Steps(
        job=job,
        verb="Converting",
        admit=functools.partial(admit, items, settings),
        write=convert_items,
        is_still_in=shards_are_in,
        commit=functools.partial(_commit, extras),
        notes=extras.notes,
    )
    return run_steps(steps, folder, settings, run)


def run_steps(steps: Steps, folder: Location, settings: Settings, run: Run) -> Summary:
    job = digest(steps.job, dataclasses.asdict(settings), run.append)
    try:
        with claim_destination(
            folder, job, overwrite=run.overwrite, append=run.append
        ) as destination:
            tasks = cut_tasks(steps.admit(destination.base), destination.claim, settings)
            totals = _run_tasks(steps, tasks, destination.claim, run)
            if destination.already_committed and not (run.overwrite or run.append):
                _check_is_the_same(destination.claim, totals)
            return _finish(steps, folder, destination, totals)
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
    steps: Steps, tasks: Iterator[jobs.Task[ShardTask]], claim: Claim, run: Run
) -> Totals:
    first = list(itertools.islice(tasks, 2))
    needs_processes = len(first) > 1 or any(task.input.decodes for task in first)
    write_there = functools.partial(on_cluster, steps.write, claim.folder.route())
    totals = Totals(claim.scratch / "rejections")
    with jobs.run(
        itertools.chain(first, tasks),
        write_there if run.scheduler else steps.write,
        workers=0 if run.workers is None and not needs_processes else run.workers,
        scheduler=run.scheduler,
        progress=steps.verb if run.progress else None,
        receipts=jobs.Receipts(
            claim.folder / UNFINISHED, functools.partial(steps.is_still_in, claim.folder)
        ),
        after_crash=note_crash,
    ) as finished:
        for task, result, reused in finished:
            task.items.unlink()
            totals.add(result, reused)
            if run.strict and (rejection := totals.first_rejection):
                raise InputError(
                    f"{rejection} ({rejection.reason})\n"
                    "Put that right, or leave out --strict to convert the other rows."
                )
    return totals


def _check_is_the_same(claim: Claim, totals: Totals) -> None:
    """A run may finish tidying up after its own commit. It may not replace any other corpus."""
    if [new.shard for new in totals.shards] != Manifest.read(claim.folder).shards:
        abandon(claim)
        raise occupied(claim.folder)


def _finish(steps: Steps, folder: Location, destination: Destination, totals: Totals) -> Summary:
    totals.notes += steps.notes
    if not totals.written:
        if destination.already_committed and destination.base:
            finish_tidying(destination.claim)
            return Summary(folder.for_users(), 0, 0.0, 0, notes={"appended_by_interrupted_run": 1})
        abandon(destination.claim)
        raise InputError(_nothing_usable(totals))
    steps.commit(destination, totals)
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


def _commit(extras: Extras, destination: Destination, totals: Totals) -> None:
    extras.check()
    folder, shards = destination.claim.folder, totals.shards
    sections = {f"{UNFINISHED}/{n}" for n in (folder / UNFINISHED).list() if n.endswith(".parquet")}
    totals.stale_shards = len(sections - {new.index.path for new in shards})
    commit(
        destination.claim,
        shards,
        rejected=totals.rejections(),
        shared=extras.shared,
        metadata=extras.metadata,
        base=destination.base,
    )
    totals.notes["reference_not_stored"] += _dangling_references(Folder(folder))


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
