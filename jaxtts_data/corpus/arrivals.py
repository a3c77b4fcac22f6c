"""When each record and each of its values came into a corpus, which is what keeps a split still.

An **arrival** is an append, or a revision that replaces values. It is known by a number. The upper
32 bits count a corpus's arrivals, and the lower tell them from another corpus's, once the two are
joined. What a corpus was first converted with has 0, or null.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest64
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.fields import as_text
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.view import View

ARRIVAL = "_arrival"
EARLIER = "_earlier"
"""A record's replaced values, from the first: their `column`, `hash`, and arrival of the next."""

COLUMNS = (ARRIVAL, EARLIER)
OF_RECORDS = pa.schema([(ARRIVAL, pa.uint64())])

_VALUE = pa.struct([("column", pa.string()), ("hash", pa.uint64()), ("until", pa.uint64())])
_OF_VALUES = pa.schema([(EARLIER, pa.list_(pa.field("element", _VALUE)))])
SCHEMA = pa.unify_schemas([OF_RECORDS, _OF_VALUES])


def by_id(view: View) -> dict[str, dict[str, Any]]:
    """The `COLUMNS` of the records that have any, as JSON values."""
    cells = {name: view.column(name) for name in COLUMNS if view.stores(name)}
    if not cells:
        return {}
    has_any = np.any([column.is_valid() for column in cells.values()], axis=0)
    rows = pa.table(cells).filter(has_any).to_pylist()
    return dict(zip(view.column("id").filter(has_any).to_pylist(), rows, strict=True))


def brought_back(section: pa.Table, known: Mapping[str, Any]) -> pa.Table:
    """New records with the cells that `by_id` gave for them."""
    cells = pa.Table.from_pylist([known.get(id, {}) for id in section["id"].to_pylist()], SCHEMA)
    return pa.table([*section.columns, *cells.columns], [*section.column_names, *COLUMNS])


def next_after(base: Folder) -> int:
    def latest(piece: pa.Table) -> Array:
        cells = columns.conform(piece, SCHEMA)
        replaced = pc.struct_field(pc.list_flatten(cells[EARLIER]), "until")
        return np.array(max(pc.max(c).as_py() or 0 for c in (cells[ARRIVAL], replaced)), np.uint64)

    count = int(base.index.reduced(list(COLUMNS), np.uint64, latest).max()) >> 32
    return (count + 1) << 32 | int(base.manifest.fingerprint[:8], 16)


def appended(section: pa.Table, arrival: int) -> pa.Table:
    """New records, which leave behind what they knew of another corpus's arrivals."""
    section = section.select([name for name in section.column_names if name not in COLUMNS])
    return section.append_column(ARRIVAL, pa.array(np.full(len(section), arrival, np.uint64)))


def revised(
    base: Folder, schema: pa.Schema, sections: Iterable[pa.Table]
) -> tuple[pa.Schema, Iterable[pa.Table]]:
    """The index that a revision makes of `base`'s, with the values that it replaces noted."""
    if columns.EDITS not in schema.names:
        return schema, sections
    schema = columns.common_schema([schema, _OF_VALUES])
    names = columns.labels_and_fields(base.index.schema)
    arrival = next_after(base)

    def noted() -> Iterator[pa.Table]:
        stored = base.index.sections([*names, columns.LABEL_HASH])
        for old, new in zip(stored, sections, strict=True):
            yield _with_earlier(columns.conform(new, schema), old, names, arrival)

    return schema, noted()


def _with_earlier(new: pa.Table, old: pa.Table, names: list[str], arrival: int) -> pa.Table:
    touched = np.flatnonzero(pc.not_equal(old[columns.LABEL_HASH], new[columns.LABEL_HASH]))
    added = defaultdict[int, list[dict[str, Any]]](list)
    kept = set(new.column_names)
    for name in names if len(touched) else ():
        was = as_text(old[name].take(touched))
        now = as_text(new[name].take(touched)) if name in kept else pa.scalar("")
        replaced = np.array(pc.coalesce(pc.not_equal(was, now), was.is_valid()))
        if old[name].type == pa.float64():  # Scores name no groups, but pandas writes 3.0 for 3.
            replaced &= np.array(pc.match_substring_regex(was, r"^-?\d+$").fill_null(False))
        for place, value in zip(touched[replaced], hashes(was.filter(replaced)), strict=True):
            added[place].append({"column": name, "hash": int(value), "until": arrival})
    if not added:
        return new
    cells = new[EARLIER].to_pylist()
    for place, values in added.items():
        cells[place] = (cells[place] or []) + values
    column = _OF_VALUES.field(EARLIER)
    return new.set_column(new.schema.get_field_index(EARLIER), column, pa.array(cells, column.type))


def hashes(names: pa.ChunkedArray) -> Array:
    """A uint64 for each name, which depends on that name alone."""
    distinct = names.unique()
    each = np.array([digest64(name) for name in distinct.to_pylist()], np.uint64)
    return np.asarray(each[pc.index_in(names, distinct).to_numpy()])
