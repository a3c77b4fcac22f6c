"""One conversion from start to end: claim the folder, run the tasks, commit."""

import dataclasses
import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from jaxtts_data import jobs
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError, InputError, OptionError
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.converters.pipeline.admission import Admitted, admit
from jaxtts_data.converters.pipeline.settings import Settings
from jaxtts_data.converters.pipeline.summary import Summary, by_name
from jaxtts_data.converters.pipeline.tasks import ShardTask, cut_tasks
from jaxtts_data.converters.pipeline.worker import (
    convert_items,
    note_crash,
    on_cluster,
    shards_are_in,
)
from jaxtts_data.converters.utterance import Extras, Item, Rejection
from jaxtts_data.corpus.commit import (
    JOB,
    SCRATCH,
    abandon,
    claim_folder,
    commit,
    holds_corpus,
    switch,
)
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.manifest import (
    FORMAT,
    INDEX,
    MANIFEST,
    REJECTED,
    SHARDS,
    UNFINISHED,
    Manifest,
    readable_manifest,
)
from jaxtts_data.corpus.shard_writer import NewShard
from jaxtts_data.storage.disk import LOCK, TEMPORARY
from jaxtts_data.storage.location import Claim, Location

_OWN_NAMES = {MANIFEST, INDEX, REJECTED, SHARDS, UNFINISHED, LOCK, "lost+found", ".DS_Store"}
_OWN_FILE = re.compile(
    r".*-[0-9a-f]{12}\.(arrayrecord|table|parquet)|[0-9a-f]{12}-.*|\d+-[0-9a-f]{24}\.\w+"
    rf"|{JOB}|{SCRATCH}|{INDEX}|{REJECTED}|shared\.safetensors|{TEMPORARY.pattern}"
)


@dataclass(frozen=True)
class Destination:
    """Attributes:
    base: The corpus to append to.
    already_committed: This same conversion was stopped after its commit, while it tidied up.
    """

    claim: Claim
    base: Folder | None
    already_committed: bool


@contextmanager
def claim_destination(
    folder: Location, job: str, *, overwrite: bool, append: bool
) -> Iterator[Destination]:
    """Holds the folder for one conversion. `job` is a hash of its source and its options."""
    _check_is_ours(folder)
    with claim_folder(folder) as claim:
        _check_is_ours(folder)  # Again, since an export may have started there meanwhile.
        already_committed = _note_job(folder, job, overwrite=overwrite, append=append)
        try:
            base = Folder(folder) if append and holds_corpus(folder) else None
            yield Destination(claim, base, already_committed)
        except BaseException:
            with suppress(CorpusError):  # The first error says more.
                if not any(name.endswith(".receipt") for name in (folder / UNFINISHED).list()):
                    abandon(claim)
            raise


def occupied(folder: Location) -> CorpusError:
    return CorpusError(
        f"{folder} already holds a corpus. Pass --overwrite to replace it, "
        "--append to add to it, or another folder."
    )


def _note_job(folder: Location, job: str, *, overwrite: bool, append: bool) -> bool:
    """Writes the job's file, or refuses a corpus that is in the way. Returns `already_committed`.

    The file holds the fingerprint of the corpus that the job found. If the same job finds its own
    file again, beside a corpus with another fingerprint, then that corpus is its own work.
    """
    manifest, file = readable_manifest(folder), folder / UNFINISHED / JOB
    state = {"job": job, "before": manifest.fingerprint if manifest else None}
    try:
        earlier = dict(json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        earlier = {}
    already_committed = manifest is not None and earlier.get("job") == job and earlier != state
    if not already_committed:
        if (folder / MANIFEST).exists() and not (overwrite or append):
            raise occupied(folder)
        file.write(json.dumps(state).encode())
    return already_committed


def finish_tidying(claim: Claim) -> None:
    """Carries on with a commit that was stopped once its first manifest was in place."""
    switch(claim, Manifest.read(claim.folder))


def _check_is_ours(folder: Location) -> None:
    """A commit removes files, so the folder must be new, a corpus, or the remains of one."""
    with suppress(OSError):
        if FORMAT.encode() in (folder / MANIFEST).read_bytes()[:100]:
            return
    names = folder.list().keys()
    inner = {
        f"{sub}/{name}": name for sub in (SHARDS, UNFINISHED) for name in (folder / sub).list()
    }
    foreign = {name for name in names - _OWN_NAMES if not TEMPORARY.fullmatch(name)}
    foreign |= {path for path, name in inner.items() if not _OWN_FILE.fullmatch(name)}
    if not inner:  # Other programs use these names too.
        foreign |= names & {MANIFEST, INDEX, REJECTED}
    if foreign:
        raise CorpusError(
            f"{folder} is not a corpus, and holds other files ({some_of(sorted(foreign), 3)}). "
            "Nothing in it was changed. Pass a new or an empty folder."
        )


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


@dataclass
class Totals:
    """What the finished tasks come to. There may be many rejections, so they wait in a file.

    Attributes:
        written: Each new shard, as the JSON values that its task returned.
    """

    rejections_file: Path
    written: list[dict[str, Any]] = field(default_factory=list)
    reused_shards: int = 0
    stale_shards: int = 0
    seconds: float = 0.0
    notes: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    first_rejection: Rejection | None = None

    @property
    def shards(self) -> list[NewShard]:
        return list(map(NewShard.from_json, self.written))

    def add(self, result: dict[str, Any], reused: bool) -> None:
        self.written += result["shards"]
        self.reused_shards += len(result["shards"]) if reused else 0
        self.seconds += result["seconds"]
        self.notes.update(result["notes"])
        with self.rejections_file.open("a") as file:
            for entry in result["rejections"]:
                self.rejected[entry["reason"]] += 1
                self.first_rejection = self.first_rejection or Rejection(**entry)
                file.write(json.dumps(entry) + "\n")

    def rejections(self) -> Iterator[dict[str, str]]:
        with self.rejections_file.open() as file:
            yield from map(json.loads, file)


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
