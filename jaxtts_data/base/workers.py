"""Worker processes on this machine.

`ProcessPoolExecutor` will not do. Its processes either import the caller's script again or are
forked from a parent that may hold JAX's threads; the death of one fails the work of all, without
saying whose it was; and they outlive a parent that was killed.
"""

import contextlib
import json
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import cloudpickle

from jaxtts_data.base.errors import CorpusError

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    f"from {__name__} import serve; serve()"
)
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # Or glibc returns each clip's buffers to the system, and the next clip faults them in again.
    # The same goes for the 16 MiB that ArrayRecord's writer takes for each shard.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(96 << 20),
}
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


class WorkerDiedError(CorpusError):
    """`crash` is the signal's name if the process faulted, and "" if it was killed."""

    crash = ""


class Pending(Protocol):
    def done(self) -> bool: ...

    def result(self) -> Any: ...


class Pool(Protocol):
    """Where calls are made. `size` is how many run at once, and `close` ends them all."""

    size: int

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Pending: ...

    def close(self) -> None: ...


class InProcess:
    """Makes each call at once, in the caller."""

    size = 1

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Pending:
        future: Future[Any] = Future()
        future.set_result(function(*arguments))
        return future

    def close(self) -> None:
        """Nothing is running."""


class Workers:
    """Up to `size` fresh interpreters, started when they are needed."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._threads = ThreadPoolExecutor(size, thread_name_prefix="jaxtts-job")
        self._idle: list[_Process] = []
        self._all: list[_Process] = []
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Pending:
        return self._threads.submit(self.call, pickle.dumps((function, arguments)))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._all:
                process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._all:
            process.close()

    def call(self, request: bytes) -> Any:
        """Makes a call that `submit` has pickled, in an idle process or a new one."""
        with self._lock:
            if self._closed:
                raise WorkerDiedError("The workers were shut down.")
            if not self._idle:
                self._all.append(_Process())
                self._idle.append(self._all[-1])
            process = self._idle.pop()
        succeeded, result = process.call(request)
        with self._lock:
            self._idle.append(process)
        if not succeeded:
            raise result
        return result


class _Process:
    def __init__(self) -> None:
        # Decoders chatter on standard error. It is shown only if the process dies.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, json.dumps([str(entry) for entry in sys.path])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**_ENVIRONMENT, **os.environ},
            process_group=0,  # Ctrl-C is for the parent, which then ends the workers.
        )

    def call(self, request: bytes) -> tuple[bool, Any]:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            reply = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise self._death() from None
        succeeded, result = pickle.loads(reply)
        return succeeded, result

    def kill(self) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self._log.close()
        with contextlib.suppress(BrokenPipeError), self._process:
            pass  # Leaving closes the pipes and waits.

    def _death(self) -> WorkerDiedError:
        status = self._process.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 500))
        said = self._log.read().decode(errors="replace").strip()
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        error = WorkerDiedError(f"{how}: {said}" if said else f"{how}")
        error.crash = signal.Signals(-status).name if -status in _CRASHES else ""
        self.close()
        return error


def serve() -> None:
    """A worker's whole life: answers calls until its parent closes the pipe, or dies."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                calls.put(pickle.load(requests))
        finally:
            os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        request = calls.get()
        try:
            function, arguments = pickle.loads(request)
            reply = pickle.dumps((True, function(*arguments)))
        except Exception as error:  # noqa: BLE001 (it is raised again in the parent)
            reply = pickled_failure(error)
        pickle.dump(reply, replies)
        replies.flush()


def pickled_failure(error: Exception) -> bytes:
    trace = "".join(traceback.format_exception(error))
    error.add_note(f"In a worker process:\n{trace}")
    try:
        reply: bytes = cloudpickle.dumps((False, error))
        pickle.loads(reply)
    except Exception:  # noqa: BLE001 (an exception's own class decides how pickling fails)
        reply = pickle.dumps((False, RuntimeError(trace)))
    return reply


def available_cores() -> int:
    """The cores that it may run on, or fewer if a container's quota allows less."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):  # No such file, or a quota of "max".
        return cores
    return min(cores, math.ceil(quota / period))
