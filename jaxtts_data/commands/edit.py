"""`edit`: new text, labels and fields for records, by id."""

import functools
import json
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.languages import as_stored, language_code
from jaxtts_data.base.wording import as_lines, counted, some_of
from jaxtts_data.commands.changes import Changes, read_changes
from jaxtts_data.converters.manifests.paths import clean_id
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
    """
    given = {"language": language, "speaker": speaker, "split": split}
    defaults = {name: str(value).strip() for name, value in given.items() if value is not None}
    if changes is None and not defaults:
        raise OptionError("Name a table of changes, or pass --language, --speaker or --split.")
    if overwrite and not defaults:
        raise OptionError("--overwrite is for --language, --speaker and --split. Leave it out.")
    reading = {"encoding": encoding, "separator": separator, "quoting": quoting}
    intake = build(Intake, {name: value for name, value in reading.items() if value is not None})
    scope = Scope(corpus, "edit")
    with claim_corpus(scope.location) as claim:
        base = Folder(claim.folder)
        chosen = scope.chosen(base)
        try:
            table = Changes() if changes is None else read_changes(changes, base, intake)
            owners = _owners(base, table, chosen)
            values = _differences(base, table, owners)
        except InputError as error:
            raise InputError(f"{error} Nothing was changed.") from None
        named = {
            name: [position for position, cell in zip(owners, cells, strict=True) if cell]
            for name, cells in table.columns.items()
            if name in LABELS
        }
        revision, touched = Revision(claim, base), np.zeros(len(base), bool)
        changed: dict[str, int] = {}

        def change(name: str, positions: Array, new: Sequence[Any]) -> None:
            if len(positions):
                revision.set_values(name, positions, new)
                revision.note_given(name, positions)
                _clear_marks(revision, base, name, positions)
                _keep_models_labels(revision, base, named, name, positions)
                touched[positions], changed[name] = True, changed.get(name, 0) + len(positions)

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
        if changed:
            revision.commit()
        after = scope.reopened()
        return Edit(
            path=scope.location.for_users(),
            corpus=after,
            records=int(touched.sum()),
            changed=changed,
            added=tuple(name for name in changed if name not in base.index.names),
            kept={name: count for name, count in kept.items() if count},
            empty_cells=sum(cells.count(None) for cells in table.columns.values()),
            left_out=tuple(table.left_out),
            stale=provenance.stale_by_command(view_of(after)),
        )


def _keep_models_labels(
    revision: Revision, base: Folder, named: dict[str, list[int]], name: str, positions: Array
) -> None:
    """A transcript would be removed as stale by a change to the language that it was made with.

    It stays if there was no language then, or if the table gives that text too.

    Args:
        named: For each label, the records to which the table gives one.
    """
    for label in LABELS:
        if name in base.manifest.computed.get(label, {}).get("reads", ()):
            stays = np.isin(positions, named.get(label, [])) | ~has(base, name)[positions]
            revision.note_given(label, positions[stays])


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


def _owners(base: Folder, table: Changes, chosen: Array) -> list[int]:
    """Each row's record."""
    if not table.ids:
        return []
    ids = base.index.column("id").cast(pa.large_string()).combine_chunks()
    spellings = (pa.array(form, ids.type) for form in (table.ids, list(map(clean_id, table.ids))))
    found: list[Any] = pc.coalesce(*(pc.index_in(form, ids) for form in spellings)).to_pylist()
    if unknown := [row for row, place in enumerate(found) if place is None or not chosen[place]]:
        where = f"{base.location}" if chosen.all() else f"This selection of {base.location}"
        raise InputError(
            f"{where} has no record for {counted(len(unknown), 'row')} of {len(found):,}: "
            f"{some_of([table.ids[row] for row in unknown])}. The first is at "
            f"{table.places[unknown[0]]}. Its ids look like {ids[chosen.argmax()].as_py()!r}."
        )
    return found


def _differences(base: Folder, table: Changes, owners: list[int]) -> _Values:
    """The table's values that the records do not have already."""
    rows = defaultdict[int, list[int]](list)
    for row, position in enumerate(owners):
        rows[position].append(row)
    positions = sorted(rows)
    spellings = {name: _spelling(base, name) for name in table.columns}
    values: _Values = {name: {} for name in table.columns}
    for position, record in zip(positions, values_of(base, np.array(positions, int)), strict=True):
        for name, cells in table.columns.items():
            filled = [row for row in rows[position] if cells[row] is not None]
            new = [_like(record.get(name), spellings[name](cells[row])) for row in filled]
            if other := [row for row, value in zip(filled, new, strict=True) if value != new[0]]:
                raise InputError(
                    f"{record['id']!r} is given two values of {name!r}, at "
                    f"{table.places[filled[0]]} and {table.places[other[0]]}. Remove one."
                )
            if new and new[0] != record.get(name):
                values[name][position] = new[0]
    return values


def _like(old: Any, new: Any) -> Any:
    """The index and a CSV hold a list, such as `words`, as JSON text. It is a list again here."""
    if isinstance(old, list | dict) and isinstance(new, str):
        try:
            return json.loads(new)
        except ValueError:
            pass
    return new
