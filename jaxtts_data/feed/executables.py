"""Compiling a step for one shape without running it, and asking what memory it needs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from rich.console import Console

from jaxtts_data.base.errors import OptionError
from jaxtts_data.plan.buckets import described
from jaxtts_data.stream.batches import Batches


def check_batches(function: str, batches: object) -> None:
    if not isinstance(batches, Batches):
        raise OptionError(
            f"{function} takes the step, then the Batches, and then the step's other arguments. "
            f"Its second argument is a {type(batches).__name__}."
        )


def compile_for(
    step: Callable[..., Any],
    arguments: Sequence[Any],
    batch: Mapping[str, jax.ShapeDtypeStruct],
    bucket: Mapping[str, int],
) -> Any:
    """The executable of `step(*arguments, batch)`. An error gets a note that names the bucket."""
    jitted: Any = step if hasattr(step, "lower") else jax.jit(step)
    try:
        return jitted.lower(*arguments, batch).compile()
    except Exception as error:
        error.add_note(f"While compiling the step for the bucket {described(bucket)}.")
        raise


def bytes_needed(executable: Any) -> int | None:
    """The compiler's estimate for one device, or None if the backend gives none."""
    found = executable.memory_analysis()
    if found is None:
        return None
    held = found.argument_size_in_bytes + found.output_size_in_bytes - found.alias_size_in_bytes
    return int(held + found.temp_size_in_bytes + found.generated_code_size_in_bytes)


def device_bytes() -> int | None:
    """The memory of one device. A CPU does not say."""
    limit: int | None = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return limit


def progress_console(wanted: bool) -> Console:
    """Standard error, on the first host alone."""
    return Console(stderr=True, quiet=not wanted or jax.process_index() > 0, highlight=False)
