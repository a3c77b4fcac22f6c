"""Coqui TTS's audio options, and the config and statistics files that hold them."""

import dataclasses
import difflib
import functools
import json
import math
import os
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, Literal, Self

import numpy as np

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import one_of, positive
from jaxtts_data.base.pickles import load_npy
from jaxtts_data.features.mel import Mel, count, number, per_band

_LOG_BASES = {"np.log10": 10.0, "np.log": math.e}
# Coqui lets these differ between a config and its statistics.
_FREE_OF_STATISTICS = frozenset({"do_trim_silence", "ref_level_db", "sample_rate", "trim_db"})
# A string is matched too, so that the // of a URL is not taken for a comment.
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
# What Coqui takes a null to mean, where that is not None.
_NULLS = {
    "mel_fmin": 0.0,
    "max_norm": 1.0,
    "signal_norm": False,
    "symmetric_norm": False,
    "clip_norm": False,
}
# Real options that would otherwise pass for misspellings of ours.
_LOOKALIKES = frozenset({"do_amp_to_db_linear", "output_sample_rate", "dvae_sample_rate"})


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
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if field.type is int:
                value = count(name, value)
            elif field.type is bool:
                value = one_of(name, value, (True, False))
            elif field.type is float or (field.type == float | None and value is not None):
                value = number(name, value)
            object.__setattr__(self, name, value)
        for name in ("mel_mean", "mel_std"):
            if (values := getattr(self, name)) is not None:
                object.__setattr__(self, name, per_band(name, values, self.num_mels))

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
        content = config if isinstance(config, Mapping) else _read_config(Path(config))
        names = {field.name for field in dataclasses.fields(cls)}
        if unknown := sorted(overrides.keys() - names - {"stats_path"}):
            raise OptionError(f"CoquiAudio has no option {unknown[0]}. Check its spelling.")
        try:
            options = _audio_options(content, names) | overrides
            stats_path = options.pop("stats_path", None)
            audio = cls(**options)
        except OptionError as error:
            raise InputError(f"{path or 'The Coqui config'}: {error}") from None
        if not (stats_path and audio.signal_norm):
            return audio
        beside = None if "stats_path" in overrides else path
        return audio._with_statistics(_find_statistics(stats_path, beside), names)

    @functools.cached_property
    def mel(self) -> Mel:
        """Their spectrogram. Coqui's decibels and normalising become a gain and an offset."""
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
        mean, std, config = _read_statistics(path)
        try:
            used = _audio_options(config, names) if config else {}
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


def _read_config(path: Path) -> Mapping[str, Any]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Pass the config.json of a Coqui checkpoint."
        ) from error
    # Options are ASCII, so a comment in a legacy encoding does no harm.
    text = data.decode(json.detect_encoding(data), errors="replace")
    text = _STRING_OR_COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct that line."
        ) from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no JSON object. Pass the config.json of a checkpoint.")
    return content


def _audio_options(config: Mapping[str, Any], names: Set[str]) -> dict[str, Any]:
    """Returns the options in `names`, and `stats_path`, in today's spelling."""
    audio = config.get("audio", config)
    if not isinstance(audio, Mapping) or not names & audio.keys():
        raise OptionError(
            'There are no audio options, such as sample_rate, in an "audio" section or at the '
            "top. Pass the config of a Coqui model or vocoder."
        )
    names = names | {"stats_path"}
    missing = sorted(names - audio.keys())
    for key in sorted(map(str, audio.keys() - names - _LOOKALIKES)):
        if meant := difflib.get_close_matches(key.lower(), missing, n=1, cutoff=0.85):
            raise OptionError(f"There is no option {key}. Did you mean {meant[0]}?")

    options = {k: _NULLS.get(k) if v is None else v for k, v in audio.items() if k in names}
    if "fft_size" not in audio and audio.get("num_freq") is not None:
        options["fft_size"] = 2 * (count("num_freq", audio["num_freq"]) - 1)
    if audio.get("hop_length") is None and audio.get("frame_shift_ms") is not None:
        rate = count("sample_rate", audio.get("sample_rate"))
        length = positive("frame_length_ms", audio.get("frame_length_ms"))
        ratio = length / positive("frame_shift_ms", audio["frame_shift_ms"])
        if not ratio.is_integer():
            raise OptionError(
                f"frame_length_ms is {ratio:g} times frame_shift_ms. Make it a whole multiple, "
                "or give win_length and hop_length in samples."
            )
        window = int(length / 1000 * rate)
        options |= {"win_length": window, "hop_length": int(window / ratio)}
    return options


def _find_statistics(stats_path: object, config: Path | None) -> Path:
    """Published configs name a path on their author's machine, so this looks beside them too."""
    if not isinstance(stats_path, str | os.PathLike):
        raise InputError(f"stats_path must be a path or null, not {stats_path!r}.")
    places = [Path(stats_path)]
    if config is not None:
        places += [config.parent / stats_path, config.parent / PureWindowsPath(stats_path).name]
    for place in places:
        if os.path.isfile(place):  # noqa: PTH113 (Path.is_file raises in another user's home.)
            return place
    tried = " and ".join(map(str, dict.fromkeys(places)))
    raise InputError(
        f"The statistics file does not exist (tried {tried}). Put it beside the config, "
        "or call CoquiAudio.load(config, stats_path=...)."
    )


def _read_statistics(path: Path) -> tuple[Any, Any, Mapping[str, Any]]:
    """Returns the bands' means and deviations, and the options that they were computed with."""
    array = load_npy(path)
    content = array.item() if array.size == 1 else None
    if not (
        isinstance(content, dict)
        and all(content.get(key) is not None for key in ("mel_mean", "mel_std"))
        and isinstance(content.get("audio_config", {}), dict)
    ):
        raise InputError(
            f"{path} is not a Coqui statistics file: it needs a dict with mel_mean and mel_std. "
            "Use the scale_stats.npy that came with the checkpoint."
        )
    return content["mel_mean"], content["mel_std"], content.get("audio_config", {})
