"""One conversion from start to end: tasks out to an executor, outcomes in, one commit."""

import dataclasses
import itertools
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import closing
from dataclasses import dataclass

import pyarrow.compute as pc

from jaxtts_data.base.cores import available_cores
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError, InputError, OptionError
from jaxtts_data.base.wording import counted
from jaxtts_data.files.object_store import BucketPath, Location
from jaxtts_data.jobs.cluster import Cluster
from jaxtts_data.jobs.progress import Report, progress_bar
from jaxtts_data.jobs.workers import InProcess, WorkerDiedError, Workers
from jaxtts_data.store.folder import Folder
from jaxtts_data.store.manifest import UNFINISHED, Manifest
from jaxtts_data.store.writer import commit

from ..extras import Extras
from ..summary import Summary, by_name
from ..utterance import Item, Rejection
from .admission import admit
from .destination import Claim, claimed, occupied
from .settings import Settings
from .tasks import Outcome, Task, cut_tasks
from .uploading import claimed_bucket

# How far reading may run ahead of the workers, in bytes of items on disk.
_AHEAD_BYTES = 1 << 30
_ATTEMPTS = 3

_Work = Callable[[Task], Outcome]


@dataclass(frozen=True)
class Run:
    """How to run. None of this changes a byte of the records. See `write`."""

    workers: int | None = None
    strict: bool = False
    overwrite: bool = False
    append: bool = False
    progress: bool = False
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not (isinstance(self.workers, int) and self.workers >= 0):
            raise OptionError(f"--workers must be 0 or more, not {self.workers!r}.")
        if self.overwrite and self.append:
            raise OptionError("--overwrite and --append contradict each other. Pass one of them.")
        if self.scheduler is not None:
            if not (isinstance(self.scheduler, str) and self.scheduler):
                raise OptionError(
                    f"--scheduler must be an address such as tcp://HOST:8786, not "
                    f"{self.scheduler!r}. A Dask cluster has it as `scheduler_address`."
                )
            if self.workers is not None:
                raise OptionError("--workers is for this machine. Leave it out with --scheduler.")


def run_conversion(
    items: Iterable[Item], folder: Location, settings: Settings, run: Run, extras: Extras, job: str
) -> Summary:
    """`job` names the source and the reader's options."""
    job = digest(job, dataclasses.asdict(settings), run.append)
    if isinstance(folder, BucketPath):
        claiming = claimed_bucket(folder, job, overwrite=run.overwrite, append=run.append)
    else:
        claiming = claimed(folder.absolute(), job, overwrite=run.overwrite, append=run.append)
    try:
        with claiming as claim, progress_bar(run.progress, "Converting") as report:
            tasks = cut_tasks(admit(items, settings, claim.base), claim.folder, settings)
            with closing(_outcomes(tasks, claim.run, run, report)) as outcomes:
                done = [_checked(task, outcome, run) for task, outcome in outcomes]
            if claim.landed and not (run.overwrite or run.append):
                _check_is_same(folder, claim, done)
            return _finish(folder, claim, done, extras)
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


def _executor(run: Run, first: list[Task]) -> Executor:
    if run.scheduler:
        return Cluster(run.scheduler)
    trivial = run.workers is None and len(first) < 2 and not any(task.decodes for task in first)
    if run.workers == 0 or trivial:
        return InProcess()
    # One more than the cores, since a worker waits for the disk at the end of each shard.
    return Workers(run.workers or available_cores() + 1)


def _outcomes(
    tasks: Iterator[Task], work: _Work, run: Run, report: Report
) -> Generator[tuple[Task, Outcome]]:
    """Yields each task with its outcome, in order."""
    first = list(itertools.islice(tasks, 2))
    pending: deque[tuple[Task, Future[Outcome], int]] = deque()
    read = finished = ahead = 0
    with _executor(run, first) as executor:
        # However large the tasks are, a cluster has one for each of its threads.
        least = executor.threads if isinstance(executor, Cluster) else 0
        for task in itertools.chain(first, tasks, [None]):
            if task is not None:
                size = task.file("items").stat().st_size
                pending.append((task, executor.submit(work, task), size))
                read, ahead = read + task.rows, ahead + size
            while pending and (
                task is None
                or (ahead > _AHEAD_BYTES and len(pending) > least)
                or pending[0][1].done()
            ):
                report(finished, read if task is None else None)
                oldest, future, size = pending.popleft()
                yield oldest, _result(executor, work, oldest, future)
                oldest.file("items").unlink()
                finished, ahead = finished + oldest.rows, ahead - size


