"""Choosing and grouping a view's records by the columns of its index."""

import functools
import itertools
import re
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, InputError, OptionError
from jaxtts_data.base.languages import as_stored
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.corpus.fields import as_numbers, as_text, parse_numbers
from jaxtts_data.corpus.provenance import computed
from jaxtts_data.corpus.record import LABELS
from jaxtts_data.corpus.view import View

RECORDING = "recording"
"""The field in which `segment` keeps the id of an utterance's recording."""

RECORDING_COLUMNS = (RECORDING, "recording_id")

_PIECE_NUMBERS = r"(#\d{4,})+$"
_POSITION = "_position"
_ARROW_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)
_MISSING = re.compile(r"No match for FieldRef\.Name\((.*?)\) in ")
_QUOTED = re.compile(r'"(?:\\.|[^"\\])*"')


def flagged(view: View, mask: Any) -> Array:
    if isinstance(mask, pa.Array | pa.ChunkedArray) and mask.type == pa.bool_():
        mask = mask.fill_null(False)
    flags = np.asarray(mask)
    if flags.dtype != bool or flags.shape != (len(view),):
        raise OptionError(
            f"mask must hold one boolean for each of the {len(view)} records, but has dtype "
            f"{flags.dtype} and shape {flags.shape}. You can also pass ids=[...], "
            "positions=[...], or an expression such as pyarrow.compute.field('score') > 3."
        )
    return flags


def at_positions(view: View, positions: Any) -> Array:
    places = checked_positions(view, positions, "positions")
    if (places < 0).any():
        raise OptionError(
            "positions count from 0, and -1 is what a batch gives its filler rows. "
            "Leave those out, as in positions=record_id[record_id >= 0]."
        )
    keep = np.zeros(len(view), bool)
    keep[places] = True
    return keep


def checked_positions(view: View, positions: Any, name: str) -> Array:
    """Integers from any library and device, in their shape. Each is a record's position or -1."""
    places = np.asarray(_plain(positions))
    if places.size and places.dtype.kind not in "iu":
        raise OptionError(f"{name} must be whole numbers, not values of dtype {places.dtype}.")
    if outside := places[(places < -1) | (places >= len(view))].tolist():
        raise OptionError(
            f"There is no record at {some_of(outside, 5)} in a corpus of {len(view):,}. A position "
            "counts within one corpus or view, such as the one that the batches were made from."
        )
    return places.astype(np.int64)


def matching(view: View, column: str, values: Any, among: Array) -> Array:
    """True where a column has one of the values. Each of them must occur in the corpus."""
    cells, wanted = view.column(column), _plain(values)
    _refuse_stale(view, [column], among)
    wanted = wanted if isinstance(wanted, list) else [wanted]
    if column in LABELS:
        wanted = [str(value) for value in wanted]
    if column == "language":
        wanted = [as_stored(name, view.languages) for name in wanted]
    if not all(isinstance(value, str | Real) for value in wanted):
        raise OptionError(f"{column} must be text, a number, or a list of them, not {values!r}.")
    # A view knows its parent's values, as it lists its parent's speakers.
    known = (cells if column in ("id", "split") else view.whole().column(column)).drop_null()
    if cells.type == pa.string() and wanted and all(map(_is_number, wanted)):
        cells, known = _numbers(view, column, among), parse_numbers(known).values.drop_null()
    if pa.types.is_nested(cells.type):
        raise OptionError(f"The column {column!r} holds lists. Select by corpus.lengths() instead.")
    names = dict.fromkeys(known.unique().to_pylist())
    if unknown := [value for value in dict.fromkeys(wanted) if value not in names]:
        listed = some_of(names, 2 if column == "id" else 12)
        raise OptionError(f"The corpus has no {column} {some_of(unknown)}. It has {listed}.")
    chosen = set(wanted)
    stored = pa.array([name for name in names if name in chosen], known.type)
    return np.asarray(pc.is_in(cells, stored))


def meeting(view: View, expression: pc.Expression, among: Array) -> Array:
    """True where an expression is. Text that it uses as a number must be one in `among`."""
    # An expression does not list its columns, but it prints their names.
    printed = str(expression)
    columns = {name: view.column(name) for name in _named_in(printed, view.columns)}
    _refuse_stale(view, _named_in(_QUOTED.sub("", printed), columns), among)
    for name in _used_as_numbers(expression, columns):
        columns[name] = _numbers(view, name, among)
    table = pa.table({**columns, _POSITION: np.arange(len(view))}).filter(among)
    try:
        return at_positions(view, table.filter(expression)[_POSITION].to_numpy())
    except _ARROW_ERRORS as error:
        if missing := _MISSING.search(str(error)):
            view.column(missing[1])  # Its error names the column, and those that there are.
        types = ", ".join(f"{name} is {cells.type}" for name, cells in columns.items())
        cause = str(error).partition("\n")[0].rstrip(".")
        raise OptionError(f"Cannot select by {printed}: {cause}. Here {types}.") from None


