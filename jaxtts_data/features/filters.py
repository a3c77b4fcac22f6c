"""The analysis window and the mel filter bank, in float64."""

from typing import Literal

import numpy as np

# Slaney's scale is linear up to the knee, and then takes 27 mels for a factor of 6.4.
_KNEE_HZ, _KNEE_MEL = 1000.0, 15.0
_LOG_STEP = float(np.log(6.4)) / 27


def hann_window(win_length: int, fft_size: int) -> np.ndarray:
    """Returns a periodic Hann window, centred in zeros of shape `(fft_size,)`."""
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(win_length) / win_length)
    left = (fft_size - win_length) // 2
    return np.pad(window, (left, fft_size - win_length - left))


def mel_filters(
    *,
    sample_rate: int,
    fft_size: int,
    num_mels: int,
    fmin: float,
    fmax: float,
    scale: Literal["slaney", "htk"],
    normalize_filters: bool = True,
) -> np.ndarray:
    """Returns `(num_mels, fft_size // 2 + 1)`: triangles of unit area in Hz, or of unit height."""
    if scale == "htk":  # Even steps in mels are even ratios of 700 + Hz.
        corners = np.geomspace(700 + fmin, 700 + fmax, num_mels + 2) - 700
    else:
        mels = np.linspace(_slaney_mel(fmin), _slaney_mel(fmax), num_mels + 2)
        above = np.exp(_LOG_STEP * (mels - _KNEE_MEL))
        corners = _KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, above)
    low, peak, high = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    bins = np.fft.rfftfreq(fft_size, 1 / sample_rate)
    triangles = np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak))
    filters: np.ndarray = np.maximum(triangles, 0)
    return filters * 2 / (high - low) if normalize_filters else filters


def _slaney_mel(hz: float) -> float:
    if hz < _KNEE_HZ:
        return _KNEE_MEL * hz / _KNEE_HZ
    return _KNEE_MEL + float(np.log(hz / _KNEE_HZ)) / _LOG_STEP
