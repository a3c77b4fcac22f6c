"""Making batches in background threads, before the training loop asks for them."""

import contextlib
import functools
import multiprocessing
import os
import pickle
import queue
import signal
import socket
import sys
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import cloudpickle

from jaxtts_data.base.errors import Error


class Prefetcher(Iterator[Any]):
    """Yields `make(key)` for each key in order, and starts on the first ones at once.

    An error in `make` is raised in its result's place, never earlier. If the prefetcher is dropped
    without `close`, its threads finish the few calls that were started, and then end.

    Args:
        pause: Seconds that a call waits before it begins, if every earlier result is ready. That
            leaves the GIL to the caller of `next` for a moment.
    """

    def __init__(
        self, make: Callable[[Any], Any], keys: Iterable[Any], threads: int, pause: float = 0
    ) -> None:
        self._make, self._keys, self._pause = make, iter(keys), pause
        self._pool = ThreadPoolExecutor(threads, "jaxtts_data.loader")
        # One more than the threads keeps them all busy. A longer queue would only take memory.
        self._started = deque(
            self._pool.submit(make, key) for key in islice(self._keys, threads + 1)
        )

    def __next__(self) -> Any:
        if not self._started:
            raise StopIteration
        should_pause = self._pause and self._started[-1].done()
        result = self._started.popleft().result()
        for key in islice(self._keys, 1):
            make = self._make_after_pause if should_pause else self._make
            self._started.append(self._pool.submit(make, key))
        return result

    def _make_after_pause(self, key: Any) -> Any:
        time.sleep(self._pause)
        return self._make(key)

    def close(self) -> None:
        """Cancels the calls that have not begun, and waits for the threads to end."""
        self._pool.shutdown(cancel_futures=True)


# Worker processes that make batches, for both loaders. Batches come back through sockets. Grain's
# and torch's workers use shared memory instead, and die where that is small: Docker gives /dev/shm
# 64 MB, which is a few batches of audio.

_CLOSED = (EOFError, OSError, pickle.UnpicklingError)


class WorkerError(Error, RuntimeError):
    """A worker process ended while it was needed."""


class Workers:
    """Calling it runs `function` in a free thread of a worker process, and waits for the result.

    To keep every worker busy, call it from `processes * threads` threads at once. The workers end
    at `close`, when this object is dropped, and when this process ends, even if it is killed.
    """

    def __init__(self, function: Callable[[Any], Any], processes: int, threads: int) -> None:
        # Plain pickle refuses recipes that hold a lambda, or that were defined in a notebook.
        pickled = cloudpickle.dumps(function)
        workers: list[_Worker] = []
        self.close = weakref.finalize(self, _stop_all, workers)
        workers.extend(_Worker(pickled, threads) for _ in range(processes))
        self._free: queue.SimpleQueue[tuple[_Worker, int]] = queue.SimpleQueue()
        for thread in range(threads):
            for worker in workers:
                self._free.put((worker, thread))

    def __call__(self, argument: Any) -> Any:
        worker, thread = self._free.get()
        try:
            return worker.call(thread, argument)
        finally:
            self._free.put((worker, thread))


class _Worker:
    """The parent's handle on one process, with a socket to each of that process's threads."""

    def __init__(self, pickled_function: bytes, threads: int) -> None:
        self._pickled_function, self._has_started = pickled_function, False
        self._lock = threading.Lock()
        self._sockets, theirs = zip(*(socket.socketpair() for _ in range(threads)), strict=True)
        # Spawned, since a fork would inherit the locks of threads that it does not have.
        context = multiprocessing.get_context("spawn")
        self._process = context.Process(target=_serve, args=theirs, daemon=True)
        self._process.start()
        for end in theirs:
            end.close()

    def call(self, thread: int, argument: Any) -> Any:
        try:
            with self._lock:
                if not self._has_started:
                    _send(self._sockets[0], self._pickled_function)
                    self._has_started = _receive(self._sockets[0])
            _send(self._sockets[thread], argument)
            reply = _receive(self._sockets[thread])
        except _CLOSED:
            raise WorkerError(self._why_it_ended()) from None
        if isinstance(reply, Error):
            raise reply
        return reply

    def stop(self) -> None:
        self._process.kill()
        with self._lock:
            self._process.join()
        for end in self._sockets:
            end.close()

    def _why_it_ended(self) -> str:
        with self._lock:
            self._process.join()
        code = self._process.exitcode or 0
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        message = f"A worker process terminated unexpectedly ({how})."
        if code == -signal.SIGKILL:
            return f"{message} If memory ran out, use fewer workers or smaller batches."
        script = vars(sys.modules["__main__"]).get("__file__") or ""
        if code > 0 and not self._has_started and Path(script).is_file():
            return (
                f"{message} It was starting, and so importing {script} again. "
                'A script that uses workers needs `if __name__ == "__main__":`.'
            )
        return f"{message} Anything that it printed is above. Try loading without workers."


def _stop_all(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.stop()


def _serve(*sockets: socket.socket) -> None:
    """A worker's whole life: it receives the function, and then a thread answers each socket."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent.
    with _exiting():
        # It is unpickled at the first call, so that an error in doing so is that call's reply.
        unpickle = functools.cache(functools.partial(pickle.loads, _receive(sockets[0])))
        unpickling = threading.Lock()

        def reply_to(argument: Any) -> Any:
            try:
                with unpickling:
                    function = unpickle()
                return function(argument)
            except Exception as error:  # noqa: BLE001 - the parent raises it
                return _sendable(error)

        def answer(end: socket.socket) -> None:
            with _exiting():
                while True:
                    _send(end, reply_to(_receive(end)))

        _send(sockets[0], True)
        for end in sockets:
            threading.Thread(target=answer, args=(end,)).start()
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()


@contextlib.contextmanager
def _exiting() -> Iterator[None]:
    """Ends the whole worker when the block ends, so that no parent waits on a thread that died."""
    try:
        yield
    except _CLOSED:
        pass  # The parent is gone, so there is no one to tell.
    except BaseException:  # noqa: BLE001 - for example, a reply that cannot be pickled
        traceback.print_exc()
    finally:
        os._exit(1)


def _sendable(error: Exception) -> Error:
    """An error that survives pickling, which an arbitrary exception may not."""
    plain = type(error)(str(error)) if isinstance(error, Error) else Error(repr(error))
    plain.add_note("In the worker:\n" + "".join(traceback.format_exception(error)))
    return plain


def _send(end: socket.socket, value: Any) -> None:
    # With protocol 5, an array's bytes go from its own memory straight into the socket.
    with end.makefile("wb") as file:
        pickle.dump(value, file, protocol=5)


def _receive(end: socket.socket) -> Any:
    with end.makefile("rb") as file:
        return pickle.load(file)
