"""A `grain.DataLoader` that suits whole batches, and that stops when something is wrong."""

import gc
import json
import multiprocessing.util
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle
import grain
import numpy as np

from jaxtts_data.batches import Batches
from jaxtts_data.checkpoint import make_state, step_of
from jaxtts_data.errors import Error, InputError, OptionError
from jaxtts_data.filling import Batch
from jaxtts_data.options import whole

# More threads than this only queue for the GIL.
_MOST_THREADS = 8
_MOST_WAIT_SECONDS = 5


def loader(
    batches: Batches, *, start_step: int = 0, workers: int = 0, threads: int | None = None
) -> "Loader":
    """Returns a `grain.DataLoader` of `batches[start_step]` and the steps after it.

    Its iterators have Grain's `get_state` and `set_state`, which work across any numbers of hosts
    and workers; `step`, the next step; and `close`, which leaving a `with` block calls. After an
    error an iterator raises it for good, since skipping a step would put hosts out of step.

    Args:
        workers: Processes to load in. The default, threads in this process, is fastest for the
            built-in recipes. Processes need the script's `if __name__ == "__main__":` guard.
        threads: Threads in each process. The default follows the cores available.
    """
    if not isinstance(batches, Batches):
        raise OptionError(f"loader takes Batches(corpus, recipe, ...), not {batches!r}.")
    if whole("start_step", start_step, 0) > len(batches):
        raise OptionError(f"start_step={start_step} is past the last of {len(batches):,} steps.")
    workers = whole("workers", workers, 0)
    if threads is None:
        threads = max(1, min(_MOST_THREADS, _cores() // max(1, workers)))
    return Loader(batches, int(start_step), workers, whole("threads", threads))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Loader(grain.DataLoader):
    def __init__(self, batches: Batches, start_step: int, workers: int, threads: int) -> None:
        super().__init__(
            data_source=_Source(batches),
            sampler=_Steps(start_step, len(batches)),
            worker_count=workers,
            shard_options=grain.sharding.NoSharding(),
            # Grain's default buffer of 500 elements would be tens of gigabytes of batches.
            read_options=grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1),
        )
        self._batches, self._start_step = batches, start_step
        self._workers, self._threads = workers, threads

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
        self._running: _Running | None = None
        self._stop: Callable[[], object] = lambda: None
        self._error: BaseException | None = None

    def __next__(self) -> Batch:
        if self._error is not None:
            raise self._error
        if self.step == len(self._loader._batches):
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
            self._running = _Running(self._loader, self.step)
            # It also runs if this iterator is dropped, and at exit, ahead of Grain's own clean-up.
            self._stop = multiprocessing.util.Finalize(self, self._running.stop, exitpriority=30)

    def get_state(self) -> bytes:
        return json.dumps(make_state(self._loader._batches, self.step)).encode()

    def set_state(self, state: bytes) -> None:
        try:
            content = json.loads(state)
        except (TypeError, ValueError) as error:
            raise InputError("set_state takes the bytes that get_state returned.") from error
        step = step_of(self._loader._batches, content)
        self._halt()
        self.step, self._error = step, None

    def close(self) -> None:
        """Stops the threads and workers, and frees the prefetched batches."""
        self._halt()
        self._error = self._error or OptionError("This iterator is closed. Call iter() again.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _halt(self) -> None:
        self._running = None
        self._stop()


class _Running:
    """Grain's own iterator, from a step on. All use of Grain's private parts is here."""

    def __init__(self, loader: Loader, step: int) -> None:
        self._workers = loader._workers
        from_step = Loader(loader._batches, step, loader._workers, loader._threads)
        self._iterator = grain.DataLoader.__iter__(from_step)
        self._iterator.start_prefetch()

    def take(self) -> Batch:
        batch: Batch | _Failure = next(self._iterator)
        if isinstance(batch, _Failure):
            raise batch.error
        if self._workers:
            # Shared memory holds a file descriptor for each array, and leaks if it is kept.
            return {key: np.array(leaf) for key, leaf in batch.items()}
        return batch

    def stop(self) -> None:
        self._iterator._iterator.close()
        self._iterator = None
        if self._workers:
            # Free the prefetched batches now, and wait for the thread that unlinks them.
            gc.collect()
            if unlinking := grain.multiprocessing.SharedMemoryArray._del_thread_pool:
                unlinking.apply_async(int).wait(_MOST_WAIT_SECONDS)


@dataclass(frozen=True)
class _Steps:
    """A Grain sampler of the steps from `start` on."""

    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, index: int) -> Any:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return grain.RecordMetadata(index=index, record_key=self.start + index)


class _Failure:
    """An error that travels as a batch. After a raised one, Grain goes on without that worker."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        # An arbitrary exception may not survive pickling, and that would hang the consumer.
        error = self.error
        plain = type(error)(str(error)) if isinstance(error, Error) else Error(repr(error))
        plain.add_note("In the worker:\n" + "".join(traceback.format_exception(error)))
        return _Failure, (plain,)


class _Source:
    """`Batches` for Grain. In a worker it is rebuilt at the first step, so that errors travel."""

    def __init__(self, batches: Batches) -> None:
        self._batches: Batches | bytes = batches
        self._steps = len(batches)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, step: int) -> Batch | _Failure:
        try:
            with self._lock:
                if isinstance(self._batches, bytes):
                    self._batches = pickle.loads(self._batches)
                batches = self._batches
            assert isinstance(batches, Batches)
            return batches[step]
        except Exception as error:  # noqa: BLE001 - the iterator raises it
            return _Failure(error)

    def __getstate__(self) -> tuple[bytes, int, int]:
        return cloudpickle.dumps(self._batches), self._steps, os.getpid()

    def __setstate__(self, state: tuple[bytes, int, int]) -> None:
        self._batches, self._steps, sender = state
        self._lock = threading.Lock()
        parent = multiprocessing.parent_process()
        if parent is not None and parent.pid == sender:
            _follow(parent)


def _follow(parent: multiprocessing.process.BaseProcess) -> None:
    """Makes a worker leave Ctrl-C to its parent, and end if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
