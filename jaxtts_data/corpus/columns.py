"""The columns of index.parquet: what is known of each record without reading it.

Columns that start with "_" are private. They hold hashes, and where attached arrays lie.
"""

import json
from collections.abc import Iterable, Mapping, Sequence, Sized
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest64
from jaxtts_data.corpus.record import LABELS, Record

ID_HASH = "_id_hash"
LABEL_HASH = "_label_hash"
EDITS = "_edits"
"""A JSON object of the labels and fields that were changed since the record was stored.

A field that is null there was removed.
"""

_FIXED = {
    **dict.fromkeys(LABELS, pa.string()),
    "sample_rate": pa.int32(),
    "num_samples": pa.int64(),
    ID_HASH: pa.uint64(),
    LABEL_HASH: pa.uint64(),
}
_OF_ARRAYS = {
    "shape": pa.list_(pa.int32()),
    "sum": pa.float64(),
    "nonzero": pa.int32(),
    "hash": pa.uint64(),
    "row": pa.int64(),
}


def hash_column(array: str) -> str:
    return f"_{array}.hash"


def row_column(array: str) -> str:
    """The column that gives an attached array's place in its own shards."""
    return f"_{array}.row"


def of_array(array: str) -> list[str]:
    """All the columns that an array can have."""
    public = [f"{array}.{part}" for part in ("shape", "sum", "nonzero")]
    return [*public, hash_column(array), row_column(array)]


def arrays_in(names: Iterable[str]) -> list[str]:
    """The arrays that an index with these columns knows."""
    return [name[1:].removesuffix(".hash") for name in names if name.endswith(".hash")]


def labels_and_fields(schema: pa.Schema) -> list[str]:
    plain = (name for name in schema.names if name[0] != "_" and "." not in name)
    return [name for name in plain if name not in ("sample_rate", "num_samples")]


def follows_from_record(column: str) -> bool:
    """Whether `describe_record` gives a column. The others say how a record came to be."""
    return not column.startswith("_") or column in _FIXED or column.endswith(".hash")


def edited(record: dict[str, Any], edits: Mapping[str, Any]) -> dict[str, Any]:
    """A record as it was stored, with what its `EDITS` say."""
    removed = {name for name, value in edits.items() if value is None}
    return {name: value for name, value in (record | dict(edits)).items() if name not in removed}


def describe_record(record: Record, arrays: Mapping[str, Array]) -> dict[str, Any]:
    """The index row of a record whose stored arrays are `arrays`."""
    rate = record.sample_rate if "audio" in arrays else 0
    row = {
        **record.labels,
        "sample_rate": rate,
        "num_samples": len(arrays.get("audio", ())),
        ID_HASH: digest64(record.id),
        LABEL_HASH: digest64(record.labels, dict(record.fields)),
        **record.fields,
    }
    for name, array in arrays.items():
        if name == "audio":
            row[hash_column(name)] = array_hash(name, array, rate)
        else:
            row |= describe_array(name, array)
    return row


def array_hash(name: str, array: Array, sample_rate: int | None = None) -> int:
    return digest64(name, sample_rate, array) if name == "audio" else digest64(name, array)


def stored_label_hash(values: Mapping[str, Any]) -> int:
    """The label hash of a record that was read back, given all of it but its arrays."""
    fields = {k: values[k] for k in sorted(values) if k not in LABELS and k != "sample_rate"}
    # Keys within a field were stored in order. Sorting again would move those that were numbers.
    return digest64({label: values.get(label) for label in LABELS}, json.dumps(fields).encode())


def describe_array(name: str, array: Array) -> dict[str, Any]:
    """An array's cells. Sums and counts let a recipe judge durations or pitch without I/O."""
    cells = {f"{name}.shape": list(array.shape), hash_column(name): array_hash(name, array)}
    if array.ndim == 1:
        with np.errstate(invalid="ignore", over="ignore"):
            cells[f"{name}.sum"] = float(array.sum(dtype=np.float64))
        cells[f"{name}.nonzero"] = int(np.count_nonzero(array))
    return cells


