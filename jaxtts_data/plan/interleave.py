"""Merging endless streams in fixed proportions, with random access."""

from collections.abc import Sequence

from jaxtts_data.plan.hashing import at


def interleave(key: int, bounds: Sequence[int], position: int) -> tuple[int, int]:
    """Returns the stream at one position of the merge, and how often it came before.

    Stream `s` has the mass `bounds[s + 1] - bounds[s]`, a positive integer. The streams are halved
    again and again. At each halving the positions are cut into cells, one for each turn of the
    lighter half, which takes a hashed position in its cell; the heavier half takes the others.

    So a call costs O(log streams) at any position; a stream is never further from its exact share
    than the number of halvings; and the first `total mass` positions hold each stream exactly
    `mass` times.
    """
    streams = len(bounds) - 1
    low, high = 0, streams
    while high - low > 1:
        middle = (low + high) // 2
        left, right = bounds[middle] - bounds[low], bounds[high] - bounds[middle]
        total, light = left + right, min(left, right)
        cell = ((position + 1) * light - 1) // total
        start, end = cell * total // light, (cell + 1) * total // light
        turn = start + at(key, cell * streams + middle) % (end - start)
        to_light = position == turn
        position = cell if to_light else position - cell - (position > turn)
        if to_light == (left <= right):
            high = middle
        else:
            low = middle
    return low, position
