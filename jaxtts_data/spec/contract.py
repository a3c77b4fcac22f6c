"""What a recipe is, and the `Spec` by which a stream knows it."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeGuard, runtime_checkable

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import speaks_for
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.plan.schedule import FILLER
from jaxtts_data.spec.padding import Field
from jaxtts_data.spec.rows import Example, Row
from jaxtts_data.spec.rules import Rule


@dataclass(frozen=True, eq=False)
class Axis:
    """A length that varies between records, and has a static width in each bucket.

    Attributes:
        lengths: For each record of the corpus, the most that an example of it needs.
        multiple: Widths are multiples of this.
        per_second: How many units make a second. `batch_seconds` needs it on the first axis.
        width: The width of every bucket, for a model that must always get the same one.
        typical: Each record's mean length, if draws make it vary. Only the report uses it.
        frames: If the model itself cuts this axis into frames and attends over them, how many it
            makes of a width. `align` then counts those.
    """

    lengths: Array
    multiple: int = 1
    per_second: float | None = None
    width: int | None = None
    typical: Array | None = None
    frames: Callable[[int], int] | None = None


@dataclass(frozen=True)
class Amended:
    """A value of `Spec.depends_on`, and what gives the one in its place in states of version 1."""

    now: Any
    first: Callable[[], Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class Spec:
    """How a recipe turns one corpus into examples.

    Attributes:
        axes: The lengths that decide buckets. Records are sorted into buckets by the first.
        example: Makes a dict with an entry for each field, from a record and its row. It must
            depend on nothing else, leave the record as it is, and use NumPy, not JAX. It may add
            `row_flags`. An `AllRows` is the fast way to write it.
        fields: The batch's arrays, and how they are padded.
        compact_fields: Arrays that only compact batches have, such as the audio of a `derived` mel.
        arrays: The stored arrays that `example` gets. Records that lack one are excluded.
        exclude: Records that are not eligible. Each is counted under the first rule that applies.
        count: Records to count and list without excluding them, such as those that get truncated.
        sample_rate: The rate at which `example` gets audio. None leaves each record's own.
        prepare: What to do to each record before `example`, with no randomness: a function, or a
            list of Grain `Map`s. If those only trim and level, as `TrimSilence` does, what they
            find in a clip is kept in the cache folder, and later only its crops are read.
        examples_per_record: How many adjacent rows one read of a record fills.
        weights: What `weights="auto"` means on an endless training stream: a name such as
            "language", or a number for each record, in proportion to which it is drawn.
        seconds: How much audio each record's example holds, for shares in seconds. By default
            that is the record's duration, or without audio its length on the first axis.
        depends_on: By name, whatever else decides the examples, for the fingerprint: a hash as a
            string, such as `Tokens.fingerprint`; a `Corpus` whose `arrays` are read too; or an
            array, a JSON value, or a tuple of those two kinds.
        pcm: For speed. Whether `example` accepts int16 audio, which saves a copy. Otherwise it
            gets float32.
        cache_bytes: For speed. How many bytes of prepared records each process may keep, where
            records are read whole or where they all fit.
    """

    axes: Mapping[str, Axis]
    example: Callable[[Example, Row], Example]
    fields: Mapping[str, Field]
    compact_fields: Mapping[str, Field] = field(default_factory=dict)
    arrays: Sequence[str] = ("audio",)
    exclude: Sequence[Rule] = ()
    count: Sequence[Rule] = ()
    sample_rate: int | None = None
    prepare: Callable[[Example], Example] | Sequence[Any] | None = None
    examples_per_record: int = 1
    weights: str | Array | None = None
    seconds: Array | None = None
    depends_on: Mapping[str, Any] = field(default_factory=dict)
    pcm: bool = False
    cache_bytes: int = 0

    def prepared(self, record: Example) -> Example:
        """A record after `prepare`."""
        if callable(self.prepare):
            return self.prepare(record)
        for step in self.prepare or ():
            record = step.map(record)
        return record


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
    """A column's values at a batch's positions in a corpus, for `TorchForm.extras`.

    A filler row gets an empty string, and a packed row a list with a value for each example.
    """
    if positions.ndim > 1:
        return [strings_at(corpus, column, row[row != FILLER]) for row in positions]
    return ["" if at == FILLER else view_of(corpus).cell(column, at) for at in positions.tolist()]


@runtime_checkable
class Recipe(Protocol):
    """A frozen dataclass of options. With a `train` option of False, it is for evaluation.

    Its optional methods are those of `Expandable`, `Fittable` and `HasTorchForm`. An optional
    attribute, `columns_read`, names the labels and fields that it reads, so that a run resumes when
    others change. It counts only in the class that defines `spec`.
    """

    def spec(self, corpus: Corpus) -> Spec: ...


@runtime_checkable
class Expandable(Protocol):
    """A recipe that allows `compact=True`."""

    def expand(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """The ordinary batch from a compact one, on JAX. Users call it in the jitted step."""


@runtime_checkable
class Fittable(Protocol):
    """A recipe whose examples can do with less, if a packed row would not hold them."""

    def fitted_to_pack(self, width: int) -> Recipe:
        """A recipe that keeps to this width on its first axis where it can, or else itself."""


@runtime_checkable
class HasTorchForm(Protocol):
    """A recipe whose batches `jd.torch.loader` hands over in a form of their own."""

    def torch_form(self, corpus: Corpus) -> TorchForm: ...


@runtime_checkable
class HasTokenizer(Protocol):
    """A recipe with a `tokenizer` option, with which the commands show its text."""

    @property
    def tokenizer(self) -> Any: ...


class Wrapper:
    """A recipe around another, which is the one with the options and the `expand`."""

    recipe: Recipe


def innermost(recipe: Recipe) -> Recipe:
    return innermost(recipe.recipe) if isinstance(recipe, Wrapper) else recipe


def is_recipe(value: object) -> TypeGuard[Recipe]:
    return isinstance(value, Recipe) and not isinstance(value, type)


def check_recipe(recipe: object) -> None:
    if not is_recipe(recipe):
        raise OptionError(f"recipe must be an instance such as XTTS(...), not {recipe!r}.")


def is_for_training(recipe: Recipe) -> bool:
    return bool(getattr(recipe, "train", True))


def columns_read(reader: object) -> Sequence[str] | None:
    """The labels and fields that a recipe or a transform says it reads. None stands for all."""
    work = next((name for name in ("spec", "random_map", "map") if hasattr(reader, name)), None)
    if not speaks_for(reader, "columns_read", work or "__call__"):
        return None
    names = reader.columns_read  # type: ignore[attr-defined]
    is_listed = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if names is not None and not is_listed:
        raise OptionError(f'columns_read must be such as ("text", "language"), not {names!r}.')
    return None if names is None else tuple(names)


def tokenizer_of(recipe: Recipe) -> Any:
    return inner.tokenizer if isinstance(inner := innermost(recipe), HasTokenizer) else None


def expandable(recipe: Recipe) -> Expandable:
    if not isinstance(inner := innermost(recipe), Expandable):
        raise OptionError(f"compact=True needs {type(inner).__name__} to have an expand method.")
    return inner


def torch_form_of(recipe: Recipe, corpus: Corpus) -> TorchForm:
    return recipe.torch_form(corpus) if isinstance(recipe, HasTorchForm) else TorchForm()
