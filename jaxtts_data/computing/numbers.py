"""The cells of a CSV as numbers, where the whole column has numbers."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from jaxtts_data.base.errors import InputError

# A leading zero, as in 007, or more digits than an int64 holds, mark a name and not a number.
_WHOLE = r"[-+]?(0|[1-9]\d{0,17})"
_NUMBER = re.compile(rf"({_WHOLE}([.,]\d*)?|[-+]?[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., ']\d{3})+([.,]\d+)?")
_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-"})
_BOOLEANS = {"true": True, "false": False}


def typed(
    name: str, cells: Sequence[str | None], places: Sequence[str], stored: pa.DataType, commas: bool
) -> list[Any]:
    """A column as numbers, as booleans or as text.

    Args:
        stored: The type that the corpus has for this field, which it keeps. Null for a new one.
        commas: Whether the table `has_decimal_commas`.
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


def has_decimal_commas(cells: Iterable[str]) -> bool:
    """Whether some cell is a number such as 0,5, whose comma cannot mark thousands."""
    numbers = (text for cell in cells if "," in cell and _NUMBER.fullmatch(text := _plain(cell)))
    return not all(map(_THOUSANDS.fullmatch, numbers))


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("\u2212", "-").strip().lower()