def _result(executor: Executor, work: _Work, task: Task, future: Future[Outcome]) -> Outcome:
    """Runs a task again if its process died. An item that crashes it twice is rejected."""
    deaths: Counter[int | None] = Counter()
    while True:
        try:
            return future.result()
        except WorkerDiedError as error:
            position = task.last_position() if error.crash else None
            deaths[position] += 1
            if position is not None and deaths[position] == 2:
                task = dataclasses.replace(task, fatal=(*task.fatal, (position, error.crash)))
            elif deaths[position] >= _ATTEMPTS:
                raise CorpusError(
                    f"A worker died {_ATTEMPTS} times on the same shard ({error}). If memory ran "
                    "out, pass fewer --workers. The same command carries on from here."
                ) from None
            future = executor.submit(work, task)


def _checked(task: Task, outcome: Outcome, run: Run) -> tuple[Task, Outcome]:
    if run.strict and (rejection := outcome.first_rejection):
        raise InputError(
            f"{rejection} ({rejection.reason})\n"
            "Put that right, or leave out --strict to convert the other rows."
        )
    return task, outcome


def _check_is_same(path: Location, claim: Claim, done: list[tuple[Task, Outcome]]) -> None:
    """A run may finish tidying up after its own commit. It may not replace any other corpus."""
    if [piece.shard for _, outcome in done for piece in outcome.pieces] != Manifest.read(
        path
    ).shards:
        claim.abandon()
        raise occupied(path)


def _finish(
    path: Location, claim: Claim, done: list[tuple[Task, Outcome]], extras: Extras
) -> Summary:
    folder = claim.folder
    rejected, notes = Counter[str](), Counter(extras.notes)
    for _, outcome in done:
        rejected.update(outcome.rejected)
        notes.update(outcome.notes)
    pieces = [piece for _, outcome in done for piece in outcome.pieces]
    if not pieces:
        claim.abandon()
        if claim.landed and claim.base:
            return Summary(path, 0, 0.0, 0, notes={"appended_by_interrupted_run": 1})
        raise InputError(_nothing_usable(done, rejected, +notes))
    extras.check()
    stale = len(_index_pieces(path / UNFINISHED) - {piece.index.name for piece in pieces})
    manifest = commit(
        folder,
        pieces,
        rejected=(
            entry for task, outcome in done if outcome.rejected for entry in task.rejections()
        ),
        shared=extras.shared,
        metadata=extras.metadata,
        base=claim.base,
    )
    if claim.publish:
        claim.publish(manifest)
    notes["reference_not_stored"] += _dangling_references(Folder(folder))
    return Summary(
        path,
        records=sum(piece.shard.records for piece in pieces),
        seconds=sum(outcome.seconds for _, outcome in done),
        shards=len(pieces),
        rejected=dict(rejected),
        first_rejection=_first_rejection(done),
        notes=dict(sorted((+notes).items())),
        reused_shards=sum(len(outcome.pieces) for _, outcome in done if outcome.reused),
        stale_shards=stale,
    )


def _index_pieces(folder: Location) -> set[str]:
    if isinstance(folder, BucketPath):
        return {name for name, _ in folder.walk() if name.endswith(".parquet")}
    return {file.name for file in folder.glob("*-*.parquet")}


def _dangling_references(corpus: Folder) -> int:
    if "reference" not in corpus.schema.names:
        return 0
    table = corpus.table(["id", "reference"])
    references = table["reference"].drop_null().cast("string")
    return int(pc.sum(pc.invert(pc.is_in(references, table["id"]))).as_py() or 0)


def _first_rejection(done: list[tuple[Task, Outcome]]) -> Rejection | None:
    return next((outcome.first_rejection for _, outcome in done if outcome.first_rejection), None)


def _nothing_usable(
    done: list[tuple[Task, Outcome]], rejected: Mapping[str, int], notes: Mapping[str, int]
) -> str:
    first = _first_rejection(done)
    if first is None:
        passed_over = f" Passed over: {by_name(notes)}." if notes else ""
        return f"The source has no rows, so nothing was written.{passed_over}"
    return (
        f"Nothing is usable, so nothing was written. {counted(sum(rejected.values()), 'row')} "
        f"rejected: {by_name(rejected)}. The first:\n{first}"
    )
