"""The promises, for packed rows of any lengths."""

import itertools
import pickle
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtts_data as jd

from ..support import Lengths, assert_same, drawn, first


def speech_like(count, seed=0):
    return np.random.default_rng(seed).gamma(4, 90, count).astype(int).clip(20, 1000)


@st.composite
def streams(draw):
    """The arguments of a packed stream, but for its corpus."""
    count, pack = draw(st.integers(1, 300)), draw(st.integers(1, 6000))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    longest = max(1, pack // draw(st.sampled_from([1, 2, 5, 20])))
    tokens = rng.integers(0, 40, count) if draw(st.booleans()) else None
    recipe = Lengths(rng.integers(1, longest + 1, count), tokens, draw(st.sampled_from([1, 8])))
    options = {
        "pack": pack,
        "batch_size": draw(st.sampled_from([2, 4, 6])),
        "max_segments": draw(st.none() | st.integers(1, 6)),
        "seed": draw(st.integers(0, 9)),
    }
    return recipe, options


def made(labels, stream, **more):
    recipe, options = stream
    return jd.Batches(first(labels, len(recipe.frames)), recipe, **options, **more)


def real(ids):
    return ids[ids >= 0]


@given(streams(), st.integers(1, 3))
def test_each_record_comes_once_in_each_pass(labels, stream, epochs):
    ids, count = real(drawn(made(labels, stream, epochs=epochs))), len(stream[0].frames)
    assert np.sort(ids.reshape(epochs, count)).tolist() == [list(range(count))] * epochs


@given(streams(), st.integers(0, 2**62), st.sampled_from([None, "language", "speaker"]))
def test_any_step_has_the_one_shape_and_holds_its_examples_whole(labels, stream, step, weights):
    batches = made(labels, stream, weights=weights)
    batch, (shape,) = batches[step], batches.shapes
    assert {k: (v.shape, v.dtype) for k, v in batch.items()} == {
        k: (v.shape, v.dtype) for k, v in shape.items()
    }
    ids, (recipe, options) = batch["record_id"], stream
    assert batch["frames"].shape == (options["batch_size"], options["pack"])
    assert ids.shape[1] <= (options["max_segments"] or ids.shape[1])
    assert (ids == batches.record_ids(step)).all()
    assert (batch["example_mask"] == (ids >= 0)).all()
    assert (ids[:, 0] >= 0).all()
    for key in ("frames",) if recipe.tokens is None else ("frames", "tokens"):
        for row, records in enumerate(ids):
            lengths = getattr(recipe, key)[real(records)].tolist()
            padding = [0] * (batch[key].shape[1] - sum(lengths))
            segments = [n for n, length in enumerate(lengths, 1) for _ in range(length)]
            positions = [place for length in lengths for place in range(length)]
            assert batch[f"{key}_segment_ids"][row].tolist() == segments + padding
            assert batch[f"{key}_positions"][row].tolist() == positions + padding
            assert batch[f"{key}_lengths"][row, : len(lengths)].tolist() == lengths
            assert ((batch[key][row] != 0) == (batch[f"{key}_segment_ids"][row] > 0)).all()


@given(streams(), st.integers(0, 10**9), st.sampled_from([None, "language"]))
def test_hosts_and_other_processes_get_the_same_rows(labels, stream, step, weights):
    batches = made(labels, stream, weights=weights)
    parts = [batches.shard(host, 2)[step] for host in range(2)]
    joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    assert_same(joined, pickle.loads(pickle.dumps(batches))[step])


@given(streams())
def test_a_seek_gives_what_a_run_from_the_start_gives(labels, stream):
    in_order = drawn(made(labels, stream), 40)
    fresh = made(labels, stream)
    backwards = [fresh.record_ids(step) for step in reversed(range(40))]
    assert (np.concatenate(backwards[::-1]) == in_order).all()


@given(streams())
def test_the_report_gives_the_padding_of_a_pass(labels, stream):
    batches = made(labels, stream, epochs=1)
    ids, report = drawn(batches), batches.report()
    rows = int((ids[:, 0] >= 0).sum())
    assert report.filler_rows == len(ids) - rows
    assert report.examples_per_row == pytest.approx(len(stream[0].frames) / rows)
    expected = 1 - stream[0].frames.sum() / (rows * stream[1]["pack"])
    assert report.padding["frames"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("pack", [1024, 2048, 4096])
def test_rows_are_nearly_full(labels, pack):
    batches = jd.Batches(
        first(labels, 13_000), Lengths(speech_like(13_000)), batch_size=8, pack=pack
    )
    assert batches.report().padding["frames"] < 0.01


def test_companions_change_from_pass_to_pass(labels):
    recipe = Lengths(speech_like(5000))
    rows = drawn(jd.Batches(first(labels, 5000), recipe, batch_size=1, pack=2048, epochs=2))
    one, two = (
        {pair for row in half for pair in itertools.combinations(sorted(real(row)), 2)}
        for half in np.split(rows, 2)
    )
    assert len(one & two) < 0.1 * len(one)


def test_a_batch_across_two_passes_holds_no_record_twice(labels):
    batches = jd.Batches(first(labels, 3200), Lengths(speech_like(3200)), batch_size=64, pack=2048)
    for step in range(300):
        assert max(Counter(real(batches.record_ids(step)).tolist()).values()) == 1


def test_each_example_has_draws_of_its_own_in_each_pass(labels):
    batches = jd.Batches(first(labels, 8), Lengths(np.ones(8, int)), batch_size=2, pack=4)
    values = np.concatenate([batches[step]["frames"] for step in range(4)])
    assert len(set(values.ravel().tolist())) > 20


@pytest.mark.parametrize("shares", [{"en": 1, "de": 1, "fr": 2}, {"en": 9, "de": 1, "fr": 0}])
def test_weights_hold_and_cost_little_padding(labels, shares):
    corpus, lengths = first(labels, 8000), speech_like(8000)
    weights = jd.Weights("language", shares=shares)
    batches = jd.Batches(corpus, Lengths(lengths), batch_size=64, pack=2048, weights=weights)
    rows = drawn(batches, 200)
    languages = np.array(corpus.column("language").to_pylist())[real(rows)]
    for language, share in shares.items():
        assert (languages == language).mean() == pytest.approx(
            share / sum(shares.values()), abs=0.005
        )
    padding = 1 - lengths[real(rows)].sum() / (len(rows) * 2048)
    assert padding == pytest.approx(batches.report().padding["frames"], abs=0.001)
    assert padding < 0.01


@pytest.mark.parametrize("share", [0.3, 1])
def test_the_report_estimates_how_many_batches_repeat_a_record(labels, share):
    weights = jd.Weights("language", shares={"en": 1, "de": 0.1, "fr": share})
    recipe = Lengths(speech_like(4000))
    batches = jd.Batches(first(labels, 4000), recipe, batch_size=8, pack=2048, weights=weights)
    ids = [real(batches.record_ids(step)) for step in range(1000)]
    measured = 100 * np.mean([len(set(each)) < len(each) for each in ids])
    (note,) = batches.report().notes
    assert measured <= float(re.match(r"Up to (\d+)%", note)[1]) < 1.5 * measured


def test_the_report_says_when_segments_run_out(labels):
    corpus, recipe = first(labels, 4000), Lengths(speech_like(4000))
    assert not jd.Batches(corpus, recipe, batch_size=8, pack=2048).report().notes
    assert not jd.Batches(corpus, Lengths([700] * 4000), batch_size=8, pack=2048).report().notes
    (note,) = jd.Batches(corpus, recipe, batch_size=8, pack=2048, max_segments=3).report().notes
    assert "max_segments" in note


def test_a_record_that_is_too_long_is_counted_and_logged(labels, caplog):
    batches = jd.Batches(first(labels, 4), Lengths([5, 11, 10, 3]), batch_size=1, pack=10, epochs=1)
    assert sorted(real(drawn(batches))) == [0, 2, 3]
    assert batches.report().ids("longer_than_pack") == ["r1"]
    assert "frames=11" in caplog.text


@given(streams(), st.integers(1, 300))
def test_buckets_give_other_records_the_same_shape(labels, stream, count):
    train, (recipe, _) = made(labels, stream), stream
    tokens = None if recipe.tokens is None else np.resize(recipe.tokens, count)
    other = Lengths(np.resize(recipe.frames[::-1], count), tokens, recipe.multiple)
    batches = jd.Batches(first(labels, count), other, buckets=train.buckets, epochs=1)
    assert batches.shapes == train.shapes
    assert sorted(np.concatenate([real(b["record_id"]) for b in batches])) == list(range(count))


def test_saved_buckets_give_the_same_stream(labels, tmp_path):
    corpus, recipe = first(labels, 900), Lengths(speech_like(900), speech_like(900, 1) // 9)
    batches = jd.Batches(corpus, recipe, batch_size=4, pack=1500)
    batches.save_buckets(tmp_path / "buckets.json")
    again = jd.Batches(corpus, recipe, buckets=tmp_path / "buckets.json")
    assert again.fingerprint == batches.fingerprint


def test_a_budget_sets_the_rows(labels):
    corpus, recipe = first(labels, 900), Lengths(speech_like(900))
    assert jd.Batches(corpus, recipe, batch_frames=9000, pack=2048).buckets[0]["rows"] == 4
    assert jd.Batches(corpus, recipe, batch_seconds=60, pack=1000).buckets[0]["rows"] == 6
    for bucket in jd.Batches(corpus, recipe, batch_frames=5000).buckets:
        assert bucket["rows"] == 5000 // bucket["frames"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 2, "pack": 0}, "pack must be"),
        ({"batch_size": 2, "pack": True}, "pack must be"),
        ({"batch_size": 2, "pack": 3}, "(?s)longer than a packed row.*frames=9"),
        ({"batch_size": 2, "max_segments": 3}, "Pass pack too"),
        ({"batch_size": 2, "pack": 16, "buckets": [16]}, "pack or buckets"),
        ({"buckets": [{"rows": 1, "frames": 9, "segments": 2}] * 2}, "must be the only one"),
        ({"batch_frames": 8, "pack": 16}, "Raise it to 16, or lower pack"),
        ({"batch_tokens": 99}, "Pass batch_frames"),
        ({"batch_frames": 99, "batch_seconds": 3}, "not both"),
    ],
)
def test_a_mistake_is_named(labels, options, message):
    with pytest.raises(jd.OptionError, match=message):
        jd.Batches(first(labels, 2), Lengths([5, 9]), **options)
