"""Choosing a reader for a source, and giving it its options."""

import dataclasses
import difflib
import itertools
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.wording import as_lines, counted, some_of
from jaxtts_data.converters.folders import Contents
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.lists import ListOptions
from jaxtts_data.converters.manifests.unread import TextFiles, how_to_read
from jaxtts_data.converters.options import Described, build, describe, flag
from jaxtts_data.converters.readers import READERS
from jaxtts_data.converters.source import BESIDE, GUESS, LAYOUT, Intake, Match, Source
from jaxtts_data.converters.utterance import Item, Utterance
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.remote_path import source_path
from jaxtts_data.storage.urls import locate

_MANIFEST_NAME = re.compile(
    r".*\.[ct]sv|(metadata|manifest|transcript|filelist|train).*\.(txt|jsonl?|xlsx?|list)(\.gz)?",
    re.IGNORECASE,
)
# A reader that gives this many entries is taken to be right. Anything it leaves is reported.
_PLENTY_OF_ENTRIES = 10_000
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

    @property
    def may_leave_audio(self) -> bool:
        """Whether the reader takes only what something lists, and so may leave clips or text."""
        takes_all = self.format in ("audio", "cues", "dlas")
        return self.match.inputs != (self.source.path,) or not takes_all

    @property
    def warnings(self) -> list[str]:
        """A warning that names what was not read, for the end of the summary."""
        if not self.others:
            return []
        advice = "If they hold transcripts that you want, pass one as SRC"
        if self.match.rank == GUESS:
            advice = (
                "If they hold transcripts, put each clip's words beside it as plain text (a.txt "
                "beside a.wav). A list of lines such as wavs/a.wav|The text can be SRC itself, "
                "and --format cues reads subtitles that are named as their recordings"
            )
        return [f"Not read: {', '.join(self.others)}. {advice}."]

    def read(self) -> Iterable[Item]:
        return READERS[self.format].read(self.source, self.options, self.match.inputs)

    def __str__(self) -> str:
        lines = [f"Reading {some_of(self.inputs, 4)} as {self.format}."]
        if self.others:
            lines.append(f"Also there, and not read: {', '.join(self.others)}.")
        return as_lines(lines)


def reader_options(format: str) -> dict[str, Described]:
    options = READERS[format].options
    return describe(options) if options else {}


def summary_line(format: str) -> str:
    return READERS[format].summary


def choose(src: StrPath, format: str | None, options: Mapping[str, Any]) -> Choice:
    """Finds the format of `src`, or what to read of it if `format` is given."""
    given = {name: value for name, value in options.items() if value is not None}
    reader_flags = given.keys() - describe(Intake).keys()
    _check_names(format, reader_flags)
    path = source_path(src, whole=True)
    _check_source(path, src)
    source = Source(path, build(Intake, given), named=format is not None)
    choices = _choices(source, format, given)
    needs_no_search = bool(choices) and choices[0].match.rank >= LAYOUT
    texts = TextFiles() if needs_no_search else TextFiles.of(source)
    # A manifest may have any name. These were found by the clips that their lines name.
    candidates = tuple(path for path in texts.manifests if path.parent == source.path)
    if candidates and format != "audio" and _lacks_text(source, choices):
        choices = _choices(dataclasses.replace(source, candidates=candidates), format, given)
    if not choices or choices[0].match.rank == GUESS:
        columns = build(ListOptions, given)
        if format is None:
            _check_no_manifest_is_left(source, texts, columns)
        if not choices:
            raise InputError(_unrecognised(source, format, columns, texts))
    accepting = [
        choice for choice in choices if reader_flags <= reader_options(choice.format).keys()
    ]
    # A reader's own option may settle a tie. It must not lead from a manifest to the bare audio,
    # which would lose the text, so that is reported as an option of the wrong format.
    if not accepting or (accepting[0].match.rank <= BESIDE < choices[0].match.rank):
        _check_names(choices[0].format, reader_flags)
    best = accepting[0]
    _check_is_clear(best, [choice for choice in accepting if choice.match.rank == best.match.rank])
    best = _unless_outnumbered(best, accepting)
    if needs_no_search and best.match.rank == GUESS:
        texts = TextFiles.of(source)
    return dataclasses.replace(best, others=_others(best, choices, texts))


