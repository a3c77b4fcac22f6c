"""A corpus's column, or one of its stored arrays, as a field of a batch."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import some_of
from jaxtts_data.corpus.computed import computed
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.numbers import field_names, is_mostly_numbers, parse_numbers
from jaxtts_data.files.overlap import overlapped
from jaxtts_data.files.saved import saved_digest
from jaxtts_data.recipes import arrays
from jaxtts_data.recipes.frames import wide_dtype
from jaxtts_data.spec import rules
from jaxtts_data.spec.contract import Rule
from jaxtts_data.spec.field import Field, holds

Wanted = Sequence[str | int] | Field | None


class Added(NamedTuple):
    """A field, with a function that gives its values for some positions, and a hash of them all."""

    field: Field
    take: Callable[[Any], Array]
    exclude: list[Rule]
    content: str


def added(
    corpus: Corpus, name: str, labels: Sequence[str | int] | None, missing: float | str | None
) -> Added:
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
        if _holds_text(column) and name in field_names(corpus.view) and is_mostly_numbers(column):
            column, is_wrong = parse_numbers(column)  # A CSV's cells are stored as text.
            column = column.cast(pa.float64(), safe=False)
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
    return Added(Field((), values.dtype.name), values.take, exclude, saved_digest(values))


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
    output = computed(corpus.view).get(name)
    return [rules.stale(output)] if output else []


def _array(corpus: Corpus, name: str) -> Added:
    if name == "audio" or arrays.varying_axis(corpus, name) is not None:
        raise OptionError(
            f"The length of {name!r} differs between records, and fields takes arrays of one "
            "shape. TextToSpeech(arrays=...) pads such an array, and so can a recipe of your own."
        )
    view, (shape, odd) = corpus.view, arrays.padded_shape(corpus, name, None, 0)

    def take(positions: Any) -> Array:
        at_once = view.reads_at_once_now()
        records = overlapped(lambda n: view.read(int(n), [name]), positions, at_once)
        return np.stack([record[name] for record in records])

    exclude = [*rules.unusable(corpus, [name]), odd]
    return Added(Field(shape, wide_dtype(corpus.arrays[name])), take, exclude, view.digest([name]))
