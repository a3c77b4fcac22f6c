"""An export as `datasets` sees it: its splits, its card, and records as Parquet rows."""

import base64
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.record import LABELS
from jaxtts_data.corpus.view import View

MARK, VERSION = "jaxtts_data export", 2
ABOUT, MANIFEST, CARD = "corpus.json", "metadata.jsonl", "README.md"
EXACT = "_exact"
"""A column of JSON: the record's position, and the values that their own columns cannot hold."""

_AUDIO = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def split_names(splits: Iterable[str]) -> dict[str, str]:
    """For each split, a name of its own that `datasets` and any file system allow."""
    splits = sorted(splits)
    has_training = any(split.casefold().startswith("train") for split in splits)
    wanted = {split: re.sub(r"\W+", "_", split)[:50].strip("_") or "split" for split in splits}
    if "" in wanted:
        wanted[""] = "unsplit" if has_training else "train"
    names, taken = {}, {"all"}  # To `datasets`, that means every split together.
    for split in sorted(splits, key=lambda split: wanted[split] != split):
        name = wanted[split]
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        names[split] = name
    return names


def card(files: Mapping[str, Sequence[str]]) -> str:
    """A README whose header gives each split its files. Otherwise `datasets` guesses from names."""
    splits = [{"split": name, "path": list(paths)} for name, paths in files.items()]
    configs = json.dumps([{"config_name": "default", "data_files": splits}], ensure_ascii=False)
    return f"---\nconfigs: {configs}\n---\n\nOpen this folder with `datasets.load_dataset`.\n"


def field_schema(view: View) -> pa.Schema:
    """The labels and the fields, with their types in the index."""
    schema = columns.common_schema(part.folder.index.schema for part in view.parts)
    names = {*LABELS, *columns.labels_and_fields(schema)}
    return pa.schema([field for field in schema if field.name in names])


class _ArrayColumn(NamedTuple):
    dtype: np.dtype[Any]
    axes: int

    def cell(self, array: Array | None) -> pa.Array:
        """An array of one element: nested lists, or null."""
        if array is None:
            return pa.nulls(1, self.cell(np.zeros((1,) * self.axes)).type)
        shape = ((1,) * self.axes + array.shape)[-self.axes :]
        lists = pa.array(array.astype(self.dtype, copy=False).ravel())
        for axis in reversed(range(self.axes)):
            offsets = np.arange(math.prod(shape[:axis]) + 1) * shape[axis]
            lists = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), lists)
        return lists

    def holds(self, array: Array) -> bool:
        return (array.dtype, array.ndim) == (self.dtype, self.axes) and array.size > 0


class Rows:
    """Makes tables of a view's records, all with one `schema`, since `datasets` wants that."""

    def __init__(self, view: View) -> None:
        self._fields, self._arrays = field_schema(view), {}
        for name in sorted(view.arrays.keys() - {"audio"}):
            axes = pc.max(pc.list_value_length(view.column(f"{name}.shape")))
            self._arrays[name] = _ArrayColumn(view.arrays[name], axes.as_py() or 1)
        audio = [("audio", _AUDIO), ("duration", pa.float64())] if "audio" in view.arrays else []
        arrays = [(name, column.cell(None).type) for name, column in self._arrays.items()]
        features = {"audio": {"_type": "Audio"}} if audio else {}
        self.schema = pa.schema(
            [*self._fields, *audio, *arrays, (EXACT, pa.string())],
            {"huggingface": json.dumps({"info": {"features": features}})},
        )

    def table(self, records: Mapping[int, Mapping[str, Any]]) -> pa.Table:
        """Of records by position. Audio is a file's `bytes` and `path`, beside a `duration`."""
        plain = [_labels_and_fields(record) for record in records.values()]
        table = columns.conform(columns.to_table(plain), self._fields)
        cells = dict(zip(table.column_names, table.columns, strict=True))
        for name in ("audio", "duration"):
            cells[name] = [record.get(name) for record in records.values()]
        for name, column in self._arrays.items():
            arrays = (_arrays(record).get(name) for record in records.values())
            cells[name] = pa.concat_arrays(list(map(column.cell, arrays)))
        cells[EXACT] = list(map(self._exact, records, records.values(), table.to_pylist()))
        return pa.table({name: cells[name] for name in self.schema.names}, self.schema)

    def _exact(self, position: int, record: Mapping[str, Any], cells: Mapping[str, Any]) -> str:
        fields = {
            name: value
            for name, value in _labels_and_fields(record).items()
            if value is None or repr(value) != repr(cells.get(name))
        }
        arrays = {
            name: base64.b64encode(npy(array)).decode()
            for name, array in _arrays(record).items()
            if not self._arrays[name].holds(array)
        }
        return json.dumps({"position": position, "fields": fields, "arrays": arrays})


def records_in(table: pa.Table) -> Iterator[tuple[int, dict[str, Any]]]:
    """Undoes `Rows.table`. Yields each record's position, and the keywords of its `Utterance`."""
    for number in range(len(table)):
        cells = {name: table[name][number] for name in table.column_names if name != "duration"}
        exact = json.loads(cells.pop(EXACT).as_py())
        record = {label: cells.pop(label).as_py() for label in LABELS}
        cells = {name: cell for name, cell in cells.items() if cell.is_valid}
        if "audio" in cells:
            record["audio"] = cells.pop("audio")["bytes"].as_py()
        record["fields"], record["arrays"] = exact["fields"], {}
        for name, cell in cells.items():
            if name in exact["arrays"]:
                file = io.BytesIO(base64.b64decode(exact["arrays"][name]))
                record["arrays"][name] = np.load(file, allow_pickle=False)
            elif isinstance(cell, pa.ListScalar):
                record["arrays"][name] = _as_array(cell.values)
            else:
                record["fields"].setdefault(name, cell.as_py())
        yield exact["position"], record


def npy(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def _as_array(values: pa.Array) -> Array:
    shape = [len(values)]
    while pa.types.is_list(values.type):
        values, shape = values.flatten(), [*shape, len(values[0])]
    return np.array(values).reshape(shape)


def _arrays(record: Mapping[str, Any]) -> dict[str, Array]:
    return {name: value for name, value in record.items() if isinstance(value, np.ndarray)}


def _labels_and_fields(record: Mapping[str, Any]) -> dict[str, Any]:
    others = {"audio", "duration", *_arrays(record)}
    return {name: value for name, value in record.items() if name not in others}
