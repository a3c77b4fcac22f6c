"""A table of changes, in a file or in memory, as the labels and fields that each id is to get."""

import math
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.errors import InputError
from jaxtts_data.base.wording import some_of
from jaxtts_data.converters.manifests.cells import check_cell, label
from jaxtts_data.converters.manifests.columns import (
    ROLES,
    Columns,
    Entry,
    SameNameError,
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
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.record import LABELS, RESERVED_NAMES, check_name
from jaxtts_data.extractors.contract import as_json
from jaxtts_data.storage.remote_path import source_path

# A leading zero, as in 007, or more digits than an int64 holds, mark a name and not a number.
_WHOLE = r"[-+]?(0|[1-9]\d{0,17})"
_NUMBER = re.compile(rf"({_WHOLE}([.,]\d*)?|[-+]?[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., ']\d{3})+([.,]\d+)?")
_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-"})
_BOOLEANS = {"true": True, "false": False}
# What a spreadsheet saves for a number that it has taken for a date, a time or a long number.
_REFORMATTED = re.compile(r"\d\d?-[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d\d|[\d:]+:00 [AP]M|[\d.,]+E\+\d+")
# What pandas calls the numbers of its rows, in a CSV and in Parquet.
_ROW_NUMBERS = re.compile(r"(unnamed:|index_level)_\d+|")


@dataclass
class Changes:
    """A table, column by column. None stands for an empty cell.

    Attributes:
        places: Where each row is, such as "changes.csv, line 3".
        left_out: The columns that cannot be edited, such as a duration.
    """

    ids: list[str] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    columns: dict[str, list[Any]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)


def read_changes(table: Any, base: Folder, intake: Intake) -> Changes:
    if isinstance(table, str | os.PathLike):
        path = source_path(table)
        title, (rows, is_text) = path.name, _in_file(Source(path, intake, named=True))
    else:
        title, rows, is_text = "The table", _in_memory(table), False
    entries = []
    try:
        for row in rows:
            if isinstance(row, Rejection):
                raise InputError(f"{row.where}: {row.message}")
            entries.append(row)
    except SameNameError as error:
        raise InputError(f"{error.problem}.") from None  # `edit` has no flag that settles it.
    changes = Changes(places=[entry.where for entry in entries])
    keys = dict.fromkeys(key for entry in entries for key in entry.cells)
    names = _names(keys, base)
    changes.left_out = [key for key in keys if key not in names and not _ROW_NUMBERS.fullmatch(key)]
    if entries and ("id" not in names.values() or len(names) < 2):
        raise InputError(
            f"{title} needs a column `id`, and one for each label or field to set, such as `text`. "
            f"It has {some_of(keys)}."
        )
    fields = [key for key, name in names.items() if name not in LABELS]
    commas = is_text and _has_decimal_commas(e.cells[key] for e in entries for key in fields)
    for key, name in names.items():
        cells = [entry.cells.get(key) for entry in entries]
        if is_text:
            cells = [cell or None for cell in cells]
            if name not in LABELS:
                cells = _typed(name, cells, changes.places, _type_in(base, name), commas)
        elif _type_in(base, name) in (pa.int64(), pa.float64()):
            # One word would turn the whole column into text.
            for cell, place in zip(cells, changes.places, strict=True):
                if isinstance(cell, str) and cell:
                    raise InputError(f"{place}: {name!r} holds numbers, not the text {cell!r}.")
        values = list(map(_value, [name] * len(cells), cells, changes.places))
        if name == "id":
            changes.ids = [value or "" for value in values]
        else:
            changes.columns[name] = values
    for name in changes.columns:
        _check_undamaged(name, changes, base, is_text=is_text)
    return changes


def _check_undamaged(name: str, changes: Changes, base: Folder, *, is_text: bool) -> None:
    """Refuses a new value that a spreadsheet or an encoding has damaged."""
    cells, stored = changes.columns[name], [None] * len(changes.ids)
    if _type_in(base, name) == pa.string() and any(isinstance(cell, str) for cell in cells):
        ids = base.index.column("id").cast(pa.large_string())
        positions = pc.index_in(pa.array(map(clean_id, changes.ids), pa.large_string()), ids)
        stored = base.index.column(name).cast(pa.large_string()).take(positions).to_pylist()
    for new, old, place in zip(cells, stored, changes.places, strict=True):
        if not isinstance(new, str) or new == old:
            continue
        try:
            check_cell(name, new)
        except RejectedError as error:
            raise InputError(f"{place}: {error}") from None
        # "caf?" could be a question, but not in place of "café".
        if old and "?" in new and (lost := _lost_words(old, new)):
            raise InputError(
                f"{place}: the {name} has {some_of(lost)} with question marks for letters, which "
                "the table's encoding has lost. Save the original again as UTF-8."
            )
        if old and is_text and _is_reformatted(old, new):
            raise InputError(
                f"{place}: the {name} {new[:80]!r} is what a spreadsheet makes of the stored "
                f"{old[:80]!r}. Open the column as text or, if you mean it, use JSON Lines."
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


def _in_memory(table: Any) -> Iterator[Entry]:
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
    source = Source(Path())
    for number, row in enumerate(rows):
        cells = {str(name): cell for name, cell in row.items()}
        yield Entry(by_key(cells, source, "The table"), Path(), f"row {number}")


def _as_list(cells: Any) -> list[Any]:
    if isinstance(cells, str | bytes | Mapping):
        raise TypeError
    return list(cells.to_pylist() if isinstance(cells, pa.Array | pa.ChunkedArray) else cells)


def _names(keys: Collection[str], base: Folder) -> dict[str, str]:
    """The label or field for each key: one that the corpus has, or else as conversion names it."""
    editable = columns.labels_and_fields(base.index.schema)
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


def _type_in(base: Folder, name: str) -> pa.DataType:
    return base.index.schema.field(name).type if name in base.index.names else pa.null()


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
