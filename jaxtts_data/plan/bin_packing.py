"""Fitting lengths into rows of one width, with little room left over.

Each row starts with the longest length that is left. While there is much room, it takes lengths
from all over the distribution, and then it searches for the pair that best fills the last gap. What
is left therefore stays varied to the end, and all rows hold about equally many. Best fit in
decreasing order pads as little, but its last rows hold five times as many, all of them short.

The work grows with the number of distinct lengths, and not with the number of records: a row that
has been found is repeated until one of its lengths runs out.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.plan.hashing import GOLDEN


def fit(lengths: Array, width: int, most: int) -> Array:
    """Gives each length the number of its row. A row gets `most` of them at most.

    Args:
        lengths: From 1 to `width`, and a few thousand at most. Equal ones are taken in order.
    """
    left = np.bincount(lengths)
    fractions = (turn * (GOLDEN >> 32) % 2**32 for turn in itertools.count(1))
    taken, rows, rows_so_far = [], [], 0
    while left.any():
        row = _take_row(left, width, most, fractions)
        distinct, counts = np.unique(row, return_counts=True)
        copies = 1 + int((left[distinct] // counts).min())
        left[distinct] -= (copies - 1) * counts
        taken.append(np.tile(np.array(row, lengths.dtype), copies))
        rows.append(np.arange(rows_so_far, rows_so_far + copies).repeat(len(row)))
        rows_so_far += copies
    row_of = np.empty(len(lengths), np.int64)
    by_length = np.argsort(np.concatenate(taken), kind="stable")
    row_of[np.argsort(lengths, kind="stable")] = np.concatenate(rows)[by_length]
    return row_of


def _take_row(left: Array, gap: int, most: int, fractions: Iterator[int]) -> list[int]:
    """One row's lengths. They are subtracted from `left`, which counts each length."""
    row: list[int] = []
    while len(row) < most and len(fitting := np.flatnonzero(left[: gap + 1])):
        running = np.cumsum(left[fitting])
        total, places = int(running[-1]), most - len(row)
        median = int(fitting[np.searchsorted(running, total // 2)])
        if not row or places == 1:
            chosen = [int(fitting[-1])]
        elif places > 2 and 2 * gap > 5 * median:
            chosen = [int(fitting[np.searchsorted(running, total * next(fractions) >> 32)])]
        else:
            chosen = _best_pair(left, fitting, gap)
        for length in chosen:
            left[length] -= 1
        row += chosen
        gap -= sum(chosen)
    return row


def _best_pair(left: Array, fitting: Array, gap: int) -> list[int]:
    """The one or two lengths that come nearest to the gap. Of equals, the most plentiful."""
    partner = np.searchsorted(fitting, gap - fitting, "right") - 1
    partner -= (partner == np.arange(len(fitting))) & (left[fitting] < 2)
    second = np.where(partner >= 0, fitting[partner], 0)
    plenty = np.minimum(left[fitting], left[np.where(second, second, fitting)])
    sums = fitting + second
    best = int(np.argmax(np.where(sums == sums.max(), plenty, 0)))
    return [int(length) for length in (fitting[best], second[best]) if length]
