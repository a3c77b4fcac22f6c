"""A clip's time as frames, and when its words and phones are said, whichever aligner found it."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array, resampled_length
from jaxtts_data.extractors.contract import Failure, Record

SILENCE, PAUSE = "sil", "sp"


_ENCODEC_RATE = 24000
# Codecs and spectrograms pad a clip's ends in their own ways, which moves the count this far.
_MOST_PADDING_FRAMES = 4


class Interval(NamedTuple):
    """A word or a phone, with its times in seconds."""

    label: str
    start: float
    end: float


class Timing(NamedTuple):
    """Words and phones in order. Time that no phone covers is silence."""

    words: list[Interval]
    phones: list[Interval]


def seconds(record: Record) -> float:
    return len(record["audio"]) / int(record["sample_rate"])


def count_frames(record: Record, frame_rate: float, frames_of: str | None) -> int | Failure:
    """The frames that cover a record's audio. At 75 a second, they are EnCodec's.

    `frames_of` names an array of the record whose last axis gives the exact count instead.
    """
    samples = resampled_length(len(record["audio"]), int(record["sample_rate"]), _ENCODEC_RATE)
    frames = math.ceil(samples * Fraction(str(frame_rate)) / _ENCODEC_RATE)
    if not frames:
        return Failure("empty_audio", "The audio is too short to have a frame.")
    if frames_of is None:
        return frames
    shape = getattr(record[frames_of], "shape", ())
    if not shape or not shape[-1] or abs(shape[-1] - frames) > _MOST_PADDING_FRAMES:
        return Failure(
            "other_frame_rate",
            f"The audio has {frames} frames at {frame_rate:g} a second, but {frames_of!r} has "
            f"shape {shape}. Set frame_rate to that of its last axis.",
        )
    return int(shape[-1])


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
