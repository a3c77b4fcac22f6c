"""One version of a corpus folder, opened: its manifest, its index, and its records by position."""

import bisect
import itertools
import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jaxtts_data.base import audio
from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, DamageError, InputError, OptionError
from jaxtts_data.corpus import columns, differences
from jaxtts_data.corpus.index import Index, Listing
from jaxtts_data.corpus.manifest import File, Manifest, ReplacedError
from jaxtts_data.corpus.names import Names
from jaxtts_data.corpus.record import unpack
from jaxtts_data.corpus.shard import Shard, StoredArray
from jaxtts_data.corpus.shard_cache import ShardCache
from jaxtts_data.storage.cache import Values, cached_if_large, quick_hash
from jaxtts_data.storage.location import Content, Location, overlapped

# A smaller index is copied into memory, where not even writing over its file can change it.
_LARGE_INDEX_BYTES = 16 << 20


class _Series:
    """Shards whose records are numbered on from one shard to the next."""

    def __init__(
        self, folder: Location, files: list[File], cache: ShardCache | None, listing: Listing
    ) -> None:
        self.starts = [0, *itertools.accumulate(file.records for file in files)]
        self.shards = [
            Shard(folder, file, cache, listing, start)
            for file, start in zip(files, self.starts, strict=False)
        ]

    def locate(self, number: int) -> tuple[Shard, int]:
        """A record's shard, and its number in that shard."""
        place = bisect.bisect_right(self.starts, number) - 1
        return self.shards[place], number - self.starts[place]


class Folder:
    """Opening reads the manifest and checks the index. Shards are read when they are needed.

    The arguments are those of `Corpus`.
    """

    def __init__(
        self,
        location: Location,
        cache_bytes: int = 0,
        reads_at_once: int | None = None,
        version: int | None = None,
    ) -> None:
        if cache_bytes and not location.worth_caching:
            raise OptionError(
                f"cache_bytes is for a corpus in an object store. Leave it out for {location}."
            )
        newest = Manifest.read(location)
        self.location = location.absolute()
        self._cache_bytes, self._chosen_reads_at_once = cache_bytes, reads_at_once
        # Held from now on, so that it stays the same if the corpus is appended to or replaced.
        self.manifest, self.index, self.names = _open(self.location, newest, version)
        is_cached = cache_bytes or location.limits_requests
        self._cache = ShardCache(self.location, cache_bytes or math.inf) if is_cached else None
        self._records = self._series(self.manifest.shards, None)
        self._attached = {n: self._series(files, n) for n, files in self.manifest.attached.items()}

    def _series(self, files: list[File], attached: str | None) -> _Series:
        return _Series(self.location, files, self._cache, Listing(self.index, attached))

    def reopened(self) -> "Folder":
        """The folder as it is now, to be read with the same options."""
        return Folder(self.location, self._cache_bytes, self._chosen_reads_at_once)

    def uncached(self, shards: Iterable[File]) -> "Folder":
        """Itself, once it is set to use no copies of these shards in this process."""
        if self._cache:
            for shard in shards:
                self._cache.bypass(shard)
        return self

    @property
    def reads_at_once(self) -> int:
        return self._chosen_reads_at_once or self.location.reads_at_once

    def reads_at_once_now(self) -> int:
        """For the next batch. While the cache serves every read, threads would only slow it."""
        is_local = self._cache is not None and self._cache.is_warm
        return 1 if is_local and not self._chosen_reads_at_once else self.reads_at_once

    @cached_property
    def key(self) -> str:
        """A hash of all that decides the index's columns, and the ids of names."""
        stored = [file.checksum for file in self.manifest.names.values()]
        return quick_hash(self.index.checksum, stored, self.manifest.name_counts)

    def __len__(self) -> int:
        return self.manifest.index.records

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.location, self._cache_bytes, self._chosen_reads_at_once)
        return _reopen, (self.manifest.fingerprint, *arguments, self.manifest.version)

    def rejected(self) -> Iterator[dict[str, Any]]:
        lines = self._read_file(lambda manifest: manifest.rejected).split(b"\n")
        return (json.loads(line) for line in lines if line)

    @cached_property
    def shared(self) -> dict[str, Array]:
        if self.manifest.shared is None:
            return {}
        return unpack(self._read_file(lambda manifest: manifest.shared))[0]

    def _read_file(self, of: Callable[[Manifest], Any]) -> bytes:
        """A later version may have moved the file, or pruned it."""
        file = of(self.manifest)
        while True:
            try:
                return bytes(file.read(self.location))
            except DamageError:
                now = Manifest.read(self.location).at(self.manifest.version, self.location)
                if now.fingerprint != self.manifest.fingerprint:
                    raise _replaced(self.location) from None
                if of(now) == file:
                    raise
                file = of(now)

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
        return record | {name: self.find(position, name).read() for name in attached}

    def read_own(self, position: int, arrays: Collection[str] | None) -> dict[str, Any]:
        """As `read`, without attached arrays. Its fields have their own types, even with none."""
        shard, number = self._records.locate(position)
        return self.index.edited(position, shard.record(number, arrays))

    def read_arrays(self, position: int, arrays: Collection[str]) -> dict[str, Array]:
        """As `read`, without the labels and fields, which is quicker."""
        if self._attached.keys().isdisjoint(arrays):
            shard, number = self._records.locate(position)
            return shard.arrays(number, arrays)
        return {name: self.find(position, name).read() for name in arrays}

    def read_sparingly(self, position: int, samples: int) -> dict[str, Any]:
        """As `read`, but audio of more than one part is `LongAudio`, which is not read yet.

        Args:
            samples: The record's `num_samples` in the index.
        """
        if samples <= audio.PART_SAMPLES:
            return self.read(position)
        stored = self.find(position, "audio")
        record = self.read_own(position, self.manifest.arrays.keys() - {"audio"})
        record |= self.read_arrays(position, self._attached_numbers(position, None))
        return record | {"audio": audio.LongAudio(stored.read, stored.dtype, stored.shape[0])}

    def find(self, position: int, name: str) -> StoredArray:
        """One array of a record, unread."""
        if name in self._attached and (attached := self._attached_numbers(position, [name])):
            shard, number = self._attached[name].locate(attached[name])
        else:
            shard, number = self._records.locate(position)
        if (found := shard.find(number, name)) is None:
            raise InputError(f"Record {self.index.cell('id', position)!r} has no array {name!r}.")
        return found

    def shard(self, file: File) -> Shard:
        series = (self._records, *self._attached.values())
        return next(shard for each in series for shard in each.shards if shard.file == file)

    def _attached_numbers(self, position: int, arrays: Collection[str] | None) -> dict[str, int]:
        """For each of these arrays that was attached to a record, its number in its own shards."""
        names = (name for name in self._attached if arrays is None or name in arrays)
        numbers = {name: self.index.cell(columns.row_column(name), position) for name in names}
        return {name: number for name, number in numbers.items() if number is not None}

    def _from_index(self, position: int) -> dict[str, Any]:
        cells = {name: self.index.cell(name, position) for name in self._labels_and_fields}
        if not cells["sample_rate"]:
            del cells["sample_rate"]
        return {name: cell for name, cell in cells.items() if cell is not None}

    @cached_property
    def _labels_and_fields(self) -> list[str]:
        return [*columns.labels_and_fields(self.index.schema), "sample_rate"]


