"""Any CSV, TSV, JSON Lines or JSON array with a column of audio files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxtts_data.converters.manifests import jsons, lists, tables
from jaxtts_data.converters.manifests.rows import EntryReader
from jaxtts_data.converters.source import GENERIC, Match, Source
from jaxtts_data.converters.utterance import Item

Options = lists.ListOptions


def find(source: Source, options: Options) -> Match | None:
    def fits(path: Path) -> bool:
        keys = lists.keys_of(path, source, options)
        if path == source.path and options.named:
            return bool(keys)  # Reading it says which column is missing.
        return options.fit(keys) or (path == source.path and "audio" in options.roles(keys))

    return source.manifests((*tables.SUFFIXES, *jsons.SUFFIXES), fits, GENERIC)


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterable[Item]:
    return EntryReader(
        source,
        lambda: (row for path in inputs for row in lists.any_entries(path, source, options)),
        options,
    )
