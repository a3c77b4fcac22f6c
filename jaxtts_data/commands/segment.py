"""`segment`: a corpus of utterances from a corpus of long recordings."""

import functools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pyarrow.compute as pc

from jaxtts_data.base.audio import Array, resample, to_float
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import positive
from jaxtts_data.converters.audio.pauses import (
    FRAME_SECONDS,
    find_utterances,
    model_file,
    sample_at,
    speech_frames,
    speech_probabilities,
)
from jaxtts_data.converters.audio.turns import Diarization, Part, Turn, parts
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
from jaxtts_data.corpus.provenance import labelled_by
from jaxtts_data.corpus.record import Codec, piece_id
from jaxtts_data.corpus.scope import opened
from jaxtts_data.corpus.selection import RECORDING
from jaxtts_data.corpus.staleness import of_the_whole
from jaxtts_data.corpus.view import View
from jaxtts_data.extractors import listener as listening
from jaxtts_data.extractors.contract import Failure
from jaxtts_data.extractors.listener import Heard, Listener
from jaxtts_data.extractors.passages import passages
from jaxtts_data.extractors.pretrained import Pretrained
from jaxtts_data.extractors.transcript import Transcript
from jaxtts_data.extractors.whisper import DEFAULT_MODEL, SAMPLE_RATE
from jaxtts_data.storage.disk import Disk, StrPath
from jaxtts_data.storage.urls import locate

_LONGEST_SECONDS = 600
_LEFT_OUT = {
    "overlapped_speech": "Several speakers talk at once.",
    "no_speaker": "There is speech here that the RTTM file gives to nobody.",
}


