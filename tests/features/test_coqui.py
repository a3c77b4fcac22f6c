import json
import pickle

import numpy as np
import pytest

from jaxtts_data import InputError, OptionError
from jaxtts_data.features import CoquiAudio, Mel

AUDIO = np.random.default_rng(0).normal(size=3000) * np.geomspace(1e-9, 30, 3000)
MEAN, STD = np.linspace(-3, -1, 80), np.linspace(0.5, 1, 80)
OLD_CONFIG = """{
    "url": "tcp://localhost:54321", // où l'on se connecte
    "audio": {
        /* Lengths come
           from times. */
        "num_freq": 1025, "sample_rate": 16000, "hop_length": null, "win_length": null,
        "frame_length_ms": 50, "frame_shift_ms": 12.5, // "hop_length": 1
        "mel_fmin": null, "max_norm": null, "stats_path": null, "resample": false,
        "power": 1.5, "griffin_lim_iters": 60, "do_amp_to_db_linear": true, "pitch_fmin": 1.0
    }
}"""


def save_statistics(path, **changes):
    content = {"mel_mean": MEAN, "mel_std": STD, "audio_config": {"spec_gain": 1}} | changes
    np.save(path, content)
    return path


def test_each_normalisation_follows_its_formula():
    linear = Mel.coqui(do_amp_to_db_mel=False, signal_norm=False)(AUDIO).astype(float)
    db = 20 * np.log10(np.maximum(linear, 1e-8))
    unit = (db - 20 + 100) / 100
    assert unit.min() < 0 < 1 < unit.max()
    cases = [
        ({}, np.clip(8 * unit - 4, -4, 4)),
        ({"clip_norm": False}, 8 * unit - 4),
        ({"symmetric_norm": False, "max_norm": 2}, np.clip(2 * unit, 0, 2)),
        ({"signal_norm": False, "mel_floor": 1e-5}, np.maximum(db, -100)),
        ({"signal_norm": False, "log_func": "np.log"}, db * np.log(10)),
        ({"mel_mean": MEAN, "mel_std": STD}, (db - MEAN[:, None]) / STD[:, None]),
    ]
    for options, expected in cases:
        np.testing.assert_allclose(Mel.coqui(**options)(AUDIO), expected, atol=1e-3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_reads_an_old_config(tmp_path, encoding):
    (tmp_path / "config.json").write_text(OLD_CONFIG, encoding, newline="\r\n")
    assert CoquiAudio.load(tmp_path / "config.json") == CoquiAudio(
        sample_rate=16000, fft_size=2048, win_length=800, hop_length=200, max_norm=1
    )


def test_a_config_its_audio_part_and_overrides_agree():
    expected = CoquiAudio(sample_rate=24000, trim_db=60)
    for audio in (
        CoquiAudio.load({"model": "wavegrad", "audio": {"sample_rate": 24000.0, "trim_db": 60}}),
        CoquiAudio.load({"sample_rate": 24000, "trim_db": 60.0, "frame_shift_ms": None}),
        CoquiAudio.load({"sample_rate": 24000, "trim_db": 1}, trim_db=60),
    ):
        assert (audio, hash(audio), repr(audio)) == (expected, hash(expected), repr(expected))
    with pytest.raises(OptionError, match="no option trim"):
        CoquiAudio.load({"sample_rate": 24000}, trim=60)


@pytest.mark.parametrize("named", ["stats.npy", "/elsewhere/run/stats.npy", r"D:\run\stats.npy"])
def test_statistics_are_found_and_held_by_content(tmp_path, named):
    used = {"spec_gain": 1.0, "mel_fmin": None, "sample_rate": 24000, "stats_path": "x"}
    statistics = save_statistics(tmp_path / "stats.npy", audio_config=used)
    (tmp_path / "config.json").write_text(json.dumps({"spec_gain": 1, "stats_path": named}))
    audio = CoquiAudio.load(tmp_path / "config.json")
    statistics.unlink()
    expected = CoquiAudio(spec_gain=1, mel_mean=MEAN, mel_std=STD)
    assert pickle.loads(pickle.dumps(audio)) == expected
    with pytest.raises(InputError, match=r"statistics file does not exist.*stats_path="):
        CoquiAudio.load(tmp_path / "config.json")
    assert CoquiAudio.load(tmp_path / "config.json", signal_norm=False).mel_mean is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"audio_config": {"hop_length": 200}}, "hop_length=200, but the config has 256"),
        ({"mel_mean": MEAN[:40]}, "mel_mean must hold 80 numbers"),
        ({"mel_std": STD * 0}, "mel_std must be a number above 0"),
        ({"mel_std": None}, "not a Coqui statistics file"),
        ({"extra": range(3)}, "pickled builtins.range"),
    ],
)
def test_bad_statistics(tmp_path, changes, message):
    path = save_statistics(tmp_path / "stats.npy", **changes)
    with pytest.raises(InputError, match=f"stats.npy.*{message}"):
        CoquiAudio.load({"spec_gain": 1}, stats_path=path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ('/*\n*/ {\n"a" 1}', "line 3: not valid JSON"),
        ("[]", "no JSON object"),
        ('{"model": "vits"}', "no audio options"),
        ('{"num_mels": 80, "hop_lenght": 200}', "Did you mean hop_length"),
        ('{"sample_rate": "22050"}', "sample_rate must be a number above 0"),
        ('{"signal_norm": "false"}', "signal_norm must be True or False"),
        ('{"hop_length": null}', "hop_length must be a number above 0"),
        ('{"sample_rate": 8000, "frame_length_ms": 50, "frame_shift_ms": 15}', "whole multiple"),
        ('{"do_rms_norm": true}', "needs a db_level"),
        ('{"min_level_db": 0}', "below 0"),
        ('{"log_func": "log2"}', "log_func must be"),
        ('{"win_length": 2048}', "longer than fft_size"),
    ],
)
def test_bad_configs(tmp_path, text, message):
    if text is not None:
        (tmp_path / "config.json").write_text(text)
    with pytest.raises(InputError, match=f"config.json.*{message}"):
        CoquiAudio.load(tmp_path / "config.json")