def _choices(source: Source, format: str | None, given: Mapping[str, Any]) -> list[Choice]:
    """The readers that recognise the source, the surest first."""
    reader_flags = given.keys() - describe(Intake).keys()
    choices = []
    for name in [format] if format else READERS:
        kind = READERS[name].options
        # A reader that does not take all the options gets none, so that it cannot refuse a value
        # which was meant for another reader.
        values = (
            build(kind, given if reader_flags <= reader_options(name).keys() else {})
            if kind
            else None
        )
        if match := READERS[name].find(source, values):
            choices.append(Choice(name, source, values, match))
    source.notes.clear()
    return sorted(choices, key=lambda choice: -choice.match.rank)


def _lacks_text(source: Source, choices: list[Choice]) -> bool:
    """Whether nothing was recognised, or only audio of which most has no transcript beside it."""
    return not choices or (choices[0].match.rank <= BESIDE and not _mostly_pairs(source))


def _mostly_pairs(source: Source) -> bool:
    return 2 * source.survey.pairs > source.survey.clips


def _check_names(format: str | None, names: Iterable[str]) -> None:
    """Refuses an unknown format, an unknown option, or an option of another format."""
    if format is not None and format not in READERS:
        raise OptionError(f"--format must be one of {', '.join(sorted(READERS))}, not {format!r}.")
    for name in sorted(names):
        owners = [owner for owner in READERS if name in reader_options(owner)]
        if not owners:
            known = {*describe(Intake), *(n for owner in READERS for n in reader_options(owner))}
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
        raise InputError(f"{locate(src)} does not exist. Pass a corpus's folder, or its manifest.")
    if not path.is_dir() and not path.is_file():
        raise InputError(f"{src} is a pipe or a device, and cannot be read twice. Save it first.")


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


def _check_no_manifest_is_left(source: Source, texts: TextFiles, columns: ListOptions) -> None:
    """Refuses to take the bare audio where a file's lines, or its name, promise transcripts."""
    near = (path for path in texts.all if len(path.parts) - len(source.path.parts) <= 4)
    by_name = [path for path in near if _MANIFEST_NAME.fullmatch(path.name)]
    paths = list(dict.fromkeys([*texts.manifests, *by_name]))
    if _mostly_pairs(source):  # The clips have their text, so it takes both signs.
        paths = [path for path in by_name if path in texts.manifests]
    if not paths:
        return
    first = paths[0]
    raise InputError(
        f"{source.path} holds audio, and {some_of([source.name(path) for path in paths], 4)}, "
        f"which may hold its transcripts. {source.name(first)} is not understood from here. "
        f"{_advice(first, source, columns)} To take the audio without it, pass --format audio."
    )


def _advice(manifest: Path, source: Source, columns: ListOptions) -> str:
    """What to pass so that a manifest is read. Another SRC is tried before it is advised."""
    flags = how_to_read(manifest, source, columns)
    if flags and manifest.parent == source.path:
        return flags
    folders = [folder for folder in reversed(manifest.parents) if source.path in folder.parents]
    for path in [*folders, manifest]:
        intake = dataclasses.replace(source.intake, audio_root=source.path)
        choices = _choices(Source(path, intake), None, {})
        if (choices and choices[0].match.rank > GUESS) or (flags and path == manifest):
            root = shlex.quote(str(source.path))
            return (
                f"Pass {shlex.quote(str(path))} as SRC (with --audio-root {root}, if its paths "
                f"start there). {flags}"
            ).strip()
    return (
        f"{_how_it_starts(manifest, source)} Save it with one clip a line, as in "
        "wavs/a.wav|The text."
    )


