"""Kaldi's data folders, and recordings as Kaldi and Lhotse name them: by path or by command."""

import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from jaxtts_data.base.errors import InputError
from jaxtts_data.converters.audio.headers import read_at
from jaxtts_data.converters.idset import IdSet, Lookup
from jaxtts_data.converters.manifests.cells import transcribed
from jaxtts_data.converters.manifests.paths import Locator
from jaxtts_data.converters.manifests.text import keyed_lines
from jaxtts_data.converters.manifests.times import seconds
from jaxtts_data.converters.options import option
from jaxtts_data.converters.source import (
    LAYOUT,
    Match,
    Reader,
    Source,
    are_alternatives,
    folders_with,
    split_of,
)
from jaxtts_data.converters.utterance import Command, Encoded, Item, RejectedError, Span, Utterance
from jaxtts_data.storage.remote_path import RemotePath


@dataclass(frozen=True)
class CommandOptions:
    allow_commands: bool = option(
        False, "Run the shell commands that the manifest gives as audio. Read them first."
    )


class Recordings:
    """Gives the audio for a path (`file`) or for a shell command (`command`).

    Kaldi and Lhotse write paths relative to wherever they were run. So a relative path is tried
    from the current folder, then from the manifest's folder, and then from the four above that.
    """

    def __init__(self, source: Source, options: CommandOptions, folder: Path) -> None:
        self._allowed = options.allow_commands
        self._working_folder = source.intake.audio_root or Path.cwd()
        self._is_remote = isinstance(source.intake.audio_root or source.path, RemotePath)
        locator = Locator(source, [Path.cwd(), folder, *folder.parents[:4]])
        self.file = functools.lru_cache(256)(locator.audio)

    def command(self, line: str) -> Command:
        if not self._allowed:
            raise RejectedError(
                "command_not_allowed",
                f"Its audio is a shell command: {line[:200]!r}. To run it, pass --allow-commands.",
            )
        if self._is_remote:
            raise InputError(
                f"The audio is given by shell commands, such as {line[:200]!r}, which cannot run "
                "in an object store. Copy the files that they read to a disk, and pass that folder "
                "as --audio-root."
            )
        if "\0" in line:
            raise RejectedError("command_failed", "Its command holds a zero byte.")
        return Command(line, self._working_folder)


_FILES = ("wav.scp", "segments", "utt2spk", "utt2lang", "spk2gender")
_CHANNELS = {"A": 0, "B": 1}


def find(source: Source, options: CommandOptions) -> Match | None:
    if not source.path.is_dir() and source.path.name not in (*_FILES, "text"):
        return None
    folders = folders_with(source, lambda folder: bool(source.child(folder, "wav.scp")), 2)
    # Kaldi's recipes keep several copies of one split, such as train_sp and train_10k.
    undecided = are_alternatives([split_of(folder) for folder in folders])
    return Match(tuple(folders), LAYOUT, undecided=undecided) if folders else None


def read(source: Source, options: CommandOptions, inputs: Sequence[Path]) -> Iterator[Item]:
    for folder in inputs:
        with ExitStack() as stack:
            tables = {}
            for name in _FILES:
                if path := source.child(folder, name):
                    pairs = ((key, value) for key, value, _ in keyed_lines(path, source))
                    tables[name] = stack.enter_context(closing(Lookup(name, pairs)))
            yield from _items(source, folder, tables, Recordings(source, options, folder))


def _items(
    source: Source, folder: Path, tables: dict[str, Lookup], recordings: Recordings
) -> Iterator[Item]:
    """One item for each line of `text`. Without that file, one for each segment or recording."""
    clips = "segments" if "segments" in tables else "wav.scp"
    texts, seen = source.child(folder, "text"), IdSet()
    split = folder.name if split_of(folder) else ""
    for id, text, where in keyed_lines(texts or folder / clips, source):
        seen.add(id)
        try:
            utterance = _utterance(id, tables, recordings).replace(split=split, where=where)
            yield transcribed(utterance.replace(text=text), source) if texts else utterance
        except RejectedError as error:
            yield error.at(id, where)
    source.notes["audio_without_transcript"] += sum(id not in seen for id in tables[clips])


def _utterance(id: str, tables: dict[str, Lookup], recordings: Recordings) -> Utterance:
    def get(name: str, key: str) -> str:
        return (tables[name].get(key) or "") if name in tables else ""

    recording, start, end, channels = id, None, None, None
    if "segments" in tables:
        cells = get("segments", id).split()
        if not cells:
            raise RejectedError("missing_audio", f"The file segments has no line for {id}.")
        if len(cells) not in (3, 4) or not all(c in _CHANNELS or c.isdecimal() for c in cells[3:]):
            raise RejectedError(
                "wrong_cell_count", f"Its segment is {cells}, not a recording, a start and an end."
            )
        recording, start, end = cells[0], seconds(cells[1], "start"), seconds(cells[2], "end")
        channels = tuple(_CHANNELS[c] if c in _CHANNELS else int(c) for c in cells[3:]) or None
    if not (written := get("wav.scp", recording)):
        raise RejectedError("missing_audio", f"wav.scp has no line for {recording}.")
    speaker = get("utt2spk", id)
    gender = get("spk2gender", speaker)
    return Utterance(
        id,
        speaker=speaker,
        language=get("utt2lang", id),
        audio=_audio(written, recordings),
        start=start or 0.0,
        end=end,
        channels=channels,
        fields={"gender": gender} if gender else {},
    )


def _audio(written: str, recordings: Recordings) -> Encoded:
    """A value in `wav.scp` is a path, a command that ends in "|", or `archive.ark:offset`."""
    if written.endswith("|"):
        return recordings.command(written[:-1].strip())
    if not (archived := re.fullmatch(r"(.+):(\d{1,18})", written)):
        return recordings.file(written)
    path, offset = recordings.file(archived[1]), int(archived[2])
    with path.open("rb") as file:
        head = read_at(file, offset, 8)
    if not head.startswith(b"RIFF"):
        raise RejectedError("unsupported_audio", f"{written} is not a WAV inside the archive.")
    # A WAV's second four bytes give the size of all that follows them.
    return Span(path, offset, 8 + int.from_bytes(head[4:], "little"))


KALDI = Reader(
    "Kaldi data folders: `wav.scp` and `text`, with `segments` and `utt2spk` if they are there.",
    find,
    read,
    CommandOptions,
)
