"""Which column of a manifest plays which role."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from jaxtts_data.converters.options import option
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
}
KNOWN = frozenset({"duration"}.union(*ROLES.values()))
_WITHOUT_UNDERSCORES = {name.replace("_", ""): name for name in sorted(KNOWN, reverse=True)}


@functools.lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """The form in which names are compared: "Audio File", "audioFile" and "audio-file" agree."""
    name = unicodedata.normalize("NFC", name).lstrip("#\ufeff")
    key = re.sub(r"[\s._-]+", "_", name.lower()).strip("_")
    return key if key in KNOWN else _WITHOUT_UNDERSCORES.get(key.replace("_", ""), key)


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
    start_column: str | None = option(None, "The column of segments' starts, in seconds.")
    end_column: str | None = option(None, "The column of segments' ends, in seconds.")

    @property
    def named(self) -> dict[str, str]:
        """The keys that the user gave, by role."""
        given = {role: getattr(self, f"{role}_column") for role in ROLES}
        return {role: column_key(name) for role, name in given.items() if name}

    def unless_named(self, **keys: str) -> "Columns":
        """A copy with a format's defaults, such as `audio="wav"`. The user's choices win."""
        own = {f"{role}_column": key for role, key in keys.items() if role not in self.named}
        return dataclasses.replace(self, **own)

    def roles(self, keys: Iterable[str]) -> dict[str, str]:
        """The key for each role that one of `keys` can play."""
        free = set(keys) - set(self.named.values())
        usual = {role: next((k for k in ROLES[role] if k in free), NONE) for role in ROLES}
        return {role: key for role, key in (usual | self.named).items() if key != NONE}

    def fit(self, keys: Iterable[str]) -> bool:
        """Whether entries with these keys have what the user named, and audio and text."""
        return self.lacking(keys) is None

    def lacking(self, keys: Iterable[str]) -> str | None:
        """The first role that is needed and that none of `keys` can play, or None."""
        keys = set(keys)
        roles = self.roles(keys)
        needed = (role for role in ("audio", "text", *self.named) if self.named.get(role) != NONE)
        return next((role for role in needed if roles.get(role) not in keys), None)
