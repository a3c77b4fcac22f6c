"""Compiling a step for every shape before training starts."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
from rich.progress import Progress

from jaxtts_data.base.errors import Error, OptionError
from jaxtts_data.feed.device import for_mesh
from jaxtts_data.feed.executables import (
    bytes_needed,
    check_batches,
    compile_for,
    device_bytes,
    progress_console,
)
from jaxtts_data.plan.buckets import described
from jaxtts_data.stream.batches import Batches
from jaxtts_data.stream.hosts import by_rows


class Precompiled:
    """A step with an executable for each bucket. Calling it can never compile.

    Attributes:
        memory: For each of `batches.buckets`, the compiler's estimate of the bytes that the step
            needs on one device, or None if the backend gives none.
    """

    def __init__(self, executables: dict[Any, Any], memory: list[int | None]) -> None:
        self._executables = executables
        self.memory = memory

    def __call__(self, *arguments: Any) -> Any:
        executable = self._executables.get(_signature(arguments[-1]))
        if executable is None:
            raise OptionError(
                f"The step was not compiled for this batch: {dict(_signature(arguments[-1]))}. "
                "Pass batches as they come, and give other Batches the same shapes with "
                "buckets=batches.buckets."
            )
        return executable(*arguments)


def precompile(
    step: Callable[..., Any],
    batches: Batches,
    *arguments: Any,
    sharding: jax.sharding.NamedSharding | None = None,
    memory_limit: int | None = None,
    progress: bool = True,
) -> Precompiled:
    """Compiles `step(*arguments, batch)` for every shape, so that none fails late in a run.

    Nothing is run, and the arguments are left as they are. Call the result in place of `step`.

    Args:
        step: From `jax.jit` or `nnx.jit`. A plain function is jitted.
        arguments: Those before the batch, as they will be in training, or `jax.ShapeDtypeStruct`s.
        sharding: As given to `loader`.
        memory_limit: The bytes that one device may need. By default the device's own limit.
        progress: Whether to show a progress bar and each shape's memory, on standard error.
    """
    check_batches("precompile", batches)
    if sharding is not None:
        for_mesh(batches, sharding)
        sharding = by_rows(sharding)
    if memory_limit is None:
        memory_limit = device_bytes()
    executables, memory = {}, []
    console = progress_console(progress)
    shapes = list(zip(batches.buckets, batches.shapes, strict=True))
    with Progress(console=console, transient=True, disable=console.quiet) as bar:
        # The widest come first, as they are the likeliest to fail.
        for bucket, shape in bar.track(shapes[::-1], description="Compiling"):
            batch = {
                key: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)
                for key, leaf in shape.items()
            }
            sizes, executable = described(bucket), compile_for(step, arguments, batch, bucket)
            executables[_signature(batch)] = executable
            memory.append(needed := bytes_needed(executable))
            estimate = (
                "no memory estimate" if needed is None else f"{needed / 1e6:,.1f} MB a device"
            )
            console.print(f"Compiled {sizes}: {estimate}", markup=False, soft_wrap=True)
            if needed and memory_limit and needed > memory_limit:
                raise Error(
                    f"The bucket {sizes} needs {estimate}, but the limit is "
                    f"{memory_limit / 1e6:,.1f} MB. Lower batch_size, or pass batch_seconds so "
                    "that wide buckets get fewer rows. jd.fit_rows finds the most that fit."
                )
    return Precompiled(executables, memory[::-1])


def _signature(batch: Any) -> tuple[tuple[str, tuple[int, ...]], ...]:
    if not isinstance(batch, Mapping):
        raise OptionError(
            f"The step's last argument must be the batch, not {type(batch).__name__}."
        )
    return tuple(sorted((key, leaf.shape) for key, leaf in batch.items()))
