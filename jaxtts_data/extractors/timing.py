"""When a clip's words and phones are said, whichever aligner found it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array

SILENCE, PAUSE = "sil", "sp"


class Interval(NamedTuple):
    """A word or a phone, with its times in seconds."""

    label: str
    start: float
    end: float


class Timing(NamedTuple):
    """Words and phones in order. Time that no phone covers is silence."""

    words: list[Interval]
    phones: list[Interval]


def in_frames(
    phones: Sequence[Interval], frame_rate: float, frames: int
) -> tuple[list[str], Array]:
    """Phones with their silences, and durations that sum to `frames`.

    Boundaries are rounded, not durations, so no error adds up. A gap of a frame or more becomes
    "sil" at either end of the clip, and "sp" within it.
    """
    labels: list[str] = []
    ends = [0]
    for phone in phones:
        start, end = (min(round(time * frame_rate), frames) for time in (phone.start, phone.end))
        if start > ends[-1]:
            labels.append(PAUSE if labels else SILENCE)
            ends.append(start)
        labels.append(phone.label)
        ends.append(max(end, ends[-1]))
    # The last frame is mostly padding, so it does not make a silence on its own.
    if frames - ends[-1] > 1 and labels[-1] not in (SILENCE, PAUSE):
        labels.append(SILENCE)
        ends.append(frames)
    ends[-1] = frames
    return labels, np.diff(ends).astype(np.int32)
