"""LibriSpeech: `<subset>/<speaker>/<chapter>/`, with FLAC files and a `.trans.txt`."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..intake import trees
from ..intake.keyed import keyed_lines
from ..intake.paths import Locator, walk
from ..source import LAYOUT, Match, Source
from ..utterance import Item, Utterance

_TRANSCRIPTS = re.compile(r".+\.trans\.txt", re.IGNORECASE)


def find(source: Source, options: None) -> Match | None:
    found = _TRANSCRIPTS.fullmatch(source.path.name) or trees.has_file(source, _TRANSCRIPTS, 4)
    return Match((source.path,), LAYOUT) if found else None


def read(source: Source, options: None, inputs: Sequence[Path]) -> Iterator[Item]:
    locator = Locator(source)
    genders = functools.cache(lambda subset: trees.genders(source, subset, "SPEAKERS.TXT"))
    for chapter, files in walk(source.path):
        for file in filter(lambda file: _TRANSCRIPTS.fullmatch(file.name), files):
            for id, text, where in keyed_lines(file, source):
                speaker = id.partition("-")[0]
                utterance = Utterance(
                    id,
                    text=text,
                    speaker=speaker,
                    split=trees.librivox_subset(chapter),
                    fields=genders(chapter.parent.parent).get(speaker, {}),
                    where=where,
                )
                yield trees.located(locator, id, chapter, utterance)
        locator.count_unused(chapter)
