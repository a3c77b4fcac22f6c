from collections import Counter

import jax
import numpy as np
import pytest

import jaxtts_data as jd

from ..support import CHARACTERS, clip, first, noise, rows, write, xtts


def is_slice(row, audio):
    start, end = row["cond_idxs"]
    padded = np.zeros(row["conditioning"].shape[-1], np.float32)
    padded[: len(audio[start:end])] = audio[start:end]
    return row["cond_lens"] == end - start and (row["conditioning"][0, 0] == padded).all()


def test_a_batch_has_the_originals_keys_and_the_records_data(corpus):
    batches = jd.Batches(corpus, jd.recipes.XTTS(tokenizer=CHARACTERS), batch_size=4, max_shapes=1)
    samples, tokens = batches.buckets[0]["samples"], batches.buckets[0]["tokens"]
    assert {key: (value.shape, value.dtype.name) for key, value in batches[0].items()} == {
        "padded_text": ((4, tokens), "int32"),
        "text_lengths": ((4,), "int32"),
        "wav": ((4, 1, samples), "float32"),
        "wav_lengths": ((4,), "int32"),
        "conditioning": ((4, 1, 1, 132300), "float32"),
        "cond_lens": ((4,), "int32"),
        "cond_idxs": ((4, 2), "int32"),
        "record_id": ((4,), "int32"),
        "example_mask": ((4,), "bool"),
        "row_flags": ((4,), "uint8"),
    }
    for row in rows(batches, 5):
        record = corpus[row["record_id"]]
        ids = list(CHARACTERS.encode(record["text"], record["language"]))
        assert row["padded_text"].tolist() == ids + [0] * (tokens - len(ids))
        assert (row["text_lengths"], row["wav_lengths"]) == (len(ids), len(record["audio"]))
        np.testing.assert_array_equal(np.trim_zeros(row["wav"][0], "b"), record["audio"])
        assert is_slice(row, record["audio"])
        # These clips are shorter than any draw.
        assert row["cond_lens"] == len(record["audio"]) // 2


def test_draws_are_uniform_over_both_ends_and_halve_short_clips(tmp_path):
    corpus = write(tmp_path / "c", [clip(0, audio=noise(0, 508), sample_rate=1000)])
    recipe = xtts(sample_rate=1000, min_conditioning_length=506, max_conditioning_length=509)
    spans = [tuple(r["cond_idxs"]) for r in rows(jd.Batches(corpus, recipe, batch_size=100), 100)]
    # A draw of 509 exceeds the 508 samples, and becomes 254.
    expected = {(s, s + n): 1 / 4 / (509 - n) for n in (254, 506, 507, 508) for s in range(509 - n)}
    found = {span: count / len(spans) for span, count in Counter(spans).items()}
    assert found == pytest.approx(expected, abs=0.012)


def test_evaluation_takes_the_fixed_slice(tmp_path):
    corpus = write(tmp_path / "c", [clip(0, 4.5), clip(1, 4.4)])
    recipe = jd.recipes.XTTS(tokenizer=CHARACTERS, train=False)
    found = {
        int(r["record_id"]): r["cond_idxs"].tolist()
        for r in rows(jd.Batches(corpus, recipe, batch_size=2), 3)
    }
    assert found == {0: [0, 99225], 1: [0, 48510]}


class Picky:
    """Any object with `encode` is a tokenizer. This one has no fingerprint."""

    def encode(self, text, lang):
        if lang == "xx":
            raise NotImplementedError("Language 'xx' is not supported.")
        return [{"?": 1, "#": 0}.get(letter, 5) for letter in text]


def test_every_exclusion_is_counted_and_listed_and_limits_are_inclusive(tmp_path):
    cases = {
        "shortest": {"audio": noise(0, 11025)},
        "longest": {"audio": noise(0, 255995)},
        "wordiest": {"text": "a" * 200},
        "too_short": {"audio": noise(0, 11024)},
        "too_long": {"audio": noise(0, 255996)},
        "too_many_tokens": {"text": "a" * 201},
        "unknown_token": {"text": "what?"},
        "stop": {"text": "a#"},
        "blank_text": {"text": ""},
        "untokenizable": {"language": "xx"},
        "no_audio": {"audio": None, "sample_rate": None},
    }
    corpus = write(tmp_path / "c", [clip(0, id=name, **case) for name, case in cases.items()])
    batches = jd.Batches(corpus, jd.recipes.XTTS(tokenizer=Picky()), batch_size=1, epochs=1)
    report = batches.report()
    assert sorted(row["record_id"] for row in rows(batches, len(batches))) == [0, 1, 2]
    listed = {reason: report.ids(reason) for reason in report.excluded}
    assert listed.pop("unknown_token") == ["unknown_token", "stop"]
    assert listed == {reason: [reason] for reason in list(cases)[3:] if reason in listed}
    assert report.eligible + sum(report.excluded.values()) == report.records == len(cases)
    assert "Language 'xx' is not supported" in str(report)


