"""`run`: tasks go out to workers, show their progress, and can be resumed."""

import dataclasses
import functools
import itertools
import json
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from jaxtts_data.base.cluster import Cluster
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError
from jaxtts_data.base.workers import WorkerDiedError, Workers, available_cores
from jaxtts_data.storage.location import Location

Report = Callable[[int, int | None], None]
"""Takes how many things are done, and how many there are once that is known."""

_Input = TypeVar("_Input")
_Result = TypeVar("_Result")

# Tasks are made ahead of the workers until those that wait hold this much.
_AHEAD_BYTES = 1 << 30
_ATTEMPTS = 3
_RECEIPT = ".receipt"
# Starting processes takes about as long as going through this much data without them.
_SMALL_JOB_BYTES = 256 << 20


@dataclass(frozen=True)
class Task(Generic[_Input]):
    """Attributes:
    input: What `work` is called with. It is pickled on its way to a worker.
    count: How many records or files it covers, for the progress bar.
    held_bytes: The memory or disk that it takes up until it is done.
    key: Names its receipt, so it must change with anything that could change its result.
    """

    input: _Input
    count: int = 1
    held_bytes: int = 0
    key: str = ""


class Finished(NamedTuple, Generic[_Input, _Result]):
    """`reused` says that an earlier run did the work."""

    input: _Input
    result: _Result
    reused: bool


class Receipts:
    """Where results are kept. A result must then be a dict of JSON values.

    Args:
        is_still_good: Whether the files that an earlier result speaks of are still there.
    """

    def __init__(self, folder: Location, is_still_good: Callable[[dict[str, Any]], bool]) -> None:
        self._folder = folder
        # If no earlier run left any, no task spends a request on looking for its own.
        self._is_still_good = is_still_good if any(map(is_receipt, folder.list())) else None

    def find(self, key: str) -> dict[str, Any] | None:
        """The result of an earlier run, unless there is none or it cannot be relied on."""
        if not self._is_still_good:
            return None
        try:
            result: dict[str, Any] = json.loads((self._folder / receipt_name(key)).read_bytes())
            is_whole = result.pop("checksum") == digest(result)
        except (FileNotFoundError, ValueError, KeyError):
            return None
        return result if is_whole and self._is_still_good(result) else None

    def keep(self, key: str, result: dict[str, Any]) -> None:
        content = json.dumps({**result, "checksum": digest(result)})
        (self._folder / receipt_name(key)).write(content.encode())


def receipt_name(key: str) -> str:
    return key + _RECEIPT


def is_receipt(name: str) -> bool:
    return name.endswith(_RECEIPT)


def workers_for(data_bytes: int) -> int | None:
    """The `workers` for a job that goes through this much data: none if it is small."""
    return 0 if data_bytes < _SMALL_JOB_BYTES else None


