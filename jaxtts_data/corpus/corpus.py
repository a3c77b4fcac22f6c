"""`Corpus`: records by position, and views of them."""

import bisect
import itertools
import operator
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array, resampled_length, to_float
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.languages import as_stored
from jaxtts_data.base.options import whole
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.files.local import StrPath
from jaxtts_data.files.object_store import locate
from jaxtts_data.plan.hashing import derive, mix
from jaxtts_data.store import index
from jaxtts_data.store.folder import Folder, merge

Names = str | Iterable[str]

# Columns that are worked out from the stored ones.
_DERIVED = ("duration", "speaker_id", "language_id")


@dataclass(frozen=True, eq=False)
class Part:
    """Some records of one folder: those at the ascending `positions`, or all of them."""

    name: str
    folder: Folder
    positions: Array | None = None

    def __len__(self) -> int:
        return len(self.folder if self.positions is None else self.positions)

    def take(self, rows: Any) -> Any:
        """This part's share of an array or table that has a row for each record of the folder."""
        return rows if self.positions is None else rows.take(self.positions)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.positions is None:
            return Part, (self.name, self.folder)
        mask = np.zeros(len(self.folder), bool)
        mask[self.positions] = True
        return _unpickle_part, (self.name, self.folder, zlib.compress(np.packbits(mask).data))


def _unpickle_part(name: str, folder: Folder, bits: bytes) -> Part:
    mask = np.unpackbits(np.frombuffer(zlib.decompress(bits), np.uint8))
    return Part(name, folder, np.flatnonzero(mask))


