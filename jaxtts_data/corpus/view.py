"""`View`: some records of one or more folders, numbered from 0. `Corpus` is its public face."""

import bisect
import itertools
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array, resampled_length
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import some_of
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.folder import Folder, merge
from jaxtts_data.corpus.index import in_few_chunks
from jaxtts_data.corpus.names import starts_with
from jaxtts_data.corpus.shard import StoredArray
from jaxtts_data.storage.cache import Values, cached_if_large, quick_hash

# Columns that are worked out from the stored ones.
_IDS = ("speaker_id", "language_id")
_DERIVED = ("duration", *_IDS)


@dataclass(frozen=True, eq=False)
class Part:
    """Some records of one folder: those at the ascending `positions`, or all of them.

    `name` is the one that `Corpus.concat` was given for them.
    """

    name: str
    folder: Folder
    positions: Array | None = None

    def __len__(self) -> int:
        return len(self.folder if self.positions is None else self.positions)

    def take(self, values: Any) -> Any:
        """This part's share of an array or table with an entry for each record of the folder."""
        return values if self.positions is None else values.take(self.positions)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.positions is None:
            return Part, (self.name, self.folder)
        mask = np.zeros(len(self.folder), bool)
        mask[self.positions] = True
        return _unpickle_part, (self.name, self.folder, zlib.compress(np.packbits(mask).data))


def _unpickle_part(name: str, folder: Folder, bits: bytes) -> Part:
    mask = np.unpackbits(np.frombuffer(zlib.decompress(bits), np.uint8))
    return Part(name, folder, np.flatnonzero(mask))


