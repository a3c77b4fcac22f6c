"""Crops of one length from recordings of any length, for vocoders and codecs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any

import jax
import numpy as np

from jaxtts_data import Corpus, OptionError
from jaxtts_data.features import Mel
from jaxtts_data.recipes import (
    AllRows,
    ArrayInfo,
    Axis,
    Field,
    Rows,
    Rule,
    Spans,
    Spec,
    TorchForm,
    check_options,
    pcm_dtype,
    widened,
)
from jaxtts_data.transforms import (
    NormalizePeak,
    NormalizeRMS,
    Resample,
)

# `start` is an int32. That is enough for 12 hours at 48 kHz.
_MOST_SAMPLES = 2**31 - 1
# soxr's filter reaches less far than this to each side, in samples of the lower rate.
_MARGIN = 256
# `loudness_db` raises a crop by 30 dB at most, or it would turn a pause into loud hiss.
_MOST_BOOST = 10 ** (30 / 20)
# Extractors pad or drop a few frames at the ends. A larger difference means a wrong frame rate.
_SLACK_FRAMES, _SLACK_SECONDS = 2, 0.1


@dataclass(frozen=True, kw_only=True)
class Vocoder:
    """Crops of audio, which draw every second of the corpus equally often. It needs no text.

    A batch of B rows holds `audio`, (B, segment) float32, and `start`, (B,) int32: the crop's first
    sample in its record, counted at `sample_rate`. A shorter record is padded with zeros.

    Attributes:
        segment: The samples in a crop.
        mel: Adds `mel`, (B, num_mels, segment / hop), of the crop as it is in the batch.
        arrays: Stored arrays whose last axis is time, to crop along with the audio. Give each one's
            frames a second, as in `{"code": 75}`. For computed arrays a list of names is enough.
        loudness_db: Brings each crop's RMS to this level, in dB of full scale, such as -24.
        gain_db: The range of a random gain, such as `(-6, 0)`. It comes after `loudness_db`.
        invert_phase: Whether a random half of the crops change sign.
        train: False gives a record the same crop every time, with no random gain or sign.
    """

    sample_rate: int
    segment: int
    mel: Mel | None = None
    arrays: Mapping[str, float | None] | Sequence[str] = ()
    loudness_db: float | None = None
    gain_db: tuple[float, float] | None = None
    invert_phase: bool = False
    train: bool = True

    def __post_init__(self) -> None:
        check_options(self, may_be_negative=["loudness_db"])
        if self.loudness_db is not None and not -np.inf < self.loudness_db <= 0:
            raise OptionError(f"loudness_db must be 0 or less, such as -24: {self.loudness_db}.")
        self._check_mel()
        self._check_arrays()
        if self.gain_db is not None:
            ends = np.asarray(self.gain_db)
            is_pair = ends.shape == (2,) and ends.dtype.kind in "iuf"
            if not is_pair or not -np.inf < ends[0] <= ends[1] < np.inf:
                raise OptionError(
                    f"gain_db must be (least, most), such as (-6, 0), not {self.gain_db!r}."
                )
            object.__setattr__(self, "gain_db", tuple(self.gain_db))

    def _check_mel(self) -> None:
        if (mel := self.mel) is None:
            return
        if mel.sample_rate != self.sample_rate:
            raise OptionError(
                f"The mel is for {mel.sample_rate} Hz, but sample_rate={self.sample_rate}. "
                "Give them the same rate."
            )
        if spare := self.segment % mel.hop_length:
            raise OptionError(
                f"segment={self.segment} is not a multiple of the mel's hop, {mel.hop_length}. "
                f"Use segment={self.segment - spare + mel.hop_length}."
            )

    def _check_arrays(self) -> None:
        arrays = self.arrays
        is_listed = isinstance(arrays, Mapping | list | tuple)
        if not is_listed or not all(isinstance(name, str) for name in arrays):
            raise OptionError(f"arrays must be such as ['code'] or {{'code': 75}}, not {arrays!r}.")
        for name, rate in self._frame_rates.items():
            if name in ("audio", "start") or (name == "mel" and self.mel):
                raise OptionError(f"The batch has {name!r} already. Take it out of arrays.")
            is_rate = isinstance(rate, Real) and 0 < float(rate) <= self.sample_rate
            if rate is not None and not is_rate:
                raise OptionError(
                    f"The frame rate of {name!r} must be a number above 0, and at most "
                    f"sample_rate, not {rate!r}."
                )

    @property
    def _frame_rates(self) -> Mapping[str, float | None]:
        return self.arrays if isinstance(self.arrays, Mapping) else dict.fromkeys(self.arrays)

    columns_read = ()

    def spec(self, corpus: Corpus) -> Spec:
        rate, segment = self.sample_rate, self.segment
        samples = corpus.lengths(sample_rate=rate)
        frames = _FrameArrays(corpus, self._frame_rates, rate, segment)
        fields, exclude = frames.describe(samples)
        varies = self.train and (self.gain_db is not None or self.invert_phase)
        changes_level = varies or self.loudness_db is not None
        pcm = None if changes_level else pcm_dtype(corpus, rate)
        fields["audio"] = Field((segment,), audio=True, compact_dtype=pcm)
        fields["start"] = Field((), "int32")
        if mel := self.mel:
            fields["mel"] = Field(
                (mel.num_mels, segment // mel.hop_length),
                batched=lambda batch: mel.by_hop(batch["audio"]),
                derived=True,
            )
        resamples = bool(corpus.sample_rates - {rate})
        stored_rates = corpus.column("sample_rate").to_numpy() if resamples else None

        @AllRows
        def example(rows: Rows) -> dict[str, Any]:
            audio, arrays = rows.spans("audio"), {name: rows.spans(name) for name in frames.hops}
            rates = None if stored_rates is None else stored_rates[rows.positions].astype(np.int64)
            room = audio.lengths if rates is None else Resample(rate).lengths(audio.lengths, rates)
            room = frames.covered(room, {name: spans.lengths for name, spans in arrays.items()})
            last = np.maximum(room - segment, 0) // frames.step
            starts = rows.random.integers(0, last, endpoint=True) * frames.step
            if rates is None:
                audio = audio.crop(starts, segment)
            else:
                audio = _resampled_crops(audio, rates, rate, starts, segment)
            if changes_level:
                audio = self._levelled(audio, rows)
            return {
                "audio": audio.crop(0, segment, pad=True),
                "start": starts,
                **{name: frames.crop(name, spans, starts) for name, spans in arrays.items()},
            }

        too_long = Rule(
            "too_long",
            samples > _MOST_SAMPLES,
            f"of over {_MOST_SAMPLES / rate / 3600:.1f} hours, which an int32 `start` cannot reach",
            "Convert them with --piece-seconds 3600.",
        )
        hops = {name: str(hop) for name, hop in frames.hops.items()}
        return Spec(
            axes={"samples": Axis(np.full(len(corpus), segment), per_second=rate, width=segment)},
            example=example,
            fields=fields,
            arrays=("audio", *hops),
            exclude=[too_long, *exclude],
            count=[Rule("padded", samples < segment, f"shorter than segment={segment}")],
            # Given a rate, the stream would resample whole records.
            sample_rate=None if resamples else rate,
            pcm=True,
            # A short record is drawn as often as any other stretch that fills one crop.
            weights=np.maximum(samples, segment) / rate,
            depends_on={"frame rates": hops} if hops else {},
        )

    def _levelled(self, audio: Spans, rows: Rows) -> Spans:
        """Reads the crops and sets their levels. One that would clip is turned down to fit."""
        # Both are always drawn, so that turning one option on does not change the other's draws.
        shares, flipped = rows.random.random(), rows.random.random() < 0.5
        least, most = self.gain_db if self.gain_db and self.train else (0, 0)
        gains = 10 ** ((least + (most - least) * shares) / 20)
        signs = np.where(flipped & self.invert_phase & self.train, -1, 1)
        crops = audio.read()
        for row, crop in enumerate(crops):
            if self.loudness_db is not None:
                (boost,) = NormalizeRMS(self.loudness_db).measure({"audio": crop})
                gains[row] *= min(boost, _MOST_BOOST)
            gains[row] = min(gains[row], *NormalizePeak(1).measure({"audio": crop}))
        return Spans.whole(crops).scaled(signs * gains)

    def expand(self, batch: Mapping[str, Any]) -> dict[str, jax.Array]:
        """The ordinary batch from a compact one. Call it in the jitted step."""
        full = widened(batch, audio=["audio"], arrays=self.arrays)
        if self.mel:
            full["mel"] = self.mel.by_hop(full["audio"])
        return full

    def torch_form(self, corpus: Corpus) -> TorchForm:
        """The batch also has the records' ids, which say with `start` where a crop is from."""
        return TorchForm(strings={"ids": "id"})


