"""LibriTTS and LibriTTS-R: `<subset>/<speaker>/<chapter>/`, with a `.trans.tsv` or text files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxtts_data.converters.manifests import text, trees
from jaxtts_data.converters.manifests.tables import Table
from jaxtts_data.converters.readers.librivox import read_chapters
from jaxtts_data.converters.source import LAYOUT, Match, Source, stem
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Utterance

_TABLE = re.compile(r".+\.trans\.tsv", re.IGNORECASE)
_TEXT = re.compile(r"\d+_\d+_\d+_\d+\.normalized\.txt", re.IGNORECASE)
_EITHER = re.compile(f"{_TABLE.pattern}|{_TEXT.pattern}", re.IGNORECASE)


def find(source: Source, options: None) -> Match | None:
    found = _TABLE.fullmatch(source.path.name) or trees.has_file(source, _EITHER, 4)
    return Match((source.path,), LAYOUT) if found else None


def read(source: Source, options: None, inputs: Sequence[Path]) -> Iterator[Item]:
    return read_chapters(source, _transcripts, "SPEAKERS.txt")


def _utterance(id: str, raw: str, text: str, where: str) -> Utterance:
    fields = {"raw_text": raw} if raw else {}
    return Utterance(id, text=text, speaker=id.partition("_")[0], fields=fields, where=where)


def _transcripts(files: list[Path], source: Source) -> Iterator[Item]:
    """The chapter's table, and then the text files of clips that it lacks."""
    listed = set()
    for file in filter(lambda file: _TABLE.fullmatch(file.name), files):
        table = Table.sniff(file, source, separator="\t")
        for row in table.rows(["id", "raw", "text"], quoting="none") if table else ():
            if isinstance(row, Rejection):
                yield row
            else:
                listed.add(row.cells["id"])
                yield _utterance(row.cells["id"], row.cells["raw"], row.cells["text"], row.where)
    by_name = {file.name.lower(): file for file in files}
    for file in files:
        if _TEXT.fullmatch(file.name) and (id := stem(file)) not in listed:
            original = by_name.get(f"{id}.original.txt")
            try:
                raw = text.transcript(original, source) if original else ""
                yield _utterance(id, raw, text.transcript(file, source), source.name(file))
            except RejectedError as error:
                yield error.at(id, source.name(file))
