import jax
import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.recipes import TextToSpeech

from ..support import CHARACTERS, clip, first, rows, write


def test_tokens_audio_and_ids_are_the_default(corpus):
    view = corpus.select(speaker=["voice-2", "voice-3"])
    batches = jd.Batches(view, TextToSpeech(tokenizer=CHARACTERS), batch_size=4, epochs=1)
    for row in rows(batches):
        record = view[row["record_id"]]
        np.testing.assert_array_equal(row["audio"][: row["audio_lengths"]], record["audio"])
        assert CHARACTERS.decode(row["tokens"][: row["tokens_lengths"]]) == record["text"]
        assert corpus.speakers[row["speaker_id"]] == record["speaker"]
        assert corpus.languages[row["language_id"]] == record["language"]


@pytest.mark.parametrize("mel", [jd.features.Mel.xtts(), jd.features.Mel.capspeech()])
def test_a_mel_from_the_loader_equals_one_from_the_device_in_any_bucket(corpus, mel):
    batches = jd.Batches(first(corpus, 8), TextToSpeech(mel=mel), batch_size=4, epochs=1)
    for batch in batches:
        on_device = jax.jit(mel)(batch["audio"], batch["audio_lengths"])
        np.testing.assert_allclose(batch["mel"], on_device, atol=1e-3)
        np.testing.assert_array_equal(batch["mel_lengths"], mel.frames(batch["audio_lengths"]))
    alone = jd.Batches(corpus, TextToSpeech(mel=mel, return_audio=False), batch_size=2)[0]
    assert "mel" in alone
    assert "audio" not in alone


@pytest.fixture(scope="module")
def codec(tmp_path_factory):
    rng = np.random.default_rng(0)
    utterances = [
        Utterance(
            f"u{n}",
            text="la " * n,
            arrays={
                "codes": rng.integers(0, 1024, (4, 10 * n)),
                "semantic": rng.random((3 * n, 2)),
                "voice": rng.random(6).astype(np.float16),
                "attention": np.ones((n, n + 1), bool),
            },
        )
        for n in range(1, 21)
    ]
    return write(tmp_path_factory.mktemp("codec") / "c", utterances)


def test_codec_tokens_need_no_audio_and_each_array_pads_on_its_own_axis(codec):
    recipe = TextToSpeech(
        tokenizer=CHARACTERS,
        arrays=["codes", "semantic", "voice"],
        pad_values={"codes": -1},
        frame_rate=50,
        max_seconds=3.6,
    )
    batches = jd.Batches(codec, recipe, batch_seconds=8, epochs=1)
    assert all(bucket["rows"] == 400 // bucket["codes"] for bucket in batches.buckets)
    assert batches.report().ids("too_long") == ["u19", "u20"]
    assert "voice_lengths" not in batches[0]
    for row in rows(batches):
        record, frames = codec[row["record_id"]], row["codes_lengths"]
        assert (row["codes"].dtype, row["semantic"].dtype) == (np.int32, np.float32)
        np.testing.assert_array_equal(row["codes"][:, :frames], record["codes"])
        assert (row["codes"][:, frames:] == -1).all()
        np.testing.assert_allclose(
            row["semantic"][: row["semantic_lengths"]], record["semantic"], 1e-6
        )
        np.testing.assert_array_equal(row["voice"], record["voice"])


def test_a_view_of_one_record_pads_like_its_parent_and_fixed_arrays_work_alone(codec):
    assert (
        "codes_lengths"
        in jd.Batches(first(codec, 1), TextToSpeech(arrays="codes"), batch_size=1)[0]
    )
    assert jd.Batches(codec, TextToSpeech(arrays="voice"), batch_size=3)[0]["voice"].shape == (3, 6)


def test_a_chosen_axis_excludes_records_that_differ_on_another(codec):
    report = jd.Batches(codec, TextToSpeech(arrays={"attention": 0}), batch_size=1).report()
    assert report.excluded == {"attention_shape": 19}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "would load nothing"),
        ({"arrays": ["code"]}, "no array 'code'. It has 'attention', 'codes'"),
        ({"arrays": ["attention"]}, r"varies along the axes \[0, 1\]"),
        ({"arrays": {"codes": 2}}, "has no axis 2"),
        ({"arrays": ["codes"], "max_seconds": 2}, "need frame_rate"),
        ({"arrays": ["codes"], "pad_values": {"code": 1}}, "pad_values has 'code'"),
        ({"return_audio": True}, "has no audio"),
        ({"max_tokens": 9}, "needs a tokenizer"),
        ({"mel": jd.features.Mel.coqui(), "sample_rate": 8000}, "differs from the mel's 22050"),
    ],
)
def test_wrong_options_say_what_to_change(codec, options, message):
    with pytest.raises(jd.OptionError, match=message):
        jd.Batches(codec, TextToSpeech(**options), batch_size=2)


def test_mixed_rates_need_a_choice(tmp_path):
    mixed = write(tmp_path / "c", [clip(0), clip(1, sample_rate=16000)])
    with pytest.raises(jd.OptionError, match=r"audio at 16000, 22050 Hz\. Pass sample_rate"):
        jd.Batches(mixed, TextToSpeech(), batch_size=2)
    batch = jd.Batches(mixed, TextToSpeech(sample_rate=8000), batch_size=2)[0]
    assert batch["audio_lengths"].tolist() == [8000, 8000]
