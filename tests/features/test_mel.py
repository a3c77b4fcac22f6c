import dataclasses
import hashlib
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from jaxtts_data import InputError, OptionError
from jaxtts_data.features import Mel

TOLERANCE = 1e-3
LJSPEECH = "data/ljspeech/wavs/LJ001-0002.wav"
GOLDEN = {
    "coqui_default": (Mel.coqui(), LJSPEECH),
    "coqui_ln": (
        Mel.coqui(log_func="np.log", spec_gain=1, signal_norm=False, mel_fmax=8000),
        LJSPEECH,
    ),
    "coqui_preemphasis_asymmetric": (
        Mel.coqui(preemphasis=0.97, symmetric_norm=False, max_norm=1, mel_fmin=50, mel_fmax=7600),
        LJSPEECH,
    ),
    "xtts_dvae": (Mel.xtts(), LJSPEECH),
    "xtts_conditioning": (Mel.xtts("conditioning"), LJSPEECH),
    "capspeech": (Mel.capspeech(), "data/libritts_clips/5142_33396_000002_000004.wav"),
}
SMALL = Mel(sample_rate=8000, fft_size=64, win_length=64, hop_length=16, num_mels=6)
SMALL_FORMS = [
    SMALL,
    dataclasses.replace(SMALL, center=False, power=2),
    dataclasses.replace(SMALL, center=False, hop_length=64),
    dataclasses.replace(SMALL, center=False, hop_length=15, preemphasis=0.9),
    dataclasses.replace(SMALL, fft_size=75, win_length=50, hop_length=11, pad_mode="constant"),
]
backends = pytest.mark.parametrize("array", [np.asarray, jnp.asarray], ids=["numpy", "jax"])


def noise(*shape):
    return np.random.default_rng(0).uniform(-0.5, 0.5, shape).astype(np.float32)


@backends
@pytest.mark.parametrize("name", GOLDEN)
def test_equals_the_originals(reference, name, array):
    mel, clip = GOLDEN[name]
    audio, _ = soundfile.read(reference / clip, dtype="float32")
    with np.load(reference / "golden/mels.npz") as golden:
        np.testing.assert_allclose(mel(array(audio)), golden[name], rtol=0, atol=TOLERANCE)


