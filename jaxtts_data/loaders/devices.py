"""Keeping a mesh's devices fed, and its hosts in step."""

import json
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxtts_data.base.errors import OptionError
from jaxtts_data.batches.fingerprint import differences
from jaxtts_data.batches.maker import Batch
from jaxtts_data.loaders.arrangement import Arrangement

# Taking a batch starts the placing of another, which holds the GIL just when the training loop
# wants it to start its step. On two busy cores, `step(next(stream))` with 16 rows of XTTS took
# about 6 ms to return without this pause, and under 1 ms with it.
_PAUSE_SECONDS = 0.002


def placing(
    loaded: Iterator[Batch], arrangement: Arrangement
) -> Callable[[int], dict[str, jax.Array]]:
    """A function that places the next batch, for one thread to call at each step."""
    idle_since = math.inf

    def place_next(step: int) -> dict[str, jax.Array]:
        nonlocal idle_since
        if time.monotonic() - idle_since > _PAUSE_SECONDS:  # Then the loader is ahead.
            time.sleep(_PAUSE_SECONDS)
        batch = next(loaded)
        with jax.profiler.TraceAnnotation("jaxtts_data.place", step=step):
            placed = arrangement.place(batch)
        idle_since = time.monotonic()
        return placed

    return place_next


def check_hosts_agree(parts: Mapping[str, str], devices: Collection[Any]) -> None:
    """Raises on every host of these devices if their `parts` differ. They must all call it.

    JAX does not notice hosts that pass different shapes: results are wrong, or the run hangs.
    """
    ordered = sorted(devices, key=lambda device: (device.process_index, -device.id))
    one_a_host = {device.process_index: device for device in ordered}
    if len(one_a_host) < 2:
        return
    mesh, message = Mesh([*one_a_host.values()], "hosts"), json.dumps(dict(parts)).encode()
    longest = int(_gathered(np.array([len(message)], np.int32), mesh).max())
    gathered = _gathered(np.frombuffer(message.ljust(longest), np.uint8), mesh)
    (first, theirs), *others = zip(
        one_a_host, (json.loads(bytes(r)) for r in gathered), strict=True
    )
    found = [
        f"host {host} differs from host {first} in {changes}"
        for host, other in others
        if (changes := differences(theirs, other))
    ]
    if found:
        more = f"; and {len(found) - 3} more differ" if len(found) > 3 else ""
        raise OptionError(
            f"The hosts would load different batches: {'; '.join(found[:3])}{more}. "
            "Give every host the same corpus, options and checkpoint."
        )


def _gathered(row: np.ndarray, mesh: Mesh) -> np.ndarray:
    """Every host's row. JAX's own `process_allgather` would wait for hosts outside the mesh."""
    apart, everywhere = (NamedSharding(mesh, PartitionSpec(axis)) for axis in ("hosts", None))
    with jax.transfer_guard("allow"), jax.set_mesh(mesh):
        rows = jax.make_array_from_callback((mesh.size, len(row)), apart, lambda _: row[None])
        return np.asarray(jax.jit(lambda x: x, out_shardings=everywhere)(rows).addressable_data(0))
