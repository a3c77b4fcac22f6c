"""Worker processes on this machine, for the loaders, for jobs, and inside a Dask worker.

No library's pool will do. Those of multiprocessing, Grain and torch import the caller's script
again, or fork a parent that may hold JAX's threads. The last two also send arrays through shared
memory, of which Docker gives 64 MB. loky returns batches a fifth as fast as these sockets, and its
workers outlive a parent that was killed. And in all of them, the death of one worker fails the work
of the others, without saying whose it was.
"""

import contextlib
import functools
import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from jaxtts_data.base.errors import Error

_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"
_JOB_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # Or glibc returns each clip's buffers to the system, and the next clip faults them in again.
    # The same goes for the 16 MiB that ArrayRecord's writer takes for each shard.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(96 << 20),
}
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_HUNG_UP = (EOFError, OSError, pickle.UnpicklingError)

Message = tuple[bytes, list[Any]]
"""A pickle, and the memory of its arrays, which goes into a socket without being copied first."""


class WorkerDiedError(Error, RuntimeError):
    """A worker process ended while it was needed.

    Attributes:
        cause: Its signal or exit status, and for a job's worker the last that it printed.
        crash: The signal's name if the process faulted, and "" if it was killed.
    """

    cause = crash = ""


class Workers:
    """Calling it runs `function(argument)` in a worker, and waits for the result or the error.

    To keep every worker busy, call it from `processes * threads` threads at once. A worker is a
    fresh interpreter that starts when it is needed, gets `function` once, and imports only what
    that needs. The workers end at `close`, when this object is dropped, and when this process
    ends, even if it is killed.

    Args:
        for_job: Hold each worker's libraries to one core, and show what it prints only if it dies,
            since decoders chatter.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        processes: int,
        threads: int = 1,
        *,
        for_job: bool = False,
    ) -> None:
        self._function, self._threads, self._for_job = pack(function), threads, for_job
        self._room = threading.Semaphore(processes * threads)
        self._lock = threading.Lock()
        self._started: list[_Process] = []
        self._idle: list[tuple[_Process, int]] = []
        self._stop = weakref.finalize(self, _stop_all, self._started)

    def __call__(self, argument: Any) -> Any:
        request = pack(argument)
        with self._room:
            process, thread = self._free_thread()
            reply = process.ask(thread, request)
            self._idle.append((process, thread))
        return result_of(reply)

    def close(self) -> None:
        """Kills the workers. Calls that are under way, and later ones, raise `WorkerDiedError`."""
        with self._lock:
            self._stop()

    def _free_thread(self) -> tuple["_Process", int]:
        with self._lock:
            if not self._stop.alive:
                raise WorkerDiedError("The workers were shut down.")
            if self._idle:
                return self._idle.pop()
            process = _Process(self._threads, self._for_job)
            self._started.append(process)
            self._idle.extend((process, thread) for thread in range(1, self._threads))
        process.give(self._function)
        return process, 0


def _stop_all(processes: list["_Process"]) -> None:
    for process in processes:
        process.stop()


class _Process:
    """The parent's handle on one worker, with a socket to each of that worker's threads."""

    def __init__(self, threads: int, for_job: bool) -> None:
        self._log = tempfile.TemporaryFile() if for_job else None  # noqa: SIM115
        self._lifeline, their_lifeline = socket.socketpair()
        self._sockets, theirs = zip(*(socket.socketpair() for _ in range(threads)), strict=True)
        descriptors = [end.fileno() for end in (their_lifeline, *theirs)]
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, " ".join(map(str, descriptors)), *map(str, sys.path)],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=descriptors,
            env={**(_JOB_ENVIRONMENT if for_job else {}), **os.environ},
            process_group=0,  # Ctrl-C is for the parent, which then ends the workers.
        )
        for end in (their_lifeline, *theirs):
            end.close()

    def give(self, function: Message) -> None:
        with contextlib.suppress(OSError):  # If it has died, `ask` says how.
            _send(self._lifeline, function)

    def ask(self, thread: int, request: Message) -> Message:
        try:
            _send(self._sockets[thread], request)
            return _receive(self._sockets[thread])
        except _HUNG_UP:
            raise self._death() from None

    def stop(self) -> None:
        """Kills it, with any decoder that it has started."""
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        for end in (self._lifeline, *self._sockets, self._log):
            if end:
                end.close()

    def _death(self) -> WorkerDiedError:
        status = self._process.wait()
        cause = str(signal.strsignal(-status)) if status < 0 else f"exit status {status}"
        if last_words := self._last_words():
            cause = f"{cause}: {last_words}"
        self.stop()
        advice = "Anything that it printed is above. Try loading without workers."
        if status == -signal.SIGKILL:
            advice = "If memory ran out, use fewer workers or smaller batches."
        error = WorkerDiedError(f"A worker process terminated unexpectedly ({cause}). {advice}")
        error.cause = cause
        error.crash = signal.Signals(-status).name if -status in _CRASHES else ""
        return error

    def _last_words(self) -> str:
        if not self._log or self._log.closed:
            return ""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 500))
        return self._log.read().decode(errors="replace").strip()


def serve(descriptors: str) -> None:
    """A worker's whole life: a thread answers each socket, until the parent closes or dies."""
    lifeline, first, *others = (socket.socket(fileno=int(n)) for n in descriptors.split())
    for end in (lifeline, first, *others):
        end.set_inheritable(False)
    with _exiting_after():
        # It is unpickled at the first call, so that an error in doing so is that call's reply.
        function = functools.cache(functools.partial(unpack, _receive(lifeline)))
        unpickling = threading.Lock()

        def call(request: Message) -> Any:
            with unpickling:
                work = function()
            return work(unpack(request))

        def answer(end: socket.socket) -> None:
            with _exiting_after():
                while True:
                    _send(end, reply_of(call, _receive(end)))

        threading.Thread(target=_die_with_parent, args=(lifeline,)).start()
        for end in others:
            threading.Thread(target=answer, args=(end,)).start()
        answer(first)  # In the main thread, where the work may handle signals.


