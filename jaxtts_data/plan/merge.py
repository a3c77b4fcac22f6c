"""Streams that take turns, each at its rate. Any one turn is found without those before it."""

import bisect
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.plan.randomness import at


class _Phase(NamedTuple):
    """Each stream's turns before the phase, and the running total of their rates in it, from 0."""

    earlier: Sequence[int]
    bounds: Sequence[int]


class Merge:
    """It passes some fixed points, and from the last one on its rates are steady.

    Args:
        points: Each says how often every stream has come by then. None is below the one before.
        bounds: The running total of the steady rates, from 0.
    """

    def __init__(self, points: Iterable[Array], bounds: Sequence[int]) -> None:
        self._starts, self._phases = [0], []
        earlier = np.zeros(len(bounds) - 1, np.int64)
        for point in points:
            # Memory views give Python ints, quickly, without holding an object for each.
            running = np.cumulative_sum(point - earlier, include_initial=True)
            self._phases.append(_Phase(earlier.data, running.data))
            self._starts.append(int(point.sum()))
            earlier = point
        self._phases.append(_Phase(earlier.data, bounds))

    def locate(self, key: int, position: int) -> tuple[int, int]:
        """Returns the stream at a position, and how often it came before."""
        number = bisect.bisect(self._starts, position) - 1
        earlier, bounds = self._phases[number]
        stream, count = _interleave(key, bounds, position - self._starts[number])
        return stream, earlier[stream] + count

    def counts_before(self, key: int, position: int) -> list[int]:
        """How often each stream comes before a position."""
        number = bisect.bisect(self._starts, position) - 1
        earlier, bounds = self._phases[number]
        counts = _counts_before(key, bounds, position - self._starts[number])
        return [*map(int.__add__, earlier, counts)] if number else counts


def _interleave(key: int, bounds: Sequence[int], position: int) -> tuple[int, int]:
    """Returns the stream at one position of the merge, and how often it came before.

    Stream `s` has the mass `bounds[s + 1] - bounds[s]`, an integer. The streams are halved
    again and again. If one half has three times the other's mass, the positions are cut into cells
    of four. The lighter half takes one in each cell, which a hash picks, and the heavier the rest.

    So a call costs O(log streams) at any position; a stream is never further from its exact share
    than the number of halvings; and the first `total mass` positions hold each stream exactly
    `mass` times.
    """
    low, high = 0, len(bounds) - 1
    while high - low > 1:
        middle, on_left, on_right, goes_left = _halve(key, bounds, low, high, position)
        low, high, position = (low, middle, on_left) if goes_left else (middle, high, on_right)
    return low, position


def _counts_before(key: int, bounds: Sequence[int], position: int) -> list[int]:
    """How often each stream comes before a position of the merge."""

    def count(low: int, high: int, position: int) -> list[int]:
        if high - low == 1 or not position:
            return [position] * (high - low)
        middle, on_left, on_right, _ = _halve(key, bounds, low, high, position)
        return count(low, middle, on_left) + count(middle, high, on_right)

    return count(0, len(bounds) - 1, position)


def _halve(
    key: int, bounds: Sequence[int], low: int, high: int, position: int
) -> tuple[int, int, int, bool]:
    """The middle stream, how many earlier positions each half took, and if the left takes this."""
    middle = (low + high) // 2
    left, right = bounds[middle] - bounds[low], bounds[high] - bounds[middle]
    total, light = left + right, min(left, right)
    if not light:
        return (middle, position, 0, True) if left else (middle, 0, position, False)
    cell = ((position + 1) * light - 1) // total
    start, end = cell * total // light, (cell + 1) * total // light
    turn = start + at(key, cell * (len(bounds) - 1) + middle) % (end - start)
    taken = cell + (position > turn)
    if left <= right:
        return middle, taken, position - taken, position == turn
    return middle, position - taken, taken, position != turn
