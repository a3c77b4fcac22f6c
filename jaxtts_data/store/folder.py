"""One corpus folder, opened: its manifest, its index, and its records by position."""

import bisect
import functools
import itertools
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, DamageError, InputError, OptionError
from jaxtts_data.files.location import Location
from jaxtts_data.store import blob, columns
from jaxtts_data.store.index import Index
from jaxtts_data.store.manifest import RESTORE, File, Manifest, ReplacedError
from jaxtts_data.store.record import LABELS
from jaxtts_data.store.shard_cache import ShardCache
from jaxtts_data.store.shards import Shard


class RecordDamageError(DamageError):
    """One record is damaged. `shard` is the file's path within the corpus."""

    shard = ""
    cause = ""


class _Series:
    """Shards whose records are numbered on from one shard to the next."""

    def __init__(self, folder: Location, files: list[File], cache: ShardCache | None) -> None:
        self._shards = [Shard(folder, file, cache) for file in files]
        self._starts = [0, *itertools.accumulate(file.records for file in files)]

    def locate(self, number: int) -> tuple[Shard, int]:
        """A record's shard, and its number in that shard."""
        place = bisect.bisect_right(self._starts, number) - 1
        return self._shards[place], number - self._starts[place]


class Folder:
    """Opening reads the manifest and checks the index. Shards are read when they are needed.

    The arguments are those of `Corpus`.
    """

    def __init__(
        self, location: Location, cache_bytes: int = 0, reads_at_once: int | None = None
    ) -> None:
        if cache_bytes and not location.worth_caching:
            raise OptionError(f"cache_bytes is for a corpus at gs://. Leave it out for {location}.")
        self.manifest = Manifest.read(location)
        self.location = location.absolute()
        self.reads_at_once = reads_at_once or location.reads_at_once
        self._cache_bytes = cache_bytes
        # Held from now on, so that it stays the same if the corpus is appended to or replaced.
        self.index = self._open_index()
        cache = ShardCache(self.location, cache_bytes) if cache_bytes else None
        self._records = _Series(self.location, self.manifest.shards, cache)
        self._attached = {
            name: _Series(self.location, files, cache)
            for name, files in self.manifest.attached.items()
        }

    def _open_index(self) -> Index:
        while True:
            try:
                return Index(self.manifest.index.read(self.location))
            except DamageError:
                # A writer may have committed since the manifest was read.
                known, self.manifest = self.manifest, Manifest.read(self.location)
                if self.manifest == known:
                    raise

    def __len__(self) -> int:
        return self.manifest.index.records

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.location, self._cache_bytes, self.reads_at_once)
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
        return {} if file is None else blob.unpack(bytes(file.read(self.location)))[0]

    def read(self, position: int, arrays: Collection[str] | None = None) -> dict[str, Any]:
        """A record as `record.decode` gives it, with all of its arrays or the named ones.

        If all of those were attached, the shard with the record's audio is not touched.
        """
        attached = self._attached_numbers(position, arrays)
        if arrays is None or len(attached) < len(arrays):
            record = self._read(position, arrays, None, position)
        else:
            record = self._from_index(position)
        for name, number in attached.items():
            record[name] = self._read(position, None, name, number)[name]
        return record

    def _attached_numbers(self, position: int, arrays: Collection[str] | None) -> dict[str, int]:
        """For each of these arrays that was attached to a record, its number in its own shards."""
        names = (name for name in self._attached if arrays is None or name in arrays)
        numbers = {name: self.index.cell(columns.row_column(name), position) for name in names}
        return {name: number for name, number in numbers.items() if number is not None}

    def _read(
        self, position: int, arrays: Collection[str] | None, attached: str | None, number: int
    ) -> dict[str, Any]:
        """Reads from the records' own shards, or from those of the array `attached`."""
        shard, number = (self._attached[attached] if attached else self._records).locate(number)
        try:
            return shard.record(number, arrays, functools.partial(self._check, position, attached))
        except CorpusError as error:
            raise self._naming(error, shard, number, position) from None

    def _naming(self, error: CorpusError, shard: Shard, number: int, position: int) -> CorpusError:
        """A shard's error, completed with the file, the record and what to do."""
        cause = str(error).removesuffix(".")
        record = f"record {number} ({self.index.cell('id', position)!r})"
        message = f"{self.location / shard.file.path}: {record} cannot be read: {cause}."
        if isinstance(error, DamageError):
            damage = RecordDamageError(f"{message} {RESTORE}")
            damage.shard, damage.cause = shard.file.path, cause
            return damage
        if isinstance(error, ReplacedError):
            return ReplacedError(f"{message} Open it again.")
        return CorpusError(f"{message} Check the drive or the connection, and try again.")

    def _check(self, position: int, attached: str | None, record: dict[str, Any]) -> None:
        """Compares all that a shard holds of a record with the hashes in the index."""
        cell = functools.partial(self.index.cell, position=position)
        if record.get("id") != cell("id"):
            raise DamageError(f"it holds the record {record.get('id')!r} there")
        arrays = {name: value for name, value in record.items() if isinstance(value, np.ndarray)}
        rest = {name: value for name, value in record.items() if name not in arrays}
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
        plain = (name for name in self.index.schema.names if name[0] != "_" and "." not in name)
        return [name for name in plain if name != "num_samples"]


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
