"""Writing shards, each with its table and its section of the index. Any process may write one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from array_record.python.array_record_module import ArrayRecordWriter

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import dtype_name, file_hasher
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.manifest import SHARDS, UNFINISHED, File
from jaxtts_data.corpus.record import Codec, Record, encode, pack, stored_arrays
from jaxtts_data.corpus.shard_table import TableMaker, filling, find_chunks
from jaxtts_data.storage.disk import Disk, temporary_name
from jaxtts_data.storage.location import Location

# By default ArrayRecord compresses entries in groups, and then none can be read alone. It also
# hands them to threads, which gains nothing without compression, and lets them pile up in memory.
_OPTIONS = "group_size:1,uncompressed,max_parallelism:1"


class Encoded(NamedTuple):
    """One record, ready to write: its entries, its arrays' dtypes, and its cells of the index."""

    entries: Iterable[bytes]
    dtypes: dict[str, str]
    cells: dict[str, Any]

    @staticmethod
    def of_record(record: Record, codec: Codec) -> "Encoded":
        arrays = stored_arrays(record, codec)
        dtypes = {name: dtype_name(array.dtype) for name, array in arrays.items()}
        return Encoded(
            encode(record, arrays, codec), dtypes, columns.describe_record(record, arrays)
        )


@dataclass(frozen=True)
class NewShard:
    """A shard that is written but not yet committed.

    Attributes:
        arrays: Each array's name, and a dtype that holds all of its values.
        index: A Parquet file in `unfinished/` with the shard's section of the index.
    """

    shard: File
    arrays: dict[str, str]
    index: File

    @staticmethod
    def from_json(values: Mapping[str, Any]) -> "NewShard":
        shard, index = File.from_json(values["shard"]), File.from_json(values["index"])
        return NewShard(shard, values["arrays"], index)

    def to_json(self) -> dict[str, Any]:
        return {"shard": self.shard.to_json(), "arrays": self.arrays, "index": self.index.to_json()}

    def open_index(self, folder: Location) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self.index.read(folder)))

    def attach_after(self, earlier: list[File], folder: Location) -> pa.Table:
        """For a shard of an attached array: adds it to that array's list, and gives its cells."""
        (name,), cells = self.arrays, self.open_index(folder).read()
        rows = sum(file.records for file in earlier) + np.arange(len(cells))
        earlier.append(self.shard)
        return cells.append_column(columns.row_column(name), pa.array(rows, pa.int64()))


class ShardWriter:
    """Writes records into a corpus's folder, holding one entry in memory at a time.

    The files' names start with `stem`, and end with the shard's hash. So they never replace other
    bytes, and writing does not harm a corpus that is there.
    """

    def __init__(self, folder: Location, scratch: Path, stem: str) -> None:
        self._folder, self._stem, self._temporary = folder, stem, temporary_name(scratch / stem)
        self._writer = _writing(ArrayRecordWriter, str(self._temporary), _OPTIONS)
        self._table = TableMaker()
        self._cells: list[dict[str, Any]] = []
        self._dtypes: dict[str, str] = {}

    def add(self, record: Encoded) -> None:
        self._cells.append(record.cells)
        if not record.dtypes.items() <= self._dtypes.items():
            widen(self._dtypes, record.dtypes)
        for entry in record.entries:
            _writing(self._writer.write, entry)
            self._table.add(entry)

    def finish(self) -> NewShard:
        _writing(self._writer.close)
        size, checksum = Disk(self._temporary).measure()
        folder, name = self._folder, f"{self._stem}-{checksum[:12]}"
        table = self._table.finish(find_chunks(filling(Disk(self._temporary).open(size)), size))
        shard = File(f"{SHARDS}/{name}.arrayrecord", size, checksum, len(self._cells))
        (folder / shard.path).move_in(self._temporary)
        shard = with_table(folder, shard, table)

        section = pa.BufferOutputStream()
        pq.write_table(columns.to_table(self._cells), section)
        index = _write(folder, f"{UNFINISHED}/{name}.parquet", section.getvalue().to_pybytes(), 0)
        return NewShard(shard, self._dtypes, index)


def write_shard(folder: Location, scratch: Path, stem: str, records: Iterable[Encoded]) -> NewShard:
    writer = ShardWriter(folder, scratch, stem)
    for record in records:
        writer.add(record)
    return writer.finish()


class AttachedWriter:
    """Writes arrays that lie apart from their records: a shard for each name that it is given.

    `attach`, `compute` and copies of a corpus all write theirs with it.
    """

    def __init__(self, folder: Location, scratch: Path, stem: str) -> None:
        self._writers = defaultdict[str, ShardWriter](lambda: ShardWriter(folder, scratch, stem))

    def add(self, id: str, name: str, array: Array) -> None:
        entry, cells = pack({name: array}, {"id": id}), columns.describe_array(name, array)
        self._writers[name].add(Encoded([entry], {name: dtype_name(array.dtype)}, cells))

    def finish(self) -> dict[str, Any]:
        """Each array's `NewShard`, as JSON values."""
        return {name: self._writers[name].finish().to_json() for name in sorted(self._writers)}


def with_table(folder: Location, shard: File, table: bytes) -> File:
    """Writes a shard's table beside it, and returns the shard's entry for the manifest."""
    path = f"{shard.path.removesuffix('.arrayrecord')}.table"
    return replace(shard, table=_write(folder, path, table, shard.records))


def widen(dtypes: dict[str, str], more: Mapping[str, str]) -> None:
    """Updates each array's dtype to one that also holds the values of `more`."""
    for name, dtype in more.items():
        dtypes[name] = np.promote_types(dtypes.get(name, dtype), dtype).name


def _write(folder: Location, path: str, content: bytes, records: int) -> File:
    (state := file_hasher()).update(content)
    (folder / path).write(content)
    return File(path, len(content), state.hexdigest(), records)


def _writing(call: Any, *args: Any) -> Any:
    """ArrayRecord reports a full disk as a RuntimeError."""
    try:
        return call(*args)
    except RuntimeError as error:
        raise OSError(str(error)) from error
