"""Grain's threads and workers at work on whole batches, with clean errors and a clean stop."""

import _thread
import gc
import multiprocessing.util
import os
import pickle
import signal
import threading
import time
import traceback
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cloudpickle
import grain
import numpy as np
from absl import flags

from jaxtts_data.base.errors import Error
from jaxtts_data.feed.device import Placer
from jaxtts_data.stream.batches import Batches
from jaxtts_data.stream.filling import Batch

_MOST_WAIT_SECONDS = 5
_AHEAD = 2
_COURTESY_SECONDS = 0.002

# Beside a newer JAX, Grain 0.2.18 reads this flag to start a worker, and absl raises an error
# unless the program has parsed its flags. Marking it as given lets it be read, and keeps its value.
if "grain_enable_multiprocess_worker_profiling" in flags.FLAGS:
    flags.FLAGS["grain_enable_multiprocess_worker_profiling"].present = True


def grain_arguments(batches: Batches, step: int, workers: int, threads: int) -> dict[str, Any]:
    return {
        "data_source": _Source(batches),
        "sampler": _Steps(step, len(batches)),
        "worker_count": workers,
        "shard_options": grain.sharding.NoSharding(),
        # Grain's default buffer of 500 elements would be tens of gigabytes of batches.
        "read_options": grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1),
    }


class Running:
    """Grain's own iterator, from a step on. All use of Grain's private parts is here."""

    def __init__(
        self, batches: Batches, step: int, workers: int, threads: int, placer: Placer | None
    ) -> None:
        self._workers, self._placer = workers, placer
        self._mover = ThreadPoolExecutor(1, "jaxtts-mover")
        self._placed: deque[Future[dict[str, Any]]] = deque()
        self._iterator = iter(grain.DataLoader(**grain_arguments(batches, step, workers, threads)))
        self._ended = False
        self._stopping = threading.Lock()
        # At exit, this runs ahead of Grain's own clean-up.
        self._at_exit = multiprocessing.util.Finalize(None, self.stop, exitpriority=30)
        self._iterator.start_prefetch()
        # With workers this thread also frees their shared memory, in finalizers. In the main
        # thread, a Ctrl-C that arrived during one would be dropped.
        ahead = _AHEAD if placer or workers else 0
        self._placed.extend(self._mover.submit(self._take_placed) for _ in range(ahead))

    def take(self) -> dict[str, Any]:
        if not self._placed:
            return self._take_on_host()
        # When there is time to spare, the caller keeps the GIL until it has started its step.
        pause = _COURTESY_SECONDS if self._placed[-1].done() else 0
        self._placed.append(self._mover.submit(self._take_placed, pause))
        return self._placed.popleft().result()

    def _take_placed(self, pause: float = 0) -> dict[str, Any]:
        time.sleep(pause)
        # After an error Grain's iterator may never answer, and `stop` waits for this thread.
        if self._ended:
            raise StopIteration
        self._ended = True
        batch = self._take_on_host()
        self._ended = False
        return self._placer(batch) if self._placer else batch

    def _take_on_host(self) -> Batch:
        batch: Batch | _Failure = next(self._iterator)
        if isinstance(batch, _Failure):
            raise batch.error
        if self._workers:
            # Shared memory holds a file descriptor for each array, and leaks if it is kept.
            return {key: np.array(leaf) for key, leaf in batch.items()}
        return batch

    def stop_soon(self) -> None:
        """For the garbage collector, which may run in one of our threads, or under any lock."""
        _thread.start_new_thread(self.stop, ())

    def stop(self) -> None:
        with self._stopping:
            if self._iterator is not None:
                self._close()
                self._at_exit.cancel()

    def _close(self) -> None:
        self._mover.shutdown(cancel_futures=True)
        self._placed.clear()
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
