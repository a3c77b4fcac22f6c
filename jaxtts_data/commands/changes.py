"""A table of changes, in a file or in memory, as the labels and fields that each id is to get."""

import math
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.converters.manifests.cells import AS_WRITTEN, check_cell, label
from jaxtts_data.converters.manifests.columns import (
    ROLES,
    Columns,
    Entry,
    by_key,
    column_key,
    field_name,
)
from jaxtts_data.converters.manifests.delimited import Table
from jaxtts_data.converters.manifests.json_and_arrow import (
    JSON_SUFFIXES,
    column_types,
    first_objects,
    json_entries,
    parquet_entries,
)
from jaxtts_data.converters.manifests.paths import clean_id
from jaxtts_data.converters.manifests.text import check_readable
from jaxtts_data.converters.source import Intake, Source
from jaxtts_data.converters.utterance import RejectedError, Rejection
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.corpus import view_of
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.provenance import has
from jaxtts_data.corpus.record import LABELS, RESERVED_NAMES, check_name
from jaxtts_data.corpus.scope import all_of
from jaxtts_data.extractors.contract import as_json
from jaxtts_data.storage.remote_path import source_path

# A leading zero, as in 007, or more digits than an int64 holds, mark a name and not a number.
_WHOLE = r"[-+]?(0|[1-9]\d{0,17})"
_NUMBER = re.compile(rf"({_WHOLE}([.,]\d*)?|[-+]?[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., ']\d{3})+([.,]\d+)?")
_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-"})
# Spreadsheets save fewer digits than a float has, and pandas may misread the last.
_ROUNDING = 1e-9
_BOOLEANS = {"true": True, "false": False}
# What a spreadsheet saves for a number that it has taken for a date, a time or a long number.
_REFORMATTED = re.compile(r"\d\d?-[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d\d|[\d:]+:00 [AP]M|[\d.,]+E\+\d+")
# What pandas calls the numbers of its rows, in a CSV and in Parquet.
_ROW_NUMBERS = re.compile(r"(unnamed:|index_level)_\d+|")


SAME = object()
"""Stands for a cell that repeats what the index shows for its record."""


@dataclass
class Changes:
    """A table, column by column. None stands for an empty cell.

    Attributes:
        positions: Each row's record.
        places: Where each row is, such as "changes.csv, line 3".
        left_out: The columns that cannot be edited, such as a duration.
    """

    positions: list[int] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    columns: dict[str, list[Any]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)


def read_changes(table: Any, base: Folder, chosen: Array, intake: Intake) -> Changes:
    """`chosen` is True for each record that the table may name."""
    if isinstance(table, str | os.PathLike):
        path = source_path(table)
        title, (rows, is_text) = path.name, _in_file(Source(path, intake, named=True))
    else:
        title, rows, is_text = "The table", _in_memory(table, intake), False
    entries = []
    for row in rows:
        if isinstance(row, Rejection):
            raise InputError(f"{row.where}: {row.message}")
        entries.append(row)
    if not entries:
        return Changes()
    places = [entry.where for entry in entries]
    keys = dict.fromkeys(key for entry in entries for key in entry.cells)
    names = _names(keys, base)
    if "id" not in names.values() or len(names) < 2:
        raise InputError(
            f"{title} needs a column `id`, and one for each label or field to set, such as `text`. "
            f"It has {some_of(keys)}."
        )
    given = {key: [entry.cells.get(key) for entry in entries] for key in names}
    written = given.pop(next(key for key, name in names.items() if name == "id"))
    ids = [_value("id", cell, place) or "" for cell, place in zip(written, places, strict=True)]
    changes = Changes(_owners(base, ids, places, chosen), places)
    changes.left_out = [key for key in keys if key not in names and not _ROW_NUMBERS.fullmatch(key)]
    fields = (cells for key, cells in given.items() if names[key] not in LABELS)
    commas = is_text and _has_decimal_commas(cell or "" for cells in fields for cell in cells)
    index = _rows_of_index(base, [names[key] for key in given], changes.positions)
    for key, cells in given.items():
        name = names[key]
        cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
        cells = [cell or None for cell in cells] if is_text else cells
        stored = index.get(name, pa.nulls(len(cells)))
        shown = stored.to_pylist()
        if key in ("speaker_id", "language_id") and _are_own_ids(base, name, cells, shown, changes):
            changes.left_out.append(key)
            continue
        same = [_repeats(cell, old, is_text) for cell, old in zip(cells, shown, strict=True)]
        cells = [None if repeats else cell for cell, repeats in zip(cells, same, strict=True)]
        if name not in LABELS and is_text:
            cells = _typed(name, cells, places, stored.type, commas)
        values = list(map(_value, [name] * len(cells), cells, places))
        if name not in LABELS:
            values = _of_one_kind(name, values, places, stored.type)
        if not intake.as_written:
            _check_undamaged(name, values, shown, places, is_text=is_text)
        changes.columns[name] = [SAME if s else v for v, s in zip(values, same, strict=True)]
    return changes


