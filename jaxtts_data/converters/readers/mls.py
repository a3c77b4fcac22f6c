"""Multilingual LibriSpeech: `mls_<language>/<split>/`, with `transcripts.txt` and `audio/`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxtts_data.converters.manifests import text, trees
from jaxtts_data.converters.manifests.paths import Locator
from jaxtts_data.converters.manifests.tables import Table
from jaxtts_data.converters.source import LAYOUT, Match, Source, split_of
from jaxtts_data.converters.utterance import Item, Rejection, Utterance

_TRANSCRIPTS = "transcripts.txt"


def find(source: Source, options: None) -> Match | None:
    def holds(folder: Path) -> bool:
        path = source.child(folder, _TRANSCRIPTS)
        if path is None or not source.child(folder, "audio") or source.is_another_file(path):
            return False
        return any(
            re.match(r'[\s"]*\d+_\d+_\d+"? *[\t,;|]', line) for _, line in text.head(path, source)
        )

    folders = trees.folders_with(source, holds, 2)
    paths = tuple(path for folder in folders if (path := source.child(folder, _TRANSCRIPTS)))
    return Match(paths, LAYOUT) if paths else None


def read(source: Source, options: None, inputs: Sequence[Path]) -> Iterator[Item]:
    for path in inputs:
        folder, locator = path.parent, Locator(source)
        named = re.fullmatch(r"mls_([a-z]+)(_opus)?", folder.parent.name)
        language = named[1] if named else ""
        genders = trees.genders(source, folder, "metainfo.txt")
        table = Table.sniff(path, source, separator="\t")
        for row in table.rows(["id", "text"], quoting="none") if table else ():
            if isinstance(row, Rejection):
                yield row
                continue
            id: str = row.cells["id"]
            speaker, book, *_ = [*id.split("_"), ""]
            utterance = Utterance(
                id,
                text=row.cells["text"],
                speaker=speaker,
                language=language,
                split=split_of(folder),
                fields=genders.get(speaker, {}),
                where=row.where,
            )
            yield trees.located(locator, f"audio/{speaker}/{book}/{id}", folder, utterance)
        locator.count_unused()
