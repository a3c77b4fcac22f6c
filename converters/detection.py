"""Choosing a reader for a source, and giving it its options."""

import dataclasses
import difflib
import importlib
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxtts_data.errors import InputError, OptionError
from jaxtts_data.files import StrPath
from jaxtts_data.store.manifest import INDEX, MANIFEST
from jaxtts_data.wording import some_of

from .intake import text, trees
from .options import Described, build, describe, flag
from .readers import FORMATS
from .source import GUESS, Intake, Match, Source, is_sidecar
from .utterance import Item

_MANIFEST_NAME = re.compile(
    r".*\.[ct]sv|(metadata|manifest|transcript|filelist|train).*\.(txt|jsonl?|xlsx?|list)(\.gz)?",
    re.IGNORECASE,
)
_TEXT_NAME = re.compile(
    r"(?!readme|licen[cs]e).*\.(txt|lab|list|data|jsonl?|xlsx?|ods|srt|vtt)", re.IGNORECASE
)
_ARCHIVES = (".zip", ".tar.bz2", ".tar.gz", ".tgz", ".7z", ".rar", ".tar.xz")


@dataclass(frozen=True)
class Choice:
    """A reader, ready to read. `others` names what else was seen."""

    format: str
    source: Source
    options: Any
    match: Match
    others: tuple[str, ...] = ()

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.source.name(path) for path in self.match.inputs)

    def read(self) -> Iterable[Item]:
        items: Iterable[Item] = reader(self.format).read(
            self.source, self.options, self.match.inputs
        )
        return items

    def __str__(self) -> str:
        said = f"Reading {some_of(self.inputs, 4)} as {self.format}."
        if self.others:
            said += f"\nAlso there, and not read: {', '.join(self.others)}."
        return said


def reader(format: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.readers.{format}")


def reader_options(format: str) -> dict[str, Described]:
    options = getattr(reader(format), "Options", None)
    return describe(options) if options else {}


def summary_line(format: str) -> str:
    return (reader(format).__doc__ or "").partition("\n")[0]


def choose(src: StrPath, format: str | None, options: Mapping[str, Any]) -> Choice:
    """Finds the format of `src`, or what to read of it if `format` is given."""
    given = {name: value for name, value in options.items() if value is not None}
    own = given.keys() - describe(Intake).keys()
    _check_names(format, own)
    path = Path(os.path.abspath(Path(src).expanduser()))  # noqa: PTH100 (links must stay)
    _check_source(path, src)
    source = Source(path, build(Intake, given), named=format is not None)
    choices = []
    for name in [format] if format else FORMATS:
        kind = getattr(reader(name), "Options", None)
        # One reader's rules for a shared name must not stop another's.
        values = build(kind, given if own <= reader_options(name).keys() else {}) if kind else None
        if match := reader(name).find(source, values):
            choices.append(Choice(name, source, values, match))
    source.notes.clear()
    if not choices:
        raise InputError(_unrecognised(source, format))
    choices.sort(key=lambda choice: -choice.match.rank)
    able = [choice for choice in choices if own <= reader_options(choice.format).keys()]
    # An option may choose between two readings of a source, but not drop its text.
    if not able or (able[0].match.rank == GUESS < choices[0].match.rank):
        _check_names(choices[0].format, own)
    best = able[0]
    _check_is_clear(best, [choice for choice in able if choice.match.rank == best.match.rank])
    return dataclasses.replace(best, others=_others(best, choices))


def _check_names(format: str | None, names: Iterable[str]) -> None:
    if format is not None and format not in FORMATS:
        raise OptionError(f"--format must be one of {', '.join(sorted(FORMATS))}, not {format!r}.")
    for name in sorted(names):
        owners = [owner for owner in FORMATS if name in reader_options(owner)]
        if not owners:
            known = {*describe(Intake), *(n for owner in FORMATS for n in reader_options(owner))}
            close = difflib.get_close_matches(name, known, 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise OptionError(f"There is no option {name!r}.{hint}")
        if format is not None and format not in owners:
            raise OptionError(
                f"{flag(name)} is for {', '.join(owners)}, but the format is {format}. "
                "Leave it out, or pass another --format."
            )


def _check_source(path: Path, src: StrPath) -> None:
    if not path.exists():
        raise InputError(f"{src} does not exist. Pass a corpus's folder, or its manifest.")
    if not path.is_dir() and not path.is_file():
        raise InputError(f"{src} is a pipe or a device, and cannot be read twice. Save it first.")
    if (path / MANIFEST).exists() and (path / INDEX).exists():
        raise InputError(
            f"{src} is a converted corpus already. Open it with jaxtts_data.Corpus, or get its "
            "files back with `jaxtts-data export`."
        )


def _check_is_clear(best: Choice, tied: list[Choice]) -> None:
    if len(tied) > 1:
        both = " and ".join(f"{c.format} ({some_of(c.inputs, 3)})" for c in tied)
        raise InputError(
            f"{best.source.path} fits several formats: {both}. "
            "Choose one with --format, or pass its manifest as SRC."
        )
    if best.match.undecided:
        raise InputError(
            f"{best.source.path} holds several {best.format} manifests: {some_of(best.inputs)}. "
            "Pass one of them as SRC, and add others with --append."
        )
    if best.match.rank == GUESS and not best.source.named and (unread := _manifests(best.source)):
        raise InputError(
            f"{best.source.path} holds audio, and {some_of(unread, 4)}, which cannot be read from "
            "here. Pass that file or its folder as SRC, or take the bare audio with --format audio."
        )


def _manifests(source: Source) -> list[str]:
    """Files whose names promise transcripts, which reading the bare audio would drop."""
    return [source.name(path) for path in _loose_files(source, _MANIFEST_NAME)]


def _loose_files(source: Source, names: re.Pattern[str]) -> list[Path]:
    """Among the first files with such names, those that lie beside no audio of their name."""
    paths = trees.files_below(source, names, 3)[:200] if source.path.is_dir() else []
    return [path for path in paths if not is_sidecar(path)]


def _others(best: Choice, choices: list[Choice]) -> tuple[str, ...]:
    seen = dict.fromkeys(best.match.inputs, "")
    for choice in choices:
        if choice.match.rank > GUESS:
            for path in (*choice.match.inputs, *choice.match.others):
                seen.setdefault(path, choice.format)
    others = [f"{best.source.name(path)} ({format})" for path, format in seen.items() if format]
    if best.match.rank == GUESS:  # They may be transcripts, in a form that no reader knows.
        loose = _loose_files(best.source, _TEXT_NAME)
        others += [best.source.name(path) for path in loose if path not in seen]
    return (*others[:12], "and more") if len(others) > 12 else tuple(others)


def _unrecognised(source: Source, format: str | None) -> str:
    if format:
        return f"{source.path} is not in the format {format}, which is: {summary_line(format)}"
    advice = "Name it with --format; `jaxtts-data formats` lists them."
    if archives := [file.name for file in source.files if file.name.lower().endswith(_ARCHIVES)]:
        return f"{source.path} is in no format that is known. Unpack {archives[0]} first."
    if source.path.is_dir():
        return f"{source.path} holds no audio, and no manifest in a format that is known. {advice}"
    first = next((line for _, line in text.lines(source.path, source)), None)
    if first is None:
        return f"{source.path} is empty."
    return (
        f"{source.path} is in no format that is known. It starts {first[:100]!r}. For a table, "
        f"pass --audio-column and --text-column, or --columns if it has no header. {advice}"
    )
