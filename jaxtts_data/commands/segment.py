"""`segment`: a corpus of utterances from a corpus of long recordings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import positive
from jaxtts_data.converters.audio.pauses import (
    FRAME_SECONDS,
    Stretch,
    find_utterances,
    model_file,
    sample_at,
    speech_probabilities,
)
from jaxtts_data.converters.pipeline.destination import check_is_apart
from jaxtts_data.converters.pipeline.rewrite import (
    POSITION,
    Rewriting,
    codec_of,
    fields_of,
    is_segment,
)
from jaxtts_data.converters.pipeline.run import run_conversion
from jaxtts_data.converters.pipeline.settings import Run, Settings
from jaxtts_data.converters.pipeline.summary import Summary
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Utterance
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.record import Codec, piece_id
from jaxtts_data.corpus.scope import opened
from jaxtts_data.corpus.selection import RECORDING
from jaxtts_data.corpus.staleness import of_the_whole
from jaxtts_data.corpus.view import View
from jaxtts_data.storage.disk import Disk, StrPath
from jaxtts_data.storage.urls import locate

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
    corpus = opened(src)
    if "audio" not in corpus.arrays:
        raise InputError("The source has no audio to segment. Pass a corpus of recordings.")
    settings = Settings(sample_rate, codec or codec_of(corpus))
    work = f"{cutter} {Disk(model_file()).measure().checksum}"
    origin = Rewriting(view_of(corpus), work, cutter.utterances, cuts=True)
    check_is_apart(origin.inputs, dst)
    summary = run_conversion(origin, locate(dst), settings, run, "segment")
    return replace(summary, format="corpus", inputs=origin.inputs)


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

    def utterances(self, source: View, outline: Utterance, scratch: Path | None) -> Iterator[Item]:
        position = outline.fields[POSITION]
        if not (rate := source.cell("sample_rate", position)):
            raise RejectedError("no_audio", "It has no audio.")
        audio, pause = source.find(position, "audio"), round(self.pause_seconds / FRAME_SECONDS)
        heard = speech_probabilities(audio.read, audio.shape[0], rate)
        stretches = find_utterances(heard, self.least, self.most, pause)
        if not stretches:
            raise RejectedError("no_speech", "The model hears no speech in it.")
        whole = of_the_whole(source.locate(position)[0])
        fields = {k: v for k, v in fields_of(source, position).items() if k not in whole}
        # If this is an utterance itself, the times go on counting in its own recording.
        is_utterance = is_segment(fields)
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
                audio=audio.read(first, stop),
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