def _owners(base: Folder, given: list[str], places: list[str], chosen: Array) -> list[int]:
    ids = base.index.column("id").cast(pa.large_string()).combine_chunks()
    spellings = (pa.array(form, ids.type) for form in (given, list(map(clean_id, given))))
    found: list[Any] = pc.coalesce(*(pc.index_in(form, ids) for form in spellings)).to_pylist()
    if unknown := [row for row, place in enumerate(found) if place is None or not chosen[place]]:
        where = f"{base.location}" if chosen.all() else f"This selection of {base.location}"
        raise InputError(
            f"{where} has no record for {counted(len(unknown), 'row')} of {len(found):,}: "
            f"{some_of([given[row] for row in unknown])}. The first is at "
            f"{places[unknown[0]]}. Its ids look like {ids[chosen.argmax()].as_py()!r}."
        )
    return found


def _rows_of_index(base: Folder, names: list[str], positions: list[int]) -> dict[str, Any]:
    """Those of the columns that exist, with a cell for each position. Text may pass 2 GB."""
    table = base.index.table(names)
    wanted, back = np.unique(positions, return_inverse=True)
    keep = np.zeros(len(table), bool)
    keep[wanted] = True
    return dict(zip(table.column_names, table.filter(keep).take(back).columns, strict=True))


def _are_own_ids(
    base: Folder, label: str, cells: list[Any], names: list[str], changes: Changes
) -> bool:
    """Whether a column such as speaker_id is the index's own. Conversion would take it for names.

    Raises:
        InputError: if its numbers could be either.
    """
    own = view_of(all_of(base)).ids(label)[changes.positions].tolist()
    texts = list(map(_value, [label] * len(cells), cells, changes.places))
    filled = [row for row, text in enumerate(texts) if text]
    numbers = [row for row in filled if re.fullmatch(r"\d+(\.0)?", texts[row])]
    if numbers == filled and all(float(texts[row]) == own[row] for row in filled):
        return True
    are_first_names = label == "speaker" and numbers == filled and not has(base, label).any()
    if not are_first_names and (new := [row for row in numbers if texts[row] != names[row]]):
        raise InputError(
            f"{changes.places[new[0]]}: the {label}_id {texts[new[0]]} could be a name, or one of "
            f"the numbers that the index gives to {label}s. Put names in a column `{label}`."
        )
    return False


def _repeats(cell: Any, shown: Any, is_text: bool) -> bool:
    """Whether a cell is what the index shows, or what a CSV file or pandas makes of that."""
    if shown is None or not isinstance(cell, str | int | float):
        return False
    if isinstance(shown, str) and isinstance(cell, str):
        return cell == shown or (is_text and cell == shown.strip())
    if isinstance(shown, str):  # pandas reads 007 as 7.
        with suppress(ValueError):
            return _kind(cell) == "numbers" and type(cell)(shown) == cell
        return False
    if is_text and isinstance(cell, str):
        text = _plain(cell)
        is_number = _NUMBER.fullmatch(text) and not ("," in text and _THOUSANDS.fullmatch(text))
        number = int if re.fullmatch(_WHOLE, text) else float
        cell = number(text.replace(",", ".")) if is_number else _BOOLEANS.get(text, text)
    if _kind(cell) != _kind(shown):
        return False
    if isinstance(shown, float) and isinstance(cell, float) and not shown.is_integer():
        return math.isclose(cell, shown, rel_tol=_ROUNDING) and abs(cell - shown) < 1e-6
    # A column of integers with gaps becomes one of floats in pandas.
    return bool(cell == (float(shown) if isinstance(cell, float) else shown))


def _kind(value: Any) -> str:
    if isinstance(value, bool):
        return "true or false"
    return "numbers" if isinstance(value, int | float) else "text"


