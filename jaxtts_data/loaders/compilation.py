"""Compiling a step before training starts: for every shape, or to find the most rows that fit."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from rich.console import Console
from rich.progress import Progress

from jaxtts_data.base.errors import Error, OptionError
from jaxtts_data.base.options import positive
from jaxtts_data.base.wording import counted, log
from jaxtts_data.batches.batches import Batches, stream_of
from jaxtts_data.batches.hosts import Shardings
from jaxtts_data.loaders.arguments import Forms, reads_its_batch, static_places, unread_bytes
from jaxtts_data.loaders.arrangement import Arrangement
from jaxtts_data.plan.buckets import described

# No search goes beyond this many multiples of rows.
_TOO_MANY = 2**24


class _Compiled(NamedTuple):
    """A step's executables for one form of its arguments, by the batch's signature."""

    forms: Forms
    executables: dict[Any, Any]
    memory: list[int | None]


class Precompiled:
    """A step with an executable for each bucket. No batch can make it compile.

    Attributes:
        memory: For each of `batches.buckets`, the compiler's estimate of the bytes that the step
            needs on one device, or None if the backend gives none.
    """

    def __init__(
        self, first: _Compiled, again: Callable[[Sequence[Any]], _Compiled], static: dict[int, Any]
    ) -> None:
        self._all, self._again, self._static = [first], again, static
        self._current, self.memory = first, first.memory

    def __call__(self, *arguments: Any) -> Any:
        signature = _signature(arguments[-1])
        if signature not in self._current.executables:
            raise OptionError(
                f"The step was not compiled for this batch: {dict(signature)}. "
                "Pass batches as they come, give precompile the loader's microbatches, and give "
                "other Batches the same shapes with buckets=batches.buckets."
            )
        for place, value in self._static.items():
            if arguments[place] != value:
                raise OptionError(
                    f"The step was compiled with {value!r} as its static argument {place}, not "
                    f"{arguments[place]!r}. Call precompile once for each value."
                )
        traced = [each for n, each in enumerate(arguments) if n not in self._static]
        try:
            return self._current.executables[signature](*traced)
        except (TypeError, ValueError) as error:
            # JAX refuses other arguments than it "compiled" for before it runs or donates any.
            if "compiled" not in str(error).lower() or not self._follow(arguments[:-1]):
                raise
        return self._current.executables[signature](*traced)

    def _follow(self, arguments: Sequence[Any]) -> bool:
        """Turns to executables for a state that the step has changed. False if it has not.

        Only a call shows which results are a state: gradients look the same.
        """
        given = Forms.of(arguments)
        found = next((each for each in self._all if each.forms == given), None)
        if found is None:
            executables = (e for each in self._all for e in each.executables.values())
            if not (change := given.came_back(self._all[0].forms, executables)):
                return False
            log.warning(
                "The step returned %s, which is not how it took it, so every bucket is compiled "
                "again. To save that time, pass the state to precompile as the step returns it, "
                "or keep it as it is with jit's out_shardings or with astype.",
                change,
            )
            self._all.append(found := self._again(arguments))
        self._current, self.memory = found, found.memory
        return True


def precompile(
    step: Callable[..., Any],
    batches: Batches,
    *arguments: Any,
    sharding: Shardings | None = None,
    microbatches: int | None = None,
    memory_limit: int | None = None,
    progress: bool = True,
) -> Precompiled:
    """Compiles `step(*arguments, batch)` for every shape, so that none fails late in a run.

    Nothing is run, and the arguments are left as they are. Call the result in place of `step`.
    If the step returns its state in another form than it took, the next call compiles for that too.

    Args:
        step: From `jax.jit` or `nnx.jit`. A plain function is jitted.
        arguments: Those before the batch, as they will be in training, or `jax.ShapeDtypeStruct`s.
        sharding, microbatches: As given to `loader`.
        memory_limit: The bytes that one device may need. By default the device's own limit.
        progress: Whether to show a progress bar and each shape's memory, on standard error.
    """
    _check_batches("precompile", batches)
    arrangement = Arrangement(batches, sharding, microbatches)
    arrangement.own_rows()
    if memory_limit is None:
        memory_limit = _device_bytes()
    console = _progress_console(progress)
    compile_all = functools.partial(_compile_all, step, batches, arrangement, memory_limit, console)
    first = compile_all(arguments)
    static = static_places(step, arguments) if hasattr(step, "lower") else []
    return Precompiled(first, compile_all, {place: arguments[place] for place in static})


def _compile_all(
    step: Callable[..., Any],
    batches: Batches,
    arrangement: Arrangement,
    memory_limit: int | None,
    console: Console,
    arguments: Sequence[Any],
) -> _Compiled:
    executables, memory = dict[Any, Any](), []
    shapes = list(zip(batches.buckets, batches.shapes, strict=True))
    with Progress(console=console, transient=True, disable=console.quiet) as bar:
        # The widest come first, as they are the likeliest to fail.
        for bucket, shape in bar.track(shapes[::-1], description="Compiling"):
            batch = arrangement.abstract(shape, bucket["rows"])
            sizes, executable = described(bucket), _compile_for(step, arguments, batch, bucket)
            executables[_signature(batch)] = executable
            memory.append(needed := _bytes_needed(executable, (*arguments, batch)))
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
    return _Compiled(Forms.of(arguments), executables, memory[::-1])


def fit_rows(
    step: Callable[..., Any],
    batches: Batches,
    *arguments: Any,
    memory_bytes: float | None = None,
    sharding: Shardings | None = None,
    microbatches: int | None = None,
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
            memory, which leaves room for the batches that wait there.
        sharding, microbatches: As given to `loader`.
        progress: Whether to print each bucket's result, on standard error.
    """
    _check_batches("fit_rows", batches)
    limit = _limit(memory_bytes)
    stream, arrangement = stream_of(batches), Arrangement(batches, sharding, microbatches)
    repeats = (stage.plan.spec.examples_per_record for stage in stream.stages)
    given = (stage.options.sizing.batch_multiple for stage in stream.stages)
    multiple = math.lcm(*given, *repeats, arrangement.host.count)

    @functools.cache
    def memory(number: int, multiples: int) -> float:
        bucket = batches.buckets[number] | {"rows": multiples * multiple}
        batch = arrangement.abstract(batches.shapes[number], bucket["rows"])
        return _memory(step, arguments, batch, bucket)

    console, fitted = _progress_console(progress), []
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


