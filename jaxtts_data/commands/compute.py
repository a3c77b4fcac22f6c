"""`compute`: runs an extractor over the records that need it, and adds what it makes."""

import dataclasses
import functools
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxtts_data import jobs
from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError, InputError
from jaxtts_data.base.options import whole
from jaxtts_data.base.wording import one_line
from jaxtts_data.base.workers import available_cores
from jaxtts_data.corpus import columns, provenance
from jaxtts_data.corpus.commit import claim_corpus
from jaxtts_data.corpus.corpus import corpus_of
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.manifest import UNFINISHED
from jaxtts_data.corpus.provenance import method
from jaxtts_data.corpus.record import LABELS
from jaxtts_data.corpus.revision import Revision
from jaxtts_data.corpus.shard_writer import NewShard
from jaxtts_data.corpus.view import Part, View
from jaxtts_data.extractors import backlog
from jaxtts_data.extractors.backlog import Computation, summarise
from jaxtts_data.extractors.contract import (
    Extraction,
    Extractor,
    as_array,
    as_json,
    check_extraction,
    check_extractor,
    describe,
)
from jaxtts_data.extractors.worker import (
    RAISED,
    Share,
    Worker,
    load_model,
    note_crash,
    shards_are_in,
)
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.location import Claim
from jaxtts_data.storage.urls import locate

# Work is cut into about this many tasks, whatever the workers, so that any run can carry on from
# any other. A task leaves a shard for each array, and is what a kill can lose.
_TASKS = 64
_TASK_SECONDS = (30.0, 3600.0)
# If an extractor raises at each of this many records before it has made anything, it is at fault.
_PATIENCE = 100


def compute(
    corpus: StrPath,
    extractor: Extractor,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "cpu",
    overwrite: bool = False,
    progress: bool = False,
) -> Computation:
    """Adds an extractor's arrays and fields to the records that lack them, or whose own are stale.

    No audio is rewritten. If this fails or is stopped, the corpus stays as it was, and the same
    call keeps the finished work. Open the corpus again to see the result.

    Args:
        corpus: The corpus's folder, or its `gs://` or `s3://` URL.
        workers: How many processes, each with its own copy of the model. By default one a core, or
            one in all on a GPU. With 0, this process does the work.
        scheduler: The address of a Dask scheduler, whose workers then do the work instead.
        device: Where the model runs, such as "cuda".
        overwrite: Compute every record again, and replace what was made with other options.
        progress: Show a progress bar.
    """
    check_extractor(extractor)
    if workers is None:
        workers = available_cores() if device == "cpu" else 1
    pool = {"workers": whole("workers", workers, 0), "scheduler": scheduler}
    location = locate(corpus)
    with claim_corpus(location) as claim:
        base = Folder(claim.folder)
        extraction = extractor.extraction(corpus_of(View([Part("0", base)])))
        check_extraction(extraction, len(base))
        run = _Run(claim, base, extraction, describe(extractor, extraction), device, overwrite)
        if run.choice.pending.any():
            run.extract(pool, progress)
        if extraction.shared:
            run.share(pool)
        run.commit()
        return summarise(location, Folder(claim.folder), run.how, run.choice, run.counts)


def _hashes(arrays: dict[str, Array]) -> dict[str, str]:
    return {name: digest(array) for name, array in arrays.items()}


