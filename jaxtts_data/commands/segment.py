"""`segment`: a corpus of utterances from a corpus of long recordings."""

import functools
import importlib.util
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array, resample, to_float
from jaxtts_data.base.errors import InputError, MissingExtraError, OptionError, import_extra
from jaxtts_data.base.options import positive
from jaxtts_data.converters.pipeline.rewrite import (
    POSITION,
    Rewriting,
    codec_of,
    fields_of,
    rewrite,
)
from jaxtts_data.converters.pipeline.run import Run
from jaxtts_data.converters.pipeline.settings import Settings
from jaxtts_data.converters.pipeline.summary import Summary
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Utterance
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.provenance import labelled_by
from jaxtts_data.corpus.record import Codec, piece_id
from jaxtts_data.corpus.selection import RECORDING
from jaxtts_data.corpus.shard import StoredArray
from jaxtts_data.corpus.view import View, read_part
from jaxtts_data.storage.disk import Disk, StrPath
from jaxtts_data.storage.urls import locate

# Speech needs one frame above the first of these, and lasts while frames are above the second.
_STARTS, _GOES_ON = 0.5, 0.35
# How much of a pause an utterance keeps at each end, since the model misses soft sounds there.
_MARGIN = 5
# An utterance that is too short joins a neighbour that is no further away than this.
_FURTHEST = 48


class Stretch(NamedTuple):
    """`in_speech` says that it ends where there is no pause."""

    start: int
    end: int
    in_speech: bool = False


def find_utterances(probabilities: Array, least: int, most: int, pause: int) -> list[Stretch]:
    """All the speech, in order. Only a stretch that can join no other is shorter than `least`.

    Args:
        most: At least twice `least`, so that a longer stretch can always be divided.
        pause: A pause this long ends an utterance.
    """
    is_speech = np.zeros(len(probabilities), bool)
    for start, end in _runs(probabilities >= _GOES_ON):
        is_speech[start:end] = probabilities[start:end].max() >= _STARTS
    stretches = _joined(_between_pauses(is_speech, pause), least, most)
    return [
        part
        for stretch in stretches
        for part in _divided(stretch, probabilities, is_speech, least, most)
    ]


