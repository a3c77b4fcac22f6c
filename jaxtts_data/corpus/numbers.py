"""Numbers in the index. Conversion stores a CSV's cells as text, so some columns must be parsed."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.corpus.view import View

_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_WHOLE = r"^-?\d{1,18}$"
_EXACT_AS_FLOAT = 2**53


class Parsed(NamedTuple):
    """`values` is null where a cell is blank or wrong. A wrong one has text that is no number."""

    values: pa.ChunkedArray
    is_wrong: Array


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


def is_mostly_numbers(cells: pa.ChunkedArray) -> bool:
    """Whether a column of text has more numbers than words."""
    values, is_wrong = parse_numbers(cells)
    return bool(len(values) - values.null_count > is_wrong.sum())


def field_names(view: View) -> list[str]:
    """The columns that are neither labels nor descriptions of arrays."""
    standard = view.columns.index("language_id") + 1
    return [name for name in view.columns[standard:] if "." not in name]


def numeric_field(view: View, name: str) -> Array | None:
    """A field as floats, with NaN where a record has no number. None if it is not numeric."""
    if name not in view.columns:
        return None
    cells = view.column(name)
    if cells.type == pa.string() and is_mostly_numbers(cells):
        cells = parse_numbers(cells).values
    if not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        return None
    return np.asarray(cells.cast(pa.float64(), safe=False).fill_null(np.nan))
