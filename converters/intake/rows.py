"""Rows with named cells to utterances: the part that every kind of manifest shares."""

import contextlib
import dataclasses
import datetime
import decimal
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxtts_data.errors import InputError
from jaxtts_data.wording import some_of

from ..options import flag, option
from ..source import Source, split_of
from ..utterance import Item, RejectedError, Rejection, Span, Utterance, transcribed
from .axes import Pattern, check_axes, usual_pattern
from .cells import label, seconds
from .names import ROLES, column_key, field_name
from .paths import Locator, clean_id
from .tables import Row

NONE = "none"
Rows = Callable[[], Iterable[Row | Rejection]]
_SAMPLE_ROWS = 32


@dataclass(frozen=True)
class Columns:
    """Which column plays which role. By default the usual names are tried."""

    audio_column: str | None = option(None, "The column of audio, or 'none'.")
    text_column: str | None = option(None, "The column of text, or 'none'.")
    speaker_column: str | None = option(None, "The column of speakers.")
    language_column: str | None = option(None, "The column of languages.")
    split_column: str | None = option(None, "The column of splits.")
    id_column: str | None = option(None, "The column of ids, or 'none' to make them from paths.")
    reference_column: str | None = option(None, "The column of reference clips: paths or ids.")
    start_column: str | None = option(None, "The column of segments' starts, in seconds.")
    end_column: str | None = option(None, "The column of segments' ends, in seconds.")

    @property
    def named(self) -> dict[str, str]:
        """The keys that the user gave, by role."""
        given = {role: getattr(self, f"{role}_column") for role in ROLES}
        return {role: column_key(name) for role, name in given.items() if name}

    def unless_named(self, **keys: str) -> "Columns":
        """With a format's own choices, by role, where the user made none."""
        own = {f"{role}_column": key for role, key in keys.items() if role not in self.named}
        return dataclasses.replace(self, **own)

    def roles(self, keys: Iterable[str]) -> dict[str, str]:
        """The key for each role that one of `keys` can play."""
        free = set(keys) - set(self.named.values())
        usual = {role: next((k for k in ROLES[role] if k in free), NONE) for role in ROLES}
        return {role: key for role, key in (usual | self.named).items() if key != NONE}

    def fit(self, keys: Iterable[str]) -> bool:
        """Whether rows with these keys have what the user named, and audio and text."""
        return self.lacking(keys) is None

    def lacking(self, keys: Iterable[str]) -> str | None:
        keys = set(keys)
        roles = self.roles(keys)
        needed = (role for role in ("audio", "text", *self.named) if self.named.get(role) != NONE)
        return next((role for role in needed if roles.get(role) not in keys), None)


