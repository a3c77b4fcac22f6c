"""Entries with named cells to utterances: the part that every kind of manifest shares."""

import contextlib
import decimal
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import InputError
from jaxtts_data.base.wording import some_of
from jaxtts_data.converters.arrays import Pattern, check_axes, usual_pattern
from jaxtts_data.converters.folders import Contents, stem, without_suffix
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.cells import checked, label, transcribed
from jaxtts_data.converters.manifests.columns import NONE, Columns, Entry, field_name
from jaxtts_data.converters.manifests.lists import column_flags
from jaxtts_data.converters.manifests.paths import Locator, audio_folders, clean_id
from jaxtts_data.converters.manifests.times import FIRST_ROWS, Audio, Segments
from jaxtts_data.converters.options import flag
from jaxtts_data.converters.source import Source, split_of
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Span, Utterance

Rows = Callable[[], Iterable[Entry | Rejection]]


class EntryReader:
    """Turns entries into utterances.

    Columns without a role become fields, or arrays if they name `.npy` files.

    Args:
        rows: Yields the entries. It is called again if there are reference clips to resolve.
        bases: Where relative paths start, after the manifest's own folder.
        split: Gives the split for the entries of a file that have none.
        unused: The note that counts audio files which no entry names.

    A cell of audio is a path, bytes, or a dict: `bytes`, `array` with `sampling_rate`, or `path`.
    The dict may suggest an `id`, and say that it is `uncut`, so that the entry's times apply to it.
    """

    def __init__(
        self,
        source: Source,
        rows: Rows,
        columns: Columns,
        *,
        bases: Sequence[Path] = (),
        split: Callable[[Path], str] = split_of,
        unused: str = "audio_without_transcript",
    ) -> None:
        self._source, self._rows, self._columns = source, rows, columns
        bases = (*bases, source.folder, *audio_folders(source), source.folder.parent)
        self._locator = Locator(source, bases, self._files)
        self._named, self._segments = columns.named, Segments(columns)
        self._roles_for_keys = functools.lru_cache(256)(columns.roles)
        self._split = functools.lru_cache(256)(
            lambda file: split(file) or source.split_by_place(file)
        )
        self._unused, self._embedded_references, self._row_ids = unused, IdSet(), IdSet()
        self._extra_references: dict[str, Utterance] = {}
        self._has_segments = False
        self._sidecars = functools.lru_cache(64)(lambda folder: Contents.of(folder).transcripts())
        self._near = functools.lru_cache(256)(self._first_folder)

    def __iter__(self) -> Iterator[Item]:
        rows = iter(self._rows())
        sample = list(itertools.islice(rows, FIRST_ROWS))
        prepare = self._inspect([row for row in sample if isinstance(row, Entry)])
        for row, item in self._items(itertools.chain(sample, rows)):
            if isinstance(item, Utterance) and prepare:
                item = item.replace(prepare=prepare)
            if (
                isinstance(item, Utterance)
                and isinstance(row, Entry)
                and "reference" in item.fields
            ):
                yield from self._with_reference(item, row)
            else:
                yield item
        yield from self._extra_references.values()
        self._locator.count_unused(note=self._unused)

    def _inspect(self, sample: list[Entry]) -> Callable[[Utterance], Utterance] | None:
        """Checks the columns. Returns a check of the arrays' axes, if there are arrays."""
        keys = dict.fromkeys(key for row in sample for key in row.cells)
        if sample and (role := self._columns.lacking(keys)):
            name = self._named.get(role)
            flags = column_flags([row.cells for row in sample], self._columns)
            example = f" These seem to fit: {flags}" if flags else ""
            beside = " (a .txt beside a clip is then its text)" if role == "text" else ""
            raise InputError(
                f"{self._source.name(sample[0].file)} has no column "
                f"{repr(name) if name else 'for the ' + role}. It has {some_of(keys, 30)}. "
                f"Name the right one with {flag(role + '_column')}, or pass 'none' to it{beside}."
                f"{example}"
            )
        self._segments.check_first(self._with_audio(sample))
        self._has_segments = any(map(self._segmented_file, sample))
        files: dict[str, list[Path]] = {}
        for row in sample:
            for key, value in row.cells.items():
                if _names_an_array(value):
                    with contextlib.suppress(RejectedError):  # Its entry is rejected later.
                        files.setdefault(field_name(key), []).append(self._array(value, row))
        patterns: dict[str, Pattern] = {
            name: pattern for name, paths in files.items() if (pattern := usual_pattern(paths))
        }
        return functools.partial(check_axes, patterns) if patterns else None

    def _with_audio(self, sample: list[Entry]) -> list[tuple[Entry, Audio]]:
        found = []
        with self._uncounted():
            for row in sample:
                with contextlib.suppress(RejectedError):  # Its entry is rejected later.
                    found.append((row, self._audio(row, id=row.where)))
        return [(row, audio) for row, audio in found if audio.content is not None]

    def _items(self, rows: Iterable[Entry | Rejection]) -> Iterator[tuple[Entry | Rejection, Item]]:
        """Yields each entry with its item.

        A column of ids that the user did not choose may number something else, as FLEURS's numbers
        the sentences. An entry that repeats an id with other audio gets its audio's name added.
        """
        ids, clips = IdSet(), IdSet()
        for row in rows:
            item = row if isinstance(row, Rejection) else self._item(row)
            if isinstance(item, Utterance) and isinstance(row, Entry) and self._has_guessed_id(row):
                place = item.audio if isinstance(item.audio, Path) else row.where
                is_new_clip = clips.add(f"{item.id}\0{place}\0{item.start}")
                if not ids.add(item.id) and is_new_clip:
                    id = f"{item.id}/{self._clip_name(item, row)}"
                    item = item.replace(id=id, notes=(*item.notes, "repeated_id_extended"))
            yield row, item

    def _roles(self, row: Entry) -> dict[str, str]:
        """The key of the entry's cell for each role. JSON objects may differ in their keys."""
        return self._roles_for_keys(tuple(row.cells))

    def _cell(self, row: Entry, role: str) -> Any:
        return row.cells.get(self._roles(row).get(role, ""))

    def _has_guessed_id(self, row: Entry) -> bool:
        return "id" not in self._named and "id" in self._roles(row)

    def _clip_name(self, utterance: Utterance, row: Entry) -> str:
        name = self._audio(row, "").name
        return f"{name}_{round(utterance.start * 1000):08d}" if utterance.start else name

    def _item(self, row: Entry) -> Item:
        roles = self._roles(row)
        cells = {role: row.cells.get(key) for role, key in roles.items()}
        id, cell = "", cells.get("audio")
        try:
            id = clean_id(label(cells.get("id"), "id"))
            audio = self._audio(row, id)
            uncut = self._segments.apply_to(audio)
            # A recording's first segment may leave out its start of 0.
            first = uncut and self._has_segments and not label(cells.get("start"), "start")
            first = first and isinstance(cell, str) and cell in self._segmented
            start, end = self._segments.of(row, audio, from_zero=first)
            if not uncut:  # Embedded audio is cut already. Its times become fields.
                roles = {role: key for role, key in roles.items() if role not in ("start", "end")}
            id = id or audio.name + ("" if start is None else f"_{round(start * 1000):08d}")
            utterance = Utterance(
                id,
                text=self._text(row),
                speaker=label(cells.get("speaker"), "speaker"),
                language=label(cells.get("language"), "language"),
                split=label(cells.get("split"), "split") or self._split(row.file),
                start=start or 0.0,
                end=end,
                where=row.where,
                audio=audio.content,
                sample_rate=audio.sample_rate,
                **self._others(row, roles),
            )
        except RejectedError as error:
            return error.at(id or name_of(cell), row.where)
        if self._named.get("text") == NONE:
            return checked(self._with_sidecar(utterance), self._source)
        return transcribed(utterance, self._source)

    def _with_sidecar(self, utterance: Utterance) -> Utterance:
        """Gives a whole clip the text beside it. `Coverage` names the files that are no use."""
        clip = utterance.audio
        is_whole = not utterance.start and utterance.end is None
        if (
            isinstance(clip, Path)
            and is_whole
            and (name := self._sidecars(clip.parent).get(clip.name))
        ):
            with contextlib.suppress(RejectedError):
                return utterance.replace(text=text.transcript(clip.parent / name, self._source))
        return utterance

    def _first_folder(self, manifest: Path) -> Path:
        """Where paths start: the manifest's folder or, as in FLEURS, audio/dev/ for dev.tsv."""
        own = manifest.parent / "audio" / stem(manifest)
        return own if manifest.parent == self._source.folder and own.is_dir() else manifest.parent

    def _audio(self, row: Entry, id: str) -> Audio:
        cell = self._cell(row, "audio")
        place = row.where.replace(", ", "/").replace(" ", "_")  # Such as "train.jsonl/line_7".
        if self._named.get("audio") == NONE:
            return Audio(None, place)
        if isinstance(cell, bytes | Span):
            return Audio(cell, place)
        if isinstance(cell, dict):
            name = name_of(cell.get("id")) or place
            if isinstance(cell.get("bytes"), bytes | Span):
                return Audio(cell["bytes"], name, uncut="uncut" in cell)
            if isinstance(cell.get("array"), list | np.ndarray):
                rate = cell.get("sampling_rate") or row.cells.get("sampling_rate")
                if not isinstance(rate, int) or rate <= 0:
                    raise RejectedError("bad_cell", "The audio has samples but no sampling_rate.")
                return Audio(cell["array"], name, rate)
            cell = cell.get("path")
        path = self._locator.audio(label(cell, "audio path"), self._near(row.file))
        return Audio(path, id or self._locator.id_of(path), uncut=True)

    def _text(self, row: Entry) -> str:
        """The entry's text. Where a column of normalised text is empty, the raw text is used."""
        words = label(self._cell(row, "text"), "text")
        if words or "normali" not in self._roles(row).get("text", "") or "text" in self._named:
            return words
        words = label(row.cells.get("text") or row.cells.get("raw_text"), "text")
        self._source.notes["raw_text_used"] += bool(words)
        return words

    def _others(self, row: Entry, roles: dict[str, str]) -> dict[str, Any]:
        """The utterance's `arrays` and `fields`: the reference, and all cells without a role."""
        arrays: dict[str, Any] = {}
        fields: dict[str, Any] = {}
        for key, value in row.cells.items():
            if key == roles.get("reference"):
                if isinstance(value, dict):
                    value = value.get("bytes") or value.get("path")
                if reference := value if isinstance(value, bytes) else label(value, "reference"):
                    fields["reference"] = reference
            elif value is None or (key in roles.values() and key != roles.get("duration")):
                continue
            elif isinstance(value, np.ndarray):
                arrays[field_name(key)] = value
            elif _names_an_array(value):
                arrays[field_name(key)] = self._array(value, row)
            elif isinstance(value, decimal.Decimal):
                fields[field_name(key)] = str(value)
            elif value != "":
                fields[field_name(key)] = value
        return {"arrays": arrays, "fields": fields}

    def _array(self, written: str, row: Entry) -> Path:
        return self._locator.find(written, row.file.parent, "missing_array")

    def _with_reference(self, utterance: Utterance, row: Entry) -> Iterator[Item]:
        """Puts an id in place of the reference. A clip that no entry lists becomes a record."""
        written = utterance.fields["reference"]
        notes = ("reference_clip_added",)
        clip = utterance.replace(text="", start=0.0, end=None, arrays={}, fields={}, notes=notes)
        if isinstance(written, bytes):
            id = f"reference/{digest(written)[:16]}"
            if self._embedded_references.add(id):
                yield clip.replace(id=id, audio=written)
        elif not (id := self._reference_ids.get(clean_id(written), "")):
            try:
                path = self._locator.audio(written, self._near(row.file))
            except RejectedError as error:
                yield Rejection(utterance.id, "missing_reference", row.where, error.message)
                return
            if not (id := self._reference_ids.get(path, "")):
                id = self._locator.id_of(path)
                if id in self._row_ids:  # An entry with other audio has this id already.
                    id = f"reference/{id}{path.suffix.lower()}"
                self._extra_references.setdefault(id, clip.replace(id=id, audio=path))
        yield utterance.replace(fields={**utterance.fields, "reference": id})

    @functools.cached_property
    def _reference_ids(self) -> dict[str | Path, str]:
        """The ids of the entries that other entries refer to, by id and by file."""
        wanted: set[str | Path] = set()
        for row in self._again():
            cell = self._cell(row, "reference")
            with contextlib.suppress(RejectedError):  # It is an id, or its entry will be rejected.
                wanted.add(clean_id(label(cell, "reference")))
                wanted.add(self._locator.audio(label(cell, "reference"), self._near(row.file)))
        ids: dict[str | Path, str] = {}
        for _, item in self._items(self._again()):
            if isinstance(item, Utterance) and self._row_ids.add(item.id):
                whole = isinstance(item.audio, Path) and not item.start and item.end is None
                for key in wanted & {item.id, item.audio if whole else ""} - {""}:
                    ids.setdefault(key, item.id)
        return ids

    def _segmented_file(self, row: Entry) -> str:
        """The entry's audio path as it is written, if the entry gives a start in it."""
        path, start = self._cell(row, "audio"), self._cell(row, "start")
        starts = isinstance(start, str | float | int) and bool(start and label(start, "start"))
        return path if starts and isinstance(path, str) else ""

    @functools.cached_property
    def _segmented(self) -> IdSet:
        """The audio paths, as they are written, of which some entry takes a segment."""
        paths = IdSet()
        for path in filter(None, map(self._segmented_file, self._again())):
            paths.add(path)
        return paths

    def _files(self) -> Iterator[Path]:
        """Every audio file that the entries name."""
        for row in self._again():
            for role in self._roles(row).keys() & {"audio", "reference"}:
                cell = self._cell(row, role)
                cell = cell.get("path") if isinstance(cell, dict) else cell
                with contextlib.suppress(RejectedError):  # A missing file needs no id.
                    yield self._locator.audio(label(cell, role), self._near(row.file))

    def _again(self) -> Iterator[Entry]:
        """Another pass over the entries, whose notes are not counted twice."""
        with self._uncounted():
            yield from (row for row in self._rows() if isinstance(row, Entry))

    @contextlib.contextmanager
    def _uncounted(self) -> Iterator[None]:
        notes = Counter(self._source.notes)
        yield
        self._source.notes.clear()
        self._source.notes.update(notes)


def _names_an_array(value: Any) -> bool:
    return isinstance(value, str) and value[-4:].lower() == ".npy"


def name_of(written: Any) -> str:
    """A name for audio that is not a file here: the last part of its path."""
    if not isinstance(written, str):
        return ""
    return clean_id(without_suffix(written.strip().replace("\\", "/").rpartition("/")[2]))