def _check_batches(function: str, batches: object) -> None:
    if not isinstance(batches, Batches):
        raise OptionError(
            f"{function} takes the step, then the Batches, and then the step's other arguments. "
            f"Its second argument is a {type(batches).__name__}."
        )


def _compile_for(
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


def _bytes_needed(executable: Any, arguments: Sequence[Any]) -> int | None:
    """The compiler's estimate for one device, or None if the backend gives none."""
    found = executable.memory_analysis()
    if found is None:
        return None
    held = found.argument_size_in_bytes + found.output_size_in_bytes - found.alias_size_in_bytes
    held += sum(unread_bytes(executable, arguments))
    return int(held + found.temp_size_in_bytes + found.generated_code_size_in_bytes)


def _device_bytes() -> int | None:
    """The memory of one device. A CPU does not say."""
    limit: int | None = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return limit


def _progress_console(wanted: bool) -> Console:
    """Standard error, on the first host alone."""
    return Console(stderr=True, quiet=not wanted or jax.process_index() > 0, highlight=False)


def _signature(batch: Any) -> tuple[tuple[str, tuple[tuple[int, ...], Any]], ...]:
    if not isinstance(batch, Mapping):
        raise OptionError(
            f"The step's last argument must be the batch, not {type(batch).__name__}."
        )
    return tuple(sorted((key, (leaf.shape, leaf.dtype)) for key, leaf in batch.items()))


def _limit(memory_bytes: float | None) -> float:
    if memory_bytes is not None:
        positive("memory_bytes", memory_bytes)
        return memory_bytes
    if (total := _device_bytes()) is None:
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
        executable = _compile_for(step, arguments, batch, bucket)
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return math.inf  # An accelerator's compiler refuses a program that cannot fit.
    if not reads_its_batch(executable):
        raise OptionError(
            "The step's memory does not grow with the rows. Its last argument must be the batch, "
            "and its result must depend on it."
        )
    if (needed := _bytes_needed(executable, (*arguments, batch))) is None:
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
    return fits
