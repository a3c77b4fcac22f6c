"""The contract between a recipe and a stream. It knows nothing of hosts, workers or schedules."""

import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import positive
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.provenance import Computed, computed
from jaxtts_data.corpus.shard import StoredArray
from jaxtts_data.plan.randomness import Random, Randoms
from jaxtts_data.plan.schedule import FILLER
from jaxtts_data.storage.location import overlapped
from jaxtts_data.text.tokens import Tokens, refused_characters, unknown_characters

Widths = Mapping[str, int]
Size = int | str | Callable[[Widths], int]


@dataclass(frozen=True)
class Field:
    """One array of an example, and how it is padded.

    Attributes:
        shape: The padded shape, without the batch axis. A size is a number, the name of a bucket's
            axis, or a function of the bucket's widths. Only one size may vary, and that axis is
            padded. If all are numbers, giving `lengths` or `mask` pads the last.
        dtype: Numeric, of 32 bits or fewer.
        pad: The value that padding holds.
        lengths: The key under which the unpadded length is given, as int32.
        mask: The key under which a float32 mask of the padded axis is given: 1 is real.
        audio: Whether int16 values are samples, to be scaled to [-1, 1].
        source: The example's key, if it differs from the batch's, or a function of the example.
        batched: Instead, a function that makes every row at once from the batch's other arrays.
            A row's result must not depend on the other rows.
        filler: The value in filler rows, if it should not be that of the record they copy.
        compact_dtype: The dtype in compact batches, if a smaller one loses nothing.
        derived: Whether compact batches leave this out, with its lengths, as they do all masks.
            The recipe's `expand` must make it.
    """

    shape: tuple[Size, ...] = ()
    dtype: npt.DTypeLike = "float32"
    _: KW_ONLY
    pad: float = 0
    lengths: str | None = None
    mask: str | None = None
    audio: bool = False
    source: str | Callable[[Mapping[str, Any]], Any] | None = None
    batched: Callable[[Mapping[str, Array]], Array] | None = None
    filler: float | None = None
    compact_dtype: npt.DTypeLike | None = None
    derived: bool = False

    def __post_init__(self) -> None:
        dtype = np.dtype(self.dtype)
        if dtype.kind not in "biuf" or dtype.itemsize > 4:
            raise OptionError(f"A Field's dtype must be numeric, of 32 bits or fewer, not {dtype}.")
        if not isinstance(self.shape, tuple) or sum(map(varies, self.shape)) > 1:
            raise OptionError(
                f"A Field's shape must be a tuple with one varying size at most: {self.shape!r}."
            )
        if (self.lengths or self.mask) and (self.batched or not self.shape):
            raise OptionError(
                "A Field with lengths or a mask needs a shape, and rows to pad to it."
            )
        if dtype.kind != "f" and not holds(dtype, self.pad):
            raise OptionError(f"A Field of {dtype} cannot be padded with {self.pad!r}.")

    @property
    def axis(self) -> int:
        varying = (axis for axis, size in enumerate(self.shape) if varies(size))
        return next(varying, len(self.shape) - 1)

    def resolve(self, widths: Widths) -> tuple[int, ...]:
        if unknown := [s for s in self.shape if isinstance(s, str) and s not in widths]:
            raise OptionError(f"A Field names the axis {unknown[0]!r}, but has {list(widths)}.")
        return tuple(
            int(widths[size] if isinstance(size, str) else size(widths) if callable(size) else size)
            for size in self.shape
        )


def varies(size: Size) -> bool:
    return isinstance(size, str) or callable(size)


def holds(dtype: np.dtype[Any], value: float) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        return bool(np.array(value).astype(dtype).item() == value)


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


Columns = dict[str, Any]
"""Under each key, a value for every row: as one array, as a list, or as `Spans`."""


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


@dataclass(frozen=True)
class AllRows:
    """A `Spec.example` that is written for all rows at once. It can be used as a decorator.

    Attributes:
        make: Takes `Rows`, and returns a value for every row under each field's key: an array with
            the rows on its first axis, a list of arrays, or `Spans`. A row's values must not
            depend on the other rows.
    """

    make: Callable[[Rows], Columns]

    def __call__(self, record: Example, row: Row) -> Example:
        """One example from a record in memory, so that a plain `example` can build on this one."""
        columns = self.make(_OneRow(record, row))
        return record | {key: read_column(column)[0] for key, column in columns.items()}


