"""The record codec: one utterance to bytes, and back."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from jaxtts_data.base.audio import Array, LongAudio, to_float, to_pcm16
from jaxtts_data.base.digest import dtype_name
from jaxtts_data.base.errors import InputError
from jaxtts_data.corpus import flac

# Named arrays and strings as one safetensors blob. The safetensors package copies every array that
# it loads, and orders metadata at random. Reading must not copy and writing must be reproducible,
# so the few lines of the format are written here.

DTYPES = {
    "BOOL": np.dtype("bool"),
    **{f"U{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"I{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_CODES = {dtype.name: code for code, dtype in DTYPES.items()}
_parse = json.JSONDecoder().raw_decode


def storable(dtype: np.dtype[np.generic]) -> bool:
    return dtype_name(dtype) in _CODES


def pack(arrays: Mapping[str, Array], strings: Mapping[str, str]) -> bytes:
    header: dict[str, object] = {"__metadata__": dict(strings)}
    chunks, offset = [], 0
    # Widest first keeps every array aligned without gaps, which the format forbids.
    for name, array in sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])):
        code = _CODES[dtype_name(array.dtype)]
        chunks.append(np.ascontiguousarray(array, DTYPES[code]).data)
        span = [offset, offset + array.nbytes]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": span}
        offset += array.nbytes
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *chunks])


def read_header(blob: bytes | memoryview) -> tuple[dict[str, Any], int]:
    """The JSON at the start of a blob, and where the arrays' bytes start."""
    start = 8 + int.from_bytes(blob[:8], "little")
    return _parse(str(blob[8:start], "utf-8"))[0], start


def unpack(blob: bytes | memoryview) -> tuple[dict[str, Array], dict[str, str]]:
    """Returns read-only views of the arrays, and the strings.

    Raises:
        ValueError, KeyError: if the bytes are not such a blob.
    """
    header, start = read_header(blob)
    strings = header.pop("__metadata__")
    arrays = {}
    for name, entry in header.items():
        shape, offset = entry["shape"], start + entry["data_offsets"][0]
        array = np.frombuffer(blob, DTYPES[entry["dtype"]], math.prod(shape), offset)
        arrays[name] = array.reshape(shape)
    return arrays, strings


Codec = Literal["pcm16", "flac", "float32"]
CODECS: tuple[Codec, ...] = get_args(Codec)

LABELS = ("id", "text", "speaker", "language", "split")
RESERVED_NAMES = frozenset(
    {*LABELS, "audio", "sample_rate", "num_samples", "duration"}
    | {"speaker_id", "language_id", "codec", "fields", "row_flags"}
)
# No entry holds more. A damaged header that claims otherwise must not exhaust the memory.
_MOST_ENTRY_SAMPLES = 30_000_000


@dataclass(frozen=True)
class Record:
    """One decoded utterance, ready to store. A label that is not known is the empty string.

    Attributes:
        audio: Mono samples of shape `(n,)`, int16 or float in [-1, 1]; or None. `LongAudio`
            must be checked already, and of the dtype that the codec stores.
        arrays: Further numeric arrays, by name.
        fields: Further JSON values, by name. Each becomes a column of the index.
    """

    id: str
    text: str = ""
    speaker: str = ""
    language: str = ""
    split: str = ""
    audio: Array | LongAudio | None = None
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
        if isinstance(self.audio, np.ndarray):
            _check_audio(where, self.audio, self.sample_rate)
        for name in (*self.arrays, *self.fields):
            check_name(name)
        if both := self.arrays.keys() & self.fields.keys():
            raise InputError(f"{where}: {min(both)!r} names both an array and a field. Rename one.")
        for name, array in self.arrays.items():
            if not storable(array.dtype):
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


def stored_arrays(record: Record, codec: Codec) -> dict[str, Any]:
    """The record's arrays as they will be read back."""
    arrays: dict[str, Array | LongAudio] = dict(record.arrays)
    if isinstance(record.audio, np.ndarray):
        arrays["audio"] = to_float(record.audio) if codec == "float32" else to_pcm16(record.audio)
    elif record.audio is not None:
        arrays["audio"] = record.audio
    return arrays


def encode(record: Record, arrays: Mapping[str, Any], codec: Codec) -> Iterator[bytes]:
    """A record's entries in a shard, given its `stored_arrays`.

    That is one entry, unless its audio is `LongAudio`. Then the first entry has the first part of
    that, and each further part has an entry with the record's `id` and the `part`'s number.
    """
    strings, audio = record.labels, arrays.get("audio")
    about = {} if audio is None else {"sample_rate": str(record.sample_rate), "codec": codec}
    strings |= about
    if record.fields:
        strings["fields"] = json.dumps(dict(record.fields), ensure_ascii=False, sort_keys=True)
    if audio is None:
        yield pack(arrays, strings)
        return
    for number, samples in enumerate(audio.parts() if isinstance(audio, LongAudio) else [audio]):
        if codec == "flac":
            samples = np.frombuffer(flac.encode(samples, record.sample_rate), np.uint8)
        if number:
            yield pack({"audio": samples}, {"id": record.id, "part": str(number), **about})
        else:
            yield pack({**arrays, "audio": samples}, strings)


def decode_labels(strings: dict[str, str]) -> dict[str, Any]:
    """A record's labels, fields and sample rate, from the metadata of its blob."""
    record: dict[str, Any] = {name: value for name, value in strings.items() if name != "codec"}
    if "fields" in record:
        record.update(json.loads(record.pop("fields")))
    if "sample_rate" in record:
        record["sample_rate"] = int(record["sample_rate"])
    return record


def decode(entry: bytes | memoryview) -> dict[str, Any]:
    """A record of one entry: its labels and fields, and read-only views of its arrays.

    Audio is int16 unless it was stored as float32.

    Raises:
        ValueError, KeyError, DamageError: if the bytes are not a record.
    """
    arrays, strings = unpack(entry)
    if strings.get("codec") == "flac" and "audio" in arrays:
        stream = arrays["audio"].data
        arrays["audio"] = flac.decode(stream, min(flac.length(stream), _MOST_ENTRY_SAMPLES))
    return decode_labels(strings) | arrays
