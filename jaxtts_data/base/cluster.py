"""The workers of a Dask cluster, as a `Pool`.

A Dask worker hands each task to a process of `Workers`. So a decoder that crashes costs one record
here too, and a worker's threads do not share an interpreter.
"""

import contextlib
import functools
import importlib.metadata
import itertools
import pickle
import socket
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jaxtts_data.base.errors import CorpusError, OptionError, import_extra
from jaxtts_data.base.workers import Pending, Workers, pickled_failure

_PURPOSE = "Working on a cluster"
_POLL_SECONDS = 0.5
# Dask's threads decide how many tasks run at once, and processes start only when needed.
_MOST_PROCESSES = 1024
# In a Dask worker: each job's processes.
_pools: dict[str, Workers] = {}
_running: Counter[str] = Counter()
_latest: dict[str, object] = {}
_pools_lock = threading.Lock()
_IDLE_SECONDS = 60


class Cluster:
    """Dask's timeout for connecting is also how long the cluster may be without workers."""

    def __init__(self, address: str) -> None:
        self._distributed = import_extra("distributed", extra="dask", purpose=_PURPOSE)
        dask = import_extra("dask", extra="dask", purpose=_PURPOSE)
        timeout = dask.config.get("distributed.comm.timeouts.connect")
        self._patience = float(dask.utils.parse_timedelta(timeout))
        self._address, self._run = address, uuid.uuid4().hex
        self._numbers = itertools.count()
        try:
            self._client = self._distributed.Client(address, set_as_default=False)
        except ValueError as error:
            raise OptionError(
                f"--scheduler {address} is not an address ({error}). Write tcp://HOST:PORT."
            ) from None
        except OSError:
            raise CorpusError(
                f"No Dask scheduler answered at {address} within {self._patience:g} s. "
                "Check the address, or start one with: dask scheduler"
            ) from None
        try:
            self.size = self._wait_for_workers()
        except BaseException:
            self._client.close()
            raise

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Pending:
        call, number = pickle.dumps((function, arguments)), next(self._numbers)
        request = pickle.dumps((_run_here, (self._run, _version(), call)))
        with self._reaching():
            # Results are taken in order, so the earlier tasks go first.
            key = f"jaxtts-{number}-{self._run}"
            future = self._client.submit(_entry(), request, key=key, priority=-number)
        return _Pending(future.done, functools.partial(self._result, future))

    def close(self) -> None:
        try:
            with contextlib.suppress(CorpusError), self._reaching():  # Then there is none to end.
                request = pickle.dumps((_end_here, (self._run,)))
                self._client.run(_entry(), request, on_error="ignore")
        finally:
            self._client.close()

    def _result(self, future: Any) -> Any:
        with self._reaching():
            while True:
                try:
                    reply = future.result(timeout=_POLL_SECONDS)
                    break
                except TimeoutError:
                    self._wait_for_workers()
                except self._distributed.KilledWorker as error:
                    raise CorpusError(
                        f"Several Dask workers died on the same shard, the last at "
                        f"{error.last_worker.address}. See their logs, and allow 1 GB a thread. "
                        "The same command carries on from here."
                    ) from None
        if isinstance(reply, str):
            raise CorpusError(reply)
        succeeded, result = pickle.loads(reply)
        if not succeeded:
            raise result
        return result

    def _wait_for_workers(self) -> int:
        deadline = time.monotonic() + self._patience
        with self._reaching():
            while not (threads := sum(self._client.nthreads().values())):
                if time.monotonic() > deadline:
                    raise CorpusError(
                        f"The Dask scheduler at {self._address} has had no workers for "
                        f"{self._patience:g} s. Start some with `dask worker {self._address}`, and "
                        "run the same command again: finished shards are kept."
                    )
                time.sleep(_POLL_SECONDS / 5)
        return int(threads)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        dask = self._distributed.client
        lost = CorpusError(
            f"The Dask scheduler at {self._address} was lost. Start it again, and run the same "
            "command: finished shards are kept."
        )
        if self._client.status != "running":
            raise lost
        try:
            yield
        except (OSError, dask.CancelledError, dask.ClosedClientError) as error:
            raise lost from error


class _Pending(NamedTuple):
    done: Callable[[], bool]
    result: Callable[[], Any]


def _entry() -> Callable[[bytes], bytes | str]:
    """A function that is sent as code, so that it runs where this package is not installed."""

    def enter(request: bytes) -> bytes | str:
        try:
            function, args = pickle.loads(request)
        except (ImportError, AttributeError) as error:
            return (
                f"A Dask worker on {socket.gethostname()} cannot import jaxtts_data ({error}). "
                "Install the same release on every worker, and start them again."
            )
        reply: bytes | str = function(*args)
        return reply

    return enter


@functools.cache
def _version() -> str:
    return importlib.metadata.version("jaxtts-data")


def _run_here(run: str, version: str, call: bytes) -> bytes | str:
    if version != _version():
        return (
            f"A Dask worker on {socket.gethostname()} has jaxtts_data {_version()}, and this "
            f"machine has {version}. Install the same release on every worker."
        )
    try:
        with _pool(run) as pool:
            return pickle.dumps((True, pool.call(call)))
    except Exception as error:  # noqa: BLE001 (it is raised again in the client)
        return pickled_failure(error)


@contextlib.contextmanager
def _pool(run: str) -> Iterator[Workers]:
    """A job's processes. They end when they have been idle, since its client may be dead."""
    task = object()
    with _pools_lock:
        pool = _pools.setdefault(run, Workers(_MOST_PROCESSES))
        _running[run] += 1
        _latest[run] = task

    def end_if_idle() -> None:
        with _pools_lock:
            if _latest.get(run) is task and not _running[run]:
                del _latest[run], _running[run]
                _pools.pop(run).close()

    try:
        yield pool
    finally:
        with _pools_lock:
            _running[run] -= 1
            _latest[run] = task
        timer = threading.Timer(_IDLE_SECONDS, end_if_idle)
        timer.daemon = True
        timer.start()


def _end_here(run: str) -> bytes:
    # The pool stays listed for a while, so that a task that arrives late is refused.
    with _pool(run) as pool:
        pool.close()
    return b""
