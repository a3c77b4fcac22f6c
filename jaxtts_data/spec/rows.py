"""What a recipe's `example` is given: one `Row` at a time, or all the `Rows` of a batch."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.plan.randomness import Random, Randoms
from jaxtts_data.spec.spans import Spans
from jaxtts_data.storage.location import overlapped

Example = dict[str, Any]
Columns = dict[str, Any]
"""Under each key, a value for every row: as one array, as a list, or as `Spans`."""

EXAMPLES = "each row's example"
"""A column of dicts with more of each row's entries. It may be an iterator: see `AllRows.of`."""


class Row(Protocol):
    """What an example is made with, beside its record."""

    @property
    def position(self) -> int:
        """The record's position in the corpus."""

    @property
    def random(self) -> Random:
        """The row's own draws. In evaluation they depend on the record's id alone."""

    @property
    def widths(self) -> Mapping[str, int]:
        """The most that the example may hold on each axis.

        That is the bucket's width. When rows are packed, it is the record's own `Axis.lengths`.
        """

    def read(self, position: int, corpus: Corpus | None = None) -> Example:
        """Another record, of this corpus or another, in the same form as the row's own."""

    def try_read(self, position: int, corpus: Corpus | None = None) -> Example | None:
        """As `read`, for a record that the example can do without.

        With `on_error="mask"`, a damaged record gives None here, and the row is kept and flagged.
        """

    def pick(self, stream: str, size: int) -> int:
        """A number below `size`, such as the position of a record in a second corpus.

        Unlike random draws, the rows that ask with one `stream` name get every number once, in a
        shuffled order, before any comes again. In packed rows that evens out only over a pass.
        """


class Rows(Protocol):
    """What `Row` gives for one row, for all the rows that this host loads."""

    @property
    def positions(self) -> Array:
        """The positions of the rows' records in the corpus."""

    @property
    def random(self) -> Randoms:
        """Each draw gives an array, with a value for each row."""

    @property
    def widths(self) -> Mapping[str, int]:
        """The bucket's width on each axis."""

    def room(self) -> list[Mapping[str, int]]:
        """Each row's `Row.widths`. They differ from `widths` when rows are packed."""

    def spans(self, name: str = "audio") -> Spans:
        """One of `Spec.arrays`, whole, for each row's record. Nothing is read yet."""

    def arrays(self) -> list[Example]:
        """Reads all of `Spec.arrays` for each row. For small arrays that is the quickest way."""

    def other_arrays(self, positions: Array, corpus: Corpus | None = None) -> list[Example | None]:
        """As `arrays`, for other records. It gives None where `others` would find none."""

    def others(
        self, positions: Array, corpus: Corpus | None = None, name: str = "audio"
    ) -> tuple[Spans, Array]:
        """As `spans`, for other records, such as prompts. It also returns which rows have one.

        A row has none if its position is -1, or if that record is damaged and `on_error="mask"`.
        Its span is then that of its own record.
        """

    def pick(self, stream: str, size: int) -> Array:
        """As `Row.pick`, for each row."""

    def each(self, example: Callable[[Example, Row], Example]) -> Iterator[Example]:
        """What a plain `example` makes of each row's record. Each is read when it is due."""


@dataclass(frozen=True)
class AllRows:
    """A `Spec.example` that is written for all rows at once. It can be used as a decorator.

    Attributes:
        make: Takes `Rows`, and returns a value for every row under each field's key: an array with
            the rows on its first axis, a list of arrays, or `Spans`. A row's values must not
            depend on the other rows.
    """

    make: Callable[[Rows], Columns]

    @staticmethod
    def of(example: Callable[[Example, Row], Example]) -> "AllRows":
        """Any `Spec.example` in this form.

        A plain one's examples are made as they are padded, while they are in the CPU's cache.
        """
        if isinstance(example, AllRows):
            return example
        return AllRows(lambda rows: {EXAMPLES: rows.each(example)})

    def __call__(self, record: Example, row: Row) -> Example:
        """One example from a record in memory, so that a plain `example` can build on this one."""
        (example,) = by_row(self.make(_OneRow(record, row)), 1)
        return record | example


def by_row(columns: Columns, rows: int) -> Iterator[Example]:
    """Each row's values, as a dict. Spans are read when due, so the next reuses their memory."""
    examples: Iterable[Example] = columns.get(EXAMPLES, itertools.repeat({}, rows))
    others = {
        key: overlapped(each.read_row, range(rows), each.reads_at_once)
        if isinstance(each, Spans)
        else map(each.__getitem__, range(rows))
        for key, each in columns.items()
        if key != EXAMPLES
    }
    for example, *values in zip(examples, *others.values(), strict=True):
        yield {**example, **dict(zip(others, values, strict=True))}


def read_column(column: Any) -> Any:
    return column.read() if isinstance(column, Spans) else column


class _OneRow:
    """`Rows` for one `Row` and its record."""

    def __init__(self, record: Example, row: Row) -> None:
        self._record, self._row = record, row
        self.positions, self.widths = np.array([row.position]), row.widths
        self.random = Randoms.of([row.random])

    def room(self) -> list[Mapping[str, int]]:
        return [self.widths]

    def spans(self, name: str = "audio") -> Spans:
        return Spans.whole([self._record[name]])

    def arrays(self) -> list[Example]:
        return [dict(self._record)]

    def other_arrays(self, positions: Array, corpus: Corpus | None = None) -> list[Example | None]:
        return [self._row.try_read(int(positions[0]), corpus) if positions[0] >= 0 else None]

    def others(
        self, positions: Array, corpus: Corpus | None = None, name: str = "audio"
    ) -> tuple[Spans, Array]:
        (other,) = self.other_arrays(positions, corpus)
        return Spans.whole([(other or self._record)[name]]), np.array([other is not None])

    def pick(self, stream: str, size: int) -> Array:
        return np.array([self._row.pick(stream, size)])

    def each(self, example: Callable[[Example, Row], Example]) -> Iterator[Example]:
        yield example(self._record, self._row)
