"""What a voice needs beside the mel itself: its linear spectrogram, its statistics, its inverse."""

import dataclasses

import jax
import numpy as np
import pytest
import soundfile

from jaxtts_data import InputError, OptionError
from jaxtts_data.converters import Utterance
from jaxtts_data.features import Mel
from jaxtts_data.features.spectrogram import constants_of

from ..support import clip, first, noise, write


@pytest.fixture(scope="module")
def speech(reference):
    return soundfile.read(reference / "data/ljspeech/wavs/LJ001-0002.wav", dtype="float32")[0]


@pytest.mark.parametrize(("mel", "epsilon"), [(Mel.vits(), 1e-6), (Mel.hifigan(), 1e-9)])
def test_the_spectrograms_of_vits_and_matcha_are_torchs(speech, mel, epsilon):
    torch = pytest.importorskip("torch")
    audio = np.pad(speech, (0, 3000))  # The epsilon shows in silence.
    padded = torch.from_numpy(np.pad(audio, 384, "reflect"))
    stft = torch.stft(padded, 1024, 256, 1024, torch.hann_window(1024), False, return_complex=True)
    linear = (stft.abs() ** 2 + epsilon).sqrt().numpy()
    filters = constants_of(mel).filters
    bands = np.log(np.maximum(filters @ linear[: filters.shape[1]], 1e-5))
    for given in (audio, jax.numpy.asarray(audio)):
        np.testing.assert_allclose(mel.linear(given), linear, rtol=1e-3, atol=1e-5)
        np.testing.assert_allclose(mel(given), bands, atol=2e-3)


def test_a_padded_rows_linear_spectrogram_is_that_of_its_clip():
    mel, audio, lengths = Mel.vits(), noise(0, (2, 4096)), np.array([4096, 2000])
    for linear in (mel.linear(audio, lengths), jax.jit(mel.linear)(audio, lengths)):
        np.testing.assert_allclose(linear[1, :, :7], mel.linear(audio[1, :2000]), atol=1e-4)
        assert not linear[1, :, 7:].any()


@pytest.mark.parametrize(
    "mel",
    [
        Mel.hifigan().normalized(-5, 2),
        Mel.xtts("conditioning", norms=np.linspace(1, 9, 80)),
        Mel.coqui(preemphasis=0.97),
        Mel.vocos(),
        Mel(log_floor=None, hop_length=200),
    ],
)
def test_inverted_speech_has_the_mel_and_the_level_that_it_came_from(speech, mel):
    bands = mel(speech)
    audio = mel.invert(bands)
    assert audio.dtype == np.float32
    assert 0 <= len(speech) - len(audio) < mel.hop_length
    assert np.abs(mel(audio) - bands).mean() < 0.1 * bands.std()
    assert audio.std() == pytest.approx(speech.std(), rel=0.15)


def test_invert_takes_one_mel_of_any_length():
    mel = Mel.hifigan()
    assert [len(mel.invert(np.full((80, n), -5))) for n in (0, 1, 2)] == [0, 256, 512]
    with pytest.raises(InputError, match=r"one mel of shape \(80, frames\), not \(2, 80, 9\)"):
        mel.invert(np.zeros((2, 80, 9)))
    for value in (np.nan, 1000):
        with pytest.raises(InputError, match="values that no sound has"):
            mel.invert(np.full((80, 9), value))


@pytest.mark.parametrize("per_band", [False, True])
def test_a_mel_normalized_by_its_statistics_has_mean_0_and_deviation_1(corpus, per_band):
    mel, records = dataclasses.replace(Mel.hifigan(), gain=2, offset=1), first(corpus, 6)
    normalized = mel.normalized(*mel.statistics(records, per_band=per_band))
    bands = np.concatenate([normalized(record["audio"]) for record in records], axis=1)
    axis = 1 if per_band else None
    np.testing.assert_allclose(bands.mean(axis), 0, atol=1e-4)
    np.testing.assert_allclose(bands.std(axis), 1, atol=1e-4)


def test_statistics_resample_and_pass_over_text(dst):
    def tone(rate):
        return np.sin(np.arange(rate) * 2 * np.pi * 1000 / rate) / 2

    mel = Mel(log_floor=None)
    corpus = write(dst, [clip(0, audio=tone(16000), sample_rate=16000), Utterance("b", text="B")])
    assert mel.statistics(corpus)[0] == pytest.approx(mel(tone(22050)).mean(), rel=0.01)
    assert mel.statistics(corpus, per_band=True)[0].argmax() == mel(tone(22050))[:, 9].argmax()
    with pytest.raises(InputError, match="No record has a frame"):
        mel.statistics(corpus.select(ids=["b"]))
    with pytest.raises(OptionError, match="clip=None"):
        Mel.coqui().normalized(0, 1)
    with pytest.raises(OptionError, match="above 0"):
        mel.normalized(0, 0)
