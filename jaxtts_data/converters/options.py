"""Options as dataclass fields, which serve as keywords in Python and flags on the command line."""

import dataclasses
import inspect
import os
import re
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from jaxtts_data.base.errors import OptionError
from jaxtts_data.storage.remote_path import source_path

_T = TypeVar("_T")
# A field that allows several of these, such as `str | Path`, is taken for the first.
_KINDS = (Path, str, float, int, bool)


def option(default: _T, help: str) -> _T:
    """A field of an options dataclass.

    Its type is str, int, float, bool, Path or a Literal of strings; or one of those `| None`; or a
    `tuple[..., ...]` of one, whose flag can be repeated.
    """
    return dataclasses.field(default=default, metadata={"help": help})


@dataclass(frozen=True)
class Described:
    """One option.

    Attributes:
        kind: The type of one value, without `| None` or the tuple round it.
        needed: Whether it has no default.
    """

    name: str
    kind: Any
    repeated: bool
    needed: bool
    default: Any
    help: str

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else ()


def flag(name: str) -> str:
    """For example "--audio-root" for "audio_root"."""
    return "--" + name.replace("_", "-")


def describe(options: type) -> dict[str, Described]:
    """A dataclass's fields by name, if they have one of the types that `option` lists.

    A field that `option` did not make gets its help from "Attributes:" in the class's docstring.
    """
    described = {}
    hints, documented = typing.get_type_hints(options), _attributes(options)
    for field in dataclasses.fields(options):
        name, kind = field.name, hints[field.name]
        if typing.get_origin(kind) in (types.UnionType, typing.Union):
            kinds = typing.get_args(kind)
            kind = next((one for one in _KINDS if one in kinds), kinds[0])
        if repeated := typing.get_args(kind)[1:] == (...,):
            kind = typing.get_args(kind)[0]
        default = None if field.default is dataclasses.MISSING else field.default
        needed = field.default is field.default_factory is dataclasses.MISSING
        help = field.metadata.get("help", documented.get(name, ""))
        spec = Described(name, kind, repeated, needed, default, help)
        if field.init and (kind in _KINDS or {type(choice) for choice in spec.choices} == {str}):
            described[name] = spec
    return described


def _attributes(options: type) -> dict[str, str]:
    section = (inspect.getdoc(options) or "").partition("Attributes:\n")[2]
    entries = re.findall(r"^    (\w+(?:, \w+)*): (.*(?:\n {5,}.*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for names, text in entries for name in names.split(", ")}


def build(options: type[_T], given: Mapping[str, Any]) -> _T:
    """An instance from those of the `given` values that it knows, with their types checked."""
    values = {}
    for name, spec in describe(options).items():
        if name in given and spec.repeated:
            several = given[name] if isinstance(given[name], list | tuple) else [given[name]]
            values[name] = tuple(_checked(spec, value) for value in several)
        elif name in given:
            values[name] = _checked(spec, given[name])
    return options(**values)


def _checked(spec: Described, value: Any) -> Any:
    if spec.choices:
        if value in spec.choices:
            return value
        raise OptionError(
            f"{flag(spec.name)} must be one of {', '.join(spec.choices)}, not {value!r}."
        )
    if spec.kind is Path and isinstance(value, str | os.PathLike):
        return source_path(value)
    if isinstance(value, spec.kind) or (spec.kind is float and isinstance(value, int)):
        return value
    if spec.kind in (int, float) and isinstance(value, str):
        try:
            return spec.kind(value)
        except ValueError:
            pass
    raise OptionError(f"{flag(spec.name)} must be of type {spec.kind.__name__}, not {value!r}.")
