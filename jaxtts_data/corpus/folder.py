"""One corpus folder, opened: its manifest, its index, and its records by position."""

import bisect
import functools
import itertools
import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from jaxtts_data.base import audio
from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, DamageError, InputError, OptionError
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.index import Index
from jaxtts_data.corpus.manifest import File, Manifest
from jaxtts_data.corpus.record import LABELS, unpack
from jaxtts_data.corpus.shard import Shard, StoredArray, read_whole
from jaxtts_data.corpus.shard_cache import ShardCache
from jaxtts_data.corpus.shard_table import TableMaker
from jaxtts_data.storage.location import Location

# A smaller index is copied into memory, where not even writing over its file can change it.
_LARGE_INDEX_BYTES = 16 << 20


class _Series:
    """Shards whose records are numbered on from one shard to the next.

    Args:
        id_of: Gives a record's id by that number.
    """

    def __init__(
        self,
        folder: Location,
        files: list[File],
        cache: ShardCache | None,
        id_of: Callable[[int], str],
    ) -> None:
        self.starts = [0, *itertools.accumulate(file.records for file in files)]
        self.shards = [
            Shard(folder, file, cache, functools.partial(_id_from, id_of, start))
            for file, start in zip(files, self.starts, strict=False)
        ]

    def locate(self, number: int) -> tuple[Shard, int]:
        """A record's shard, and its number in that shard."""
        place = bisect.bisect_right(self.starts, number) - 1
        return self.shards[place], number - self.starts[place]


def _id_from(id_of: Callable[[int], str], start: int, number: int) -> str:
    return id_of(start + number)


def _id_of_attached(index: Index, name: str, number: int) -> str:
    return str(index.cell("id", pc.index(index.column(columns.row_column(name)), number).as_py()))


