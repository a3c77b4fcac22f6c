"""`Extended`: a recipe with more fields, or with a function applied to its records."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import one_of, positive
from jaxtts_data.base.wording import some_of
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.recipes import transforming
from jaxtts_data.recipes.added_fields import Added, Wanted, added
from jaxtts_data.recipes.transforming import Step
from jaxtts_data.spec.all_rows import AllRows
from jaxtts_data.spec.contract import Example, Recipe, Row, Spec
from jaxtts_data.spec.field import Field
from jaxtts_data.spec.torch_form import TorchForm


@dataclass(frozen=True)
class Extended:
    """Any recipe, with more of the corpus in its batches, or with each record changed first.

    It has the attributes and methods of `recipe` too, such as `train` and `expand`.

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
        if isinstance(self.recipe, type) or not hasattr(self.recipe, "spec"):
            raise OptionError(f"recipe must be an instance such as XTTS(...), not {self.recipe!r}.")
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
        object.__setattr__(self, "transform", transforming.steps(self.transform))
        if self.max_stretch is not None:
            if positive("max_stretch", self.max_stretch) < 1:
                raise OptionError("max_stretch must be 1 or more. With 1, audio may get shorter.")
            if not self.transform:
                raise OptionError("max_stretch needs a transform. Pass one, or leave it out.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "recipe":  # Unpickling asks before there is a recipe.
            raise AttributeError(name)
        return getattr(self.recipe, name)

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
            key: added(corpus, key, how, self.missing.get(key))
            for key, how in wanted.items()
            if not isinstance(how, Field)
        }
        fields = own | {key: _as_added(key, made.field) for key, made in stored.items()}
        if clash := _keys(spec.fields) & _keys(fields):
            raise OptionError(f"The recipe's batches have {min(clash)!r} already. Leave it out.")

        # One `Extended` may hold another, which needs draws and names of its own.
        name = "extension"
        while name in spec.depends_on:
            name += " again"
        sources = {key: _source(key) for key in own if own[key].source == _source(key)}
        if self.max_stretch is not None:
            spec = transforming.with_room(self.recipe, corpus, spec, self.max_stretch)
        if self._steps:
            limits = transforming.Limits(spec.arrays, sources, self.max_stretch)
            spec = transforming.applied(spec, self._steps, limits, name, self.transform_others)
        elif sources:
            raise OptionError(f"{min(sources)!r} is given as a Field, so a transform must make it.")
        content = digest(self._class_names(), {key: made.content for key, made in stored.items()})
        return replace(
            spec,
            example=_with_values(spec.example, stored),
            fields={**spec.fields, **fields},
            exclude=[*spec.exclude, *(rule for made in stored.values() for rule in made.exclude)],
            depends_on={**spec.depends_on, name: content},
        )

    def torch_form(self, corpus: Corpus) -> TorchForm:
        """The recipe's own. If that is a tuple, the new fields follow its last item."""
        own = getattr(self.recipe, "torch_form", None)
        form: TorchForm = own(corpus) if own else TorchForm()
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


def _with_values(
    example: Callable[[Example, Row], Example], stored: Mapping[str, Added]
) -> Callable[[Example, Row], Example]:
    """The same kind of `example`, so that a recipe that reads crops alone still does."""
    takes = {_source(key): made.take for key, made in stored.items()}
    if isinstance(example, AllRows):
        make = example.make
        return AllRows(lambda rows: make(rows) | {k: t(rows.positions) for k, t in takes.items()})
    return lambda record, row: (
        example(record, row) | {key: take([row.position])[0] for key, take in takes.items()}
    )
