"""From a mel back to sound, with no model: least squares, and then Griffin-Lim."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from jaxtts_data.base.errors import InputError
from jaxtts_data.features.spectrogram import constants_of, margin

if TYPE_CHECKING:
    from jaxtts_data.features.mel import Mel

# From "A fast Griffin-Lim algorithm" (Perraudin, Balazs and Søndergaard, 2013).
_MOMENTUM = 0.99
_FITTING_ROUNDS = 30
_TINY = 1e-20


def audio_of(mel: Mel, bands: np.ndarray, iterations: int) -> np.ndarray:
    """The shortest clip with as many frames as `bands`, whose mel is near them."""
    from scipy import fft, signal  # type: ignore[import-untyped, unused-ignore]

    window, frames, hop = constants_of(mel).window, bands.shape[1], mel.hop_length
    if not frames:
        return np.zeros(0, np.float32)
    magnitudes = _magnitudes(mel, bands).T.astype(np.float32)
    places = hop * np.arange(frames)[:, None] + np.arange(mel.fft_size)

    def overlapped(pieces: np.ndarray) -> np.ndarray:
        return np.bincount(places.ravel(), (pieces * window).ravel()).astype(np.float32)

    weights = overlapped(np.broadcast_to(window, places.shape))
    weights = np.maximum(weights, 0.01 * weights.max())

    def sound(spectrum: np.ndarray) -> np.ndarray:
        phases = spectrum / (np.abs(spectrum) + _TINY)
        return np.asarray(overlapped(fft.irfft(magnitudes * phases, mel.fft_size)) / weights)

    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, magnitudes.shape)
    guess = earlier = np.exp(1j * angles).astype(np.complex64)
    for _ in range(iterations):
        heard = fft.rfft(sound(guess)[places] * window)
        guess, earlier = heard + _MOMENTUM * (heard - earlier), heard
    padded = sound(earlier)
    audio = padded[margin(mel) : len(padded) - margin(mel)]
    if mel.preemphasis:
        audio = signal.lfilter([1], [1, -mel.preemphasis], audio)
    return audio.astype(np.float32)


def _magnitudes(mel: Mel, bands: np.ndarray) -> np.ndarray:
    """The spectrum, nowhere negative, that the filters take nearest to these bands."""
    constants = constants_of(mel)
    with np.errstate(all="ignore"):
        bands = (bands - constants.offset) / constants.gain
        bands = np.maximum(bands, 0) if mel.log_floor is None else np.exp(bands)
    if not (bands < np.finfo(np.float32).max).all():
        raise InputError(
            "The mel holds NaN, or values that no sound has. Invert it with the Mel that made it."
        )
    filters = constants.filters.astype(np.float64)
    energy = wanted = filters.T @ bands
    for _ in range(_FITTING_ROUNDS):  # Lee and Seung's update, which keeps every value's sign.
        energy = energy * wanted / (filters.T @ (filters @ energy) + _TINY)
    above_fmax = mel.fft_size // 2 + 1 - len(energy)
    return np.asarray(np.pad(energy, ((0, above_fmax), (0, 0))) ** (1 / mel.power))
