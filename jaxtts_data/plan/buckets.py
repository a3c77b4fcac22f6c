"""Choosing static shapes, and putting each record in one."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jaxtts_data.base.audio import Array

Lengths = Mapping[str, Array]
"""Each record's length on each axis. The first axis is the main one."""

# The other axes are capped at the lowest of these percentiles at which moving the records beyond
# the caps to wider buckets adds no more than `_MOST_ADDED` to the main axis.
_PERCENTILES = (97, 98, 99, 100)
_MOST_ADDED = 0.003
# The caps are worked out on a sample of about this many records.
_MOST_SAMPLED = 200_000
# Records are outliers if they are over this many times as long as the next shorter one.
_OUTLIER_GAP = 1.5
# The work grows with the square of the number of places where an edge may go.
_MOST_CUTS = 1200
# The cost of a bucket that is not allowed. Two of them still add up within int64.
_NEVER = 2**61


@dataclass(frozen=True)
class Bucket:
    """One static shape: how many records a batch holds, and its width on each axis."""

    rows: int
    widths: dict[str, int]


def described(sizes: Mapping[str, int]) -> str:
    """Sizes as messages give them, such as "rows=8, tokens=128"."""
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def choose(
    lengths: Lengths,
    multiples: Mapping[str, int],
    shapes: int,
    rows: Callable[[int], int],
    mass: Array | None,
) -> list[Bucket]:
    """The best buckets, `shapes` at most, that each hold at least as many records as rows.

    Args:
        multiples: For each axis, what its widths are multiples of.
        rows: How many rows a batch has, given its width on the main axis.
        mass: How often each record is drawn, in small integers, if not equally.
    """
    main, *others = lengths
    widths = round_up(lengths[main], multiples[main])
    widest = int(widths.max())
    # Outliers on another axis get a bucket of their own, or they would widen a full one.
    apart = np.zeros(len(widths), bool)
    for axis in others:
        apart[outliers(lengths[axis], rows(widest))] = True
    if apart.any():
        apart[outliers(lengths[main], rows(widest))] = True
    # Try ever fewer buckets, until each of them holds a batch.
    for count in range(shapes, 1, -1):
        if apart.any() and not apart.all():
            usual = {axis: values[~apart] for axis, values in lengths.items()}
            edges = best_edges(
                widths[~apart], count - 1, rows, None if mass is None else mass[~apart]
            )
            buckets = add_caps([Bucket(rows(e), {main: e}) for e in edges], usual, multiples)
            tops = {axis: int(round_up(lengths[axis].max(), multiples[axis])) for axis in lengths}
            buckets.append(Bucket(rows(widest), tops))
        else:
            edges = best_edges(widths, count, rows, mass)
            buckets = add_caps([Bucket(rows(e), {main: e}) for e in edges], lengths, multiples)
        held = zip(buckets, sizes(assign(buckets, lengths), len(buckets)), strict=True)
        used = [(bucket, size) for bucket, size in held if size]
        if all(size >= bucket.rows for bucket, size in used):
            return [bucket for bucket, _ in used]
    return add_caps([Bucket(rows(widest), {main: widest})], lengths, multiples)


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


