"""An utterance in one plain form, whatever types a reader, a program or `prepare` gave it."""

import math
import unicodedata
from typing import Any

import numpy as np

from jaxtts_data.base.errors import InputError
from jaxtts_data.base.languages import language_code
from jaxtts_data.converters.arrays import path_or_array
from jaxtts_data.converters.utterance import Command, RejectedError, Span, Tracks, Utterance
from jaxtts_data.corpus.record import LABELS, check_name
from jaxtts_data.storage.remote_path import as_path


def normalised(utterance: Utterance, **defaults: str) -> Utterance:
    """A copy with plain types, absolute paths, and arrays that the caller can no longer change.

    Raises:
        RejectedError: if this row is bad.
        InputError: if the program that made it is, and so every row would be.
    """
    values = dict(vars(utterance))
    for name in (*LABELS, "where"):
        values[name] = label_of(utterance, name) or defaults.get(name, "")
    if not values["id"].strip():
        raise RejectedError("blank_id", "The id is blank.")
    for name in (*utterance.arrays, *utterance.fields):
        check_name(name)
    values["arrays"] = {name: path_or_array(value) for name, value in utterance.arrays.items()}
    values["fields"] = {name: _plain(value) for name, value in utterance.fields.items()}
    values["files"] = tuple(as_path(file).absolute() for file in utterance.files)
    if utterance.channels is not None:
        values["channels"] = tuple(utterance.channels)
    if isinstance(utterance.audio, bytearray | memoryview):
        values["audio"] = bytes(utterance.audio)
    elif not isinstance(utterance.audio, bytes | Span | Command | Tracks | None):
        values["audio"] = path_or_array(utterance.audio)
    if isinstance(values["audio"], np.ndarray):
        if not utterance.sample_rate or utterance.sample_rate != int(utterance.sample_rate):
            raise InputError(
                f"{values['id']!r}: audio that is an array needs sample_rate=..., "
                f"a whole number of Hz, but it is {utterance.sample_rate!r}."
            )
        values["sample_rate"] = int(utterance.sample_rate)
    values["start"], values["end"] = _times(utterance)
    return Utterance(**values)


def label_of(utterance: Utterance, name: str) -> str:
    value = getattr(utterance, name)
    if isinstance(value, str | int | np.integer):
        if name == "language":
            return language_code(str(value))
        # One speaker must not become two for the way that an accent was composed.
        return unicodedata.normalize("NFC", str(value)) if name == "speaker" else str(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):  # As pandas has it.
        return ""
    raise InputError(f"{utterance.id!r}: {name} must be a str, not {type(value).__name__}.")


def _times(utterance: Utterance) -> tuple[float, float | None]:
    start = float(utterance.start or 0)
    end = None if utterance.end is None or utterance.end == -1 else float(utterance.end)
    if not 0 <= start < 1e9 or not (end is None or abs(end) < 1e9):
        raise RejectedError("segment_out_of_range", f"The segment runs from {start} to {end} s.")
    if end is not None and end <= start:
        raise RejectedError("empty_segment", f"The segment runs from {start:g} to {end:g} s.")
    return start, end


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    return [_plain(part) for part in value] if isinstance(value, list | tuple) else value
