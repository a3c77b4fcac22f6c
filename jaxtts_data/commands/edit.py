"""`edit`: new text, labels and fields for records, by id."""

import functools
import json
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.languages import as_stored, language_code
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.commands.changes import Changes, read_changes
from jaxtts_data.converters.manifests.paths import clean_id
from jaxtts_data.converters.options import build
from jaxtts_data.converters.source import Intake
from jaxtts_data.corpus import provenance
from jaxtts_data.corpus.commit import claim_corpus
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.record import LABELS
from jaxtts_data.corpus.revision import Revision, values_of
from jaxtts_data.extractors.backlog import Edit, has, stale_in
from jaxtts_data.extractors.contract import as_json
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.urls import locate

_Values = dict[str, dict[int, Any]]
"""New values by their label or field, and then by their record's position."""


def edit(
    corpus: StrPath,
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
    """Sets text, labels and fields by id, and adds columns. Open the corpus again to see them.

    No audio is rewritten. Either every change is made, or none is.

    Args:
        corpus: The corpus's folder, or its `gs://` or `s3://` URL.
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
    location = locate(corpus)
    with claim_corpus(location) as claim:
        base = Folder(claim.folder)
        try:
            table = Changes() if changes is None else read_changes(changes, base, intake)
            values = _differences(base, table)
        except InputError as error:
            raise InputError(f"{error} Nothing was changed.") from None
        revision, touched = Revision(claim, base), np.zeros(len(base), bool)
        changed: dict[str, int] = {}

        def change(name: str, positions: Array, new: Sequence[Any]) -> None:
            if len(positions):
                revision.set_values(name, positions, new)
                revision.note_given(name, positions)
                _clear_marks(revision, base, name, positions)
                _keep_models_labels(revision, base, table, name, positions)
                touched[positions], changed[name] = True, changed.get(name, 0) + len(positions)

        kept = {}
        for name, value in defaults.items():
            value = _spelling(base, name)(as_json(name, value))
            wanted = np.array(pc.not_equal(base.index.column(name), value))
            wanted[_named_in(base, table, name)] = False
            own = wanted & has(base, name) & (not overwrite)
            change(name, positions := np.flatnonzero(wanted & ~own), [value] * len(positions))
            kept[name] = int(own.sum())
        for name in sorted(values, key=lambda name: name not in LABELS):  # Marks come after labels.
            change(name, np.array(list(values[name]), int), list(values[name].values()))
        if changed:
            revision.commit()
        return Edit(
            path=location.for_users(),
            records=int(touched.sum()),
            changed=changed,
            added=tuple(name for name in changed if name not in base.index.names),
            kept={name: count for name, count in kept.items() if count},
            empty_cells=sum(cells.count(None) for cells in table.columns.values()),
            left_out=tuple(table.left_out),
            stale=stale_in(Folder(claim.folder)),
        )


def _keep_models_labels(
    revision: Revision, base: Folder, table: Changes, name: str, positions: Array
) -> None:
    """A transcript would be removed as stale by a change to the language that it was made with.

    It stays if there was no language then, or if the table gives that text too.
    """
    for label in LABELS:
        if name in base.manifest.computed.get(label, {}).get("reads", ()):
            stays = np.isin(positions, _named_in(base, table, label)) | ~has(base, name)[positions]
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


def _positions(base: Folder, table: Changes) -> list[int]:
    """Each row's record."""
    if not table.ids:
        return []
    ids = base.index.column("id").cast(pa.large_string()).combine_chunks()
    spellings = (pa.array(form, ids.type) for form in (table.ids, list(map(clean_id, table.ids))))
    found: list[Any] = pc.coalesce(*(pc.index_in(form, ids) for form in spellings)).to_pylist()
    if unknown := [row for row, position in enumerate(found) if position is None]:
        raise InputError(
            f"{base.location} has no record for {counted(len(unknown), 'row')} of {len(found):,}: "
            f"{some_of([table.ids[row] for row in unknown])}. The first is at "
            f"{table.places[unknown[0]]}. Its ids look like {ids[0].as_py()!r}."
        )
    return found


def _named_in(base: Folder, table: Changes, name: str) -> list[int]:
    """The records to which the table gives a value of this label."""
    if name not in table.columns:
        return []
    cells = zip(_positions(base, table), table.columns[name], strict=True)
    return [position for position, cell in cells if cell]


def _differences(base: Folder, table: Changes) -> _Values:
    """The table's values that the records do not have already."""
    rows = defaultdict[int, list[int]](list)
    for row, position in enumerate(_positions(base, table)):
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