@contextmanager
def run(
    tasks: Iterable[Task[_Input]],
    work: Callable[..., _Result],
    *,
    setup: Callable[[], Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: str | None = None,
    receipts: Receipts | None = None,
    after_crash: Callable[[_Input, str], _Input] | None = None,
) -> Iterator[Iterator[Finished[_Input, _Result]]]:
    """Gives the finished tasks, in order. The workers stop when the `with` block ends.

    An error in `work` is raised here. A task whose process dies is run again.

    Args:
        tasks: Of a list, the progress bar knows the total from the start.
        work: Called as `work(input)`, or with `setup` as `work(state, input)`.
        setup: Makes that state once in each process, for example by opening a corpus.
        workers: How many processes. By default one a core, plus one. With 0, this process works.
        scheduler: The address of a Dask scheduler, whose workers then do the work instead.
        progress: A word for the progress bar, such as "Converting". Without one there is no bar.
        receipts: Keeps each result, and skips the tasks that an earlier run finished.
        after_crash: Given an input and the signal that it crashed its process with, returns the
            input to try next. If that is a different one, the count of attempts starts again.
    """
    job = _Job(work, setup, receipts)
    pool: _Pool
    if scheduler:
        pool = Cluster(job, scheduler)
    elif workers == 0:
        pool = _ThisProcess(job)
    else:
        # One more than the cores, since a worker waits for the disk at the end of each task.
        pool = _ThisMachine(job, workers or available_cores() + 1)
    with (
        closing(pool),
        progress_bar(progress) as report,
        closing(_in_order(tasks, pool, report, after_crash)) as finished,
    ):
        yield finished


class _Job:
    """All that the tasks of one run share. Each process that works on them has one copy."""

    def __init__(
        self, work: Callable[..., Any], setup: Callable[[], Any] | None, receipts: Receipts | None
    ) -> None:
        self._work, self._setup, self._receipts = work, setup, receipts

    @functools.cached_property
    def _state(self) -> tuple[Any, ...]:
        return (self._setup(),) if self._setup else ()

    def __call__(self, task: Task[Any]) -> tuple[Any, bool]:
        if self._receipts and (earlier := self._receipts.find(task.key)) is not None:
            return earlier, True
        result = self._work(*self._state, task.input)
        if self._receipts:
            self._receipts.keep(task.key, result)
        return result, False


class _Pending(Protocol):
    def done(self) -> bool: ...

    def result(self) -> Any: ...


class _Pool(Protocol):
    """Where a job's tasks are done. `size` is how many run at once, and `close` ends them all."""

    size: int

    def submit(self, task: Task[Any], /) -> _Pending: ...

    def close(self) -> None: ...


class _ThisProcess:
    size = 1

    def __init__(self, job: _Job) -> None:
        self._job = job

    def submit(self, task: Task[Any]) -> _Pending:
        future: Future[Any] = Future()
        future.set_result(self._job(task))
        return future

    def close(self) -> None:
        """Nothing is running."""


class _ThisMachine:
    def __init__(self, job: _Job, size: int) -> None:
        self.size = size
        self._workers = Workers(job, size, for_job=True)
        self._callers = ThreadPoolExecutor(size, thread_name_prefix="jaxtts-job")

    def submit(self, task: Task[Any]) -> _Pending:
        return self._callers.submit(self._workers, task)

    def close(self) -> None:
        self._workers.close()
        self._callers.shutdown(cancel_futures=True)


def _in_order(
    tasks: Iterable[Task[Any]],
    pool: _Pool,
    report: Report,
    after_crash: Callable[[Any, str], Any] | None,
) -> Generator[Finished[Any, Any]]:
    waiting: deque[tuple[Task[Any], _Pending]] = deque()
    sent = done = held = 0
    total = sum(task.count for task in tasks) if isinstance(tasks, Sequence) else None
    for task in itertools.chain(tasks, [None]):
        if task is not None:
            waiting.append((task, pool.submit(task)))
            sent, held = sent + task.count, held + task.held_bytes
        while waiting and (
            task is None
            or waiting[0][1].done()
            or (held > _AHEAD_BYTES and len(waiting) > pool.size)
        ):
            report(done, sent if task is None else total)
            oldest, pending = waiting.popleft()
            yield Finished(oldest.input, *_result(oldest, pending, pool, after_crash))
            done, held = done + oldest.count, held - oldest.held_bytes


def _result(
    task: Task[Any],
    pending: _Pending,
    pool: _Pool,
    after_crash: Callable[[Any, str], Any] | None,
) -> Any:
    """Waits for a task, and runs it again for as long as its process dies and there is hope."""
    deaths = 0
    while True:
        try:
            return pending.result()
        except WorkerDiedError as error:
            deaths += 1
            changed = after_crash(task.input, error.crash) if after_crash and error.crash else None
            if changed not in (None, task.input):
                task, deaths = dataclasses.replace(task, input=changed), 0
            elif deaths == _ATTEMPTS:
                raise CorpusError(
                    f"A worker died {_ATTEMPTS} times on the same shard ({error.cause}). If memory "
                    "ran out, pass fewer --workers. The same command carries on from here."
                ) from None
            pending = pool.submit(task)


@contextmanager
def progress_bar(verb: str | None) -> Iterator[Report]:
    if verb is None:
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (progress.TextColumn(verb), progress.BarColumn(), progress.MofNCompleteColumn())
    times = (progress.TimeElapsedColumn(), progress.TimeRemainingColumn())
    live = console.is_terminal or console.is_jupyter
    bar = progress.Progress(*columns, *times, console=console, transient=True)
    # A bar that is never started draws nothing. One that is disabled prints a line in rich 13.
    with bar if live else nullcontext():
        task = bar.add_task(verb, total=None)

        def report(done: int, total: int | None) -> None:
            # A log file gets a plain line now and then.
            if not live and bar.get_time() > times_logged[-1] + 30:
                times_logged.append(bar.get_time())
                console.print(f"{verb}: {done:,} {f'of {total:,}' if total else 'so far'}")
            bar.update(task, completed=done, total=total)

        times_logged = [bar.get_time()]
        yield report
