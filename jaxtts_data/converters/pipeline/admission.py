"""The checks that need no decoding, or that need to see every row: types, files and ids."""

import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from jaxtts_data.base.errors import InputError
from jaxtts_data.base.languages import as_stored
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.pipeline.normalisation import label_of, normalised
from jaxtts_data.converters.pipeline.settings import Settings
from jaxtts_data.converters.pipeline.tasks import Admitted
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
from jaxtts_data.corpus.record import piece_id
from jaxtts_data.storage.remote_path import version_of

# Rough sizes of 16-bit audio, which only decide where shards end.
_BYTES_PER_SECOND = 48_000
_EXPANSION = {".wav": 1, ".aif": 1, ".aiff": 1, ".sph": 1, ".flac": 2, ".opus": 16, ".ogg": 10}
_MAGIC_EXPANSION = {b"RIFF": 1, b"fLaC": 2}
_LOSSY_EXPANSION = 8


_PIECE = r"#\d{4,}$"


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
        if overruled := [n for n in defaults if label_of(item, n) not in (defaults[n], "")]:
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
