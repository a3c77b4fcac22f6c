from collections import Counter

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.features import CoquiAudio
from jaxtts_data.recipes import WaveGrad

from ..support import Scripted, assert_same, clip, damage, flip_bit, noise, rows, write

RAW = CoquiAudio(do_trim_silence=False)


def test_the_originals_crops_and_whole_clip_are_matched(reference, tmp_path):
    golden = np.load(reference / "golden/wavegrad.npz")
    wavs = sorted((reference / "data/ljspeech/wavs").glob("*.wav"))
    corpus = write(tmp_path / "c", [Utterance(path.stem, audio=path) for path in wavs])
    trimmed = [jd.transforms.TrimSilence().map(record) for record in corpus]
    assert [len(record["audio"]) for record in trimmed] == golden["trimmed_lengths"].tolist()

    mel = jd.transforms.MelSpectrogram(CoquiAudio().mel, drop_last=True)
    for start in (0, 12345):
        rng = Scripted(start)
        found = mel.map(jd.transforms.Segment(pad_short=2000).random_map(trimmed[1], rng))
        assert rng.ranges == [(0, golden["max_start"])]
        np.testing.assert_array_equal(found["audio"], golden[f"audio_{start}"])
        np.testing.assert_allclose(found["mel"], golden[f"mel_{start}"], atol=1e-3, rtol=0)

    one, recipe = corpus.select(np.arange(32) == 1), WaveGrad(return_segments=False)
    (row,) = rows(jd.Batches(one, recipe, batch_size=1, epochs=1))
    whole = (row["mel"][:, : row["mel_lengths"]], row["audio"][: row["audio_lengths"]])
    for mel, audio in (whole, *recipe.load_test_samples(one, 1)):
        np.testing.assert_array_equal(audio, golden["audio_full"], strict=True)
        np.testing.assert_allclose(mel, golden["mel_full"], atol=1e-3, rtol=0)


@pytest.mark.parametrize(("samples", "pad_short", "last"), [(19, 0, 12), (20, 0, 16), (9, 5, 8)])
def test_crops_start_anywhere_up_to_the_padded_end(tmp_path, samples, pad_short, last):
    ramp = np.arange(1, samples + 1, dtype=np.int16)
    ap = CoquiAudio(do_trim_silence=False, fft_size=16, win_length=16, hop_length=4, num_mels=2)
    recipe = WaveGrad(ap=ap, seq_len=8, pad_short=pad_short)
    batches = jd.Batches(write(tmp_path / "c", [clip(0, audio=ramp)]), recipe, batch_size=100)
    crops = Counter(tuple(row["audio"] * 32768) for row in rows(batches, 30))
    padded = np.pad(ramp, (0, 99))
    expected = {tuple(padded[start : start + 8]): 3000 / (last + 1) for start in range(last + 1)}
    assert crops == pytest.approx(expected, rel=0.25)


def test_the_mel_is_that_of_the_crop_with_its_noise(corpus):
    def batch(**options):
        return jd.Batches(corpus, WaveGrad(ap=RAW, **options), batch_size=8)[0]

    clean, noisy = batch(), batch(use_noise_augment=True)
    assert (noisy["mel"].shape, noisy["audio"].shape) == ((8, 80, 24), (8, 6144))
    assert (noisy["audio"] - clean["audio"]).std() == pytest.approx(1 / 32768, rel=0.02)
    for made in (clean, noisy):
        np.testing.assert_allclose(made["mel"], RAW.mel(made["audio"])[..., :-1], atol=1e-5)
    assert_same(batch(train=False), batch(train=False, use_noise_augment=True))


@pytest.mark.parametrize(
    ("options", "measure", "expected"),
    [
        ({"do_sound_norm": True}, lambda x: np.abs(x).max(), 0.95),
        ({"do_rms_norm": True, "db_level": -20}, lambda x: np.sqrt(np.mean(x**2)), 0.1),
    ],
)
def test_levels_are_set_after_trimming_and_silence_survives(tmp_path, options, measure, expected):
    clips = [clip(0, audio=np.pad(noise(0, 9000), 9000)), clip(1, audio=np.zeros(9000, np.int16))]
    recipe = WaveGrad(ap=CoquiAudio(**options), return_segments=False)
    batches = jd.Batches(write(tmp_path / "c", clips), recipe, batch_size=2, epochs=1)
    sound, silence = sorted(rows(batches), key=lambda row: row["record_id"])
    assert 9000 < sound["audio_lengths"] == 256 * sound["mel_lengths"] < 11000
    # The last hop is padding, added after the level was set.
    assert measure(sound["audio"][: sound["audio_lengths"] - 256]) == pytest.approx(expected, 1e-4)
    assert np.isfinite(silence["mel"]).all()
    assert not silence["audio"].any()


