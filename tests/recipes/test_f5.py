import dataclasses

import jax
import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.features import Mel
from jaxtts_data.recipes import F5, Extended, Field
from jaxtts_data.transforms import AddNoise

from ..support import CHARACTERS, assert_same, clip, rows, write
from .test_compact import assert_expands, both

RECIPE = F5(tokenizer=CHARACTERS, max_seconds=2)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    made = [clip(n, 0.5 + n / 10, sample_rate=24000) for n in range(12)]
    made += [clip(20, 0.29), clip(21, 2.5), clip(22, 0.4, text="word " * 20)]
    return write(tmp_path_factory.mktemp("f5") / "corpus", made)


def stream(clips, **options):
    return jd.Batches(clips, RECIPE, **options)


def test_a_row_holds_its_records_mel_and_text(clips):
    for row in rows(stream(clips, batch_size=4, epochs=1)):
        record, frames = clips[int(row["record_id"])], row["mel_lengths"]
        assert frames == len(record["audio"]) // 256 + 1
        np.testing.assert_array_equal(row["mel"][:, :frames], Mel.vocos()(record["audio"]))
        assert not row["mel"][:, frames:].any()
        ids = CHARACTERS.encode(record["text"])
        assert row["text_lengths"] == len(ids)
        assert row["text"].tolist() == ids + [-1] * (row["mel"].shape[1] - len(ids))


def test_a_span_is_one_stretch_of_the_real_frames_and_changes_with_each_pass(clips):
    shares, spans_of_first = [], set()
    for row in rows(stream(clips, batch_size=4, epochs=10)):
        span = np.flatnonzero(row["span_mask"])
        assert span[-1] - span[0] + 1 == len(span)
        assert span[-1] < row["mel_lengths"]
        assert len(span) >= int(0.7 * row["mel_lengths"])
        shares.append(len(span) / row["mel_lengths"])
        spans_of_first |= {(span[0], len(span))} if row["record_id"] == 0 else set()
    assert min(shares) < 0.72 < 0.97 < max(shares)
    assert len(spans_of_first) > 6


def test_a_filler_row_has_no_span(clips):
    batch = stream(clips, batch_size=16, epochs=1)[0]
    assert not batch["example_mask"].all()
    assert (batch["span_mask"].any(axis=1) == batch["example_mask"]).all()


def test_what_does_not_fit_is_counted(clips):
    excluded = stream(clips, batch_size=4).report().excluded
    assert excluded == {"too_short": 1, "too_long": 1, "too_many_tokens": 1}


def test_the_budget_counts_padded_frames(clips):
    buckets = stream(clips, batch_frames=400).buckets
    assert len(buckets) > 1
    assert all(bucket["rows"] == 400 // bucket["frames"] for bucket in buckets)


def test_packed_text_starts_at_its_examples_first_frame(clips):
    batch = stream(clips, batch_size=2, pack=400)[0]
    assert batch["mel"].shape == (2, 100, 400)
    assert [key for key in batch if key.endswith("_segment_ids")] == ["mel_segment_ids"]
    lengths = np.take_along_axis(batch["text_lengths"], batch["mel_segment_ids"] - 1, axis=1)
    has_token = (batch["mel_positions"] < lengths) & (batch["mel_segment_ids"] > 0)
    np.testing.assert_array_equal(batch["text"] >= 0, has_token)


def test_a_field_that_is_made_from_the_batch_can_be_packed(clips):
    energy = Field(("frames",), batched=lambda batch: batch["mel"].max(axis=1))
    recipe = Extended(RECIPE, fields={"energy": energy})
    batch = jd.Batches(clips, recipe, batch_size=2, pack=400)[0]
    np.testing.assert_array_equal(batch["energy"], batch["mel"].max(axis=1))


@pytest.mark.parametrize(
    ("mel", "stored", "dtype"),
    [
        (Mel.vocos(), {"codec": "flac"}, np.int16),
        (Mel.vocos(), {"codec": "float32"}, np.float32),
        (Mel.capspeech(), {}, np.int16),
        (Mel(sample_rate=24000, fft_size=1023, win_length=800, center=False), {}, np.int16),
        (Mel.hifigan(), {}, np.float32),
    ],
    ids=["flac", "float32", "BigVGAN", "odd", "resampled"],
)
def test_a_compact_batch_expands_to_the_ordinary_one(tmp_path, mel, stored, dtype):
    # Some clips end just at the edge of their bucket, and the last batch has filler.
    lengths = [7200, 9983, 9984, 10239, 10240, 10495, 10496]
    made = [clip(n, (size + 0.25) / 24000, sample_rate=24000) for n, size in enumerate(lengths)]
    corpus, recipe = write(tmp_path / "c", made, **stored), dataclasses.replace(RECIPE, mel=mel)
    assert corpus.lengths().tolist() == lengths
    ordinary, compact = both(corpus, recipe)
    assert compact[0].keys() - ordinary[0].keys() == {"mel_audio", "mel_audio_lengths"}
    assert ordinary[0].keys() - compact[0].keys() == {"mel", "mel_lengths"}
    assert compact[0]["mel_audio"].dtype == dtype
    assert not all(batch["example_mask"].all() for batch in compact)
    assert_expands(ordinary, compact, recipe)


def test_expand_leaves_an_ordinary_batch_as_it_is(clips):
    batch = stream(clips, batch_size=2)[0]
    assert_same(jax.device_get(RECIPE.expand(batch)), batch)


def loud_start(record, rng):
    return record | {"audio": 9.1 * record["audio"][:400]}


def test_a_transforms_audio_is_neither_rounded_nor_clipped_and_may_cut_the_text(clips):
    corpus = clips.select(np.arange(len(clips)) < 4)
    recipe = Extended(RECIPE, transform=loud_start, max_stretch=1)
    ordinary, compact = both(corpus, recipe, max_shapes=1)
    for row in rows(ordinary):
        audio = corpus[int(row["record_id"])]["audio"]
        np.testing.assert_array_equal(row["mel"][:, :2], Mel.vocos()(9.1 * audio[:400]))
        assert (row["text"] >= 0).sum() == row["text_lengths"] == row["mel_lengths"] == 2
        assert row["row_flags"] == jd.RowFlag.TRUNCATED
    assert_expands(ordinary, compact, recipe)


def test_added_fields_keep_the_audio_in_16_bits_and_cannot_take_its_key(clips):
    corpus = clips.select(np.arange(len(clips)) < 4)
    assert both(corpus, Extended(RECIPE, fields=["duration"]))[1][0]["mel_audio"].dtype == np.int16
    with pytest.raises(jd.OptionError, match="have 'mel_audio' already"):
        both(corpus, Extended(RECIPE, fields={"mel_audio": Field()}, transform=AddNoise()))


@pytest.mark.parametrize(
    "options",
    [
        {"frac_lengths_mask": 0.7},
        {"frac_lengths_mask": (0.9, 0.7)},
        {"frac_lengths_mask": (70, 100)},
        {"frac_lengths_mask": (0, 1)},
        {"mel": "vocos"},
        {"min_seconds": 40},
    ],
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(jd.OptionError, match=next(iter(options))):
        F5(tokenizer=CHARACTERS, **options)
