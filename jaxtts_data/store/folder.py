"""One corpus folder, opened: its manifest, its index by column, and its records by position."""

import bisect
import hashlib
import itertools
import json
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest64
from jaxtts_data.base.errors import CorpusError, DamageError, InputError, OptionError
from jaxtts_data.files.object_store import BucketPath, Location
from jaxtts_data.store import blob, index
from jaxtts_data.store.manifest import RESTORE, File, Manifest, ReplacedError
from jaxtts_data.store.record import LABELS, decode
from jaxtts_data.store.remote import RemoteShards, open_copy
from jaxtts_data.store.shards import close_shards, read_blob

_CHUNK_BYTES = 16 << 20
_HASHES_AT_ONCE = 1 << 18


class _Series:
    """Shards whose records are numbered through."""

    def __init__(self, shards: list[File]) -> None:
        self.shards = shards
        self.starts = [0, *itertools.accumulate(shard.records for shard in shards)]
        self._compared: dict[frozenset[str] | None, Array] = {}

    def compared(self, arrays: Collection[str] | None) -> Array:
        """True for each record of which these arrays are known to match the index."""
        key = None if arrays is None else frozenset(arrays)
        if key not in self._compared:
            self._compared[key] = np.zeros(self.starts[-1], bool)
        return self._compared[key]

    def locate(self, number: int) -> tuple[File, int]:
        place = bisect.bisect_right(self.starts, number) - 1
        return self.shards[place], number - self.starts[place]


