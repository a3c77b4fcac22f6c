"""Memory for batches, used again once nothing refers to it.

A fresh array of many megabytes costs a page fault and a clearing for every page, which is more
than filling it costs.
"""

import math
import weakref
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxtts_data.audio import Array

_MOST_SPARE = 4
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
        self._spare: dict[str, deque[Array]] = {name: deque(maxlen=_MOST_SPARE) for name in sizes}

    def __call__(
        self, share: float, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Array:
        """An array for the `share` of a batch's rows that this host holds."""
        count = math.prod(shape)
        try:
            block = self._spare[name].pop()
        except IndexError:
            block = np.empty(0, np.uint8)
        if len(block) < count * dtype.itemsize + _ALIGNMENT:
            block = np.empty(math.ceil(self._sizes[name] * share) + _ALIGNMENT, np.uint8)
        # Through a memory view, so that NumPy makes this array the base of all views, not `block`.
        root = np.frombuffer(block.data, dtype, count, -block.ctypes.data % _ALIGNMENT)
        weakref.finalize(root, self._spare[name].append, block).atexit = False
        return root.reshape(shape)
