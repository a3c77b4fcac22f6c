"""The one rule for computed values: a value holds for as long as what it was made from is the same.

One that no longer holds is stale, and so is all that was made from it. A stale field or label is
removed. A stale array stays in its shard, marked, and is given to nobody. Every command that
changes what a value was made from ends in `judge`.

Two changes leave a value as it is, and their commands vouch for it: see `survives` and
`survives_edit`. A piece of a record is a new record, and has none of `of_the_whole`.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest64
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.methods import How, is_built_in
from jaxtts_data.corpus.provenance import has, inputs_column, is_set, labelled_by, stale_column
from jaxtts_data.corpus.record import LABELS

# Stands for the inputs of a value that was removed, so that undoing the change cannot revive it.
_NO_INPUTS = 0
# The built-in extractors, and the fields of `quality`, that mean the same after a gain. The
# silences are not among them, since all that is under a fixed level counts as silent.
_AT_ANY_LEVEL = {
    *("transcript", "alignment", "pitch"),
    *("bandwidth_hz", "characters_per_second", "character_error_rate"),
}
_DNSMOS_RATE = 16000


def judge(
    table: pa.Table, computed: Mapping[str, How], vouched: Mapping[str, Array]
) -> tuple[dict[str, pa.Array], dict[str, Array]]:
    """Holds the values of some rows of the index against their inputs as they are now.

    Args:
        vouched: For an output, the rows in which it holds for the present inputs, unless it was
            stale before.

    Returns:
        The private columns as they must be, and for each output the rows in which it is stale.
    """
    worked_on, hashes, stale = {}, {}, {}
    for name, how in computed.items():
        if (worked := is_set(table, inputs_column(name))).any():
            then, now = table[inputs_column(name)].fill_null(0), input_hashes(table, how["reads"])
            holds = vouched.get(name, False) & ~is_set(table, stale_column(name))
            worked_on[name], hashes[name] = worked, np.where(holds, now, then)
            stale[name] = worked & (hashes[name] != now)
    _pass_on(stale, worked_on, computed)
    cells = {}
    for name, worked in worked_on.items():
        hashes[name][stale[name] & ~is_set(table, columns.hash_column(name))] = _NO_INPUTS
        cells[inputs_column(name)] = pa.array(hashes[name], mask=~worked)
        cells[stale_column(name)] = pa.array(stale[name], mask=~worked)
    return cells, stale


def _pass_on(
    stale: dict[str, Any], worked_on: Mapping[str, Any], computed: Mapping[str, How]
) -> None:
    """What was made from a stale value is stale."""
    steps = [
        (name, source) for name in stale for source in computed[name]["reads"] if source in stale
    ]
    for _ in steps:  # No chain is longer than this.
        for name, source in steps:
            stale[name] = stale[name] | (stale[source] & worked_on[name])


def removal(name: str) -> dict[str, Any]:
    """The changes to a record that take a stale label or field from it. None removes a field."""
    return {name: "", labelled_by(name): None} if name in LABELS else {name: None}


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


class NewAudio(NamedTuple):
    """What `convert` did to a record's audio, besides rounding it."""

    rate: int
    new_rate: int
    levelled: bool


def survives(name: str, how: How, change: NewAudio) -> bool:
    """Whether an output describes the recording, and not what a rate or a level makes of it."""
    if "audio" not in how["reads"]:
        return True
    if not is_built_in(how):  # Nothing says whether it depends on the level.
        return not change.levelled
    if change.levelled and not (how["extractor"] in _AT_ANY_LEVEL or name in _AT_ANY_LEVEL):
        return False
    if change.new_rate == change.rate or how["extractor"] != "quality":
        return True
    if name.startswith("dnsmos_"):
        return change.new_rate >= min(change.rate, _DNSMOS_RATE)
    return name != "bandwidth_hz"


def lost_by(change: NewAudio, folder: Folder, position: int) -> list[str]:
    """The outputs that are stale once a record has new audio."""
    computed, index = folder.manifest.computed, folder.index
    worked_on = {
        name: index.cell(inputs_column(name), position) is not None
        for name in computed
        if inputs_column(name) in index.names
    }
    stale = {n: worked and not survives(n, computed[n], change) for n, worked in worked_on.items()}
    _pass_on(stale, worked_on, computed)
    return [name for name in stale if stale[name]]


def survives_edit(
    folder: Folder, label: str, changed: Mapping[str, Array], confirmed: Collection[int]
) -> Array:
    """The records that keep a model's label, though an edit changes what it was made from.

    A transcript stays if the edit only fills in a language that was unknown, or repeats the text.

    Args:
        changed: For each label and field of the edit, True for the records in which it changes.
        confirmed: The positions of the records to which the edit gives this label.
    """
    stays = np.ones(len(folder), bool)
    for name in changed.keys() & set(folder.manifest.computed[label]["reads"]):
        stays &= ~(changed[name] & has(folder, name))
    stays[list(confirmed)] = True
    return np.asarray(stays & has(folder, label))


def of_the_whole(folder: Folder) -> set[str]:
    """The fields that say something of a whole record, which need not hold for a piece of it."""
    return {*folder.manifest.computed, labelled_by("text")}
