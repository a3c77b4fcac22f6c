"""Compiling a step for every shape before training starts."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
from rich.console import Console
from rich.progress import Progress

from jaxtts_data.base.errors import Error, OptionError
from jaxtts_data.feed.device import for_mesh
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
    jitted: Any = step if hasattr(step, "lower") else jax.jit(step)
    if sharding is not None:
        for_mesh(batches, sharding)
        sharding = by_rows(sharding)
    if memory_limit is None:
        memory_limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    executables, memory = {}, []
    console = Console(stderr=True, quiet=not progress or jax.process_index() > 0, highlight=False)
    shapes = list(zip(batches.buckets, batches.shapes, strict=True))
    with Progress(console=console, transient=True, disable=console.quiet) as bar:
        # The widest come first, as they are the likeliest to fail.
        for bucket, shape in bar.track(shapes[::-1], description="Compiling"):
            batch = {
                key: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)
                for key, leaf in shape.items()
            }
            sizes = ", ".join(f"{name}={size}" for name, size in bucket.items())
            try:
                executable = jitted.lower(*arguments, batch).compile()
            except Exception as error:
                error.add_note(f"While compiling the step for the bucket {sizes}.")
                raise
            executables[_signature(batch)] = executable
            memory.append(needed := _bytes_needed(executable))
            estimate = (
                "no memory estimate" if needed is None else f"{needed / 1e6:,.1f} MB a device"
            )
            console.print(f"Compiled {sizes}: {estimate}", markup=False, soft_wrap=True)
            if needed and memory_limit and needed > memory_limit:
                raise Error(
                    f"The bucket {sizes} needs {estimate}, but the limit is "
                    f"{memory_limit / 1e6:,.1f} MB. Lower batch_size, or pass batch_seconds so "
                    "that wide buckets get fewer rows."
                )
    return Precompiled(executables, memory[::-1])


def _signature(batch: Any) -> tuple[tuple[str, tuple[int, ...]], ...]:
    if not isinstance(batch, Mapping):
        raise OptionError(
            f"The step's last argument must be the batch, not {type(batch).__name__}."
        )
    return tuple(sorted((key, leaf.shape) for key, leaf in batch.items()))


def _bytes_needed(executable: Any) -> int | None:
    found = executable.memory_analysis()
    if found is None:
        return None
    held = found.argument_size_in_bytes + found.output_size_in_bytes - found.alias_size_in_bytes
    return int(held + found.temp_size_in_bytes + found.generated_code_size_in_bytes)
