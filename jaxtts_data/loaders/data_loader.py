"""A `grain.DataLoader` that suits whole batches, and that stops when something is wrong."""

import json
import time
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import grain
import jax

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.base.workers import Workers
from jaxtts_data.batches.batches import Batches, stream_of
from jaxtts_data.batches.hosts import Shardings
from jaxtts_data.batches.maker import Batch
from jaxtts_data.loaders.arrangement import Arrangement
from jaxtts_data.loaders.checkpoint import make_state, refuse_outdated, resume_step
from jaxtts_data.loaders.devices import check_hosts_agree, placing
from jaxtts_data.loaders.prefetch import Prefetching
from jaxtts_data.loaders.stats import LoaderStats


def loader(
    batches: Batches,
    *,
    start_step: int = 0,
    workers: int = 0,
    threads: int | None = None,
    sharding: Shardings | None = None,
    microbatches: int | None = None,
) -> "Loader":
    """Returns a `grain.DataLoader` of `batches[start_step]` and the steps after it.

    Its iterators have `step`, the next step; `state`, to save for `resume_step`; `stats`; Grain's
    `get_state` and `set_state`, which work across any numbers of hosts and workers; and `close`,
    which leaving a `with` block calls. An iterator that has raised an error raises it again at
    every later call, since skipping a step would put hosts out of step.

    Args:
        workers: Processes to load in. The default, threads in this process, is fastest for the
            built-in recipes.
        threads: Threads in each process. The default follows the cores available.
        sharding: How to split the rows over a mesh and, with a second entry, each array's sequence
            axis. Or a dict of whole arrays' shardings, by key; the other arrays are split by rows.
            Batches are then global `jax.Array`s, prefetched to the devices, and each host reads
            only the rows that its devices hold. Every host of the mesh must make this call, which
            checks that all would load the same batches.
        microbatches: A number K, to get each array as `(K, rows / K, ...)`, for `lax.scan`.
            That is the whole batch reshaped, on any mesh. `sharding` is that of one microbatch.
    """
    if not isinstance(batches, Batches):
        raise OptionError(f"loader takes Batches(corpus, recipe, ...), not {batches!r}.")
    if whole("start_step", start_step, 0) > len(batches):
        raise OptionError(f"start_step={start_step} is past the last of {len(batches):,} steps.")
    if (last := stream_of(batches).stages[-1]).epoch:
        raise OptionError(
            f"This loader runs the batches once, so it would never reach the stage at "
            f"{last.place}. Leave epoch= out of then: it is for the torch loader."
        )
    workers = whole("workers", workers, 0)
    if threads is None:
        threads = max(1, stream_of(batches).useful_threads // max(1, workers))
    arrangement = Arrangement(batches, sharding, microbatches)
    # First, so that a host with other sizes does not fail alone and leave the rest waiting.
    _check_hosts(batches, int(start_step), arrangement)
    own, threads = arrangement.own_rows(), whole("threads", threads)
    return Loader(_Settings(own, int(start_step), workers, threads, arrangement))


def _check_hosts(batches: Batches, step: int, arrangement: Arrangement) -> None:
    if arrangement.devices:
        parts = stream_of(batches).fingerprint_parts | {
            "step": str(step),
            "compact": str([stage.options.compact for stage in stream_of(batches).stages]),
            "sharding or microbatches": digest(arrangement.in_words()),
        }
        check_hosts_agree(parts, arrangement.devices)


class _Settings(NamedTuple):
    batches: Batches
    start_step: int
    workers: int
    threads: int
    arrangement: Arrangement


class Loader(grain.DataLoader):
    """What `loader` returns. Each iteration starts at `start_step`, and Grain's threads load it.

    It has an iterator of its own. `DataLoader`'s has no `close`, ties its state to the number of
    workers, and carries on past an error.
    """

    def __init__(self, settings: _Settings) -> None:
        super().__init__(
            data_source=settings.batches,
            sampler=grain.samplers.SequentialSampler(len(settings.batches)),
            worker_count=settings.workers,
            shard_options=grain.sharding.NoSharding(),
        )
        self._settings = settings

    def __iter__(self) -> "LoaderIterator":
        return LoaderIterator(self._settings)


class LoaderIterator(grain.DataLoaderIterator):
    """Counts the steps consumed. To go to another step, it stops loading and starts again there.

    Attributes:
        step: The step that comes next.
        stats: How long the loop has waited for data.
    """

    def __init__(self, settings: _Settings) -> None:
        self._settings, self._batches = settings, settings.batches
        self.step = settings.start_step
        self.stats = LoaderStats()
        self._taken_at: float | None = None
        self._ahead: Prefetching | None = None
        self._running = ExitStack()
        self._error: BaseException | None = None
        self._hosts_agree = True

    def __next__(self) -> dict[str, Any]:
        if self._error is not None:
            raise self._error
        if not self._hosts_agree:
            # Not in `set_state`, which Orbax may call from another thread.
            _check_hosts(self._batches, self.step, self._settings.arrangement)
            self._hosts_agree = True
        if self.step >= len(self._batches):
            self._halt()
            raise StopIteration
        if self._taken_at is None:
            # No earlier, since `set_state` may yet have shown that the run resumes.
            refuse_outdated(self._batches, (0, self.step))
        asked_at = time.perf_counter()
        try:
            with jax.profiler.TraceAnnotation("jaxtts_data.wait", step=self.step):
                self.start_prefetch()
                assert self._ahead is not None
                batch: dict[str, Any] = next(self._ahead)
        except Exception as error:
            self._error = error
            self._halt()
            raise
        except BaseException:
            # Ctrl-C can lose the batch in flight. Starting again at `step` loses nothing.
            self._halt()
            raise
        self._count(asked_at)
        self.step += 1
        return batch

    def _count(self, asked_at: float) -> None:
        now = time.perf_counter()
        if self._taken_at is None:
            self.stats += LoaderStats(startup_seconds=now - asked_at)
        else:
            self.stats += LoaderStats(1, now - self._taken_at, now - asked_at)
        self._taken_at = now

    def start_prefetch(self) -> None:
        """Starts loading in the background, without waiting for the first `next`."""
        if self._ahead is not None or self._error is not None:
            return
        batches, _, processes, threads, arrangement = self._settings
        steps = range(self.step, len(batches))
        workers = Workers(batches.__getitem__, processes, threads) if processes else None
        make = workers or batches.__getitem__

        def load(step: int) -> Batch:
            with jax.profiler.TraceAnnotation("jaxtts_data.load", step=step):
                return arrangement.split(make(step))

        self._ahead = Prefetching(load, steps, threads * (processes or 1))
        self._running.callback(self._ahead.close)
        if arrangement.devices:
            # One more thread takes the loaded batches in order, and keeps two on the devices.
            self._ahead = Prefetching(placing(self._ahead, arrangement), steps, threads=1)
            self._running.callback(self._ahead.close)
        if workers:
            # The last callback runs first, so no thread is left waiting for a worker.
            self._running.callback(workers.close)

    @property
    def state(self) -> dict[str, Any]:
        """JSON values: the number of batches consumed, a version, and the fingerprint."""
        return make_state(self._batches, self.step)

    def get_state(self) -> bytes:
        return json.dumps(self.state).encode()

    def set_state(self, state: bytes) -> None:
        try:
            content = json.loads(state)
        except (TypeError, ValueError) as error:
            raise InputError("set_state takes the bytes that get_state returned.") from error
        step = resume_step(self._batches, content)
        self._halt()
        self.step, self._error = step, None
        self._hosts_agree = False

    def close(self) -> None:
        """Stops the threads and workers, and frees the prefetched batches."""
        self._halt()
        self._error = self._error or OptionError("This iterator is closed. Call iter() again.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _halt(self) -> None:
        self._ahead = self._taken_at = None
        self._running.close()
