"""A recipe for models that are told each phone's duration, such as FastSpeech 2 and FastPitch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxtts_data import Corpus, OptionError
from jaxtts_data.features import Mel
from jaxtts_data.recipes import ArrayInfo, Axis, Field, Row, Rule, Spec, check_options

_FIX = "Compute it from the audio and the text: jaxtts-data compute CORPUS --for fastspeech"
# Aligners and pitch trackers pad a clip's ends in their own ways, which moves the count this far.
_MOST_PADDING_FRAMES = 4


@dataclass(frozen=True, kw_only=True)
class FastSpeech:
    """Phones with their durations, pitch and a mel, which agree frame for frame.

    A batch of B rows holds `speaker_id` and `language_id`, (B,) int32, and these, padded with 0:

        phone_id, durations  (B, phones) int32             phone_id_lengths  (B,) int32
        mel                  (B, num_mels, frames) float32  mel_lengths       (B,) int32
        pitch                (B, frames) float32, in Hz, and 0 where it was stored as unvoiced

    A row's durations sum to its `mel_lengths`. A very short phone may have no frame.

    Attributes:
        mel: Its frames are the ones that count. Durations and pitch that `compute` made at another
            rate are moved to them. Those from elsewhere must be at its rate.
        return_energy: Whether to add `energy`, (B, frames) float32: the norm of each frame of the
            mel's linear spectrogram.
        min_seconds, max_seconds: Limits, with both ends included.
        frame_multiple, phone_multiple: Buckets' widths are multiples of these.
        train: Nothing here is random, so evaluation gets the same examples.
    """

    mel: Mel = field(default_factory=Mel.hifigan)
    return_energy: bool = False
    min_seconds: float | None = None
    max_seconds: float | None = None
    frame_multiple: int = 8
    phone_multiple: int = 8
    train: bool = True

    def __post_init__(self) -> None:
        check_options(self, above_zero=["max_seconds"])

    @property
    def columns_read(self) -> tuple[str, ...]:
        return ("speaker", "language")

    def spec(self, corpus: Corpus) -> Spec:
        mel = self.mel
        rates = {name: self._frame_rate(corpus, name) for name in ("durations", "pitch")}
        for name in ("phone_id", "audio"):
            ArrayInfo(corpus, name, _FIX * (name != "audio"))
        samples = corpus.lengths(sample_rate=mel.sample_rate)
        ids = {key: corpus.column(key).to_numpy() for key in ("speaker_id", "language_id")}

        def example(record: dict[str, Any], row: Row) -> dict[str, Any]:
            bands = mel(record["audio"])
            frames = bands.shape[1]
            made = {
                "phone_id": record["phone_id"],
                "durations": self._durations(record["durations"], rates["durations"], frames),
                "pitch": self._pitch(record["pitch"], rates["pitch"], frames),
                "mel": bands,
            }
            if self.return_energy:
                made["energy"] = np.linalg.norm(mel.linear(record["audio"]), axis=0)
            return made | {key: values[row.position] for key, values in ids.items()}

        return Spec(
            axes={
                "frames": Axis(mel.frames(samples), self.frame_multiple, mel.frame_rate),
                "phones": Axis(corpus.lengths("phone_id"), self.phone_multiple),
            },
            example=example,
            fields={
                "phone_id": Field(("phones",), "int32", lengths="phone_id_lengths"),
                "durations": Field(("phones",), "int32"),
                "mel": Field((mel.num_mels, "frames"), lengths="mel_lengths"),
                **dict.fromkeys(["pitch", *["energy"] * self.return_energy], Field(("frames",))),
                **dict.fromkeys(ids, Field((), "int32")),
            },
            arrays=("audio", "phone_id", "durations", "pitch"),
            exclude=self._rules(corpus, samples, rates),
            sample_rate=mel.sample_rate,
            depends_on={"speaker and language ids": tuple(ids.values()), "frame rates": rates},
        )

    def _frame_rate(self, corpus: Corpus, name: str) -> float:
        wanted = self.mel.frame_rate
        rates = {rate or wanted for rate in ArrayInfo(corpus, name, _FIX).frame_rates} or {wanted}
        if len(rates) > 1 or min(rates) < wanted / 2:
            listed = " and ".join(f"{rate:g}" for rate in sorted(rates))
            raise OptionError(
                f"{name!r} has {listed} frames a second. FastSpeech needs one rate, of at least "
                f"half the mel's. Compute alignment and pitch with --frame-rate {wanted} "
                "--overwrite, on a copy of the corpus if another model needs them as they are."
            )
        return rates.pop()

    def _durations(self, stored: np.ndarray, rate: float, frames: int) -> np.ndarray:
        """Boundaries are moved, not durations, so that no error adds up."""
        ends = np.rint(np.cumsum(stored, dtype=np.float64) * (self.mel.frame_rate / rate))
        ends[-1] = frames
        return np.diff(np.minimum(ends, frames), prepend=0).astype(np.int32)

    def _pitch(self, stored: np.ndarray, rate: float, frames: int) -> np.ndarray:
        """Each frame's nearest value. One between a voiced and an unvoiced value would be false."""
        places = np.arange(frames) * (rate / self.mel.frame_rate)
        return np.asarray(stored.take(np.rint(places).astype(int), mode="clip"))

    def _rules(self, corpus: Corpus, samples: np.ndarray, rates: Mapping[str, float]) -> list[Rule]:
        seconds, phones = samples / self.mel.sample_rate, corpus.lengths("phone_id")
        if "durations.sum" not in corpus.columns:
            raise OptionError(f"'durations' must hold one number for each phone. {_FIX}")
        counts = {
            "durations": np.asarray(corpus.column("durations.sum").fill_null(0)),
            "pitch": corpus.lengths("pitch"),
        }
        fix = f"Store it at the mel's {self.mel.frame_rate:g} frames a second, or compute it."
        return [
            Rule("no_frames", self.mel.frames(samples) < 1, "shorter than a mel frame"),
            Rule(
                "unaligned",
                (phones != corpus.lengths("durations")) | (phones == 0),
                "without one duration for each phone",
            ),
            *(
                Rule(
                    f"{name}_frames",
                    (count == 0) | (np.abs(count - seconds * rates[name]) > _MOST_PADDING_FRAMES),
                    f"whose {name!r} does not span their audio",
                    fix,
                )
                for name, count in counts.items()
            ),
            *Rule.outside_seconds(seconds, self.min_seconds, self.max_seconds),
        ]