def _unless_outnumbered(best: Choice, accepting: list[Choice]) -> Choice:
    """Returns `best`, unless it reads fewer than half of the clips that have a transcript file.

    A small LibriSpeech in one subfolder, for example, must not hide the clips around it.
    """
    source, bare_audio = best.source, accepting[-1]
    listed = any(path.parent == source.path and path.is_file() for path in best.match.inputs)
    if bare_audio is best or bare_audio.format != "audio" or listed or not source.survey.pairs:
        return best
    enough = min(source.survey.pairs // 2 + 1, _PLENTY_OF_ENTRIES)
    trial = dataclasses.replace(best, source=Source(source.path, source.intake))
    clips = [
        item.audio if isinstance(item, Utterance) and isinstance(item.audio, Path) else None
        for item in itertools.islice(trial.read(), enough)
    ]
    if len(clips) == enough:
        return best
    folders = {clip.parent for clip in clips if clip}
    pairs = {folder / name for folder in folders for name in Contents.of(folder).transcripts()}
    if best.format == "libritts" and pairs.issuperset(clips):
        return bare_audio  # It reads LibriTTS's text files too.
    raise InputError(
        f"{source.path} fits {best.format}, with {counted(len(clips), 'row')}, but it also holds "
        f"{source.survey.pairs:,} audio files with a transcript beside each. Pass --format audio "
        f"for those, or --format {best.format}. --append adds the one to the other."
    )


def _others(best: Choice, choices: list[Choice], texts: TextFiles) -> tuple[str, ...]:
    """The names of manifests and text files that `best` will not read."""
    seen = dict.fromkeys(best.match.inputs, "")
    for choice in choices:
        if choice.match.rank > GUESS and choice.match.inputs != (best.source.path,):
            for path in (*choice.match.inputs, *choice.match.others):
                seen.setdefault(path, choice.format)
    others = [f"{best.source.name(path)} ({format})" for path, format in seen.items() if format]
    # Beside bare audio, any text may be transcripts in a form that no reader knows.
    unknown = texts.all if best.match.rank == GUESS else texts.manifests
    others += [best.source.name(path) for path in unknown if path not in seen]
    return (*others[:12], "and more") if len(others) > 12 else tuple(others)


def _unrecognised(
    source: Source, format: str | None, columns: ListOptions, texts: TextFiles
) -> str:
    """The message for a source that no reader takes."""
    if format:
        text.check_readable(texts.manifests[:1] if source.path.is_dir() else [source.path], source)
        flags = [how_to_read(path, source, columns) for path in texts.manifests[:1]]
        said = f"{source.path} is not in the format {format}, which is: {summary_line(format)}"
        return " ".join([said, *flags]).strip()
    advice = "Name it with --format; `jaxtts-data formats` lists them."
    if archives := [file.name for file in source.files if file.name.lower().endswith(_ARCHIVES)]:
        return f"{source.path} is in no format that is known. Unpack {archives[0]} first."
    if source.path.is_dir():
        return f"{source.path} holds no audio, and no manifest in a format that is known. {advice}"
    if next(text.lines(source.path, source), None) is None:
        return f"{source.path} is empty."
    if exact := how_to_read(source.path, source, columns):
        return f"{source.path} is in no format that is known. {exact}"
    return (
        f"{source.path} is in no format that is known. {_how_it_starts(source.path, source)} "
        "A manifest has one clip a line, as in wavs/a.wav|The text. If the audio is elsewhere, "
        f"pass --audio-root. {advice}"
    )


def _how_it_starts(path: Path, source: Source) -> str:
    try:
        first = next((line for _, line in text.lines(path, source)), None)
    except InputError as error:
        return str(error)
    return f"It starts {first[:100]!r}." if first else "It is empty."