def test_excluding_everything_says_why_and_what_to_do(corpus):
    with pytest.raises(jd.OptionError) as raised:
        jd.Batches(corpus.select(min_seconds=2), xtts(max_wav_length=33075), batch_size=2)
    assert str(raised.value) == (
        f"No record fits XTTS: {len(corpus.select(min_seconds=2))} longer than "
        "max_wav_length=33075 (1.5 s; the shortest is 2.0 s).\n"
        "Raise max_wav_length, or cut the recordings."
    )


def test_other_rates_are_resampled_and_clipped(tmp_path):
    square = np.sign(np.sin(np.arange(16000) / 9)).astype(np.float32)
    corpus = write(tmp_path / "c", [clip(0, audio=square, sample_rate=16000)])
    (row,) = rows(jd.Batches(corpus, xtts(), batch_size=1), 1)
    assert row["wav_lengths"] == 22050
    assert np.abs(jd.transforms.Resample(22050).map(corpus[0])["audio"]).max() > 1.1
    assert np.abs(row["wav"]).max() == 1
    assert is_slice(row, row["wav"][0])


def test_a_named_reference_is_found_outside_the_view(corpus, tmp_path):
    own = write(
        tmp_path / "c",
        [
            clip(0, fields={"reference": "clip-3"}),
            clip(1),
            clip(2, fields={"reference": "lost"}),
            clip(3, text=""),
        ],
    )
    view = jd.Corpus.concat([first(corpus, 4).select(min_seconds=99), first(own, 3)])
    batches = jd.Batches(view, xtts(prompt="reference"), batch_size=2)
    for row in rows(batches, 4):
        source = {0: 3, 1: 1}[row["record_id"]]
        assert is_slice(row, own[source]["audio"])
        assert row["cond_is_target"] == (source == 1)
    report = batches.report()
    assert (report.ids("missing_reference"), report.ids("own_prompt")) == (["clip-2"], ["clip-1"])
    with pytest.raises(jd.OptionError, match="needs a `reference` field"):
        jd.Batches(corpus, xtts(prompt="reference"), batch_size=2)


def test_same_speaker_prompts_come_from_every_other_clip_of_the_view(tmp_path):
    speakers = ["a", "a", "a", "b", "", "", "a"]
    whole = write(tmp_path / "c", [clip(n, speaker=name) for n, name in enumerate(speakers)])
    batches = jd.Batches(first(whole, 6), xtts(prompt="speaker"), batch_size=6)
    pairs = {
        (int(row["record_id"]), source)
        for row in rows(batches, 20)
        for source in range(7)
        if is_slice(row, whole[source]["audio"])
    }
    assert pairs == {(a, b) for a in range(3) for b in range(3) if a != b} | {
        (3, 3),
        (4, 4),
        (5, 5),
    }
    assert batches.report().counted == {"own_prompt": 3}
    with pytest.raises(jd.OptionError, match="Convert it with --speaker NAME"):
        jd.Batches(whole.select(speaker=""), xtts(prompt="speaker"), batch_size=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": "vocab.json"}, "XTTSTokenizer"),
        ({"prompt": "other"}, "prompt must be 'self', 'reference' or 'speaker'"),
        ({"min_conditioning_length": 9000}, "9000 is more than max_conditioning_length=8000"),
        ({"max_wav_length": 11.6}, "max_wav_length must be a whole number"),
    ],
)
def test_wrong_options_are_refused_at_once(options, message):
    with pytest.raises(jd.OptionError, match=message):
        xtts(**options)


def test_real_speech_reaches_a_jitted_step(reference, tmp_path):
    jd.converters.convert(reference / "data/ljspeech", tmp_path / "out", language="en")
    train, valid = jd.Corpus(tmp_path / "out").split(2, seed=0)
    tokenizer = jd.text.XTTSTokenizer(reference / "data/tokenizers/xtts_vocab.json")
    batches = jd.Batches(train, jd.recipes.XTTS(tokenizer=tokenizer), batch_size=2, epochs=2)
    energy = jax.jit(lambda batch: (batch["wav"] ** 2).sum())
    total = sum(float(energy(batch)) for batch in jd.loader(batches))
    assert (len(train), len(valid)) == (6, 2)
    assert total == pytest.approx(2 * sum((r["audio"] ** 2).sum() for r in train), rel=1e-4)
