"""What an extractor says about its work, and the checks of that.

An extractor knows nothing of workers, files or resuming. `backlog` and `worker` see to those.
"""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.converters.options import flag
from jaxtts_data.corpus import record
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.methods import BUILT_IN_CALL, REVISIONS
from jaxtts_data.corpus.record import LABELS, check_name

_BUILT_IN = "jaxtts_data.extractors."

Record = dict[str, Any]


class Failure(NamedTuple):
    """Stands in for the result of a record that an extractor can make nothing of.

    Attributes:
        reason: A short snake_case name to count it under, such as "no_speech".
        message: What is wrong, as a sentence.
    """

    reason: str
    message: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Extraction:
    """What an extractor reads and writes for one corpus, and how.

    Attributes:
        reads: The arrays, labels and fields that results depend on, such as "audio" and "text".
            If one of them changes, a record's results are stale. One without them is passed over.
        arrays: The names of the arrays that it writes.
        fields: The names of the fields, or labels such as "text", that it writes.
        extract: Takes the model and some records, and gives for each a dict with an entry for each
            array and field, or a `Failure`. A record has its `id` and `reads`, and its audio is
            float32. Its result must not depend on the other records.
        load: Takes a device such as "cpu" or "cuda", and gives the model. A worker calls it once.
        sample_rate: The rate at which `extract` gets audio. None leaves each record's own.
        frame_rate: Frames a second on the last axis of its arrays, if that is time.
        model: Names the model together with its revision or a hash of its files.
        only: True for each record to work on. By default, all of them.
        metadata: JSON values to add to `corpus.metadata`, such as a vocabulary.
        shared: Takes the model, and gives arrays to add to `corpus.shared`.
        batch_records: The most records that `extract` is given at once. They are of like length.
        pads: Whether `extract` pads its clips into one batch for the model. That pays only on a
            GPU, so on a CPU it gets one clip at a time, unless `compute` has `batch_seconds`.
        revision: Raise it when a change to the code changes the results. `compute` then renews all
            that a lower one made.
        cpu_only: Whether the model runs on the CPU whatever the device, so that each core gets a
            worker.
    """

    reads: Sequence[str]
    arrays: Sequence[str] = ()
    fields: Sequence[str] = ()
    extract: Callable[[Any, list[Record]], Sequence[Record | Failure]] | None = None
    load: Callable[[str], Any] | None = None
    sample_rate: int | None = None
    frame_rate: float | None = None
    model: str = ""
    only: Array | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    shared: Callable[[Any], Mapping[str, Array]] | None = None
    batch_records: int = 16
    pads: bool = False
    revision: int = 1
    cpu_only: bool = False


class Extractor(Protocol):
    """A frozen dataclass of options, like a recipe."""

    def extraction(self, corpus: Corpus) -> Extraction: ...


def check_extractor(extractor: object) -> None:
    is_instance = dataclasses.is_dataclass(extractor) and not isinstance(extractor, type)
    if not (is_instance and hasattr(extractor, "extraction")):
        raise OptionError(
            "An extractor is a dataclass with an `extraction` method, such as "
            f"jd.extractors.Pitch(), with its brackets. {extractor!r} is not one."
        )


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
    if extraction.pads and "audio" not in extraction.reads:
        raise OptionError(
            '`pads` is for batches of clips. Leave it out, or add "audio" to `reads`.'
        )
    whole("batch_records", extraction.batch_records)
    whole("revision", extraction.revision)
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
    if not record.storable(array.dtype):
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


def describe(extractor: Extractor, extraction: Extraction) -> dict[str, Any]:
    """The manifest's entry for each of its outputs. Of the "metadata", that keeps only the keys."""
    kind: Any = type(extractor)
    built_in = kind.__module__.startswith(_BUILT_IN)
    options, changed = {}, {}
    for each in dataclasses.fields(kind):
        value = getattr(extractor, each.name)
        if each.compare:
            options[each.name] = _plain(each.name, value)
            if each.default is dataclasses.MISSING or value != each.default:
                changed[each.name] = options[each.name]
    name = kind.__name__.lower() if built_in else kind.__name__
    arguments = [name if built_in else f"{kind.__module__}:{kind.__qualname__}"]
    for option, value in changed.items():
        switch = [flag(option if value else f"no_{option}")]
        arguments += switch if isinstance(value, bool) else [flag(option), str(value)]
    has_command = kind.__module__ != "__main__" and "<" not in kind.__qualname__
    has_command &= all(isinstance(value, str | int | float) for value in changed.values())
    call = ", ".join(f"{option}={value!r}" for option, value in changed.items())
    return {
        "extractor": name,
        "options": options,
        "model": extraction.model,
        "revision": REVISIONS.get(name, 1) if built_in else extraction.revision,
        "frame_rate": None if extraction.frame_rate is None else float(extraction.frame_rate),
        "reads": list(extraction.reads),
        "writes": [*extraction.arrays, *extraction.fields] or [name],
        "arguments": arguments if has_command else [],
        "python": f"{BUILT_IN_CALL * built_in}{kind.__name__}({call})",
        "metadata": as_json("metadata", dict(extraction.metadata)),
    }


def _plain(name: str, value: Any) -> Any:
    def other(part: Any) -> Any:
        if isinstance(part, os.PathLike):
            return os.path.abspath(part)  # noqa: PTH100 (it also tidies "..")
        if hasattr(part, "tolist"):
            return part.tolist()
        raise OptionError(
            f"The option {name} holds a {type(part).__name__}, which a manifest cannot record. Use "
            "plain values, or dataclasses.field(compare=False) if it does not change the results."
        )

    return json.loads(json.dumps(value, default=other))
