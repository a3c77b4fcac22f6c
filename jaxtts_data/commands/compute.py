"""`compute`: runs an extractor over the records that need it, and adds what it makes."""

import dataclasses
import functools
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from jaxtts_data import jobs
from jaxtts_data.base.audio import Array
from jaxtts_data.base.code import code_digest
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError, InputError
from jaxtts_data.base.options import positive, whole
from jaxtts_data.base.wording import as_lines, counted, log, one_line, some_of
from jaxtts_data.base.workers import available_cores
from jaxtts_data.corpus import columns, provenance
from jaxtts_data.corpus.commit import claim_corpus, key_start, receipts
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.manifest import UNFINISHED
from jaxtts_data.corpus.methods import method
from jaxtts_data.corpus.record import LABELS
from jaxtts_data.corpus.revision import Revision
from jaxtts_data.corpus.scope import Scope, all_of
from jaxtts_data.corpus.shard_writer import NewShard
from jaxtts_data.extractors.backlog import Backlog
from jaxtts_data.extractors.contract import (
    Extraction,
    Extractor,
    as_array,
    check_extraction,
    check_extractor,
    describe,
)
from jaxtts_data.extractors.worker import RAISED, Share, Worker, load_model, note_crash
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.location import Claim, Location

# Work is cut into about this many tasks, whatever the workers, so that any run can carry on from
# any other. A task leaves a shard for each array, and is what a kill can lose.
_TASKS = 64
_TASK_SECONDS = (30.0, 3600.0)
# As long as the longest clip that `codes` takes by default, so a batch needs no more memory.
_BATCH_SECONDS = 120.0
# If an extractor raises at each of this many records before it has made anything, it is at fault.
_PATIENCE = 100


@dataclass(frozen=True)
class Computation:
    """What `compute` did.

    Attributes:
        corpus: The records that were worked on, as they are now.
        names: The arrays and fields that the extractor writes.
        computed: How many records got them now.
        complete: How many records have them, up to date, from this run or an earlier one.
        reused: How many of those computed now an interrupted run had finished.
        shared: How many shared arrays were made now.
        passed_over: How many records were not worked on, by reason.
        failures: The `id`, `reason` and `message` of each record that has failed, now or earlier.
        stale: What is stale now: for each command that renews some of it, their counts by name.
    """

    path: Path | Location
    corpus: Corpus = field(compare=False, repr=False)
    names: tuple[str, ...]
    computed: int
    complete: int
    reused: int
    shared: int
    passed_over: dict[str, int]
    failures: tuple[dict[str, str], ...]
    stale: dict[str, dict[str, int]]

    @property
    def failed(self) -> dict[str, int]:
        """How many records have failed, by reason."""
        return dict(Counter(failure["reason"] for failure in self.failures))

    def __str__(self) -> str:
        lines, names = [], some_of(self.names)
        if self.computed:
            kept = f" ({self.reused:,} kept from an earlier run)" * bool(self.reused)
            lines += [
                f"Computed {names} for {counted(self.computed, 'record')} of {self.path}{kept}."
            ]
        if self.shared:
            lines += [f"Computed {counted(self.shared, 'shared array')} for {self.path}."]
        if not lines and not self.complete and self.failures:
            lines += [f"No record of {self.path} got {names}."]
        elif not lines:
            lines += [f"Nothing to do: {self.path} is up to date in {names}."]
            if self.passed_over or self.failures:
                lines = [f"Nothing more can be computed for {names} in {self.path}."]
        lines += [
            f"Passed over {counted(n, 'record')} {why}." for why, n in self.passed_over.items()
        ]
        if self.failures:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.failed.items())
            lines += [
                f"Failed: {reasons}. They are tried again after an edit, or with --overwrite."
            ]
            lines += ["  {id}: {message}".format(**failure) for failure in self.failures[:10]]
        return as_lines([*lines, *provenance.stale_sentences(self.stale)])


