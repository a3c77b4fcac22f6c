"""The training loop of both examples: any mesh of devices, checkpoints, and an exact resume."""

import argparse
import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxtts_data as jd

Batch = dict[str, jax.Array]
Sums = dict[str, jax.Array]
Steps = tuple[Any, Callable[..., Any], Callable[..., Any]]
"""The first state, `train_step(state, batch)` and `eval_step(params, batch)`."""
OnStep = Callable[[int, Batch, jax.Array], None]


def all_devices() -> Mesh:
    return Mesh(np.array(jax.devices()), ("data",))


def data_axis(mesh: Mesh) -> str:
    """The axis that the rows are split over: the one called "data", or else the first."""
    return "data" if "data" in mesh.axis_names else mesh.axis_names[0]


def steps_for(
    mesh: Mesh,
    model: nnx.Module,
    sums_of: Callable[..., Sums],
    loss_of: Callable[[Sums], Any],
    optimizer: optax.GradientTransformation,
) -> Steps:
    """`sums_of(model, batch, step)` is added up over the devices, and `loss_of` divides the sums.

    `step` seeds what is random in training. In evaluation it is None.
    """
    graph, params = nnx.split(model)
    whole, rows = PartitionSpec(), PartitionSpec(data_axis(mesh))
    everywhere = NamedSharding(mesh, whole)

    # Each device works on its own rows, so the mesh's axes may be automatic or explicit. Left to
    # itself, XLA may gather the rows for the FFT.
    @functools.partial(jax.shard_map, mesh=mesh, in_specs=(whole, rows, whole), out_specs=whole)
    def errors(params: Any, batch: Batch, step: jax.Array | None) -> Sums:
        sums = sums_of(nnx.merge(graph, params), batch, step)
        # One at a time: JAX 0.7 cannot differentiate a psum of floats and integers together.
        return {name: jax.lax.psum(part, data_axis(mesh)) for name, part in sums.items()}

    @functools.partial(jax.jit, donate_argnums=0, out_shardings=everywhere)
    def train_step(state: Any, batch: Batch) -> tuple[Any, jax.Array]:
        params, step = state["params"], state["step"]
        loss, gradients = jax.value_and_grad(lambda p: loss_of(errors(p, batch, step)))(params)
        updates, moments = optimizer.update(gradients, state["optimizer"], params)
        params = optax.apply_updates(params, updates)
        return {"params": params, "optimizer": moments, "step": step + 1}, loss

    @functools.partial(jax.jit, out_shardings=everywhere)
    def eval_step(params: Any, batch: Batch) -> Sums:
        return errors(params, batch, None)

    state = {"params": params, "optimizer": jax.jit(optimizer.init)(params), "step": np.int32(0)}
    return jax.device_put(state, everywhere), train_step, eval_step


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
) -> tuple[Any, dict[str, float]]:
    """Trains up to `steps`, from the last checkpoint if there is one.

    Returns the parameters, and the sums over `held_out`.
    """
    state, train_step, eval_step = model_steps
    sharding = NamedSharding(mesh, PartitionSpec(data_axis(mesh)))
    folder = checkpoints if "://" in str(checkpoints) else Path(checkpoints).absolute()
    if Path(folder).is_file():  # Orbax would let the training start.
        raise jd.InputError(f"{checkpoints} is a file. Name a folder for the checkpoints.")
    with ocp.CheckpointManager(
        folder, options=ocp.CheckpointManagerOptions(max_to_keep=2)
    ) as saved:
        start = 0
        if saved.latest_step() is not None:
            wanted = {"model": ocp.args.StandardRestore(state), "loader": ocp.args.JsonRestore()}
            try:
                restored = saved.restore(saved.latest_step(), args=ocp.args.Composite(**wanted))
            except ValueError as error:
                raise jd.InputError(
                    f"{checkpoints} holds no checkpoint of this model. Name another folder. "
                    f"Orbax says: {str(error).splitlines()[0]}"
                ) from error
            try:
                state, start = restored["model"], jd.resume_step(batches, restored["loader"])
            except jd.OptionError as error:
                raise jd.OptionError(f"{error} Or start anew, in another folder.") from error
            print(f"Restored step {start} from {checkpoints}.", flush=True)

        with iter(
            jd.loader(batches, sharding=sharding, start_step=start, workers=workers)
        ) as stream:
            if start < steps:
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
    total = {key: sum(part[key].item() for part in sums) for key in sums[0]}
    return jax.device_get(state["params"]), total


def split(corpus: jd.Corpus) -> tuple[jd.Corpus, jd.Corpus]:
    """The records to train on, and those to evaluate on."""
    if len(corpus) < 2:
        raise jd.InputError("Only one record is usable, and evaluation needs another. Add clips.")
    return corpus.split(max(1, min(256, len(corpus) // 8)), seed=0)


def command_line(description: str, *, steps: int, batch_size: int) -> argparse.ArgumentParser:
    """The flags that both examples have."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("corpus", help="the folder that `jaxtts-data convert` wrote")
    parser.add_argument("--checkpoints", required=True, help="where to save, and to resume from")
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--batch-size", type=int, default=batch_size, help="rows on all devices")
    parser.add_argument("--say", metavar="TEXT", help="for the model to speak, once it is trained")
    parser.add_argument("--wav", type=Path, help="where to save that; by default said.wav")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--distributed", action="store_true", help="join the other hosts of a pod")
    return parser


@contextlib.contextmanager
def options_of(parser: argparse.ArgumentParser) -> Iterator[dict[str, Any]]:
    """The flags' values. A mistake in them, or in the corpus, ends the program with its message."""
    options = vars(parser.parse_args())
    if options["say"] is None and options["wav"]:
        parser.error("--wav needs --say, with the text to speak")
    wav = options["wav"] = options["wav"] or Path("said.wav")
    if wav.is_dir() or not wav.parent.is_dir():
        parser.error(f"--wav must name a file in a folder that exists, not {wav}")
    if options.pop("distributed"):
        jax.distributed.initialize()
    try:
        yield options
    except jd.Error as error:
        parser.exit(1, f"Error: {error}\n")


def log_every(steps: int) -> OnStep:
    def log(step: int, batch: Batch, loss: jax.Array) -> None:
        if step % steps == 0 and jax.process_index() == 0:
            print(f"step {step}: loss {float(loss):.3f}", flush=True)

    return log
