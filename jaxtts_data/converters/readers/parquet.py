"""Parquet with audio or its paths, as on the Hugging Face Hub; also `save_to_disk` folders."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.manifests.columns import Columns, Entry
from jaxtts_data.converters.manifests.entry_reader import EntryReader, name_of
from jaxtts_data.converters.manifests.json_and_arrow import (
    column_types,
    holds_audio,
    parquet_entries,
)
from jaxtts_data.converters.source import (
    GUESS,
    MANIFEST,
    Match,
    Reader,
    Source,
    files_below,
    split_of,
)
from jaxtts_data.converters.utterance import Item

_FILE = re.compile(r".*\.parquet|data-\d+-of-\d+\.arrow", re.IGNORECASE)


def find(source: Source, options: Columns) -> Match | None:
    paths = files_below(source, _FILE, 3)
    paths = [p for p in paths if p.name.lower() != "metadata.parquet" or len(paths) == 1]
    types = next(filter(None, (column_types(path, source) for path in paths[:5])), None)
    if types is None:  # Reading will say that they are damaged.
        return Match(tuple(paths), GUESS + 1) if paths else None
    fits = source.named or "audio" in _with_audio(options, types).named
    return Match(tuple(paths), MANIFEST) if fits else None


def read(source: Source, options: Columns, inputs: Sequence[Path]) -> Iterable[Item]:
    types = column_types(inputs[0], source) or {}
    columns = _with_audio(options, types)
    roles = columns.roles(types)
    audio = roles.get("audio", "")

    def rows() -> Iterator[Entry]:
        names = IdSet()
        for path in inputs:
            for row in parquet_entries(path, source, (audio, roles.get("reference", ""))):
                # Hugging Face stores a file's name without its folder, so two clips may share it.
                if isinstance(cell := row.cells.get(audio), dict):
                    name = name_of(cell.get("path"))
                    cell["id"] = name if names.add(name) else ""
                yield row

    return EntryReader(source, rows, columns, split=lambda path: _split(path, source))


def _with_audio(options: Columns, types: dict[str, pa.DataType]) -> Columns:
    """Names the column of audio, which is told by its type before its name."""
    typed = [key for key, kind in types.items() if holds_audio(kind) and key != "image"]
    key = options.roles(typed).get("audio") or next(iter(typed), options.roles(types).get("audio"))
    return options.unless_named(audio=key) if key else options


def _split(path: Path, source: Source) -> str:
    named = re.fullmatch(r"(.+)-\d+-of-\d+.*\.parquet", path.name)
    if named and named[1] != "data":
        return named[1]
    folders = path.relative_to(source.folder).parts[:-1]
    return split_of(path) or next((name for name in folders if split_of(Path(name))), "")


PARQUET = Reader(
    "Parquet with audio or its paths, as on the Hugging Face Hub; also `save_to_disk` folders.",
    find,
    read,
    Columns,
)
