"""Audio files in a folder or a list, with or without a `.txt` or `.lab` beside each."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from jaxtts_data.base.errors import OptionError
from jaxtts_data.converters.folders import Contents, is_audio_name, listing, without_suffix
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.cells import transcribed
from jaxtts_data.converters.manifests.paths import Locator, clean_id, walk
from jaxtts_data.converters.options import option
from jaxtts_data.converters.source import GUESS, Match, Reader, Source
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Utterance

_SIDECARS = (".normalized.txt", ".txt", ".lab")
_NEVER_AUDIO = (
    *(".txt", ".lab", ".csv", ".tsv", ".json", ".jsonl", ".npy", ".npz", ".pt", ".pth", ".md"),
    *(".textgrid", ".arrayrecord", ".parquet", ".png", ".jpg", ".py", ".pkl"),
)
_AUDIO_START = re.compile(rb"RIF[FX]....WAVE|fLaC|OggS|ID3[\2-\4]|NIST_1A", re.DOTALL)


@dataclass(frozen=True)
class Options:
    transcripts: Literal["auto", "required", "optional", "ignore"] = option(
        "auto", "What to do about text files beside the audio. auto: required, if there is one."
    )
    extension: tuple[str, ...] = option((), "Take only files with this extension. Repeatable.")
    exclude: tuple[Path, ...] = option((), "A list of audio files to leave out. Repeatable.")
    speaker_level: int = option(0, "Take the speaker from the folder this far below SRC, from 1.")

    def __post_init__(self) -> None:
        if self.speaker_level < 0:
            raise OptionError(f"--speaker-level counts from 1, so cannot be {self.speaker_level}.")


def find(source: Source, options: Options) -> Match | None:
    if source.path.is_dir():
        found = any(_is_audio(file) for _, files in walk(source.path) for file in files)
    elif not (found := _is_audio(source.path)):
        lines = [_unquoted(line) for _, line in text.head(source.path, source)]
        paths = sum(is_audio_name(line) and not re.search("[|\t]", line) for line in lines)
        found = source.named or 2 * paths > len(lines)
    return Match((source.path,), GUESS) if found else None


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterator[Item]:
    locator = Locator(
        source,
        (source.folder, Path.cwd()),
        lambda: (file for file, _ in _files(source, locator) if isinstance(file, Path)),
    )
    excluded = _excluded(source, options, locator)
    endings = tuple("." + extension.lower().lstrip(".") for extension in options.extension)
    folders = functools.lru_cache(64)(functools.partial(_Folder, endings))
    mode = options.transcripts
    if mode == "auto":
        files = (file for file, _ in _files(source, locator) if isinstance(file, Path))
        mode = "required" if any(folders(f.parent).sidecar(f) for f in files) else "ignore"
    if mode != "ignore" and source.path.is_dir():
        orphans = sum(_orphans(files) for _, files in walk(source.path))
        source.notes["text_file_without_audio"] += orphans
    for file, where in _files(source, locator):
        if isinstance(file, Rejection):
            yield file
        elif file in excluded or (endings and not file.name.lower().endswith(endings)):
            source.notes["excluded"] += 1
        else:
            folder, id = folders(file.parent), locator.id_of(file)
            if folder.stems[file.stem] > 1 and is_audio_name(file.name):
                id += file.suffix.lower()
                source.notes["same_name_in_another_format"] += 1
            speaker = _speaker(file, source, options)
            notes = ("no_folder_at_speaker_level",) if options.speaker_level and not speaker else ()
            utterance = Utterance(id, audio=file, speaker=speaker, notes=notes, where=where)
            sidecar = None if mode == "ignore" else folder.sidecar(file)
            if sidecar:
                yield _with_text(utterance, sidecar, source)
            elif mode == "required":
                message = f"No .txt or .lab is beside {file.name}. See --transcripts."
                yield Rejection(id, "missing_transcript", where, message)
            else:
                yield utterance


class _Folder:
    """One folder's files, listed once. Audio may have any name, so any file may have a sidecar."""

    def __init__(self, endings: tuple[str, ...], path: Path) -> None:
        names = [file.name for file in listing(path).files]
        self._sidecars = Contents(path, names, names, []).transcripts()
        taken = (n for n in names if n.lower().endswith(endings or "") and is_audio_name(n))
        self.stems = Counter(map(without_suffix, taken))

    def sidecar(self, audio: Path) -> Path | None:
        return audio.with_name(name) if (name := self._sidecars.get(audio.name)) else None


def _orphans(files: list[Path]) -> int:
    """How many of a folder's text files describe none of its audio files."""
    clips = {clean_id(n).lower() for f in files if _is_audio(f) for n in (f.stem, f.name)}
    texts = (clean_id(f.name).lower() for f in files if f.name.lower().endswith(_SIDECARS))
    stems = {re.sub(r"(\.normalized|\.original)?\.(txt|lab)$", "", name) for name in texts}
    return len(stems - clips) if clips else 0


def _files(source: Source, locator: Locator) -> Iterator[tuple[Path | Rejection, str]]:
    if source.path.is_dir():
        for _, files in walk(source.path):
            yield from ((file, clean_id(source.name(file))) for file in files if _is_audio(file))
    elif _is_audio(source.path):
        yield source.path, source.path.name
    else:
        for number, line in text.lines(source.path, source):
            where = text.where(source.path, source, number)
            try:
                yield locator.audio(_unquoted(line)), where
            except RejectedError as error:
                yield error.at("", where), where


def _excluded(source: Source, options: Options, locator: Locator) -> set[Path]:
    excluded = set()
    for path in options.exclude:
        for _, line in text.lines(path, source):
            try:
                excluded.add(locator.find(_unquoted(line), path.parent, "missing_audio"))
            except RejectedError:
                source.notes["exclusion_not_found"] += 1
    return excluded


def _with_text(utterance: Utterance, sidecar: Path, source: Source) -> Item:
    try:
        words = text.transcript(sidecar, source)
    except RejectedError as error:
        return error.at(utterance.id, utterance.where)
    return transcribed(utterance.replace(text=words), source)


def _speaker(file: Path, source: Source, options: Options) -> str:
    folders = source.name(file).split("/")[:-1]
    level = options.speaker_level
    return clean_id(folders[level - 1]) if 0 < level <= len(folders) else ""


def _is_audio(file: Path) -> bool:
    if is_audio_name(file.name):
        return True
    if not file.name.lower().endswith(_NEVER_AUDIO) and file.is_file():
        with suppress(PermissionError), file.open("rb") as opened:
            return bool(_AUDIO_START.match(opened.read(12)))
    return False


def _unquoted(line: str) -> str:
    """Windows puts quotes round a path that is copied."""
    return line.strip().strip('"')


AUDIO = Reader(
    "Audio files in a folder or a list, with or without a `.txt` or `.lab` beside each.",
    find,
    read,
    Options,
)
