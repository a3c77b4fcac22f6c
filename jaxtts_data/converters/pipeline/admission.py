"""The checks that need no decoding, or that need to see every row: types, files and ids."""

import math
import re
import stat
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from jaxtts_data.base.errors import InputError
from jaxtts_data.base.languages import as_stored, language_code
from jaxtts_data.converters.arrays import path_or_array
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.pipeline.settings import Settings
from jaxtts_data.converters.utterance import (
    Command,
    Item,
    RejectedError,
    Rejection,
    Span,
    Tracks,
    Utterance,
)
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.record import LABELS, check_name, piece_id
from jaxtts_data.storage.remote_path import as_path, version_of

# Rough sizes of 16-bit audio, which only decide where shards end.
_BYTES_PER_SECOND = 48_000
_EXPANSION = {".wav": 1, ".aif": 1, ".aiff": 1, ".sph": 1, ".flac": 2, ".opus": 16, ".ogg": 10}
_MAGIC_EXPANSION = {b"RIFF": 1, b"fLaC": 2}
_LOSSY_EXPANSION = 8


_PIECE = r"#\d{4,}$"


@dataclass(frozen=True)
class Admitted:
    """An item, about how many bytes it will store, and the sizes and versions of its files."""

    item: Item
    weight: int = 0
    stamps: tuple[int | str, ...] = ()


def admit(items: Iterable[Item], settings: Settings, base: Folder | None) -> Iterator[Admitted]:
    """Yields one entry for each item. `base` is the corpus that is appended to."""
    ids = _UniqueIds(base, cutting=settings.piece_seconds is not None)
    languages = base.index.distinct("language").values.to_pylist() if base else []
    defaults = {name: getattr(settings, name) for name in ("language", "speaker", "split")}
    defaults = {name: value for name, value in defaults.items() if value}
    for number, item in enumerate(items, 1):
        if isinstance(item, Rejection):
            yield Admitted(item)
            continue
        if not isinstance(item, Utterance):
            raise InputError(
                f"Item {number} is a {type(item).__name__}. "
                "Pass each as jaxtts_data.converters.Utterance(id, text=..., audio=...)."
            )
        where = item.where or f"item {number}"
        if overruled := [n for n, value in defaults.items() if _label(item, n) not in (value, "")]:
            item = item.replace(notes=(*item.notes, *(f"kept_own_{name}" for name in overruled)))
        try:
            item = normalised(item, where=where, **defaults)
            if base and item.language not in languages:
                item = item.replace(language=as_stored(item.language, languages))
            entry = _measured(item)
            ids.take(item.id, may_be_cut=bool(item.prepare) or not (item.text or item.arrays))
        except RejectedError as error:
            entry = Admitted(error.at(str(item.id), where))
        yield entry


def normalised(utterance: Utterance, **defaults: str) -> Utterance:
    """A copy with plain types, absolute paths, and arrays that the caller can no longer change.

    Raises:
        RejectedError: if this row is bad.
        InputError: if the program that made it is, and so every row would be.
    """
    values = dict(vars(utterance))
    for name in (*LABELS, "where"):
        values[name] = _label(utterance, name) or defaults.get(name, "")
    if not values["id"].strip():
        raise RejectedError("blank_id", "The id is blank.")
    for name in (*utterance.arrays, *utterance.fields):
        check_name(name)
    values["arrays"] = {name: path_or_array(value) for name, value in utterance.arrays.items()}
    values["fields"] = {name: _plain(value) for name, value in utterance.fields.items()}
    values["files"] = tuple(as_path(file).absolute() for file in utterance.files)
    if utterance.channels is not None:
        values["channels"] = tuple(utterance.channels)
    if isinstance(utterance.audio, bytearray | memoryview):
        values["audio"] = bytes(utterance.audio)
    elif not isinstance(utterance.audio, bytes | Span | Command | Tracks | None):
        values["audio"] = path_or_array(utterance.audio)
    if isinstance(values["audio"], np.ndarray):
        if not utterance.sample_rate or utterance.sample_rate != int(utterance.sample_rate):
            raise InputError(
                f"{values['id']!r}: audio that is an array needs Utterance(sample_rate=...), "
                f"a whole number of Hz, but it is {utterance.sample_rate!r}."
            )
        values["sample_rate"] = int(utterance.sample_rate)
    values["start"], values["end"] = _times(utterance)
    return Utterance(**values)


