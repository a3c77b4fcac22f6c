"""Coqui TTS's audio options."""

import dataclasses
import functools
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import one_of, positive
from jaxtts_data.features import checks, coqui_files
from jaxtts_data.features.mel import Mel

# Coqui lets these differ between a config and its statistics.
_FREE_OF_STATISTICS = frozenset({"do_trim_silence", "ref_level_db", "sample_rate", "trim_db"})
_LOG_BASES = {"np.log10": 10.0, "np.log": math.e}


@dataclass(frozen=True, kw_only=True)
class CoquiAudio:
    """How Coqui TTS prepares a clip and its mel, with the names and defaults of its audio config.

    Attributes:
        sample_rate: The rate in Hz.
        do_trim_silence: Whether to cut the ends that are `trim_db` below the loudest frame.
        do_sound_norm: Whether to scale the peak to 0.95.
        do_rms_norm: Whether to scale the RMS to `db_level`, from -99 to 0 dB.
        fft_size: With `win_length`, `hop_length`, `stft_pad_mode` and `preemphasis`, the STFT.
        num_mels: The bands, from `mel_fmin` to `mel_fmax` Hz (None is half the rate).
        do_amp_to_db_mel: Whether to take `spec_gain * log_func(max(mel, mel_floor))`.
        mel_floor: Not an option in Coqui, which uses 1e-8 from v0.20.6 and 1e-5 before.
        signal_norm: Whether to normalise. With `mel_mean` and `mel_std`, each band is
            standardised. Otherwise `min_level_db` to 0 dB, after subtracting `ref_level_db`, maps
            to 0 to `max_norm` (from `-max_norm` if `symmetric_norm`), clipped if `clip_norm`.
        mel_mean: With `mel_std`, the content of a statistics file. `load` fills them.
    """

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
        _ = self.mel  # Checks the sizes against each other.

    @classmethod
    def load(cls, config: str | os.PathLike[str] | Mapping[str, Any], /, **overrides: Any) -> Self:
        """Reads a Coqui config, and the statistics file that it names.

        Args:
            config: A `config.json`, which may have comments, or its content. Either may be the
                whole config or its "audio" part. Options that affect neither the clip nor its
                mel are ignored. Of `stats_path`, the file of that name beside the config is
                taken if the path itself leads nowhere.
            **overrides: Options to use in place of the config's, such as `stats_path`.
        """
        path = None if isinstance(config, Mapping) else Path(config)
        content = config if isinstance(config, Mapping) else coqui_files.read_config(Path(config))
        names = {field.name for field in dataclasses.fields(cls)}
        if unknown := sorted(overrides.keys() - names - {"stats_path"}):
            raise OptionError(f"CoquiAudio has no option {unknown[0]}. Check its spelling.")
        try:
            options = coqui_files.audio_options(content, names) | overrides
            stats_path = options.pop("stats_path", None)
            audio = cls(**options)
        except OptionError as error:
            raise InputError(f"{path or 'The Coqui config'}: {error}") from None
        if not (stats_path and audio.signal_norm):
            return audio
        beside = None if "stats_path" in overrides else path
        return audio._with_statistics(coqui_files.find_statistics(stats_path, beside), names)

    @functools.cached_property
    def mel(self) -> Mel:
        """The spectrogram that these options describe."""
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
        return Mel(
            sample_rate=self.sample_rate,
            fft_size=self.fft_size,
            win_length=self.win_length,
            hop_length=self.hop_length,
            num_mels=self.num_mels,
            fmin=self.mel_fmin,
            fmax=self.mel_fmax,
            pad_mode=self.stft_pad_mode,
            preemphasis=self.preemphasis,
            log_floor=self.mel_floor if self.do_amp_to_db_mel else None,
            gain=gain,
            offset=offset,
            clip=clip,
        )

    def _with_statistics(self, path: Path, names: set[str]) -> Self:
        mean, std, config = coqui_files.read_statistics(path)
        try:
            used = coqui_files.audio_options(config, names) if config else {}
            for name in sorted(used.keys() & (names - _FREE_OF_STATISTICS)):
                if used[name] != getattr(self, name):
                    raise OptionError(
                        f"These statistics were computed with {name}={used[name]!r}, but the "
                        f"config has {getattr(self, name)!r}. Use the config that they came with, "
                        "or compute them again."
                    )
            return dataclasses.replace(self, mel_mean=mean, mel_std=std)
        except OptionError as error:
            raise InputError(f"{path}: {error}") from None
