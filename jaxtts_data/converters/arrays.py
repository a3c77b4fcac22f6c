"""Loading the arrays of one record, within the limits."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.base.pickles import load_npy
from jaxtts_data.converters import limits
from jaxtts_data.converters.utterance import RejectedError
from jaxtts_data.corpus import record
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.remote_path import as_path


def load_arrays(arrays: Mapping[str, Array | StrPath]) -> dict[str, Array]:
    """Returns arrays that can be stored, or raises `RejectedError`."""
    loaded: dict[str, Array] = {}
    total = 0
    for name, value in arrays.items():
        array = value if isinstance(value, np.ndarray) else _load(name, as_path(value), total)
        if not record.storable(array.dtype):
            raise RejectedError(
                "bad_array", f"The array {name!r} holds {array.dtype}, not numbers."
            )
        total += array.nbytes
        check_size(name, total)
        loaded[name] = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return loaded


def path_or_array(value: Any) -> Path | Array:
    """An absolute path, or a copy of anything that NumPy takes for an array."""
    if isinstance(value, str | os.PathLike):
        return as_path(value).absolute()
    try:
        return np.asarray(value).copy()
    except ValueError as error:
        raise RejectedError(
            "bad_array", f"An array has rows of unequal lengths: {error}"
        ) from error


def check_size(name: str, size: int) -> None:
    """Rejects a record whose arrays, up to the one called `name`, are over the limit."""
    if size > limits.ARRAY_BYTES:
        raise RejectedError(
            "array_too_large",
            f"With {name!r}, the record's arrays take {size:,} bytes. "
            f"The limit is {limits.ARRAY_BYTES:,}: cut it into shorter records.",
        )


def _load(name: str, path: Path, taken: int) -> Array:
    if not path.is_file():
        raise RejectedError("missing_array", f"The array {name!r}, {path.name}, does not exist.")
    check_size(name, taken + path.stat().st_size - 4096)  # Less the header.
    try:
        return load_npy(path)
    except InputError as error:
        raise RejectedError("bad_array", str(error)) from error
