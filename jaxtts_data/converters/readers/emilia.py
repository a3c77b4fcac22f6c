"""Emilia, unpacked: `EN_B00000.jsonl` beside `EN_B00000/`. Its tars are read as webdataset."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxtts_data.converters.manifests import jsons, trees
from jaxtts_data.converters.manifests.columns import Columns
from jaxtts_data.converters.manifests.rows import EntryReader
from jaxtts_data.converters.source import LAYOUT, Match, Source
from jaxtts_data.converters.utterance import Item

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
