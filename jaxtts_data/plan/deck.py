"""The order in which one bucket's records come, pass after pass."""

from collections.abc import Sequence

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.plan.hashing import at
from jaxtts_data.plan.interleave import interleave
from jaxtts_data.plan.passes import Passes, smallest_without_repeats
from jaxtts_data.plan.weights import Groups

# If a batch takes this many records from one group, they are worked out ahead, many at a time.
_MANY_ROWS = 4


class Deck:
    """A bucket's records, to be dealt from its weight groups. It does not depend on the seed.

    Args:
        rows: How many records a batch holds.
        members: The bucket's records, by group and then by position.
        starts: Where each group starts in `members`, and then their number.
        bounds: The running total of the groups' masses, from 0.
        windows: The most rows that each group can get in one batch.

    Attributes:
        mass: Its share of all rows, in the units of `Groups.record_mass`.
    """

    def __init__(
        self, rows: int, members: Array, starts: Array, bounds: Array, windows: Array
    ) -> None:
        self.rows, self.members, self.mass = rows, members, int(bounds[-1])
        self._aligned, self._slack = len(windows) == 1, _slack(len(windows))
        # Memory views give Python ints, quickly, without holding an object for each.
        self._starts, self._bounds, self._windows = starts.data, bounds.data, windows.data

    @property
    def can_repeat(self) -> bool:
        """Whether a group has too few records to keep a batch free of repeats."""
        sizes, windows = np.diff(self._starts), np.asarray(self._windows)
        return any(
            sizes[windows == window].min() < smallest_without_repeats(window, self._aligned)
            for window in np.unique(windows).tolist()
        )

    def records(self, key: int, numbers: Sequence[int]) -> list[int]:
        """The records at these places of a key's sequence."""
        # In a large deck each look-up waits for memory. NumPy overlaps those waits.
        records: list[int] = self.members.take(self._places(key, numbers)).tolist()
        return records

    def _places(self, key: int, numbers: Sequence[int]) -> list[int]:
        deal_key, order_key = at(key, 0), at(key, 1)
        if self._aligned:
            draw, ahead = self._passes(order_key, 0).draw, len(numbers) >= _MANY_ROWS
            return [draw(number, ahead=ahead) for number in numbers]
        places = []
        for number in numbers:
            group, number = interleave(deal_key, self._bounds, number)
            passes = self._passes(order_key, group)
            drawn = passes.draw(number, ahead=passes.window > self._slack + _MANY_ROWS)
            places.append(self._starts[group] + drawn)
        return places

    def _passes(self, key: int, group: int) -> Passes:
        size = self._starts[group + 1] - self._starts[group]
        return Passes(at(key, group), size, self._windows[group], self._aligned)


def deck_arrays(members: Array, groups: Groups | None, rows: int) -> dict[str, Array]:
    """The arrays that `Deck` takes, for a bucket with the records at these ascending positions."""
    if groups is None:
        sizes = masses = np.array([len(members)])
    else:
        group_of = groups.of_record[members]
        members = members[np.argsort(group_of, kind="stable")]
        sizes = np.bincount(group_of, minlength=len(groups.record_mass))
        masses = (sizes * groups.record_mass)[sizes > 0]
        sizes = sizes[sizes > 0]
    fair_rows = np.ceil(rows * (masses / int(masses.sum()))).astype(np.int64)
    return {
        "members": members.astype(np.int32),
        "starts": np.cumulative_sum(sizes, include_initial=True),
        "bounds": np.cumulative_sum(masses, include_initial=True),
        "windows": np.minimum(rows, fair_rows + _slack(len(sizes))),
    }


def _slack(groups: int) -> int:
    """How many rows of a batch a group can get beyond its share: see `interleave`."""
    return 2 * (groups - 1).bit_length()
