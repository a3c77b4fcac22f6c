"""P2, P3, P4 and P5 for the plan, over many corpus sizes and options."""

import cProfile
import itertools
import pstats
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxtts_data as jd

from ..support import Lengths, drawn, first


def lengths(count, seed=0):
    # Made by arithmetic alone, because a test below pins plans across NumPy releases.
    numbers = np.arange(count) + seed
    return Lengths(20 + numbers * 7919 % 613, 1 + numbers * 104_729 % 89)


def stream(labels, count, **options):
    return jd.Batches(first(labels, count), lengths(count), **options)


SIZES = st.integers(1, 300)
ROWS = st.integers(1, 24)
SHAPES = st.integers(1, 8)
SEEDS = st.integers(-5, 2**70)


@given(count=SIZES, rows=ROWS, shapes=SHAPES, epochs=st.integers(1, 4), seed=SEEDS)
@example(count=1, rows=8, shapes=8, epochs=3, seed=0)
@example(count=5, rows=8, shapes=8, epochs=1, seed=0)
@example(count=65_537, rows=24, shapes=8, epochs=1, seed=0)
def test_epochs_yield_each_record_exactly_that_often(labels, count, rows, shapes, epochs, seed):
    batches = stream(labels, count, batch_size=rows, max_shapes=shapes, epochs=epochs, seed=seed)
    records, report = drawn(batches), batches.report()
    assert np.bincount(records[records >= 0], minlength=count).tolist() == [epochs] * count
    assert (records < 0).sum() == report.filler_rows < rows * len(batches.shapes)
    assert len(batches) == sum(-(-epochs * bucket["records"] // rows) for bucket in report.buckets)
    assert len(batches.shapes) <= shapes
    with pytest.raises(IndexError):
        batches[len(batches)]


@given(count=SIZES, rows=ROWS, shapes=SHAPES, seed=SEEDS, start=st.sampled_from([0, 10**9]))
@example(count=1, rows=8, shapes=8, seed=0, start=0)
@example(count=25, rows=24, shapes=1, seed=0, start=10**9)
@example(count=65_537, rows=24, shapes=8, seed=0, start=10**9)
def test_only_a_corpus_smaller_than_a_batch_repeats_within_one(
    labels, count, rows, shapes, seed, start
):
    batches = stream(labels, count, batch_size=rows, max_shapes=shapes, seed=seed)
    steps = drawn(batches, 60, start).reshape(60, rows)
    assert steps.min() >= 0
    assert all(len(set(step)) == rows for step in steps) == (count >= rows)
    assert any("repeat" in note for note in batches.report().notes) == (count < rows)


@given(count=st.integers(1, 60), rows=ROWS, seed=SEEDS)
def test_every_pass_of_an_endless_stream_is_a_permutation(labels, count, rows, seed):
    batches = stream(labels, count, batch_size=rows, max_shapes=1, seed=seed)
    # Backwards, so that no step can lean on the one before.
    steps = [batches.record_ids(step) for step in reversed(range(2 * count))]
    passes = np.concatenate(steps[::-1]).reshape(-1, count)
    assert (np.sort(passes) == np.arange(count)).all()


@given(count=SIZES, seconds=st.integers(26, 200), multiple=st.sampled_from([1, 2, 4]), seed=SEEDS)
def test_shards_join_to_the_batch_within_the_budget(labels, count, seconds, multiple, seed):
    batches = stream(labels, count, batch_seconds=seconds, batch_multiple=multiple, seed=seed)
    for bucket in batches.buckets:
        assert bucket["rows"] % multiple == 0
        assert bucket["rows"] * bucket["frames"] <= seconds * 100
        assert (bucket["rows"] + multiple) * bucket["frames"] > seconds * 100
    for step in (0, 1, 10**12):
        shards = [batches.shard(n, multiple)[step] for n in range(multiple)]
        for key, whole in batches[step].items():
            np.testing.assert_array_equal(np.concatenate([shard[key] for shard in shards]), whole)


def test_every_pass_changes_the_order_and_the_batches(labels):
    passes = drawn(stream(labels, 256, batch_size=8, max_shapes=1), 96).reshape(3, 32, 8)
    batches = [{frozenset(batch) for batch in pass_.tolist()} for pass_ in passes]
    assert not any(one & other for one, other in itertools.combinations(batches, 2))


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_small_corpora_reach_every_order_about_equally(labels, count):
    batches = stream(labels, count, batch_size=count, max_shapes=1)
    orders = list(itertools.permutations(range(count)))
    seen = Counter(tuple(batches.record_ids(step)) for step in range(100 * len(orders)))
    assert seen.keys() == set(orders)
    assert 55 < min(seen.values()) <= max(seen.values()) < 160


def test_a_large_shuffle_shows_no_structure(labels):
    order = drawn(stream(labels, 65_537, batch_size=512, max_shapes=1), 128)
    for one, other in ((np.arange(len(order)), order), (order[1:], order[:-1])):
        assert abs(np.corrcoef(one, other)[0, 1]) < 0.02
    for lag in (1, 256):
        gaps = np.bincount((order[lag:] - order[:-lag]) % 256)
        assert gaps.max() < 1.5 * gaps.mean()


def test_neighbouring_seeds_are_unrelated(labels):
    one, other = (drawn(stream(labels, 2000, batch_size=8, seed=seed), 100) for seed in (0, 1))
    for shift in range(-16, 17):
        assert (one == np.roll(other, shift)).mean() < 0.02


@settings(max_examples=8)
@given(shapes=st.integers(2, 16), seed=SEEDS)
def test_buckets_never_drift_from_their_shares(labels, shapes, seed):
    batches = stream(labels, 3000, batch_seconds=30, max_shapes=shapes, seed=seed)
    buckets = batches.report().buckets
    rates = np.array([bucket["records"] / bucket["rows"] for bucket in buckets])
    # Passes tell the buckets apart: each record belongs to one.
    counts = Counter()
    for step in range(10**9, 10**9 + 400):
        counts[batches[step]["frames"].shape] += 1
        seen = np.array([counts[b["rows"], b["widths"]["frames"]] for b in buckets])
        assert np.abs(seen - seen.sum() * rates / rates.sum()).max() < 4


def test_records_stay_level_over_many_passes(labels):
    counts = np.bincount(drawn(stream(labels, 200, batch_seconds=20), 4000))
    assert counts.min() > 100
    assert counts.max() - counts.min() <= 2


def test_a_far_step_takes_no_more_work_than_an_early_one(labels):
    batches = stream(labels, 65_537, batch_size=32, weights="speaker")

    def calls(start):
        with cProfile.Profile() as profile:
            drawn(batches, 50, start)
        return pstats.Stats(profile).total_calls

    early = calls(0)
    assert calls(10**9) < 1.5 * early
    assert calls(len(batches) - 50) < 1.5 * early


def test_plans_are_pinned(labels):
    """Users' resumes depend on these. A change here needs a new PLAN_VERSION."""
    endless = stream(labels, 1000, batch_size=4, seed=7)
    weighted = stream(labels, 1000, batch_seconds=20, weights=jd.Weights("language", 2.0))
    finite = stream(labels, 10, batch_size=4, epochs=1, max_shapes=2)
    found = {
        "endless": [endless.record_ids(step).tolist() for step in (0, 1, 10**9)],
        "edges": [bucket["frames"] for bucket in endless.buckets],
        "draws": endless[5]["frames"][:, 0].tolist(),
        "weighted": weighted.record_ids(12_345).tolist(),
        "finite": drawn(finite).tolist(),
        "split": first(labels, 100).split(3, seed=1)[1].index["id"].to_pylist(),
        "fingerprint": weighted.fingerprint,
        "name": repr(weighted),
    }
    assert found == {
        "endless": [[479, 111, 552, 675], [183, 526, 771, 588], [53, 359, 592, 65]],
        "edges": [98, 185, 261, 337, 411, 487, 561, 632],
        "draws": [16, 75, 15, 90],
        "weighted": [798, 577, 430],
        "finite": [6, 9, 7, 8, 2, 5, 4, 1, 3, -1, -1, -1, 0, -1, -1, -1],
        "split": ["r6", "r20", "r81"],
        "fingerprint": "32e27c9bdf661536afeb7b1871fa7f7c",
        "name": "Batches(Lengths, cf1743aa5a82925d51deae66f3cfb070)",
    }


def test_packed_plans_are_pinned(labels):
    """As above, for a small corpus, a large one, and weights."""
    small = stream(labels, 100, batch_size=1, pack=1024, seed=7)
    large = stream(labels, 20_000, batch_size=1, pack=1024, max_segments=4)
    weights = jd.Weights("language", 2.0, unit="seconds")
    weighted = stream(labels, 5000, batch_size=1, pack=1024, weights=weights)
    found = {
        "rows": [b.record_ids(10**9)[0].tolist() for b in (small, large, weighted)],
        "draws": small[5]["frames"][0, ::300].tolist(),
        "buckets": large.buckets,
        "fingerprint": weighted.fingerprint,
        "name": repr(weighted),
    }
    assert found == {
        "rows": [[50, 4, -1, -1, -1], [4870, 10955, 2889, -1], [3914, 2174, 366, -1, -1]],
        "draws": [57, 57, 85, 40],
        "buckets": [{"rows": 1, "frames": 1024, "tokens": 344, "segments": 4}],
        "fingerprint": "373ae194718c18696ac0b8af5b1dbf52",
        "name": "Batches(Lengths, 8fc24c9b33266cda61b635d53c155cb3)",
    }
