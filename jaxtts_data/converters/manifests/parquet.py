"""Parquet and Arrow files as entries, with what Hugging Face's `datasets` puts in them."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxtts_data.base.errors import InputError
from jaxtts_data.converters.manifests.columns import column_key
from jaxtts_data.converters.manifests.tables import Entry
from jaxtts_data.converters.source import Source
from jaxtts_data.storage.remote_path import RemotePath

_BATCH_BYTES = 16 << 20
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def schema_of(path: Path) -> pa.Schema | None:
    """The file's schema, or None if it is not Parquet or Arrow."""
    try:
        with _opened(path) as file:
            return pq.read_schema(file) if _is_parquet(path) else pa.ipc.open_stream(file).schema
    except (pa.ArrowException, OSError):
        return None


def holds_audio(kind: pa.DataType) -> bool:
    """Whether a column is an `Audio` feature of `datasets`, encoded or decoded."""
    names = {field.name for field in kind} if pa.types.is_struct(kind) else set()
    return names >= {"bytes", "path"} or names >= {"array", "sampling_rate"}


def parquet_entries(path: Path, source: Source, keep: Sequence[str] = ()) -> Iterator[Entry]:
    """Yields entries in which lists of numbers are arrays, and class labels are names.

    Columns of bytes are left out and noted, apart from those whose keys are in `keep`.
    """
    number, name = 0, source.name(path)
    try:
        for batch in _batches(path):
            labels = _class_labels(batch.schema)
            columns: dict[str, list[Any]] = {}
            for field, column in zip(batch.schema, batch.columns, strict=True):
                key = column_key(field.name)
                if key == "json" and pa.types.is_struct(field.type) and not _is_opaque(field.type):
                    # The Hub's copy of a WebDataset has each sample's text and labels in here.
                    for part, values in zip(field.type, column.flatten(), strict=True):
                        columns.setdefault(column_key(part.name), _cells(values, None))
                elif key in keep or not _is_opaque(field.type):
                    columns[key] = _cells(column, labels.get(field.name))
                else:
                    source.notes[f"unstored_column_{key}"] += len(column)
            for cells in zip(*columns.values(), strict=True):
                number += 1
                yield Entry(dict(zip(columns, cells, strict=True)), path, f"{name}, row {number}")
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is damaged, cut short or not Parquet ({error}). Copy it again; if it came "
            "through Git, run `git lfs pull`."
        ) from error


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() != ".arrow"


def _opened(path: Path) -> Any:
    return path.open("rb") if isinstance(path, RemotePath) else pa.OSFile(str(path))


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    if not _is_parquet(path):
        with _opened(path) as file:
            for batch in pa.ipc.open_stream(file):
                yield from (batch.slice(start, 16) for start in range(0, len(batch), 16))
        return
    with _opened(path) as raw, pq.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False) as file:
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            rows = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
            yield from file.iter_batches(min(max(rows, 1), 256), [number], use_threads=False)


def _is_opaque(kind: pa.DataType) -> bool:
    """Whether a type holds bytes, at any depth."""
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return True
    return any(_is_opaque(kind.field(n).type) for n in range(kind.num_fields))


def _class_labels(schema: pa.Schema) -> dict[str, list[str]]:
    """The names of each `ClassLabel` column's classes, which `datasets` stores as integers."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: about["names"] for name, about in features.items() if "names" in about}
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}  # Another program wrote it.


def _cells(column: pa.Array, labels: list[str] | None) -> list[Any]:
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if labels and pa.types.is_integer(column.type):
        return [labels[n] if n in range(len(labels)) else None for n in column.to_pylist()]
    if pa.types.is_struct(column.type) and holds_audio(column.type):
        names = [field.name for field in column.type]
        parts = zip(*(_cells(part, None) for part in column.flatten()), strict=True)
        return [dict(zip(names, values, strict=True)) for values in parts]
    leaf = column.type
    while isinstance(leaf, _LISTS):
        leaf = leaf.value_type
    if leaf != column.type and (pa.types.is_integer(leaf) or pa.types.is_floating(leaf)):
        return [_array(cell.values) if cell.is_valid else None for cell in column]
    if pa.types.is_duration(column.type):
        return [None if cell is None else cell.total_seconds() for cell in column.to_pylist()]
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.string())
    return list(column.to_pylist())


def _array(values: pa.Array) -> Any:
    """Nested lists as an array, or as they are if they are ragged or have gaps."""
    flat, shape = values, [len(values)]
    while isinstance(flat.type, _LISTS):
        sizes = {len(cell.values) if cell.is_valid else -1 for cell in flat} or {0}
        if len(sizes) > 1 or -1 in sizes:
            return values.to_pylist()
        flat, shape = flat.flatten(), [*shape, *sizes]
    return values.to_pylist() if flat.null_count else np.asarray(flat).reshape(shape)
