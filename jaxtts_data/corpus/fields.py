"""A view's fields, and their cells as text or as numbers.

A CSV's cells are stored as text, so text that is used as a number is read as one.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.corpus.view import View

_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_WHOLE = r"^-?\d{1,18}$"
_EXACT_AS_FLOAT = 2**53


def field_names(view: View) -> list[str]:
    """The columns that are neither labels nor descriptions of arrays."""
    standard = view.columns.index("language_id") + 1
    return [name for name in view.columns[standard:] if "." not in name]


class Parsed(NamedTuple):
    """`values` is null where a cell is blank or wrong. A wrong one has text that is no number."""

    values: pa.ChunkedArray
    is_wrong: Array

    def floats(self) -> Array:
        """With NaN where a record has no number."""
        return np.asarray(self.values.cast(pa.float64(), safe=False).fill_null(np.nan))


def as_numbers(cells: pa.ChunkedArray) -> Parsed | None:
    """None unless a column holds numbers, or text that has more numbers than words."""
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return Parsed(cells, np.zeros(len(cells), bool))
    if cells.type != pa.string():
        return None
    values, is_wrong = parsed = parse_numbers(cells)
    return parsed if len(values) - values.null_count > is_wrong.sum() else None


def parse_numbers(cells: pa.ChunkedArray) -> Parsed:
    """A column of text as floats, or as integers if floats could not tell them apart."""
    trimmed = pc.utf8_trim_whitespace(cells.fill_null(""))
    is_number = pc.match_substring_regex(trimmed, _NUMBER)
    numbers = pc.if_else(is_number, trimmed, None)
    values = numbers.cast(pa.float64())
    is_large = (pc.max(pc.abs(values)).as_py() or 0) >= _EXACT_AS_FLOAT
    if is_large and pc.all(pc.match_substring_regex(numbers, _WHOLE)).as_py():
        values = numbers.cast(pa.int64())
    return Parsed(values, np.asarray(pc.and_not(pc.not_equal(trimmed, ""), is_number)))


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column as the names of groups, with null for what is blank."""
    cells = cells.cast(pa.string())
    return pc.if_else(pc.equal(cells, ""), None, cells)