def read_column(column: Any) -> Any:
    return column.read() if isinstance(column, Spans) else column


class _OneRow:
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


@dataclass(frozen=True, kw_only=True)
class TorchForm:
    """How `jd.torch.loader` hands over a recipe's batches. `recipe.torch_form(corpus)` returns it.

    The functions get and return NumPy arrays, which the loader then turns into tensors.

    Attributes:
        keep_int32: Keys that stay int32. Others of int32, uint16 and uint32 become int64.
        strings: Lists of strings to add, with one for each row. `{"names": "id"}` adds the key
            "names", which holds the records' ids. A filler row's string is empty. A packed row
            gets a list, with a string for each of its examples.
        extras: Given the trimmed batch, more entries for it: arrays, plain values or lists of them.
        least_widths: Given each trimmed field's longest row, the widths that some must keep.
        as_tuple: The keys to yield as a tuple, in place of the dict. A static or packed batch stays
            a dict, which has room for `example_mask`.
        key_set_to_none: Given the loader's `set_to_none`, the key whose value is None, if any.
        test_samples: What `loader.dataset.load_test_samples(count)` gives, as arrays.
    """

    keep_int32: Sequence[str] = ()
    strings: Mapping[str, str] = field(default_factory=dict)
    extras: Callable[[Mapping[str, Array]], Mapping[str, Any]] | None = None
    least_widths: Callable[[Mapping[str, int]], Mapping[str, int]] | None = None
    as_tuple: Sequence[str] = ()
    key_set_to_none: Callable[[str | None], str | None] | None = None
    test_samples: Callable[[int], Sequence[Sequence[Array]]] | None = None


def strings_at(corpus: Corpus, column: str, positions: Array) -> list[Any]:
    """A column's values for some records, from the index. A filler row gets an empty string."""
    if positions.ndim > 1:
        return [strings_at(corpus, column, row[row != FILLER]) for row in positions]
    return ["" if at == FILLER else corpus.view.cell(column, at) for at in positions.tolist()]


def too_long(samples: Array, option: str, limit: int, rate: float) -> Rule:
    mask = samples > limit
    shortest = f"; the shortest is {samples[mask].min() / rate:.1f} s" if mask.any() else ""
    why = f"longer than {option}={limit} ({limit / rate:.1f} s{shortest})"
    return Rule("too_long", mask, why, f"Raise {option}, or cut the recordings.")


def check_seconds(least: float | None, most: float | None) -> None:
    """Checks a recipe's `min_seconds` and `max_seconds` against each other."""
    if most is not None and (least or 0) > positive("max_seconds", most):
        raise OptionError(f"min_seconds={least} is more than max_seconds={most}.")


def outside_seconds(seconds: Array, least: float | None, most: float | None) -> list[Rule]:
    """The records beyond `min_seconds` and `max_seconds`."""
    least, most = least or 0, most or np.inf
    shorter, longer = f"shorter than min_seconds={least:g}", f"longer than max_seconds={most:g}"
    return [
        Rule("too_short", seconds < least, shorter, "Lower min_seconds."),
        Rule("too_long", seconds > most, longer, "Raise max_seconds."),
    ]


def too_many_tokens(tokens: Tokens, option: str, limit: int) -> Rule:
    why = f"with more than {option}={limit} tokens"
    return Rule("too_many_tokens", tokens.lengths > limit, why, f"Raise {option}.")


