"""Rows with named cells to utterances: the part that every kind of manifest shares."""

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

from ..idset import IdSet
from ..options import flag
from ..source import Source, split_of
from ..utterance import Item, RejectedError, Rejection, Span, Utterance, transcribed
from .axes import Pattern, check_axes, usual_pattern
from .cells import label, seconds
from .columns import NONE, Columns
from .names import field_name
from .paths import Locator, audio_folders, clean_id, without_suffix
from .roles import column_flags
from .tables import Row

Rows = Callable[[], Iterable[Row | Rejection]]
_SAMPLE_ROWS = 32


class RowReader:
    """Turns rows into utterances. Other columns become fields, or arrays if they name `.npy` files.

    Args:
        rows: Yields the rows. It is called again if there are reference clips to resolve.
        bases: Where relative paths start, after the manifest's own folder.
        split: Gives the split for the rows of a file that have none.
        unused: The note that counts audio files which no row names.

    A cell of audio is a path, bytes, or a dict: `bytes`, `array` with `sampling_rate`, or `path`.
    The dict may suggest an `id`, and say that it is `uncut`, so that the row's times apply to it.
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
        self._named = columns.named
        self._roles = functools.lru_cache(256)(columns.roles)
        self._split = functools.lru_cache(256)(
            lambda file: split(file) or source.split_by_place(file)
        )
        self._unused, self._embedded_references, self._row_ids = unused, IdSet(), IdSet()
        self._extra_references: dict[str, Utterance] = {}
        self._has_segments = False

    def __iter__(self) -> Iterator[Item]:
        rows = iter(self._rows())
        sample = list(itertools.islice(rows, _SAMPLE_ROWS))
        prepare = self._inspect([row for row in sample if isinstance(row, Row)])
        for row, item in self._items(itertools.chain(sample, rows)):
            if isinstance(item, Utterance) and prepare:
                item = item.replace(prepare=prepare)
            if isinstance(item, Utterance) and isinstance(row, Row) and "reference" in item.fields:
                yield from self._with_reference(item, row)
            else:
                yield item
        yield from self._extra_references.values()
        self._locator.count_unused(note=self._unused)

    def _inspect(self, sample: list[Row]) -> Callable[[Utterance], Utterance] | None:
        """Checks the columns. Returns a check of the arrays' axes, if there are arrays."""
        keys = dict.fromkeys(key for row in sample for key in row.cells)
        if sample and (role := self._columns.lacking(keys)):
            name = self._named.get(role)
            flags = column_flags([row.cells for row in sample], self._columns)
            example = f" These seem to fit: {flags}" if flags else ""
            raise InputError(
                f"{self._source.name(sample[0].file)} has no column "
                f"{repr(name) if name else 'for the ' + role}. It has {some_of(keys, 30)}. "
                f"Name the right one with {flag(role + '_column')}, or pass 'none' to it.{example}"
            )
        self._has_segments = any(map(self._segmented_file, sample))
        files: dict[str, list[Path]] = {}
        for row in sample:
            for key, value in row.cells.items():
                if _names_an_array(value):
                    with contextlib.suppress(RejectedError):  # Its row is rejected in turn.
                        files.setdefault(field_name(key), []).append(self._array(value, row))
        patterns: dict[str, Pattern] = {
            name: pattern for name, paths in files.items() if (pattern := usual_pattern(paths))
        }
        return functools.partial(check_axes, patterns) if patterns else None

    def _items(self, rows: Iterable[Row | Rejection]) -> Iterator[tuple[Row | Rejection, Item]]:
        """Yields each row with its item.

        A column of ids that the user did not choose may number something else, as FLEURS's numbers
        the sentences. A row that repeats an id with other audio gets its audio's name added.
        """
        ids, clips = IdSet(), IdSet()
        for row in rows:
            item = row if isinstance(row, Rejection) else self._item(row)
            if isinstance(item, Utterance) and isinstance(row, Row) and self._has_guessed_id(row):
                place = item.audio if isinstance(item.audio, Path) else row.where
                is_new_clip = clips.add(f"{item.id}\0{place}\0{item.start}")
                if not ids.add(item.id) and is_new_clip:
                    id = f"{item.id}/{self._clip_name(item, row)}"
                    item = item.replace(id=id, notes=(*item.notes, "repeated_id_extended"))
            yield row, item

    def _has_guessed_id(self, row: Row) -> bool:
        return "id" not in self._named and "id" in self._roles(tuple(row.cells))

    def _clip_name(self, utterance: Utterance, row: Row) -> str:
        cell = row.cells.get(self._roles(tuple(row.cells)).get("audio", ""))
        name = self._audio({"audio": cell}, row, "")[1]
        return f"{name}_{round(utterance.start * 1000):08d}" if utterance.start else name

    def _item(self, row: Row) -> Item:
        roles = self._roles(tuple(row.cells))
        cells = {role: row.cells.get(key) for role, key in roles.items()}
        id = ""
        try:
            id = clean_id(label(cells.get("id"), "id"))
            values, name = self._audio(cells, row, id)
            cell = cells.get("audio")
            uncut = isinstance(values["audio"], Path) or (
                isinstance(cell, dict) and "uncut" in cell
            )
            if not uncut and "start" not in self._named:
                # Beside embedded audio, times tell where a clip was cut from.
                roles = {role: key for role, key in roles.items() if role not in ("start", "end")}
                cells = {role: cells[role] for role in roles}
            # A recording's first segment may leave out its start of 0.
            blank = not label(cells.get("start"), "start")
            if self._has_segments and blank and isinstance(cell, str) and cell in self._segmented:
                cells["start"] = 0
            start, end = _segment(cells, row)
            if start is not None:
                name += f"_{round(start * 1000):08d}"
            id = id or name
            text = self._text(cells, roles, row)
            utterance = Utterance(
                id,
                text=text,
                speaker=label(cells.get("speaker"), "speaker"),
                language=label(cells.get("language"), "language"),
                split=label(cells.get("split"), "split") or self._split(row.file),
                start=start or 0.0,
                end=end,
                where=row.where,
                **values,
                **self._others(row, roles),
            )
        except RejectedError as error:
            return error.at(id or name_of(cells.get("audio")), row.where)
        return utterance if self._named.get("text") == NONE else transcribed(utterance)

    def _audio(self, cells: dict[str, Any], row: Row, id: str) -> tuple[dict[str, Any], str]:
        """The utterance's audio arguments, and an id for it."""
        cell = cells.get("audio")
        place = row.where.replace(", ", "/").replace(" ", "_")
        if self._named.get("audio") == NONE:
            return {"audio": None}, place
        if isinstance(cell, bytes | Span):
            return {"audio": cell}, place
        if isinstance(cell, dict):
            name = name_of(cell.get("id")) or place
            if isinstance(cell.get("bytes"), bytes | Span):
                return {"audio": cell["bytes"]}, name
            if isinstance(cell.get("array"), list | np.ndarray):
                rate = cell.get("sampling_rate") or row.cells.get("sampling_rate")
                if not isinstance(rate, int) or rate <= 0:
                    raise RejectedError("bad_cell", "The audio has samples but no sampling_rate.")
                return {"audio": cell["array"], "sample_rate": rate}, name
            cell = cell.get("path")
        path = self._locator.audio(label(cell, "audio path"), row.file.parent)
        return {"audio": path}, id or self._locator.id_of(path)

    def _text(self, cells: dict[str, Any], roles: dict[str, str], row: Row) -> str:
        text = label(cells.get("text"), "text")
        if not text and "normali" in roles.get("text", "") and "text" not in self._named:
            text = label(row.cells.get("text") or row.cells.get("raw_text"), "text")
            self._source.notes["raw_text_used"] += bool(text)
        return text

    def _others(self, row: Row, roles: dict[str, str]) -> dict[str, Any]:
        arrays: dict[str, Any] = {}
        fields: dict[str, Any] = {}
        for key, value in row.cells.items():
            if key == roles.get("reference"):
                if isinstance(value, dict):
                    value = value.get("bytes") or value.get("path")
                if reference := value if isinstance(value, bytes) else label(value, "reference"):
                    fields["reference"] = reference
            elif key in roles.values() or not key or value is None:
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

    def _array(self, written: str, row: Row) -> Path:
        return self._locator.find(written, row.file.parent, "missing_array")

    def _with_reference(self, utterance: Utterance, row: Row) -> Iterator[Item]:
        """Puts an id in place of the row's reference. A clip that is no row becomes a record."""
        written = utterance.fields["reference"]
        clip = utterance.replace(text="", start=0.0, end=None, arrays={}, fields={}, notes=_ADDED)
        if isinstance(written, bytes):
            id = f"reference/{digest(written)[:16]}"
            if self._embedded_references.add(id):
                yield clip.replace(id=id, audio=written)
        elif not (id := self._reference_ids.get(clean_id(written), "")):
            try:
                path = self._locator.audio(written, row.file.parent)
            except RejectedError as error:
                yield Rejection(utterance.id, "missing_reference", row.where, error.message)
                return
            if not (id := self._reference_ids.get(path, "")):
                id = self._locator.id_of(path)
                if id in self._row_ids:  # Another file's row has it, under an id of its own.
                    id = f"reference/{id}{path.suffix.lower()}"
                self._extra_references.setdefault(id, clip.replace(id=id, audio=path))
        yield utterance.replace(fields={**utterance.fields, "reference": id})

    @functools.cached_property
    def _reference_ids(self) -> dict[str | Path, str]:
        """The ids of the rows that other rows refer to, by id and by file."""
        wanted: set[str | Path] = set()
        for row in self._again():
            cell = row.cells.get(self._roles(tuple(row.cells)).get("reference", ""))
            with contextlib.suppress(RejectedError):  # It is an id, or its row will be rejected.
                wanted.add(clean_id(label(cell, "reference")))
                wanted.add(self._locator.audio(label(cell, "reference"), row.file.parent))
        ids: dict[str | Path, str] = {}
        for _, item in self._items(self._again()):
            if isinstance(item, Utterance) and self._row_ids.add(item.id):
                whole = isinstance(item.audio, Path) and not item.start and item.end is None
                for key in wanted & {item.id, item.audio if whole else ""} - {""}:
                    ids.setdefault(key, item.id)
        return ids

    def _segmented_file(self, row: Row) -> str:
        """The row's audio path as it is written, if the row gives a start in it."""
        roles = self._roles(tuple(row.cells))
        path, start = (row.cells.get(roles.get(role, "")) for role in ("audio", "start"))
        starts = isinstance(start, str | float | int) and bool(start)
        return path if starts and isinstance(path, str) else ""

    @functools.cached_property
    def _segmented(self) -> IdSet:
        paths = IdSet()
        for path in filter(None, map(self._segmented_file, self._again())):
            paths.add(path)
        return paths

    def _files(self) -> Iterator[Path]:
        for row in self._again():
            roles = self._roles(tuple(row.cells))
            for role in roles.keys() & {"audio", "reference"}:
                cell = row.cells.get(roles[role])
                cell = cell.get("path") if isinstance(cell, dict) else cell
                with contextlib.suppress(RejectedError):  # A missing file needs no id.
                    yield self._locator.audio(label(cell, role), row.file.parent)

    def _again(self) -> Iterator[Row]:
        """Another pass over the rows, whose notes are not counted twice."""
        notes = Counter(self._source.notes)
        yield from (row for row in self._rows() if isinstance(row, Row))
        self._source.notes.clear()
        self._source.notes.update(notes)


_ADDED = ("reference_clip_added",)


def _segment(cells: dict[str, Any], row: Row) -> tuple[float | None, float | None]:
    start, end = seconds(cells.get("start"), "start"), seconds(cells.get("end"), "end")
    if start is not None and abs(start) > 1e9:
        raise RejectedError("segment_out_of_range", f"The segment starts at {start:g} s.")
    if start is not None and end is None:
        duration = seconds(row.cells.get("duration"), "duration")
        end = None if duration in (None, -1) else start + (duration or 0)
    return start, end


def _names_an_array(value: Any) -> bool:
    return isinstance(value, str) and value[-4:].lower() == ".npy"


def name_of(written: Any) -> str:
    """A name for audio that is not a file here: the last part of its path."""
    if not isinstance(written, str):
        return ""
    return clean_id(without_suffix(written.strip().replace("\\", "/").rpartition("/")[2]))
