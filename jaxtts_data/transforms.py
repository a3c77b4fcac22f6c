"""The recipes' steps, as Grain transforms. Each takes a dict and returns a new one.

A step on audio is written once, as `on_spans`, for all the rows of a batch. A recipe calls that,
and so reads only the samples that it keeps. Grain's `map` runs it on one record.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import grain
import numpy as np

from jaxtts_data.amphion import align
from jaxtts_data.base.audio import Array, resample, resampled_length, to_float
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import one_of, whole
from jaxtts_data.features import levels
from jaxtts_data.features.mel import Mel
from jaxtts_data.plan.randomness import Random, Randoms
from jaxtts_data.spec import Columns, Field, RowFlag, Spans, Widths
from jaxtts_data.spec.padding import Canvas, Layout
from jaxtts_data.spec.rows import EXAMPLES, by_row
from jaxtts_data.text.tokenizer import Adapter, AnyTokenizer

__all__ = [
    "AddNoise",
    "AlignFrames",
    "Clip",
    "Crop",
    "InterpolatePitch",
    "MelSpectrogram",
    "NormalizePeak",
    "NormalizeRMS",
    "Pad",
    "PadToHop",
    "Resample",
    "Segment",
    "ShortenPhones",
    "SlicePrompt",
    "SplitReference",
    "Tokenize",
    "TrimSilence",
]

Generator = Random | np.random.Generator

_PCM = np.dtype(np.int16)
_FRAME_KEYS = ("code", "pitch", "phone_id_frame")
_PHONE_KEYS = ("durations", "phone_id")


class _AudioMap(grain.transforms.Map):
    columns_read = ()

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        return {**record, "audio": self.on_spans(Spans.whole([record["audio"]])).read_row(0)}

    def on_spans(self, audio: Spans) -> Spans:
        raise NotImplementedError


class _RandomAudioMap(grain.transforms.RandomMap):
    columns_read = ()

    def random_map(self, record: dict[str, Any], rng: Generator) -> dict[str, Any]:
        changed = self.on_spans(Spans.whole([record["audio"]]), _OneStream(rng))
        return {**record, "audio": changed.read_row(0)}

    def on_spans(self, audio: Spans, random: Randoms) -> Spans:
        raise NotImplementedError


class _OneStream(Randoms):
    """The draws of one record's generator, as those of a batch of one row."""

    def __init__(self, rng: Generator) -> None:
        self._rng = rng

    def each(self) -> list[Any]:
        return [self._rng]

    def integers(
        self, low: Any, high: Any = None, *, endpoint: bool = False, where: Any = True
    ) -> Array:
        low, high = np.asarray(low).item(), np.asarray(high).item()
        return np.array([self._rng.integers(low, high, endpoint=endpoint)])


class MeasuringMap(grain.transforms.Map):
    """A step that finds a few numbers in a whole clip, by which it can then change any part of it.

    A stream keeps those numbers for the steps in `Spec.prepare`, and then reads only crops.
    """

    numbers: ClassVar[int] = 1

    columns_read = ()

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        return self.given(record, self.measure(record))

    def given(self, record: dict[str, Any], measured: Sequence[float]) -> dict[str, Any]:
        changed = self.on_spans(Spans.whole([record["audio"]]), np.array([measured]))
        return {**record, "audio": changed.read_row(0)}

    def measure(self, record: Mapping[str, Any]) -> Sequence[float]:
        raise NotImplementedError

    def on_spans(self, audio: Spans, measured: Array) -> Spans:
        """`measured` has a line for each row. Unless a step says otherwise, that is its gain."""
        return audio.scaled(measured[:, 0])


@dataclass(frozen=True)
class Resample(grain.transforms.Map):
    """Resamples `audio` with soxr, unless it is at `sample_rate` already."""

    sample_rate: int

    columns_read = ()

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        if record["sample_rate"] == self.sample_rate:
            return record
        audio = resample(record["audio"], record["sample_rate"], self.sample_rate)
        return {**record, "audio": audio, "sample_rate": self.sample_rate}

    def lengths(self, samples: Array, rates: Array) -> Array:
        """How many samples it makes of clips with these lengths and rates, both int64."""
        return resampled_length(samples, rates, self.sample_rate)


