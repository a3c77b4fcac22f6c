"""Which records an extractor has still to work on, and what it may replace."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, OptionError
from jaxtts_data.base.wording import as_lines, counted, some_of
from jaxtts_data.corpus import columns, provenance
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.provenance import computed
from jaxtts_data.corpus.record import LABELS
from jaxtts_data.corpus.view import Part, View
from jaxtts_data.extractors.contract import Extraction, difference
from jaxtts_data.storage.location import Location


@dataclass(frozen=True)
class Choice:
    """Attributes:
    pending: True for each record to work on.
    given: For each output, the records that have a value of their own, which stays.
    passed_over: How many records cannot be worked on, by reason.
    """

    pending: Array
    given: dict[str, Array]
    passed_over: dict[str, int]


def flags(base: Folder, column: str) -> Array:
    return provenance.is_set(base.index.table([column]), column)


def has(base: Folder, name: str) -> Array:
    """True for each record with an array, a label or a field of this name."""
    return flags(base, columns.hash_column(name) if name in base.manifest.arrays else name)


def only_failed_otherwise(base: Folder, how: dict[str, Any]) -> bool:
    """Whether a run with other options failed at every record, and so left nothing to protect."""
    earlier = base.manifest.computed.get(how["writes"][0])
    if not earlier or "shared" in earlier or not difference(earlier, how):
        return False
    return not any(has(base, name).any() for name in {*earlier["writes"], *how["writes"]})


def check_names(base: Folder, extraction: Extraction, how: dict[str, Any], overwrite: bool) -> None:
    """Refuses to read what is not there, or to replace what was made in another way."""
    manifest, where = base.manifest, base.location
    present = [*manifest.arrays, *columns.labels_and_fields(base.index.schema)]
    if missing := [name for name in extraction.reads if name not in present]:
        raise OptionError(
            f"{how['extractor']} reads {some_of(missing)}, but {where} has only "
            f"{some_of(present)}. Add it with `jaxtts-data edit` or `jaxtts-data compute`."
        )
    other = "use another name" if "name" in how["options"] else "use another copy of the corpus"
    for name in how["writes"]:
        earlier = manifest.computed.get(name)
        if name in extraction.arrays and name in present and name not in manifest.attached:
            raise CorpusError(f"The records of {where} have their own {name!r}. Use another name.")
        if name in extraction.fields and name in manifest.arrays:
            raise CorpusError(f"{name!r} is an array in {where}, not a field. Use another name.")
        if overwrite:
            continue
        if earlier and (differs := difference(earlier, how)):
            raise CorpusError(
                f"{name!r} in {where} was computed {differs}. Pass --overwrite to replace "
                f"{some_of(earlier['writes'])}, or {other}."
            )
        if not earlier and extraction.extract and name in present and name not in LABELS:
            raise CorpusError(
                f"{where} has {name!r} already, and it was not computed here. Pass --overwrite to "
                f"replace it, or {other}."
            )
    ours = {
        key for name in how["writes"] for key in manifest.computed.get(name, {}).get("metadata", ())
    }
    for key, value in how["metadata"].items():
        if not overwrite and key not in ours and manifest.metadata.get(key, value) != value:
            raise CorpusError(
                f"{where} has another {key!r} in its metadata, which its arrays may rely on. "
                "Pass --overwrite to replace it."
            )


def choose(base: Folder, extraction: Extraction, overwrite: bool) -> Choice:
    only = np.ones(len(base), bool) if extraction.only is None else np.array(extraction.only)
    pending, given = np.zeros(len(base), bool), {}
    for name in (*extraction.arrays, *extraction.fields):
        tried = flags(base, provenance.inputs_column(name))
        if name in LABELS:  # An extractor of labels passes over records that have one: its own too.
            only |= tried
        if not overwrite:
            given[name] = has(base, name) & ~tried
            pending |= flags(base, provenance.stale_column(name)) | ~(tried | given[name])
        else:
            # An array that is stored with the audio cannot be taken away.
            own = has(base, name) & ~flags(base, columns.row_column(name))
            given[name] = own & (name in extraction.arrays)
            pending |= ~given[name]
    passed_over = {}
    if given:
        passed_over["with their own"] = int((only & np.all(list(given.values()), axis=0)).sum())
    pending &= only
    for name in extraction.reads:
        lacking = ~has(base, name) & (name not in LABELS)  # An unknown label is just empty.
        stale = flags(base, provenance.stale_column(name))
        for why, mask in ((f"whose {name!r} is stale", stale), (f"without {name!r}", lacking)):
            passed_over[why] = int((pending & mask).sum())
            pending &= ~mask
    return Choice(pending, given, {why: count for why, count in passed_over.items() if count})


def input_hashes(base: Folder, extraction: Extraction, wanted: Array) -> Array:
    """A hash of each wanted record's inputs, and 0 for the others."""
    hashes, start = np.zeros(len(base), np.uint64), 0
    names = [
        name for name in provenance.input_columns(extraction.reads) if name in base.index.names
    ]
    for section in base.index.sections(list({columns.ID_HASH, *names})):
        places = np.flatnonzero(wanted[start : start + len(section)])
        hashes[start + places] = provenance.input_hashes(section.take(places), extraction.reads)
        start += len(section)
    return hashes


