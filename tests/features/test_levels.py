import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from jaxtts_data import InputError
from jaxtts_data.transforms import NormalizePeak, NormalizeRMS, TrimSilence


def after(step, audio, sample_rate=22050):
    return step.map({"audio": audio, "sample_rate": sample_rate})["audio"]


def test_trims_as_coqui_does(reference):
    paths = sorted((reference / "data/ljspeech/wavs").glob("*.wav"))
    with np.load(reference / "golden/wavegrad.npz") as golden:
        for dtype in ("int16", "float32"):
            clips = [after(TrimSilence(), soundfile.read(p, dtype=dtype)[0]) for p in paths]
            assert list(map(len, clips)) == golden["trimmed_lengths"].tolist()
        np.testing.assert_array_equal(clips[1][:6144], golden["audio_0"])


@given(
    st.tuples(st.integers(0, 400), st.integers(30, 400), st.integers(0, 400)),
    st.sampled_from([(64, 16), (60, 15), (51, 20), (64, 32)]),
    st.sampled_from([10, 45, 90]),
)
def test_trimming_follows_the_definition(parts, sizes, trim_db):
    frame, hop = sizes
    levels = np.repeat([3, 9000, 0], parts)
    pcm = (levels * np.random.default_rng(0).uniform(-1, 1, len(levels))).astype(np.int16)
    inner = pcm[10:-10]
    padded = np.pad(inner / 32768, frame // 2)
    power = np.array([np.mean(padded[i:][:frame] ** 2) for i in range(0, len(padded) - frame + 1)])
    db = 10 * np.log10(np.maximum(power[::hop], 1e-10))
    loud = np.flatnonzero(db > db.max() - trim_db)
    expected = inner[loud[0] * hop : (loud[-1] + 1) * hop]

    trim = TrimSilence(trim_db, frame, hop)
    trimmed = after(trim, pcm, 1000)
    assert np.shares_memory(trimmed, pcm)
    np.testing.assert_array_equal(trimmed, expected)
    np.testing.assert_array_equal(after(trim, pcm / 32768, 1000) * 32768, expected)


@pytest.mark.parametrize(("samples", "kept"), [(1, 1), (440, 440), (441, 1), (5000, 4560)])
def test_silent_and_tiny_clips_are_never_emptied(samples, kept):
    assert len(after(TrimSilence(), np.zeros(samples, np.float32))) == kept


def test_gains_reach_their_levels():
    pcm = np.random.default_rng(0).integers(-3000, 3000, 5001, np.int16)
    pcm[7] = -32768
    audio = pcm / np.float32(32768)
    for step in (NormalizePeak(), NormalizeRMS(-20)):
        np.testing.assert_array_equal(after(step, pcm), after(step, audio), strict=True)
    assert after(NormalizePeak(), pcm).min() == np.float32(-0.95)
    assert np.sqrt(np.mean(after(NormalizeRMS(-20), pcm) ** 2)) == pytest.approx(0.1, rel=1e-5)


@pytest.mark.parametrize("audio", [np.zeros(0), np.zeros(9, np.int16), np.float32([1e-44])])
def test_silence_gets_no_gain(audio):
    for step in (NormalizePeak(), NormalizeRMS()):
        assert step.measure({"audio": audio}) == (1,)


@pytest.mark.parametrize("audio", [np.zeros((2, 9)), np.zeros(9, np.int32)])
def test_other_arrays_are_refused(audio):
    with pytest.raises(InputError, match="one clip of floats or int16"):
        after(NormalizePeak(), audio)
