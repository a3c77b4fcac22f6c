"""The one rule by which a request to any `Service` is tried again."""

import math
import os
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar, cast

from jaxtts_data.base.errors import CorpusError, MissingExtraError, OptionError
from jaxtts_data.base.wording import log
from jaxtts_data.storage import service
from jaxtts_data.storage.service import (
    CredentialsError,
    NoCredentialsError,
    PassingError,
    Service,
)
from jaxtts_data.storage.stopwatch import this_thread

_T = TypeVar("_T")
_S = TypeVar("_S", bound=Service)

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 8.0
_QUIET_SECONDS = 5


class _Clients:
    """`served` holds the keys of those that have got a request through."""

    def __init__(self) -> None:
        self.served: set[object] = set()
        self.forget_all()

    def forget_all(self) -> None:
        self._lock = threading.Lock()
        self._made: dict[object, Service] = {}

    def get(self, key: tuple[type[_S], str, object], refused: _S | None) -> _S:
        """Of the threads whose client was `refused`, the first makes a new one for them all."""
        kind, bucket, _ = key
        with self._lock:
            if self._made.get(key, refused) is refused:
                self._made[key] = kind(bucket)
            return cast(_S, self._made[key])


_clients = _Clients()
os.register_at_fork(after_in_child=_clients.forget_all)  # It must not share our connections.


def with_retries(kind: type[_S], bucket: str, what: str, action: Callable[[_S], _T]) -> _T:
    """Returns `action(client)`, once it gets through. `what` is the object, for messages.

    It gives up after so many seconds of waiting. Time in which data moves is not waiting.

    Raises:
        FileNotFoundError: if there is no such object or bucket.
        CorpusError: for any other failure of the service. It is never a `DamageError`.
    """
    patience, key = _patience(kind), (kind, bucket, kind.settings())
    waited, pause, tries, warned = 0.0, _FIRST_PAUSE_SECONDS, 0, False
    client = refused = None
    while True:
        tries += 1
        this_thread.stopwatch.restart()
        try:
            client = _clients.get(key, refused)
            result = action(client)
        except PassingError as error:
            fault: Exception = error
        except (MissingExtraError, OptionError):
            raise  # `explain` needs the library, which these may keep from loading.
        except Exception as error:
            if (explained := kind.explain(error, what)) is None:
                raise
            fault = explained
        else:
            _clients.served.add(key)
            return result
        waited += this_thread.stopwatch.waited(service.SILENCE_SECONDS)
        if isinstance(fault, NoCredentialsError):
            # If there were some before, then their source is down.
            limit = patience if key in _clients.served else min(patience, fault.patience)
            if waited >= limit and tries > 1:
                raise fault
            refused = client  # A new client looks for credentials again.
        elif isinstance(fault, CredentialsError) and client and not refused:
            refused = client
            continue
        elif not isinstance(fault, PassingError):
            raise fault
        elif waited >= patience and tries > 1:
            raise CorpusError(
                f"{kind.title} failed {tries} times in a row for {what} ({fault}). Check the "
                "network, or wait longer by raising JAXTTS_RETRY_SECONDS."
            )
        if not warned and waited > _QUIET_SECONDS:
            warned = True
            log.warning("Still trying %s, for up to %g s in all: %s", what, patience, fault)
        time.sleep(seconds := pause * random.SystemRandom().uniform(0.5, 1))
        waited, pause = waited + seconds, min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _patience(kind: type[Service]) -> float:
    text = os.environ.get("JAXTTS_RETRY_SECONDS") or str(kind.retry_seconds)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise OptionError(f"JAXTTS_RETRY_SECONDS must be a number of seconds, not {text!r}.")
    return seconds
