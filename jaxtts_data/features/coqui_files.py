"""Reads the config and statistics files of Coqui TTS and of Mozilla TTS before it."""

import difflib
import json
import os
import re
from collections.abc import Mapping, Set
from pathlib import Path, PureWindowsPath
from typing import Any

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import positive
from jaxtts_data.base.pickles import load_npy
from jaxtts_data.features import checks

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


def read_config(path: Path) -> Mapping[str, Any]:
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


def audio_options(config: Mapping[str, Any], names: Set[str]) -> dict[str, Any]:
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
        options["fft_size"] = 2 * (checks.count("num_freq", audio["num_freq"]) - 1)
    if audio.get("hop_length") is None and audio.get("frame_shift_ms") is not None:
        rate = checks.count("sample_rate", audio.get("sample_rate"))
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


def find_statistics(stats_path: object, config: Path | None) -> Path:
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


def read_statistics(path: Path) -> tuple[Any, Any, Mapping[str, Any]]:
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