def segment(
    src: Corpus | StrPath,
    dst: StrPath,
    *,
    min_seconds: float = 1.0,
    max_seconds: float = 20.0,
    pause_seconds: float = 0.7,
    keep_text: bool = False,
    model: StrPath | None = None,
    speakers: StrPath | None = None,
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
    `end`. After an interruption, the same call keeps the finished shards.

    Args:
        src: A converted corpus, its folder, or a view.
        min_seconds: Shorter speech joins a neighbour, or else is listed as `too_short`.
        max_seconds: Longer speech is cut at its longest pause.
        pause_seconds: A pause this long always ends an utterance that is long enough.
        keep_text: Gives each utterance its own words from its recording's text, or rejects it.
        model: The Whisper model that listens for `keep_text`: a name on the Hub, or a folder.
        speakers: A folder of RTTM files. Each utterance then has one speaker of its recording.
        codec: By default "pcm16", or "float32" if the source has it.
    """
    cutter = _Cutter(min_seconds, max_seconds, pause_seconds)
    if model is not None and not keep_text:
        raise OptionError("--model is the Whisper model for --keep-text. Pass both, or neither.")
    run = Run(workers, False, overwrite, append, progress, scheduler)
    corpus = opened(src)
    if "audio" not in corpus.arrays:
        raise InputError("The source has no audio to segment. Pass a corpus of recordings.")
    settings = Settings(sample_rate, codec or codec_of(corpus))
    work = f"{cutter} {Disk(model_file()).measure().checksum}"
    if speakers is not None:
        diarization = Diarization(Path(speakers).expanduser(), corpus.column("id").to_pylist())
        cutter, work = replace(cutter, diarization=diarization), f"{work} {diarization.digest}"
    if keep_text:
        if not pc.any(pc.not_equal(corpus.column("text"), "")).as_py():
            raise InputError(
                "The source has no text to keep. Convert each recording with its text in a .txt "
                "file beside it, or leave out --keep-text and run `compute transcript` afterwards."
            )
        whisper = listening.find(Transcript(model=os.fspath(model or DEFAULT_MODEL)).model)
        cutter, work = replace(cutter, model=whisper), f"{work} {whisper.identity}"
    origin = Rewriting(view_of(corpus), work, cutter.utterances, cuts=True)
    check_is_apart(origin.inputs, dst)
    summary = run_conversion(origin, locate(dst), settings, run, "segment")
    return replace(summary, format="corpus", inputs=origin.inputs)


class _Clip(NamedTuple):
    """Some frames of a recording. They are stored unless they have a `failure`."""

    start: int
    end: int
    speaker: str = ""
    starts_in_speech: bool = False
    ends_in_speech: bool = False
    failure: Failure | None = None
    text: str = ""

    def samples(self, rate: int) -> tuple[int, int]:
        return sample_at(self.start, rate), sample_at(self.end, rate)


@dataclass(frozen=True)
class _Cutter:
    min_seconds: float
    max_seconds: float
    pause_seconds: float
    diarization: Diarization | None = None
    model: Pretrained | None = None

    def __post_init__(self) -> None:
        for name in ("min_seconds", "max_seconds", "pause_seconds"):
            positive(name, getattr(self, name))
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
        audio = source.find(position, "audio")
        id, turns = outline.id, None
        if self.diarization:
            turns = self.diarization.turns(id, audio.shape[0] / rate)
        text = source.cell("text", position) or ""
        if self.model and not text.strip():
            raise RejectedError("no_text", "It has no text to keep. Cut it without --keep-text.")
        clips = list(self._clips(speech_probabilities(audio.read, audio.shape[0], rate), turns))
        if not clips:
            raise RejectedError("no_speech", "The model hears no speech in it.")
        notes = ["text_left_behind"] * bool(text)
        if self.model:
            listener = _listener(self.model)
            samples = (audio.read(*clip.samples(rate)) for clip in clips)
            sounds = (resample(to_float(sound), rate, SAMPLE_RATE) for sound in samples)
            heard = [listener.hear(sound, outline.language) for sound in sounds]
            found = passages(text, [each.text for each in heard], outline.language)
            clips = list(map(_with_text, clips, heard, found.texts))
            notes = ["unread_words"] * found.unread_words
        whole = of_the_whole(source.locate(position)[0])
        if self.model:  # If a model wrote the text, it wrote every passage of it.
            whole.remove(labelled_by("text"))
        fields = {k: v for k, v in fields_of(source, position).items() if k not in whole}
        # If this is an utterance itself, the times go on counting in its own recording.
        recording, offset = (fields[RECORDING], fields["start"]) if is_segment(fields) else (id, 0)
        for number, clip in enumerate(clips):
            first, stop = clip.samples(rate)
            if clip.failure:
                message = f"From {first / rate:.2f} to {stop / rate:.2f} s: {clip.failure.message}"
                yield Rejection(piece_id(id, number), clip.failure.reason, outline.where, message)
                continue
            times = {"start": offset + first / rate, "end": offset + stop / rate}
            yield outline.replace(
                id=piece_id(id, number),
                text=clip.text,
                # A diarizer gives the same few names to the speakers of every recording.
                speaker=f"{id}/{clip.speaker}" if clip.speaker else outline.speaker,
                audio=audio.read(first, stop),
                sample_rate=rate,
                fields={**fields, RECORDING: recording, **times},
                notes=(*notes, *["cut_within_speech"] * clip.ends_in_speech),
            )
            notes = []

    def _clips(self, speech: Array, turns: list[Turn] | None) -> Iterator[_Clip]:
        pause = round(self.pause_seconds / FRAME_SECONDS)
        short = f"The speech is under --min-seconds {self.min_seconds:g}, and can join no other."
        divided = [Part(0, len(speech))] if turns is None else list(parts(turns, speech))
        # Where speech runs into a part that is left out, a word may be cut in two.
        edges = {frame for part in divided if part.reason for frame in (part.start, part.end)}
        is_speech = speech_frames(speech)
        in_speech = {frame for frame in edges if is_speech[frame - 1 : frame + 1].sum() == 2}
        for part in divided:
            if part.reason:
                left_out = Failure(part.reason, _LEFT_OUT[part.reason])
                yield _Clip(part.start, part.end, failure=left_out)
                continue
            found = find_utterances(speech[part.start : part.end], self.least, self.most, pause)
            for stretch in found:
                start, end = part.start + stretch.start, part.start + stretch.end
                in_speech.update([end] * stretch.in_speech)
                failure = Failure("too_short", short) if end - start < self.least else None
                yield _Clip(start, end, part.speaker, start in in_speech, end in in_speech, failure)


def _with_text(clip: _Clip, heard: Heard, text: str | Failure) -> _Clip:
    if failure := clip.failure or heard.doubt:
        return clip._replace(failure=failure)
    if isinstance(text, Failure):
        return clip._replace(failure=text)
    if clip.starts_in_speech or clip.ends_in_speech:
        message = "It had no pause to be cut at, so a word may be divided."
        return clip._replace(failure=Failure("unclear_boundary", message))
    return clip._replace(text=text)


@functools.lru_cache(1)
def _listener(model: Pretrained) -> Listener:
    """Each worker loads the model once."""
    return Listener(model, "cpu")