def _die_with_parent(lifeline: socket.socket) -> None:
    with _exiting_after():
        _receive(lifeline)


@contextlib.contextmanager
def _exiting_after() -> Iterator[None]:
    """Ends the whole worker when the block ends, so that no parent waits on a thread that died."""
    try:
        yield
    except _HUNG_UP:
        os.killpg(os.getpid(), signal.SIGKILL)
    except BaseException:  # noqa: BLE001 (such as a SystemExit from the work)
        traceback.print_exc()
    finally:
        os._exit(1)


def pack(value: Any) -> Message:
    # Plain pickle refuses lambdas, and names what a script or a notebook defines without its code.
    buffers: list[Any] = []
    return cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append), buffers


def unpack(message: Message) -> Any:
    return pickle.loads(message[0], buffers=message[1])


def reply_of(function: Callable[[Any], Any], argument: Any) -> Message:
    """The result of a call, or its error, for `result_of` in another process."""
    try:
        return pack((True, function(argument)))
    except Exception as error:  # noqa: BLE001 (`result_of` raises it)
        trace = "".join(traceback.format_exception(error))
        error.add_note(f"In a worker process:\n{trace}")
        try:
            unpack(reply := pack((False, error)))
        except Exception:  # noqa: BLE001 (an exception's own class decides how pickling fails)
            reply = pack((False, Error(trace)))
        return reply


def result_of(reply: Message) -> Any:
    succeeded, result = unpack(reply)
    if not succeeded:
        raise result
    return result


def _send(end: socket.socket, message: Message) -> None:
    with end.makefile("wb") as file:
        pickle.dump(message, file, protocol=5)


def _receive(end: socket.socket) -> Message:
    with end.makefile("rb") as file:
        message: Message = pickle.load(file)
    return message


def available_cores() -> int:
    """The cores that this process may run on, or fewer if a container's quota allows less."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):  # No such file, or a quota of "max".
        return cores
    return min(cores, math.ceil(quota / period))
