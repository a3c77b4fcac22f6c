"""A `grain.DataLoader` that suits whole batches, and that stops when something is wrong."""

import json
import weakref
from typing import Any, Self

import grain
import jax

from jaxtts_data.base.errors import Error, InputError, OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.feed.checkpoint import make_state, resume_step
from jaxtts_data.feed.device import Placer, check_hosts_agree, for_mesh
from jaxtts_data.feed.running import Running, grain_arguments
from jaxtts_data.stream.batches import Batches


def loader(
    batches: Batches,
    *,
    start_step: int = 0,
    workers: int = 0,
    threads: int | None = None,
    sharding: jax.sharding.NamedSharding | None = None,
) -> "Loader":
    """Returns a `grain.DataLoader` of `batches[start_step]` and the steps after it.

    Its iterators have `step`, the next step; `state`, to save for `resume_step`; Grain's
    `get_state` and `set_state`, which work across any numbers of hosts and workers; and `close`,
    which leaving a `with` block calls. After an error an iterator raises it for good, since
    skipping a step would put hosts out of step.

    Args:
        workers: Processes to load in. The default, threads in this process, is fastest for the
            built-in recipes. Processes need the script's `if __name__ == "__main__":` guard.
        threads: Threads in each process. The default follows the cores available.
        sharding: How to split the batch axis over a mesh. Batches are then global `jax.Array`s,
            prefetched to the devices, and each host reads only the rows that its devices hold.
            Every host must make this call, in which they check that their streams agree.
    """
    if not isinstance(batches, Batches):
        raise OptionError(f"loader takes Batches(corpus, recipe, ...), not {batches!r}.")
    if whole("start_step", start_step, 0) > len(batches):
        raise OptionError(f"start_step={start_step} is past the last of {len(batches):,} steps.")
    workers = whole("workers", workers, 0)
    if threads is None:
        threads = max(1, batches.stream.useful_threads // max(1, workers))
    placer = None
    if sharding is not None:
        # First, so that a host with other sizes does not fail alone and leave the rest waiting.
        _check_hosts(batches, int(start_step))
        batches, placer = for_mesh(batches, sharding), Placer(sharding)
    return Loader(batches, int(start_step), workers, whole("threads", threads), placer)


def _check_hosts(batches: Batches, step: int) -> None:
    check_hosts_agree(
        {
            **batches.stream.fingerprint_parts,
            "step": str(step),
            "compact": str(batches.stream.options.compact),
        }
    )


class Loader(grain.DataLoader):
    def __init__(
        self, batches: Batches, start_step: int, workers: int, threads: int, placer: Placer | None
    ) -> None:
        super().__init__(**grain_arguments(batches, start_step, workers, threads))
        self._batches, self._start_step = batches, start_step
        self._workers, self._threads, self._placer = workers, threads, placer

    def __iter__(self) -> "LoaderIterator":
        return LoaderIterator(self)


class LoaderIterator(grain.DataLoaderIterator):
    """Counts steps, and seeks by starting again: Grain's `set_state` ties a state to its workers.

    Attributes:
        step: The step that comes next.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.step = loader._start_step
        self._running: Running | None = None
        self._error: BaseException | None = None
        self._hosts_agree = True

    def __next__(self) -> dict[str, Any]:
        if self._error is not None:
            raise self._error
        if not self._hosts_agree:
            # Not in `set_state`, which Orbax may call from another thread.
            _check_hosts(self._loader._batches, self.step)
            self._hosts_agree = True
        if self.step >= len(self._loader._batches):
            self._halt()
            raise StopIteration
        try:
            self.start_prefetch()
            assert self._running is not None
            batch = self._running.take()
        except Exception as error:
            if self._loader._workers and not isinstance(error, Error):
                error.add_note('A script that uses workers needs `if __name__ == "__main__":`.')
            self._error = error
            self._halt()
            raise
        except BaseException:
            # Ctrl-C can lose the batch in flight. Starting again at `step` loses nothing.
            self._halt()
            raise
        self.step += 1
        return batch

    def start_prefetch(self) -> None:
        """Starts loading in the background, without waiting for the first `next`."""
        if self._running is None and self._error is None:
            made = self._loader
            self._running = Running(
                made._batches, self.step, made._workers, made._threads, made._placer
            )
            self._dropped = weakref.finalize(self, self._running.stop_soon)
            self._dropped.atexit = False

    @property
    def state(self) -> dict[str, Any]:
        """JSON values: the number of batches consumed, a version, and the fingerprint."""
        return make_state(self._loader._batches, self.step)

    def get_state(self) -> bytes:
        return json.dumps(self.state).encode()

    def set_state(self, state: bytes) -> None:
        try:
            content = json.loads(state)
        except (TypeError, ValueError) as error:
            raise InputError("set_state takes the bytes that get_state returned.") from error
        step = resume_step(self._loader._batches, content)
        self._halt()
        self.step, self._error = step, None
        self._hosts_agree = self._loader._placer is None

    def close(self) -> None:
        """Stops the threads and workers, and frees the prefetched batches."""
        self._halt()
        self._error = self._error or OptionError("This iterator is closed. Call iter() again.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _halt(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            self._dropped.detach()
            running.stop()
