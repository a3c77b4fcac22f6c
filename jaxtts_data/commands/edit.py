"""`edit`: new text, labels and fields for records, by id."""

import functools
import json
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.languages import as_stored, language_code
from jaxtts_data.base.wording import as_lines, counted, log, some_of
from jaxtts_data.commands.changes import SAME, Changes, read_changes
from jaxtts_data.converters.options import build
from jaxtts_data.converters.source import Intake
from jaxtts_data.corpus import provenance
from jaxtts_data.corpus.commit import claim_corpus
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.provenance import has
from jaxtts_data.corpus.record import LABELS
from jaxtts_data.corpus.revision import Revision, values_of
from jaxtts_data.corpus.scope import Scope
from jaxtts_data.corpus.staleness import survives_edit
from jaxtts_data.extractors.contract import as_json
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.location import Location

_Values = dict[str, dict[int, Any]]
"""New values by their label or field, and then by their record's position."""


@dataclass(frozen=True)
class Edit:
    """What `edit` did.

    Attributes:
        corpus: The records that were worked on, as they are now.
        records: How many records were changed.
        changed: How many records got another value, by column.
        added: Those of the columns that are new.
        kept: How many records kept their own language, speaker or split, where one was passed.
        computed: How many cells were not taken, by column, since they may be old copies of what
            `compute` made.
        empty_cells: How many cells of the table were empty, and so changed nothing.
        left_out: The table's columns that cannot be edited, such as a duration.
        stale: What is stale now: for each command that renews some of it, their counts by name.
    """

    path: Path | Location
    corpus: Corpus = field(compare=False, repr=False)
    records: int
    changed: dict[str, int]
    added: tuple[str, ...]
    kept: dict[str, int]
    computed: dict[str, int]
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
        lines += _computed_sentences(self.computed)
        if self.empty_cells:
            lines += [f"{counted(self.empty_cells, 'empty cell')} changed nothing."]
        return as_lines([*lines, *provenance.stale_sentences(self.stale)])


def edit(
    corpus: Corpus | StrPath,
    changes: Any = None,
    *,
    language: str | None = None,
    speaker: str | None = None,
    split: str | None = None,
    overwrite: bool = False,
    encoding: str | None = None,
    separator: str | None = None,
    quoting: str | None = None,
    skip_column: str | Sequence[str] = (),
    as_written: bool = False,
) -> Edit:
    """Sets text, labels and fields by id, and adds columns. No audio is rewritten.

    Either every change is made, or none is. An open `Corpus` does not change: use the result's
    `corpus`.

    Args:
        corpus: A corpus's folder or URL, or a `Corpus`. Of a selection, only its records change.
        changes: A table with a column `id`: the path of a CSV, JSON Lines or Parquet file, a
            pyarrow or pandas table, a dict of columns or a list of dicts. A null, or an empty cell
            of a CSV, changes nothing. Elsewhere, "" empties a label and removes a field.
        language, speaker, split: For the records that have none, as in conversion.
        overwrite: Give those three to every record.
        encoding, separator, quoting: How to read a CSV, as in conversion.
        skip_column: Columns of the table to leave out, spelled exactly.
        as_written: Store texts even if they look damaged, or hold times.
    """
    given = {"language": language, "speaker": speaker, "split": split}
    defaults = {name: str(value).strip() for name, value in given.items() if value is not None}
    if changes is None and not defaults:
        raise OptionError("Name a table of changes, or pass --language, --speaker or --split.")
    if overwrite and not defaults:
        raise OptionError("--overwrite is for --language, --speaker and --split. Leave it out.")
    reading: dict[str, Any] = {"encoding": encoding, "separator": separator, "quoting": quoting}
    reading |= {"skip_column": skip_column, "as_written": as_written}
    intake = build(Intake, {name: value for name, value in reading.items() if value is not None})
    scope = Scope(corpus, "edit")
    with claim_corpus(scope.location) as claim:
        base = Folder(claim.folder)
        chosen = scope.chosen(base)
        try:
            table = Changes() if changes is None else read_changes(changes, base, chosen, intake)
            values = _differences(base, table)
            old_copies = _take_out_old_copies(base, table, values)
        except InputError as error:
            raise InputError(f"{error} Nothing was changed.") from None
        named = {name: _given_to(base, table, name) for name in table.columns if name in LABELS}
        revision = Revision(claim, base, "edit")
        changed = defaultdict[str, Array](lambda: np.zeros(len(base), bool))

        def change(name: str, positions: Array, new: Sequence[Any]) -> None:
            if len(positions):
                revision.set_values(name, positions, new)
                revision.note_given(name, positions)
                _clear_marks(revision, base, name, positions)
                changed[name][positions] = True

        kept = {}
        for name, value in defaults.items():
            value = _spelling(base, name)(as_json(name, value))
            wanted = chosen & np.array(pc.not_equal(base.index.column(name), value))
            wanted[named.get(name, [])] = False
            own = wanted & has(base, name) & (not overwrite)
            change(name, positions := np.flatnonzero(wanted & ~own), [value] * len(positions))
            kept[name] = int(own.sum())
        for name in sorted(values, key=lambda name: name not in LABELS):  # Marks come after labels.
            change(name, np.array(list(values[name]), int), list(values[name].values()))
        for label in base.manifest.computed.keys() & set(LABELS):
            revision.vouch(label, survives_edit(base, label, changed, named.get(label, [])))
        if changed:
            revision.commit()
        if "text" in changed:
            _warn_of_given_phones(base, changed["text"])
        after = scope.reopened()
        return Edit(
            path=scope.location.for_users(),
            corpus=after,
            records=int(functools.reduce(np.logical_or, changed.values(), np.zeros(1, bool)).sum()),
            changed={name: int(mask.sum()) for name, mask in changed.items()},
            added=tuple(name for name in changed if name not in base.index.names),
            kept={name: count for name, count in kept.items() if count},
            computed=old_copies,
            empty_cells=sum(cells.count(None) for cells in table.columns.values()),
            left_out=tuple(table.left_out),
            stale=provenance.stale_by_command(view_of(after)),
        )