class Folder:
    """Opening reads the manifest and checks the index. Columns and shards are read when needed."""

    def __init__(self, path: Location, cache_bytes: int = 0) -> None:
        if cache_bytes and not isinstance(path, BucketPath):
            raise OptionError(f"cache_bytes is for a corpus at gs://. Leave it out for {path}.")
        self.manifest = Manifest.read(path)
        self.path = path.absolute()
        self._disk = cast(Path, self.path)  # Used only where there is no `_remote`.
        self._cache_bytes = cache_bytes
        self._remote = RemoteShards(path, cache_bytes) if isinstance(path, BucketPath) else None
        # Held from now on, so that it stays the same if the corpus is appended to or replaced.
        self._index = self._open_index()
        self._index_metadata = pq.read_metadata(self._index)
        self.schema: pa.Schema = self._parquet().schema_arrow
        self._columns: dict[str, pa.Array] = {}
        self._records = _Series(self.manifest.shards)
        self._attached = {name: _Series(files) for name, files in self.manifest.attached.items()}
        self._owner = object()
        weakref.finalize(self, close_shards, self._owner)

    def _open_index(self) -> pa.NativeFile:
        while True:
            try:
                return self._checked(self.manifest.index)
            except DamageError:
                # A writer may have committed since the manifest was read.
                known, self.manifest = self.manifest, Manifest.read(self.path)
                if self.manifest == known:
                    raise

    def __len__(self) -> int:
        return self.manifest.index.records

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.manifest.fingerprint, self._cache_bytes)

    def table(self, names: Iterable[str]) -> pa.Table:
        """Reads those of the named columns that the index has. With none, it has their rows."""
        stored = set(self.schema.names)
        return self._parquet().read([name for name in names if name in stored])

    def name_ids(self, column: str) -> Array:
        """Each record's place among the manifest's speakers or languages, as int32."""
        names = self.manifest.speakers if column == "speaker" else self.manifest.languages
        if len(names) == 1:
            return np.zeros(len(self), np.int32)
        # Only each row group's distinct names are looked up, and not a string for every record.
        parquet = pq.ParquetFile(
            self._index, metadata=self._index_metadata, read_dictionary=[column]
        )
        chunks = parquet.read([column])[column].chunks
        distinct = pa.chunked_array([chunk.dictionary for chunk in chunks], pa.string())
        places = pc.index_in(distinct, pa.array(names, pa.string())).to_numpy()
        starts = itertools.accumulate((len(chunk.dictionary) for chunk in chunks), initial=0)
        pairs = zip(starts, chunks, strict=False)
        return np.concatenate([places[start:][chunk.indices.to_numpy()] for start, chunk in pairs])

    def index_pieces(self, names: list[str] | None = None) -> Iterator[pa.Table]:
        """The index, about a shard at a time."""
        parquet = self._parquet()
        return (parquet.read_row_group(n, names) for n in range(parquet.num_row_groups))

    def index_batches(self, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        yield from self._parquet().iter_batches(rows, columns=names)

    def rejected(self) -> Iterator[dict[str, Any]]:
        try:
            lines = self._checked(self.manifest.rejected).read().split(b"\n")
        except DamageError:
            if Manifest.read(self.path) == self.manifest:
                raise
            raise CorpusError(
                f"{self.path} has changed since it was opened. Open it again."
            ) from None
        return (json.loads(line) for line in lines if line)

    @cached_property
    def shared(self) -> dict[str, Array]:
        if self.manifest.shared is None:
            return {}
        return blob.unpack(self._checked(self.manifest.shared).read())[0]

    def read(self, position: int, arrays: Collection[str] | None = None) -> dict[str, Any]:
        """Returns a record as `decode` does, with all of its arrays or the named ones.

        If none of those lies in the record's own shard, the shard is not touched.
        """
        if arrays and not self._attached:
            return self._read_from(self._records, position, position, arrays)
        rows = {}
        for name in self._attached:
            if arrays is None or name in arrays:
                row = self.cell(index.row_column(name), position)
                if row is not None:
                    rows[name] = row
        if arrays is None or len(rows) < len(arrays):
            record = self._read_from(self._records, position, position, arrays)
        else:
            record = self._from_index(position)
        for name, row in rows.items():
            record[name] = self._read_from(self._attached[name], row, position, None)[name]
        return record

    def _read_from(
        self, series: _Series, number: int, position: int, arrays: Collection[str] | None
    ) -> dict[str, Any]:
        shard, row = series.locate(number)
        try:
            if self._remote is None:
                data, intact = read_blob(self._owner, self._disk, shard, row), True
            else:
                data, intact = self._remote.read(shard, row)
            record = _decode(data, arrays)
            if digest64(record.get("id")) != self._id_hashes[position]:
                raise DamageError(f"it holds the record {record.get('id')!r} there")
            # ArrayRecord's own hash shows that a record is intact, but not that it is ours: the
            # file could be another conversion's. So each is compared with the index once.
            compared = series.compared(arrays)
            if not (intact and compared[number]):
                self._check_hashes(record, series, position, arrays)
                compared[number] = intact
        except CorpusError as error:
            again = "Then try again." if self._remote else "Check the drive and try again."
            advice = {DamageError: RESTORE, ReplacedError: "Open it again."}.get(type(error), again)
            name = self.cell("id", position)
            raise type(error)(
                f"{self.path / shard.path}: record {row} ({name!r}) cannot be read: "
                f"{str(error).removesuffix('.')}. {advice}"
            ) from None
        return record

    def _check_hashes(
        self, record: dict[str, Any], series: _Series, position: int, wanted: Collection[str] | None
    ) -> None:
        """Compares a record with the index, which has a hash of all that it holds."""
        arrays = {name: value for name, value in record.items() if isinstance(value, np.ndarray)}
        rest = {name: value for name, value in record.items() if name not in arrays}
        found = {
            name: index.array_hash(name, a, rest.get("sample_rate")) for name, a in arrays.items()
        }
        if series is self._records:
            names = [
                name
                for name in self.manifest.arrays
                if (wanted is None or name in wanted) and not self._is_attached(name, position)
            ]
            sound = index.stored_label_hash(rest) == self.cell(index.LABEL_HASH, position)
        else:
            names, sound = [name for name, own in self._attached.items() if own is series], True
        expected = {name: self.cell(index.hash_column(name), position) for name in names}
        if not sound:
            differing = [x for x in LABELS if rest.get(x) != self.cell(x, position)] or ["fields"]
        else:
            differing = [name for name in {*found, *names} if found.get(name) != expected.get(name)]
        if differing:
            raise DamageError(f"it and the index disagree on {min(differing)}")

    def _is_attached(self, name: str, position: int) -> bool:
        return name in self._attached and self.cell(index.row_column(name), position) is not None

    @cached_property
    def _id_hashes(self) -> memoryview:
        # A piece at a time, so that Arrow never holds a second copy.
        hashes, start = np.empty(len(self), np.uint64), 0
        for piece in self.index_batches([index.ID_HASH], _HASHES_AT_ONCE):
            hashes[start : start + len(piece)] = piece[0]
            start += len(piece)
        return hashes.data

    def _from_index(self, position: int) -> dict[str, Any]:
        cells = {name: self.cell(name, position) for name in self._label_columns}
        if not cells["sample_rate"]:
            del cells["sample_rate"]
        return {name: cell for name, cell in cells.items() if cell is not None}

    @cached_property
    def _label_columns(self) -> list[str]:
        fields = [name for name in self.schema.names if name[0] != "_" and "." not in name]
        return [name for name in dict.fromkeys([*LABELS, *fields]) if name != "num_samples"]

    def cell(self, name: str, position: int) -> Any:
        column = self._columns.get(name)
        if column is None:
            chunks = self.table([name])[name]
            if chunks.type == pa.string():
                chunks = chunks.cast(pa.large_string())
            column = self._columns[name] = chunks.combine_chunks()
        return column[position].as_py()

    def _parquet(self) -> pq.ParquetFile:
        # One for each use: a ParquetFile cannot be shared by threads.
        return pq.ParquetFile(self._index, metadata=self._index_metadata)

    def _checked(self, file: File) -> pa.NativeFile:
        """Opens a file whose checksum is right. A small one costs memory, a large one a handle."""
        if isinstance(self.path, BucketPath):
            return open_copy(self.path, file)
        path = self.path / file.path
        try:
            small = file.bytes <= _CHUNK_BYTES
            opened = pa.BufferReader(path.read_bytes()) if small else pa.OSFile(str(path))
            state = hashlib.sha256()
            while chunk := opened.read_buffer(_CHUNK_BYTES):
                state.update(chunk)
        except FileNotFoundError:
            raise DamageError(f"{path} is missing. {RESTORE}") from None
        except OSError as error:
            raise CorpusError(f"{path} cannot be read: {error}") from error
        if state.hexdigest() != file.sha256:
            raise DamageError(f"{path} was changed or damaged: its checksum is wrong. {RESTORE}")
        opened.seek(0)
        return opened


def _decode(data: bytes, arrays: Collection[str] | None) -> dict[str, Any]:
    try:
        return decode(data, arrays)
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise DamageError(f"its bytes are not a record ({error})") from error


def _reopen(path: Location, fingerprint: str, cache_bytes: int = 0) -> Folder:
    folder = Folder(path, cache_bytes)
    if folder.manifest.fingerprint != fingerprint:
        raise CorpusError(f"{path} has changed since it was opened. Open it again with Corpus().")
    return folder


def merge(kind: str, mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Joins corpora's metadata or shared arrays, which must agree where they overlap."""
    merged: dict[str, Any] = {}
    for mapping in mappings:
        for name, value in mapping.items():
            known = merged.setdefault(name, value)
            same = np.array_equal(known, value) if isinstance(value, np.ndarray) else known == value
            if known is not value and not same:
                raise InputError(
                    f"The {kind} {name!r} differs between the corpora, so they cannot be joined. "
                    "Convert them with the same one."
                )
    return merged
