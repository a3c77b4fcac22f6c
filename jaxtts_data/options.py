"""Checks of users' options, with one wording for all of them."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

from jaxtts_data.errors import OptionError


def whole(name: str, value: object, least: float = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        bound = "" if least == -math.inf else f" of at least {least}"
        raise OptionError(f"{name} must be a whole number{bound}, not {value!r}.")
    return int(value)


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise OptionError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


def one_of(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        listed = ", ".join(repr(choice) for choice in choices[:-1]) + " or " * (len(choices) > 1)
        raise OptionError(f"{name} must be {listed}{choices[-1]!r}, not {value!r}.")