@dataclass(frozen=True)
class Clip(_AudioMap):
    """Limits `audio` to [-1, 1], which resampling and the float32 codec can exceed."""

    def on_spans(self, audio: Spans) -> Spans:
        # Spans that nothing changes are read straight into the batch.
        is_pcm = not audio.changes and {array.dtype for array in audio.arrays} == {_PCM}
        return audio if is_pcm else audio.map(_clipped)


def _clipped(audio: Array, row: int) -> Array:
    return audio if audio.dtype == _PCM else np.clip(audio, -1, 1)


@dataclass(frozen=True)
class TrimSilence(MeasuringMap):
    """Cuts 10 ms from each end, and then the frames that are `trim_db` below the loudest."""

    trim_db: float = 45.0
    frame_length: int = 1024
    hop_length: int = 256
    numbers: ClassVar[int] = 2

    def measure(self, record: Mapping[str, Any]) -> Sequence[float]:
        """The first sample that is kept, and how many are."""
        kept = levels.sounding(
            record["audio"],
            sample_rate=record["sample_rate"],
            trim_db=self.trim_db,
            frame_length=self.frame_length,
            hop_length=self.hop_length,
        )
        return kept.start, kept.stop - kept.start

    def on_spans(self, audio: Spans, measured: Array) -> Spans:
        return audio.crop(*measured.astype(np.int64).T)


@dataclass(frozen=True)
class NormalizePeak(MeasuringMap):
    """Scales `audio` so that its largest magnitude is `peak`. Silence stays as it is."""

    peak: float = 0.95

    def measure(self, record: Mapping[str, Any]) -> Sequence[float]:
        """The gain."""
        return (levels.peak_gain(record["audio"], self.peak),)


@dataclass(frozen=True)
class NormalizeRMS(MeasuringMap):
    """Scales `audio` so that its RMS is `db_level` dB of full scale. Silence stays as it is."""

    db_level: float = -27.0

    def measure(self, record: Mapping[str, Any]) -> Sequence[float]:
        """The gain."""
        return (levels.rms_gain(record["audio"], self.db_level),)


@dataclass(frozen=True)
class AddNoise(_RandomAudioMap):
    """Adds Gaussian noise to `audio`. The default deviation is one step of 16-bit audio."""

    deviation: float = 1 / 32768

    def on_spans(self, audio: Spans, random: Randoms) -> Spans:
        deviation, pairs = np.float32(self.deviation), zip(audio.read(), random.each(), strict=True)
        return Spans.whole(
            [to_float(x) + deviation * rng.standard_normal(len(x), np.float32) for x, rng in pairs]
        )


@dataclass(frozen=True)
class Crop(_RandomAudioMap):
    """Keeps `length` samples from a random place in `audio`. A shorter clip is kept whole."""

    length: int

    def on_spans(self, audio: Spans, random: Randoms) -> Spans:
        last = np.maximum(0, audio.lengths - self.length)
        return audio.crop(random.integers(0, last, endpoint=True), self.length)