class _Run:
    """One extractor's work on a claimed corpus, gathered into one revision."""

    def __init__(
        self,
        claim: Claim,
        base: Folder,
        extraction: Extraction,
        how: dict[str, Any],
        device: str,
        overwrite: bool,
    ) -> None:
        how |= {"metadata": as_json("metadata", dict(extraction.metadata))}
        overwrite = overwrite or backlog.only_failed_otherwise(base, how)
        backlog.check_names(base, extraction, how, overwrite)
        self.choice = backlog.choose(base, extraction, overwrite)
        self._metadata = how["metadata"]
        self.how = how | {"metadata": sorted(self._metadata)}
        self.counts = Counter[str]()
        self._claim, self._base, self._device, self._overwrite = claim, base, device, overwrite
        self._extraction = dataclasses.replace(extraction, only=None, metadata={})
        self._earlier = base.manifest.computed.get(how["writes"][0], {})
        self._revision = Revision(claim, base)
        if overwrite:
            self._remove_earlier()

    def extract(self, pool: dict[str, Any], progress: bool) -> None:
        claim, extraction = self._claim, self._extraction
        inputs = backlog.input_hashes(self._base, extraction, self.choice.pending)
        place = (claim.folder, claim.folder.route(), claim.scratch)
        first_error = ""
        with jobs.run(
            self._tasks(inputs),
            Worker.work,
            setup=functools.partial(Worker, *place, extraction, self._device),
            progress=f"Computing {self.how['extractor']}" if progress else None,
            receipts=jobs.Receipts(
                claim.folder / UNFINISHED, functools.partial(shards_are_in, claim.folder)
            ),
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
                f"{self.how['extractor']} raised an error at every record that it tried, so "
                f"nothing was changed. The first was {first_error}"
            )
        replaced = (backlog.has(self._base, name).any() for name in self.how["writes"])
        if self._overwrite and not self.counts["made"] and any(replaced):
            raise InputError(
                f"{self.how['extractor']} failed at every record, so nothing was replaced. "
                f"At the first: {first_error}"
            )

    def share(self, pool: dict[str, Any]) -> None:
        """Makes the shared arrays again, since only the extractor knows what they depend on."""
        base, extraction, make = self._base, self._extraction, self._extraction.shared
        assert make is not None
        self.how |= {"shared": self._earlier.get("shared", [])}
        setup = functools.partial(load_model, extraction, self._device)
        with jobs.run(
            [jobs.Task(None)], lambda model, _: dict(make(model)), setup=setup, **pool
        ) as f:
            arrays = {name: as_array(name, value) for name, value in next(f).result.items()}
        kept = {name: a for name, a in base.shared.items() if name not in self.how["shared"]}
        if not self._overwrite and (both := kept.keys() & arrays.keys()):
            raise CorpusError(
                f"{base.location} has the shared array {min(both)!r} already, and it was not "
                "computed here. Pass --overwrite to replace it."
            )
        if self._overwrite or _hashes(kept | arrays) != _hashes(base.shared):
            self._revision.shared, self.how["shared"] = kept | arrays, sorted(arrays)
            self.counts["shared"] = len(arrays)

    def commit(self) -> None:
        if self.counts["tried"] or self.counts["shared"]:
            self._revision.computed |= dict.fromkeys(self.how["writes"], self.how)
            self._revision.metadata |= self._metadata
            self._revision.commit()

    def _only_raises(self) -> bool:
        is_new = self._overwrite or not self._earlier
        return is_new and self.counts["raised"] == self.counts["tried"]

    def _tasks(self, inputs: Array) -> Iterator[jobs.Task[Share]]:
        view = View([Part("0", self._base)])
        positions = np.flatnonzero(self.choice.pending)
        seconds = view.column("duration").to_numpy()[positions]
        weights = np.maximum(seconds, 1.0)
        ends = np.cumsum(weights)
        numbers = (ends - weights) // np.clip(ends[-1] / _TASKS, *_TASK_SECONDS)
        seconds *= "audio" in self._extraction.reads
        ids = view.id_hashes()
        how = digest(method(self.how), self.how["writes"], self._metadata, self._device)
        groups = np.split(np.arange(len(positions)), np.flatnonzero(np.diff(numbers)) + 1)
        for number, group in enumerate(groups):
            stem, own = f"computed-{number:05d}", positions[group]
            share = Share(stem, own, seconds[group], self._claim.scratch / f"{stem}.marker")
            yield jobs.Task(
                share, len(own), key=f"{stem}-{digest(how, ids[own], inputs[own])[:24]}"
            )

    def _add(self, positions: Array, inputs: Array, result: dict[str, Any]) -> None:
        revision, extraction = self._revision, self._extraction
        failures = np.array([f and one_line(f"{f[0]}: {f[1]}") for f in result["failures"]], object)
        made = np.array([failure is None for failure in failures])
        fields = [json.loads(text or "{}") for text in result["fields"]]
        for name in (*extraction.arrays, *extraction.fields):
            ours = ~self.choice.given[name][positions]
            revision.note_computed(name, positions[ours], inputs[ours], failures[ours].tolist())
            if name in extraction.arrays:
                revision.detach(name, positions[ours])
                if made.any():
                    shard = NewShard.from_json(result["shards"][name])
                    revision.attach(name, [shard], np.where(ours, positions, -1)[made])
            else:
                values = [fields[place].get(name) for place in np.flatnonzero(ours & made)]
                self._set_field(name, positions[ours & made], values)

    def _set_field(self, name: str, positions: Array, values: list[Any]) -> None:
        self._revision.set_values(name, positions, values)
        if name in LABELS:
            model = self.how["model"] or self.how["extractor"]
            marks = [model if value else None for value in values]
            self._revision.set_values(provenance.labelled_by(name), positions, marks)

    def _remove_earlier(self) -> None:
        """Removes what is to be replaced, and what was made along with it and relies on it."""
        base, computed, writes = self._base, self._base.manifest.computed, self.how["writes"]
        earlier = [n for name in writes for n in computed.get(name, {}).get("writes", ())]
        for name in dict.fromkeys([*writes, *(n for n in earlier if n in computed)]):
            if name in base.manifest.attached:
                self._revision.detach_all(name)
            elif name in columns.labels_and_fields(base.index.schema):
                gone = backlog.flags(base, provenance.inputs_column(name))
                if name in self._extraction.fields and name not in LABELS:
                    gone |= self.choice.pending
                gone = np.flatnonzero(gone & backlog.has(base, name))
                self._set_field(name, gone, [None] * len(gone))
            self._revision.forget(name)
