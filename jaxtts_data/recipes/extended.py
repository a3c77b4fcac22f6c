"""`Extended`: a recipe with more fields, or with a function applied to its records."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import one_of, positive
from jaxtts_data.base.wording import some_of
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.digests import array_digest
from jaxtts_data.corpus.fields import as_numbers, field_names
from jaxtts_data.corpus.provenance import computed, why_mixed
from jaxtts_data.recipes import record_transform
from jaxtts_data.recipes.arrays import ArrayInfo
from jaxtts_data.recipes.record_transform import Step
from jaxtts_data.spec import (
    AllRows,
    Field,
    Recipe,
    Rule,
    Spec,
    TorchForm,
)
from jaxtts_data.spec.contract import (
    Amended,
    Fittable,
    Wrapper,
    check_recipe,
    columns_read,
    expandable,
    is_for_training,
    torch_form_of,
)
from jaxtts_data.spec.padding import holds
from jaxtts_data.spec.rules import stale, unusable
from jaxtts_data.storage.cache import cached_digest
from jaxtts_data.storage.location import overlapped

Wanted = Sequence[str | int] | Field | None


@dataclass(frozen=True)
class Extended(Wrapper):
    """Any recipe, with more of the corpus in its batches, or with each record changed first.

    Attributes:
        recipe: The recipe to extend. Its own random draws stay as they are.
        fields: What to add to the batch: columns of numbers, or stored arrays of one shape, as in
            `["mos"]`. A mapping says more of each. A column of strings needs its labels, in the
            order of their ids, as in `{"emotion": ["sad", "happy"], "mos": None}`. A `Field`
            describes a value that `transform` puts in the record.
        missing: By column, the number or the label that stands in for a record that has no value
            there. Without one, such a record is excluded.
        transform: A function `(record, rng)` that returns the changed record, a Grain `Map` or
            `RandomMap`, or a list of these. `rng` is a seeded `numpy.random.Generator`. The
            fingerprint covers a function's name and its `functools.partial` arguments, but not
            its code.
        transform_others: Whether the other records that a row reads, such as its prompt, are
            transformed too. They get the same draws as the row's own record.
        max_stretch: Lets `transform` change the audio's length: to at most this many times what it
            was. Buckets and the recipe's limits then go by that longest length.
    """

    recipe: Recipe = field(metadata={"uncovered": ["corpus"]})
    _: KW_ONLY
    fields: Sequence[str] | Mapping[str, Wanted] = ()
    missing: Mapping[str, float | str] = field(default_factory=dict)
    transform: Step | Sequence[Step] | None = field(
        default=(), metadata={"uncovered": ["corpus", "tokenizer"]}
    )
    transform_others: bool = True
    max_stretch: float | None = None

    def __post_init__(self) -> None:
        check_recipe(self.recipe)
        names = [self.fields] if isinstance(self.fields, str) else self.fields
        is_listed = isinstance(names, Mapping | list | tuple)
        if not is_listed or not all(isinstance(name, str) for name in names):
            raise OptionError(
                f'fields must be such as ["mos"] or {{"emotion": ["sad", "happy"]}}, not {names!r}.'
            )
        wanted = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names)
        object.__setattr__(self, "fields", wanted)
        columns = [key for key, how in wanted.items() if not isinstance(how, Field)]
        if not isinstance(self.missing, Mapping) or self.missing.keys() - columns:
            raise OptionError(
                f"missing must map some of fields that are columns ({some_of(columns)}) to a "
                f"value, and is {self.missing!r}."
            )
        one_of("transform_others", self.transform_others, (True, False))
        object.__setattr__(self, "transform", record_transform.steps(self.transform))
        if self.max_stretch is not None:
            if positive("max_stretch", self.max_stretch) < 1:
                raise OptionError("max_stretch must be 1 or more. With 1, audio may get shorter.")
            if not self.transform:
                raise OptionError("max_stretch needs a transform. Pass one, or leave it out.")

    @property
    def train(self) -> bool:
        """The recipe's own."""
        return is_for_training(self.recipe)

    @property
    def columns_read(self) -> Sequence[str] | None:
        """Those of the recipe, the steps and `fields`. None if one of them does not say."""
        each = [columns_read(reader) for reader in (self.recipe, *self._steps)]
        added = [name for name, how in self._wanted.items() if not isinstance(how, Field)]
        return None if None in each else [*added, *(name for names in each for name in names or ())]

    def expand(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """The recipe's own, if it has one."""
        return expandable(self.recipe).expand(batch)

    def fitted_to_pack(self, width: int) -> "Extended":
        """The recipe's own, if it has one."""
        own = self.recipe
        fitted = own.fitted_to_pack(width) if isinstance(own, Fittable) else own
        return self if fitted is own else replace(self, recipe=fitted)

    @property
    def _wanted(self) -> Mapping[str, Wanted]:
        assert isinstance(self.fields, Mapping)
        return self.fields

    @property
    def _steps(self) -> tuple[Step, ...]:
        assert isinstance(self.transform, tuple)
        return self.transform

    def spec(self, corpus: Corpus) -> Spec:
        spec, wanted = self.recipe.spec(corpus), self._wanted
        own = {key: _as_added(key, how) for key, how in wanted.items() if isinstance(how, Field)}
        stored = {
            key: _stored(corpus, key, how, self.missing.get(key))
            for key, how in wanted.items()
            if not isinstance(how, Field)
        }
        fields = own | {key: _as_added(key, made.field) for key, made in stored.items()}
        if clash := _keys({**spec.fields, **spec.compact_fields}) & _keys(fields):
            raise OptionError(f"The recipe's batches have {min(clash)!r} already. Leave it out.")

        # One `Extended` may hold another, which needs draws and names of its own.
        name = "extension"
        while name in spec.depends_on:
            name += " again"
        sources = {key: _source(key) for key in own if own[key].source == _source(key)}
        if self.max_stretch is not None:
            spec = record_transform.with_room(self.recipe, corpus, spec, self.max_stretch)
        if self._steps:
            limits = record_transform.Limits(spec.arrays, sources, self.max_stretch)
            spec = record_transform.applied(spec, self._steps, limits, name, self.transform_others)
        elif sources:
            raise OptionError(f"{min(sources)!r} is given as a Field, so a transform must make it.")
        classes, contents = self._class_names(), {key: s.content for key, s in stored.items()}

        def first_content() -> str:
            arrays = {key: view_of(corpus).digest([key]) for key in stored if key in corpus.arrays}
            return digest(classes, contents | arrays)

        content = Amended(digest(classes, contents), first_content)
        return replace(
            spec,
            example=_with_values(AllRows.of(spec.example), stored),
            fields={**spec.fields, **fields},
            exclude=[*spec.exclude, *(rule for made in stored.values() for rule in made.exclude)],
            depends_on={**spec.depends_on, name: content},
        )

    def torch_form(self, corpus: Corpus) -> TorchForm:
        """The recipe's own. If that is a tuple, the new fields follow its last item."""
        form = torch_form_of(self.recipe, corpus)
        return replace(form, as_tuple=[*form.as_tuple, *self._wanted]) if form.as_tuple else form

    def _class_names(self) -> list[str]:
        """A fingerprint has a nested dataclass's options, but not which class it is."""
        parts = [self.recipe, *self._steps]
        return [type(part).__name__ for part in parts if dataclasses.is_dataclass(part)]


def _source(key: str) -> str:
    """A new field's key in the example, where the recipe may use the plain one for itself."""
    return f"added {key}"


def _as_added(key: str, given: Field) -> Field:
    source = given.source or (None if given.batched else _source(key))
    return replace(given, source=source)


def _keys(fields: Mapping[str, Field]) -> set[str]:
    return {key for name, f in fields.items() for key in (name, f.lengths, f.mask) if key}


def _with_values(example: AllRows, stored: Mapping[str, "_Stored"]) -> AllRows:
    takes = {_source(key): made.take for key, made in stored.items()}
    return AllRows(
        lambda rows: example.make(rows) | {k: t(rows.positions) for k, t in takes.items()}
    )


class _Stored(NamedTuple):
    """A field, with a function that gives its values for some positions, and a hash of them all."""

    field: Field
    take: Callable[[Any], Array]
    exclude: list[Rule]
    content: str | None


def _stored(
    corpus: Corpus, name: str, labels: Sequence[str | int] | None, missing: float | str | None
) -> _Stored:
    if name in corpus.arrays:
        if labels is not None or missing is not None:
            raise OptionError(f"{name!r} is an array, which takes neither labels nor `missing`.")
        return _array(corpus, name)
    if name not in corpus.columns:
        known = some_of([*corpus.columns, *corpus.arrays], 30)
        raise OptionError(f"The corpus has no column or array {name!r}. It has {known}.")
    column = corpus.column(name)
    if pa.types.is_nested(column.type):
        raise OptionError(f"The column {name!r} holds lists. Store it as an array to load it.")
    absent = np.asarray(pc.is_null(column, nan_is_null=True))
    if _holds_text(column):
        absent = absent | np.asarray(pc.equal(column, "").fill_null(True))
    exclude = _stale(corpus, name)
    if labels is None:
        is_text_field = _holds_text(column) and name in field_names(view_of(corpus))
        if is_text_field and (parsed := as_numbers(column)):  # A CSV's cells are stored as text.
            column, is_wrong = parsed.values.cast(pa.float64(), safe=False), parsed.is_wrong
            absent = np.asarray(column.is_null()) & ~is_wrong
            why, fix = f"whose {name!r} is not a number", "Correct or clear it with jd.edit."
            exclude.append(Rule(f"unreadable_{name}", is_wrong, why, fix))
        values = _numbers(column, name)
    else:
        values = _ids(column, name, labels)
        absent = absent & (values < 0)
        if isinstance(missing, str) and missing in labels:
            missing = labels.index(missing)
        why, fix = f"whose {name!r} is not among its labels", "Add their labels to fields."
        exclude.append(Rule(f"unlisted_{name}", (values < 0) & ~absent, why, fix))
    if missing is None:
        fix = f"To keep them, give them a value with missing={{{name!r}: ...}}."
        exclude.append(Rule(f"no_{name}", absent, f"without a value for {name!r}", fix))
    elif isinstance(missing, Real) and (values.dtype.kind == "f" or holds(values.dtype, missing)):
        values = np.where(absent, np.array(missing, values.dtype), values)
    else:
        raise OptionError(
            f"missing gives {name!r} the value {missing!r}, which is no {values.dtype}. Give it "
            "such a number, or one of its labels if they are strings."
        )
    return _Stored(Field((), values.dtype.name), values.take, exclude, cached_digest(values))


def _holds_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def _numbers(column: pa.ChunkedArray, name: str) -> Array:
    if _holds_text(column):
        # Ids that were chosen here would change with the corpus, and a checkpoint needs its own.
        found = some_of(sorted(filter(None, column.unique().to_pylist())), 20)
        raise OptionError(
            f"The column {name!r} holds text, and a batch holds numbers. List its labels in the "
            f"order of their ids, as in fields={{{name!r}: [{found}]}}."
        )
    if pa.types.is_boolean(column.type):
        return np.asarray(column.fill_null(False))
    if not pa.types.is_integer(column.type):
        return np.asarray(column.cast(pa.float32(), safe=False).fill_null(0))
    try:
        return np.asarray(column.cast(pa.int32()).fill_null(0))
    except pa.ArrowInvalid as error:
        raise OptionError(f"The column {name!r} does not fit a batch's int32: {error}.") from None


def _ids(column: pa.ChunkedArray, name: str, labels: Sequence[str | int]) -> Array:
    """Each record's place among the labels, or -1."""
    if not (_holds_text(column) or pa.types.is_integer(column.type)):
        raise OptionError(f"The column {name!r} takes no labels. Give it None in fields.")
    kind = str if _holds_text(column) else int
    is_listed = isinstance(labels, list | tuple) and all(isinstance(n, kind) for n in labels)
    if not is_listed or len(set(labels)) < len(labels) or not labels:
        raise OptionError(
            f"fields must give {name!r} a list of its labels, each a {kind.__name__} and listed "
            f"once, or None to take its numbers as they are. It has {labels!r:.200}."
        )
    return np.asarray(pc.index_in(column, pa.array(labels).cast(column.type)).fill_null(-1))


def _stale(corpus: Corpus, name: str) -> list[Rule]:
    view = view_of(corpus)
    output = computed(view).get(name)
    if output and name in field_names(view) and (why := why_mixed(view, name)):
        raise OptionError(why)
    return [stale(output)] if output else []


def _array(corpus: Corpus, name: str) -> _Stored:
    stored = ArrayInfo(corpus, name)
    if name == "audio" or stored.varying_axes():
        raise OptionError(
            f"The length of {name!r} differs between records, and fields takes arrays of one "
            "shape. TextToSpeech(arrays=...) pads such an array, and so can a recipe of your own."
        )
    view, (shape, odd) = view_of(corpus), stored.padded_shape(None, 0)

    def take(positions: Any) -> Array:
        at_once = view.reads_at_once_now()
        records = overlapped(lambda n: view.read(int(n), [name]), positions, at_once)
        return np.stack([record[name] for record in records])

    exclude = [*unusable(corpus, [name]), odd]
    return _Stored(Field(shape, stored.batch_dtype), take, exclude, array_digest(view, name))
