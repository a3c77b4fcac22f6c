import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.features import Mel
from jaxtts_data.recipes import F5

from ..support import CHARACTERS, clip, rows, write


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    made = [clip(n, 0.5 + n / 10, sample_rate=24000) for n in range(12)]
    made += [clip(20, 0.29), clip(21, 2.5), clip(22, 0.4, text="word " * 20)]
    return write(tmp_path_factory.mktemp("f5") / "corpus", made)


def stream(clips, **options):
    return jd.Batches(clips, F5(tokenizer=CHARACTERS, max_seconds=2), **options)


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
