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


VITS = {"mel": jd.features.Mel.vits(), "blank_id": 0, "return_linear": True, "segment": 8192}


def test_a_row_for_vits_has_blanks_a_linear_spectrogram_and_a_slice_at_a_frame(corpus):
    recipe, mel = TextToSpeech(tokenizer=CHARACTERS, **VITS), VITS["mel"]
    batches = jd.Batches(first(corpus, 12), recipe, batch_size=4, epochs=1)
    for row in rows(batches):
        record, tokens = corpus[row["record_id"]], row["tokens"][: row["tokens_lengths"]]
        assert tokens[::2].tolist() == [0] * (len(record["text"]) + 1)
        assert CHARACTERS.decode(tokens[1::2]) == record["text"]
        linear = row["linear"][:, : row["linear_lengths"]]
        np.testing.assert_array_equal(linear, mel.linear(record["audio"]))
        start = row["segment_start"]
        np.testing.assert_array_equal(row["segment"], record["audio"][256 * start :][:8192])
        # The slice's own frames, but for those at its ends, are the row's.
        np.testing.assert_array_equal(
            mel(row["segment"])[:, 2:-2], row["mel"][:, start + 2 : start + 30]
        )
    compact = jd.Batches(first(corpus, 12), recipe, batch_size=4, epochs=1, compact=True)[0]
    assert "linear" not in compact
    expanded = jax.jit(recipe.expand)(compact)
    assert expanded.keys() == batches[0].keys()
    for key, expected in batches[0].items():
        np.testing.assert_allclose(expanded[key], expected, atol=1e-3, strict=True)


def test_slices_start_at_every_frame_that_fits_and_clips_that_vits_cannot_align_are_left_out(dst):
    seconds = {"Fits.": 8192 + 700, "Short.": 8191, "Sixteen letters.": 8192}
    corpus = write(
        dst, [clip(n, seconds[text] / 22050, text=text) for n, text in enumerate(seconds)]
    )

    def stream(train):
        recipe = TextToSpeech(tokenizer=CHARACTERS, **VITS, train=train)
        return jd.Batches(corpus, recipe, batch_size=1, epochs=24)

    assert stream(True).report().excluded == {"no_segment": 1, "too_few_frames": 1}
    assert {row["segment_start"] for row in rows(stream(True))} == {0, 1, 2}
    assert len({row["segment_start"] for row in rows(stream(False))}) == 1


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
        ({"blank_id": 0}, "needs a tokenizer"),
        ({"segment": 8192}, "needs a mel"),
        ({"segment": 32, "mel": VITS["mel"]}, "multiple of the mel's hop_length, 256"),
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