def _label(utterance: Utterance, name: str) -> str:
    value = getattr(utterance, name)
    if isinstance(value, str | int | np.integer):
        if name == "language":
            return language_code(str(value))
        # One speaker must not become two for the way that an accent was composed.
        return unicodedata.normalize("NFC", str(value)) if name == "speaker" else str(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):  # As pandas has it.
        return ""
    raise InputError(f"{utterance.id!r}: {name} must be a str, not {type(value).__name__}.")


def _times(utterance: Utterance) -> tuple[float, float | None]:
    start = float(utterance.start or 0)
    end = None if utterance.end is None or utterance.end == -1 else float(utterance.end)
    if not 0 <= start < 1e9 or not (end is None or abs(end) < 1e9):
        raise RejectedError("segment_out_of_range", f"The segment runs from {start} to {end} s.")
    if end is not None and end <= start:
        raise RejectedError("empty_segment", f"The segment runs from {start:g} to {end:g} s.")
    return start, end


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    return [_plain(part) for part in value] if isinstance(value, list | tuple) else value


def _measured(utterance: Utterance) -> Admitted:
    stamps: list[int | str] = []

    def size(path: Any, reason: str) -> int:
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise RejectedError(reason, f"{path} does not exist.") from None
        if not stat.S_ISREG(status.st_mode):
            raise RejectedError(reason, f"{path} is not a file.")
        stamps.extend((status.st_size, version_of(status)))
        return int(status.st_size)

    def audio_weight(audio: Any) -> int:
        if isinstance(audio, Path):
            expansion = _EXPANSION.get(audio.suffix.lower(), _LOSSY_EXPANSION)
            return size(audio, "missing_audio") * expansion
        if isinstance(audio, Span):
            size(audio.path, "missing_audio")
            return audio.size * _EXPANSION.get(Path(audio.name or "a.wav").suffix, _LOSSY_EXPANSION)
        if isinstance(audio, bytes):
            return len(audio) * _MAGIC_EXPANSION.get(audio[:4], _LOSSY_EXPANSION)
        if isinstance(audio, Tracks):
            return max(audio_weight(part) for part, _ in audio.parts)
        if isinstance(audio, Command):
            return 10 * _BYTES_PER_SECOND
        return 0 if audio is None else int(audio.nbytes)

    weight = audio_weight(utterance.audio)
    if utterance.end is not None and not isinstance(utterance.audio, bytes | np.ndarray):
        weight = min(weight, int((utterance.end - utterance.start) * _BYTES_PER_SECOND))
    for value in utterance.arrays.values():
        weight += value.nbytes if isinstance(value, np.ndarray) else size(value, "missing_array")
    weight += sum(size(file, "missing_file") for file in utterance.files)
    return Admitted(utterance, weight + len(utterance.text), tuple(stamps))


class _UniqueIds:
    """The ids that are taken, by the corpus that is appended to or by earlier rows.

    Whether a recording is cut into `id#0000`, `id#0001` and so on is known only once it has been
    decoded. So one that may be cut takes all such ids.
    """

    def __init__(self, base: Folder | None, cutting: bool) -> None:
        self._cutting = cutting
        self._stored = IdSet(base.index.column(columns.ID_HASH).to_numpy() if base else None)
        self._seen, self._may_be_cut, self._have_pieces = IdSet(), IdSet(), IdSet()
        for section in base.index.sections(["id"]) if base and cutting else ():
            pieces = section["id"].filter(pc.match_substring_regex(section["id"], _PIECE))
            for id in pc.replace_substring_regex(pieces, _PIECE, "").unique().to_pylist():
                self._have_pieces.add(id)

    def take(self, id: str, may_be_cut: bool) -> None:
        """Raises `RejectedError` if the id, or one that its pieces would get, is taken."""
        if id in self._stored or (self._cutting and piece_id(id, 0) in self._stored):
            raise RejectedError("duplicate_id", f"The corpus already has {id!r}.")
        whole = re.sub(_PIECE, "", id) if self._cutting else id
        if whole != id and whole in self._may_be_cut:
            raise RejectedError("duplicate_id", f"A piece of {whole!r} may get {id!r}. Rename one.")
        if self._cutting and may_be_cut and id in self._have_pieces:
            message = f"Its pieces would get ids such as {piece_id(id, 0)!r}, and one is taken."
            raise RejectedError("duplicate_id", f"{message} Rename one.")
        if not self._seen.add(id):
            raise RejectedError("duplicate_id", f"An earlier row has the id {id!r}.")
        if self._cutting and may_be_cut:
            self._may_be_cut.add(id)
        if whole != id:
            self._have_pieces.add(whole)
