"""Where a recording holds speech, by the Silero VAD model, and where to cut it into utterances."""

import functools
import importlib.util
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array, resample, to_float
from jaxtts_data.base.errors import import_extra, missing_extra

_RATE, _FRAME, _CONTEXT = 16_000, 512, 64
FRAME_SECONDS = _FRAME / _RATE
# The model hears about a minute at a time, after two seconds of what came before. So memory does
# not grow with a recording, and what the model makes of one place cannot spoil the hours after it.
_WINDOW_FRAMES, _LEAD_FRAMES = 2048, 64
# It misses quiet speech, so it hears a window that peaks below this at this level.
_LEAST_PEAK = 0.25
_MODEL = "data/silero_vad_16k_sequence.onnx"

# Speech needs one frame above the first of these, and lasts while frames are above the second.
_STARTS, _GOES_ON = 0.5, 0.35
# How much of a pause an utterance keeps at each end, since the model misses soft sounds there.
MARGIN = 5
# An utterance that is too short joins a neighbour that is no further away than this.
_FURTHEST = 48


def speech_probabilities(read: Callable[[int, int], Array], length: int, rate: int) -> Array:
    """How likely each whole frame is to hold speech. `read(start, stop)` gives samples."""
    frames = length * _RATE // (rate * _FRAME)
    probabilities = np.zeros(frames, np.float32)
    for first in range(0, frames, _WINDOW_FRAMES):
        lead, end = min(first, _LEAD_FRAMES), min(first + _WINDOW_FRAMES, frames)
        samples = read(sample_at(first - lead, rate), sample_at(end, rate))
        heard = _hear(resample(to_float(samples), rate, _RATE), lead + end - first)
        probabilities[first:end] = heard[lead:]
    return probabilities


def sample_at(frame: int, rate: int) -> int:
    return frame * _FRAME * rate // _RATE


def model_file(extra: str = "segment") -> Path:
    """The model inside `silero_vad`. Importing that would load torch and take away its threads."""
    package = importlib.util.find_spec("silero_vad")
    if package and package.origin and (file := Path(package.origin).parent / _MODEL).exists():
        return file
    raise missing_extra("silero-vad 6.3 or later", extra=extra, purpose="Finding speech")


def _hear(samples: Array, frames: int) -> Array:
    """The model takes each frame together with the last samples of the one before it."""
    peak = np.abs(samples).max(initial=0)
    gain = _LEAST_PEAK / peak if 0 < peak < _LEAST_PEAK else 1
    padded = np.pad(samples * gain, (_CONTEXT, _FRAME))
    rows = np.lib.stride_tricks.sliding_window_view(padded, _CONTEXT + _FRAME)[::_FRAME][:frames]
    state = np.zeros((1, 1, 128), np.float32)
    inputs = {"input": np.ascontiguousarray(rows), "h": state, "c": state}
    return np.ravel(_session().run(["speech_probs"], inputs)[0])


@functools.cache
def _session() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_extra("onnxruntime", extra="segment", purpose="Segmenting")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # Each core has a worker.
    return runtime.InferenceSession(str(model_file()), options, ["CPUExecutionProvider"])


class Stretch(NamedTuple):
    """Some frames. `in_speech` says that it ends where there is no pause."""

    start: int
    end: int
    in_speech: bool = False


def find_utterances(probabilities: Array, least: int, most: int, pause: int) -> list[Stretch]:
    """All the speech, in order. Only a stretch that can join no other is shorter than `least`.

    Args:
        most: At least twice `least`, so that a longer stretch can always be divided.
        pause: A pause this long ends an utterance.
    """
    is_speech = speech_frames(probabilities)
    stretches = _joined(_between_pauses(is_speech, pause), least, most)
    return [
        part
        for stretch in stretches
        for part in _divided(stretch, probabilities, is_speech, least, most)
    ]


def speech_frames(probabilities: Array) -> Array:
    is_speech = np.zeros(len(probabilities), bool)
    for start, end in runs(probabilities >= _GOES_ON):
        is_speech[start:end] = probabilities[start:end].max() >= _STARTS
    return is_speech


def runs(flags: Array) -> list[list[int]]:
    """The start and the end of each run of True."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return list(edges.reshape(-1, 2).tolist())


def _between_pauses(is_speech: Array, pause: int) -> list[Stretch]:
    spoken: list[list[int]] = []
    for start, end in runs(is_speech):
        if spoken and start - spoken[-1][1] < pause:
            spoken[-1][1] = end
        else:
            spoken.append([start, end])
    stretches = []
    for n, (start, end) in enumerate(spoken):
        earliest = (spoken[n - 1][1] + start) // 2 if n else 0
        latest = (end + spoken[n + 1][0]) // 2 if n + 1 < len(spoken) else len(is_speech)
        stretches.append(Stretch(max(start - MARGIN, earliest), min(end + MARGIN, latest)))
    return stretches


def _joined(stretches: list[Stretch], least: int, most: int) -> list[Stretch]:
    """Joins each short stretch to the nearer of its neighbours that has room for it."""
    joined: list[Stretch] = []
    waiting = stretches[::-1]
    while waiting:
        start, end, _ = waiting.pop()
        fits_before = joined and end - joined[-1].start <= most
        fits_after = waiting and waiting[-1].end - start <= most
        before = start - joined[-1].end if fits_before else np.inf
        after = waiting[-1].start - end if fits_after else np.inf
        if end - start >= least or min(before, after) > _FURTHEST:
            joined.append(Stretch(start, end))
        elif before <= after:
            joined[-1] = Stretch(joined[-1].start, end)
        else:
            waiting[-1] = Stretch(start, waiting[-1].end)
    return joined


def _divided(
    stretch: Stretch, probabilities: Array, is_speech: Array, least: int, most: int
) -> Iterator[Stretch]:
    """Cuts at the longest pause that leaves both sides long enough, or where speech is weakest."""
    start, end, _ = stretch
    while end - start > most:
        first, last = start + least, min(start + most, end - least)
        if pauses := runs(~is_speech[first : last + 1]):
            begins, ends = (first + n for n in max(pauses, key=lambda run: run[1] - run[0]))
            middle = (begins + ends) // 2
            yield Stretch(start, min(begins + MARGIN, middle))
            start = max(ends - MARGIN, middle)
        else:
            cut = last - int(probabilities[first : last + 1][::-1].argmin())
            yield Stretch(start, cut, in_speech=True)
            start = cut
    yield Stretch(start, end)
