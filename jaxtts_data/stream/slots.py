"""What a step holds, before anything is read."""

from typing import NamedTuple


class Slot(NamedTuple):
    """The place of one example in a batch.

    Attributes:
        record: The position of its record in the corpus, or `FILLER`.
        row: Its row in the whole batch, of which this host may load only a part.
        key: Seeds its draws. None in evaluation, where they are seeded by the record's id.
    """

    record: int
    row: int
    key: int | None


class Step(NamedTuple):
    """Attributes:
    bucket: The number of the batch's shape.
    earlier_rows: How many rows all the steps before it have, on all hosts.
    """

    bucket: int
    slots: list[Slot]
    earlier_rows: int
