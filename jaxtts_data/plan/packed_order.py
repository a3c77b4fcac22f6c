"""Which records share each row of a packed stream. `templates` explains the words."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.plan.hashing import GOLDEN, at, derive
from jaxtts_data.plan.schedule import Schedule
from jaxtts_data.plan.templates import Templates, spacing

_MOST_CACHED = 64
_MOST_TRIED = 64


class PackedRows(NamedTuple):
    """Some rows' examples, row after row.

    Attributes:
        counts: How many examples each row holds. A row of filler holds none.
        records: Each example's record.
        numbers: Each example's number in the whole stream.
    """

    counts: Array
    records: list[int]
    numbers: list[int]


class PackedOrder:
    """Maps a batch to its records, at the same cost for any batch.

    Args:
        schedule: It has one deck, whose members are the rows of a pass and not records.
    """

    def __init__(self, templates: Templates, schedule: Schedule) -> None:
        self._templates, self._schedule = templates, schedule
        self._rows_a_pass, self._rows_a_batch = templates.rows, schedule.decks[0].rows
        self._key = derive(schedule.seed, "packing")
        self._cached_swaps: dict[int, dict[int, int]] = {}

    def rows(self, batch: int, rows: Sequence[int]) -> PackedRows:
        epochs, draws_a_pass = self._schedule.epochs, len(self._templates.members)
        counts: list[Array] = [np.zeros(0, np.int64)]
        records, numbers = [], []
        in_stream = (batch * self._rows_a_batch + row for row in rows)
        for pass_, some in itertools.groupby(in_stream, lambda row: row // self._rows_a_pass):
            if epochs is not None and pass_ >= epochs:
                counts.append(np.zeros(len(list(some)), np.int64))
                continue
            sizes, draws = self._draws(list(some))
            counts.append(sizes)
            numbers += [pass_ * draws_a_pass + draw for draw in draws.tolist()]
            if swaps := self._swaps(pass_):
                draws = np.array([swaps.get(draw, draw) for draw in draws.tolist()])
            records += self._records(pass_, draws).tolist()
        return PackedRows(np.concatenate(counts), records, numbers)

    def _draws(self, rows: Sequence[int]) -> tuple[Array, Array]:
        """How many draws each of these rows of the stream makes, and the draws."""
        made = self._templates
        template, use = np.divmod(np.array(self._schedule.dealt(0, rows), np.int64), made.uses)
        sizes = made.starts[template + 1] - made.starts[template]
        row = np.arange(len(sizes)).repeat(sizes)
        place = np.arange(len(row)) - (np.cumsum(sizes) - sizes)[row]
        draws = made.strata[made.starts[template][row] + place] * np.int64(made.uses) + use[row]
        real = draws < len(made.members)
        return np.bincount(row[real], minlength=len(sizes)), draws[real]

    def _records(self, pass_: int, draws: Array) -> Array:
        """In each pass every stratum is rotated by a hashed amount, and then every pool is."""
        made, key = self._templates, at(self._key, pass_ + 1)

        def rotated(draws: Array, start: Array, stop: Array, salt: int) -> Array:
            by = (at(key, (2 * start + salt).astype(np.uint64)) >> 2).astype(np.int64)
            return np.asarray(start + (draws - start + by) % (stop - start))

        start = draws - draws % made.uses
        draws = rotated(draws, start, np.minimum(start + made.uses, len(made.members)), 0)
        draws = rotated(draws, *self._pool(draws), 1)
        if made.mass_ends is None:
            return np.asarray(made.members[draws])
        # The points shift from pass to pass, so evenly that every record gets its exact share.
        step = spacing(made.mass_ends)
        shift = (at(self._key, 0) + pass_ * GOLDEN) % 2**64 * step >> 64
        places = np.searchsorted(made.mass_ends, draws * step + shift, "right")
        return np.asarray(made.members[places])

    def _pool(self, draws: Array) -> tuple[Array, Array]:
        pools = self._templates.pools
        after = np.searchsorted(pools, draws, "right")
        return pools[after - 1], pools[after]

    def _swaps(self, pass_: int) -> dict[int, int]:
        if (swaps := self._cached_swaps.get(pass_)) is None:
            if len(self._cached_swaps) >= _MOST_CACHED:
                self._cached_swaps.clear()
            swaps = self._cached_swaps[pass_] = self._find_swaps(pass_)
        return swaps

    def _find_swaps(self, pass_: int) -> dict[int, int]:
        """Draws that change places, so that a batch across two passes holds no record twice.

        The draws in the last batch of a pass never do, so no pass depends on the one before.
        """
        size, batch = self._rows_a_pass, self._rows_a_batch
        start, stop = pass_ * size, (pass_ + 1) * size
        if not start % batch or size < 2 * batch:
            return {}
        just_drawn = self._records(pass_ - 1, self._draws(range(start - start % batch, start))[1])
        opening = self._draws(range(start, start + -start % batch))[1]
        fixed = {*opening.tolist(), *self._draws(range(stop - stop % batch, stop))[1].tolist()}
        clashing = opening[np.isin(self._records(pass_, opening), just_drawn)]
        swaps: dict[int, int] = {}
        for draw, first, end in zip(clashing.tolist(), *self._pool(clashing), strict=True):
            near = first + (draw - first + np.arange(min(_MOST_TRIED, end - first))) % (end - first)
            free = near[np.isin(self._records(pass_, near), just_drawn, invert=True)].tolist()
            if (other := next((n for n in free if n not in fixed), None)) is not None:
                swaps |= {draw: other, other: draw}
                fixed.add(other)
        return swaps
