"""`Corpus`: records by position, and views of them."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array, to_float
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.html import styled
from jaxtts_data.base.options import whole
from jaxtts_data.base.wording import counted, log
from jaxtts_data.corpus import names, selection, splits
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.overview import corpus_html
from jaxtts_data.corpus.provenance import Computed, computed, mixed_arrays, without_stale
from jaxtts_data.corpus.view import Part, View
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.urls import locate

Names = str | Iterable[str]


class Corpus:
    """The records of a converted dataset, or some of them. `corpus[i]` is one record, as a dict.

    It is a Grain data source. It is immutable, can be shared by threads, and pickles as its path
    and version. So it stays as it is, in workers too, while its folder is edited or appended to.
    `select` and `split` give views, which are corpora that copy nothing. A view keeps the records'
    order, and the speaker and language ids.

    Args:
        path: The folder that `jaxtts-data convert` wrote, or its URL in an object store.
        version: The corpus as it was: one that `jaxtts-data history` lists. By default the newest.
        cache_bytes: For an object store, how much of the local disk may hold copies of shards.
        reads_at_once: How many records of a batch to read at the same time. By default 1 on a disk
            and 64 in an object store, unless its cache serves every read. Raise it for a network
            mount such as gcsfuse or NFS.
    """

    def __init__(
        self,
        path: StrPath,
        *,
        version: int | None = None,
        cache_bytes: int = 0,
        reads_at_once: int | None = None,
    ) -> None:
        if version is not None:
            version = whole("version", version)
        whole("cache_bytes", cache_bytes, 0)
        if reads_at_once is not None:
            whole("reads_at_once", reads_at_once)
        self._view = View([Part("0", Folder(locate(path), cache_bytes, reads_at_once, version))])

    def __reduce__(self) -> tuple[Any, ...]:
        return corpus_of, (self._view,)

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, position: int) -> dict[str, Any]:
        """Returns a record, in arrays of its own.

        The keys are `id`, `text`, `speaker`, `language` and `split` (strings, empty if unknown);
        `sample_rate` and `audio` (float32, shape `(n,)`), if it has audio; and its other arrays
        and fields, apart from those whose inputs have changed since they were computed. A Python
        `int` below 0 counts from the end. A -1 out of an array is refused, since it marks a
        batch's filler: see `records`.
        """
        from_array, position = not isinstance(position, int), operator.index(position)
        if from_array and position == -1:
            raise IndexError(
                "-1 is the record_id of a batch's filler, which has no record. Use "
                "corpus.records(batch['record_id']), or corpus[-1] if you mean the last record."
            )
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no record {position} in a corpus of {len(self)}.")
        folder, there = self._view.locate(position % len(self))
        record = without_stale(folder, there, folder.read(there))
        for name in self._mixed:
            record.pop(name, None)
        if "audio" in record:
            record["audio"] = to_float(record["audio"])
        for name, value in record.items():
            if isinstance(value, np.ndarray) and not value.flags.writeable:
                record[name] = value.copy()
        return record

    @cached_property
    def _mixed(self) -> list[str]:
        mixed = mixed_arrays(self._view)
        for sentence in mixed.values():
            log.warning(f"{sentence} Until then, records are given without it.")
        return list(mixed)

    def records(self, record_id: Any) -> list[dict[str, Any] | None]:
        """The record behind each row of a batch, with its text and audio. Filler gets None.

        Args:
            record_id: `batch["record_id"]` or a part of it, as a NumPy, JAX or torch array or a
                list. The batches must have been made from this very corpus or view.
        """
        positions = selection.checked_positions(self._view, record_id, "record_id").ravel()
        return [None if position < 0 else self[position] for position in positions.tolist()]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        # Grain compares this text when it restores a state, so it holds no path.
        return f"Corpus({len(self)} records, {self._view.fingerprint[:16]})"

    def _repr_html_(self) -> str:
        return styled(corpus_html(self._view))

    @property
    def version(self) -> int | tuple[int, ...]:
        """A whole number, which every change raises. A `concat` of folders has one for each."""
        folders = (part.folder for part in self._view.parts)
        opened = dict.fromkeys((folder.location, folder.manifest.version) for folder in folders)
        versions = tuple(version for _, version in opened)
        return versions if len(versions) > 1 else versions[0]

    @cached_property
    def index(self) -> pa.Table:
        """A table of every record's labels, fields and lengths. For one column, use `column`."""
        return self._view.table()

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the index's columns."""
        return self._view.columns

    def column(self, name: str) -> pa.ChunkedArray:
        """One column of the index."""
        return self._view.column(name)

    def lengths(self, array: str = "audio", *, axis: int = -1, sample_rate: int = 0) -> Array:
        """Each record's length along one axis of an array, or 0 where it has none. No I/O.

        For audio, `sample_rate` gives the lengths after resampling to it.
        """
        return self._view.lengths(array, axis=axis, sample_rate=sample_rate)

    @property
    def speakers(self) -> tuple[str, ...]:
        """Speakers' names by id. It has a view's parent's too, and those that were edited away."""
        return self._view.speakers

    @property
    def languages(self) -> tuple[str, ...]:
        """Languages by id. It has a view's parent's too, and those that were edited away."""
        return self._view.languages

    @property
    def sample_rates(self) -> frozenset[int]:
        """The rates of the records that have audio."""
        return self._view.sample_rates

    @cached_property
    def whole(self) -> "Corpus":
        """What this is a view of: its records, and all those that `select` or `split` left out."""
        return corpus_of(self._view.whole())

    @property
    def arrays(self) -> dict[str, np.dtype[Any]]:
        """The stored arrays' names, audio included, each with a dtype that holds all its values."""
        return self._view.arrays

    @property
    def metadata(self) -> dict[str, Any]:
        """JSON values that belong to the whole corpus, such as a phone vocabulary."""
        return self._view.metadata

    @property
    def shared(self) -> dict[str, Array]:
        """Arrays that belong to the whole corpus, such as one vector for each tag."""
        return self._view.shared

    @property
    def computed(self) -> dict[str, Computed]:
        """How each computed array or field was made, and which records are stale or failed."""
        return computed(self._view)

    def rejected(self) -> list[dict[str, Any]]:
        """What conversion rejected, and why. A view lists its parent's rejections."""
        return self._view.rejected()

    def select(
        self,
        mask: "npt.ArrayLike | pc.Expression | None" = None,
        *,
        split: Names | None = None,
        speaker: Names | None = None,
        language: Names | None = None,
        min_seconds: float | None = None,
        max_seconds: float | None = None,
        ids: Names | None = None,
        positions: npt.ArrayLike | None = None,
        **columns: Any,
    ) -> "Corpus":
        """A view of the records that meet every condition. Both ends of a duration are included.

        The view has each record once, in the corpus's order, however `ids` and `positions` list
        them. Text that is compared with a number, such as a CSV's scores, is read as a number.

        Args:
            mask: One boolean a record, from NumPy or pyarrow, or an expression such as
                `pyarrow.compute.field("score") > 3.5`. Null counts as false.
            split, speaker, language, ids: A name, or several.
            positions: Places in this corpus or view, counted from 0.
            columns: A value or several for any other column, as in `emotion="calm"`.
        """
        keep = np.ones(len(self), bool)
        if mask is not None and not isinstance(mask, pc.Expression):
            keep &= selection.flagged(self._view, mask)
        if positions is not None:
            keep &= selection.at_positions(self._view, positions)
        labels = {"split": split, "speaker": speaker, "language": language, "id": ids}
        for column, values in (*labels.items(), *columns.items()):
            if values is not None:
                keep &= selection.matching(self._view, column, values, keep)
            elif column not in self.columns:
                self.column(column)  # Its error names the column, and those that there are.
        if isinstance(mask, pc.Expression):
            keep &= selection.meeting(self._view, mask, keep)
        for name, seconds in (("min_seconds", min_seconds), ("max_seconds", max_seconds)):
            if seconds is not None and not isinstance(seconds, Real):
                raise OptionError(f"{name} must be a number, not {seconds!r}.")
        if min_seconds is not None or max_seconds is not None:
            self._check_durations_are_known(keep)
        if min_seconds is not None:
            keep &= self.column("duration").to_numpy() >= min_seconds
        if max_seconds is not None:
            keep &= self.column("duration").to_numpy() <= max_seconds
        return corpus_of(self._view.only(keep))

    def split(
        self, n: int | float, *, seed: int = 0, by: str | None = None
    ) -> tuple["Corpus", "Corpus"]:
        """Holds out `n` records, or that share of them. Returns `(the rest, those held out)`.

        The choice depends on `seed` and the records' ids, not on their order. No record changes
        sides when others are appended: a share holds out that share of each append, and a count
        holds out nothing more.

        Args:
            by: "speaker", "recording", or any column. Records that share it stay together, and
                `n` counts those groups instead of records. A group keeps its first side.
        """
        held_out = splits.held_out(self._view, n, seed, by)
        return self.select(~held_out), self.select(held_out)

    @staticmethod
    def concat(
        corpora: Sequence["Corpus"] | Mapping[str, "Corpus"], *, ids_of: "Corpus | None" = None
    ) -> "Corpus":
        """A view of several corpora, one after another. Speakers and languages merge by name.

        `Weights(by="corpus")` knows them by the mapping's keys, or else as "0", "1" and so on.
        An array that they computed in different ways is in no record, and recipes refuse it.

        Args:
            ids_of: Speakers and languages keep the ids that they have there, as in an earlier
                `concat`. By default the first corpus keeps its own, and the others' come after.
        """
        if isinstance(corpora, Corpus):
            raise OptionError("concat takes a list or a dict of corpora, as in concat([a, b]).")
        named = corpora.items() if isinstance(corpora, Mapping) else enumerate(corpora)
        parts: list[Part] = []
        known = None
        for name, corpus in named:
            if not isinstance(corpus, Corpus):
                raise OptionError(f"concat takes corpora, not {corpus!r}. Open it with Corpus().")
            known = known if parts else view_of(corpus).known
            parts += [
                Part(str(name), part.folder, part.positions) for part in view_of(corpus).parts
            ]
        if not parts:
            raise OptionError("concat needs at least one corpus.")
        if isinstance(ids_of, Corpus):
            known = {label: view_of(ids_of).names(label) for label in names.LABELS}
        elif ids_of is not None:
            raise OptionError(f"ids_of takes a corpus, not {ids_of!r}. Open it with Corpus().")
        return corpus_of(View(parts, known))

    def _check_durations_are_known(self, among: Array) -> None:
        """Codes without audio take time too, but the index gives them a duration of 0."""
        silent = among & ~self._view.has("audio")
        for name in self.arrays:
            if count := int((silent & self._view.has(name)).sum()):
                rate = self.metadata.get("frame_rate", "FRAMES_A_SECOND")
                # Time is usually the longer axis, whether the codebooks come first or last.
                first, last = (self.lengths(name, axis=axis).sum() for axis in (0, -1))
                frames = f"corpus.lengths({name!r}{', axis=0' if first > last else ''})"
                raise OptionError(
                    f"min_seconds and max_seconds measure audio, but there is {name!r} and no "
                    f"audio in {counted(count, 'record')}. Select by frames, as in "
                    f"corpus.select({frames} <= 5 * {rate}) for 5 s, or keep the records that "
                    "have audio with corpus.select(corpus.lengths() > 0)."
                )
        if "audio" not in self.arrays:
            raise OptionError("min_seconds and max_seconds measure audio, and the corpus has none.")


def corpus_of(view: View) -> Corpus:
    corpus = object.__new__(Corpus)
    corpus._view = view
    return corpus


def view_of(corpus: Corpus) -> View:
    """What lies behind a corpus, for our own packages. It is no part of the public interface."""
    return corpus._view  # noqa: SLF001
