"""What people call their columns and their audio files."""

import functools
import re
import unicodedata

from jaxtts_data.corpus.record import RESERVED_NAMES

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".opus", ".ogg", ".m4a", ".aac", ".m4b", ".mp4", ".wma"),
    *(".webm", ".mka", ".oga", ".aif", ".aiff", ".aifc", ".sph", ".au", ".caf", ".w64", ".amr"),
)

AUDIO_FOLDERS = ("wavs", "wav", "clips", "audio")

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


def is_audio_name(text: str) -> bool:
    return text.lower().endswith(AUDIO_SUFFIXES)


def without_suffix(name: str) -> str:
    """Drops only an audio extension: "take.2.wav" gives "take.2", and "take.2" stays."""
    return name.rpartition(".")[0] if is_audio_name(name) else name
