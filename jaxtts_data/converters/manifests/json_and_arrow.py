"""The files whose entries name their own cells, read in bounded memory: JSON, Parquet and Arrow."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxtts_data.base.errors import InputError
from jaxtts_data.converters import limits
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.columns import Entry, by_key, column_keys
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import Rejection
from jaxtts_data.storage.remote_path import RemotePath

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
# What may stand between two values: spaces, commas, a BOM, comments, Markdown's fence.
_BETWEEN = re.compile(r"(?:[\s,\ufeff\0\x1a]++|(?:#|//)[^\n]*+\n|```(?:json\w?)?)*+")
_COMMENT = ("#", "//", "```")
_BATCH_BYTES = 16 << 20
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def json_entries(path: Path, source: Source) -> Generator[Entry | Rejection]:
    """Yields each object of a file, with its cells `by_key`.

    A bad line of JSON Lines is rejected. A bad array is an error, since its entries cannot be told.
    """
    name = source.name(path)
    for number, value in _values(path, source):
        where = f"{name}, line {number}"
        if isinstance(value, dict):
            yield Entry(by_key(value, source, where), path, where)
        else:
            problem = value if isinstance(value, Exception) else f"it is {str(value)[:40]!r}"
            yield Rejection("", "bad_json", where, f"The row is not a JSON object: {problem}.")


def first_objects(path: Path, source: Source) -> list[dict[str, Any]]:
    """The first entries' cells, to recognise a file by. Empty if it is not JSON."""
    return [
        row.cells for row in text.glance(path, source, json_entries, 20) if isinstance(row, Entry)
    ]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Left to itself, `json` keeps the last of two values for one key, without a word."""
    if len(cells := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {key!r} twice")
    return cells


JSON = json.JSONDecoder(object_pairs_hook=_object, strict=False)


def _values(path: Path, source: Source) -> Iterator[tuple[int, Any]]:
    """Yields each value after its line number. A line that is not JSON gives its error instead."""
    with closing(text.chunks(path, source)) as chunks:
        start = _BETWEEN.sub("", next(chunks, ""), count=1)
    if start.startswith("[") or re.match(r"\{\s*\n", start):
        yield from _streamed(path, source, is_array=start.startswith("["))
        return
    for number, line in text.lines(path, source):
        line = line.strip()
        if line.startswith(_COMMENT):
            source.notes["comment_line"] += 1
            continue
        try:
            yield number, JSON.decode(line.removesuffix(","))
        except (ValueError, RecursionError) as error:
            yield number, ValueError(getattr(error, "msg", error))


def _streamed(path: Path, source: Source, *, is_array: bool) -> Iterator[tuple[int, Any]]:
    """Yields the elements of an array, or indented objects in a series, with their line numbers.

    ijson cannot do this for us. It stops at the NaN and Infinity that `json.dump` writes and at
    integers from 2**63, so one such value would cost the whole file. It also turns half of a
    surrogate pair into "?" without a word.
    """
    chunks = text.chunks(path, source)
    buffer, place, number, inside = "", 0, 1, False

    def refill() -> bool:
        nonlocal buffer, place
        # Doubling keeps a large element from being parsed again for every chunk.
        more = "".join(itertools.islice(chunks, 1 + (len(buffer) - place >> 16)))
        buffer, place = buffer[place:] + more, 0
        return bool(more)

    while True:
        gap = _BETWEEN.match(buffer, place)
        assert gap is not None
        number, place = number + gap[0].count("\n"), gap.end()
        if place == len(buffer):
            if refill():
                continue
            if inside:
                raise InputError(f"{path} is cut short: its array never ends. Copy it again.")
            return
        if is_array and buffer[place] == ("]" if inside else "["):
            place, inside = place + 1, not inside
            continue
        try:
            value, end = JSON.raw_decode(buffer, place)
        except (ValueError, RecursionError) as error:
            line = number + buffer.count("\n", place, getattr(error, "pos", place))
            if len(buffer) - place <= limits.LINE_CHARACTERS and refill():
                continue
            raise InputError(
                f"{text.where(path, source, line)} is not valid JSON "
                f"({getattr(error, 'msg', error)}), or is in a row of over "
                f"{limits.LINE_CHARACTERS:,} characters, which is the limit."
            ) from None
        yield number, value
        number, place = number + buffer.count("\n", place, end), end


def column_types(path: Path, source: Source) -> dict[str, pa.DataType] | None:
    """The type of each column by its key, or None if the file is not Parquet or Arrow."""
    try:
        with _opened(path) as file:
            schema = pq.read_schema(file) if _is_parquet(path) else pa.ipc.open_stream(file).schema
    except (pa.ArrowException, OSError):
        return None
    return by_key(dict(zip(schema.names, schema.types, strict=True)), source.tolerant(), "")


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
            keys = column_keys(batch.schema.names, source, name)
            for key, field, column in zip(keys, batch.schema, batch.columns, strict=True):
                if key == "json" and pa.types.is_struct(field.type) and not _is_opaque(field.type):
                    # The Hub's copy of a WebDataset has each sample's text and labels in here.
                    parts = column_keys([part.name for part in field.type], source, name)
                    for part, values in zip(parts, column.flatten(), strict=True):
                        columns.setdefault(part, _cells(values, None))
                elif key in keep or not _is_opaque(field.type):
                    columns[key] = _cells(column, labels.get(field.name))
                else:
                    source.notes[f"unstored_column_{key}"] += len(column)
            columns.pop("", None)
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
