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
# The arrays for so many positions stay in the processor's cache.
_PIECE = 8192

GOLDEN = 0x9E3779B97F4A7C15
"""The golden ratio's fraction of 2**64. Its multiples spread evenly between 0 and 2**64."""


def mix(x: _Bits) -> _Bits:
    """SplitMix64's finaliser: a bijection on 64 bits. Takes an int or a uint64 array."""
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _MASK
    mixed: _Bits = x ^ (x >> 31)
    return mixed


def at(key: int | _Bits, counter: _Bits) -> _Bits:
    """The 64 random bits at one position of a key's stream. They can serve as a key in turn."""
    state: _Bits = (key + (counter + 1) * GOLDEN) & _MASK
    return mix(state)


def derive(seed: int, purpose: str) -> int:
    """A key for one use of a seed. Different seeds and purposes give unrelated keys."""
    return _derive(operator.index(seed), purpose)


_derive = functools.lru_cache(maxsize=256)(digest64)


def golden_below(start: int, count: int, limits: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """For each uint64 limit, how many of `start + n * GOLDEN` lie below it, for n up to `count`.

    The sums wrap around at 2**64. Each run of them is the first run moved on, so one sorted run
    serves for all, and the work goes with the square root of `count`.
    """
    below, done = np.zeros(len(limits), np.int64), 0
    while done < count:
        length = min(count - done, math.isqrt(count * max(len(limits), 1000)))
        run = np.sort(np.arange(length, dtype=np.uint64) * np.uint64(GOLDEN))
        while done + length <= count:
            zero = np.uint64(-(start + done * GOLDEN) & _MASK)
            ends = limits + zero
            below += run.searchsorted(ends) - run.searchsorted(zero) + length * (ends < zero)
            done += length
    return below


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


def permute_each(
    keys: npt.NDArray[Any], size: int, positions: npt.NDArray[Any]
) -> npt.NDArray[Any]:
    """`permute` for each pair of a key and a position, both uint64."""
    if len(keys) > _PIECE:
        pieces = (slice(start, start + _PIECE) for start in range(0, len(keys), _PIECE))
        return np.concatenate([permute_each(keys[n], size, positions[n]) for n in pieces])
    elements = _feistel(keys, size, positions)
    while len(outside := np.flatnonzero(elements >= size)):
        elements[outside] = _feistel(keys[outside], size, elements[outside])
    return elements


def shuffled(key: int, values: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """The values in the order of the key's permutation."""
    if not len(values):
        return values
    places = np.arange(len(values), dtype=np.uint64)
    return values[permute_each(np.full_like(places, key), len(values), places).astype(np.int64)]


def _feistel(key: int | _Bits, size: int, position: _Bits) -> _Bits:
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

    def __init__(self, key: int, count: int = 0) -> None:
        self._key = key
        self._count = count

    def bits(self) -> int:
        """The next 64 random bits."""
        self._count += 1
        return at(self._key, self._count)

    def integers(self, low: int, high: int | None = None, *, endpoint: bool = False) -> int:
        """A uniform integer from `low` up to `high`, or from 0 up to `low`."""
        low, high = (0, int(low)) if high is None else (int(low), int(high))
        span = high - low + endpoint
        if span <= 0:
            raise ValueError(f"There is no integer from {low} up to {high}.")
        return low + (self.bits() * span >> 64)

    def random(self) -> float:
        """A uniform float in [0, 1)."""
        return (self.bits() >> 11) / 2**53

    def standard_normal(self, size: int | tuple[int, ...], dtype: Any = np.float64) -> Any:
        return self.generator().standard_normal(size, dtype)

    def generator(self) -> np.random.Generator:
        """A seeded NumPy generator, for any other draw. NumPy releases may change its results."""
        return np.random.Generator(np.random.PCG64(self.bits()))


class Randoms:
    """The random streams of all of a batch's rows. Each row gets what its `Random` would give."""

    def __init__(self, keys: npt.NDArray[Any]) -> None:
        self._keys, self._counts = keys, np.zeros(len(keys), np.uint64)
        self._each: list[Random] | None = None

    @staticmethod
    def of(streams: list[Random]) -> "Randoms":
        """Streams that go on from where these are."""
        together = Randoms(np.zeros(len(streams), np.uint64))
        together._each = streams
        return together

    def each(self) -> list[Random]:
        """The rows' streams one by one, from where they are, for draws of any other kind."""
        if self._each is None:
            self._each = list(map(Random, self._keys.tolist(), self._counts.tolist()))
        return self._each

    def integers(
        self, low: Any, high: Any = None, *, endpoint: bool = False, where: Any = True
    ) -> npt.NDArray[Any]:
        """For each row a uniform integer from `low` up to `high`, or from 0 up to `low`.

        Args:
            low, high: A number, or one for each row.
            where: The rows that draw. The others get `low`, and their streams do not move on.
        """
        low, high = (0, low) if high is None else (low, high)
        spans = np.ones(len(self._keys), np.int64)
        np.subtract(np.add(high, endpoint), low, out=spans, where=where)
        widths = spans.tolist()
        if min(widths) <= 0:
            raise ValueError("A row has no integer to draw: its range is empty.")
        # The products need 128 bits, which NumPy's integers do not have.
        drawn = [bits * width >> 64 for bits, width in zip(self._bits(where), widths, strict=True)]
        return np.asarray(np.add(drawn, low))

    def random(self) -> npt.NDArray[Any]:
        """For each row a uniform float in [0, 1)."""
        return np.array([(bits >> 11) / 2**53 for bits in self._bits(True)])

    def _bits(self, where: Any) -> list[int]:
        if self._each is not None:
            drawing = np.broadcast_to(where, len(self._each))
            return [row.bits() if on else 0 for row, on in zip(self._each, drawing, strict=True)]
        self._counts += where
        bits: list[int] = at(self._keys, self._counts).tolist()
        return bits