def test_several_segments_come_from_one_read_in_any_shard(corpus):
    batches = jd.Batches(corpus, WaveGrad(segments_per_record=3), batch_size=12, epochs=1)
    assert len(batches) == 15
    batch = batches[4]
    assert (batch["record_id"].reshape(4, 3) == batch["record_id"][::3, None]).all()
    assert len({row.tobytes() for row in batch["audio"]}) == 12
    parts = [batches.shard(n, 6)[4] for n in range(6)]
    assert_same(batch, {key: np.concatenate([part[key] for part in parts]) for key in batch})
    with pytest.raises(jd.OptionError, match=r"3 rows from each record\. Use batch_size=9"):
        jd.Batches(corpus, WaveGrad(segments_per_record=3), batch_size=8)


@pytest.mark.parametrize(
    ("options", "kept"),
    [({}, range(60, 61)), ({"cache_bytes": 500_000}, range(3, 20)), ({"use_cache": False}, [0])],
)
def test_the_cache_is_bounded_and_changes_nothing(corpus, own_folder, options, kept):
    ap = jd.features.CoquiAudio(sample_rate=16000)  # Clips that are resampled are read whole.
    plain = jd.Batches(corpus, WaveGrad(ap=ap, use_cache=False), batch_size=1, epochs=1)
    batches = jd.Batches(jd.Corpus(own_folder), WaveGrad(ap=ap, **options), batch_size=1, epochs=1)
    assert batches.fingerprint == plain.fingerprint
    list(batches)
    for n in range(60):
        damage(own_folder, f"clip-{n}")
    served = 0
    for step in range(60):
        try:
            assert_same(batches[step], plain[step])
        except jd.DamageError:
            continue
        served += 1
    assert served in kept


@pytest.mark.parametrize("return_segments", [True, False])
def test_any_mel_sets_the_rate_the_hop_and_the_bands(corpus, return_segments):
    mel = jd.features.Mel(sample_rate=24000, hop_length=300, num_mels=100, center=False)
    recipe = WaveGrad(ap=RAW, mel=mel, seq_len=7200, return_segments=return_segments)
    for row in rows(jd.Batches(corpus, recipe, batch_size=2), 1):
        length = row.get("audio_lengths", 7200)
        assert row["mel"].shape == (100, len(row["audio"]) // 300)
        expected = mel(row["audio"][:length])
        np.testing.assert_allclose(row["mel"][:, : length // 300], expected, atol=1e-5)
        seconds = len(corpus[row["record_id"]]["audio"]) / 22050
        assert return_segments or 0 < length - seconds * 24000 <= 301


def test_trim_points_are_cached_so_that_later_runs_read_only_crops(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "cache"))
    audio = np.concatenate([noise(1, 80_000) // 3000, noise(0, 30_000)])
    write(tmp_path / "c", [clip(0, audio=audio)])

    def batch(use_cache=False):
        recipe = WaveGrad(ap=CoquiAudio(do_sound_norm=True), use_cache=use_cache)
        return jd.Batches(jd.Corpus(tmp_path / "c"), recipe, batch_size=8)[0]

    from_whole_clips = batch(use_cache=True)
    assert_same(batch(), from_whole_clips)
    flip_bit(tmp_path / "c", audio[100:140].tobytes())  # In the silence that is trimmed.
    assert_same(batch(), from_whole_clips)
    (measured,) = (path for path in tmp_path.glob("cache/measured/*") if not path.suffix)
    with measured.open("r+b") as file:
        file.write(b"spoilt")
    with pytest.raises(jd.DamageError):  # A damaged cache is not believed, so the clip is read.
        batch()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seq_len": 6000}, "not a multiple of the hop, 256. Use seq_len=6144"),
        ({"hop_len": 275}, "differs from ap.hop_length=256"),
        ({"return_segments": False, "segments_per_record": 2}, "needs return_segments=True"),
        ({"ap": "config.json"}, r"CoquiAudio\.load"),
        ({"use_cache": "no"}, "use_cache must be True or False"),
    ],
)
def test_wrong_options_are_refused_at_once(options, message):
    with pytest.raises(jd.OptionError, match=message):
        WaveGrad(**options)
