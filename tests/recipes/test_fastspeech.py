import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.extractors import Alignment, Pitch
from jaxtts_data.features import Mel
from jaxtts_data.recipes import FastSpeech

from ..support import clip, command, rows, write
from .cases import aligned


def all_rows(corpus, recipe):
    return list(rows(jd.Batches(corpus, recipe, batch_size=2, epochs=1)))


@pytest.fixture(scope="module")
def spoken(reference, tmp_path_factory):
    """A real clip, and one whose text is wrong, after `compute --for fastspeech`."""
    folder = tmp_path_factory.mktemp("spoken") / "corpus"
    wav = reference / "data/ljspeech/wavs/LJ001-0002.wav"
    texts = {"right": "in being comparatively modern.", "wrong": "Six quick sheep jump up, " * 4}
    write(folder, [Utterance(id, audio=wav, text=t, language="en") for id, t in texts.items()])
    result = command("compute", folder, "--for", "fastspeech", "--workers", "0")
    assert result.returncode == 0, result.stderr
    return jd.Corpus(folder)


@pytest.mark.parametrize("mel", [Mel.hifigan(), Mel.vocos(), Mel(sample_rate=16000)])
def test_phones_and_pitch_lie_where_the_mel_has_their_sound(spoken, mel):
    recipe = FastSpeech(mel=mel, return_energy=True)
    assert jd.Batches(spoken, recipe, batch_size=1).report().excluded == {"failed_phone_id": 1}
    (row,), record = all_rows(spoken, recipe), spoken[0]
    frames, phones = row["mel_lengths"], row["phone_id_lengths"]
    assert row["durations"][:phones].sum() == row["durations"].sum() == frames
    assert frames == mel.frames(spoken.lengths(sample_rate=mel.sample_rate)[0])
    ends = np.cumsum(row["durations"][:phones]) / mel.frame_rate
    stored = np.cumsum(record["durations"]) / Mel.hifigan().frame_rate
    np.testing.assert_allclose(ends[:-1], stored[:-1], atol=0.51 / mel.frame_rate)

    vocabulary = spoken.metadata["phone_vocabulary"]
    of_frame = np.repeat(row["phone_id"], row["durations"])
    vowel, stop = (of_frame == vocabulary[name] for name in ("AA1", "P"))
    voiced, energy = row["pitch"][:frames] > 0, row["energy"][:frames]
    assert voiced[vowel].mean() > 0.9 > 0.6 > voiced[stop].mean()
    assert np.median(energy[vowel]) > 4 * np.median(energy[stop])


def test_the_presets_own_frames_come_as_they_are_stored(spoken):
    (row,), record = all_rows(spoken, FastSpeech()), spoken[0]
    frames, phones = row["mel_lengths"], row["phone_id_lengths"]
    np.testing.assert_array_equal(row["durations"][: phones - 1], record["durations"][:-1])
    np.testing.assert_array_equal(row["pitch"][:frames], record["pitch"][:frames])
    np.testing.assert_array_equal(row["mel"][:, :frames], Mel.hifigan()(record["audio"]))


def test_given_arrays_that_do_not_fit_their_audio_are_left_out(dst):
    records = [aligned(n, 1.0) for n in range(4)]
    records[1].arrays["durations"][0] += 9
    records[2].arrays["pitch"] = records[2].arrays["pitch"][:75]
    records[3].arrays["phone_id"] = records[3].arrays["phone_id"][1:]
    report = jd.Batches(write(dst, records), FastSpeech(), batch_size=1).report()
    assert report.excluded == {"durations_frames": 1, "pitch_frames": 1, "unaligned": 1}


def test_missing_or_coarse_features_get_their_command(spoken, tmp_path):
    with pytest.raises(jd.OptionError, match=r"compute \S+ --for fastspeech"):
        all_rows(write(tmp_path / "bare", [clip(0)]), FastSpeech())
    record = spoken[0]
    write(tmp_path / "coarse", [clip(0, audio=record["audio"], text=record["text"])])
    for extractor in (Alignment(frame_rate=12.5), Pitch(frame_rate=12.5)):
        coarse = jd.compute(tmp_path / "coarse", extractor, workers=0).corpus
    with pytest.raises(jd.OptionError, match=r"12\.5 frames .* --frame-rate 86\.1328125"):
        all_rows(coarse, FastSpeech())
