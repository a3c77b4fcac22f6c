"""Memory for batches, used again once nothing refers to it.

A fresh array of many megabytes costs a page fault and a clearing for every page, which is more
than filling it costs.
"""

import math
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array

_MOST_SPARE = 3
_MOST_TRACKED = 16
# JAX takes an array without copying it if it is aligned to this.
_ALIGNMENT = 64


class Recycler:
    """Hands out arrays with any contents. Threads can share it.

    A block comes back when the last view of its array is gone. NumPy's views, JAX's transfers and
    torch's tensors all hold a reference for as long as they need the bytes.

    Args:
        sizes: For each name, the most bytes that a whole batch needs, so that buckets share blocks.
    """

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._lent: dict[str, deque[tuple[weakref.ref[Array], Array]]] = {
            name: deque(maxlen=_MOST_TRACKED) for name in sizes
        }
        self._lock = threading.Lock()

    def __call__(
        self, share: float, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Array:
        """An array for the `share` of a batch's rows that this host holds."""
        count = math.prod(shape)
        with self._lock:
            lent = self._lent[name]
            free = [place for place, (root, _) in enumerate(lent) if root() is None]
            block = lent[free[-1]][1] if free else np.empty(0, np.uint8)
            # Take the newest, keep a few spare, and let go of the rest.
            for place in reversed(free[: -1 - _MOST_SPARE] + free[-1:]):
                del lent[place]
        if len(block) < count * dtype.itemsize + _ALIGNMENT:
            block = np.empty(math.ceil(self._sizes[name] * share) + _ALIGNMENT, np.uint8)
        # Through a memory view, so that NumPy makes this array the base of all views, not `block`.
        root = np.frombuffer(block.data, dtype, count, -block.ctypes.data % _ALIGNMENT)
        # No callback: Python drops a Ctrl-C that arrives during one.
        with self._lock:
            lent.append((weakref.ref(root), block))
        return root.reshape(shape)
