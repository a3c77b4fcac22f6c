"""`precompile` with static arguments, and with a state that changes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import P

import jaxtts_data as jd

from ..support import Lengths, first

pytestmark = pytest.mark.usefixtures("quick_compiling")


@pytest.fixture(scope="module")
def batches(labels):
    return jd.Batches(first(labels, 8), Lengths(np.full(8, 4)), batch_size=2)


def on(*spec):
    mesh = jax.sharding.Mesh(np.array(jax.devices())[None], ("data", "model"))
    return jax.NamedSharding(mesh, P(*spec))


@pytest.mark.parametrize("jit", [jax.jit, nnx.jit])
@pytest.mark.parametrize("static", [{"static_argnums": (1, 2)}, {"static_argnames": ("n", "how")}])
def test_static_arguments_are_passed_as_to_the_step(batches, jit, static):
    @functools.partial(jit, **static)
    def step(scale, n, how, batch):
        return scale * getattr(batch["frames_lengths"][:n], how)()

    compiled = jd.precompile(step, batches, 2, 2, "sum", progress=False)
    assert compiled(3, 2, "sum", batches[0]) == 24
    with pytest.raises(jd.OptionError, match="compiled with 2 as its static argument 1, not 1"):
        compiled(3, 1, "sum", batches[0])


class Model(nnx.Module):
    def __init__(self, weights):
        self.w = nnx.Param(weights)


CHANGES = {
    "sharding": (lambda w: jax.lax.with_sharding_constraint(w, on("model")), "'model'"),
    "dtype": (lambda w: w.astype(jnp.bfloat16), "bfloat16"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("form", ["bare", "tree", "nnx"])
def test_a_state_that_comes_back_changed_is_refused_at_once(batches, form, change):
    changed, named = CHANGES[change]
    state = weights = jax.device_put(np.ones(4, np.float32), on())

    def step(state, batch):
        loss = batch["frames"].sum()
        if form == "nnx":
            nnx.update(state, jax.tree.map(lambda w: changed(w + loss), nnx.state(state)))
            return loss
        return {"loss": loss, "state": jax.tree.map(lambda w: changed(w + loss), state)}

    if form == "tree":
        state = {"layer": {"w": weights}}
    elif form == "nnx":
        state, step = Model(weights), nnx.jit(step)
    with pytest.raises(jd.OptionError, match=f"returns it as .*{named}.* second call"):
        jd.precompile(step, batches, state, sharding=on("data"), progress=False)


def test_trees_with_the_same_keys_are_told_apart(batches):
    halves, floats = ({"w": jnp.ones(4, dtype)} for dtype in (jnp.bfloat16, jnp.float32))

    def distil(teacher, student, batch):
        return {"w": student["w"] + teacher["w"]}

    def update(weights, optimizer, batch):
        return {"w": weights["w"] + optimizer["variance"]["w"]}, optimizer

    jd.precompile(distil, batches, halves, floats, progress=False)
    with pytest.raises(jd.OptionError, match=r"takes \['w'\] as bfloat16"):
        jd.precompile(update, batches, halves, {"mean": halves, "variance": floats}, progress=False)


def test_a_state_that_is_pinned_or_is_not_returned_runs_on(batches):
    @functools.partial(jax.jit, out_shardings=on(), donate_argnums=0)
    def step(state, number, key, batch):
        w = CHANGES["sharding"][0](state["w"] + number)
        return {"w": w, "count": state["count"] + 1}, w.mean(), batch["frames"].mean(axis=1)

    state, key = {"w": jax.device_put(jnp.zeros(4), on()), "count": 0}, jax.random.PRNGKey(0)
    compiled = jd.precompile(step, batches, state, 0, key, sharding=on("data"), progress=False)
    for number, batch in zip(range(3), jd.loader(batches, sharding=on("data")), strict=False):
        state, loss, _ = compiled(state, number, key, batch)
    assert (loss, state["count"]) == (3, 3)
