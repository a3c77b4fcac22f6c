"""What a step holds, before anything is read."""

from typing import NamedTuple

from jaxtts_data.base.audio import Array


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
    """

    bucket: int
    records: list[int]
    rows: list[int]
    numbers: list[int | None]
    keys: Array

    def part(self, start: int, stop: int) -> "Slots":
        some = slice(start, stop)
        return Slots(
            self.bucket, self.records[some], self.rows[some], self.numbers[some], self.keys[some]
        )
