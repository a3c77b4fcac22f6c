"""P1 to P6, for every recipe, on a corpus converted from its original's layout."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtts_data as jd

from ..support import assert_same, drawn, python, rows
from .cases import CASES, with_options


@pytest.fixture(params=list(CASES), scope="module")
def case(request, cases):
    return cases[request.param]


def stream(case, train=True, **options):
    recipe = with_options(case.recipe, train=train)
    return jd.Batches(case.corpus, recipe, **{"batch_size": 4, "max_shapes": 3, **options})


def test_p1_a_jitted_step_compiles_once_for_each_declared_shape(case):
    batches = stream(case, epochs=2)
    traced = []

    @jax.jit
    def step(batch):
        traced.append({key: jax.ShapeDtypeStruct(x.shape, x.dtype) for key, x in batch.items()})
        return sum(jnp.sum(leaf.astype(jnp.float32)) for leaf in batch.values())

    for batch in jd.loader(batches):
        assert all(type(leaf) is np.ndarray for leaf in batch.values())
        assert all(leaf.dtype.kind in "biuf" and leaf.itemsize <= 4 for leaf in batch.values())
        assert np.isfinite(step(batch))
    assert len(traced) == len(batches.shapes) <= 3 < len(batches)
    assert all(shape in batches.shapes for shape in traced)


def test_p2_order_and_threads_do_not_matter_but_the_seed_does(case):
    batches, again = stream(case), stream(case)
    with ThreadPoolExecutor(4) as pool:
        backwards = list(pool.map(again.__getitem__, reversed(range(24))))
    for step, batch in enumerate(reversed(backwards)):
        assert_same(batch, batches[step])
    assert (drawn(batches, 24) == drawn(stream(case, seed=1), 24)).mean() < 0.3


def test_p2_another_process_makes_the_same_batches_without_a_jax_backend(cases, tmp_path):
    streams = {name: stream(cases[name]) for name in CASES}
    (tmp_path / "in").write_bytes(pickle.dumps(streams))
    script = (
        "import pickle, jax._src.xla_bridge as bridge; streams = pickle.load(open('in', 'rb'));"
        "pickle.dump({name: s[10**9] for name, s in streams.items()}, open('out', 'wb'));"
        "assert not bridge.backends_are_initialized()"
    )
    # One of the recipes applies a function of the tests, which the other process must import.
    finding_tests = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    result = python("-c", script, cwd=tmp_path, env=finding_tests)
    assert result.returncode == 0, result.stderr
    for name, batch in pickle.loads((tmp_path / "out").read_bytes()).items():
        assert_same(batch, streams[name][10**9])


@pytest.mark.parametrize("count", [2, 4])
def test_p3_shards_join_to_the_batch_with_filler_too(case, count):
    batches = stream(case, epochs=1)
    assert batches.report().filler_rows > 0
    shards = [batches.shard(index, count) for index in range(count)]
    for batch, *parts in zip(batches, *shards, strict=True):
        assert_same(batch, {key: np.concatenate([p[key] for p in parts]) for key in batch})


def test_p4_a_loader_starts_at_any_step(case):
    batches = stream(case)
    with iter(jd.loader(batches, start_step=10**9)) as loading:
        for step in (10**9, 10**9 + 1):
            assert_same(next(loading), batches[step])


def test_p5_and_p6_each_record_comes_every_epoch_or_is_listed(case):
    batches = stream(case, epochs=3)
    records = np.concatenate([batch["record_id"][batch["example_mask"]] for batch in batches])
    counts = np.bincount(records, minlength=len(case.corpus))
    report, ids = batches.report(), np.array(case.corpus.index["id"].to_pylist())
    excluded = [id_ for reason in report.excluded for id_ in report.ids(reason)]
    assert set(counts) == {0, 3}
    assert sorted(excluded) == sorted(ids[counts == 0])
    assert len(excluded) == sum(report.excluded.values())
    assert len(case.corpus) + len(case.corpus.rejected()) == case.rows > len(case.corpus)


def test_evaluation_depends_on_the_record_alone(case):
    def examples(**options):
        batches = stream(case, train=False, epochs=1, max_shapes=1, **options)
        return {int(row["record_id"]): row for row in rows(batches)}

    one, other = examples(), examples(seed=9, batch_size=3)
    assert one.keys() == other.keys()
    for position in one:
        assert_same(one[position], other[position])


def test_a_batch_is_the_callers_to_change(case):
    batches = stream(case, epochs=1)
    expected = [{key: value.copy() for key, value in batch.items()} for batch in batches]
    for batch in batches:
        for leaf in batch.values():
            leaf[...] = 1
    for batch, before in zip(batches, expected, strict=True):
        assert_same(batch, before)


def test_a_batch_that_is_kept_is_never_written_again(case):
    """Memory is used again, but only when no array, view or device array refers to it."""
    batches = stream(case)
    expected = {key: value.copy() for key, value in batches[0].items()}
    views = {key: value[:].T for key, value in batches[0].items()}
    on_device = jax.device_put(batches[0])
    for step in range(1, 20):
        batches[step]
    assert_same({key: view.T for key, view in views.items()}, expected)
    assert_same(jax.device_get(on_device), expected)
