"""Coqui TTS's audio options."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.features import coqui_config
from jaxtts_data.features.coqui_config import CoquiOptions
from jaxtts_data.features.mel import Mel

# Coqui lets these differ between a config and its statistics.
_FREE_OF_STATISTICS = frozenset({"do_trim_silence", "ref_level_db", "sample_rate", "trim_db"})


@dataclass(frozen=True, kw_only=True)
class CoquiAudio(CoquiOptions):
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

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.mel  # Making it checks the sizes against each other.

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
        content = config if isinstance(config, Mapping) else coqui_config.read_config(Path(config))
        names = {field.name for field in dataclasses.fields(cls)}
        if unknown := sorted(overrides.keys() - names - {"stats_path"}):
            raise OptionError(f"CoquiAudio has no option {unknown[0]}. Check its spelling.")
        try:
            options = coqui_config.audio_options(content, names) | overrides
            stats_path = options.pop("stats_path", None)
            audio = cls(**options)
        except OptionError as error:
            raise InputError(f"{path or 'The Coqui config'}: {error}") from None
        if not (stats_path and audio.signal_norm):
            return audio
        beside = None if "stats_path" in overrides else path
        return audio._with_statistics(coqui_config.find_statistics(stats_path, beside), names)

    @functools.cached_property
    def mel(self) -> Mel:
        """The spectrogram that these options describe."""
        return Mel(**self.mel_options())

    def _with_statistics(self, path: Path, names: set[str]) -> Self:
        mean, std, config = coqui_config.read_statistics(path)
        try:
            used = coqui_config.audio_options(config, names) if config else {}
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
