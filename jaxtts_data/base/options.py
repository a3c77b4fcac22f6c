"""Checks of users' options, with one wording for all of them."""

import dataclasses
import math
import typing
from collections.abc import Collection, Hashable, Sequence
from numbers import Integral, Real
from typing import Any

from jaxtts_data.base.errors import OptionError


def whole(name: str, value: object, least: float = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        bound = "" if least == -math.inf else f" of at least {least}"
        raise OptionError(f"{name} must be a whole number{bound}, not {value!r}.")
    return int(value)


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise OptionError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


def one_of(name: str, value: object, choices: Sequence[Any]) -> Any:
    if not isinstance(value, Hashable) or value not in choices:  # An array compares as an array.
        listed = ", ".join(repr(choice) for choice in choices[:-1]) + " or " * (len(choices) > 1)
        raise OptionError(f"{name} must be {listed}{choices[-1]!r}, not {value!r}.")
    return choices[choices.index(value)]


def check_types(
    options: Any, may_be_zero: Collection[str] = (), may_be_negative: Collection[str] = ()
) -> None:
    """Checks a dataclass's bool, int and float fields.

    An int must be at least 1 and a float at least 0, except in the fields that the arguments name.
    """
    for field in dataclasses.fields(options):
        name, value = field.name, getattr(options, field.name)
        kinds = typing.get_args(field.type) or (field.type,)
        if (value is None and type(None) in kinds) or typing.get_origin(field.type) is tuple:
            continue
        least = -math.inf if name in may_be_negative else 0
        if kinds[0] is bool:
            one_of(name, value, (True, False))
        elif kinds[0] is int:
            whole(name, value, least if name in may_be_zero or least else 1)
        elif kinds[0] is float and not (
            isinstance(value, Real) and least <= float(value) < math.inf
        ):
            raise OptionError(
                f"{name} must be a number{'' if least else ', 0 or more'}, not {value!r}."
            )


def speaks_for(thing: object, attribute: str, method: str) -> bool:
    """Whether an attribute that describes a method was written for the one that `thing` has.

    It was not if `__getattr__` forwards it, or if a subclass has replaced the method since.
    """
    for place in (thing, *type(thing).__mro__):
        names = getattr(place, "__dict__", {})
        if attribute in names or method in names:
            return attribute in names
    return False
