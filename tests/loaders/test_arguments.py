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
    "shape": (lambda w: jnp.broadcast_to(w, (2, 4)), "[2, 4]"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("form", ["bare", "tree", "nnx"])
def test_a_state_that_comes_back_changed_is_compiled_for_once(batches, form, change, caplog):
    changed, named = CHANGES[change]
    weights = jax.device_put(np.ones(4, np.float32), on())
    state = {"bare": weights, "tree": {"layer": {"w": weights}}, "nnx": Model(weights)}[form]

    def step(state, batch):
        new = jax.tree.map(lambda w: changed(w + 1), nnx.state(state) if form == "nnx" else state)
        return nnx.update(state, new) if form == "nnx" else new

    step = nnx.jit(step) if form == "nnx" else jax.jit(step, donate_argnums=0)
    compiled = jd.precompile(step, batches, state, sharding=on("data"), progress=False)
    for _, batch in zip(range(3), jd.loader(batches, sharding=on("data")), strict=False):
        result = compiled(state, batch)
        state = state if form == "nnx" else result
    assert (jax.tree.leaves(state)[0] == 4).all()
    assert caplog.text.count("compiled again") == 1
    assert named in caplog.text


@pytest.mark.parametrize("change", CHANGES)
def test_gradients_may_have_any_form_but_other_arguments_may_not(batches, change, caplog):
    def gradients(weights, batch):
        return {"w": CHANGES[change][0](weights["w"] * 2)}

    weights = {"w": jax.device_put(np.ones(4, np.float32), on())}
    compiled = jd.precompile(gradients, batches, weights, progress=False)
    assert all((compiled(weights, batches[step])["w"] == 2).all() for step in range(2))
    with pytest.raises(TypeError, match="float16"):
        compiled({"w": weights["w"].astype(jnp.float16)}, batches[0])
    assert not caplog.text


def test_a_state_may_start_empty_and_take_turns(batches, caplog):
    def step(state, batch):
        return (state[0] + 1,) if isinstance(state, list) else [jnp.ones(())]

    compiled, state = jd.precompile(step, batches, None, progress=False), None
    for _ in range(6):
        state = compiled(state, batches[0])
    assert (state, caplog.text.count("compiled again")) == ((2,), 2)


@pytest.mark.parametrize("jit", [jax.jit, nnx.jit])
def test_an_argument_that_is_not_read_still_takes_memory(batches, jit):
    step, options = (
        jit(lambda _, batch: batch["frames"]),
        {"sharding": on("data"), "progress": False},
    )
    without, held = (
        jd.precompile(step, batches, frozen, **options).memory[0]
        for frozen in (None, {"w": jax.device_put(np.ones(1000, np.float32), on("model"))})
    )
    assert held - without == 2000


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
