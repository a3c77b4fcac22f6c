"""What a new stage deals before its whole passes, so that it goes on where the last one stopped.

A record's **level** is the number of passes that it has been in. In an endless stream it counts
from the pass under way, so a record at level 0 is **owed**, and one at level 1 has had its turn.
The new stage first makes **rounds**, which raise the lowest records a level at a time until all
are even. Usually there is one round. A deck's part of the rounds is its **lead**.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.plan.randomness import at, shuffled
from jaxtts_data.plan.schedule import Deck, put_off, seam
from jaxtts_data.plan.weights import Groups

# A small bucket can be a pass behind the others or ahead. An endless stream makes up for no more.
_LOWEST, _HIGHEST = -1, 2
# The rounds of a packed stream with weights have at most so many draws for each record.
_MOST_DRAWS = 4
# The buckets' rates change at so many points, or fewer if there are very many groups.
_MOST_POINTS = 16
_MOST_CELLS = 1_000_000
# No run reaches this row. A group with a tiny share would owe until far beyond it.
_LATEST = 2**50

Holds = Callable[[int, Array], Array]
"""Says for each of some records whether a bucket is wide enough for it."""


def from_pass_under_way(levels: Array, group_of: Array) -> Array:
    """Levels that count from the pass which the records of their group are in, on average."""
    lowest = _of_groups(np.minimum, levels, group_of, levels.max())
    above = levels - lowest[group_of]
    means = np.bincount(group_of, above) // np.maximum(1, np.bincount(group_of))
    return np.asarray(np.clip(above - means.astype(np.int64)[group_of], _LOWEST, _HIGHEST))


def behind(levels: Array, group_of: Array) -> Array:
    """How many turns each record needs to draw even with the first of its group."""
    return np.asarray(_of_groups(np.maximum, levels, group_of, levels.min())[group_of] - levels)


def _of_groups(extreme: np.ufunc, levels: Array, group_of: Array, initial: int) -> Array:
    found = np.full(group_of.max() + 1, initial, levels.dtype)
    extreme.at(found, group_of, levels)
    return found


def leads(
    decks: Sequence[Deck], holds: Holds, groups: Groups | None, due: Array, key: int
) -> list[dict[str, Array]]:
    """The arguments of each deck's `with_lead`.

    Args:
        due: For each record, in how many of the last rounds it comes.
    """
    rounds = [
        [
            shuffled(at(at(key, number), turns), deck.members[due[deck.members] >= turns])
            for number, deck in enumerate(decks)
        ]
        for turns in range(due.max(), 0, -1)
    ]
    if groups is None:
        rounds = [_in_whole_batches(decks, holds, records) for records in rounds]
        groups = Groups(np.zeros(len(due), np.int8), np.ones(1, np.int64))
    made = [_lead(deck, [each[n] for each in rounds], groups) for n, deck in enumerate(decks)]
    return [
        {
            "lead": lead.records,
            "starts": np.cumulative_sum(lead.ends[-1], include_initial=True),
            "points": points.ravel(),
        }
        for lead, points in zip(made, _points(made, groups.record_mass), strict=True)
    ]


def _in_whole_batches(decks: Sequence[Deck], holds: Holds, records: list[Array]) -> list[Array]:
    """A round in which each bucket hands on to wider ones what would not fill a batch.

    Then only the last batch of the round is completed with repeats, and not one of each bucket.
    """
    for number, deck in enumerate(decks[:-1]):
        for wider in range(number + 1, len(decks)):
            own, spare = records[number], len(records[number]) % deck.rows
            if spare and len(moved := np.flatnonzero(holds(wider, own))[:spare]):
                records[wider] = np.concatenate([records[wider], own[moved]])
                records[number] = np.delete(own, moved)
    return records


class _Lead(NamedTuple):
    """A deck's lead.

    Attributes:
        groups, sizes: The deck's groups, and how many records it has of each.
        ends: Of shape (1 + rounds, groups): the rows that each has dealt by the end of each round.
    """

    records: Array
    groups: Array
    sizes: Array
    ends: Array


def _lead(deck: Deck, rounds: list[Array], groups: Groups) -> _Lead:
    own = groups.of_record[deck.members[np.asarray(deck.starts)[:-1]]]
    places = [own.searchsorted(groups.of_record[records]) for records in rounds]
    counts = [np.zeros(len(own), np.int64), *(np.bincount(n, minlength=len(own)) for n in places)]
    ends, lead = np.cumsum(counts, axis=0), np.concatenate([deck.members[:0], *rounds])
    lead = lead[np.argsort(groups.of_record[lead], kind="stable")]
    starts = np.cumsum(ends[-1]) - ends[-1]
    # As between two passes, a batch between two rounds should hold no record twice.
    for number, group in np.argwhere((ends[:-1] > 0) & ~deck.too_few).tolist():
        its, start = lead[starts[group] :], int(ends[number, group])
        before, after = seam(start, deck.windows[group], deck.aligned)
        opening = slice(start, min(start + before + after, ends[number + 1, group]))
        its[opening] = put_off(its[opening], its[start - before : start], after)
    return _Lead(lead, own, np.diff(deck.starts), ends)


def _points(made: list[_Lead], masses: Array) -> Iterator[Array]:
    """For each deck, the rows that its groups have dealt whenever some group finishes a round.

    Every group gets its share of the rows all along, and takes them from the buckets where it owes.
    """
    ends, sizes = np.zeros((len(made[0].ends), len(masses)), np.int64), np.zeros_like(masses)
    for lead in made:
        ends[:, lead.groups] += lead.ends
        sizes[lead.groups] += lead.sizes
    shares = _shares(sizes, masses)
    most = _MOST_CELLS // sum(len(lead.groups) for lead in made)
    times = _times(ends[1:], np.diff(ends, axis=0), shares, _LATEST, min(most, _MOST_POINTS))
    for lead in made:
        quotas, all_ends = np.outer(times, shares[lead.groups]), ends[:, lead.groups]
        rows = np.maximum(0, quotas - all_ends[-1]) * (lead.sizes / sizes[lead.groups])
        for number, own in enumerate(np.diff(lead.ends, axis=0)):
            start, stop = all_ends[number : number + 2]
            rows += own * np.clip((quotas - start) / np.maximum(1, stop - start), 0, 1)
        yield np.rint(rows).astype(np.int64)


def _shares(sizes: Array, masses: Array) -> Array:
    return np.asarray(sizes * masses / int((sizes * masses).sum()))


def _times(ends: Array, lengths: Array, shares: Array, latest: int, most: int) -> Array:
    """After how many rows of the stream the longest rounds end, and the last one.

    Args:
        ends, lengths: Of shape (rounds, groups), in the group's own rows.
    """
    real = lengths > 0
    times = np.minimum(ends[real] / np.broadcast_to(shares, real.shape)[real], latest)
    longest = np.argsort(-lengths[real], kind="stable")[:most]
    return np.unique([*times[longest], *np.sort(times)[-1:]])


def weighted_rounds(owed: Array, group_of: Array, masses: Array, key: int) -> Iterator[Array]:
    """The records of each round of a packed stream with weights. Some come more than once.

    Packed rows cannot give each group a lead of its own. So a round lasts until one more group has
    dealt all that it owes. Meanwhile, those that have done so keep their shares with whole passes.

    Args:
        masses: That of one record of each group.
    """
    sizes = np.bincount(group_of, minlength=len(masses))
    owing = np.bincount(group_of[owed], minlength=len(masses))
    shares, partly = _shares(sizes, masses), np.where(owing < sizes, owing, 0)
    ends = _times(partly, partly, shares, _MOST_DRAWS * len(owed), _MOST_POINTS)

    # Each group's records go round in one order, in which the owed come first.
    order = shuffled(key, np.arange(len(owed)))
    order = order[np.argsort(2 * group_of[order].astype(np.int64) + ~owed[order], kind="stable")]
    starts, dealt = np.cumsum(sizes) - sizes, np.zeros(len(masses), np.int64)
    for end in ends:
        counts = np.rint(shares * end).astype(np.int64) - dealt
        groups = np.arange(len(masses)).repeat(counts)
        turns = np.arange(len(groups)) + (dealt + counts - np.cumsum(counts))[groups]
        if len(groups):
            yield order[starts[groups] + turns % sizes[groups]]
        dealt += counts
