"""The bucket edges that pad one axis least."""

from collections.abc import Callable

import numpy as np

from jaxtts_data.base.audio import Array

# The work grows with the square of the number of places where an edge may go.
_MOST_CUTS = 1200
# The cost of a bucket that is not allowed. Two of them still add up within int64.
_NEVER = 2**61


def best_edges(
    widths: Array, shapes: int, rows: Callable[[int], int], mass: Array | None
) -> list[int]:
    """Returns at most `shapes` ascending edges, by dynamic programming over the histogram.

    Args:
        widths: The records' lengths, rounded up to the widths that a bucket may have.
        rows: How many records a bucket with a given edge must hold. If no choice of edges gives
            every bucket that many, the result is a single edge.
        mass: How much each record counts, in small integers, if not equally.
    """
    values, counts = np.unique(widths, return_counts=True)
    ends = np.cumsum(counts)
    total = int(ends[-1])
    # A cut is a number of records, counted from the shortest. The extra one lets a few very long
    # records take just enough of the next-longest to fill a batch, instead of all of that length.
    cuts = np.union1d(ends[_thinned(values, ends)], [0, max(0, total - rows(int(values[-1])))])
    edges = values[np.searchsorted(ends, cuts)].astype(np.int64)
    sizes = cuts[None, :] - cuts[:, None]
    needed = np.array([max(1, rows(edge)) for edge in edges.tolist()])
    below = cuts  # The mass of the records below each cut.
    if mass is not None:
        bins = np.searchsorted(ends, cuts)
        masses = np.bincount(np.searchsorted(values, widths), mass).astype(np.int64)
        below = np.cumsum(masses)[bins] - masses[bins] // counts[bins] * (ends[bins] - cuts)
    # bucket_cost[i, j] is the padded size of one bucket of the records from cut i to cut j.
    bucket_cost = np.where(sizes >= needed, (below[None, :] - below[:, None]) * edges, _NEVER)

    # cost[j] is the least padded size of the records below cut j. Each round adds one bucket.
    cost = bucket_cost[0]
    choices = []
    for _ in range(shapes - 1):
        options = np.minimum(cost[:, None] + bucket_cost, _NEVER)
        best = options.min(axis=0)
        if not (best < cost).any():
            break
        # -1 says that one more bucket gains nothing.
        choices.append(np.where(best < cost, options.argmin(axis=0), -1))
        cost = np.minimum(cost, best)

    chosen = [len(cuts) - 1]
    for choice in reversed(choices):
        if choice[chosen[-1]] >= 0:
            chosen.append(choice[chosen[-1]])
    return sorted(set(edges[chosen].tolist()))


def _thinned(values: Array, ends: Array) -> Array:
    """The bins to consider as edges: all of them, or some spread by count and some by length."""
    if len(values) <= _MOST_CUTS:
        return np.arange(len(values))
    half = _MOST_CUTS // 2
    steps = np.arange(1, half + 1)
    by_count = np.searchsorted(ends, steps * int(ends[-1]) // half)
    by_length = np.searchsorted(values, steps * int(values[-1]) // half)
    return np.union1d(by_count, by_length)
