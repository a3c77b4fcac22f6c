"""`fit_rows`, against the compiler's own estimates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtts_data as jd

from ..support import Lengths, first

RECIPE = Lengths(np.random.default_rng(0).integers(10, 200, 3000))
WEIGHTS = jax.ShapeDtypeStruct((16,), jnp.float32)
LIMIT = 5_000_000


def step(weights, batch):
    """The gradient of one layer of attention, whose memory grows with the width squared."""

    def loss(weights):
        x = batch["frames"][..., None] * weights
        return (jax.nn.softmax(x @ x.mT) @ x).sum()

    return jax.grad(loss)(weights)


@pytest.mark.parametrize("options", [{"max_shapes": 2}, {"pack": 256}], ids=["buckets", "packed"])
@pytest.mark.parametrize("devices", [1, 2])
def test_each_bucket_fits_and_would_not_with_more_rows(labels, options, devices):
    mesh = jax.sharding.Mesh(jax.devices()[:devices], ("data",))
    on = {"sharding": jax.NamedSharding(mesh, jax.P("data")), "progress": False}
    corpus, multiple = first(labels, 3000), 3 * devices
    batches = jd.Batches(corpus, RECIPE, batch_size=3, batch_multiple=3, **options)
    fitted = jd.fit_rows(step, batches, WEIGHTS, memory_bytes=2 * LIMIT, **on)

    def memory(more):
        buckets = [bucket | {"rows": bucket["rows"] + more} for bucket in fitted]
        made = jd.Batches(corpus, RECIPE, buckets=buckets, batch_multiple=multiple)
        assert made.buckets == buckets
        return jd.precompile(step, made, WEIGHTS, **on).memory

    assert [bucket | {"rows": 3} for bucket in fitted] == batches.buckets
    assert max(memory(0)) <= 2 * LIMIT < min(memory(multiple))


@pytest.fixture
def batches(labels):
    return jd.Batches(first(labels, 3000), RECIPE, batch_size=2, max_shapes=1)


def test_it_compiles_a_few_times_and_prints_the_result(batches, capsys):
    tried = []

    def counting(weights, batch):
        tried.append(len(batch["frames"]))
        return step(weights, batch)

    (bucket,) = jd.fit_rows(counting, batches, WEIGHTS, memory_bytes=1e9)
    assert bucket["rows"] > 500
    assert len(tried) <= 7
    assert f"Fitted rows={bucket['rows']}, frames=199" in capsys.readouterr().err


def test_a_program_that_the_compiler_refuses_does_not_fit(batches):
    def refused(batch):
        if len(batch["frames"]) > 21:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory")
        return batch["frames"].sum()

    assert jd.fit_rows(refused, batches, memory_bytes=LIMIT)[0]["rows"] == 21


def test_arrays_that_the_step_does_not_read_count_too(batches):
    (bucket,) = jd.fit_rows(lambda batch: batch["record_id"].sum(), batches, memory_bytes=1e5)
    row_bytes = sum(array[0].nbytes for array in batches[0].values())
    assert 0.8e5 < bucket["rows"] * row_bytes <= 1e5


def test_microbatches_fit_more_rows_in_multiples_of_their_number(batches):
    def scanned(weights, batch):
        return jax.lax.map(lambda part: step(weights, part), batch).sum()

    (whole,) = jd.fit_rows(step, batches, WEIGHTS, memory_bytes=LIMIT)
    (parts,) = jd.fit_rows(scanned, batches, WEIGHTS, memory_bytes=LIMIT, microbatches=7)
    assert parts["rows"] % 7 == 0
    assert parts["rows"] > 5 * whole["rows"]


def test_what_cannot_be_fitted_is_explained(batches):
    with pytest.raises(jd.Error, match=r"With only 1 row, .* needs .* the limit is 0\.0 MB"):
        jd.fit_rows(step, batches, WEIGHTS, memory_bytes=1000)
    with pytest.raises(jd.OptionError, match="Pass memory_bytes"):
        jd.fit_rows(step, batches, WEIGHTS)
    with pytest.raises(jd.OptionError, match="does not grow"):
        jd.fit_rows(lambda weights, batch: weights * 2, batches, WEIGHTS, memory_bytes=LIMIT)