def _open(folder: Location, newest: Manifest, version: int | None) -> tuple[Manifest, Index, Names]:
    while True:
        manifest = newest.at(version or newest.version, folder)
        try:
            content = newest.index.read(folder)
            index = Index(content if len(content) > _LARGE_INDEX_BYTES else bytes(content))
            names = Names(folder, newest, index, manifest.name_counts)
            if manifest is not newest:
                index = Index(_earlier_index(folder, manifest, newest, index))
            return manifest, index, names
        except DamageError:
            # A writer may have committed since the manifest was read.
            known, newest = newest, Manifest.read(folder)
            if newest == known:
                raise


def _earlier_index(folder: Location, wanted: Manifest, newest: Manifest, index: Index) -> Content:
    def make() -> Values:
        files = [c.index for c in newest.history if c.index and c.version >= wanted.version]
        contents = overlapped(lambda file: file.read(folder), files, folder.reads_at_once)
        sizes = [shard.records for shard in wanted.shards]
        return {"of": differences.rebuild(index, list(contents), sizes)}

    values = cached_if_large("earlier", wanted.index.records, lambda: [wanted.index.checksum], make)
    return memoryview(values["of"])


def _reopen(fingerprint: str, location: Location, *options: Any) -> Folder:
    folder = Folder(location, *options)
    if folder.manifest.fingerprint != fingerprint:
        raise _replaced(location)
    return folder


def _replaced(location: Location) -> CorpusError:
    return ReplacedError(f"{location} was replaced since it was opened. Open it again.")


def joined(values: Sequence[Any]) -> Any:
    """One value that holds all of these, or None if they disagree.

    Dicts such as vocabularies may each have keys of their own, but not with the same id.
    """
    known = values[0]
    for value in values[1:]:
        if isinstance(known, dict) and isinstance(value, dict):
            ids = {id for key, id in known.items() if key not in value and isinstance(id, int)}
            new = (id for key, id in value.items() if key not in known and isinstance(id, int))
            if known | value != value | known or not ids.isdisjoint(new):
                return None
            known = known | value
        elif not (
            np.array_equal(known, value) if isinstance(value, np.ndarray) else known == value
        ):
            return None
    return known


def merge(kind: str, mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Joins corpora's metadata or shared arrays, which must agree where they overlap."""
    merged: dict[str, Any] = {}
    for mapping in mappings:
        for name, value in mapping.items():
            known = merged.setdefault(name, value)
            if known is value:
                continue
            merged[name] = joined([known, value])
            if merged[name] is None:
                raise InputError(
                    f"The {kind} {name!r} differs between the corpora, so they cannot be joined. "
                    "Convert them with the same one."
                )
    return merged
