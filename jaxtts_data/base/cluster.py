"""The workers of a Dask cluster, as a place for a job's tasks.

A Dask worker hands each task on to `Workers`. So a decoder that crashes costs one record here too,
and a worker's threads do not share an interpreter.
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
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cloudpickle

from jaxtts_data.base.errors import CorpusError, OptionError, import_extra
from jaxtts_data.base.workers import Workers, reply_of, result_of

_PURPOSE = "Working on a cluster"
_POLL_SECONDS = 0.5
# Dask's threads decide how many tasks run at once, and processes start only when needed.
_MOST_PROCESSES = 1024
_IDLE_SECONDS = 60


class _Pending(NamedTuple):
    done: Callable[[], bool]
    result: Callable[[], Any]


class Cluster:
    """Runs `function` on each argument that is submitted.

    Dask's timeout for connecting is also how long the cluster may be without workers.
    """

    def __init__(self, function: Callable[[Any], Any], address: str) -> None:
        self._distributed = import_extra("distributed", extra="dask", purpose=_PURPOSE)
        dask = import_extra("dask", extra="dask", purpose=_PURPOSE)
        timeout = dask.config.get("distributed.comm.timeouts.connect")
        self._patience = float(dask.utils.parse_timedelta(timeout))
        self._address, self._run = address, uuid.uuid4().hex
        self._function, self._numbers = cloudpickle.dumps(function), itertools.count()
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

    def submit(self, argument: Any) -> _Pending:
        call, number = (self._function, cloudpickle.dumps(argument)), next(self._numbers)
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
        return result_of(pickle.loads(reply))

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


# What follows runs in a Dask worker, which keeps processes for each run that it has met.
_pools = weakref.WeakValueDictionary[str, Workers]()
_pools_lock = threading.Lock()


class _Sealed:
    """A pickle that the Dask worker passes on unopened, so that it imports nothing for it."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._pickled,)


def _run_here(run: str, version: str, call: tuple[bytes, bytes]) -> bytes | str:
    if version != _version():
        return (
            f"A Dask worker on {socket.gethostname()} has jaxtts_data {_version()}, and this "
            f"machine has {version}. Install the same release on every worker."
        )
    function, argument = map(_Sealed, call)
    with _pool(run, function) as pool:
        return pickle.dumps(reply_of(pool, argument), protocol=5)


def _end_here(run: str) -> bytes:
    # The closed pool stays listed for a while, so that a task that arrives late is refused.
    with _pool(run, None) as pool:
        pool.close()
    return b""


@contextlib.contextmanager
def _pool(run: str, function: Any) -> Iterator[Workers]:
    """A run's processes. They are dropped once they have been idle: its client may be dead."""
    with _pools_lock:
        pool = _pools.get(run) or Workers(function, _MOST_PROCESSES, for_job=True)
        _pools[run] = pool
    try:
        yield pool
    finally:
        holder = threading.Timer(_IDLE_SECONDS, lambda: pool)
        holder.daemon = True
        holder.start()
