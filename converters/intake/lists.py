"""Tables without a header, whose columns are told by their contents."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxtts_data.errors import InputError, OptionError

from ..options import option
from ..source import Source
from ..utterance import Rejection
from . import jsons
from .columns import Columns
from .names import column_key, is_audio_name
from .tables import Row, Table

_SENTENCE = re.compile(r"[,!?;:。，！？、]|\.$|(\S+\s+){3}")


@dataclass(frozen=True)
class ListOptions(Columns):
    columns: str | None = option(
        None, "Names for a table's columns, in order, such as audio,speaker,language,text."
    )

    @property
    def names(self) -> list[str] | None:
        if self.columns is None:
            return None
        return [column_key(name) for name in re.split(r"[,|]", self.columns)]


def sniff(path: Path, source: Source, options: ListOptions) -> Table | None:
    return Table.sniff(path, source, {*options.named.values(), *(options.names or ())})


def audio_place(table: Table) -> int | None:
    """The first column that holds mostly names of audio files."""
    for place, cells in enumerate(zip(*table.sample, strict=True)):
        if 2 * sum(map(is_audio_name, cells)) >= len(cells):
            return place
    return None


def keys_of(path: Path, source: Source, options: ListOptions) -> list[str]:
    """The names of the columns of a table or of JSON objects, from a glance."""
    if objects := jsons.first_objects(path, source):
        return list(dict.fromkeys(key for cells in objects for key in cells))
    table = sniff(path, source, options)
    return (options.names or table.header or []) if table else []


def any_rows(path: Path, source: Source, options: ListOptions) -> Iterator[Row | Rejection]:
    """The rows of JSON or of a table, whichever the file holds."""
    if jsons.first_objects(path, source):
        return jsons.json_rows(path, source)
    return table_rows([path], source, options)


def table_rows(
    paths: Sequence[Path], source: Source, options: ListOptions, *, id_is_audio: bool = False
) -> Iterator[Row | Rejection]:
    """The rows of tables, under the names that the user, the header or the contents give."""
    for path in paths:
        table = sniff(path, source, options)
        if table is None:
            raise InputError(
                f"{path} is not a table: it is empty, or its lines have no bar, tab, comma or "
                "semicolon between cells. For another character, pass --separator."
            )
        if options.names and table.header and len(options.names) != len(table.header):
            raise OptionError(f"--columns must name all {len(table.header)} columns of {path}.")
        names = options.names or table.header or _guessed_names(table)
        roles = options.roles(names)
        if id_is_audio and "audio" not in roles:
            names = ["audio" if name == roles.get("id") else name for name in names]
        yield from table.rows(names)


def _guessed_names(table: Table) -> list[str]:
    width, audio = table.splitter.width, audio_place(table) or 0
    columns = [list(cells) for n, cells in enumerate(zip(*table.sample, strict=True)) if n != audio]
    names = ["text"] if width == 2 else _tell_apart(*columns) if len(columns) == 2 else None
    if table.splitter.separator in ",;" and width > 2 and table.ragged:
        names = None  # Commas in the text would be taken for another column.
    if names is None:
        example = table.sample[0] if table.sample else []
        raise InputError(
            f"{table.source.name(table.path)} has {width} columns and no header that is known, so "
            f"their roles are unclear. A row is {[cell[:30] for cell in example]}. Name them in "
            "order, as in --columns audio,speaker,text."
        )
    return [*names[:audio], "audio", *names[audio:]]


def _tell_apart(first: list[str], second: list[str]) -> list[str] | None:
    """Names two columns: a speaker and a text in either order, or a text raw and normalised."""
    pairs = [(a, b) for a, b in zip(first, second, strict=True) if a and b]
    if 2 * sum(_overlap(a, b) for a, b in pairs) >= len(pairs):
        return ["raw_text", "normalized_text"]
    first_is_label, second_is_label = _are_labels(first), _are_labels(second)
    if first_is_label and second_is_label:
        second_is_label = len(set(second)) < len(set(first)) or all(map(str.isdigit, second))
        if second_is_label:
            return None
    if first_is_label:
        return ["speaker", "text"]
    if second_is_label and not all(re.fullmatch(r"\d+[.,]\d+", cell) for cell in second):
        return ["text", "speaker"]
    return None


def _overlap(raw: str, normalised: str) -> bool:
    """Whether the shorter shares most of its letter pairs with the longer, and is no mere name."""
    a, b = ({text[n : n + 2].lower() for n in range(len(text))} for text in (raw, normalised))
    return 2 * len(a & b) > min(len(a), len(b)) and 3 * min(len(a), len(b)) > max(len(a), len(b))


def _are_labels(cells: list[str]) -> bool:
    return 4 * sum(len(cell) > 130 or bool(_SENTENCE.search(cell)) for cell in cells) <= len(cells)
