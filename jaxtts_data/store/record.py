"""The record codec: one utterance to bytes, and back."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from jaxtts_data.base.audio import Array, to_float, to_pcm16
from jaxtts_data.base.errors import InputError
from jaxtts_data.base.soundfiles import decode_pcm16, encode_audio
from jaxtts_data.store import blob

Codec = Literal["pcm16", "flac", "float32"]
CODECS: tuple[Codec, ...] = get_args(Codec)

LABELS = ("id", "text", "speaker", "language", "split")
RESERVED_NAMES = frozenset(
    {*LABELS, "audio", "sample_rate", "num_samples", "duration"}
    | {"speaker_id", "language_id", "codec", "fields", "row_flags"}
)
# The stream's own rate is never read: the record's holds, so any rate can be stored as FLAC.
_FLAC_FALLBACK_RATE = 48_000
_FLAC_MAX_RATE = 65_535


@dataclass(frozen=True)
class Record:
    """One decoded utterance, ready to store. A label that is not known is the empty string.

    Attributes:
        audio: Mono samples of shape `(n,)`, int16 or float in [-1, 1]; or None.
        arrays: Further numeric arrays, by name.
        fields: Further JSON values, by name. Each becomes a column of the index.
    """

    id: str
    text: str = ""
    speaker: str = ""
    language: str = ""
    split: str = ""
    audio: Array | None = None
    sample_rate: int = 0
    arrays: Mapping[str, Array] = field(default_factory=dict)
    fields: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        where = f"Record {self.id!r}"
        for label in LABELS:
            if not isinstance(getattr(self, label), str):
                raise InputError(f"{where}: {label} must be a str, not {getattr(self, label)!r}.")
        if not self.id:
            raise InputError("A record's id must not be empty.")
        if self.audio is not None:
            _check_audio(where, self.audio, self.sample_rate)
        for name in (*self.arrays, *self.fields):
            check_name(name)
        if both := self.arrays.keys() & self.fields.keys():
            raise InputError(f"{where}: {min(both)!r} names both an array and a field. Rename one.")
        for name, array in self.arrays.items():
            if not blob.storable(array.dtype):
                raise InputError(
                    f"{where}: the array {name!r} has dtype {array.dtype}. "
                    "Arrays must hold booleans, integers, or floats of 16 to 64 bits."
                )
        try:
            json.dumps([self.labels, dict(self.fields)], ensure_ascii=False).encode()
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{where}: labels and fields must be valid Unicode and plain JSON values ({error})."
            ) from error

    @property
    def labels(self) -> dict[str, str]:
        return {label: getattr(self, label) for label in LABELS}


def piece_id(id_: str, number: int) -> str:
    """The id of one piece of a recording that conversion cut up."""
    return f"{id_}#{number:04d}"


def check_name(name: str) -> None:
    """Refuses a name for an array or a field that would collide with a column of the index."""
    if not name or name in RESERVED_NAMES or name.startswith("_") or "." in name:
        raise InputError(
            f"{name!r} cannot name an array or a field. A name must not be empty, start with '_', "
            f"contain '.', or be one of: {', '.join(sorted(RESERVED_NAMES))}."
        )


def _check_audio(where: str, audio: Array, sample_rate: int) -> None:
    if audio.ndim != 1 or not audio.size:
        raise InputError(f"{where}: audio must be mono and not empty, but has shape {audio.shape}.")
    if audio.dtype != np.int16 and audio.dtype.kind != "f":
        raise InputError(f"{where}: audio must be int16 or float, not {audio.dtype}.")
    if audio.dtype.kind == "f" and not np.isfinite(audio).all():
        raise InputError(f"{where}: the audio holds NaN or infinity.")
    if not isinstance(sample_rate, int) or not 0 < sample_rate < 2**31:
        raise InputError(f"{where}: audio needs a sample_rate in Hz, not {sample_rate!r}.")


def stored_arrays(record: Record, codec: Codec) -> dict[str, Array]:
    """The record's arrays as `decode` will return them."""
    arrays = dict(record.arrays)
    if record.audio is not None:
        arrays["audio"] = to_float(record.audio) if codec == "float32" else to_pcm16(record.audio)
    return arrays


def encode(record: Record, arrays: Mapping[str, Array], codec: Codec) -> bytes:
    """Encodes a record, given its `stored_arrays`."""
    strings = record.labels
    if "audio" in arrays:
        strings |= {"sample_rate": str(record.sample_rate), "codec": codec}
        if codec == "flac":
            rate = record.sample_rate
            stream_rate = rate if rate <= _FLAC_MAX_RATE else _FLAC_FALLBACK_RATE
            flac = encode_audio(arrays["audio"], stream_rate, "FLAC", "PCM_16")
            arrays = {**arrays, "audio": np.frombuffer(flac, np.uint8)}
    if record.fields:
        strings["fields"] = json.dumps(dict(record.fields), ensure_ascii=False, sort_keys=True)
    return blob.pack(arrays, strings)


def decode(data: bytes, names: Collection[str] | None = None) -> dict[str, Any]:
    """Returns the labels, the fields, and read-only views of the arrays (all, or `names`).

    Audio is int16 unless it was stored as float32.

    Raises:
        ValueError, KeyError, RuntimeError: if the bytes are not a record.
    """
    arrays, strings = blob.unpack(data, names)
    record: dict[str, Any] = strings
    if "fields" in record:
        record.update(json.loads(record.pop("fields")))
    if "sample_rate" in record:
        record["sample_rate"] = int(record["sample_rate"])
    if record.pop("codec", None) == "flac" and "audio" in arrays:
        arrays["audio"] = decode_pcm16(arrays["audio"].data)
    record.update(arrays)
    return record
