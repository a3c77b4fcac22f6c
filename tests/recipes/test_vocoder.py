import dataclasses
from collections import Counter

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.base.audio import resample
from jaxtts_data.recipes import Vocoder

from ..support import RATE, Lengths, assert_same, clip, command, drawn, flip_bit, noise, rows, write
from .test_compact import assert_expands, both

PLAIN = Vocoder(sample_rate=RATE, segment=4096)
FRAMED = Vocoder(sample_rate=RATE, segment=8820, arrays={"code": 75, "pitch": 100})


def first_batch(corpus, recipe=PLAIN, rows=64, **options):
    return jd.Batches(corpus, dataclasses.replace(recipe, **options), batch_size=rows)[0]


def decibels(audio):
    return 10 * np.log10((audio.astype(float) ** 2).mean(axis=-1))


@pytest.fixture(scope="module")
def framed(tmp_path_factory):
    """Each frame holds its own number. A frame of pitch is 220.5 samples."""

    def arrays(seconds, code_rate=75):
        code = np.arange(int(seconds * code_rate) - 1, dtype=np.int16) + np.int16([[0], [1000]])
        return {"code": code, "pitch": np.arange(int(seconds * 100) + 1, dtype=np.float16)}

    clips = [clip(n, seconds, arrays=arrays(seconds)) for n, seconds in enumerate([0.3, 0.52, 3])]
    clips += [clip(3, 3, arrays=arrays(3, code_rate=50)), clip(4)]
    return write(tmp_path_factory.mktemp("framed") / "c", clips)


def test_a_batch_is_crops_and_their_starts(corpus):
    batch = first_batch(corpus)
    assert batch.keys() == {"audio", "start", "record_id", "example_mask", "row_flags"}
    assert (batch["audio"].shape, batch["start"].dtype) == ((64, 4096), np.int32)
    for audio, start, n in zip(batch["audio"], batch["start"], batch["record_id"], strict=True):
        np.testing.assert_array_equal(audio, corpus[n]["audio"][start:][:4096], strict=True)


def test_every_start_is_drawn_and_a_short_record_is_padded(tmp_path):
    corpus = write(tmp_path, [clip(0, audio=noise(0, 12)), clip(1, audio=noise(1, 3))])
    batches = jd.Batches(corpus, Vocoder(sample_rate=RATE, segment=8), batch_size=100)
    found = list(rows(batches, 20))
    expected = {(0, start): 240 for start in range(5)} | {(1, 0): 800}
    assert Counter((r["record_id"], r["start"]) for r in found) == pytest.approx(expected, rel=0.2)
    short = next(row["audio"] for row in found if row["record_id"])
    np.testing.assert_array_equal(short, np.pad(corpus[1]["audio"], (0, 5)))
    assert batches.report().counted == {"padded": 1}


def test_records_are_drawn_by_their_seconds_unless_the_stream_says_otherwise(tmp_path):
    seconds = np.array([0.5, 0.505, 1, 1.1, 4, 20])
    clips = [clip(n, s, sample_rate=8000 if n % 2 else RATE) for n, s in enumerate(seconds)]
    corpus = write(tmp_path, clips)
    counts = np.bincount(drawn(jd.Batches(corpus, PLAIN, batch_size=100), 100))
    np.testing.assert_allclose(counts, 10_000 * seconds / seconds.sum(), rtol=0.03)
    for options in ({"epochs": 5}, {"weights": None}):
        batches = jd.Batches(corpus, PLAIN, batch_size=6, **options)
        assert np.bincount(drawn(batches, 5)).tolist() == [5] * 6


@pytest.mark.parametrize("weights", [np.ones(3), np.zeros(60), np.full(60, np.nan)])
def test_a_recipes_own_weights_are_checked(corpus, weights):
    class Weighted(Lengths):
        def spec(self, corpus):
            return dataclasses.replace(super().spec(corpus), weights=weights)

    with pytest.raises(jd.OptionError, match="a number above 0 for each of the 60 records"):
        jd.Batches(corpus, Weighted(np.ones(60, int)), batch_size=4)