class RowReader:
    """Turns rows into utterances. Other columns become fields, or arrays if they name `.npy` files.

    Args:
        rows: Yields the rows. It is called again if there are reference clips to resolve.
        bases: Where relative paths start, after the manifest's own folder.
        split: Gives the split for the rows of a file that have none.
    """

    def __init__(
        self,
        source: Source,
        rows: Rows,
        columns: Columns,
        *,
        bases: Sequence[Path] = (),
        split: Callable[[Path], str] = split_of,
    ) -> None:
        self._source, self._rows, self._columns = source, rows, columns
        self._locator = Locator(source, (*bases, source.folder, source.folder.parent), self._files)
        self._roles = functools.lru_cache(256)(columns.roles)
        self._split = functools.lru_cache(256)(split)
        self._extra_references: dict[str, Utterance] = {}

    def __iter__(self) -> Iterator[Item]:
        rows = iter(self._rows())
        sample = list(itertools.islice(rows, _SAMPLE_ROWS))
        prepare = self._inspect([row for row in sample if isinstance(row, Row)])
        for row in itertools.chain(sample, rows):
            item = row if isinstance(row, Rejection) else self._item(row)
            if isinstance(item, Utterance) and "reference" in item.fields:
                item = self._with_reference(item, row)  # type: ignore[arg-type]
            if isinstance(item, Utterance) and prepare:
                item = item.replace(prepare=prepare)
            yield item
        yield from self._extra_references.values()
        self._locator.count_unused()

    def _inspect(self, sample: list[Row]) -> Callable[[Utterance], Utterance] | None:
        """Checks the columns. Returns a check of the arrays' axes, if there are arrays."""
        keys = dict.fromkeys(key for row in sample for key in row.cells)
        if sample and (role := self._columns.lacking(keys)):
            name = self._columns.named.get(role)
            raise InputError(
                f"{self._source.name(sample[0].file)} has no column "
                f"{repr(name) if name else 'for the ' + role}. It has {some_of(keys, 30)}. "
                f"Name the right one with {flag(role + '_column')}, or pass 'none' to it."
            )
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

    def _item(self, row: Row) -> Item:
        roles = self._roles(tuple(row.cells))
        cells = {role: row.cells.get(key) for role, key in roles.items()}
        id = ""
        try:
            id = clean_id(label(cells.get("id"), "id"))
            if "id" in cells and not id and "audio" not in cells:
                raise RejectedError("blank_id", "The id is blank.")
            values, name = self._audio(cells, row, id)
            if not isinstance(values["audio"], Path) and "start" not in self._columns.named:
                # Beside embedded audio, times tell where a clip was cut from.
                roles = {role: key for role, key in roles.items() if role not in ("start", "end")}
                cells = {role: cells[role] for role in roles}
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
            return error.at(id or _written_id(cells.get("audio")), row.where)
        return utterance if self._columns.named.get("text") == NONE else transcribed(utterance)

    def _audio(self, cells: dict[str, Any], row: Row, id: str) -> tuple[dict[str, Any], str]:
        """The utterance's audio arguments, and an id for it."""
        cell = cells.get("audio")
        place = row.where.replace(", ", "/").replace(" ", "_")
        if self._columns.named.get("audio") == NONE:
            return {"audio": None}, place
        if isinstance(cell, bytes | Span):
            return {"audio": cell}, place
        if isinstance(cell, dict):
            name = _written_id(cell.get("path")) or place
            if cell.get("bytes") is not None:
                return {"audio": cell["bytes"]}, name
            if cell.get("array") is not None:
                rate = cell.get("sampling_rate") or row.cells.get("sampling_rate")
                if not isinstance(rate, int) or rate <= 0:
                    raise RejectedError("bad_cell", "The audio has samples but no sampling_rate.")
                return {"audio": cell["array"], "sample_rate": rate}, name
            cell = cell.get("path")
        path = self._locator.audio(label(cell, "audio path"), row.file.parent)
        return {"audio": path}, id or self._locator.id_of(path)

    def _text(self, cells: dict[str, Any], roles: dict[str, str], row: Row) -> str:
        text = label(cells.get("text"), "text")
        if not text and "normali" in roles.get("text", "") and "text" not in self._columns.named:
            text = label(row.cells.get("text") or row.cells.get("raw_text"), "text")
            self._source.notes["raw_text_used"] += bool(text)
        return text

    def _others(self, row: Row, roles: dict[str, str]) -> dict[str, Any]:
        arrays: dict[str, Any] = {}
        fields: dict[str, Any] = {}
        for key, value in row.cells.items():
            if key == roles.get("reference"):
                if reference := label(value, "reference"):
                    fields["reference"] = reference
            elif key in roles.values() or not key or value is None:
                continue
            elif isinstance(value, np.ndarray):
                arrays[field_name(key)] = value
            elif _names_an_array(value):
                arrays[field_name(key)] = self._array(value, row)
            elif isinstance(value, datetime.date | datetime.time | decimal.Decimal):
                fields[field_name(key)] = str(value)
            elif value != "":
                fields[field_name(key)] = value
        return {"arrays": arrays, "fields": fields}

    def _array(self, written: str, row: Row) -> Path:
        return self._locator.find(written, row.file.parent, "missing_array")

    def _with_reference(self, utterance: Utterance, row: Row) -> Item:
        written = utterance.fields["reference"]
        id = self._reference_ids.get(clean_id(written))
        if id is None:
            try:
                path = self._locator.audio(written, row.file.parent)
            except RejectedError as error:
                return Rejection(utterance.id, "missing_reference", row.where, error.message)
            id = self._reference_ids.get(path)
            if id is None:
                id = self._locator.id_of(path)
                labels = {n: getattr(utterance, n) for n in ("speaker", "language", "split")}
                self._extra_references.setdefault(
                    id, Utterance(id, audio=path, where=row.where, notes=_REFERENCE, **labels)
                )
        return utterance.replace(fields={**utterance.fields, "reference": id})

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
        for item in map(self._item, self._again()):
            if isinstance(item, Utterance):
                whole = isinstance(item.audio, Path) and not item.start and item.end is None
                for key in wanted & {item.id, item.audio if whole else ""} - {""}:
                    ids.setdefault(key, item.id)
        return ids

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


_REFERENCE = ("reference_clip_added",)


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


def _written_id(written: Any) -> str:
    """A name for audio that is not a file here: the last part of its path."""
    if not isinstance(written, str):
        return ""
    name = written.strip().replace("\\", "/").rpartition("/")[2]
    return clean_id(name.rpartition(".")[0] or name)
