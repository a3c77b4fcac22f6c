import json
import re

import grain
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxtts_data as jd

from ..support import assert_same, damage, first, xtts


@pytest.fixture(scope="module")
def sharding():
    return NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))


@pytest.fixture(scope="module")
def batches(corpus):
    return jd.Batches(corpus, xtts(), batch_size=4, max_shapes=3, epochs=1)


@pytest.fixture(scope="module")
def compilations():
    """Every compilation that XLA makes from now on. Older JAX cannot remove a listener."""
    seen = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return seen


def test_a_sharding_gives_global_arrays_and_the_state_counts_only_those_consumed(batches, sharding):
    stream = iter(jd.loader(batches, sharding=sharding))
    for step, batch in zip(range(len(batches)), stream, strict=True):
        assert stream.state["step"] == step + 1
        assert all(leaf.sharding == sharding for leaf in batch.values())
        assert_same(jax.device_get(batch), batches[step])


def test_a_mesh_with_explicit_axes_and_a_longer_spec_works_too(batches):
    mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Explicit,))
    with iter(
        jd.loader(batches, sharding=NamedSharding(mesh, PartitionSpec("data", None)))
    ) as stream:
        assert_same(jax.device_get(next(stream)), batches[0])


def test_batches_and_the_compiled_step_keep_the_memory_kind(batches, sharding):
    pinned = sharding.with_memory_kind("pinned_host")
    assert pinned.memory_kind != sharding.memory_kind

    def count(batch):
        return jax.device_put(batch["example_mask"], sharding).sum()

    step = jd.precompile(count, batches, sharding=pinned, progress=False)
    with iter(jd.loader(batches, sharding=pinned)) as stream:
        batch = next(stream)
    assert {leaf.sharding for leaf in batch.values()} == {pinned}
    assert_same(jax.device_get(batch), batches.shard_like(pinned)[0])
    assert step(batch) == batches[0]["example_mask"].sum()


def test_what_the_mesh_cannot_take_is_refused_at_the_start(corpus, batches, sharding):
    odd = jd.Batches(corpus, xtts(), batch_seconds=9)
    with pytest.raises(jd.OptionError, match="Pass batch_multiple=2"):
        jd.loader(odd, sharding=sharding)
    with pytest.raises(jd.OptionError, match="Pass batch_multiple=2"):
        jd.precompile(len, odd, sharding=sharding)
    with pytest.raises(jd.OptionError, match="pass the whole Batches"):
        jd.loader(batches.shard(0, 2), sharding=sharding)


def test_prefetching_does_not_bring_an_error_forward(batches, own_folder, sharding):
    damage(own_folder, f"clip-{batches.record_ids(1)[0]}")
    damaged = jd.Batches(jd.Corpus(own_folder), xtts(), batch_size=4, max_shapes=3, epochs=1)
    stream = iter(jd.loader(damaged, sharding=sharding))
    assert_same(jax.device_get(next(stream)), batches[0])
    for _ in range(2):
        with pytest.raises(jd.DamageError):
            next(stream)


@pytest.mark.parametrize("on_mesh", [True, False])
def test_nothing_compiles_after_precompiling(batches, sharding, compilations, capsys, on_mesh):
    options = {"sharding": sharding} if on_mesh else {}
    state = jnp.zeros((), jnp.int32)
    compilations.clear()
    add = jax.jit(lambda total, batch: total + (batch["wav"] != 0).sum(), donate_argnums=0)
    step = jd.precompile(add, batches, state, **options)
    assert len(compilations) == len(batches.shapes) == 3
    for batch in jd.loader(batches, **options):
        state = step(state, batch)
    assert len(compilations) == 3
    assert state == sum(batch["wav_lengths"].sum() for batch in batches)
    for bytes_, shape in zip(step.memory, batches.shapes, strict=True):
        assert bytes_ >= 4 * shape["wav"].size / (2 if on_mesh else 1)
    assert len(re.findall(r"Compiled rows=4, .* MB a device", capsys.readouterr().err)) == 3


def test_an_nnx_step_can_be_precompiled(batches, sharding):
    class Counter(nnx.Module):
        def __init__(self):
            self.rows = nnx.Variable(jnp.zeros((), jnp.int32))

    @nnx.jit
    def count(counter, batch):
        counter.rows[...] += batch["example_mask"].sum()

    counter = Counter()
    step = jd.precompile(count, batches, counter, sharding=sharding, progress=False)
    for batch in jd.loader(batches, sharding=sharding):
        step(counter, batch)
    assert counter.rows[...] == 60


def test_a_bucket_that_needs_too_much_or_was_not_compiled_is_named(batches, corpus):
    with pytest.raises(jd.Error, match=r"bucket rows=4, samples=66560.* limit is 0\.5 MB\. Lower"):
        jd.precompile(lambda batch: batch["wav"] * 2, batches, memory_limit=500_000, progress=False)
    step = jd.precompile(lambda batch: batch["cond_lens"], batches, progress=False)
    with pytest.raises(jd.OptionError, match=r"not compiled for this batch.*batches\.buckets"):
        step(jd.Batches(corpus, xtts(), batch_size=2)[0])


def test_a_state_saves_beside_a_model_and_through_grains_handler(batches, tmp_path):
    with iter(jd.loader(batches)) as stream, ocp.CheckpointManager(tmp_path) as manager:
        next(stream), next(stream)
        items = {
            "model": ocp.args.StandardSave({"w": jnp.ones(2)}),
            "loader": ocp.args.JsonSave(stream.state),
            "grain": grain.checkpoint.CheckpointSave(stream),
        }
        manager.save(2, args=ocp.args.Composite(**items))
        manager.wait_until_finished()
        fresh = iter(jd.loader(batches))
        wanted = {
            "loader": ocp.args.JsonRestore(),
            "grain": grain.checkpoint.CheckpointRestore(fresh),
        }
        restored = manager.restore(2, args=ocp.args.Composite(**wanted))
    assert jd.resume_step(batches.shard(1, 4), restored["loader"]) == fresh.step == 2


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"records": 59}, "the corpus's records."),
        (
            {"recipe": xtts(tokenizer=jd.text.CharacterTokenizer("zyxwvutsrqponmlkjihgfedcba. "))},
            "tokenizer.",
        ),
        (
            {"recipe": xtts(max_conditioning_length=9000)},
            "the recipe's option 'max_conditioning_length'.",
        ),
        ({"max_shapes": 2}, "buckets (their rows or widths, as from batch_size)."),
        ({"weights": None}, "weights."),
        ({"seed": 4}, "seed (0 to 4)."),
    ],
)
def test_a_mismatch_says_what_changed_and_can_be_overridden(corpus, caplog, changes, named):
    def make(records=60, recipe=None, **options):
        return jd.Batches(first(corpus, records), recipe or xtts(), batch_size=4, **options)

    state = json.loads(json.dumps(iter(jd.loader(make(), start_step=7)).state))
    with pytest.raises(jd.OptionError, match=re.escape(f"What changed: {named}")):
        jd.resume_step(make(**changes), state)
    assert jd.resume_step(make(**changes), state, allow_changes=True) == 7
    assert f"What changed: {named}" in caplog.text