def compute(
    corpus: Corpus | StrPath,
    extractor: Extractor,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "cpu",
    batch_seconds: float | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Computation:
    """Adds an extractor's arrays and fields to the records that lack them, or whose own are stale.

    No audio is rewritten. If this fails or is stopped, the corpus stays as it was, and the same
    call keeps the finished work. An open `Corpus` does not change: use the result's `corpus`.

    Args:
        corpus: A corpus's folder or URL, or a `Corpus`. Of a selection, only its records are
            computed.
        workers: How many processes, each with its own copy of the model. By default one a core, or
            one in all if the model runs on a GPU. With 0, this process does the work.
        scheduler: The address of a Dask scheduler, whose workers then do the work instead.
        device: Where the model runs, such as "cuda".
        batch_seconds: The most audio in a batch, with its padding. A longer clip goes alone. By
            default 120, but on a CPU codecs and Whisper get one clip at a time, as with 0.
        overwrite: Compute every record again, and replace what was made with other options.
        progress: Show a progress bar.
    """
    check_extractor(extractor)
    if workers is not None:
        whole("workers", workers, 0)
    if batch_seconds not in (None, 0):
        positive("batch_seconds", batch_seconds)
    scope = Scope(corpus, "compute")
    with claim_corpus(scope.location) as claim:
        base = Folder(claim.folder)
        extraction = extractor.extraction(all_of(base))
        check_extraction(extraction, len(base))
        if extraction.cpu_only or not extraction.load:
            device = "cpu"
        if workers is None:
            workers = available_cores() if device == "cpu" else 1
        if batch_seconds is None:
            batch_seconds = 0 if extraction.pads and device == "cpu" else _BATCH_SECONDS
        pool = {"workers": workers, "scheduler": scheduler}
        how = describe(extractor, extraction)
        backlog = Backlog(base, extraction, how, scope.chosen(base), overwrite)
        run = _Run(claim, base, extraction, how, backlog, device)
        if backlog.pending.any():
            code = code_digest([extractor, extraction.extract, extraction.load])
            run.extract(code, batch_seconds, pool, progress)
        if extraction.shared:
            run.share(pool)
        run.commit()
        after = scope.reopened()
    outputs = [output for name, output in after.computed.items() if name in how["writes"]]
    failures = {failure["id"]: failure for output in outputs for failure in output.failures()}
    return Computation(
        path=scope.location.for_users(),
        corpus=after,
        names=tuple(how["writes"]),
        computed=run.counts["made"],
        complete=max((int(output.made.sum()) for output in outputs), default=0),
        reused=run.counts["reused"],
        shared=run.counts["shared"],
        passed_over=backlog.passed_over,
        failures=tuple(failures.values()),
        stale=provenance.stale_by_command(view_of(after)),
    )


class _Run:
    """One extractor's work on a claimed corpus, gathered into one revision."""

    def __init__(
        self,
        claim: Claim,
        base: Folder,
        extraction: Extraction,
        how: dict[str, Any],
        backlog: Backlog,
        device: str,
    ) -> None:
        self._metadata = backlog.metadata
        self._how = how | {"metadata": sorted(self._metadata)}
        self.counts = Counter[str]()
        self._claim, self._base, self._backlog, self._device = claim, base, backlog, device
        self._extraction = dataclasses.replace(extraction, only=None, metadata={})
        self._earlier = base.manifest.computed.get(how["writes"][0], {})
        self._key_start = key_start(how["writes"][0])
        self._revision = Revision(claim, base, f"compute {how['extractor']}")
        if backlog.replaced.any():
            self._remove_earlier()

    def extract(
        self, code: str, batch_seconds: float, pool: dict[str, Any], progress: bool
    ) -> None:
        """`code` is a hash of the extractor's code, or empty for one of ours."""
        claim, extraction = self._claim, self._extraction
        inputs = self._backlog.input_hashes()
        place = (claim.folder, claim.folder.route(), claim.scratch)
        first_error, tasks = "", list(self._tasks(inputs, code, batch_seconds))
        stopped = {n for n in (claim.folder / UNFINISHED).list() if n.startswith(self._key_start)}
        if lost_tasks := len(stopped - {jobs.receipt_name(task.key) for task in tasks}):
            log.warning(
                f"Cannot use {lost_tasks:,} of a stopped run's {counted(len(stopped), 'task')}, "
                "since the records to compute, the options or the code have changed."
            )
        with jobs.run(
            tasks,
            Worker.work,
            setup=functools.partial(Worker, *place, extraction, self._device),
            progress=f"Computing {self._how['extractor']}" if progress else None,
            receipts=receipts(claim, unless=_extractor_may_be_broken),
            after_crash=note_crash,
            **pool,
        ) as finished:
            for share, result, reused in finished:
                self._add(share.positions, inputs[share.positions], result)
                errors = [f[1] for f in result["failures"] if f and f[0] == RAISED]
                first_error = first_error or next((f[1] for f in result["failures"] if f), "")
                self.counts.update(tried=len(share.positions), raised=len(errors))
                self.counts.update(made=result["failures"].count(None))
                self.counts.update(reused=reused * result["failures"].count(None))
                if self._only_raises() and self.counts["tried"] >= _PATIENCE:
                    break
        if self._only_raises():
            raise InputError(
                f"{self._how['extractor']} raised an error at every record that it tried, so "
                f"nothing was changed. The first was {first_error}"
            )
        replaced = self._backlog.replaced
        lost = (provenance.has(self._base, name)[replaced].any() for name in self._how["writes"])
        if not self.counts["made"] and any(lost):
            raise InputError(
                f"{self._how['extractor']} failed at every record, so nothing was replaced. "
                f"At the first: {first_error}"
            )

    def share(self, pool: dict[str, Any]) -> None:
        """Makes the shared arrays again, since only the extractor knows what they depend on."""
        base, extraction, make = self._base, self._extraction, self._extraction.shared
        assert make is not None
        self._how |= {"shared": self._earlier.get("shared", [])}
        setup = functools.partial(load_model, extraction, self._device)
        with jobs.run(
            [jobs.Task(None)], lambda model, _: dict(make(model)), setup=setup, **pool
        ) as f:
            arrays = {name: as_array(name, value) for name, value in next(f).result.items()}
        kept = {name: a for name, a in base.shared.items() if name not in self._how["shared"]}
        if not self._backlog.overwrite and (both := kept.keys() & arrays.keys()):
            raise CorpusError(
                f"{base.location} has the shared array {min(both)!r} already, and it was not "
                "computed here. Pass --overwrite to replace it."
            )
        if self._backlog.overwrite or _hashes(kept | arrays) != _hashes(base.shared):
            self._revision.shared, self._how["shared"] = kept | arrays, sorted(arrays)
            self.counts["shared"] = len(arrays)

    def commit(self) -> None:
        if self.counts["tried"] or self.counts["shared"]:
            self._revision.computed |= dict.fromkeys(self._how["writes"], self._how)
            self._revision.metadata |= self._metadata
            self._revision.commit(finishes=self._key_start)

    def _only_raises(self) -> bool:
        is_new = self._backlog.replaced.any() or not self._earlier
        return is_new and self.counts["raised"] == self.counts["tried"]

    def _tasks(self, inputs: Array, code: str, batch_seconds: float) -> Iterator[jobs.Task[Share]]:
        view = view_of(all_of(self._base))
        positions = np.flatnonzero(self._backlog.pending)
        seconds = view.column("duration").to_numpy()[positions]
        weights = np.maximum(seconds, 1.0)
        ends = np.cumsum(weights)
        # A power of two, so that an append seldom moves the cuts of a run that was stopped.
        size = 2 ** np.rint(np.log2(ends[-1] / _TASKS))
        if self._extraction.pads and batch_seconds:
            size = np.inf  # The more clips a task has, the more alike are those of a batch.
        numbers = (ends - weights) // np.clip(size, *_TASK_SECONDS)
        seconds *= "audio" in self._extraction.reads
        ids = view.id_hashes()
        # Not all that the user's code relies on can be seen, so --overwrite trusts no plain run.
        mine = code and [code, self._backlog.overwrite]
        how = digest(method(self._how), self._how["writes"], self._metadata, self._device, mine)
        groups = np.split(np.arange(len(positions)), np.flatnonzero(np.diff(numbers)) + 1)
        for number, unsorted in enumerate(groups):
            group = unsorted[np.argsort(-seconds[unsorted], kind="stable")]
            stem, own = f"computed-{number:05d}", positions[group]
            marker = self._claim.scratch / f"{stem}.marker"
            share = Share(stem, own, seconds[group], batch_seconds, marker)
            key = f"{self._key_start}{stem}-{digest(how, ids[own], inputs[own])[:24]}"
            yield jobs.Task(share, len(own), key=key)

    def _add(self, positions: Array, inputs: Array, result: dict[str, Any]) -> None:
        revision, extraction = self._revision, self._extraction
        failures = np.array([f and one_line(f"{f[0]}: {f[1]}") for f in result["failures"]], object)
        made = np.array([failure is None for failure in failures])
        fields = [json.loads(text or "{}") for text in result["fields"]]
        for name in (*extraction.arrays, *extraction.fields):
            ours = ~self._backlog.given[name][positions]
            revision.note_computed(name, positions[ours], inputs[ours], failures[ours].tolist())
            if name in extraction.arrays:
                revision.detach(name, positions[ours])
                if made.any():
                    shard = NewShard.from_json(result["shards"][name])
                    revision.attach(name, shard, np.where(ours, positions, -1)[made])
            else:
                values = [fields[place].get(name) for place in np.flatnonzero(ours & made)]
                self._set_field(name, positions[ours & made], values)

    def _set_field(self, name: str, positions: Array, values: list[Any]) -> None:
        self._revision.set_values(name, positions, values)
        if name in LABELS:
            model = self._how["model"] or self._how["extractor"]
            marks = [model if value else None for value in values]
            self._revision.set_values(provenance.labelled_by(name), positions, marks)

    def _remove_earlier(self) -> None:
        """Removes what is to be replaced, and what was made along with it and relies on it."""
        base, backlog = self._base, self._backlog
        for name in backlog.outputs:
            if name in columns.labels_and_fields(base.index.schema):
                gone = provenance.flags(base, provenance.inputs_column(name)) & backlog.replaced
                if backlog.overwrite and name in self._extraction.fields and name not in LABELS:
                    gone |= backlog.pending
                positions = np.flatnonzero(gone & provenance.has(base, name))
                self._set_field(name, positions, [None] * len(positions))
            self._revision.withdraw(name, backlog.withdrawn(name))


def _extractor_may_be_broken(result: dict[str, Any]) -> bool:
    """A task in which it raised and made nothing is done again, since it may have been mended."""
    return all(result["failures"]) and any(reason == RAISED for reason, _ in result["failures"])


def _hashes(arrays: dict[str, Array]) -> dict[str, str]:
    return {name: digest(array) for name, array in arrays.items()}