def add_caps(
    buckets: Sequence[Bucket], lengths: Lengths, multiples: Mapping[str, int]
) -> list[Bucket]:
    """Fills in the widths that ascending buckets lack on the other axes."""
    if all(len(bucket.widths) == len(lengths) for bucket in buckets):
        return list(buckets)
    main = next(iter(lengths))
    stride = -(-len(lengths[main]) // _MOST_SAMPLED)
    sample = {axis: values[::stride] for axis, values in lengths.items()}
    edges = np.array([bucket.widths[main] for bucket in buckets])

    def capped(percentile: int) -> tuple[list[Bucket], int]:
        """All buckets but the last, with caps, and the sample's padded size on the main axis."""
        waiting = np.ones(len(sample[main]), bool)
        lower = []
        for bucket in buckets[:-1]:
            offered = waiting & fits(bucket, sample)
            lower.append(_cap(bucket, sample, multiples, offered, percentile))
            waiting &= ~fits(lower[-1], sample)
        return lower, int(edges[_first_fit(lower, sample)].sum())

    allowed = capped(100)[1] * (1 + _MOST_ADDED)
    lower = next(caps for caps, cost in map(capped, _PERCENTILES) if cost <= allowed)
    # The last bucket must hold every record that is left, and at least a batch.
    top = buckets[-1]
    fitting = fits(top, lengths)
    offered = fitting & (_first_fit(lower, lengths) < 0)
    if offered.sum() < top.rows:
        offered[_longest(lengths[main], np.flatnonzero(fitting), top.rows)] = True
    return [*lower, _cap(top, lengths, multiples, offered, 100)]


def _cap(
    bucket: Bucket, lengths: Lengths, multiples: Mapping[str, int], offered: Array, percentile: int
) -> Bucket:
    """The bucket with a width on each axis that it lacks: a percentile of the `offered` records."""
    count = int(offered.sum())
    kept = min(count, max(bucket.rows, -(-count * percentile // 100)))
    widths = {}
    for axis, values in lengths.items():
        if axis in bucket.widths:
            widths[axis] = bucket.widths[axis]
        else:
            cap = np.partition(values[offered], kept - 1)[kept - 1] if count else np.int64(0)
            widths[axis] = int(round_up(np.asarray(cap), multiples[axis]))
    return Bucket(bucket.rows, widths)


def assign(buckets: Sequence[Bucket], lengths: Lengths) -> Array:
    """Each record's bucket: the first that it fits, or -1 if there is none.

    A bucket left with fewer records than rows then takes the longest that narrower ones can spare.
    """
    bucket_of = _first_fit(buckets, lengths)
    main = next(iter(lengths.values()))
    spare = sizes(bucket_of, len(buckets))
    spare -= [bucket.rows for bucket in buckets]  # Below 0, a bucket is short of a batch.
    for taker in reversed(range(len(buckets))):
        for giver in reversed(range(taker)):
            if -buckets[taker].rows < spare[taker] < 0 < spare[giver]:
                offered = np.flatnonzero((bucket_of == giver) & fits(buckets[taker], lengths))
                moved = _longest(main, offered, min(spare[giver], -spare[taker]))
                bucket_of[moved] = taker
                spare[giver] -= len(moved)
                spare[taker] += len(moved)
    return bucket_of


def outliers(lengths: Array, rows: int) -> Array:
    """The records that are far longer than all the rest, and few: under a batch, or 1%."""
    most = min(max(rows - 1, len(lengths) // 100, 1), (len(lengths) - 1) // 4)
    if most < 1:
        return np.zeros(0, np.int64)
    top = np.sort(np.partition(lengths, -most - 1)[-most - 1 :])
    gaps = np.flatnonzero(top[1:] > _OUTLIER_GAP * top[:-1])
    far = np.flatnonzero(lengths > top[gaps[0] if len(gaps) else -1])
    return _longest(lengths, far, len(far))


def fits(bucket: Bucket, lengths: Lengths) -> Array:
    """True for each record that is no longer than the bucket on any axis."""
    each = (lengths[axis] <= width for axis, width in bucket.widths.items())
    return np.asarray(functools.reduce(operator.iand, each))


def sizes(bucket_of: Array, buckets: int) -> Array:
    """How many records each bucket has. `np.bincount` would first copy them all to int64."""
    return np.array([np.count_nonzero(bucket_of == bucket) for bucket in range(buckets)])


def round_up(lengths: Array, multiple: int) -> Array:
    return np.asarray(np.maximum(1, -(-lengths // multiple)) * multiple)


def _first_fit(buckets: Sequence[Bucket], lengths: Lengths) -> Array:
    bucket_of = np.full(len(next(iter(lengths.values()))), -1, np.int16)
    for number in reversed(range(len(buckets))):
        np.putmask(bucket_of, fits(buckets[number], lengths), number)
    return bucket_of


def _longest(lengths: Array, among: Array, count: int) -> Array:
    """The `count` longest of the records `among`, longest first. Ties go by position."""
    if len(among) > count:
        values = lengths[among]
        among = among[values >= np.partition(values, -count)[-count]]
    return np.asarray(among[np.argsort(-lengths[among], kind="stable")[:count]])
