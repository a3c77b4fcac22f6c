"""Counter-based randomness: every draw is a hash of a key and a position.

It is exact integer arithmetic, so it gives the same numbers on every machine and NumPy release.
Changing anything here changes users' streams, and needs a new `PLAN_VERSION`.
"""

import functools
import math
import operator
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from jaxtts_data.base.digest import digest64

_Bits = TypeVar("_Bits", int, npt.NDArray[Any])
_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15


def mix(x: _Bits) -> _Bits:
    """SplitMix64's finaliser: a bijection on 64 bits. Takes an int or a uint64 array."""
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _MASK
    mixed: _Bits = x ^ (x >> 31)
    return mixed


def at(key: int, counter: _Bits) -> _Bits:
    """The 64 random bits at one position of a key's stream. They can serve as a key in turn."""
    state: _Bits = (key + (counter + 1) * _GOLDEN) & _MASK
    return mix(state)


def derive(seed: int, purpose: str) -> int:
    """A key for one use of a seed. Different seeds and purposes give unrelated keys."""
    return _derive(operator.index(seed), purpose)


_derive = functools.lru_cache(maxsize=256)(digest64)


def permute(key: int, size: int, position: int) -> int:
    """The element at `position` in the key's permutation of `range(size)`, in constant time.

    A Feistel network permutes a rectangle that is barely larger than `size`, and is applied again
    to the few results that fall outside.
    """
    position = _feistel(key, size, position)
    while position >= size:
        position = _feistel(key, size, position)
    return position


def permute_span(key: int, size: int, start: int, stop: int) -> npt.NDArray[Any]:
    """`permute` for each position from `start` up to `stop`."""
    elements = _feistel(key, size, np.arange(start, stop, dtype=np.uint64))
    for place in np.flatnonzero(elements >= size).tolist():
        elements[place] = permute(key, size, start + place)
    return elements.astype(np.int64)


def _feistel(key: int, size: int, position: _Bits) -> _Bits:
    height = math.isqrt(size - 1) + 1
    width = -(-size // height)
    row, column = position // width, position % width
    # With a few bits on each side, the network needs more rounds to reach every order.
    for round_ in (0, 2) if size > 256 else (0, 2, 4, 6):
        row = (row + at(key, column * 8 + round_) % height) % height
        column = (column + at(key, row * 8 + round_ + 1) % width) % width
    moved: _Bits = row * width + column
    return moved


class Random:
    """One row's random stream, with the part of NumPy's `Generator` that transforms use."""

    __slots__ = ("_count", "_key")

    def __init__(self, key: int) -> None:
        self._key = key
        self._count = 0

    def _bits(self) -> int:
        self._count += 1
        return at(self._key, self._count)

    def integers(self, low: int, high: int | None = None, *, endpoint: bool = False) -> int:
        """A uniform integer from `low` up to `high`, or from 0 up to `low`."""
        low, high = (0, int(low)) if high is None else (int(low), int(high))
        span = high - low + endpoint
        if span <= 0:
            raise ValueError(f"There is no integer from {low} up to {high}.")
        return low + (self._bits() * span >> 64)

    def random(self) -> float:
        """A uniform float in [0, 1)."""
        return (self._bits() >> 11) / 2**53

    def standard_normal(self, size: int | tuple[int, ...], dtype: Any = np.float64) -> Any:
        return self.generator().standard_normal(size, dtype)

    def generator(self) -> np.random.Generator:
        """A seeded NumPy generator, for any other draw. NumPy releases may change its results."""
        return np.random.Generator(np.random.PCG64(self._bits()))
