"""`Spans`: for each row of a batch, a stretch of a stored array that has not been read yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.files.overlap import overlapped
from jaxtts_data.store.stored_array import StoredArray

Change = Callable[[Array, int], Array]


@dataclass(frozen=True, eq=False)
class Spans:
    """A part of each row's array, such as a crop of its audio, that has not been read yet.

    Crops are along the last axis, and cost nothing: only what ends up in the batch is read.
    Get them from `Rows.spans`. Recipes use `lengths` and the methods.

    Attributes:
        arrays: Each row's array, on storage or in memory.
        starts, stops: The values of those arrays that the spans cover.
        lengths: Each span's length. Beyond `stops - starts`, a span holds zeros.
        changes: What to do to each row's values once they are read.
        reads_at_once: How many rows to read at the same time.
    """

    arrays: Sequence[StoredArray | Array]
    starts: Array
    stops: Array
    lengths: Array
    changes: tuple[Change, ...] = ()
    reads_at_once: int = 1

    @staticmethod
    def whole(arrays: Sequence[StoredArray | Array], reads_at_once: int = 1) -> "Spans":
        lengths = np.array([array.shape[-1] if array.shape else 0 for array in arrays], np.int64)
        return Spans(arrays, np.zeros_like(lengths), lengths, lengths, (), reads_at_once)

    def crop(self, starts: Any, lengths: Any, *, pad: bool = False) -> "Spans":
        """Like `span[start : start + length]` for each row. Each argument may be one number.

        Args:
            pad: Whether a crop that runs past its span's end gets zeros, instead of being shorter.
        """
        least = np.minimum(starts, lengths).min()
        if least < 0 or least.dtype.kind == "f":
            raise ValueError("A crop's start and length must be integers, from 0 up.")
        if pad:
            lengths = np.zeros_like(self.lengths) + lengths
        else:
            lengths = np.minimum(np.maximum(self.lengths - starts, 0), lengths)
        starts = np.minimum(self.starts + starts, self.stops)
        stops = np.minimum(starts + lengths, self.stops)
        return Spans(self.arrays, starts, stops, lengths, self.changes, self.reads_at_once)

    def where(self, mask: Array, otherwise: "Spans") -> "Spans":
        """These spans in the rows where `mask` is True, and the others elsewhere.

        Each row keeps what `map` did to the spans that it comes from.
        """

        def change(values: Array, row: int) -> Array:
            return (self if mask[row] else otherwise).changed(values, row)

        mask = np.array(mask, bool)
        pairs = zip(mask, self.arrays, otherwise.arrays, strict=True)
        return Spans(
            [own if chosen else other for chosen, own, other in pairs],
            np.where(mask, self.starts, otherwise.starts),
            np.where(mask, self.stops, otherwise.stops),
            np.where(mask, self.lengths, otherwise.lengths),
            self.changes if self.changes == otherwise.changes else (change,),
            max(self.reads_at_once, otherwise.reads_at_once),
        )

    def map(self, change: Change) -> "Spans":
        """Spans whose values go through `change(values, row)` when they are read.

        It must treat each value alone, as a gain does, since it sees only what is left of a span
        after later crops.
        """
        return replace(self, changes=(*self.changes, change))

    def read(self) -> list[Array]:
        """Each row's values, now. Returning the spans from the recipe is quicker."""
        return list(overlapped(self.read_row, range(len(self.arrays)), self.reads_at_once))

    def read_row(self, row: int) -> Array:
        array, start, stop = self.arrays[row], self.starts.item(row), self.stops.item(row)
        if isinstance(array, StoredArray):
            values = array.read(start, stop)
        else:
            values = array[..., start:stop] if array.ndim else array
        values = self.changed(values, row)
        if missing := self.lengths.item(row) - (stop - start):
            zeros = np.zeros((*values.shape[:-1], missing), values.dtype)
            values = np.concatenate([values, zeros], axis=-1)
        return values

    def changed(self, values: Array, row: int) -> Array:
        """A row's values after what `map` does to them."""
        for change in self.changes:
            before, values = values.shape, change(values, row)
            if (after := np.shape(values))[-1:] != before[-1:]:
                raise InputError(
                    f"A function given to `map` must keep the length, but it made {after} of "
                    f"{before}. Call `read()`, and change what that returns."
                )
        return values
