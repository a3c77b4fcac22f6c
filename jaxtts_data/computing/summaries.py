"""What `compute` and `edit` return, and how that is printed."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxtts_data.base.wording import as_lines, counted, some_of
from jaxtts_data.computing.choosing import Choice
from jaxtts_data.corpus.computed import computed
from jaxtts_data.corpus.view import Part, View
from jaxtts_data.files.location import Location
from jaxtts_data.store.folder import Folder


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