def _runs(flags: Array) -> list[list[int]]:
    """The start and the end of each run of True."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return list(edges.reshape(-1, 2).tolist())


def _between_pauses(is_speech: Array, pause: int) -> list[Stretch]:
    spoken: list[list[int]] = []
    for start, end in _runs(is_speech):
        if spoken and start - spoken[-1][1] < pause:
            spoken[-1][1] = end
        else:
            spoken.append([start, end])
    stretches = []
    for n, (start, end) in enumerate(spoken):
        earliest = (spoken[n - 1][1] + start) // 2 if n else 0
        latest = (end + spoken[n + 1][0]) // 2 if n + 1 < len(spoken) else len(is_speech)
        stretches.append(Stretch(max(start - _MARGIN, earliest), min(end + _MARGIN, latest)))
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
        if pauses := _runs(~is_speech[first : last + 1]):
            begins, ends = (first + n for n in max(pauses, key=lambda run: run[1] - run[0]))
            middle = (begins + ends) // 2
            yield Stretch(start, min(begins + _MARGIN, middle))
            start = max(ends - _MARGIN, middle)
        else:
            cut = last - int(probabilities[first : last + 1][::-1].argmin())
            yield Stretch(start, cut, in_speech=True)
            start = cut
    yield Stretch(start, end)


_RATE, _FRAME, _CONTEXT = 16_000, 512, 64
FRAME_SECONDS = _FRAME / _RATE
# The model hears about a minute at a time, after two seconds of what came before. So memory does
# not grow with a recording, and what the model makes of one place cannot spoil the hours after it.
_WINDOW_FRAMES, _LEAD_FRAMES = 2048, 64
_MODEL = "data/silero_vad_16k_sequence.onnx"


def model_file() -> Path:
    """The model inside `silero_vad`. Importing that would load torch and take away its threads."""
    package = importlib.util.find_spec("silero_vad")
    if package and package.origin and (file := Path(package.origin).parent / _MODEL).exists():
        return file
    raise MissingExtraError(
        "Segmenting needs silero-vad 6.3 or later, which is not installed. "
        'In a clone of jaxtts_data, run: pip install ".[segment]"'
    )


def speech_probabilities(audio: StoredArray | Array, rate: int) -> Array:
    """How likely each whole frame of the audio is to hold speech."""
    frames = audio.shape[0] * _RATE // (rate * _FRAME)
    probabilities = np.zeros(frames, np.float32)
    for first in range(0, frames, _WINDOW_FRAMES):
        lead, end = min(first, _LEAD_FRAMES), min(first + _WINDOW_FRAMES, frames)
        samples = read_part(audio, sample_at(first - lead, rate), sample_at(end, rate))
        heard = _run(resample(to_float(samples), rate, _RATE), lead + end - first)
        probabilities[first:end] = heard[lead:]
    return probabilities


def sample_at(frame: int, rate: int) -> int:
    return frame * _FRAME * rate // _RATE


def _run(samples: Array, frames: int) -> Array:
    """The model takes each frame together with the last samples of the one before it."""
    padded = np.pad(samples, (_CONTEXT, _FRAME))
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


_LONGEST_SECONDS = 600


def segment(
    src: Corpus | StrPath,
    dst: StrPath,
    *,
    min_seconds: float = 1.0,
    max_seconds: float = 20.0,
    pause_seconds: float = 0.7,
    sample_rate: int | None = None,
    codec: Codec | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    append: bool = False,
    progress: bool = False,
) -> Summary:
    """Cuts recordings into utterances at pauses. `write` describes the other arguments.

    An utterance has its recording's labels and fields, and the fields `recording`, `start` and
    `end`. It has no text. After an interruption, the same call keeps the finished shards.

    Args:
        src: A converted corpus, its folder, or a view.
        min_seconds: Shorter speech joins a neighbour, or else is listed as `too_short`.
        max_seconds: Longer speech is cut at its longest pause.
        pause_seconds: A pause this long always ends an utterance that is long enough.
        codec: By default "pcm16", or "float32" if the source has it.
    """
    cutter = _Cutter(min_seconds, max_seconds, pause_seconds)
    run = Run(workers, False, overwrite, append, progress, scheduler)
    corpus = src if isinstance(src, Corpus) else Corpus(src)
    if "audio" not in corpus.arrays:
        raise InputError("The source has no audio to segment. Pass a corpus of recordings.")
    settings = Settings(sample_rate, codec or codec_of(corpus))
    job = f"{cutter} {Disk(model_file()).measure().checksum}"
    work = Rewriting(corpus.view, job, "Segmenting", cutter.utterances, cuts=True)
    return rewrite(work, locate(dst), settings, run)


@dataclass(frozen=True)
class _Cutter:
    min_seconds: float
    max_seconds: float
    pause_seconds: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            positive(name, value)
        if not 2 * self.least <= self.most <= _LONGEST_SECONDS / FRAME_SECONDS:
            raise OptionError(
                f"max_seconds must be from {2 * self.least * FRAME_SECONDS + 0.01:.2f} to "
                f"{_LONGEST_SECONDS}, not {self.max_seconds:g}. It is a little over twice "
                "min_seconds at least, so that longer speech can always be cut in two."
            )

    # The millisecond allows for rounding to samples.
    @property
    def least(self) -> int:
        return math.ceil((self.min_seconds + 1e-3) / FRAME_SECONDS)

    @property
    def most(self) -> int:
        return math.floor((self.max_seconds - 1e-3) / FRAME_SECONDS)

    def utterances(self, source: View, outline: Utterance, scratch: Path) -> Iterator[Item]:
        position = outline.fields[POSITION]
        if not (rate := source.cell("sample_rate", position)):
            raise RejectedError("no_audio", "It has no audio.")
        audio, pause = source.find(position, "audio"), round(self.pause_seconds / FRAME_SECONDS)
        stretches = find_utterances(speech_probabilities(audio, rate), self.least, self.most, pause)
        if not stretches:
            raise RejectedError("no_speech", "The model hears no speech in it.")
        computed = source.locate(position)[0].manifest.computed
        of_the_whole = {*computed, labelled_by("text")}
        fields = {k: v for k, v in fields_of(source, position).items() if k not in of_the_whole}
        # If this is an utterance itself, the times go on counting in its own recording.
        is_utterance = RECORDING in fields and isinstance(fields.get("start"), float)
        recording, offset = (
            (fields[RECORDING], fields["start"]) if is_utterance else (outline.id, 0)
        )
        notes = ["text_left_behind"] * bool(source.cell("text", position))
        for number, stretch in enumerate(stretches):
            id = piece_id(outline.id, number)
            first, stop = sample_at(stretch.start, rate), sample_at(stretch.end, rate)
            times = {"start": offset + first / rate, "end": offset + stop / rate}
            if stretch.end - stretch.start < self.least:
                yield Rejection(id, "too_short", outline.where, self._too_short(stretch))
                continue
            yield outline.replace(
                id=id,
                audio=read_part(audio, first, stop),
                sample_rate=rate,
                fields={**fields, RECORDING: recording, **times},
                notes=(*notes, *["cut_within_speech"] * stretch.in_speech),
            )
            notes = []

    def _too_short(self, stretch: Stretch) -> str:
        start, end = stretch.start * FRAME_SECONDS, stretch.end * FRAME_SECONDS
        return (
            f"The speech from {start:.2f} to {end:.2f} s is under --min-seconds "
            f"{self.min_seconds:g}, and can join no other."
        )
