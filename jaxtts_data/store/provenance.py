"""What the index notes about computed values, and how a change to their inputs makes them stale.

Each array or field that an extractor writes has three private columns. All are null for a record
that the extractor has not worked on, or whose value was given in another way.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest64
from jaxtts_data.store import columns

NO_INPUTS = 0
"""Stands for the inputs of a stale field that was removed. No record's inputs match it."""

BUILT_IN_CALL = "jd.extractors."
# These options of the built-in extractors only say where files lie. The entry "model" has a hash of
# their content.
_PLACES = ("model", "textgrids", "vocab_file")


def method(how: Mapping[str, Any]) -> dict[str, Any]:
    """What decides an output's values, from its entry in the manifest. Its files may move."""
    places = _PLACES if how["python"].startswith(BUILT_IN_CALL) else ()
    options = {name: value for name, value in how["options"].items() if name not in places}
    return {key: how[key] for key in ("extractor", "model", "frame_rate")} | {"options": options}


def inputs_column(name: str) -> str:
    """A hash of what the value was computed from."""
    return f"_{name}.inputs"


def stale_column(name: str) -> str:
    return f"_{name}.stale"


def failure_column(name: str) -> str:
    """Why there is no value, as "reason: message"."""
    return f"_{name}.failure"


def schema(name: str) -> pa.Schema:
    types = (pa.uint64(), pa.bool_(), pa.string())
    names = (inputs_column(name), stale_column(name), failure_column(name))
    return pa.schema(zip(names, types, strict=True))


def labelled_by(label: str) -> str:
    """The field that names the model which wrote a record's label."""
    return f"{label}_labelled_by"


def is_set(table: pa.Table, column: str) -> Array:
    """True where a cell is neither null, nor false, nor empty. The column need not exist."""
    if column not in table.column_names:
        return np.zeros(len(table), bool)
    cells = table[column]
    if column.endswith(".stale"):
        return np.array(cells.fill_null(False))
    if cells.type == pa.string():
        return np.array(pc.binary_length(cells).fill_null(0)) > 0
    return np.array(cells.is_valid())


def input_columns(reads: Sequence[str]) -> list[str]:
    """The columns that `input_hashes` needs, if they exist."""
    return [column for name in reads for column in (name, columns.hash_column(name))]


def input_hashes(table: pa.Table, reads: Sequence[str]) -> Array:
    """A uint64 for each record of the table, over the arrays, labels and fields in `reads`."""
    present = [name for name in input_columns(sorted(reads)) if name in table.column_names]
    rows = table.select(present).to_pylist() if present else [{}] * len(table)
    known = ({k: _as_text(v) for k, v in row.items() if v is not None} for row in rows)
    return np.fromiter(map(digest64, known), np.uint64, len(table))


def _as_text(cell: Any) -> str:
    """The same for a value whether its column holds integers, floats or text."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return cell if isinstance(cell, str) else json.dumps(cell)


def find_stale(table: pa.Table, computed: Mapping[str, Any]) -> dict[str, Array]:
    """For each output, the records whose inputs have changed or are stale themselves."""
    reads: dict[str, Collection[str]] = {}
    stale, worked_on = {}, {}
    for name, how in computed.items():
        if inputs_column(name) in table.column_names:
            reads[name], worked_on[name] = how["reads"], is_set(table, inputs_column(name))
            then = table[inputs_column(name)].fill_null(0).to_numpy()
            stale[name] = worked_on[name] & (then != input_hashes(table, how["reads"]))
    for _ in stale:  # No chain is longer than this.
        for name in stale:
            for source in stale.keys() & set(reads[name]):
                stale[name] |= stale[source] & worked_on[name]
    return stale
