"""Kaldi data folders: `wav.scp` and `text`, with `segments` and `utt2spk` if they are there."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from jaxtts_data.converters.audio.headers import read_at
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.manifests import trees
from jaxtts_data.converters.manifests.cells import seconds
from jaxtts_data.converters.manifests.keyed import Lookup, keyed_lines
from jaxtts_data.converters.manifests.recordings import CommandOptions, Recordings
from jaxtts_data.converters.manifests.splits import are_alternatives
from jaxtts_data.converters.source import LAYOUT, Match, Source, split_of
from jaxtts_data.converters.utterance import (
    Encoded,
    Item,
    RejectedError,
    Span,
    Utterance,
    transcribed,
)

Options = CommandOptions
_FILES = ("wav.scp", "segments", "utt2spk", "utt2lang", "spk2gender")
_CHANNELS = {"A": 0, "B": 1}


def find(source: Source, options: Options) -> Match | None:
    if not source.path.is_dir() and source.path.name not in (*_FILES, "text"):
        return None
    folders = trees.folders_with(source, lambda folder: bool(source.child(folder, "wav.scp")), 2)
    # Kaldi's recipes keep several copies of one split, such as train_sp and train_10k.
    undecided = are_alternatives([split_of(folder) for folder in folders])
    return Match(tuple(folders), LAYOUT, undecided=undecided) if folders else None


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterator[Item]:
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
            yield transcribed(utterance.replace(text=text)) if texts else utterance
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