@dataclass(frozen=True)
class Computation:
    """Attributes:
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
        return as_lines([*lines, *_stale_lines(self.stale)])


@dataclass(frozen=True)
class Edit:
    """Attributes:
    records: How many records were changed.
    changed: How many records got another value, by column.
    added: Those of the columns that are new.
    kept: How many records kept their own language, speaker or split, where one was passed.
    empty_cells: How many cells of the table were empty, and so changed nothing.
    left_out: The table's columns that cannot be edited, such as a duration.
    stale: What is stale now: for each command that renews some of it, their counts by name.
    """

    path: Path | Location
    records: int
    changed: dict[str, int]
    added: tuple[str, ...]
    kept: dict[str, int]
    empty_cells: int
    left_out: tuple[str, ...]
    stale: dict[str, dict[str, int]]

    def __str__(self) -> str:
        counts = ", ".join(f"{name!r} in {count:,}" for name, count in self.changed.items())
        lines = [f"Edited {counted(self.records, 'record')} of {self.path}: {counts}."]
        if not self.records:
            lines = [f"Nothing to change in {self.path}."]
        if self.added:
            lines += [f"New columns: {some_of(self.added)}."]
        for name, count in self.kept.items():
            lines += [f"{counted(count, 'record')} kept another {name}. --overwrite replaces it."]
        if self.left_out:
            lines += [f"Left out, since they cannot be edited: {some_of(self.left_out)}."]
        if self.empty_cells:
            lines += [f"{counted(self.empty_cells, 'empty cell')} changed nothing."]
        return as_lines([*lines, *_stale_lines(self.stale)])


def summarise(
    location: Location,
    after: Folder,
    how: dict[str, Any],
    choice: Choice,
    counts: Mapping[str, int],
) -> Computation:
    outputs = computed(View([Part("0", after)]))
    failures = {f["id"]: f for n in how["writes"] if n in outputs for f in outputs[n].failures()}
    return Computation(
        path=location.for_users(),
        names=tuple(how["writes"]),
        computed=counts["made"],
        complete=max(
            (int(outputs[n].made.sum()) for n in how["writes"] if n in outputs), default=0
        ),
        reused=counts["reused"],
        shared=counts["shared"],
        passed_over=choice.passed_over,
        failures=tuple(failures.values()),
        stale=stale_in(after),
    )


def stale_in(folder: Folder) -> dict[str, dict[str, int]]:
    found: dict[str, dict[str, int]] = {}
    for name, output in computed(View([Part("0", folder)])).items():
        if count := int(output.stale.sum()):
            found.setdefault(output.command, {})[name] = count
    return found


def _stale_lines(stale: dict[str, dict[str, int]]) -> list[str]:
    return [
        f"Stale: {some_of(counts)} in {counted(max(counts.values()), 'record')}. Run: {command}"
        for command, counts in stale.items()
    ]