def text_rules(tokens: Tokens, unknown: Array | None = None) -> list[Rule]:
    """Blank text, text that the tokenizer refuses, and text with unknown tokens.

    `unknown` marks the records with id 0 or 1, for a recipe whose original keeps those for padding
    and "unknown". It does not apply to a Hugging Face tokenizer: T5 ends every text with 1.
    """
    corpus, adapter = tokens.corpus, tokens.adapter
    mask, reserved = tokens.reserved, adapter.reserved_ids
    if unknown is not None and not adapter.is_hugging_face:
        mask, reserved = mask | (unknown & (tokens.lengths > 0)), reserved | {0, 1}
    first_error = tokens.error(int(tokens.failed.argmax())) if tokens.failed.any() else ""
    return [
        Rule(
            "blank_text", tokens.blank, "without text", "Convert the corpus with its transcripts."
        ),
        Rule(
            "untokenizable",
            tokens.failed,
            "with text that the tokenizer refuses",
            first_error or "",
            detail=functools.partial(refused_characters, corpus, adapter),
        ),
        Rule(
            "unknown_token",
            mask,
            "with a token that is unknown or reserved",
            "Clean the text, or use a vocabulary that covers it.",
            detail=functools.partial(unknown_characters, corpus, adapter, reserved),
        ),
    ]


def lacking(corpus: Corpus, array: str) -> Rule:
    """The records that do not have this array."""
    return Rule(f"no_{array}", ~corpus.view.has(array), f"without the array {array!r}")


def unusable(corpus: Corpus, arrays: Sequence[str]) -> list[Rule]:
    """The rules that follow from a recipe's reading these arrays."""
    outputs = computed(corpus.view)
    return [
        rule
        for array in arrays
        for rule in (
            _not_computed(corpus, outputs[array]) if array in outputs else [lacking(corpus, array)]
        )
    ]


def stale(output: Computed) -> Rule:
    why = f"whose {output.name!r} is stale, since what it was computed from has changed"
    return Rule(f"stale_{output.name}", output.stale, why, f"Renew it with: {output.command}")


def _not_computed(corpus: Corpus, output: Computed) -> list[Rule]:
    name, command = output.name, output.command

    def first_failure(positions: Array) -> str:
        first = corpus.select(np.arange(len(corpus)) == positions[0])
        return "The first is {id!r}: {message}".format(**computed(first.view)[name].failures()[0])

    failed = f"whose {name!r} could not be computed"
    return [
        stale(output),
        Rule(f"failed_{name}", output.failed, failed, detail=first_failure),
        replace(lacking(corpus, name), fix=f"Compute it with: {command}"),
    ]


def own_prompt(alone: Array) -> Rule:
    return Rule("own_prompt", alone, "with no other clip to take a prompt from")


def eligible(corpus: Corpus, arrays: Sequence[str], rules: Sequence[Rule]) -> Array:
    """The records that have the arrays, and that no rule applies to."""
    return apply([*unusable(corpus, arrays), *rules], len(corpus))[0]


def apply(rules: Sequence[Rule], size: int) -> tuple[Array, list[Rule]]:
    """Returns a mask of the records that no rule applies to, and the rules that apply to some.

    A record that several rules apply to stays in the mask of the first alone, to be counted once.
    """
    left = np.ones(size, bool)
    applied = []
    for rule in rules:
        mask = left & rule.mask
        if mask.any():
            applied.append(replace(rule, mask=mask))
            left &= ~mask
    return left, applied


def nothing_fits(what: str, rules: Sequence[Rule]) -> str:
    """The message for a corpus of which `apply` left nothing."""
    if not rules:
        return f"No record fits {what}: the corpus is empty. Check what was selected from it."
    rules = sorted(rules, key=lambda rule: -int(rule.mask.sum()))
    counts = "; ".join(f"{rule.mask.sum():,} {rule.why or rule.reason}" for rule in rules)
    lines = [f"No record fits {what}: {counts}."]
    for rule in rules:
        lines += [rule.fix, rule.detail(np.flatnonzero(rule.mask)) if rule.detail else ""]
    return "\n".join(filter(None, lines))


class RowFlag(enum.IntFlag):
    """The bits of a batch's `row_flags`."""

    FILLER = 1
    """The row only fills the shape: `example_mask` is False and `record_id` is -1."""
    UNREADABLE = 2
    """The planned record is damaged, and `on_error="mask"` put filler in its place."""
    SHORTENED = 4
    """A randomly chosen part, such as a prompt, did not fit its bucket, and was shortened."""
    TRUNCATED = 8
    """A record is longer than the recipe's limit, and was cut."""
    STAND_IN = 16
    """A prompt or partner clip is damaged, and `on_error="mask"` used another in its place."""
