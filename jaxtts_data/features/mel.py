"""Mel spectrograms: the options, the presets, and the checks on a call."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import one_of, positive
from jaxtts_data.features import spectrogram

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

    A checkpoint needs exactly its own features, so start from `Mel.coqui`, `Mel.xtts`,
    `Mel.capspeech` or `Mel.vocos`. A `Mel` is hashable: it can be a static argument of a jitted
    function.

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
            return spectrogram.on_jax()(self, audio, lengths)
        return spectrogram.on_numpy(self, audio, lengths)


def _plain_options(mel: Mel) -> dict[str, Any]:
    sizes = ("sample_rate", "fft_size", "win_length", "hop_length", "num_mels")
    options: dict[str, Any] = {name: count(name, getattr(mel, name)) for name in sizes}
    options |= {name: number(name, getattr(mel, name)) for name in ("fmin", "preemphasis")}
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
