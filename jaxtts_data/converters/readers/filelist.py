"""A list without a header, of `path|text` or `path|speaker|text`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxtts_data.converters.manifests import lists, tables
from jaxtts_data.converters.manifests.rows import EntryReader
from jaxtts_data.converters.source import MANIFEST, Match, Source
from jaxtts_data.converters.utterance import Item

Options = lists.ListOptions


def find(source: Source, options: Options) -> Match | None:
    def fits(path: Path) -> bool:
        table = lists.sniff(path, source, options)
        return table is not None and not table.header and lists.audio_place(table) is not None

    return source.manifests(tables.SUFFIXES, fits, MANIFEST)


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterable[Item]:
    return EntryReader(source, lambda: lists.table_entries(inputs, source, options), options)
