"""Loudness by ITU-R BS.1770-4, and the gain that brings audio to a loudness."""

import math
from collections.abc import Iterable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import import_extra

SILENT_LUFS = -70.0
"""The standard measures blocks of 0.4 s, and ignores those below this."""
LOWEST_RATE = 4000
"""The standard's filter turns at 1.7 kHz, and is unstable at a rate that cannot hold that."""
OF_ONE_LEVEL = {
    *("loudness_lufs", "clipped_share", "leading_silence", "trailing_silence"),
    *("dnsmos_overall", "dnsmos_signal", "dnsmos_background"),
}
"""The fields of `quality` that a gain makes stale. In an export, only their names tell them."""

_BLOCK_SECONDS, _RELATIVE_GATE = 0.4, -10.0
# The decibel to spare is for the peaks between samples, which resampling brings out.
_HIGHEST_PEAK_DECIBELS = -1.0
_INAUDIBLE_DECIBELS = 0.05


class Gain(NamedTuple):
    """A factor for the samples, and a note if they will not have the loudness that was wanted."""

    factor: float = 1.0
    note: str = ""


def library() -> ModuleType:
    return import_extra("pyloudnorm", extra="quality", purpose="Measuring loudness")


def loudness(audio: Array, rate: int) -> float:
    """Of float samples, in LUFS."""
    return _integrated(_blocks(audio, rate))


def gain_to(lufs: float, parts: Iterable[Array], rate: int) -> Gain:
    """For float samples that come in parts. It is 1 if they are at that loudness, or silent."""
    measured = [(_blocks(part, rate), float(np.abs(part).max())) for part in parts]
    blocks = np.concatenate([blocks for blocks, _ in measured])
    if (now := _integrated(blocks)) <= SILENT_LUFS:
        return Gain(note="too_quiet_to_level")
    wanted = lufs - now
    for _ in range(3):  # A gain moves blocks across the gate for silence.
        wanted += lufs - _integrated(blocks + wanted)
    room = _HIGHEST_PEAK_DECIBELS - 20 * math.log10(max(peak for _, peak in measured))
    decibels = min(wanted, room)
    return Gain(
        math.pow(10, decibels / 20) if abs(decibels) > _INAUDIBLE_DECIBELS else 1.0,
        "quieter_to_avoid_clipping" if wanted - room > _INAUDIBLE_DECIBELS else "",
    )


def _blocks(audio: Array, rate: int) -> Array:
    """Each block's loudness. A clip that is shorter than a block is repeated to fill one."""
    samples = np.resize(audio, max(len(audio), math.floor(_BLOCK_SECONDS * rate) + 1))
    # These are the standard's own filters at 48 kHz, carried over to any rate.
    meter = library().Meter(rate, filter_class="DeMan")
    meter.integrated_loudness(samples)
    return np.array(meter.blockwise_loudness, np.float64)


def _integrated(blocks: Array) -> float:
    def mean(decibels: Array) -> float:
        return 10 * math.log10(np.mean(10 ** (decibels / 10)))

    if not len(blocks := blocks[blocks > SILENT_LUFS]):
        return SILENT_LUFS
    return mean(blocks[blocks > mean(blocks) + _RELATIVE_GATE])
