"""Silence trimming and level normalisation, on NumPy.

Each function takes one clip of shape `(samples,)`, as floats in -1 to 1 or as int16, which stands
for its value divided by 32768. Both forms of a clip give the same result.
"""

import math

import numpy as np

from jaxtts_data.base.audio import PCM_SCALE
from jaxtts_data.base.errors import InputError

_QUIETEST_POWER = 1e-10  # librosa counts any quieter frame as this loud.
_BLOCKS_AT_ONCE = 1 << 16
_SILENCE = 1e-10  # A clip whose level is below this gets no gain.


def sounding(
    audio: np.ndarray, *, sample_rate: int, trim_db: float, frame_length: int, hop_length: int
) -> slice:
    """Returns the part of `audio` between its silent ends, by Coqui's rule.

    10 ms are always cut from each end. Of the rest, the part runs from the first to the last
    centred frame whose RMS is within `trim_db` of the loudest. If nothing would be left, the whole
    clip is returned.
    """
    scale, margin = _scale(audio), int(0.01 * sample_rate)
    if len(audio) <= 2 * margin:
        return slice(0, len(audio))
    inner, half = audio[margin : len(audio) - margin], frame_length // 2

    # Every frame starts and ends on a block's edge, so each sample is squared only once.
    block = math.gcd(frame_length, half, hop_length)
    energies = _block_energies(inner, block)
    totals = np.zeros(1 + (len(inner) + 2 * half) // block + 1)
    totals[1 + half // block :][: len(energies)] = energies
    totals = totals.cumsum()[:-1]
    span, stride = frame_length // block, hop_length // block
    frames = totals[span::stride] - totals[:-span:stride]

    quietest = _QUIETEST_POWER * frame_length / scale**2
    threshold = frames.max(initial=quietest) * 10 ** (-trim_db / 10)
    (loud,) = (np.maximum(frames, quietest) > threshold).nonzero()
    if len(loud) == 0:
        return slice(0, len(audio))
    start, stop = int(loud[0]) * hop_length, min((int(loud[-1]) + 1) * hop_length, len(inner))
    return slice(margin + start, margin + stop) if start < stop else slice(0, len(audio))


def peak_gain(audio: np.ndarray, peak: float) -> float:
    """Returns the factor that brings the float form's largest magnitude to `peak`; 1 if silent."""
    level = _scale(audio) * max(float(audio.max(initial=0)), -float(audio.min(initial=0)))
    return peak / level if level > _SILENCE else 1.0


def rms_gain(audio: np.ndarray, db_level: float) -> float:
    """Returns the factor that brings the float form's RMS to `db_level` dBFS; 1 if silent."""
    scale = _scale(audio)
    energy = float(_block_energies(audio, 256).sum(dtype=np.float64))
    level = scale * math.sqrt(energy / max(len(audio), 1))
    return 10 ** (db_level / 20) / level if level > _SILENCE else 1.0


def _scale(audio: np.ndarray) -> float:
    if audio.ndim != 1 or not (audio.dtype.kind == "f" or audio.dtype == np.int16):
        raise InputError(
            "audio must be one clip of floats or int16, of shape (samples,), "
            f"not {audio.dtype} of shape {audio.shape}."
        )
    return float(PCM_SCALE) if audio.dtype == np.int16 else 1.0


def _block_energies(audio: np.ndarray, block: int) -> np.ndarray:
    """Returns the sum of squares of each `block` samples. The last block may be short.

    int16 is left unscaled. A power of two changes no rounding, so both forms agree exactly.
    """
    step = block * _BLOCKS_AT_ONCE
    if len(audio) > step:  # A long recording is not turned into floats all at once.
        parts = [
            _block_energies(audio[at : at + step], block) for at in range(0, len(audio) + 1, step)
        ]
        return np.concatenate([*(part[:-1] for part in parts), parts[-1][-1:]])
    samples = np.ascontiguousarray(audio, np.float32)
    whole = len(samples) // block
    blocks, rest = samples[: whole * block].reshape(whole, block), samples[whole * block :]
    energies = np.empty(whole + 1, np.float32)
    np.vecdot(blocks, blocks, out=energies[:whole])
    energies[whole] = np.vecdot(rest, rest)
    return energies
