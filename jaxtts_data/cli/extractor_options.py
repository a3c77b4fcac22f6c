"""Extractors on the command line: found by name, with their fields as flags."""

import dataclasses
import inspect
import re
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxtts_data import extractors
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.imports import OWN_CLASS, own_dataclass
from jaxtts_data.converters.options import flag

_BUILT_IN = ("phones", "alignment", "pitch", "codes", "caption", "tags", "transcript", "quality")
# Keeps an extractor's fields apart from the command's own parameters.
_PREFIX = "extractor_"


def name_among(arguments: Sequence[str]) -> str | None:
    """The extractor that a command line names: after the corpus, or else first, as for --help."""
    for place in [*range(1, len(arguments)), 0][: len(arguments)]:
        before = arguments[place - 1] if place else ""
        is_value = before.startswith("--") and "=" not in before and before != "--overwrite"
        if not is_value and (
            arguments[place] in _BUILT_IN or OWN_CLASS.fullmatch(arguments[place])
        ):
            return arguments[place]
    return None


def find(name: str) -> type:
    if name in _BUILT_IN:
        kind: type = getattr(extractors, name.title())
        return kind
    if not OWN_CLASS.fullmatch(name):
        raise OptionError(
            f"{name!r} is not an extractor. After the corpus, name one of {', '.join(_BUILT_IN)}, "
            "or your own as module:Class. For a recipe, use --for."
        )
    return own_dataclass(name, "an extractor")


def help_text(kind: type | None, general: str) -> str:
    """The extractor's own description, or else the command's with a list of the extractors."""
    if kind:
        paragraphs = (inspect.getdoc(kind) or "").partition("Attributes:")[0].split("\n\n")
        # Click keeps the lines of a paragraph that starts with a backspace.
        return "\n\n".join(f"\b\n{text}" if text[:1] == " " else text for text in paragraphs)
    summaries = {name: (find(name).__doc__ or "").partition("\n")[0] for name in _BUILT_IN}
    listed = "\n".join(f"{name:<12}{summary}" for name, summary in summaries.items())
    more = "`jaxtts-data compute NAME --help` lists an extractor's flags."
    return f"{general}\n\n\b\n{listed}\n\n{more}"


def parameters(kind: type, fixed: Sequence[inspect.Parameter]) -> list[inspect.Parameter]:
    """A flag for each field that holds text, a path, a number or a boolean."""
    taken = {"for", "help", *(parameter.name for parameter in fixed)} - {"corpus", "name"}
    hints, described, found = typing.get_type_hints(kind), _attributes(kind), []
    for field in dataclasses.fields(kind):
        types = typing.get_args(hints[field.name]) or (hints[field.name],)
        is_union = typing.get_origin(hints[field.name]) not in (list, tuple, dict, set, frozenset)
        plain = next((one for one in (Path, str, float, int, bool) if one in types), None)
        if field.name in taken or not (plain and is_union and field.init):
            continue
        names, help = flag(field.name), described.get(field.name, "")
        if plain is bool:
            names += f"/{flag('no_' + field.name)}"
        if field.default not in (None, False, dataclasses.MISSING):
            help += f" By default {field.default}."
        is_needed = field.default is field.default_factory is dataclasses.MISSING
        option = typer.Option(names, help=help.strip(), show_default=False)
        found.append(
            inspect.Parameter(
                _PREFIX + field.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if is_needed else None,
                annotation=Annotated[plain | None, option],
            )
        )
    return found


def taken_from(values: dict[str, Any]) -> dict[str, Any]:
    """Removes the values of `parameters`, and returns those that were given, by field."""
    own = {name: values.pop(name) for name in list(values) if name.startswith(_PREFIX)}
    return {name.removeprefix(_PREFIX): value for name, value in own.items() if value is not None}


def _attributes(kind: type) -> dict[str, str]:
    """Each field's description in the docstring."""
    section = (inspect.getdoc(kind) or "").partition("Attributes:\n")[2]
    entries = re.findall(r"^    (\w+(?:, \w+)*): (.*(?:\n {5,}.*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for names, text in entries for name in names.split(", ")}
