"""Trains a small text-to-mel model on any mesh of devices, and resumes where it stopped.

    pip install ".[examples]"
    python colab/train_flax.py data/ljspeech --checkpoints runs/first

On a pod, run it on every host with --distributed. The model is a toy, which spreads the characters
evenly over the frames. What is worth copying is `fit`, which train_packed.py uses too.
"""

import argparse
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxtts_data as jd

MEL = jd.features.Mel.xtts()
TOKENIZER = jd.text.CharacterTokenizer()
RECIPE = jd.recipes.TextToSpeech(tokenizer=TOKENIZER, sample_rate=MEL.sample_rate, max_seconds=12)
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1), optax.adamw(3e-3))

Batch = dict[str, jax.Array]
Sums = dict[str, jax.Array]
Steps = tuple[Any, Callable[..., Any], Callable[..., Any]]
"""The first state, `train_step(state, batch)` and `eval_step(params, batch)`."""
OnStep = Callable[[int, Batch, jax.Array], None]


class Block(nnx.Module):
    """A residual convolution that never sees padding, so a row's result is that of any bucket."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.convolution = nnx.Conv(width, width, 5, rngs=rngs)

    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        return x + nnx.gelu(self.convolution(self.norm(x) * mask[..., None]))


class TextToMel(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.embed = nnx.Embed(TOKENIZER.vocab_size, width, rngs=rngs)
        self.encoder, self.decoder = Block(width, rngs), Block(width, rngs)
        self.project = nnx.Linear(width, MEL.num_mels, rngs=rngs)

    def __call__(self, batch: Batch, frame_lengths: jax.Array, frames: int) -> jax.Array:
        """Returns log mels of shape (rows, bands, frames)."""
        tokens, lengths = batch["tokens"], batch["tokens_lengths"]
        x = self.encoder(self.embed(tokens), length_mask(lengths, tokens.shape[1]))
        places = jnp.arange(frames) * lengths[:, None] // frame_lengths[:, None]
        x = jnp.take_along_axis(x, places[..., None], axis=1, mode="clip")
        x = self.decoder(x, length_mask(frame_lengths, frames))
        return self.project(x).swapaxes(1, 2) - 4


def length_mask(lengths: jax.Array, width: int) -> jax.Array:
    return jnp.arange(width) < lengths[:, None]


def mel_errors(model: TextToMel, batch: Batch) -> Sums:
    """Sums, not means: padding and filler rows must count for nothing."""
    batch = RECIPE.expand(batch)
    target = MEL(batch["audio"], batch["audio_lengths"])
    lengths, frames = MEL.frames(batch["audio_lengths"]), target.shape[-1]
    error = jnp.abs(model(batch, lengths, frames) - target).mean(axis=1)
    mask = length_mask(lengths, frames) & batch["example_mask"][:, None]
    records = batch["example_mask"].sum()
    return {"error": (error * mask).sum(), "frames": mask.sum(), "records": records}


def all_devices() -> Mesh:
    return Mesh(np.array(jax.devices()), ("data",))


def data_axis(mesh: Mesh) -> str:
    """The axis that the rows are split over: the one called "data", or else the first."""
    return "data" if "data" in mesh.axis_names else mesh.axis_names[0]


def steps_for(mesh: Mesh, model: nnx.Module, sums_of: Callable[..., Sums], per: str) -> Steps:
    """The loss is the "error" of `sums_of(model, batch)`, divided by its sum named `per`."""
    graph, params = nnx.split(model)
    whole, rows = PartitionSpec(), PartitionSpec(data_axis(mesh))
    everywhere = NamedSharding(mesh, whole)

    # Each device works on its own rows, so the mesh's axes may be automatic or explicit. Left to
    # itself, XLA may gather the rows for the FFT.
    @functools.partial(jax.shard_map, mesh=mesh, in_specs=(whole, rows), out_specs=whole)
    def errors(params: Any, batch: Batch) -> Sums:
        sums = sums_of(nnx.merge(graph, params), batch)
        # One at a time: JAX 0.7 cannot differentiate a psum of floats and integers together.
        return {name: jax.lax.psum(part, data_axis(mesh)) for name, part in sums.items()}

    def loss(params: Any, batch: Batch) -> jax.Array:
        sums = errors(params, batch)
        return sums["error"] / jnp.maximum(sums[per], 1)

    @functools.partial(jax.jit, donate_argnums=0, out_shardings=everywhere)
    def train_step(state: Any, batch: Batch) -> tuple[Any, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(state["params"], batch)
        updates, optimizer = OPTIMIZER.update(gradients, state["optimizer"], state["params"])
        params = optax.apply_updates(state["params"], updates)
        return {"params": params, "optimizer": optimizer}, value

    state = jax.device_put({"params": params, "optimizer": OPTIMIZER.init(params)}, everywhere)
    return state, train_step, jax.jit(errors, out_shardings=everywhere)


def make_steps(mesh: Mesh, width: int) -> Steps:
    return steps_for(mesh, TextToMel(width, nnx.Rngs(0)), mel_errors, per="frames")


def fit(
    model_steps: Steps,
    batches: jd.Batches,
    held_out: jd.Batches,
    checkpoints: Path | str,
    *,
    mesh: Mesh,
    steps: int,
    save_every: int,
    workers: int,
    on_step: OnStep,
) -> dict[str, float]:
    """Trains up to `steps`, from the last checkpoint if there is one. Sums over `held_out`."""
    state, train_step, eval_step = model_steps
    sharding = NamedSharding(mesh, PartitionSpec(data_axis(mesh)))
    folder = checkpoints if "://" in str(checkpoints) else Path(checkpoints).absolute()
    with ocp.CheckpointManager(
        folder, options=ocp.CheckpointManagerOptions(max_to_keep=2)
    ) as saved:
        start = 0
        if saved.latest_step() is not None:
            wanted = {"model": ocp.args.StandardRestore(state), "loader": ocp.args.JsonRestore()}
            restored = saved.restore(saved.latest_step(), args=ocp.args.Composite(**wanted))
            state, start = restored["model"], jd.resume_step(batches, restored["loader"])

        with iter(
            jd.loader(batches, sharding=sharding, start_step=start, workers=workers)
        ) as stream:
            stream.start_prefetch()
            train_step = jd.precompile(train_step, batches, state, sharding=sharding)
            eval_step = jd.precompile(eval_step, held_out, state["params"], sharding=sharding)
            for step, batch in zip(range(start, steps), stream, strict=False):
                state, loss = train_step(state, batch)
                on_step(step, batch, loss)
                if stream.step % save_every == 0 or stream.step == steps:
                    model, position = ocp.args.StandardSave(state), ocp.args.JsonSave(stream.state)
                    saved.save(stream.step, args=ocp.args.Composite(model=model, loader=position))

    # One epoch holds each record once, and its filler rows are masked.
    sums = [
        jax.device_get(eval_step(state["params"], batch))
        for batch in jd.loader(held_out, sharding=sharding)
    ]
    return {key: sum(part[key].item() for part in sums) for key in sums[0]}


def split(corpus: jd.Corpus) -> tuple[jd.Corpus, jd.Corpus]:
    """The records to train on, and those to evaluate on."""
    return corpus.split(max(1, min(256, len(corpus) // 8)), seed=0)


def train(
    corpus: jd.Corpus,
    checkpoints: Path | str,
    *,
    steps: int = 300,
    batch_size: int = 8,
    max_shapes: int = 4,
    width: int = 96,
    save_every: int = 100,
    workers: int = 0,
    mesh: Mesh | None = None,
    on_step: OnStep = lambda step, batch, loss: None,
) -> dict[str, float]:
    """Trains up to `steps`, from the last checkpoint if there is one. Returns the evaluation."""
    mesh, (training, validation) = mesh or all_devices(), split(corpus)
    sizes: dict[str, Any] = {"batch_size": batch_size, "max_shapes": max_shapes, "compact": True}
    total = fit(
        make_steps(mesh, width),
        jd.Batches(training, RECIPE, **sizes, seed=0),
        jd.Batches(validation, dataclasses.replace(RECIPE, train=False), **sizes, epochs=1),
        checkpoints,
        mesh=mesh,
        steps=steps,
        save_every=save_every,
        workers=workers,
        on_step=on_step,
    )
    return {"loss": total["error"] / total["frames"], "records": total["records"]}


def run_command(parser: argparse.ArgumentParser, train: Callable[..., dict[str, float]]) -> None:
    """Adds the flags that both examples have, and passes all of them to `train`."""
    parser.add_argument("corpus", help="the folder that `jaxtts-data convert` wrote")
    parser.add_argument("--checkpoints", required=True, help="where to save, and to resume from")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch-size", type=int, default=8, help="rows across all devices")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--distributed", action="store_true", help="join the other hosts of a pod")
    options = vars(parser.parse_args())
    if options.pop("distributed"):
        jax.distributed.initialize()

    def log(step: int, batch: Batch, loss: jax.Array) -> None:
        if step % 25 == 0 and jax.process_index() == 0:
            print(f"step {step}: loss {float(loss):.3f}", flush=True)

    try:
        result = train(jd.Corpus(options.pop("corpus")), **options, on_step=log)
    except jd.Error as error:
        parser.exit(1, f"Error: {error}\n")
    print(f"evaluation on {result['records']} records: loss {result['loss']:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--max-shapes", type=int, default=4)
    run_command(parser, train)


if __name__ == "__main__":
    main()