class Folder:
    """Opening reads the manifest and checks the index. Shards are read when they are needed.

    The arguments are those of `Corpus`.
    """

    def __init__(
        self, location: Location, cache_bytes: int = 0, reads_at_once: int | None = None
    ) -> None:
        if cache_bytes and not location.worth_caching:
            raise OptionError(
                f"cache_bytes is for a corpus in an object store. Leave it out for {location}."
            )
        self.manifest = Manifest.read(location)
        self.location = location.absolute()
        self._cache_bytes, self._chosen_reads_at_once = cache_bytes, reads_at_once
        # Held from now on, so that it stays the same if the corpus is appended to or replaced.
        self.index = self._open_index()
        is_cached = cache_bytes or location.limits_requests
        self._cache = ShardCache(self.location, cache_bytes or math.inf) if is_cached else None
        id_of = functools.partial(self.index.cell, "id")
        self._records = _Series(self.location, self.manifest.shards, self._cache, id_of)
        self._attached = {
            name: _Series(
                self.location,
                files,
                self._cache,
                functools.partial(_id_of_attached, self.index, name),
            )
            for name, files in self.manifest.attached.items()
        }

    @property
    def reads_at_once(self) -> int:
        return self._chosen_reads_at_once or self.location.reads_at_once

    def reads_at_once_now(self) -> int:
        """For the next batch. While the cache serves every read, threads would only slow it."""
        is_local = self._cache is not None and self._cache.is_warm
        return 1 if is_local and not self._chosen_reads_at_once else self.reads_at_once

    def _open_index(self) -> Index:
        while True:
            try:
                content = self.manifest.index.read(self.location)
                return Index(content if len(content) > _LARGE_INDEX_BYTES else bytes(content))
            except DamageError:
                # A writer may have committed since the manifest was read.
                known, self.manifest = self.manifest, Manifest.read(self.location)
                if self.manifest == known:
                    raise

    def __len__(self) -> int:
        return self.manifest.index.records

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.location, self._cache_bytes, self._chosen_reads_at_once)
        return _reopen, (self.manifest.fingerprint, *arguments)

    def rejected(self) -> Iterator[dict[str, Any]]:
        try:
            lines = bytes(self.manifest.rejected.read(self.location)).split(b"\n")
        except DamageError:
            if Manifest.read(self.location) == self.manifest:
                raise
            raise _changed(self.location) from None
        return (json.loads(line) for line in lines if line)

    @cached_property
    def shared(self) -> dict[str, Array]:
        file = self.manifest.shared
        return {} if file is None else unpack(bytes(file.read(self.location)))[0]

    def read(self, position: int, arrays: Collection[str] | None = None) -> dict[str, Any]:
        """A record's labels and fields, and all of its arrays or the named ones, read-only.

        Audio is int16 unless it was stored as float32. If all the named arrays were attached, the
        shard with the record's audio is not touched.
        """
        attached = self._attached_numbers(position, arrays)
        if arrays is None or len(attached) < len(arrays):
            record = self.read_own(position, arrays)
        else:
            record = self._from_index(position)
        return record | {name: read_whole(self.find(position, name)) for name in attached}

    def read_own(self, position: int, arrays: Collection[str] | None) -> dict[str, Any]:
        """As `read`, without attached arrays. Its fields have their own types, even with none."""
        shard, number = self._records.locate(position)
        record = shard.record(number, arrays, functools.partial(self._check, position, None))
        return self._edited(position, record)

    def _edited(self, position: int, record: dict[str, Any]) -> dict[str, Any]:
        edits = columns.EDITS in self.index.names and self.index.cell(columns.EDITS, position)
        return columns.edited(record, json.loads(edits)) if edits else record

    def read_arrays(self, position: int, arrays: Collection[str]) -> dict[str, Array]:
        """As `read`, but it may leave out the labels and fields, which is quicker."""
        shard, number = self._records.locate(position)
        if shard.file.table is None:
            return self.read(position, arrays)
        if self._attached.keys().isdisjoint(arrays):
            return shard.arrays(number, arrays)
        return {name: read_whole(self.find(position, name)) for name in arrays}

    def find(self, position: int, name: str) -> StoredArray | Array:
        """One array of a record, unread. If its shard has no table, it is read whole instead."""
        attached = self._attached_numbers(position, [name]) if name in self._attached else None
        if attached:
            shard, number = self._attached[name].locate(attached[name])
        else:
            shard, number = self._records.locate(position)
        if shard.file.table:
            found = shard.find(number, name)
        else:
            check = functools.partial(self._check, position, name if attached else None)
            found = shard.record(number, [name], check).get(name)
        if found is None:
            raise InputError(f"Record {self.index.cell('id', position)!r} has no array {name!r}.")
        return found

    def make_table(self, file: File) -> bytes:
        """The table for one of the shards that have none. Each record is checked first."""
        series = {None: self._records} | self._attached
        name, shard, start = next(
            (name, shard, start)
            for name, shards in series.items()
            for shard, start in zip(shards.shards, shards.starts, strict=False)
            if shard.file == file
        )
        if name is None:
            positions = np.arange(start, start + file.records)
        else:
            numbers = self.index.column(columns.row_column(name))
            wanted = np.arange(start, start + file.records)
            positions = pc.index_in(wanted, numbers.combine_chunks()).to_numpy()
        maker, offsets = TableMaker(), []
        for number, position in enumerate(positions.tolist()):
            offset, entry = shard.entry(number, functools.partial(self._check, position, name))
            maker.add(entry)
            offsets.append(offset)
        return maker.finish(offsets)

    def _attached_numbers(self, position: int, arrays: Collection[str] | None) -> dict[str, int]:
        """For each of these arrays that was attached to a record, its number in its own shards."""
        names = (name for name in self._attached if arrays is None or name in arrays)
        numbers = {name: self.index.cell(columns.row_column(name), position) for name in names}
        return {name: number for name, number in numbers.items() if number is not None}

    def _check(self, position: int, attached: str | None, record: dict[str, Any]) -> None:
        """For a shard without a table: compares what it holds of a record with the index."""
        cell = functools.partial(self.index.cell, position=position)
        if record.get("id") != cell("id"):
            raise DamageError(f"it holds the record {record.get('id')!r} there")
        arrays = {name: value for name, value in record.items() if isinstance(value, np.ndarray)}
        rest = {name: value for name, value in record.items() if name not in arrays}
        rest = rest if attached else self._edited(position, rest)
        if not attached and columns.stored_label_hash(rest) != cell(columns.LABEL_HASH):
            label = next((label for label in LABELS if rest.get(label) != cell(label)), "fields")
            raise DamageError(f"it and the index disagree on {label}")
        elsewhere = self._attached_numbers(position, None)
        names = [attached] if attached else self.manifest.arrays.keys() - elsewhere.keys()
        expected = {name: cell(columns.hash_column(name)) for name in names}
        found = {n: columns.array_hash(n, a, rest.get("sample_rate")) for n, a in arrays.items()}
        if wrong := [name for name in {*found, *names} if found.get(name) != expected.get(name)]:
            raise DamageError(f"it and the index disagree on {min(wrong)}")

    def _from_index(self, position: int) -> dict[str, Any]:
        cells = {name: self.index.cell(name, position) for name in self._labels_and_fields}
        if not cells["sample_rate"]:
            del cells["sample_rate"]
        return {name: cell for name, cell in cells.items() if cell is not None}

    @cached_property
    def _labels_and_fields(self) -> list[str]:
        return [*columns.labels_and_fields(self.index.schema), "sample_rate"]


def _reopen(fingerprint: str, location: Location, *options: Any) -> Folder:
    folder = Folder(location, *options)
    if folder.manifest.fingerprint != fingerprint:
        raise _changed(location)
    return folder


def _changed(location: Location) -> CorpusError:
    return CorpusError(f"{location} has changed since it was opened. Open it again with Corpus().")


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


def read_sparingly(folder: Folder, position: int, samples: int) -> dict[str, Any]:
    """As `Folder.read`, but audio of more than one part is `LongAudio`, which is not read yet.

    Args:
        samples: The record's `num_samples` in the index.
    """
    if samples <= audio.PART_SAMPLES:
        return folder.read(position)
    others = folder.manifest.arrays.keys() - {"audio"}
    arrays = {
        name: value for name, value in folder.read(position, others).items() if name in others
    }
    stored = folder.find(position, "audio")
    record = folder.read_own(position, ()) | arrays | {"audio": stored}
    if isinstance(stored, StoredArray):
        record["audio"] = audio.LongAudio(stored.read, stored.dtype, stored.shape[0])
    return record
