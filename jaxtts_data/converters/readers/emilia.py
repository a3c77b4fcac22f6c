"""Emilia, unpacked: `EN_B00000.jsonl` beside `EN_B00000/`. Its tars are read as webdataset."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..intake import jsons, trees
from ..intake.columns import Columns
from ..intake.rows import EntryReader
from ..source import LAYOUT, Match, Source
from ..utterance import Item

Options = Columns
_MANIFEST = re.compile(r"[A-Z]{2}[_-]B\d+\.jsonl(\.gz)?")


def find(source: Source, options: Options) -> Match | None:
    paths = trees.files_below(source, _MANIFEST, 2)
    return Match(tuple(paths), LAYOUT) if paths else None


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterable[Item]:
    return EntryReader(
        source,
        lambda: (row for path in inputs for row in jsons.json_entries(path, source)),
        options.unless_named(audio="wav"),
    )