def _of_one_kind(name: str, values: list[Any], places: list[str], stored: pa.DataType) -> list[Any]:
    """One word would turn a whole column of numbers into text, and one 3.0 integers into floats."""
    kinds = {row: _kind(value) for row, value in enumerate(values) if value not in (None, "")}
    kind = {pa.bool_(): "true or false", pa.string(): "text"}.get(stored, "numbers")
    if stored == pa.null():
        kind = next((each for each in kinds.values() if each != "text"), "text")
    if kind != "text" and (wrong := [row for row in kinds if kinds[row] != kind]):
        raise InputError(
            f"{places[wrong[0]]}: {name!r} holds {kind}, not {values[wrong[0]]!r:.80}. Write null "
            "or None for a gap, or give the column one type."
        )
    if stored == pa.int64():
        return [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
    return values


def _check_undamaged(
    name: str, values: list[Any], shown: list[Any], places: list[str], *, is_text: bool
) -> None:
    """Refuses a new value that a spreadsheet or an encoding has damaged."""
    for new, old, place in zip(values, shown, places, strict=True):
        if not isinstance(new, str) or new == old:
            continue
        try:
            check_cell(name, new)
        except RejectedError as error:
            raise InputError(f"{place}: {error} {AS_WRITTEN}") from None
        if not (old and isinstance(old, str)):
            continue
        # "caf?" could be a question, but not in place of "café".
        if "?" in new and (lost := _lost_words(old, new)):
            raise InputError(
                f"{place}: the {name} has {some_of(lost)} with question marks for letters, which "
                f"the table's encoding has lost. Save the original again as UTF-8. {AS_WRITTEN}"
            )
        if is_text and _is_reformatted(old, new):
            raise InputError(
                f"{place}: the {name} {new[:80]!r} is what a spreadsheet makes of the stored "
                f"{old[:80]!r}. Open the column as text. {AS_WRITTEN}"
            )


def _is_reformatted(old: str, new: str) -> bool:
    """Whether a spreadsheet has taken a text for a formula, a number or a date."""
    if re.fullmatch(r"[-+\d.,:/]+", old):
        return bool(_REFORMATTED.fullmatch(new)) or new == old.lstrip("+0")
    return new == f"={old}"


def _lost_words(old: str, new: str) -> list[str]:
    """The words of `old` that `new` has only with "?" for letters beyond ASCII."""
    words = [word for word in re.findall(r"\w+", old) if not word.isascii() and word not in new]
    patterns = (re.sub(r"[^\0-\x7f]", r"[\g<0>?]", word) for word in words)
    return [
        w
        for w, p in zip(words, patterns, strict=True)
        if re.search(rf"(?<![\w?]){p}(?![\w?])", new)
    ]


def _in_file(source: Source) -> tuple[Iterable[Entry | Rejection], bool]:
    """A file's rows, and whether its cells are all text."""
    path = source.path
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name a CSV, JSON Lines or Parquet file.")
    if path.suffix.lower() in (".parquet", ".arrow") or column_types(path, source):
        return parquet_entries(path, source), False
    if path.suffix.lower() in JSON_SUFFIXES or first_objects(path, source):
        return json_entries(path, source), False
    table = Table.sniff(path, source, ROLES["id"])
    if table is None or table.header is None:
        check_readable([path], source)
        raise InputError(
            f"{path.name} needs a header with `id` and the columns to set, such as: id,text"
        )
    return table.rows(), True


def _in_memory(table: Any, intake: Intake) -> Iterator[Entry]:
    if isinstance(table, Mapping):
        try:
            lists = list(map(_as_list, table.values()))
            rows = [dict(zip(table, cells, strict=True)) for cells in zip(*lists, strict=True)]
        except (TypeError, ValueError):
            raise InputError(
                "A dict of changes has a list for each column, all of one length, as in "
                "{'id': ['a', 'b'], 'text': ['One.', 'Two.']}."
            ) from None
    elif isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        rows = list(table)
    else:
        try:
            rows = pa.table(table).to_pylist()
        except (TypeError, ValueError, pa.ArrowException) as error:
            raise InputError(
                f"The {type(table).__name__} cannot be read as a table ({error}). Pass a file's "
                "path, a pyarrow or pandas table, a dict of columns or a list of dicts."
            ) from None
    source = Source(Path(), intake)
    for number, row in enumerate(rows):
        cells = {str(name): cell for name, cell in row.items()}
        yield Entry(by_key(cells, source, "The table"), Path(), f"row {number}")


def _as_list(cells: Any) -> list[Any]:
    if isinstance(cells, str | bytes | Mapping):
        raise TypeError
    return list(cells.to_pylist() if isinstance(cells, pa.Array | pa.ChunkedArray) else cells)


def _names(keys: Collection[str], base: Folder) -> dict[str, str]:
    """The label or field for each key: one that the corpus has, or else as conversion names it."""
    # A field that is stale in every record has no column, but an old copy still has it.
    entries = base.manifest.computed.items()
    computed = (n for n, how in entries if n not in base.manifest.arrays and "shared" not in how)
    editable = [*computed, *columns.labels_and_fields(base.index.schema)]
    fields = {column_key(name): name for name in editable if name not in LABELS}
    fixed = {column_key(name) for name in base.index.names if "." in name} | RESERVED_NAMES
    roles = Columns().roles(key for key in keys if key not in fields)
    names = {key: role for role, key in roles.items() if role in LABELS}
    for key in keys:
        if key in names or key == roles.get("audio") or _ROW_NUMBERS.fullmatch(key):
            continue
        if key in fields or key == "text" or key not in fixed:
            names[key] = fields.get(key, key if key == "reference" else field_name(key))
            check_name(names[key])
            if names[key] in base.manifest.arrays:
                raise InputError(f"{key!r} is an array. Rename the column, or use `attach`.")
    return names


def _value(name: str, cell: Any, place: str) -> Any:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    try:
        return as_json(name, label(cell, name) if name in LABELS else cell)
    except (RejectedError, InputError) as error:
        raise InputError(f"{place}: {error}") from None


def _typed(
    name: str, cells: Sequence[str | None], places: Sequence[str], stored: pa.DataType, commas: bool
) -> list[Any]:
    """A column as numbers, as booleans or as text.

    Args:
        stored: The type that the corpus has for this field, which it keeps. Null for a new one.
        commas: Whether the table `_has_decimal_commas`.
    """
    texts = [_plain(cell or "") for cell in cells]
    filled = {row: text for row, text in enumerate(texts) if text not in _MISSING}
    no_boolean = [row for row, text in filled.items() if text not in _BOOLEANS]
    no_number = [row for row, text in filled.items() if not _NUMBER.fullmatch(text)]
    is_new = stored == pa.null()
    # Scores with a stray cell are a mistake. Names among which are some numbers are not.
    has_fractions = any(re.search("[.,]", filled[row]) for row in filled.keys() - set(no_number))
    is_numeric = (has_fractions and 2 * len(no_number) <= len(filled)) or all(
        _GROUPED.fullmatch(filled[row]) for row in no_number
    )
    if stored == pa.string() or (is_new and (not filled or (no_boolean and not is_numeric))):
        return list(cells)
    are_booleans = stored == pa.bool_() or (is_new and not no_boolean)
    if wrong := no_boolean if are_booleans else no_number:
        kind = "true or false" if are_booleans else "numbers"
        raise InputError(
            f"{places[wrong[0]]}: {name!r} holds {kind}, not {cells[wrong[0]]!r}. Write it "
            "plainly, as in 1234.5 or true, or leave the cell empty."
        )
    if are_booleans:
        return [_BOOLEANS.get(text) for text in texts]
    # 1,234 is a fraction only beside decimal commas, and 1.234 only without them.
    doubtful = "." if commas else ","
    if unclear := [r for r, t in filled.items() if doubtful in t and _THOUSANDS.fullmatch(t)]:
        raise InputError(
            f"{places[unclear[0]]}: the {name} {cells[unclear[0]]} could have a decimal or a "
            "thousands mark. Use a dot for all decimals, and nothing for thousands."
        )
    are_whole = all(re.fullmatch(_WHOLE, text) for text in filled.values())
    number = int if are_whole and stored != pa.float64() else float
    return [None if text in _MISSING else number(text.replace(",", ".")) for text in texts]


def _has_decimal_commas(cells: Iterable[str]) -> bool:
    """Whether some cell is a number such as 0,5, whose comma cannot mark thousands."""
    numbers = (text for cell in cells if "," in cell and _NUMBER.fullmatch(text := _plain(cell)))
    return not all(map(_THOUSANDS.fullmatch, numbers))


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("\u2212", "-").strip().lower()