class Corpus:
    """A converted corpus, or a view of one. It is a Grain random-access source of records.

    It is immutable, can be shared by threads, and pickles as its path. Shards are opened when they
    are first read. Views keep the records' order, and the speaker and language ids.

    Args:
        path: The folder that `jaxtts-data convert` wrote, on a disk or at `gs://bucket/folder`.
        cache_bytes: For a bucket, how much of the local disk may hold copies of shards.
    """

    def __init__(self, path: StrPath, *, cache_bytes: int = 0) -> None:
        whole("cache_bytes", cache_bytes, 0)
        self._set_parts([Part("0", Folder(locate(path), cache_bytes))])

    def _set_parts(self, parts: Sequence[Part]) -> None:
        self._parts = tuple(parts)
        self._starts = [0, *itertools.accumulate(len(part) for part in parts)]

    @staticmethod
    def _of(parts: Sequence[Part]) -> "Corpus":
        corpus = object.__new__(Corpus)
        corpus._set_parts(parts)
        return corpus

    def __reduce__(self) -> tuple[Any, ...]:
        return Corpus._of, (self._parts,)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, position: int) -> dict[str, Any]:
        """Returns a record, in arrays of its own.

        The keys are `id`, `text`, `speaker`, `language` and `split` (strings, empty if unknown);
        `sample_rate` and `audio` (float32, shape `(n,)`), if it has audio; and its other arrays
        and fields.
        """
        position = operator.index(position)
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no record {position} in a corpus of {len(self)}.")
        record = self._read(position % len(self))
        if "audio" in record:
            record["audio"] = to_float(record["audio"])
        for name, value in record.items():
            if isinstance(value, np.ndarray) and not value.flags.writeable:
                record[name] = value.copy()
        return record

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        # Grain compares this text when it restores a state, so it holds no path.
        return f"Corpus({len(self)} records, {self._fingerprint[:16]})"

    def _repr_html_(self) -> str:
        from jaxtts_data.corpus.html import corpus_html

        return corpus_html(self)._repr_html_()

    @cached_property
    def index(self) -> pa.Table:
        """One row a record: see docs/format.md. `column` reads less of a large corpus."""
        stored = self._table([name for name in self.columns if name not in _DERIVED])
        return pa.table({n: self.column(n) if n in _DERIVED else stored[n] for n in self.columns})

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names of the index's columns."""
        stored = [name for name in self._schema.names if not name.startswith("_")]
        after = stored.index("num_samples") + 1
        return (*stored[:after], *_DERIVED, *stored[after:])

    def column(self, name: str) -> pa.ChunkedArray:
        """One column of the index."""
        if name == "duration":
            rates = np.maximum(self.column("sample_rate").to_numpy(), 1)
            return pa.chunked_array([self.column("num_samples").to_numpy() / rates])
        if name in ("speaker_id", "language_id"):
            return pa.chunked_array(
                [self._name_ids(p, name.removesuffix("_id")) for p in self._parts]
            )
        if not isinstance(name, str) or self._schema.get_field_index(name) < 0:
            raise OptionError(f"The index has no column {name!r}. It has {some_of(self.columns)}.")
        return self._table([name])[name]

    def lengths(self, array: str = "audio", *, axis: int = -1, sample_rate: int = 0) -> Array:
        """Each record's length along one axis of an array, or 0 where it has none. No I/O.

        For audio, `sample_rate` gives the lengths after resampling to it.
        """
        if array == "audio":
            samples: Array = self.column("num_samples").to_numpy()
            rates = self.column("sample_rate")
            if not sample_rate or set(rates.unique().to_pylist()) <= {0, sample_rate}:
                return samples
            rates = np.maximum(rates.to_numpy(), 1).astype(np.int64)
            return resampled_length(samples, rates, sample_rate)
        if array not in self.arrays:
            raise OptionError(f"The corpus has no array {array!r}. It has {some_of(self.arrays)}.")
        shapes = self.column(f"{array}.shape")
        ranks = pc.list_value_length(shapes).fill_null(0).to_numpy()
        ends = np.cumsum(ranks)
        has_axis = ranks > (axis if axis >= 0 else -axis - 1)
        places = (ends - ranks if axis >= 0 else ends) + axis
        lengths = np.zeros(len(self), np.int64)
        lengths[has_axis] = pc.list_flatten(shapes).to_numpy()[places[has_axis]]
        return lengths

    @cached_property
    def speakers(self) -> tuple[str, ...]:
        """Speakers' names by id. A view lists its parent's too."""
        return _union(part.folder.manifest.speakers for part in self._parts)

    @cached_property
    def languages(self) -> tuple[str, ...]:
        """Languages by id. A view lists its parent's too."""
        return _union(part.folder.manifest.languages for part in self._parts)

    @cached_property
    def arrays(self) -> dict[str, np.dtype[Any]]:
        """The stored arrays' names, audio included, each with a dtype that holds all its values."""
        dtypes: dict[str, np.dtype[Any]] = {}
        for part in self._parts:
            for name, dtype in part.folder.manifest.arrays.items():
                dtypes[name] = np.promote_types(dtypes.get(name, dtype), dtype)
        return dtypes

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """JSON values that belong to the whole corpus, such as a phone vocabulary."""
        return merge("metadata", (part.folder.manifest.metadata for part in self._parts))

    @cached_property
    def shared(self) -> dict[str, Array]:
        """Arrays that belong to the whole corpus, such as one vector for each tag."""
        return merge("shared array", (part.folder.shared for part in self._parts))

    def rejected(self) -> list[dict[str, Any]]:
        """What conversion rejected, and why. A view lists its parent's rejections."""
        folders = {part.folder.path: part.folder for part in self._parts}
        return [entry for folder in folders.values() for entry in folder.rejected()]

    def select(
        self,
        mask: npt.ArrayLike | None = None,
        *,
        split: Names | None = None,
        speaker: Names | None = None,
        language: Names | None = None,
        min_seconds: float | None = None,
        max_seconds: float | None = None,
    ) -> "Corpus":
        """A view of the records that meet every condition. Both ends of a duration are included.

        Args:
            mask: One boolean a record, from NumPy or pyarrow. Null counts as false.
            split, speaker, language: A name, or several.
        """
        keep = np.ones(len(self), bool)
        if mask is not None:
            if isinstance(mask, pa.Array | pa.ChunkedArray) and mask.type == pa.bool_():
                mask = mask.fill_null(False)
            flags = np.asarray(mask)
            if flags.dtype != bool or flags.shape != keep.shape:
                raise OptionError(
                    f"mask must hold one boolean for each of the {len(self)} records, "
                    f"but has dtype {flags.dtype} and shape {flags.shape}."
                )
            keep &= flags
        for column, names in (("split", split), ("speaker", speaker), ("language", language)):
            if names is not None:
                keep &= self._matching(column, names)
        for name, seconds in (("min_seconds", min_seconds), ("max_seconds", max_seconds)):
            if seconds is not None and not isinstance(seconds, Real):
                raise OptionError(f"{name} must be a number, not {seconds!r}.")
        if min_seconds is not None or max_seconds is not None:
            self._check_durations_are_known(keep)
        if min_seconds is not None:
            keep &= self.column("duration").to_numpy() >= min_seconds
        if max_seconds is not None:
            keep &= self.column("duration").to_numpy() <= max_seconds
        parts = []
        for part, start in zip(self._parts, self._starts, strict=False):
            kept = np.flatnonzero(keep[start : start + len(part)])
            positions = kept if part.positions is None else part.positions[kept]
            parts.append(Part(part.name, part.folder, positions))
        return Corpus._of(parts)

    def split(self, n: int | float, *, seed: int = 0) -> tuple["Corpus", "Corpus"]:
        """Holds out `n` records, or that share of them. Returns `(the rest, those held out)`.

        The choice hashes each record's id, so it does not depend on the records' order.
        """
        count = int(n * len(self)) if isinstance(n, float) and 0 < n < 1 else n
        if not isinstance(count, int | np.integer) or not 0 < count < len(self):
            raise OptionError(
                f"Cannot hold out {n!r} of {len(self)} records: both sides need at least one. "
                f"Pass a count from 1 to {len(self) - 1}, or a share that comes to one."
            )
        ranks = mix(self._id_hashes() ^ np.uint64(derive(seed, "split")))
        held_out = np.zeros(len(self), bool)
        held_out[np.argsort(ranks, kind="stable")[:count]] = True
        return self.select(~held_out), self.select(held_out)

    @staticmethod
    def concat(corpora: Sequence["Corpus"] | Mapping[str, "Corpus"]) -> "Corpus":
        """A view of several corpora, one after another. Speakers and languages merge by name.

        `Weights(by="corpus")` knows them by the mapping's keys, or else as "0", "1" and so on.
        """
        if isinstance(corpora, Corpus):
            raise OptionError("concat takes a list or a dict of corpora, as in concat([a, b]).")
        named = corpora.items() if isinstance(corpora, Mapping) else enumerate(corpora)
        parts = []
        for name, corpus in named:
            if not isinstance(corpus, Corpus):
                raise OptionError(f"concat takes corpora, not {corpus!r}. Open it with Corpus().")
            parts += [Part(str(name), part.folder, part.positions) for part in corpus._parts]
        if not parts:
            raise OptionError("concat needs at least one corpus.")
        return Corpus._of(parts)

    # What follows is for the rest of this package.

    def _read(self, position: int, arrays: Collection[str] | None = None) -> dict[str, Any]:
        """A record with read-only views of its arrays, and its audio as it is stored."""
        part, row = self._locate(position)
        return self._parts[part].folder.read(row, arrays)

    def _locate(self, position: int) -> tuple[int, int]:
        """A record's part, and its position in that part's folder."""
        part = bisect.bisect_right(self._starts, position) - 1
        positions, row = self._parts[part].positions, position - self._starts[part]
        return part, row if positions is None else int(positions[row])

    def _whole(self) -> "Corpus":
        """All the records of the folders that this is a view of."""
        return Corpus._of([Part(part.name, part.folder) for part in self._parts])

    def _id(self, position: int) -> str:
        part, row = self._locate(position)
        return str(self._parts[part].folder.cell("id", row))

    def _has(self, array: str) -> Array:
        """Which records have an array."""
        if array not in self.arrays:
            return np.zeros(len(self), bool)
        if array == "audio":
            return np.asarray(pc.not_equal(self.column("sample_rate"), 0))
        return np.asarray(self.column(index.hash_column(array)).is_valid())

    def _id_hashes(self) -> Array:
        return np.asarray(self.column(index.ID_HASH).to_numpy())

    def _digest(self, arrays: Iterable[str]) -> str:
        """A hash of the records' order, labels and fields, and of the named arrays."""
        hashes = [index.LABEL_HASH, *(index.hash_column(name) for name in arrays)]
        present = [name for name in hashes if name in self._schema.names]
        return digest(index.content_hashes(self._table(present)))

    @cached_property
    def _fingerprint(self) -> str:
        return self._digest(self.arrays)

    @cached_property
    def _schema(self) -> pa.Schema:
        return index.common_schema(part.folder.schema for part in self._parts)

    def _table(self, names: list[str]) -> pa.Table:
        schema = pa.schema([self._schema.field(name) for name in names])
        return pa.concat_tables(
            part.take(index.conform(part.folder.table(names), schema)) for part in self._parts
        )

    def _name_ids(self, part: Part, column: str) -> Array:
        ids: Array = part.take(part.folder.name_ids(column))
        if part.folder is self._parts[0].folder:
            return ids
        own, merged = (
            pa.array(getattr(x, f"{column}s"), pa.string()) for x in (part.folder.manifest, self)
        )
        return np.asarray(pc.index_in(own, merged).to_numpy()[ids])

    def _check_durations_are_known(self, among: Array) -> None:
        """Codes without audio take time too, but the index gives them a duration of 0."""
        silent = among & ~self._has("audio")
        for name in self.arrays:
            if count := int((silent & self._has(name)).sum()):
                rate = self.metadata.get("frame_rate", "FRAMES_A_SECOND")
                raise OptionError(
                    f"min_seconds and max_seconds measure audio, but there is {name!r} and no "
                    f"audio in {counted(count, 'record')}. Select by frames, as in "
                    f"corpus.select(corpus.lengths({name!r}) <= 5 * {rate}) for 5 s, or keep the "
                    "records that have audio with corpus.select(corpus.lengths() > 0)."
                )
        if "audio" not in self.arrays:
            raise OptionError("min_seconds and max_seconds measure audio, and the corpus has none.")

    def _matching(self, column: str, names: Names) -> Array:
        wanted = [str(name) for name in names] if _is_several(names) else [str(names)]
        if column == "language":
            wanted = [as_stored(name, self.languages) for name in wanted]
        cells = self.column(column)
        known = {"speaker": self.speakers, "language": self.languages}.get(column)
        known = known or tuple(cells.unique().to_pylist())
        if unknown := set(wanted).difference(known):
            raise OptionError(
                f"The corpus has no {column} {min(unknown)!r}. It has {some_of(known)}."
            )
        return np.asarray(pc.is_in(cells, pa.array(wanted, pa.string())))


def _is_several(names: object) -> bool:
    return isinstance(names, Iterable) and not isinstance(names, str)


def _union(lists: Iterable[list[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(itertools.chain.from_iterable(lists)))