def test_a_crop_at_another_rate_is_that_of_the_resampled_record(tmp_path):
    rates = [8000, 16000, 22050, 22051, 24000, 44100, 96000]
    clips = [clip(n, 1.2, sample_rate=rate) for n, rate in enumerate(rates)]
    corpus = write(tmp_path, [*clips, clip(9, 0.1), clip(10, 0.18)])
    batch = first_batch(corpus, rows=128, sample_rate=24000)
    wholes = [np.pad(resample(r["audio"], r["sample_rate"], 24000), (0, 4096)) for r in corpus]
    assert len(set(batch["record_id"])) == 9
    for audio, start, n in zip(batch["audio"], batch["start"], batch["record_id"], strict=True):
        np.testing.assert_allclose(audio, wholes[n][start:][:4096], atol=1e-5, rtol=0)


@pytest.mark.parametrize(("rate", "reads_at_once"), [(RATE, 1), (16000, 1), (RATE, 4)])
def test_only_the_crop_is_read(tmp_path, rate, reads_at_once):
    samples, code = noise(0, 2_400_000), noise(1, 2_400_000 // 8)
    corpus = write(tmp_path, [clip(0, audio=samples, arrays={"code": code})])
    recipe = Vocoder(sample_rate=rate, segment=2560, arrays={"code": RATE / 8}, train=False)
    expected = first_batch(corpus, recipe, rows=1)
    far = 10 if expected["start"][0] / rate * RATE > 1_200_000 else -20
    flip_bit(tmp_path, samples[far:][:8].tobytes())
    flip_bit(tmp_path, code[far:][:8].tobytes())
    damaged = jd.Corpus(tmp_path, reads_at_once=reads_at_once)
    assert_same(first_batch(damaged, recipe, rows=1), expected)


def test_frames_are_those_of_the_crop(framed):
    batches = jd.Batches(framed, FRAMED, batch_size=50)
    assert batches.report().excluded == {"no_code": 1, "code_length": 1, "too_short": 1}
    starts = set()
    for row in rows(batches, 4):
        start, record = int(row["start"]), framed[row["record_id"]]
        np.testing.assert_array_equal(row["audio"], record["audio"][start:][:8820])
        np.testing.assert_array_equal(row["code"][1], 1000 + start / 294 + np.arange(30))
        np.testing.assert_array_equal(row["pitch"], start / 220.5 + np.arange(40))
        starts |= {start} if row["record_id"] == 1 else set()
    assert starts == {0, 882, 1764}  # The next would run past the last code.


@dataclasses.dataclass(frozen=True)
class FirstSamples:
    """An extractor whose frames each hold their first sample."""

    def extraction(self, corpus):
        def extract(model, records):
            return [{"code": record["audio"][::294]} for record in records]

        return jd.extractors.Extraction(
            reads=["audio"], arrays=["code"], extract=extract, frame_rate=75
        )


def test_only_a_computed_array_knows_its_frame_rate(framed, own_folder):
    by_name = dataclasses.replace(FRAMED, arrays=["code"])
    with pytest.raises(jd.OptionError, match=r"arrays=\{'code': 75\}"):
        first_batch(framed, by_name)
    jd.compute(own_folder, FirstSamples(), workers=0)
    batch = first_batch(jd.Corpus(own_folder), by_name)
    np.testing.assert_array_equal(batch["code"], batch["audio"][:, ::294], strict=True)


def test_gain_loudness_and_phase_change_the_level_alone(corpus):
    plain, flipped = first_batch(corpus), first_batch(corpus, invert_phase=True)
    signs = (flipped["audio"] / plain["audio"])[:, :1]
    np.testing.assert_array_equal(flipped["audio"], signs * plain["audio"])
    assert set(signs.ravel()) == {-1, 1}
    gains = decibels(first_batch(corpus, gain_db=(-6, 3))["audio"]) - decibels(plain["audio"])
    assert (gains.min(), gains.max()) == pytest.approx((-6, 3), abs=0.7)
    everything = {"loudness_db": -30, "gain_db": (-2, -2), "invert_phase": True}
    np.testing.assert_allclose(decibels(first_batch(corpus, **everything)["audio"]), -32, atol=1e-3)
    evaluated = first_batch(corpus, train=False, **everything)
    assert_same(evaluated, first_batch(corpus, train=False, loudness_db=-30))


def test_levels_neither_clip_nor_turn_a_pause_into_hiss(tmp_path):
    sounds = [noise(0, 4096), np.ones(4096, np.int16), np.zeros(4096, np.int16)]
    corpus = write(tmp_path, [clip(n, audio=audio) for n, audio in enumerate(sounds)])
    batch = first_batch(corpus, rows=3, loudness_db=0)
    peaks = np.abs(batch["audio"]).max(axis=1)[np.argsort(batch["record_id"])]
    assert peaks == pytest.approx([1, 10**1.5 / 32768, 0], rel=1e-5)


def test_the_mel_is_that_of_the_crop_after_its_gain(corpus):
    mel = jd.features.Mel.capspeech()
    batch = first_batch(corpus, rows=4, sample_rate=24000, mel=mel, gain_db=(-9, 0))
    assert batch["mel"].shape == (4, 100, 16)
    np.testing.assert_allclose(batch["mel"], mel(batch["audio"]), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "audio"),
    [({"mel": jd.features.Mel(hop_length=294)}, np.int16), ({"invert_phase": True}, np.float32)],
)
def test_a_compact_batch_expands_to_the_ordinary_one(framed, options, audio):
    recipe = dataclasses.replace(FRAMED, **options)
    ordinary, compact = both(framed, recipe)
    assert [compact[0][key].dtype for key in ("audio", "code")] == [audio, np.int16]
    assert "mel" not in compact[0]
    assert_expands(ordinary, compact, recipe)


