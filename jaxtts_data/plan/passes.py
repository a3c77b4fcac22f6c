"""Shuffling the same elements anew for each pass, so that no batch holds one of them twice."""

import functools
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.plan.hashing import at, permute, permute_each, permute_span

_MOST_OPENINGS = 1024
# NumPy works out this many draws in the time that Python takes for thirty.
_RUN = 512
_openings: dict[tuple["Passes", int], Array] = {}


class Passes(NamedTuple):
    """Pass after pass over `range(size)`, each in an order of its own.

    A batch that spans two passes could draw an element at the end of one and again at the start of
    the next. So each pass's opening is reordered to put such elements after that batch.

    Attributes:
        window: The most draws that one batch takes.
        aligned: Whether every batch takes exactly `window` draws, so that their bounds are known.
    """

    key: int
    size: int
    window: int = 1
    aligned: bool = True

    @property
    def can_repeat(self) -> bool:
        """Whether there are too few elements to keep a batch free of repeats."""
        return self.size < smallest_without_repeats(self.window, self.aligned)

    def draw(self, number: int, *, ahead: bool = False) -> int:
        """With `ahead`, the draws around this one are worked out too, and kept for a while."""
        pass_, offset = divmod(number, self.size)
        if offset < 2 * self.window and offset < sum(self._seam(pass_)):
            return int(self._opening(pass_)[offset])
        if ahead:
            return _run(self.key, self.size, number // _RUN)[number % _RUN]
        return permute(at(self.key, pass_), self.size, offset)

    def _seam(self, pass_: int) -> tuple[int, int]:
        """How many draws before and after the start of a pass can share a batch."""
        if pass_ == 0 or self.can_repeat:
            return 0, 0
        if not self.aligned:
            return self.window - 1, self.window - 1
        before = pass_ * self.size % self.window
        return before, -before % self.window

    def _opening(self, pass_: int) -> Array:
        """The first draws of a pass, in their new order.

        If a pass is shorter than two batches, its end overlaps its own opening, so each opening
        depends on the one before. That chain goes back to a pass that starts a batch, which is
        at most `window` passes earlier.
        """
        first = pass_
        while (opening := _openings.get((self, first))) is None and self._overlaps(first):
            first -= 1
        if opening is None:
            opening = self._reorder(first, np.zeros(0, np.int64))
        for later in range(first + 1, pass_ + 1):
            opening = self._reorder(later, opening)
        if len(_openings) >= _MOST_OPENINGS:
            _openings.clear()
        _openings[self, pass_] = opening
        return opening

    def _overlaps(self, pass_: int) -> bool:
        """Whether the end of the pass before this one reaches into that pass's own opening."""
        before = self._seam(pass_)[0]
        return before > 0 and self.size - before < sum(self._seam(pass_ - 1))

    def _reorder(self, pass_: int, last_opening: Array) -> Array:
        """A pass's opening, with elements that were just drawn moved past the shared batch."""
        before, after = self._seam(pass_)
        start = self.size - before
        drawn = permute_span(at(self.key, pass_ - 1), self.size, start, self.size)
        drawn[: max(0, len(last_opening) - start)] = last_opening[start:]
        opening = permute_span(at(self.key, pass_), self.size, 0, before + after)
        early = np.isin(opening, drawn, invert=True, kind="sort")
        early &= np.cumsum(early) <= after
        return np.concatenate([opening[early], opening[~early]])


@functools.lru_cache(maxsize=256)
def _run(key: int, size: int, number: int) -> list[int]:
    """`_RUN` draws in a row. If there are few elements, they span many passes."""
    first, offset = divmod(number * _RUN, size)
    later, offsets = np.divmod(np.arange(offset, offset + _RUN, dtype=np.uint64), size)
    draws: list[int] = permute_each(at(key, later + first % 2**64), size, offsets).tolist()
    return draws


def smallest_without_repeats(window: int, aligned: bool) -> int:
    return window if aligned else 3 * (window - 1)
