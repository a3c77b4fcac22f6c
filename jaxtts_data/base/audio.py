"""Audio in memory: int16 samples, float32 samples in [-1, 1], and the bytes of a sound file."""

import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
import soundfile
import soxr

Array = npt.NDArray[Any]
_Count = TypeVar("_Count", int, Array)

PCM_SCALE = np.float32(1 / 32768)
PART_SAMPLES = 1 << 23
"""How much of a long recording is held at a time. It fills two or more whole blocks of a shard."""


@dataclass(frozen=True)
class LongAudio:
    """Mono samples that are too many for memory, of which `read(start, stop)` gives any part."""

    read: Callable[[int, int], Array]
    dtype: np.dtype[Any]
    samples: int

    def __len__(self) -> int:
        return self.samples

    def parts(self) -> Iterator[Array]:
        """The samples in order, a few minutes at a time."""
        return in_parts(self.read, 0, self.samples)


def in_parts(read: Callable[[int, int], Array], start: int, stop: int) -> Iterator[Array]:
    """What `read(start, stop)` would give, a few minutes at a time."""
    return (read(at, min(at + PART_SAMPLES, stop)) for at in range(start, stop, PART_SAMPLES))


def to_float(audio: Array) -> Array:
    """Returns float32 samples. Float32 input is returned as it is, not copied."""
    if audio.dtype == np.int16:
        floats = audio.astype(np.float32)
        floats *= PCM_SCALE
        return floats
    return audio.astype(np.float32, copy=False)


def to_pcm16(audio: Array) -> Array:
    """Returns int16 samples, clipped. This undoes `to_float` exactly."""
    if audio.dtype == np.int16:
        return audio
    scaled = np.multiply(audio, 32768, dtype=np.promote_types(audio.dtype, np.float32))
    np.rint(scaled, out=scaled).clip(-32768, 32767, out=scaled)
    return np.asarray(scaled.astype(np.int16))


def resample(audio: Array, rate: int, new_rate: int) -> Array:
    """Returns `resampled_length` float32 samples, or `audio` itself if the rates are equal.

    The result can overshoot [-1, 1] a little.
    """
    if rate == new_rate:
        return audio
    # soxr dithers int16, which would make the result random.
    return np.asarray(soxr.resample(to_float(audio), rate, new_rate))


def resample_parts(parts: Iterable[Array], rate: int, new_rate: int) -> Iterator[Array]:
    """As `resample`, for audio that comes in parts. No result is much longer than a part."""
    if rate == new_rate:
        yield from parts
        return
    stream = soxr.ResampleStream(rate, new_rate, 1)
    step = max(1, PART_SAMPLES * rate // max(rate, new_rate))
    for part in parts:
        for start in range(0, len(part), step):
            yield stream.resample_chunk(to_float(part[start : start + step]))
    yield stream.resample_chunk(np.zeros(0, np.float32), last=True)


def resampled_length(samples: _Count, rate: _Count, new_rate: int) -> _Count:
    """The length of `resample`'s result, without the audio. Arrays must be int64."""
    length: _Count = (2 * samples * new_rate + rate) // (2 * rate)
    return length


def memory_file() -> io.FileIO:
    """An empty file that has a descriptor and no name. It is gone once it is closed.

    Never give soundfile or PyAV a Python object such as `io.BytesIO` instead. They would call back
    into Python for each read and write, and an exception in such a callback, Ctrl-C included, is
    dropped: the work goes on with bytes missing. With a descriptor there are no callbacks.
    """
    if hasattr(os, "memfd_create"):
        return io.FileIO(os.memfd_create("jaxtts"), "r+")
    return tempfile.TemporaryFile(buffering=0)


def encode_audio(samples: Array, rate: int, format: str, subtype: str | None = None) -> bytes:
    """An audio file's bytes. `format` and `subtype` are soundfile's, such as "WAV", "FLOAT"."""
    with memory_file() as file:
        soundfile.write(file.fileno(), samples, rate, subtype, format=format, closefd=False)
        file.seek(0)
        return file.readall()


class ForwardOnly(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after each read, which garbles MP3 and fails in a FLAC of unknown length.

    Give it a descriptor of its own: libsndfile closes that of a file that it refuses.
    """

    def seekable(self) -> bool:
        return False


def clipped_share(audio: Array) -> float:
    """The share of float samples that are at full scale."""
    return float(np.mean(np.abs(audio) >= 0.999))
