"""Options as dataclass fields, which serve as keywords in Python and flags on the command line."""

import dataclasses
import os
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from jaxtts_data.base.errors import OptionError
from jaxtts_data.storage.remote_path import source_path

_T = TypeVar("_T")


def option(default: _T, help: str) -> _T:
    """A field of an options dataclass.

    Its type is str, int, float, bool, Path or a Literal of strings; or one of those `| None`; or a
    `tuple[..., ...]` of one, whose flag can be repeated.
    """
    return dataclasses.field(default=default, metadata={"help": help})


@dataclass(frozen=True)
class Described:
    """One option. `kind` is the type of one value, without `| None` or the tuple round it."""

    name: str
    kind: Any
    repeated: bool
    default: Any
    help: str

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else ()


def flag(name: str) -> str:
    """For example "--audio-root" for "audio_root"."""
    return "--" + name.replace("_", "-")


def describe(options: type) -> dict[str, Described]:
    """The options of a dataclass, by name."""
    described = {}
    hints = typing.get_type_hints(options)
    for field in dataclasses.fields(options):
        kind = hints[field.name]
        if typing.get_origin(kind) in (types.UnionType, typing.Union):
            kind = typing.get_args(kind)[0]
        repeated = typing.get_origin(kind) is tuple
        kind = typing.get_args(kind)[0] if repeated else kind
        help = field.metadata["help"]
        described[field.name] = Described(field.name, kind, repeated, field.default, help)
    return described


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
