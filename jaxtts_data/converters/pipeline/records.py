"""From an utterance to its records: decoding, cutting, resampling and checking its audio."""

import itertools
import math
import tempfile
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxtts_data.base.audio import (
    Array,
    LongAudio,
    in_parts,
    resample,
    resample_parts,
    resampled_length,
    to_float,
    to_pcm16,
)
from jaxtts_data.base.errors import InputError
from jaxtts_data.converters import limits
from jaxtts_data.converters.arrays import load_arrays
from jaxtts_data.converters.audio import loudness
from jaxtts_data.converters.audio.headers import read_at
from jaxtts_data.converters.audio.loudness import OF_ONE_LEVEL
from jaxtts_data.converters.audio.recording import (
    Recording,
    Request,
    TooLongError,
    describe,
    fits_a_record,
    from_array,
    open_recording,
)
from jaxtts_data.converters.pipeline.normalisation import normalised
from jaxtts_data.converters.pipeline.settings import Settings
from jaxtts_data.converters.utterance import (
    RejectedError,
    Utterance,
)
from jaxtts_data.corpus.record import Record, piece_id

# Manifests round their times, and decoders disagree on the padding of lossy files.
_OVERRUN_SECONDS = 0.5
# Louder than this is not a hot signal, but integers that were saved as floats.
_LARGEST_PEAK = 16.0
# Lossy decoders overshoot 1.0 by less. Clipping a louder signal would ruin it.
_LARGEST_CLIPPED = 2.0
_OPEN_RECORDINGS = 16


