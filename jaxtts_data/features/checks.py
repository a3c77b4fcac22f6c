"""Checks that turn options into plain Python values, so that equal options hash and print alike."""

import math
import numbers

import numpy as np

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import positive


def number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise OptionError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def count(name: str, value: object) -> int:
    if not (result := positive(name, value)).is_integer():
        raise OptionError(f"{name} must be a whole number, not {value!r}.")
    return int(result)


def flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise OptionError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def per_band(name: str, values: object, num_mels: int) -> tuple[float, ...]:
    array = np.asarray(values)
    if array.shape != (num_mels,) or array.dtype.kind not in "fiu":
        raise OptionError(
            f"{name} must hold {num_mels} numbers, one a mel band, "
            f"not {array.dtype.name} values of shape {array.shape}."
        )
    return tuple(number(f"Each of {name}", value) for value in array.tolist())
