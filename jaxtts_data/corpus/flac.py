"""FLAC, cut into runs of frames that can be decoded without the rest of their stream."""

from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array, encode_audio
from jaxtts_data.base.errors import DamageError

_MAGIC = b"fLaC"
# What libFLAC puts in a frame, and how many frames make a run: as many samples as a block of PCM.
_FRAME_SAMPLES, _RUN_FRAMES = 4096, 4
# No run is longer, since FLAC stores samples that it cannot compress as they are.
_MOST_RUN_BYTES = _RUN_FRAMES * (2 * _FRAME_SAMPLES + 32)
# A stream's own rate is never read: its record's holds. So any rate can be stored as FLAC.
_ANY_RATE, _HIGHEST_RATE = 48_000, 65_535
# The start of a mono, 16-bit stream of unknown length, to put before a run that has none.
_HEADER = b"".join(
    [
        _MAGIC + b"\x80\0\0\x22" + 2 * _FRAME_SAMPLES.to_bytes(2) + bytes(6),
        (_ANY_RATE << 44 | 15 << 36).to_bytes(8) + bytes(16),
    ]
)


class Run(NamedTuple):
    """Where some frames start: at which sample, and at which byte of their stream."""

    sample: int
    byte: int


def encode(samples: Array, rate: int) -> bytes:
    return encode_audio(samples, rate if rate <= _HIGHEST_RATE else _ANY_RATE, "FLAC", "PCM_16")


def length(stream: bytes | memoryview) -> int:
    """The number of samples, as the stream's header gives it."""
    return int.from_bytes(stream[21:26]) & (1 << 36) - 1


def runs(stream: bytes) -> list[Run]:
    """Cuts a stream into runs. The first one includes the stream's header.

    FLAC has no list of its frames. But all full frames start with the same four bytes and then
    their number, so we search for those. If compressed samples happen to look the same, so that
    there are two candidates, the rest of the stream becomes one run.
    """
    first_frame, is_last = len(_MAGIC), False
    while not is_last:
        is_last = stream[first_frame] >= 128
        first_frame += 4 + int.from_bytes(stream[first_frame + 1 : first_frame + 4])
    found, start = [Run(0, 0)], first_frame
    if stream[8:12] != 2 * _FRAME_SAMPLES.to_bytes(2):
        return found
    for frame in range(_RUN_FRAMES, length(stream) // _FRAME_SAMPLES, _RUN_FRAMES):
        # FLAC writes a frame's number as UTF-8 writes a character.
        mark = stream[first_frame : first_frame + 4] + chr(frame).encode(errors="surrogatepass")
        end = start + _MOST_RUN_BYTES + len(mark)
        start = stream.find(mark, start, end)
        if start < 0 or stream.find(mark, start + 1, end) >= 0:
            break
        found.append(Run(frame * _FRAME_SAMPLES, start))
    return found


def decode(frames: bytes | memoryview, samples: int) -> Array:
    """The first `samples` int16 samples of a stream, or of some of its runs."""
    import miniaudio  # Nearly twice as quick as soundfile. Imported late, for a quick start.

    header = b"" if frames[: len(_MAGIC)] == _MAGIC else _HEADER
    try:
        decoded = np.frombuffer(miniaudio.flac_read_s16(header + frames).samples, np.int16)
    except miniaudio.DecodeError as error:
        raise DamageError("its FLAC cannot be decoded") from error
    if len(decoded) < samples:
        raise DamageError(f"its FLAC holds {len(decoded):,} of {samples:,} samples")
    return decoded[:samples]