class RecordMaker:
    """Keeps the recordings of recent segments open, so that each is decoded once.

    Attributes:
        gain: The factor by which the latest record's samples were levelled.
    """

    def __init__(self, settings: Settings, scratch: Path | None) -> None:
        self.notes: Counter[str] = Counter()
        self.gain = 1.0
        self._settings, self._scratch = settings, scratch
        self._open: OrderedDict[Any, tuple[Recording | RejectedError, ExitStack]] = OrderedDict()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][1].close()

    def records(self, utterance: Utterance) -> Iterator[Record]:
        """Yields one record or several pieces, or else raises `RejectedError` before the first."""
        if utterance.prepare:
            utterance = _prepared(utterance)
        arrays = load_arrays(utterance.arrays)
        if utterance.audio is None:
            self.gain = 1.0
            yield _record(utterance, utterance.id, arrays, None, 0)
        else:
            with ExitStack() as stack:
                for id, samples, rate in self._clips(utterance, stack):
                    yield _record(self._without_stale(utterance), id, arrays, samples, rate)
        self.notes.update(utterance.notes)

    def _without_stale(self, utterance: Utterance) -> Utterance:
        if self.gain == 1:
            return utterance
        self.notes.update(f"stale_{name}" for name in OF_ONE_LEVEL.intersection(utterance.fields))
        fields = {name: v for name, v in utterance.fields.items() if name not in OF_ONE_LEVEL}
        return utterance.replace(fields=fields)

    def _clips(
        self, utterance: Utterance, stack: ExitStack
    ) -> Iterator[tuple[str, Array | LongAudio, int]]:
        # Text and arrays describe the whole utterance, so they cannot be shared out to pieces.
        seconds = None if utterance.text or utterance.arrays else self._settings.piece_seconds
        try:
            recording = self._recording(utterance, stack, cut=seconds is not None)
            start, stop = _segment(utterance, recording)
            count = -(-(stop - start) // int(seconds * recording.rate)) if seconds else 1
            edges = [start + (stop - start) * n // count for n in range(count + 1)]
            spans = list(itertools.pairwise(edges))
            rate = self._settings.sample_rate or recording.rate
            if not fits_a_record(longest := -(-(stop - start) // count), recording.rate):
                raise TooLongError(f"{longest // recording.rate:,} s")
            for part in in_parts(recording.read, start, stop) if count > 1 else ():
                self._peak(part)
            for number, span in enumerate(spans):
                id = piece_id(utterance.id, number) if count > 1 else utterance.id
                length = span[1] - span[0]
                if (
                    max(length, resampled_length(length, recording.rate, rate))
                    > limits.CLIP_SAMPLES
                ):
                    with self._spooled(recording, span, rate) as samples:
                        yield id, samples, rate
                else:
                    yield id, self._finished(recording.read(*span), recording.rate, rate), rate
        except RejectedError as error:
            advice = self._how_to_shorten(utterance) if isinstance(error, TooLongError) else ""
            message = f"{describe(utterance.audio)} {error} {advice}".rstrip()
            raise RejectedError(error.reason, message) from error
        self.notes.update(recording.notes)
        if recording.over_16_bits and self._settings.codec != "float32":
            self.notes["rounded_to_16_bits"] += 1
        if stop - start > (self._settings.piece_seconds or math.inf) * recording.rate and count < 2:
            self.notes["not_cut_because_of_text_or_arrays"] += 1
        if count > 1:
            self.notes["cut_into_pieces"] += 1

    def _how_to_shorten(self, utterance: Utterance) -> str:
        seconds = self._settings.piece_seconds
        if utterance.text or utterance.arrays:
            cut = "" if seconds else " --piece-seconds 3600"
            return (
                "Its text or arrays describe all of it, so it cannot be cut into pieces. List its "
                "segments in a table with the columns audio, start, end and text, or take the "
                f"audio alone with: --format audio --transcripts ignore{cut}"
            )
        if seconds:
            return f"Pieces of {seconds:g} s are still too long. Ask for shorter ones."
        return "Cut it into pieces, for example with: --piece-seconds 3600"

    def _finished(self, samples: Array, rate: int, new_rate: int) -> Array:
        peak = self._peak(samples)
        samples = resample(samples, rate, new_rate)
        if not len(samples):
            raise RejectedError("empty_audio", f"has no samples left at {new_rate} Hz.")
        self._choose_gain(in_parts(lambda a, b: samples[a:b], 0, len(samples)), new_rate)
        self._note_peak(peak)
        return self._as_stored(samples, self.gain)

    @contextmanager
    def _spooled(
        self, recording: Recording, span: tuple[int, int], new_rate: int
    ) -> Iterator[Array | LongAudio]:
        """As `_finished`, through a scratch file. So a late fault is met before any is stored."""
        length, peaks = resampled_length(span[1] - span[0], recording.rate, new_rate), []

        def checked() -> Iterator[Array]:
            for part in in_parts(recording.read, *span):
                peaks.append(self._peak(part))
                yield part

        with tempfile.TemporaryFile(dir=self._scratch) as file:
            # Samples that are still to be levelled must not be rounded or clipped yet.
            as_spooled = self._as_stored if self._settings.loudness is None else to_float
            for part in map(as_spooled, resample_parts(checked(), recording.rate, new_rate)):
                file.write(np.ascontiguousarray(part).data)
            dtype, size = part.dtype, part.itemsize
            file.truncate(length * size)  # soxr may round a length that ends in a half otherwise.

            def spooled(start: int, stop: int) -> Array:
                return np.frombuffer(read_at(file, start * size, (stop - start) * size), dtype)

            self._choose_gain(in_parts(spooled, 0, length), new_rate)
            self._note_peak(max(peaks))
            gain = self.gain

            def read(start: int, stop: int) -> Array:
                return self._as_stored(spooled(start, stop), gain)

            is_long = length > limits.CLIP_SAMPLES
            yield LongAudio(read, read(0, 1).dtype, length) if is_long else read(0, length)

    def _choose_gain(self, parts: Iterable[Array], rate: int) -> None:
        """The parts are at the new rate, since resampling moves peaks and may take sound away."""
        if self._settings.loudness is None:
            return
        if rate < loudness.LOWEST_RATE:
            raise RejectedError(
                "unsupported_audio",
                f"would have {rate:,} Hz, and --loudness needs {loudness.LOWEST_RATE:,}. Pass a "
                "higher --sample-rate.",
            )
        self.gain, note = loudness.gain_to(self._settings.loudness, map(to_float, parts), rate)
        self.notes.update([note] if note else [])

    def _as_stored(self, samples: Array, gain: float = 1.0) -> Array:
        if gain != 1:
            samples = to_float(samples) * np.float32(gain)
        return to_float(samples) if self._settings.codec == "float32" else to_pcm16(samples)

    def _peak(self, samples: Array) -> float:
        if (peak := _peak(samples)) > _LARGEST_CLIPPED and self._settings.codec != "float32":
            raise RejectedError(
                "audio_out_of_range",
                f"holds floats up to {peak:g}, which 16 bits would clip at 1. Scale them to "
                "[-1, 1], or pass --codec float32.",
            )
        return peak

    def _note_peak(self, peak: float) -> None:
        if peak > 1 and self._settings.codec != "float32" and self._settings.loudness is None:
            self.notes["clipped"] += 1

    def _recording(self, utterance: Utterance, stack: ExitStack, *, cut: bool) -> Recording:
        audio: Any = utterance.audio
        if isinstance(audio, np.ndarray):
            return from_array(audio, utterance.sample_rate or 0, utterance.channels)
        if not utterance.start and utterance.end is None:
            return open_recording(audio, Request(utterance.channels, not cut, self._scratch), stack)
        key = (audio, utterance.channels)
        if key not in self._open:
            if len(self._open) == _OPEN_RECORDINGS:
                self._open.popitem(last=False)[1][1].close()
            request = Request(utterance.channels, False, self._scratch)
            with ExitStack() as own:
                try:
                    self._open[key] = open_recording(audio, request, own), own.pop_all()
                except RejectedError as error:
                    self._open[key] = RejectedError(error.reason, error.message), ExitStack()
        self._open.move_to_end(key)
        recording = self._open[key][0]
        if isinstance(recording, RejectedError):
            raise RejectedError(recording.reason, recording.message)
        return recording


def _prepared(utterance: Utterance) -> Utterance:
    assert utterance.prepare is not None
    result = utterance.prepare(utterance.replace(arrays=load_arrays(utterance.arrays)))
    if not isinstance(result, Utterance) or result.id != utterance.id:
        raise InputError(f"{utterance.id}: prepare must return an Utterance with the same id.")
    return normalised(result)


def _segment(utterance: Utterance, recording: Recording) -> tuple[int, int]:
    if not recording.samples:
        raise RejectedError("empty_audio", "has no samples.")
    seconds = recording.samples / recording.rate
    end = seconds if utterance.end is None else utterance.end
    if end > seconds + _OVERRUN_SECONDS or utterance.start >= seconds:
        raise RejectedError(
            "segment_out_of_range",
            f"lasts {seconds:.2f} s, but the segment runs from {utterance.start:g} to {end:g} s.",
        )
    start = round(utterance.start * recording.rate)
    stop = min(round(end * recording.rate), recording.samples)
    if stop <= start:
        raise RejectedError("empty_segment", f"has no samples from {utterance.start} to {end} s.")
    return start, stop


def _peak(samples: Array) -> float:
    """The peak of float samples, which is checked. Integers cannot be out of range."""
    if samples.dtype == np.int16:
        return 0.0
    peak = float(np.maximum(samples.max(), -samples.min()))
    if not np.isfinite(peak):
        raise RejectedError("nan_audio", "holds NaN or infinity.")
    if peak > _LARGEST_PEAK:
        raise RejectedError(
            "audio_out_of_range", f"holds floats up to {peak:g}. Scale them to [-1, 1]."
        )
    return peak


def _record(
    utterance: Utterance,
    id: str,
    arrays: dict[str, Array],
    audio: Array | LongAudio | None,
    rate: int,
) -> Record:
    labels = (id, utterance.text, utterance.speaker, utterance.language, utterance.split)
    if audio is None and not (utterance.text or arrays or utterance.fields):
        raise RejectedError("empty_record", "It has no audio, no text and no arrays.")
    try:
        return Record(*labels, audio, rate, arrays, utterance.fields)
    except InputError as error:
        raise RejectedError("invalid_record", str(error)) from error