@dataclass(frozen=True)
class PadToHop(_AudioMap):
    """Adds zeros up to the next multiple of the hop. An exact multiple gains a whole hop."""

    hop_len: int = 256

    def on_spans(self, audio: Spans) -> Spans:
        return audio.crop(0, self.lengths(audio.lengths), pad=True)

    def lengths(self, samples: Any) -> Any:
        """How many samples it makes of a length, or of an array of them."""
        return (samples // self.hop_len + 1) * self.hop_len


@dataclass(frozen=True)
class Segment(_RandomAudioMap):
    """WaveGrad's crop: exactly `seq_len` samples, from any start, not only a multiple of the hop.

    Before the crop, the clip is padded with zeros to `seq_len + pad_short`, and then by `PadToHop`.
    """

    seq_len: int = 6144
    hop_len: int = 256
    pad_short: int = 0

    def __post_init__(self) -> None:
        whole("pad_short", self.pad_short, 0)
        if whole("seq_len", self.seq_len) % whole("hop_len", self.hop_len):
            raise OptionError(
                f"seq_len={self.seq_len} is not a multiple of the hop, {self.hop_len}. "
                f"Use seq_len={PadToHop(self.hop_len).lengths(self.seq_len)}."
            )

    def on_spans(self, audio: Spans, random: Randoms) -> Spans:
        lengths = np.maximum(audio.lengths, self.seq_len + self.pad_short)
        last = PadToHop(self.hop_len).lengths(lengths) - self.seq_len
        return audio.crop(random.integers(0, last, endpoint=True), self.seq_len, pad=True)


@dataclass(frozen=True)
class SlicePrompt(grain.transforms.RandomMap):
    """Adds `conditioning`, a view of part of the audio, and `cond_idxs`, its start and end.

    The start is random, and so is the length, between the two limits. If the clip is shorter than
    that length, half of it is taken. With `train=False`, the length is midway between the
    limits and the start is 0. The slice is of `reference_audio`, if the record has it.
    """

    min_conditioning_length: int = 66150
    max_conditioning_length: int = 132300
    train: bool = True

    def __post_init__(self) -> None:
        least = whole("min_conditioning_length", self.min_conditioning_length)
        most = whole("max_conditioning_length", self.max_conditioning_length)
        if least > most:
            raise OptionError(
                f"min_conditioning_length={least} is more than max_conditioning_length={most}. "
                "Change one of them."
            )

    def random_map(self, record: dict[str, Any], rng: Generator) -> dict[str, Any]:
        audio = Spans.whole([record.get("reference_audio", record["audio"])])
        (prompt,) = by_row(self.on_spans(audio, _OneStream(rng)), 1)
        return {**record, **prompt}

    def on_spans(self, audio: Spans, random: Randoms) -> Columns:
        """Returns `conditioning` and `cond_idxs` for every row."""
        least, most = self.min_conditioning_length, self.max_conditioning_length
        drawn = random.integers(least, most, endpoint=True) if self.train else (least + most) // 2
        lengths = np.where(audio.lengths < drawn, audio.lengths // 2, drawn)
        spare = audio.lengths - lengths
        starts = random.integers(0, spare, endpoint=True) if self.train else 0 * spare
        return {
            "conditioning": audio.crop(starts, lengths),
            "cond_idxs": np.array([starts, starts + lengths], np.int32).T,
        }


@dataclass(frozen=True)
class AlignFrames(grain.transforms.Map):
    """Gives `code`, `pitch` and `durations` the same number of frames, as Amphion does."""

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        code, pitch, durations = align(record["code"], record["pitch"], record["durations"])
        return {**record, "code": code, "pitch": pitch, "durations": durations}


@dataclass(frozen=True)
class InterpolatePitch(grain.transforms.Map):
    """Replaces zeros in `pitch` by a straight line in Hz between their voiced neighbours."""

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        pitch = record["pitch"]
        voiced = np.flatnonzero(pitch)
        if len(voiced) == len(pitch):
            return record
        if not len(voiced):
            raise InputError(f"Record {record['id']!r} has no voiced frame to interpolate from.")
        filled = np.interp(np.arange(len(pitch)), voiced, pitch[voiced])
        return {**record, "pitch": filled.astype(np.float32)}


@dataclass(frozen=True)
class SplitReference(grain.transforms.RandomMap):
    """Moves 10% to 50% of an aligned record's phones, and their frames, to `ref_*` keys.

    What is left is joined, and stays under `code`, `pitch`, `durations` and `phone_id`. Both parts
    get `phone_id_frame`, each phone repeated by its duration. If either part would have no frames,
    the split is moved by as few phones as possible.

    If the record has a `reference_record`, the prompt is taken from that one instead, and the
    target is the whole record.

    Attributes:
        clip_mode: "start" takes the first phones. "mid" starts anywhere, but never takes the last.
    """

    clip_mode: Literal["start", "mid"] = "start"

    def __post_init__(self) -> None:
        one_of("clip_mode", self.clip_mode, ("start", "mid"))

    def random_map(self, record: dict[str, Any], rng: Generator) -> dict[str, Any]:
        (parts,) = by_row(self.on_rows([record], _OneStream(rng)), 1)
        return {**record, **parts}

    def on_rows(self, records: Sequence[Mapping[str, Any]], random: Randoms) -> Columns:
        """Returns both parts of every record, as a list under each key."""
        sources = [record.get("reference_record") or record for record in records]
        of_sources = _Phones(sources)
        own = np.array([source is record for source, record in zip(sources, records, strict=True)])
        of_records = of_sources if own.all() else _Phones(records)
        first, end = self._prompts(of_sources, of_records.counts, random)
        frames = of_sources.frames_before(first), of_sources.frames_before(end)
        parts: Columns = {}
        for keys, (low, high) in ((_FRAME_KEYS, frames), (_PHONE_KEYS, (first, end))):
            cuts = list(map(slice, low.tolist(), high.tolist()))
            gaps = cuts if own.all() else list(map(slice, low * own, high * own))
            for key in keys:
                parts["ref_" + key] = [
                    array[..., cut] for array, cut in zip(of_sources[key], cuts, strict=True)
                ]
                parts[key] = list(map(_without, of_records[key], gaps))
        return parts

    def _prompts(self, sources: "_Phones", phones: Array, random: Randoms) -> tuple[Array, Array]:
        """Each prompt's first phone and its end. Its size goes by the target's `phones`."""
        least, most = (0.1 * phones).astype(int), (0.5 * phones).astype(int)
        size = np.maximum(1, random.integers(least, most, endpoint=True))
        size = np.minimum(size, sources.counts - 1)
        if self.clip_mode == "mid":
            first = random.integers(0, sources.counts - size - 1, endpoint=True)
        else:
            first = ((size == 1) & (sources.frames_before(1) == 0)).astype(int)
        end = np.minimum(first + size, sources.counts)
        taken = sources.frames_before(end) - sources.frames_before(first)
        lopsided = (taken == 0) | (taken == sources.frames_before(sources.counts))
        for row in np.flatnonzero(lopsided).tolist():
            first[row], end[row] = _with_frames(sources.records[row], first[row], end[row])
        return first, end


class _Phones(dict[str, list[Array]]):
    """Some records' arrays by key, with `phone_id_frame`. Their phones are summed as one array."""

    def __init__(self, records: Sequence[Mapping[str, Any]]) -> None:
        for key in ("code", "pitch", *_PHONE_KEYS):
            self[key] = [record[key] for record in records]
        self.records, self.counts = records, np.array([*map(len, self["durations"])])
        durations = np.concatenate(self["durations"])
        self._frames = np.cumulative_sum(durations, dtype=np.int64, include_initial=True)
        bounds = np.cumulative_sum(self.counts, include_initial=True)
        self._firsts = bounds[:-1]
        repeated = np.concatenate(self["phone_id"]).repeat(durations)
        edges = itertools.pairwise(self._frames[bounds].tolist())
        self["phone_id_frame"] = [repeated[low:high] for low, high in edges]

    def frames_before(self, phones: Array | int) -> Array:
        """How many frames each record has before one of its phones."""
        return np.asarray(self._frames[self._firsts + phones] - self._frames[self._firsts])


def _without(array: Array, gap: slice) -> Array:
    rest = array[..., gap.stop :]
    return np.concatenate([array[..., : gap.start], rest], -1) if gap.start else rest


def _with_frames(record: Mapping[str, Any], first: int, end: int) -> tuple[int, int]:
    """Moves a prompt that has none of the record's frames, or all of them."""
    sounding = np.flatnonzero(record["durations"]).tolist()
    if len(sounding) < 2:
        raise InputError(f"Record {record['id']!r} needs two phones with frames to be split.")
    if first <= sounding[0] < end:
        return first, sounding[-1]
    if sounding[-2] >= end:
        return first, min(phone for phone in sounding if phone >= end) + 1
    return max(phone for phone in sounding if phone < first), end


@dataclass(frozen=True)
class ShortenPhones(grain.transforms.Map):
    """Drops phones from the end of a split example's target or prompt, until it fits.

    It sets `RowFlag.SHORTENED` in `row_flags`. A first phone that alone is too long is cut.

    Attributes:
        prefix: "" for the target, and "ref_" for the prompt.
    """

    max_frames: int
    max_phones: int | None = None
    prefix: Literal["", "ref_"] = ""

    def map(self, example: dict[str, Any]) -> dict[str, Any]:
        durations = example[self.prefix + "durations"]
        phones = min(len(durations), self.max_phones or len(durations))
        if phones == len(durations) and len(example[self.prefix + "pitch"]) <= self.max_frames:
            return example
        ends = np.cumsum(durations)
        phones = min(phones, int(np.searchsorted(ends, self.max_frames, side="right")))
        kept = slice(phones)
        durations = durations[kept]
        if not durations.any():
            first = int(np.argmax(ends > 0))
            kept = slice(first, first + 1)
            durations = np.minimum(ends[kept], self.max_frames).astype(durations.dtype)
        frames = int(durations.sum())
        shorter = {key: example[self.prefix + key][..., :frames] for key in _FRAME_KEYS}
        shorter |= {"durations": durations, "phone_id": example[f"{self.prefix}phone_id"][kept]}
        return {
            **example,
            **{self.prefix + key: array for key, array in shorter.items()},
            "row_flags": example.get("row_flags", 0) | RowFlag.SHORTENED,
        }


@dataclass(frozen=True)
class MelSpectrogram(grain.transforms.Map):
    """Adds `mel`, float32 of shape `(num_mels, frames)`, from `audio`.

    Attributes:
        drop_last: Whether to drop the last frame, so that a vocoder gets one frame for each hop.
    """

    mel: Mel
    drop_last: bool = False

    columns_read = ()

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        if record["sample_rate"] != self.mel.sample_rate:
            raise InputError(
                f"Record {record['id']!r} is at {record['sample_rate']} Hz, but the mel is for "
                f"{self.mel.sample_rate} Hz. Put Resample({self.mel.sample_rate}) before it."
            )
        mel = self.mel(record["audio"])
        return {**record, "mel": mel[:, :-1] if self.drop_last else mel}


@dataclass(frozen=True)
class Tokenize(grain.transforms.Map):
    """Adds `tokens`, int32 of shape `(n,)`, from the record's `text` and `language`."""

    tokenizer: AnyTokenizer

    columns_read = ("text", "language")

    def __post_init__(self) -> None:
        _ = self._adapter  # A tokenizer that cannot be used is refused here, not in a worker.

    @functools.cached_property
    def _adapter(self) -> Adapter:
        return Adapter(self.tokenizer)

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        return {**record, "tokens": self._adapter.encode(record["text"], record["language"])}


@dataclass(frozen=True)
class Pad(grain.transforms.Map):
    """Pads an example to static shapes, ready for Grain's `Batch`. Other keys are dropped.

    Attributes:
        fields: The result's arrays.
        widths: The sizes of the axes that the fields name, if they name any.
    """

    fields: Mapping[str, Field]
    widths: Widths = field(default_factory=dict)

    def map(self, example: Mapping[str, Any]) -> dict[str, Array]:
        canvas = Canvas(Layout(self.fields, self.widths), rows=1)
        try:
            canvas.write({EXAMPLES: [example]})
        except InputError as error:
            raise InputError(
                f"Record {example.get('id')!r} cannot be padded: {error} "
                "Change the field, or leave the record out with corpus.select()."
            ) from None
        return {key: array[0, ...] for key, array in canvas.finish().items()}