class View:
    """What the rest of this package uses of a corpus. It is immutable, and threads can share it.

    The columns, lengths and digests of a large one are cached, and mapped from then on.

    Attributes:
        starts: The position of each part's first record, and then the number of records.
        known: For "speaker" and "language", names that have their ids before any part's do.
    """

    def __init__(self, parts: Sequence[Part], known: dict[str, pa.Array] | None = None) -> None:
        self.parts, self.known = tuple(parts), known or {}
        self.starts = [0, *itertools.accumulate(len(part) for part in parts)]
        self.reads_at_once = max(part.folder.reads_at_once for part in parts)

    def reads_at_once_now(self) -> int:
        """`reads_at_once` for the next batch, which is fewer while a cache serves every read."""
        if self.reads_at_once == 1:  # As on a disk, where no batch need ask each of many parts.
            return 1
        return max(part.folder.reads_at_once_now() for part in self.parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.parts, self.known)

    def __len__(self) -> int:
        return self.starts[-1]

    def how_made(self, array: str) -> list[dict[str, Any]]:
        """For each folder that has an array, its manifest's `computed` entry, or else {}."""
        manifests = (part.folder.manifest for part in self.parts)
        return [m.computed.get(array, {}) for m in manifests if array in m.arrays]

    def locate(self, position: int) -> tuple[Folder, int]:
        """A record's folder, and its position there."""
        number = bisect.bisect_right(self.starts, position) - 1
        part, offset = self.parts[number], position - self.starts[number]
        return part.folder, offset if part.positions is None else int(part.positions[offset])

    def read(self, position: int, arrays: Collection[str] | None = None) -> dict[str, Any]:
        """A record with all its arrays or the named ones: read-only, and audio as it is stored."""
        folder, there = self.locate(position)
        return folder.read(there, arrays)

    def find(self, position: int, name: str) -> StoredArray:
        """One array of a record, to read parts of."""
        folder, there = self.locate(position)
        return folder.find(there, name)

    @cached_property
    def has_long_records(self) -> bool:
        """Whether any record has over two million samples: a minute or two of audio."""
        return bool(self.lengths().max(initial=0) > 2_000_000)

    @cached_property
    def sample_rates(self) -> frozenset[int]:
        """The rates of the records that have audio."""

        def rates() -> Values:
            return {"rates": self._read("sample_rate").unique().to_pylist()}

        return frozenset(self.cached("rates", [], rates)["rates"]) - {0}

    def cached(
        self, kind: str, inputs: list[Any], make: Callable[[], Values], *, writable: bool = False
    ) -> Values:
        """`cached_if_large`, for values that these records' index and the `inputs` decide."""
        return cached_if_large(
            kind, len(self), lambda: [self._key, *inputs], make, writable=writable
        )

    def cell(self, name: str, position: int) -> Any:
        """One record's value in a stored column, such as its "id"."""
        folder, there = self.locate(position)
        return folder.index.cell(name, there)

    def only(self, keep: Array) -> "View":
        """The records at which a mask is True."""
        parts = []
        for part, start in zip(self.parts, self.starts, strict=False):
            if keep[start : start + len(part)].all():
                parts.append(part)
                continue
            kept = np.flatnonzero(keep[start : start + len(part)])
            positions = kept if part.positions is None else part.positions[kept]
            parts.append(Part(part.name, part.folder, positions))
        return View(parts, self.known)

    def whole(self) -> "View":
        """All the records of the folders that this is a view of."""
        return View([Part(part.name, part.folder) for part in self.parts], self.known)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that users see. `column` also gives the others, which start with "_"."""
        stored = [name for name in self._schema.names if not name.startswith("_")]
        after = stored.index("num_samples") + 1
        return (*stored[:after], *_DERIVED, *stored[after:])

    def stores(self, column: str) -> bool:
        return column in self._schema.names

    def column(self, name: str) -> pa.ChunkedArray:
        if not isinstance(name, str) or name not in self._names:
            raise OptionError(f"The index has no column {name!r}. It has {some_of(self.columns)}.")
        if name in _IDS:
            return self._read(name)

        def make() -> Values:
            return {"of": in_few_chunks(self._read(name))}

        return self.cached("column", [name], make)["of"]

    def table(self) -> pa.Table:
        """All of `columns`, read in one go."""
        stored = self._stored([name for name in self.columns if name not in _DERIVED])
        return pa.table({n: self._read(n) if n in _DERIVED else stored[n] for n in self.columns})

    def has(self, array: str) -> Array:
        """True for each record that has an array."""
        if array not in self.arrays:
            return np.zeros(len(self), bool)

        def make() -> Values:
            if array == "audio":
                return {"of": self._numbers("sample_rate", np.bool_)}
            hashes = [columns.hash_column(array)]
            return {"of": self._reduced(hashes, np.bool_, lambda piece: piece[0].is_valid())}

        return np.asarray(self.cached("has", [array], make, writable=True)["of"])

    def ids(self, label: str) -> Array:
        """Each record's place among the `names` of "speaker" or "language"."""
        first = self.parts[0]
        if len(self.parts) == 1 and first.positions is None:
            own = first.folder.index.distinct(label)
            if starts_with(self.names(label), own.values):
                return own.numbers

        def make() -> Values:
            return {"of": np.concatenate([self._ids(part, label) for part in self.parts])}

        return np.asarray(self.cached("ids", [label], make)["of"])

    def lengths(self, array: str = "audio", *, axis: int = -1, sample_rate: int = 0) -> Array:
        """See `Corpus.lengths`."""
        if array != "audio" and array not in self.arrays:
            raise OptionError(f"The corpus has no array {array!r}. It has {some_of(self.arrays)}.")

        def make() -> Values:
            is_audio = array == "audio"
            return {"of": self._samples(sample_rate) if is_audio else self._sizes(array, axis)}

        values = self.cached("lengths", [array, axis, sample_rate], make, writable=True)
        return np.asarray(values["of"])

    def _samples(self, sample_rate: int) -> Array:
        samples = self._numbers("num_samples", np.int64)
        if not sample_rate or self.sample_rates <= {sample_rate}:
            return samples
        rates = np.maximum(self._numbers("sample_rate", np.int64), 1)
        return resampled_length(samples, rates, sample_rate)

    def _sizes(self, array: str, axis: int) -> Array:
        shapes = self._read(f"{array}.shape")
        ranks = pc.list_value_length(shapes).fill_null(0).to_numpy()
        ends = np.cumsum(ranks)
        has_axis = ranks > (axis if axis >= 0 else -axis - 1)
        places = (ends - ranks if axis >= 0 else ends) + axis
        lengths = np.zeros(len(self), np.int64)
        lengths[has_axis] = pc.list_flatten(shapes).to_numpy()[places[has_axis]]
        return lengths

    def id_hashes(self) -> Array:
        """A uint64 for each record, which depends on its id alone."""
        return np.asarray(self.column(columns.ID_HASH).to_numpy())

    def digest(self, arrays: Iterable[str]) -> str:
        """A hash of the records' order, labels and fields, and of the named arrays."""
        hashes = [columns.LABEL_HASH, *map(columns.hash_column, arrays)]
        present = [name for name in hashes if name in self._schema.names]

        def make() -> Values:
            return {"of": digest(self._reduced(present, np.uint64, columns.content_hashes))}

        return str(self.cached("digest", present, make)["of"])

    @cached_property
    def fingerprint(self) -> str:
        return self.digest(self.arrays)

    @cached_property
    def speakers(self) -> tuple[str, ...]:
        return tuple(self.names("speaker").to_pylist())

    @cached_property
    def languages(self) -> tuple[str, ...]:
        return tuple(self.names("language").to_pylist())

    @cached_property
    def arrays(self) -> dict[str, np.dtype[Any]]:
        dtypes: dict[str, np.dtype[Any]] = {}
        for part in self.parts:
            for name, dtype in part.folder.manifest.arrays.items():
                dtypes[name] = np.promote_types(dtypes.get(name, dtype), dtype)
        return dtypes

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return merge("metadata", (part.folder.manifest.metadata for part in self.parts))

    @cached_property
    def shared(self) -> dict[str, Array]:
        return merge("shared array", (part.folder.shared for part in self.parts))

    def rejected(self) -> list[dict[str, Any]]:
        folders = {part.folder.location: part.folder for part in self.parts}
        return [entry for folder in folders.values() for entry in folder.rejected()]

    @cached_property
    def _schema(self) -> pa.Schema:
        return columns.common_schema(part.folder.index.schema for part in self.parts)

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset((*_DERIVED, *self._schema.names))

    @cached_property
    def _key(self) -> str:
        """A hash of which records of which indexes these are."""
        parts = (value for part in self.parts for value in (part.folder.key, part.positions))
        return quick_hash(*parts, *(names.to_pylist() for names in self.known.values()))

    def _read(self, name: str) -> pa.ChunkedArray:
        if name == "duration":
            rates = np.maximum(self._read("sample_rate").to_numpy(), 1)
            return pa.chunked_array([self._read("num_samples").to_numpy() / rates])
        if name in _IDS:
            return pa.chunked_array([self.ids(name.removesuffix("_id"))])
        return self._stored([name])[name]

    def _numbers(self, name: str, dtype: type) -> Array:
        return self._reduced([name], dtype, lambda piece: piece[name].to_numpy())

    def _reduced(self, names: list[str], dtype: type, of: Callable[[pa.Table], Any]) -> Array:
        each: list[Array] = [p.take(p.folder.index.reduced(names, dtype, of)) for p in self.parts]
        return each[0] if len(each) == 1 else np.concatenate(each)

    def _stored(self, names: list[str]) -> pa.Table:
        schema = pa.schema([self._schema.field(name) for name in names])
        tables = (columns.conform(part.folder.index.table(names), schema) for part in self.parts)
        return pa.concat_tables(map(Part.take, self.parts, tables))

    def names(self, label: str) -> pa.Array:
        """The speakers or the languages of all the folders, in the order of their ids."""
        lists = [self.known[label]] if self.known else []
        lists += [part.folder.names.of(label) for part in self.parts]
        return lists[0] if len(lists) == 1 else pa.chunked_array(lists).unique()

    def _ids(self, part: Part, label: str) -> Array:
        """A part's speaker or language ids."""
        own = part.folder.index.distinct(label)
        ids = pc.index_in(own.values, self.names(label)).to_numpy()
        return np.asarray(ids[part.take(own.numbers)])