def to_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Rows as a table. A cell that a row lacks is null."""
    names = _ordered({name for row in rows for name in row})
    return pa.table({name: _to_column(name, [row.get(name) for row in rows]) for name in names})


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """A schema that holds every table: a field of mixed types becomes float, or else text."""
    types: dict[str, set[pa.DataType]] = {}
    for schema in schemas:
        for column in schema:
            types.setdefault(column.name, set()).add(column.type)
    return pa.schema([(name, _common_type(types[name])) for name in _ordered(types)])


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table in a `common_schema`."""
    columns, present = [], set(table.column_names)
    for column in schema:
        if column.name not in present:
            columns.append(pa.nulls(len(table), column.type))
        elif column.type == pa.string() and table[column.name].type != pa.string():
            columns.append(_as_text(table[column.name].to_pylist()))
        else:
            columns.append(table[column.name].cast(column.type, safe=False))
    return pa.table(columns, schema=schema)


def concatenate(tables: Sequence[pa.Table]) -> pa.Table:
    schema = common_schema(table.schema for table in tables)
    return pa.concat_tables(conform(table, schema) for table in tables).combine_chunks()


def content_hashes(table: pa.Table) -> Array:
    """One uint64 a row, over its labels, its fields and the arrays whose hashes are in `table`."""
    total = np.zeros(len(table), np.uint64)
    for name in table.column_names:
        if name == LABEL_HASH or name.endswith(".hash"):
            total += table[name].fill_null(0).to_numpy()
    return total


def type_of(values: Iterable[Any]) -> pa.DataType:
    """The type of a column with these values of a field."""
    return _common_type({_type_of(value) for value in values})


def _ordered(names: Iterable[str]) -> list[str]:
    names = set(names)
    return [name for name in _FIXED if name in names] + sorted(names - _FIXED.keys())


def _to_column(name: str, values: list[Any]) -> pa.Array:
    known = _FIXED.get(name) or _OF_ARRAYS.get(name.partition(".")[2])
    kind = known or type_of(values)
    if kind == pa.string():
        return _as_text(values)
    if kind == pa.float64():
        values = [None if value is None else float(value) for value in values]
    return _to_array(values, kind)


def _to_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    """As `pa.array`, which imports pandas if it can, and so doubles a worker's time to start."""
    if kind == pa.null():
        return pa.nulls(len(values))
    children = None
    if kind == pa.string():
        texts = [(value or "").encode() for value in values]
        if sum(map(len, texts)) >= 2**31:  # Arrow must cut them into several arrays.
            return pa.array(values, kind)
        data = [_offsets(texts), b"".join(texts)]
    elif pa.types.is_list(kind):
        lists = [value or () for value in values]
        data, children = [_offsets(lists)], [_to_array([*chain(*lists)], kind.value_type)]
    elif kind == pa.bool_():
        data = [_bits(values)]
    else:
        data = [np.array([0 if value is None else value for value in values], str(kind))]
    buffers = map(pa.py_buffer, [_bits([value is not None for value in values]), *data])
    return pa.Array.from_buffers(kind, len(values), list(buffers), children=children)


def _offsets(cells: Iterable[Sized]) -> Array:
    return np.array([0, *accumulate(map(len, cells))], np.int32)


def _bits(values: list[Any]) -> Array:
    return np.packbits(np.array(values, bool), bitorder="little")


def _type_of(value: Any) -> pa.DataType:
    if value is None:
        return pa.null()
    if isinstance(value, bool):
        return pa.bool_()
    if isinstance(value, int) and abs(value) < 2**63:
        return pa.int64()
    return pa.float64() if isinstance(value, float) else pa.string()


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    types = types - {pa.null()} or {pa.null()}
    if len(types) == 1:
        return next(iter(types))
    return pa.float64() if types == {pa.int64(), pa.float64()} else pa.string()


def _as_text(values: list[Any]) -> pa.Array:
    return _to_array(
        [v if v is None or isinstance(v, str) else json.dumps(v, sort_keys=True) for v in values],
        pa.string(),
    )
