"""LibriSpeech: `<subset>/<speaker>/<chapter>/`, with FLAC files and a `.trans.txt`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxtts_data.converters.manifests import trees
from jaxtts_data.converters.manifests.keyed import keyed_lines
from jaxtts_data.converters.readers.librivox import read_chapters
from jaxtts_data.converters.source import LAYOUT, Match, Source
from jaxtts_data.converters.utterance import Item, Utterance

_TRANSCRIPTS = re.compile(r".+\.trans\.txt", re.IGNORECASE)


def find(source: Source, options: None) -> Match | None:
    found = _TRANSCRIPTS.fullmatch(source.path.name) or trees.has_file(source, _TRANSCRIPTS, 4)
    return Match((source.path,), LAYOUT) if found else None


def read(source: Source, options: None, inputs: Sequence[Path]) -> Iterator[Item]:
    return read_chapters(source, _transcripts, "SPEAKERS.TXT")


def _transcripts(files: list[Path], source: Source) -> Iterator[Item]:
    for file in filter(lambda file: _TRANSCRIPTS.fullmatch(file.name), files):
        for id, text, where in keyed_lines(file, source):
            yield Utterance(id, text=text, speaker=id.partition("-")[0], where=where)