@backends
@pytest.mark.parametrize("crop", ["0", "12345", "full"])
def test_equals_wavegrad(reference, crop, array):
    with np.load(reference / "golden/wavegrad.npz") as golden:
        actual = Mel.coqui()(array(golden[f"audio_{crop}"]))[:, :-1]
        np.testing.assert_allclose(actual, golden[f"mel_{crop}"], rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize(("scale", "band"), [("slaney", 26), ("htk", 28)])
def test_a_tone_lands_in_its_band_with_its_power(scale, band):
    mel = Mel(sample_rate=16000, fft_size=4096, win_length=4096, scale=scale, power=2)
    tone = np.sin(2 * np.pi * 1010 * np.arange(16000) / 16000)
    assert mel(tone)[:, 30].argmax() == band
    np.testing.assert_allclose((mel(tone) - mel(tone / 2))[band], np.log(4), atol=1e-4)


@pytest.mark.parametrize("mel", SMALL_FORMS)
def test_every_length_gives_the_mel_of_the_unpadded_clip(mel):
    lengths = np.arange(151)
    audio = np.where(np.arange(150) < lengths[:, None], noise(151, 150), np.nan)
    expected = np.zeros((151, mel.num_mels, mel.frames(150)), np.float32)
    for n in lengths:
        expected[n, :, : mel.frames(n)] = mel(audio[n, :n])
    np.testing.assert_array_equal(mel(audio, lengths), expected, strict=True)
    np.testing.assert_allclose(jax.jit(mel)(audio, lengths), expected, atol=TOLERANCE, strict=True)


@given(st.integers(0, 3000), st.integers(0, 600))
def test_wider_padding_changes_no_bit(length, extra):
    mel, audio = Mel.coqui(preemphasis=0.97), noise(length + extra)
    np.testing.assert_array_equal(mel(audio, length)[:, : length // 256 + 1], mel(audio[:length]))


def test_a_long_clip_has_no_seams():
    audio = noise(40_000)
    np.testing.assert_allclose(Mel()(audio), Mel()(jnp.asarray(audio)), atol=TOLERANCE)


@backends
def test_frames(array):
    samples = array([0, 255, 256, 6144])
    assert Mel.xtts().frames(samples).tolist() == [1, 1, 2, 25]
    assert Mel.capspeech().frames(samples).tolist() == [0, 0, 1, 24]
    assert Mel.xtts("conditioning_no_perceiver").frames(132300) == 130


@backends
def test_shapes_and_types(array):
    pcm = (noise(2, 1, 100) * 32768).astype(np.int16)
    out = SMALL(array(pcm), [100, 40])
    assert (type(out), out.shape, out.dtype) == (type(array(pcm)), (2, 1, 6, 7), np.float32)
    np.testing.assert_allclose(out[1, 0, :, :3], SMALL(pcm[1, 0, :40] / 32768), atol=TOLERANCE)
    assert SMALL(array(noise(2, 0))).shape == (2, 6, 1)
    assert Mel.capspeech()(array(noise(2, 255))).shape == (2, 100, 0)


def test_xtts_divides_by_the_norms():
    norms, audio = np.linspace(-7, -1, 80), noise(2000)
    expected = Mel.xtts()(audio) / norms[:, None]
    np.testing.assert_allclose(Mel.xtts(norms=norms)(audio), expected, rtol=1e-5)


def test_equal_options_compile_once():
    traces = []

    def step(mel, audio, lengths):
        traces.append(mel)
        return mel(audio, lengths)

    step = jax.jit(step, static_argnums=0)
    step(dataclasses.replace(SMALL, gain=np.ones(6)), noise(100), 50)
    step(pickle.loads(pickle.dumps(dataclasses.replace(SMALL, gain=[1] * 6))), noise(100), 70)
    assert len(traces) == 1


@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_sharded_rows_stay_sharded(axis_type):
    mesh = jax.make_mesh((2,), ("data",), axis_types=(jax.sharding.AxisType[axis_type],))
    rows = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    batch = noise(4, 1, 100), np.int32([0, 9, 50, 100])
    with jax.set_mesh(mesh):
        out = SMALL(*jax.device_put(batch, rows))
    assert out.sharding.is_equivalent_to(rows, out.ndim)
    np.testing.assert_allclose(out, SMALL(*batch), atol=TOLERANCE)


def test_under_shard_map_no_row_leaves_its_device():
    mesh = jax.make_mesh((2,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
    rows = jax.sharding.PartitionSpec("data")
    batch = noise(4, 100), np.int32([0, 9, 50, 100])
    local = jax.jit(jax.shard_map(SMALL, mesh=mesh, in_specs=rows, out_specs=rows))
    assert "all-gather" not in local.lower(*batch).compile().as_text()
    np.testing.assert_allclose(local(*batch), SMALL(*batch), atol=TOLERANCE)


def test_gradients_are_finite_and_stop_at_the_length():
    audio = np.stack([noise(100), np.zeros(100, np.float32)])
    with jax.numpy_rank_promotion("raise"):
        gradient = np.asarray(jax.jit(jax.grad(lambda x: SMALL(x, [60, 60]).sum()))(audio))
    assert np.isfinite(gradient).all()
    assert gradient[0, :60].all()
    assert not gradient[:, 60:].any()


def test_threads_and_processes_give_the_same_bits_without_jax():
    audio = noise(30_000)
    with ThreadPoolExecutor(4) as pool:
        digests = {hashlib.sha256(out).hexdigest() for out in pool.map(Mel.coqui(), [audio] * 16)}
    script = (
        "import hashlib, sys, numpy; from jaxtts_data.features import Mel;"
        "out = Mel.coqui()(numpy.frombuffer(sys.stdin.buffer.read(), 'f4'));"
        "print(hashlib.sha256(out).hexdigest(), *{'jax', 'grain', 'torch'} & sys.modules.keys())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], input=audio.tobytes())
    assert digests == {printed.decode().strip()}


@pytest.mark.parametrize(
    ("audio", "lengths", "message"),
    [
        (np.zeros(9, np.int32), None, "floats or int16"),
        (np.float32(0), None, "last axis"),
        (noise(2, 9), [1.0, 2.0], "integer counts"),
        (noise(2, 9), [1, 2, 3], r"of shape \(2,\)"),
        (noise(2, 9), [1, 10], "has 9 samples"),
        (noise(2, 9), [-1, 9], "from -1"),
    ],
)
def test_bad_calls(audio, lengths, message):
    with pytest.raises(InputError, match=message):
        SMALL(audio, lengths)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (Mel, {"hop_length": 0}, "hop_length must be a number above 0"),
        (Mel, {"num_mels": 1.5}, "whole number"),
        (Mel, {"win_length": 2048}, "longer than fft_size"),
        (Mel, {"fmax": 12000}, "half of sample_rate=22050"),
        (Mel, {"scale": "bark"}, "'slaney' or 'htk'"),
        (Mel, {"clip": (1, 0)}, "least, greatest"),
        (Mel.xtts, {"use": "gpt"}, "'dvae'"),
        (Mel.xtts, {"norms": np.ones(79)}, "80 numbers"),
        (Mel.xtts, {"norms": np.zeros(80)}, "holds a 0"),
    ],
)
def test_bad_options(make, options, message):
    with pytest.raises(OptionError, match=message):
        make(**options)
