"""Mel spectrograms: the options, the presets, and the checks on a call."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from jaxtts_data.base.audio import resample
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import one_of, positive
from jaxtts_data.features import inversion, spectrogram

if TYPE_CHECKING:
    import jax

Samples = TypeVar("Samples", int, np.ndarray, "jax.Array")

_XTTS_SIZES: dict[str, dict[str, Any]] = {
    "dvae": {"fft_size": 1024, "win_length": 1024, "hop_length": 256},
    "conditioning": {"fft_size": 2048, "win_length": 1024, "hop_length": 256},
    "conditioning_no_perceiver": {"fft_size": 4096, "win_length": 4096, "hop_length": 1024},
}


@dataclass(frozen=True, kw_only=True)
class Mel:
    """A mel spectrogram that runs on NumPy arrays and under `jax.jit`.

    A checkpoint needs exactly its own features, so start from a preset such as `Mel.coqui`. A `Mel`
    is hashable: it can be a static argument of a jitted function.

    The output is `clip(gain * ln(max(filters @ |stft| ** power, log_floor)) + offset)`, with a
    periodic Hann window and triangular filters.

    Attributes:
        sample_rate: The audio's rate in Hz. Nothing is resampled here.
        fft_size: Samples in a frame.
        win_length: Samples in the window, which is centred in the frame.
        hop_length: Samples between frames.
        num_mels: Bands.
        fmin: The lowest frequency in Hz.
        fmax: The highest frequency in Hz. None is half the rate.
        scale: The spacing of the bands. librosa's default is "slaney", torchaudio's "htk".
        power: 1 for magnitude, 2 for power.
        center: True pads each end by `fft_size // 2`, for `samples // hop_length + 1` frames.
            False pads by `(fft_size - hop_length) // 2`, for `samples // hop_length` frames, as
            HiFi-GAN and BigVGAN do.
        pad_mode: Whether those ends mirror the clip or are zero.
        preemphasis: `p` in `y[t] = x[t] - p * x[t - 1]`.
        log_floor: The least value whose logarithm is taken. None takes no logarithm.
        gain: A factor, or one a band.
        offset: A term, or one a band.
        clip: The least and the greatest output, or None.
        normalize_filters: True gives every filter the same area, as librosa does by default. False
            gives each a peak of 1, as torchaudio does.
        epsilon: Added under the root of each magnitude, as VITS and HiFi-GAN do.
    """

    sample_rate: int = 22050
    fft_size: int = 1024
    win_length: int = 1024
    hop_length: int = 256
    num_mels: int = 80
    fmin: float = 0.0
    fmax: float | None = None
    scale: Literal["slaney", "htk"] = "slaney"
    power: Literal[1, 2] = 1
    center: bool = True
    pad_mode: Literal["reflect", "constant"] = "reflect"
    preemphasis: float = 0.0
    log_floor: float | None = 1e-5
    gain: float | tuple[float, ...] = 1.0
    offset: float | tuple[float, ...] = 0.0
    clip: tuple[float, float] | None = None
    normalize_filters: bool = True
    epsilon: float = 0.0

    def __post_init__(self) -> None:
        for name, value in _plain_options(self).items():
            object.__setattr__(self, name, value)
        for name in ("win_length", "hop_length"):
            if getattr(self, name) > self.fft_size:
                raise OptionError(
                    f"{name}={getattr(self, name)} is longer than fft_size={self.fft_size}. "
                    "Raise fft_size."
                )
        nyquist = self.sample_rate / 2
        fmax = nyquist if self.fmax is None else self.fmax
        if not 0 <= self.fmin < fmax <= nyquist:
            raise OptionError(
                f"The mel bands would span {self.fmin:g} to {fmax:g} Hz. Choose a rising range "
                f"within 0 to {nyquist:g} Hz, which is half of sample_rate={self.sample_rate}."
            )

    @staticmethod
    def coqui(**options: Any) -> Mel:
        """Coqui's `AudioProcessor.melspectrogram`. The options are those of `CoquiAudio`."""
        from jaxtts_data.features.coqui import CoquiAudio  # It imports this module.

        return CoquiAudio(**options).mel

    @staticmethod
    def xtts(
        use: Literal["dvae", "conditioning", "conditioning_no_perceiver"] = "dvae",
        *,
        norms: ArrayLike | None = None,
    ) -> Mel:
        """The mels of XTTS at 22,050 Hz. The DVAE's is also that of DL-Art-School.

        Args:
            use: Which input of the model. XTTS v2 has the perceiver, so it takes "conditioning".
            norms: The 80 divisors in the checkpoint's `mel_stats.pth`.
        """
        sizes = _XTTS_SIZES[one_of("use", use, list(_XTTS_SIZES))]
        divisors = None if norms is None else per_band("norms", norms, 80)
        if divisors and 0 in divisors:
            raise OptionError("norms holds a 0, and the bands are divided by it. Check the file.")
        return Mel(
            **sizes,
            fmax=8000,
            scale="htk",
            power=2,
            gain=tuple(1 / divisor for divisor in divisors) if divisors else 1.0,
        )

    @staticmethod
    def capspeech() -> Mel:
        """The 100-band mel at 24,000 Hz of CapSpeech and its BigVGAN vocoder."""
        return Mel(sample_rate=24000, num_mels=100, center=False)

    @staticmethod
    def vocos() -> Mel:
        """The 100-band mel at 24,000 Hz that F5-TTS and E2 predict for the Vocos vocoder."""
        return Mel(sample_rate=24000, num_mels=100, scale="htk", normalize_filters=False)

    @staticmethod
    def vits() -> Mel:
        """The mel of VITS's loss at 22,050 Hz. Its `linear` is what the posterior encoder reads."""
        return Mel(center=False, epsilon=1e-6)

    @staticmethod
    def hifigan() -> Mel:
        """The mel at 22,050 Hz of HiFi-GAN's LJSpeech vocoders, which Matcha predicts."""
        return Mel(fmax=8000, center=False, epsilon=1e-9)

    @property
    def frame_rate(self) -> float:
        """Frames a second."""
        return self.sample_rate / self.hop_length

    def by_hop(self, audio: Any, lengths: Any = None) -> Any:
        """The mel with exactly one frame for each whole hop of the audio, as vocoders want."""
        return self(audio, lengths)[..., : audio.shape[-1] // self.hop_length]

    def frames(self, samples: Samples) -> Samples:
        """Returns how many frames a clip of `samples` has, for an int or an integer array."""
        spare = 2 * spectrogram.margin(self) - self.fft_size + self.hop_length
        frames: Samples = (samples + spare) // self.hop_length
        frames *= frames > 0
        return frames

    @overload
    def __call__(self, audio: np.ndarray, lengths: ArrayLike | None = None) -> np.ndarray: ...
    @overload
    def __call__(self, audio: jax.Array, lengths: ArrayLike | None = None) -> jax.Array: ...
    def __call__(self, audio: Any, lengths: Any = None) -> Any:
        """Returns float32 of shape `(..., num_mels, self.frames(samples))`.

        JAX does the work if either argument is a JAX array or is traced, and NumPy otherwise.

        Args:
            audio: Shape `(..., samples)`. Floats in -1 to 1, or int16, which is divided by 32768.
            lengths: Each row's true samples. Its shape is `audio`'s first axes, so `(B,)` serves
                both `(B, samples)` and `(B, 1, samples)`. A row's first `self.frames(length)`
                frames are then those of the unpadded clip, whatever follows it, and **the rest
                are 0.0**. A clip shorter than the STFT's margin is mirrored repeatedly, and an
                empty one is silence. A length outside 0 to `samples` is an error on NumPy; JAX
                cannot raise one, and clips it.
        """
        return self._transform(audio, lengths, linear=False)

    def linear(self, audio: Any, lengths: Any = None) -> Any:
        """As a call, but returns `|stft| ** power`, of shape `(..., fft_size // 2 + 1, frames)`."""
        return self._transform(audio, lengths, linear=True)

    def invert(self, features: ArrayLike, *, iterations: int = 32) -> np.ndarray:
        """Float32 audio for one mel of shape `(num_mels, frames)`, without its padding.

        Griffin-Lim guesses the phases, so speech is clear but metallic. It runs on NumPy, and the
        same mel always gives the same audio.
        """
        bands = np.asarray(features)
        if bands.ndim != 2 or len(bands) != self.num_mels:
            raise InputError(
                f"invert takes one mel of shape ({self.num_mels}, frames), not {bands.shape}. From "
                'a batch, pass batch["mel"][row, :, : batch["mel_lengths"][row]].'
            )
        return inversion.audio_of(self, bands.astype(np.float64), count("iterations", iterations))

    def statistics(
        self, records: Iterable[Mapping[str, Any]], *, per_band: bool = False
    ) -> tuple[Any, Any]:
        """The mean and the standard deviation over all frames of a corpus, or of other records.

        It reads every record, and resamples its audio. Those without audio count for nothing.

        Args:
            per_band: Whether each is an array with a number for each band, and not one float.
        """
        if isinstance(records, str | os.PathLike):
            raise InputError(f"statistics takes records. Pass jd.Corpus({str(records)!r}).")
        frames, sums = 0, np.zeros((2, self.num_mels))
        for record in records:
            if "audio" in record:
                audio = resample(record["audio"], record["sample_rate"], self.sample_rate)
                bands = self(audio).astype(np.float64)
                frames += bands.shape[1]
                sums += bands.sum(axis=1), np.square(bands).sum(axis=1)
        if not frames:
            raise InputError("No record has a frame of audio, so the mel has no mean.")
        mean, square = sums / frames if per_band else sums.mean(axis=1) / frames
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        return (mean, deviation) if per_band else (float(mean), float(deviation))

    def normalized(self, mean: ArrayLike, deviation: ArrayLike) -> Mel:
        """The `Mel` that gives `(this one - mean) / deviation`. Its `invert` undoes that too."""
        if self.clip is not None:
            raise OptionError("This mel is clipped to a range. Normalize one with clip=None.")
        centre, spread = (
            np.array(per_band(name, v, self.num_mels) if np.ndim(v) else number(name, v))
            for name, v in (("mean", mean), ("deviation", deviation))
        )
        if (spread <= 0).any():
            raise OptionError(
                "deviation must be above 0. A band that never varies has no sound: lower fmax."
            )
        gain, offset = np.divide(self.gain, spread), (np.array(self.offset) - centre) / spread
        return replace(self, gain=gain.tolist(), offset=offset.tolist())

    def _transform(self, audio: Any, lengths: Any, *, linear: bool) -> Any:
        on_jax = _is_jax(audio) or _is_jax(lengths)
        if not _is_jax(audio):
            audio = np.asarray(audio)
        if audio.ndim == 0 or (audio.dtype.kind in "iubcOSU" and audio.dtype != np.int16):
            raise InputError(
                "audio must hold floats or int16 with samples on its last axis, "
                f"not {audio.dtype} of shape {audio.shape}."
            )
        if lengths is not None:
            lengths = _one_length_a_row(lengths, audio.shape)
        if on_jax:
            return spectrogram.on_jax()(self, audio, lengths, linear)
        return spectrogram.on_numpy(self, audio, lengths, linear)


def _plain_options(mel: Mel) -> dict[str, Any]:
    sizes = ("sample_rate", "fft_size", "win_length", "hop_length", "num_mels")
    options: dict[str, Any] = {name: count(name, getattr(mel, name)) for name in sizes}
    options |= {name: number(name, getattr(mel, name)) for name in ("fmin", "preemphasis")}
    options["epsilon"] = 0.0 if mel.epsilon == 0 else positive("epsilon", mel.epsilon)
    options["scale"] = one_of("scale", mel.scale, ("slaney", "htk"))
    options["power"] = one_of("power", mel.power, (1, 2))
    for name in ("center", "normalize_filters"):
        options[name] = one_of(name, getattr(mel, name), (True, False))
    options["pad_mode"] = one_of("pad_mode", mel.pad_mode, ("reflect", "constant"))
    for name in ("fmax", "log_floor"):
        if (value := getattr(mel, name)) is not None:
            options[name] = positive(name, value)
    for name in ("gain", "offset"):
        if np.ndim(value := getattr(mel, name)):
            options[name] = per_band(name, value, options["num_mels"])
        else:
            options[name] = number(name, value)
    if mel.clip is not None:
        if np.shape(mel.clip) != (2,) or not mel.clip[0] < mel.clip[1]:
            raise OptionError(f"clip must be None or (least, greatest), not {mel.clip!r}.")
        options["clip"] = tuple(map(float, mel.clip))
    return options


def number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise OptionError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def count(name: str, value: object) -> int:
    if not (result := positive(name, value)).is_integer():
        raise OptionError(f"{name} must be a whole number, not {value!r}.")
    return int(result)


def per_band(name: str, values: object, num_mels: int) -> tuple[float, ...]:
    array = np.asarray(values)
    if array.shape != (num_mels,) or array.dtype.kind not in "fiu":
        raise OptionError(
            f"{name} must hold {num_mels} numbers, one a mel band, "
            f"not {array.dtype.name} values of shape {array.shape}."
        )
    return tuple(number(f"Each of {name}", value) for value in array.tolist())


def _is_jax(array: object) -> bool:
    if array is None or isinstance(array, np.ndarray):
        return False
    # No JAX array exists before JAX is imported, so there is no need to import it.
    return isinstance(array, getattr(sys.modules.get("jax"), "Array", ()))


def _one_length_a_row(lengths: Any, shape: tuple[int, ...]) -> Any:
    """Returns `lengths` with the rank of `shape[:-1]`, ready to broadcast against it."""
    if not _is_jax(lengths):
        lengths = np.asarray(lengths)
    rows = shape[:-1]
    if lengths.dtype.kind not in "iu" or lengths.shape != rows[: lengths.ndim]:
        raise InputError(
            f"For audio of shape {shape}, lengths must be integer counts of samples of shape "
            f"{rows}, not {lengths.dtype} of shape {lengths.shape}."
        )
    if isinstance(lengths, np.ndarray) and ((lengths < 0) | (lengths > shape[-1])).any():
        raise InputError(
            f"lengths run from {lengths.min()} to {lengths.max()}, but the audio has "
            f"{shape[-1]} samples. Pass each row's length in samples before padding."
        )
    return lengths.reshape(lengths.shape + (1,) * (len(rows) - lengths.ndim))
