"""Finding the most rows that a device has memory for, without running anything."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax

from jaxtts_data.base.errors import Error, OptionError
from jaxtts_data.base.options import positive
from jaxtts_data.base.wording import counted
from jaxtts_data.feed import executables
from jaxtts_data.plan.buckets import described
from jaxtts_data.stream.batches import Batches
from jaxtts_data.stream.hosts import HostRows, by_rows

# A step that fits with this many multiples of rows does not use its batch.
_TOO_MANY = 2**24


def fit_rows(
    step: Callable[..., Any],
    batches: Batches,
    *arguments: Any,
    memory_bytes: float | None = None,
    sharding: jax.sharding.NamedSharding | None = None,
    progress: bool = True,
) -> list[dict[str, int]]:
    """The buckets of `batches`, each with the most rows for which the step fits a device.

    It compiles `step(*arguments, batch)` a few times for each bucket, and reads the compiler's
    estimate of its memory. Nothing is run, so nothing runs out of memory. Pass the result to
    `Batches(corpus, recipe, buckets=...)`, and keep it with `save_buckets`: a run that fitted its
    rows again on another device would get another stream.

    Args:
        step: From `jax.jit` or `nnx.jit`. A plain function is jitted.
        batches: Gives the widths. The rows will be multiples of its `batch_multiple`.
        arguments: Those before the batch, as they will be in training, or `jax.ShapeDtypeStruct`s.
        memory_bytes: What the step may take on one device. By default nine tenths of the device's
            memory, which leaves room for the batches that wait there. Arrays of the batch that the
            step never reads are not in the estimate.
        sharding: As given to `loader`.
        progress: Whether to print each bucket's result, on standard error.
    """
    executables.check_batches("fit_rows", batches)
    limit = _limit(memory_bytes)
    stream, shards = batches.stream, 1 if sharding is None else HostRows.like(sharding).count
    host = stream.host if sharding is None else HostRows()
    repeats = stream.plan.spec.examples_per_record
    multiple = math.lcm(stream.options.sizing.batch_multiple, repeats, shards, host.count)
    placed = None if sharding is None else by_rows(sharding)

    @functools.cache
    def memory(number: int, multiples: int) -> float:
        bucket = batches.buckets[number] | {"rows": multiples * multiple}
        rows = bucket["rows"] // host.count * len(host.blocks)
        batch = {
            key: jax.ShapeDtypeStruct((rows, *leaf.shape[1:]), leaf.dtype, sharding=placed)
            for key, leaf in batches.shapes[number].items()
        }
        return _memory(step, arguments, batch, bucket)

    console, fitted = executables.progress_console(progress), []
    for number, bucket in enumerate(batches.buckets):
        if (least := memory(number, 1)) > limit:
            needs = "more than the device has" if math.isinf(least) else f"{least / 1e6:,.1f} MB"
            raise Error(
                f"With only {counted(multiple, 'row')}, the bucket "
                f"{described(bucket | {'rows': multiple})} needs {needs}, and the "
                f"limit is {limit / 1e6:,.1f} MB. Use narrower rows, or a smaller model."
            )
        most = _most_that_fit(functools.partial(memory, number), limit)
        fitted.append(bucket | {"rows": most * multiple})
        line = f"Fitted {described(fitted[-1])}: {memory(number, most) / 1e6:,.1f} MB"
        console.print(f"{line} a device", markup=False, soft_wrap=True)
    return fitted


def _limit(memory_bytes: float | None) -> float:
    if memory_bytes is not None:
        positive("memory_bytes", memory_bytes)
        return memory_bytes
    if (total := executables.device_bytes()) is None:
        raise OptionError(
            "This device does not say how much memory it has. Pass memory_bytes, such as 16e9."
        )
    return 0.9 * total


def _memory(
    step: Callable[..., Any],
    arguments: tuple[Any, ...],
    batch: dict[str, jax.ShapeDtypeStruct],
    bucket: dict[str, int],
) -> float:
    try:
        needed = executables.bytes_needed(executables.compile_for(step, arguments, batch, bucket))
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return math.inf  # An accelerator's compiler refuses a program that cannot fit.
    if needed is None:
        raise Error("This backend does not estimate memory. Choose batch_size by trying instead.")
    return needed


def _most_that_fit(memory: Callable[[int], float], limit: float) -> int:
    """A count that fits while the next does not, given that 1 fits.

    Memory grows nearly in a straight line, so following that line takes about four tries. Where it
    does not, every other try halves the range.
    """
    fits, fails, before = 1, _TOO_MANY + 1, None
    turn = 0
    while fails > fits + 1:
        bounded = fails <= _TOO_MANY
        other = fails if bounded else before
        slope = (memory(other) - memory(fits)) / (other - fits) if other else 0
        guess = (fits + fails) // 2 if bounded else 8 * fits
        if 0 < slope < math.inf and (turn < 5 or turn % 2):
            guess = fits + int((limit - memory(fits)) / slope)
        guess = min(max(guess, fits + 1), fails - 1)
        if memory(guess) <= limit:
            before, fits = fits, guess
        else:
            fails = guess
        turn += 1
    if fits == _TOO_MANY:
        raise OptionError(
            "The step's memory does not grow with the rows. Its last argument must be the batch, "
            "and its result must depend on it."
        )
    return fits
