"""Finding the records of one corpus among those of others, by their ids."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest64
from jaxtts_data.corpus.columns import hash_column
from jaxtts_data.corpus.view import View
from jaxtts_data.plan.randomness import at


class Some(NamedTuple):
    """Some records of a view."""

    view: View
    positions: Array


def match(known: Sequence[Some], wanted: Some) -> Array:
    """For each wanted record, its place among all the known ones, or -1. No two get the same.

    Corpora that `concat` joins may share ids. A record must then have the same audio too. If that
    leaves a choice, it goes by the name of its corpus, and last by order.
    """

    def marks(of: Callable[[View], Array]) -> list[Array]:
        each = [of(view)[positions] for view, positions in (*known, wanted)]
        return [np.concatenate(each[:-1]), each[-1]]

    ids = marks(View.id_hashes)
    if (found := _found(*ids)) is not None:
        return found
    shared = set.intersection(*(set(view.arrays) for view, _ in (*known, wanted)))
    if array := "audio" if "audio" in shared else min(shared, default=""):
        hashes = marks(lambda view: view.column(hash_column(array)).fill_null(0).to_numpy())
        ids = [*map(at, ids, hashes)]
    found, taken = np.full(len(wanted.positions), -1), np.zeros(len(ids[0]), bool)
    for old, new in ([*map(at, ids, marks(_corpus_names))], ids):
        free, open_ = np.flatnonzero(~taken), np.flatnonzero(found < 0)
        places = _found(_made_distinct(old[free]), _made_distinct(new[open_]))
        assert places is not None
        found[open_] = np.append(free, -1)[places]
        taken[found[found >= 0]] = True
    return found


def renumbered(old: View, new: View, label: str) -> tuple[str, int, int] | None:
    """A speaker or language that has records in both views under two ids, and those ids."""
    names, known = new.names(label), old.names(label)
    if names[: len(known)].equals(known[: len(names)]):
        return None
    ids = np.flatnonzero(np.bincount(new.ids(label)))
    before = pc.index_in(names.take(ids), known).fill_null(-1).to_numpy()
    for place in np.flatnonzero(np.isin(before, old.ids(label)) & (before != ids))[:1]:
        return names[int(ids[place])].as_py(), int(before[place]), int(ids[place])
    return None


def _found(old: Array, new: Array) -> Array | None:
    """Where each new value is among the old, or -1. None if either has a value twice."""
    values = np.concatenate([old, new])
    order = _equals_together(values)
    values = values[order]
    pairs = np.flatnonzero(values[1:] == values[:-1])
    first, second = order[pairs], order[pairs + 1] - len(old)
    if (first >= len(old)).any() or (second < 0).any():
        return None
    found = np.full(len(new), -1)
    found[second] = first
    return found


def _equals_together(hashes: Array) -> Array:
    """An order in which equal hashes are neighbours, the earlier first.

    NumPy sorts numbers several times as fast as it finds their order. So each hash's place is put
    in its low bits, and only the few that then cannot be told apart are ordered by all their bits.
    """
    bits = len(hashes).bit_length()
    marked = np.sort(hashes >> bits << bits | np.arange(len(hashes), dtype=np.uint64))
    order = (marked & (1 << bits) - 1).view(np.int64)
    marked >>= bits
    crowded = np.unique(np.flatnonzero(marked[2:] == marked[:-2])[:, None] + np.arange(3))
    order[crowded] = order[crowded][np.argsort(hashes[order[crowded]], kind="stable")]
    return np.asarray(order)


def _made_distinct(values: Array) -> Array:
    """Each value, hashed with how often it came before."""
    order = np.argsort(values, kind="stable")
    before = np.empty(len(values), np.uint64)
    before[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return at(values, before)


def _corpus_names(view: View) -> Array:
    names = np.array([digest64(part.name) for part in view.parts], np.uint64)
    return names.repeat(np.diff(view.starts))
