"""How many frames a clip has. Pitch and durations both count them here, so that they agree."""

import math
from fractions import Fraction

from jaxtts_data.base.audio import resampled_length
from jaxtts_data.computing.extraction import Failure, Record

_ENCODEC_RATE = 24000
# Codecs and spectrograms pad a clip's ends in their own ways, which moves the count this far.
_MOST_PADDING_FRAMES = 4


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
