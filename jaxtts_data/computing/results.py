"""Checks of what an extractor says it will do, and of what it then returns."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.computing.extraction import Extraction, Failure, Record
from jaxtts_data.store import blob
from jaxtts_data.store.record import LABELS, check_name


def check_extraction(extraction: Extraction, records: int) -> None:
    if not isinstance(extraction, Extraction):
        raise OptionError(f"extraction() must return a jd.extractors.Extraction: {extraction!r}.")
    for part in ("reads", "arrays", "fields"):
        if isinstance(names := getattr(extraction, part), str):
            raise OptionError(f"Extraction takes a list of names, as in {part}=[{names!r}].")
    outputs = [*extraction.arrays, *extraction.fields]
    try:
        for name in {*extraction.arrays, *(set(extraction.fields) - set(LABELS[1:]))}:
            check_name(name)
    except InputError as error:
        raise OptionError(str(error)) from None
    if twice := {name for name in outputs if [*outputs, *extraction.reads].count(name) > 1}:
        raise OptionError(
            f"The extractor writes {some_of(twice)}, and also reads it or writes it again. "
            "Give the result another name."
        )
    if bool(outputs) != bool(extraction.extract) or not (outputs or extraction.shared):
        raise OptionError("An Extraction needs `extract` and the `arrays` or `fields` it writes.")
    whole("batch_records", extraction.batch_records)
    if extraction.sample_rate is not None:
        whole("sample_rate", extraction.sample_rate)
    only = np.zeros(records, bool) if extraction.only is None else np.asarray(extraction.only)
    if only.dtype != bool or only.shape != (records,):
        raise OptionError(f"`only` must hold one boolean for each of the {records:,} records.")


def checked(extraction: Extraction, results: Sequence[Any], count: int) -> list[Record | Failure]:
    """Results with NumPy arrays and plain JSON values.

    Raises:
        InputError: if the extractor breaks its contract, as it then would for every record.
    """
    if len(results) != count:
        raise InputError(
            f"`extract` returned {counted(len(results), 'result')} for {counted(count, 'record')}."
        )
    return [_checked(extraction, result) for result in results]


def _checked(extraction: Extraction, result: Any) -> Record | Failure:
    if isinstance(result, Failure):
        return result
    names = [*extraction.arrays, *extraction.fields]
    if not isinstance(result, Mapping) or not result.keys() >= set(names):
        found = some_of(result) if isinstance(result, Mapping) else f"a {type(result).__name__}"
        raise InputError(
            f"`extract` must give each record a Failure or a dict of {some_of(names)}, not {found}."
        )
    arrays = {name: as_array(name, result[name]) for name in extraction.arrays}
    return arrays | {name: as_json(name, result[name]) for name in extraction.fields}


def as_array(name: str, value: Any) -> Array:
    array = np.asarray(value)
    if not blob.storable(array.dtype):
        raise InputError(f"The array {name!r} holds {array.dtype}. Arrays must hold numbers.")
    return array.astype(array.dtype.newbyteorder("<"), copy=False)


def as_json(name: str, value: Any) -> Any:
    """A label's or a field's value as it will be read back."""
    if name in LABELS and not isinstance(value, str):
        raise InputError(f"{name} must be a str, not {value!r}.")
    try:
        return json.loads(json.dumps(value, default=_to_list, ensure_ascii=False).encode())
    except (TypeError, ValueError) as error:
        raise InputError(f"{name!r} must be valid Unicode and plain JSON ({error}).") from None


def _to_list(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
