"""Which records `Corpus.split` holds out. Each arrival is decided apart, so none moves later."""

import itertools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import counted
from jaxtts_data.corpus import arrivals
from jaxtts_data.corpus.selection import RECORDING, RECORDING_COLUMNS, group_names
from jaxtts_data.corpus.view import View
from jaxtts_data.plan.randomness import derive, mix


class _Groups(NamedTuple):
    """What is held out or not: records, or the values that they have or once had.

    Attributes:
        ranks: Those with the lowest are held out.
        came: The arrival that first brought each.
        is_present: Whether a record still has it.
    """

    ranks: Array
    came: Array
    is_present: Array


def held_out(view: View, n: int | float, seed: int, by: str | None) -> Array:
    """True for each record that is held out. The arguments are those of `Corpus.split`."""
    key, came = np.uint64(derive(seed, "split")), np.zeros(len(view), np.uint64)
    if view.stores(arrivals.ARRIVAL):
        came = view.column(arrivals.ARRIVAL).fill_null(0).to_numpy()
    if by is None:
        of_record = np.arange(len(view))
        groups = _Groups(mix(view.id_hashes() ^ key), came, np.ones(len(view), bool))
    else:
        hashes, came = _all_values(view, by, came)
        ranks, of_value = np.unique(mix(hashes ^ key), return_inverse=True)
        of_record, first = of_value[: len(view)], np.full(len(ranks), np.iinfo(np.uint64).max, "u8")
        np.minimum.at(first, of_value, came)
        groups = _Groups(ranks, first, np.bincount(of_record, minlength=len(ranks)) > 0)
    _check_fits(n, int(groups.is_present.sum()), by or "record")
    # A group that was edited away keeps its place, so that no other takes it. That ends once all
    # of its arrival are gone, or all of one side.
    held = _held(groups, np.isin(groups.came, np.unique(groups.came[groups.is_present])), n)
    if held[groups.is_present].all() or not held[groups.is_present].any():
        held = _held(groups, groups.is_present, n)
    return np.asarray(held[of_record])


def _all_values(view: View, by: str, came: Array) -> tuple[Array, Array]:
    """The hash of each record's value, then those of replaced values; and when each came."""
    hashes = arrivals.hashes(group_names(view, by))
    if not view.stores(arrivals.EARLIER):
        return hashes, came
    cells = view.column(arrivals.EARLIER).combine_chunks()
    label = {"speaker_id": "speaker", "language_id": "language"}.get(by, by)
    names = pa.array(RECORDING_COLUMNS if by == RECORDING else [label])
    wanted = np.array(pc.is_in(cells.flatten().field("column"), names))
    earlier, owners = cells.flatten().filter(wanted), np.array(cells.value_parent_indices())[wanted]
    until = earlier.field("until").to_numpy()
    is_first, is_last = np.diff(owners, prepend=-1) > 0, np.diff(owners, append=len(view)) > 0
    since = np.concatenate([came, np.where(is_first, came[owners], np.roll(until, 1))])
    since[owners[is_last]] = until[is_last]
    replaced = earlier.field("hash")
    if label != by:  # What was replaced is a name, and the groups go by its id.
        numbers = pc.index_in(replaced, pa.array(arrivals.hashes(view.names(label))))
        replaced = arrivals.hashes(numbers.fill_null(-1).cast(pa.string()))
    hashes = np.concatenate([hashes, replaced])
    if not len(until):
        return hashes, since
    successors = np.where(is_last, owners, len(view) + np.arange(len(owners)) + 1)
    return _before_renaming(hashes, since, until, successors), since


def _before_renaming(hashes: Array, since: Array, until: Array, successors: Array) -> Array:
    """Gives a renamed group its first hash: one edit moved all its records, alone, to a new name.

    Args:
        until: For the replaced values, which are the last of `hashes`, when that was.
        successors: For the same, the place in `hashes` of the value that came instead.
    """
    distinct, names = np.unique(hashes, return_inverse=True)
    # A name and an arrival make one number, so that events sort by name and then by time.
    times, steps = np.unique(since, return_inverse=True)
    starts = names * len(times) + steps
    ends = names[-len(until) :] * len(times) + np.searchsorted(times, until)
    left, joined = np.unique(np.stack([ends, starts[successors]]), axis=1)

    def so_far(events: Array, moments: Array) -> Array:
        """How often the name of each moment has had such an event, up to and at that moment."""
        events, first = np.sort(events), moments - moments % len(times)
        return np.asarray(events.searchsorted(moments, "right") - events.searchsorted(first))

    def is_alone(moments: Array) -> Array:
        _, which, counts = np.unique(moments, return_inverse=True, return_counts=True)
        return np.asarray(counts[which] == 1)

    is_emptied = so_far(starts, left) == so_far(ends, left)
    is_new = so_far(starts, joined - 1) == 0
    renamed = is_emptied & is_new & is_alone(left) & is_alone(joined)
    first = np.arange(len(distinct))
    first[joined[renamed] // len(times)] = left[renamed] // len(times)
    while (first != first[first]).any():
        first = first[first]
    return np.asarray(distinct[first[names]])


def _held(groups: _Groups, among: Array, n: int | float) -> Array:
    """The earliest arrivals count as one, until they are enough to leave some on both sides."""
    members = np.flatnonzero(among)
    ranks, came = groups.ranks[members], groups.came[members]
    order = np.lexsort((ranks, came))
    ends = [*(np.flatnonzero(np.diff(came[order])) + 1).tolist(), len(order)]
    first_end = next(end for end in ends if 0 < _count(n, end) < end)
    first = order[:first_end][np.argsort(ranks[order[:first_end]], kind="stable")]
    held = np.zeros(len(among), bool)
    held[members[first[: _count(n, first_end)]]] = True
    for start, end in itertools.pairwise(ends) if isinstance(n, float) else ():
        if start >= first_end:
            # Rounded up or down by chance, so that many small appends give their share too.
            chance = (mix(int(ranks[order[start]])) >> 32) / 2**32
            held[members[order[start : start + int(n * (end - start) + chance)]]] = True
    return held


def _count(n: int | float, total: int) -> int | float:
    return int(n * total) if isinstance(n, float) and 0 < n < 1 else n


def _check_fits(n: int | float, total: int, noun: str) -> None:
    if not isinstance(count := _count(n, total), int | np.integer) or not 0 < count < total:
        advice = f"Pass a count from 1 to {total - 1}, or a share that comes to one."
        raise OptionError(
            f"Cannot hold out {n!r} of {counted(total, noun)}: both sides need at least one. "
            f"{advice if total > 1 else 'There are too few to split.'}"
        )
