"""What a step holds, before anything is read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.plan.schedule import FILLER


class Slots(NamedTuple):
    """The places of the examples in a batch, or in this host's part of it.

    Attributes:
        bucket: The number of the batch's shape.
        records: For each slot, the position of its record in the corpus, or `FILLER`.
        rows: Its row in the whole batch.
        numbers: Its row's number in the whole stream. None in evaluation, where a slot's draws go
            by its record's id.
        keys: What seeds its draws, as uint64. Without a number it is 0, until the maker of the
            batch hashes the record's id.
        places: If rows are packed, an array of (rows, segments) that is True where a slot is.
            There are no slots of filler then, and `numbers` count examples.
    """

    bucket: int
    records: list[int]
    rows: list[int]
    numbers: list[int | None]
    keys: Array
    places: Array | None = None

    @property
    def record_ids(self) -> Array:
        if self.places is None:
            return np.array(self.records, np.int32)
        ids = np.full(self.places.shape, FILLER, np.int32)
        ids[self.places] = self.records
        return ids

    def take(self, some: Sequence[int]) -> "Slots":
        """Some of the slots, each as a row of its own."""
        return Slots(
            self.bucket,
            [self.records[n] for n in some],
            [self.rows[n] for n in some],
            [self.numbers[n] for n in some],
            self.keys.take(some),
        )
