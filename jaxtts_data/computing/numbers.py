"""The cells of a CSV as numbers, where the whole column has numbers."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from jaxtts_data.base.errors import InputError

# A leading zero, as in 007, or more digits than an int64 holds, mark a name and not a number.
_WHOLE = r"[-+]?(0|[1-9]\d{0,17})"
_NUMBER = re.compile(rf"({_WHOLE}([.,]\d*)?|[-+]?[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-"})
_BOOLEANS = {"true": True, "false": False}


def typed(
    name: str, cells: Sequence[str | None], places: Sequence[str], stored: pa.DataType
) -> list[Any]:
    """A column as numbers, as booleans or as text.

    Args:
        stored: The type that the corpus has for this field, which it keeps. Null for a new one.
    """
    texts = [_plain(cell or "") for cell in cells]
    filled = {row: text for row, text in enumerate(texts) if text not in _MISSING}
    no_boolean = [row for row, text in filled.items() if text not in _BOOLEANS]
    no_number = [row for row, text in filled.items() if not _NUMBER.fullmatch(text)]
    is_new = stored == pa.null()
    if stored == pa.string() or (is_new and (not filled or (no_boolean and no_number))):
        return list(cells)
    are_booleans = stored == pa.bool_() or (is_new and not no_boolean)
    if wrong := no_boolean if are_booleans else no_number:
        kind = "true or false" if are_booleans else "numbers"
        raise InputError(f"{places[wrong[0]]}: {name!r} holds {kind}, not {cells[wrong[0]]!r}.")
    if are_booleans:
        return [_BOOLEANS.get(text) for text in texts]
    commas = [row for row, text in filled.items() if "," in text]
    unclear = [row for row in commas if _THOUSANDS.fullmatch(texts[row])]
    if unclear and (unclear == commas or any("." in text for text in texts)):
        raise InputError(
            f"{places[unclear[0]]}: the {name} {cells[unclear[0]]} could have a decimal or a "
            "thousands comma. Use a dot for decimals, and nothing for thousands."
        )
    are_whole = all(re.fullmatch(_WHOLE, text) for text in filled.values())
    number = int if are_whole and stored != pa.float64() else float
    return [None if text in _MISSING else number(text.replace(",", ".")) for text in texts]


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("\u2212", "-").strip().lower()
