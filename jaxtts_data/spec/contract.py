"""What a recipe says about a corpus. It knows nothing of hosts, workers or schedules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from jaxtts_data.base.audio import Array
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.plan.hashing import Random
from jaxtts_data.spec.field import Field

Example = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Axis:
    """A length that varies between records, and has a static width in each bucket.

    Attributes:
        lengths: For each record of the corpus, the most that an example of it needs.
        multiple: Widths are multiples of this.
        per_second: How many units make a second. `batch_seconds` needs it on the first axis.
        width: The width of every bucket, for a model that must always get the same one.
        typical: Each record's mean length, if draws make it vary. Only the report uses it.
    """

    lengths: Array
    multiple: int = 1
    per_second: float | None = None
    width: int | None = None
    typical: Array | None = None


@dataclass(frozen=True, eq=False)
class Rule:
    """Marks the records that a recipe leaves out or counts, and says why.

    Attributes:
        reason: A short name, such as "too_long".
        mask: True for each record that the rule applies to.
        why: Follows a count in messages, as in "412 longer than max_wav_length=255995".
        fix: A sentence that says what to do about it.
        corpus: The corpus that `mask` is about, if it is not the one being batched.
        detail: Given the positions of the records that the rule excluded, a sentence on what is
            wrong with them, such as their unknown characters. It looks at a bounded sample.
    """

    reason: str
    mask: Array
    why: str = ""
    fix: str = ""
    corpus: Corpus | None = None
    detail: Callable[[Array], str] | None = None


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


@dataclass(frozen=True, eq=False, kw_only=True)
class Spec:
    """How a recipe turns one corpus into examples.

    Attributes:
        axes: The lengths that decide buckets. Records are sorted into buckets by the first.
        example: Makes a dict with an entry for each field, from a record and its row. It must
            depend on nothing else, leave the record as it is, and use NumPy, not JAX. It may add
            `row_flags`. An `AllRows` is the fast way to write it.
        fields: The batch's arrays, and how they are padded.
        arrays: The stored arrays that `example` gets. Records that lack one are excluded.
        exclude: Records that are not eligible. Each is counted under the first rule that applies.
        count: Records to count and list without excluding them, such as those that get truncated.
        sample_rate: The rate at which `example` gets audio. None leaves each record's own.
        pcm: Whether `example` accepts int16 audio, which saves a copy. Otherwise it gets float32.
        prepare: A step with no randomness that runs on each record before `example`, so that its
            result can be cached.
        cache_bytes: How many bytes of prepared records each process may keep.
        examples_per_record: How many adjacent rows one read of a record fills.
        weights: What `weights="auto"` means on an endless training stream: a name such as
            "language", or a number for each record, in proportion to which it is drawn.
        seconds: How much audio each record's example holds, for shares in seconds. By default
            that is the record's duration, or without audio its length on the first axis.
        depends_on: By name, whatever else decides the examples: an array, such as speakers' ids, or
            a hash, such as that of the token ids.
    """

    axes: Mapping[str, Axis]
    example: Callable[[Example, Row], Example]
    fields: Mapping[str, Field]
    arrays: Sequence[str] = ("audio",)
    exclude: Sequence[Rule] = ()
    count: Sequence[Rule] = ()
    sample_rate: int | None = None
    pcm: bool = False
    prepare: Callable[[Example], Example] | None = None
    cache_bytes: int = 0
    examples_per_record: int = 1
    weights: str | Array | None = None
    seconds: Array | None = None
    depends_on: Mapping[str, str | Array] = field(default_factory=dict)


class Recipe(Protocol):
    """A frozen dataclass of options. With a `train` option of False, it is for evaluation."""

    def spec(self, corpus: Corpus) -> Spec: ...