def _warn_of_given_phones(base: Folder, edited: Array) -> None:
    """Phones that were converted or attached have no known inputs, so they never go stale."""
    name = provenance.PHONES
    given = has(base, name) & ~provenance.flags(base, provenance.inputs_column(name))
    if count := int((given & edited).sum()):
        log.warning(
            f"The {name!r} of {counted(count, 'record')} with a new text was not computed here, so "
            "it stays as it was. Replace it, or leave those records out."
        )


def _take_out_old_copies(base: Folder, table: Changes, values: _Values) -> dict[str, int]:
    """Takes out the values that may have been copied before `compute`'s own went stale or changed.

    Nothing tells those from corrections, which must thus come in a table that is no such copy.
    """
    computed, marks = base.manifest.computed, {provenance.labelled_by(n): n for n in LABELS}
    related = {*computed, *(name for how in computed.values() for name in how["reads"])}
    related |= {label for mark, label in marks.items() if mark in base.index.names}
    repeats = (cell is SAME for name in related & values.keys() for cell in table.columns[name])
    is_copy, counts = bool(table.left_out) or any(repeats), {}
    for name, new in values.items():
        if name in marks and is_copy and marks[name] in related:
            _check_is_of_this_model(base, marks[name], new, values.get(marks[name], {}))
            new.clear()
        elif name in computed and name not in LABELS and new and (is_copy or len(values) > 1):
            column = provenance.inputs_column if is_copy else provenance.stale_column
            doubtful = provenance.flags(base, column(name))
            values[name] = {at: value for at, value in new.items() if not doubtful[at]}
            counts[name] = len(new) - len(values[name])
    counts = {name: count for name, count in counts.items() if count}
    for sentence in _computed_sentences(counts):
        log.warning(sentence)
    return counts


def _check_is_of_this_model(
    base: Folder, label: str, marks: Mapping[int, Any], labels: Mapping[int, Any]
) -> None:
    """Refuses a copy's label if its mark shows that the model's work has been replaced since."""
    replaced = provenance.flags(base, provenance.inputs_column(label))
    if old := [position for position in marks if position in labels and replaced[position]]:
        mark, id = provenance.labelled_by(label), base.index.cell("id", old[0])
        raise InputError(
            f"The table has the {label} that {marks[old[0]]} gave {id!r}, which has gone stale or "
            f"been replaced since. Copy the index again or, to store that {label} as your own, "
            f"pass --skip-column {mark}."
        )


def _computed_sentences(counts: Mapping[str, int]) -> list[str]:
    return [
        f"Did not take {counted(sum(counts.values()), 'cell')} of {some_of(counts)}, which may be "
        "old copies of computed values. To set such a value, pass a table of only the ids and "
        "values to change."
    ] * bool(counts)


def _given_to(base: Folder, table: Changes, label: str) -> list[int]:
    """The records for which the table has a label, be it the one that they have."""
    known, rows = has(base, label), zip(table.positions, table.columns[label], strict=True)
    return [position for position, cell in rows if (known[position] if cell is SAME else cell)]


def _clear_marks(revision: Revision, base: Folder, name: str, positions: Array) -> None:
    """A label that was edited is no longer a model's."""
    if name in LABELS:
        marked = positions[has(base, provenance.labelled_by(name))[positions]]
        if len(marked):
            revision.set_values(provenance.labelled_by(name), marked, [None] * len(marked))


def _spelling(base: Folder, name: str) -> Callable[[Any], Any]:
    """Gives a value in the form in which conversion would store it."""
    if name == "language":
        known = base.index.distinct("language").values.to_pylist()
        return functools.cache(lambda value: as_stored(language_code(value), known))
    if name == "speaker":
        return functools.partial(unicodedata.normalize, "NFC")
    return lambda value: None if value == "" and name not in LABELS else value


def _differences(base: Folder, table: Changes) -> _Values:
    """The table's values that the records do not have already."""
    rows = defaultdict[int, list[int]](list)
    for row, position in enumerate(table.positions):
        rows[position].append(row)
    positions = sorted(rows)
    spellings = {name: _spelling(base, name) for name in table.columns}
    values: _Values = {name: {} for name in table.columns}
    for position, record in zip(positions, values_of(base, np.array(positions, int)), strict=True):
        for name, cells in table.columns.items():
            filled = [row for row in rows[position] if cells[row] is not None]
            old = record.get(name)
            new = [
                old if cells[row] is SAME else _like(old, spellings[name](cells[row]))
                for row in filled
            ]
            if other := [
                row
                for row, value in zip(filled, new, strict=True)
                if value is not new[0] and value != new[0]
            ]:
                raise InputError(
                    f"{record['id']!r} is given two values of {name!r}, at "
                    f"{table.places[filled[0]]} and {table.places[other[0]]}. Remove one."
                )
            if (
                new
                and (new[0] != old or isinstance(new[0], bool) != isinstance(old, bool))
                and cells[filled[0]] is not SAME
            ):
                values[name][position] = new[0]
    return values


def _like(old: Any, new: Any) -> Any:
    """The index and a CSV show a list, or a number among words, as text. It is not stored so."""
    if isinstance(new, str) and not isinstance(old, str | None):
        with suppress(ValueError):
            return json.loads(new)
    return new
