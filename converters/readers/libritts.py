"""LibriTTS and LibriTTS-R: `<subset>/<speaker>/<chapter>/`, with a `.trans.tsv` or text files."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..intake import text, trees
from ..intake.paths import Locator, walk
from ..intake.tables import Table
from ..source import LAYOUT, Match, Source, stem
from ..utterance import Item, RejectedError, Rejection, Utterance

_TABLE = re.compile(r".+\.trans\.tsv", re.IGNORECASE)
_TEXT = re.compile(r"\d+_\d+_\d+_\d+\.normalized\.txt", re.IGNORECASE)
_EITHER = re.compile(f"{_TABLE.pattern}|{_TEXT.pattern}", re.IGNORECASE)


def find(source: Source, options: None) -> Match | None:
    found = _TABLE.fullmatch(source.path.name) or trees.has_file(source, _EITHER, 4)
    return Match((source.path,), LAYOUT) if found else None


def read(source: Source, options: None, inputs: Sequence[Path]) -> Iterator[Item]:
    locator = Locator(source)
    genders = functools.cache(lambda subset: trees.genders(source, subset, "SPEAKERS.txt"))
    for chapter, files in walk(source.path):
        for row in _transcripts(files, source):
            if isinstance(row, Rejection):
                yield row
                continue
            id, raw, normalised, where = row
            speaker = id.partition("_")[0]
            fields = genders(chapter.parent.parent).get(speaker, {})
            utterance = Utterance(
                id,
                text=normalised,
                speaker=speaker,
                split=trees.librivox_subset(chapter),
                fields={**fields, "raw_text": raw} if raw else fields,
                where=where,
            )
            yield trees.located(locator, id, chapter, utterance)
        locator.count_unused(chapter)


def _transcripts(
    files: list[Path], source: Source
) -> Iterator[tuple[str, str, str, str] | Rejection]:
    """The chapter's table, and then the text files of clips that it lacks."""
    listed = set()
    for file in filter(lambda file: _TABLE.fullmatch(file.name), files):
        table = Table.sniff(file, source, separator="\t")
        for row in table.rows(["id", "raw", "text"], quoting="none") if table else ():
            if isinstance(row, Rejection):
                yield row
            else:
                listed.add(row.cells["id"])
                yield row.cells["id"], row.cells["raw"], row.cells["text"], row.where
    by_name = {file.name.lower(): file for file in files}
    for file in files:
        if _TEXT.fullmatch(file.name) and (id := stem(file)) not in listed:
            original = by_name.get(f"{id}.original.txt")
            try:
                raw = text.transcript(original, source) if original else ""
                yield id, raw, text.transcript(file, source), source.name(file)
            except RejectedError as error:
                yield error.at(id, source.name(file))
