"""What people call their columns, and which column plays which role."""

import dataclasses
import functools
import math
import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.converters.options import option
from jaxtts_data.converters.source import Source
from jaxtts_data.corpus.record import RESERVED_NAMES

NONE = "none"
# For each role, the names that are tried, in order.
ROLES = {
    "audio": (
        *("audio", "audio_file", "audio_filepath", "audio_path", "audio_filename", "file_name"),
        *("wav", "wav_path", "wav_file", "wav_filename", "path", "filepath", "file_path"),
        *("filename", "file", "audio_file_name", "audio_file_path", "file_names"),
    ),
    "text": (
        *("normalized_text", "text_normalized", "normalised_text", "normalized_transcription"),
        *("text", "sentence", "transcript", "transcription", "txt", "raw_text"),
    ),
    "speaker": ("speaker", "speaker_name", "speaker_id", "client_id", "spk", "spk_id"),
    "language": ("language", "lang", "locale", "language_id"),
    "split": ("split",),
    "id": ("id", "utt_id", "utterance_id", "uid", "segment_id"),
    "reference": ("reference", "reference_path", "reference_audio", "reference_file", "ref_audio"),
    "start": ("offset", "start", "start_time"),
    "end": ("end", "end_time"),
    "duration": ("duration",),
}
KNOWN = frozenset[str]().union(*ROLES.values())
_WITHOUT_UNDERSCORES = {name.replace("_", ""): name for name in sorted(KNOWN, reverse=True)}


@dataclass(frozen=True)
class Entry:
    """One entry of a manifest: a line of a table, a JSON object, or a record of a Parquet file.

    Attributes:
        cells: Its values, by `column_key`.
        where: Its place for messages, such as "metadata.csv, line 212".
    """

    cells: dict[str, Any]
    file: Path
    where: str


class SameNameError(InputError):
    """Two columns differ at most in letter case and punctuation."""

    def __init__(self, where: str, first: str, second: str) -> None:
        super().__init__(where, first, second)

    def __str__(self) -> str:
        where, first, second = self.args
        odd = first if second == column_key(second) else second
        return (
            f"{where} has the columns {first!r} and {second!r}. Rename one, or leave one out, as "
            f"in --skip-column {shlex.quote(odd)}."
        )


@functools.lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """The form in which names are compared: "Audio File", "audioFile" and "audio-file" agree."""
    name = unicodedata.normalize("NFC", name).lstrip("#\ufeff")
    key = re.sub(r"[\s._-]+", "_", name.lower()).strip("_")
    return key if key in KNOWN else _WITHOUT_UNDERSCORES.get(key.replace("_", ""), key)


def column_keys(names: Sequence[str], source: Source, where: str) -> tuple[str, ...]:
    """The key of each column, or "" for one that is left out.

    Raises:
        SameNameError: if two have one key, so that one would replace the other.
    """
    keys = _keys(tuple(names), source.intake.skip_column)
    if len(set(keys)) < len(keys) and not source.lenient:
        for place, key in enumerate(keys):
            if key and key in keys[:place]:
                raise SameNameError(where, names[keys.index(key)], names[place])
    return keys


def by_key(cells: Mapping[str, Any], source: Source, where: str) -> dict[str, Any]:
    """Cells under their `column_keys`."""
    keyed = dict(zip(column_keys(tuple(cells), source, where), cells.values(), strict=True))
    keyed.pop("", None)
    return keyed


@functools.lru_cache(maxsize=256)
def _keys(names: tuple[str, ...], skipped: tuple[str, ...]) -> tuple[str, ...]:
    last = {name: place for place, name in enumerate(names)}
    places = {last.get(name) for name in skipped}
    return tuple("" if place in places else column_key(name) for place, name in enumerate(names))


def field_name(key: str) -> str:
    """The name under which an extra column is stored."""
    if key == "text":
        return "raw_text"
    return f"source_{key}" if key in RESERVED_NAMES or key == "reference" else key


@dataclass(frozen=True)
class Columns:
    """The options that name columns. For a role that has none, `ROLES` is tried."""

    audio_column: str | None = option(None, "The column of audio, or 'none'.")
    text_column: str | None = option(None, "The column of text, or 'none'.")
    speaker_column: str | None = option(None, "The column of speakers.")
    language_column: str | None = option(None, "The column of languages.")
    split_column: str | None = option(None, "The column of splits.")
    id_column: str | None = option(None, "The column of ids, or 'none' to make them from paths.")
    reference_column: str | None = option(None, "The column of reference clips: paths or ids.")
    start_column: str | None = option(None, "The column of segments' starts, or 'none'.")
    end_column: str | None = option(None, "The column of segments' ends, or 'none'.")
    duration_column: str | None = option(None, "The column of segments' lengths, in place of ends.")
    time_rate: float | None = option(
        None, "How many units of those columns make a second: 1000 for ms, or the sample rate."
    )

    def __post_init__(self) -> None:
        if self.time_rate is not None and not 0 < self.time_rate < math.inf:
            raise OptionError(f"--time-rate must be above 0, not {self.time_rate}.")

    @property
    def named(self) -> dict[str, str]:
        """The keys that the user gave, by role."""
        given = {role: getattr(self, f"{role}_column") for role in ROLES}
        return {role: column_key(name) for role, name in given.items() if name}

    def unless_named(self, **keys: str) -> "Columns":
        """A copy with a format's defaults, such as `audio="wav"`. The user's choices win."""
        own: dict[str, Any] = {
            f"{role}_column": key for role, key in keys.items() if role not in self.named
        }
        return dataclasses.replace(self, **own)

    def roles(self, keys: Iterable[str]) -> dict[str, str]:
        """The key for each role that one of `keys` can play."""
        free = set(keys) - set(self.named.values())
        usual = {role: next((k for k in ROLES[role] if k in free), NONE) for role in ROLES}
        return {role: key for role, key in (usual | self.named).items() if key != NONE}

    def lacking(self, keys: Iterable[str]) -> str | None:
        """The first role that is needed and that none of `keys` can play, or None."""
        keys = set(keys)
        roles = self.roles(keys)
        needed = (role for role in ("audio", "text", *self.named) if self.named.get(role) != NONE)
        return next((role for role in needed if roles.get(role) not in keys), None)
