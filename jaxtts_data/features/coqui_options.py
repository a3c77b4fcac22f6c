"""Coqui TTS's audio options, their checks, and what they mean for a mel spectrogram.

Both `Mel.coqui` and `CoquiAudio` build on this.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import one_of, positive
from jaxtts_data.features import checks

_LOG_BASES = {"np.log10": 10.0, "np.log": math.e}


@dataclass(frozen=True, kw_only=True)
class CoquiOptions:
    """The fields of `CoquiAudio`, whose docstring explains them."""

    sample_rate: int = 22050
    do_trim_silence: bool = True
    trim_db: float = 45.0
    do_sound_norm: bool = False
    do_rms_norm: bool = False
    db_level: float | None = None

    fft_size: int = 1024
    win_length: int = 1024
    hop_length: int = 256
    stft_pad_mode: Literal["reflect", "constant"] = "reflect"
    preemphasis: float = 0.0
    num_mels: int = 80
    mel_fmin: float = 0.0
    mel_fmax: float | None = None

    do_amp_to_db_mel: bool = True
    log_func: Literal["np.log10", "np.log"] = "np.log10"
    spec_gain: float = 20.0
    mel_floor: float = 1e-8

    signal_norm: bool = True
    ref_level_db: float = 20.0
    min_level_db: float = -100.0
    symmetric_norm: bool = True
    max_norm: float = 4.0
    clip_norm: bool = True
    mel_mean: tuple[float, ...] | None = None
    mel_std: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        by_type: dict[object, Any] = {int: checks.count, bool: checks.flag, float: checks.number}
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if field.type in by_type:
                value = by_type[field.type](name, value)
            elif name in ("db_level", "mel_fmax") and value is not None:
                value = checks.number(name, value)
            object.__setattr__(self, name, value)
        for name in ("mel_mean", "mel_std"):
            if (values := getattr(self, name)) is not None:
                object.__setattr__(self, name, checks.per_band(name, values, self.num_mels))

        for name in ("trim_db", "mel_floor", "max_norm"):
            positive(name, getattr(self, name))
        one_of("log_func", self.log_func, list(_LOG_BASES))
        one_of("stft_pad_mode", self.stft_pad_mode, ("reflect", "constant"))
        if self.min_level_db >= 0:
            raise OptionError(f"min_level_db must be below 0, not {self.min_level_db:g}.")
        if self.do_rms_norm and (self.db_level is None or not -99 <= self.db_level <= 0):
            raise OptionError(
                f"do_rms_norm needs a db_level from -99 to 0, such as -27, not {self.db_level}."
            )
        if (self.mel_mean is None) != (self.mel_std is None):
            raise OptionError("mel_mean and mel_std go together. Give both or neither.")
        if self.mel_std is not None:
            positive("Each of mel_std", min(self.mel_std))

    def mel_options(self) -> dict[str, Any]:
        """The keywords of `Mel`. Coqui's decibels and normalising become a gain and an offset."""
        gain: Any = 1.0
        offset: Any = 0.0
        clip = None
        if self.do_amp_to_db_mel:
            gain = self.spec_gain / math.log(_LOG_BASES[self.log_func])
        if self.signal_norm and self.mel_mean and self.mel_std:
            gain, offset = gain / np.array(self.mel_std), -np.divide(self.mel_mean, self.mel_std)
        elif self.signal_norm:
            low = -self.max_norm if self.symmetric_norm else 0.0
            per_db = (self.max_norm - low) / -self.min_level_db
            gain, offset = gain * per_db, self.max_norm - self.ref_level_db * per_db
            clip = (low, self.max_norm) if self.clip_norm else None
        return {
            "sample_rate": self.sample_rate,
            "fft_size": self.fft_size,
            "win_length": self.win_length,
            "hop_length": self.hop_length,
            "num_mels": self.num_mels,
            "fmin": self.mel_fmin,
            "fmax": self.mel_fmax,
            "pad_mode": self.stft_pad_mode,
            "preemphasis": self.preemphasis,
            "log_floor": self.mel_floor if self.do_amp_to_db_mel else None,
            "gain": gain,
            "offset": offset,
            "clip": clip,
        }