def _resampled_crops(
    audio: Spans, rates: np.ndarray, rate: int, starts: np.ndarray, length: int
) -> Spans:
    """Crops as from the resampled recordings, of which only the crops and their margins are read.

    A period is the shortest time that is whole samples at both rates: 147 at 22,050 Hz are 160 at
    24,000 Hz. Reading starts on a period, so the new samples fall where the whole recording's do.
    """
    common = np.gcd(rates, rate)
    old_period, new_period = rates // common, rate // common
    margins = np.where(rates == rate, 0, _MARGIN * -(-rate // rates))
    first = np.maximum(starts - margins, 0) // new_period
    skipped = starts - first * new_period
    needed = -(-(skipped + length + margins) * old_period // new_period)
    wide = zip(audio.crop(first * old_period, needed).read(), rates.tolist(), strict=True)
    records = (Resample(rate).map({"audio": crop, "sample_rate": old}) for crop, old in wide)
    return Spans.whole([record["audio"] for record in records]).crop(skipped, length)


class _FrameArrays:
    """Some of a corpus's arrays, whose last axis is time.

    Args:
        rates: Each array's frames a second, or None for the rate that it was computed at.

    Attributes:
        hops: The samples in a frame of each array. That need not be a whole number.
        step: The fewest samples that are a whole number of frames of every array.
    """

    def __init__(
        self, corpus: Corpus, rates: Mapping[str, float | None], sample_rate: int, segment: int
    ) -> None:
        self._stored = {name: ArrayInfo(corpus, name) for name in rates}
        self._corpus, self._segment = corpus, segment
        self._rates = {
            name: rate or _computed_rate(name, self._stored[name]) for name, rate in rates.items()
        }
        self.hops = {
            name: Fraction(sample_rate / rate).limit_denominator(1000)
            for name, rate in self._rates.items()
        }
        self.step = math.lcm(*(hop.numerator for hop in self.hops.values()))
        if segment % self.step:
            hops = ", ".join(f"{float(hop):g} for {name!r}" for name, hop in self.hops.items())
            raise OptionError(
                f"segment={segment} is not a whole number of frames, whose samples are {hops}. "
                f"Use a multiple of {self.step}. If that looks wrong, give the frame rate without "
                "rounding, as in 22050 / 256."
            )

    def describe(self, samples: np.ndarray) -> tuple[dict[str, Field], list[Rule]]:
        """The arrays' fields, and the records to exclude, given each record's samples."""
        fields, rules = {}, []
        for name, hop in self.hops.items():
            stored, rate, frames = self._stored[name], self._rates[name], self._corpus.lengths(name)
            shape, odd = stored.padded_shape(-1, int(self._segment / hop))
            smaller = stored.dtype if stored.dtype.itemsize < 4 else None
            fields[name] = Field(shape, stored.batch_dtype, compact_dtype=smaller)
            off = np.abs(frames - samples / float(hop)) > _SLACK_FRAMES + _SLACK_SECONDS * rate
            why = f"whose {name!r} does not have {rate:g} frames a second on its last axis"
            fix = "Check the frame rate, and that time is the last axis."
            rules += [odd, Rule(f"{name}_length", off, why, fix)]
        if self.hops:
            lengths = {name: self._corpus.lengths(name) for name in self.hops}
            short = self.covered(samples, lengths) < self._segment
            why = f"shorter than segment={self._segment}"
            rules.append(Rule("too_short", short, why, "Lower segment."))
        return fields, rules

    def covered(self, samples: np.ndarray, frames: Mapping[str, np.ndarray]) -> np.ndarray:
        """How many of each record's samples have frames in every array."""
        for name, hop in self.hops.items():
            samples = np.minimum(samples, frames[name] * hop.numerator // hop.denominator)
        return samples

    def crop(self, name: str, whole: Spans, starts: np.ndarray) -> Spans:
        """An array's frames for the segments that start at these samples."""
        hop = self.hops[name]
        return whole.crop(starts // hop.numerator * hop.denominator, int(self._segment / hop))


def _computed_rate(name: str, stored: ArrayInfo) -> float:
    rates: set[Any] = {*stored.frame_rates}
    if None in rates:
        raise OptionError(
            f"The corpus does not say how many frames a second {name!r} has. "
            f"Give that, as in arrays={{{name!r}: 75}}."
        )
    if len(rates) > 1:
        raise OptionError(
            f"{name!r} has {min(rates):g} frames a second in one corpus and {max(rates):g} in "
            "another. Compute it at one rate."
        )
    return float(rates.pop())