def test_a_start_must_fit_an_int32(tmp_path):
    hour = clip(0, audio=np.zeros(3_600_000, np.int16), sample_rate=1000)
    corpus, recipe = write(tmp_path, [hour, clip(1)]), Vocoder(sample_rate=768_000, segment=64)
    assert jd.Batches(corpus, recipe, batch_size=1).report().excluded == {"too_long": 1}
    batch = first_batch(corpus, recipe, rows=16, sample_rate=596_000)
    assert 0 <= batch["start"].min() < 2**30 < batch["start"].max()


def test_the_plan_command_takes_it(speech_folder):
    settings = ["sample_rate=22050", "segment=8192", "mel=coqui", "gain_db=[-6,0]"]
    done = command("plan", speech_folder, "--recipe", "vocoder", *(f"--set={s}" for s in settings))
    assert (done.returncode, "Vocoder" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segment": 0}, "segment must be a whole number of at least 1"),
        ({"mel": jd.features.Mel.capspeech()}, "The mel is for 24000 Hz"),
        ({"mel": jd.features.Mel(), "segment": 4000}, "Use segment=4096"),
        ({"gain_db": 6}, r"gain_db must be \(least, most\)"),
        ({"gain_db": (0, -6)}, r"gain_db must be \(least, most\)"),
        ({"loudness_db": 16}, "0 or less"),
        ({"arrays": "code"}, r"such as \['code'\]"),
        ({"arrays": {"code": 0}}, "frame rate of 'code' must be a number above 0"),
        ({"arrays": {"start": 75}}, "has 'start' already"),
        ({"arrays": {"f0": 75}}, "no array 'f0'"),
        ({"arrays": {"code": 75}}, "Use a multiple of 294"),
        ({"arrays": {"pitch": 50}, "segment": 882}, "does not have 50 frames a second"),
    ],
)
def test_wrong_options_are_refused(framed, options, message):
    with pytest.raises(jd.OptionError, match=message):
        first_batch(framed, **options)


def test_a_few_long_recordings_are_no_cause_for_warnings(tmp_path):
    corpus = write(tmp_path, [clip(n, 3 + n) for n in range(3)])
    assert not jd.Batches(corpus, PLAIN, batch_size=16).report().notes