def _named_in(text: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)]


def _refuse_stale(view: View, columns: list[str], among: Array) -> None:
    """An edit clears what was computed from it, so a condition would drop the mended records."""
    for name, output in computed(view).items():
        if name in columns and (count := int((output.changed & ~view.has(name) & among).sum())):
            raise CorpusError(
                f"Cannot select by {name!r}: it is stale in {counted(count, 'record')}. "
                f"Renew it with: {output.command}\n"
                f"Or leave those out first, with corpus.select(~corpus.computed[{name!r}].changed)."
            )


def _used_as_numbers(expression: pc.Expression, columns: dict[str, pa.ChunkedArray]) -> set[str]:
    """The text columns that an expression compares with numbers, or as numbers with each other."""
    texts = [name for name, cells in columns.items() if cells.type == pa.string()]

    @functools.cache
    def type_as_numbers(name: str) -> pa.DataType:
        return pa.float64() if name in LABELS else parse_numbers(columns[name]).values.type

    def next_column(known: list[str], numeric: set[str]) -> str | None:
        """The first that it uses beyond the known ones, or "". None if their types do not fit."""
        types = [(n, type_as_numbers(n) if n in numeric else columns[n].type) for n in known]
        try:
            pa.schema([*types, (_POSITION, pa.int64())]).empty_table().filter(expression)
        except _ARROW_ERRORS as error:
            missing = _MISSING.search(str(error))
            return missing[1] if missing else None
        return ""

    def fitting(numeric: set[str]) -> set[str]:
        """These, and the others that must then be numbers. Empty if there is no way.

        Arrow checks types from left to right, so columns are settled one at a time as it asks.
        """
        known: list[str] = []
        while True:
            open_ = [name for name in reversed(known) if name in texts and name not in numeric]
            for more in (c for size in range(3) for c in itertools.combinations(open_, size)):
                if (name := next_column(known, numeric | {*more})) is not None:
                    break
            else:
                return set()
            numeric = numeric | {*more}
            if name not in columns:
                return numeric
            known.append(name)

    numeric = fitting(set())
    # Two columns of text can be compared as they are, but then "10" comes before "9".
    for name in texts:
        if name not in numeric and as_numbers(columns[name]):
            tied = fitting(numeric | {name})
            numeric = tied if len(tied) > len(numeric) + 1 else numeric
    return numeric


def _numbers(view: View, column: str, among: Array) -> pa.ChunkedArray:
    """A column of text as numbers. A blank cell is null, and any other text is an error."""
    cells = view.column(column)
    values, is_wrong = parse_numbers(cells)
    if len(wrong := np.flatnonzero(is_wrong & among)):
        words = cells.take(wrong).unique().to_pylist()
        raise InputError(
            f"{column!r} is compared with a number, but is no number in "
            f"{counted(len(wrong), 'record')}: {view.cell('id', int(wrong[0]))!r} has "
            f"{words[0]!r}. Correct them with `jaxtts-data edit`, or leave them out first: "
            f"corpus.select(~pc.field({column!r}).isin([{some_of(words, 5)}]))"
        )
    return values


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _plain(values: Any) -> Any:
    """Python values and lists, from those of NumPy, JAX, torch, pandas or pyarrow."""
    for method in ("to_pylist", "as_py", "tolist"):
        if hasattr(values, method):
            return getattr(values, method)()
    is_several = isinstance(values, Iterable) and not isinstance(values, str)
    return [_plain(value) for value in values] if is_several else values


def group_names(view: View, by: str) -> pa.ChunkedArray:
    """The name of each record's group, for `Corpus.split`."""
    names = _recordings(view) if by == RECORDING else _as_text(view, by)
    if names.null_count:
        first = view.cell("id", pc.index(names.is_null(), True).as_py())
        raise OptionError(
            f"Cannot split by {by}: it is missing in {counted(names.null_count, 'record')}, such "
            f"as {first!r}. Set it with `jaxtts-data edit`, or select the other records first."
        )
    return names


def _recordings(view: View) -> pa.ChunkedArray:
    """Each record's recording: the one that it names, or else its id without a piece's number."""
    ids = view.column("id")
    named = [_as_text(view, name) for name in RECORDING_COLUMNS if name in view.columns]
    if not named and not pc.any(pc.match_substring_regex(ids, _PIECE_NUMBERS)).as_py():
        raise OptionError(
            "Cannot split by recording: no record says which one it was cut from. Add a column "
            "named recording with `jaxtts-data edit`. If each record is a recording, leave out by."
        )
    return pc.replace_substring_regex(pc.coalesce(*named, ids), _PIECE_NUMBERS, "")


def _as_text(view: View, column: str) -> pa.ChunkedArray:
    """A column as text, with null for what is blank."""
    cells = view.column(column)
    if pa.types.is_nested(cells.type):
        raise OptionError(f"Cannot split by {column}, which holds lists. Name a label or a field.")
    return as_text(cells)
