"""Merging endless streams in fixed proportions, with random access."""

from collections.abc import Sequence

from jaxtts_data.plan.hashing import at


def interleave(key: int, bounds: Sequence[int], position: int) -> tuple[int, int]:
    """Returns the stream at one position of the merge, and how often it came before.

    Stream `s` has the mass `bounds[s + 1] - bounds[s]`, a positive integer. The streams are halved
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


def counts_before(key: int, bounds: Sequence[int], position: int) -> list[int]:
    """How often each stream comes before a position of the merge."""

    def count(low: int, high: int, position: int) -> list[int]:
        if high - low == 1:
            return [position]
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
    cell = ((position + 1) * light - 1) // total
    start, end = cell * total // light, (cell + 1) * total // light
    turn = start + at(key, cell * (len(bounds) - 1) + middle) % (end - start)
    taken = cell + (position > turn)
    if left <= right:
        return middle, taken, position - taken, position == turn
    return middle, position - taken, taken, position != turn
