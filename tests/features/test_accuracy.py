"""The table of docs/mel.md: how far float32 rounding takes a mel from the exact one."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
import soundfile
from scipy import sparse

from jaxtts_data.features import Mel
from jaxtts_data.features.spectrogram import mel_filters

from .test_mel import GOLDEN, TOLERANCE

# A row of the table: | `Mel.coqui()` | its unit | the difference measured | the limit |
ROW = re.compile(r"^\| `(Mel\..+)` \|[^|]+\| ([\d.e-]+) \| ([\d.e-]+) \|$", re.MULTILINE)


def exact(mel, audio):
    """The definition in `Mel`'s docstring, in float64."""
    signal = audio - mel.preemphasis * np.concatenate([[0], audio[:-1]])
    margin = (mel.fft_size - (0 if mel.center else mel.hop_length)) // 2
    padded = np.pad(signal, margin, mel.pad_mode)
    frames = np.lib.stride_tricks.sliding_window_view(padded, mel.fft_size)[:: mel.hop_length]
    window = np.pad(np.hanning(mel.win_length + 1)[:-1], (mel.fft_size - mel.win_length) // 2)
    energy = np.abs(np.fft.rfft(frames * window)) ** mel.power
    names = ("sample_rate", "fft_size", "num_mels", "fmin", "scale", "normalize_filters")
    options = {name: getattr(mel, name) for name in names}
    filters = mel_filters(**options, fmax=mel.fmax or mel.sample_rate / 2)
    bands = sparse.csr_array(filters) @ energy.T
    values = mel.gain * np.log(np.maximum(bands, mel.log_floor)) + mel.offset
    return values.clip(*mel.clip) if mel.clip else values


def difference(mel, clip, width):
    """The larger of NumPy's and JAX's. Clips of one width share a compiled function."""
    expected, padded = exact(mel, clip), np.pad(clip.astype(np.float32), (0, width - len(clip)))
    made = np.array([mel(array(padded), len(clip)) for array in (np.asarray, jnp.asarray)])
    return np.abs(made[..., : expected.shape[1]] - expected).max()


@pytest.mark.parametrize("name", GOLDEN)
def test_the_exact_mel_is_the_originals(reference, name):
    mel, clip = GOLDEN[name]
    expected = exact(mel, soundfile.read(reference / clip)[0])
    with np.load(reference / "golden/mels.npz") as golden:
        np.testing.assert_allclose(golden[name], expected, rtol=0, atol=TOLERANCE)


def test_the_manuals_figures_are_true(reference, pytestconfig):
    folders = {22050: "data/ljspeech/wavs", 24000: "data/libritts_clips"}
    clips = {
        rate: [soundfile.read(path)[0] for path in (reference / folder).glob("*.wav")]
        for rate, folder in folders.items()
    }
    rows = ROW.findall((pytestconfig.rootpath / "docs/mel.md").read_text(encoding="utf-8"))
    assert len(rows) == 10
    for expression, stated, limit in rows:
        mel = eval(expression, {"Mel": Mel})
        width = max(map(len, clips[mel.sample_rate]))
        # Another processor's FFT rounds otherwise, so the stated figure need only be near.
        largest = max(difference(mel, clip, width) for clip in clips[mel.sample_rate])
        assert float(stated) / 3 < largest < float(limit), expression
