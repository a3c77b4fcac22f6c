"""From one host's rows to global arrays on a mesh."""

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxtts_data.base.errors import OptionError
from jaxtts_data.batches.batches import Batches, stream_of
from jaxtts_data.batches.fingerprint import differences
from jaxtts_data.batches.hosts import HostRows, by_rows
from jaxtts_data.batches.maker import Batch

_MESSAGE_BYTES = 4096
# Taking a batch starts the placing of another, which holds the GIL just when the training loop
# wants it to start its step. On two busy cores, `step(next(stream))` with 16 rows of XTTS took
# about 6 ms to return without this pause, and under 1 ms with it.
_PAUSE_SECONDS = 0.002


def for_mesh(batches: Batches, sharding: jax.sharding.NamedSharding) -> Batches:
    """The rows of `batches` that this host's devices hold."""
    if stream_of(batches).host != HostRows():
        raise OptionError("With sharding=, pass the whole Batches: each host takes its own rows.")
    return batches.shard_like(sharding)


class Placer:
    """Puts the rows that `Batches.shard_like(sharding)` gives on this process's devices."""

    def __init__(self, sharding: jax.sharding.NamedSharding) -> None:
        self._host_rows = HostRows.like(sharding)
        self._sharding = by_rows(sharding)

    def taking_from(self, loaded: Iterator[Batch]) -> Callable[[int], dict[str, jax.Array]]:
        """A function that places the next batch, for one thread to call at each step."""
        idle_since = math.inf

        def place_next(_step: int) -> dict[str, jax.Array]:
            nonlocal idle_since
            if time.monotonic() - idle_since > _PAUSE_SECONDS:  # Then the loader is ahead.
                time.sleep(_PAUSE_SECONDS)
            placed = {key: self._place(leaf) for key, leaf in next(loaded).items()}
            idle_since = time.monotonic()
            return placed

        return place_next

    def _place(self, leaf: np.ndarray) -> jax.Array:
        # The whole batch is cut into equal blocks of rows, and `leaf` holds this host's in order.
        blocks = self._host_rows.blocks
        size = len(leaf) // len(blocks)

        def rows(index: tuple[slice, ...] | None) -> np.ndarray:
            start = blocks.index((index[0].start or 0) // size if index else 0) * size
            return leaf[start : start + size]

        shape = (size * self._host_rows.count, *leaf.shape[1:])
        return jax.make_array_from_callback(shape, self._sharding, rows)


def check_hosts_agree(parts: Mapping[str, str]) -> None:
    """Raises on every host if the hosts' `parts` are not all equal. All hosts must call it.

    JAX does not notice hosts that pass different shapes: results are wrong, or the run hangs.
    """
    if jax.process_count() == 1:
        return
    message = json.dumps(dict(parts)).encode().ljust(_MESSAGE_BYTES)
    gathered = multihost_utils.process_allgather(np.frombuffer(message, np.uint8))
    first, *others = (json.loads(np.asarray(row).tobytes()) for row in gathered)
    found = [
        f"host {host} differs from host 0 in {changes}"
        for host, other in enumerate(others, 1)
        if (changes := differences(first, other))
    ]
    if found:
        more = f"; and {len(found) - 3} more differ" if len(found) > 3 else ""
        raise OptionError(
            f"The hosts would load different batches: {'; '.join(found[:3])}{more}. "
            "Give every host the same corpus, options and checkpoint."
        )
