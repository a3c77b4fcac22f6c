"""LJSpeech: a metadata.csv of `id|text|normalised text`, beside wavs/."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxtts_data.converters.manifests import lists, tables
from jaxtts_data.converters.manifests.paths import Locator, audio_folders
from jaxtts_data.converters.manifests.rows import EntryReader
from jaxtts_data.converters.source import MANIFEST, Match, Source, stem
from jaxtts_data.converters.utterance import Item, RejectedError

Options = lists.ListOptions


def find(source: Source, options: Options) -> Match | None:
    def fits(path: Path) -> bool:
        table = lists.sniff(path, source, options)
        if table is None or not table.sample or lists.audio_place(table) is not None:
            return False
        names = options.names or table.header or ["id", "text"]
        if {"audio_file", "text"} <= set(table.header or ()):
            return False  # Coqui's, with the extensions left out.
        roles = options.roles(names)
        key = roles.get("audio") or roles.get("id")
        if key not in names[: table.splitter.width] or "text" not in roles:
            return False
        if stem(path).lower() == "metadata" and table.splitter.separator == "|":
            return True
        return any(_exists(row[names.index(key)], source) for row in table.sample[:20])

    return source.manifests(tables.SUFFIXES, fits, MANIFEST)


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterable[Item]:
    return EntryReader(
        source,
        lambda: lists.table_entries(inputs, source, options, id_is_audio=True),
        options,
        bases=_bases(source),
    )


def _bases(source: Source) -> list[Path]:
    return audio_folders(source) or [source.folder / "wavs"]


def _exists(id: str, source: Source) -> bool:
    try:
        Locator(source, [*_bases(source), source.folder]).audio(id)
    except RejectedError:
        return False
    return True
