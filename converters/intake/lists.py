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
from .names import LANGUAGES, column_key, is_audio_name, language_code
from .tables import Row, Table

_SENTENCE = re.compile(r"[,!?;:。，！？、]|\.$|(\S+\s+){3}")
_DECIMAL = re.compile(r"\d+[.,]\d+")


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
    in_text = table.splitter.separator in ",;"
    names = ["text"] if width == 2 else None
    # Commas in the text would be taken for another column.
    if len(columns) == 2 and not (in_text and table.ragged):
        names = _tell_apart(columns[0], columns[1], maybe_one_text=in_text)
    if names is None:
        example = table.sample[0] if table.sample else []
        quote = f" If the text holds {table.splitter.separator!r}, put it in double quotes."
        raise InputError(
            f"{table.source.name(table.path)} has {width} columns and no header that is known, so "
            f"their roles are unclear. A row is {[cell[:30] for cell in example]}. Name them in "
            f"order, as in --columns audio,speaker,text.{quote if in_text else ''}"
        )
    return [*names[:audio], "audio", *names[audio:]]


def _tell_apart(first: list[str], second: list[str], *, maybe_one_text: bool) -> list[str] | None:
    """Names two columns: a speaker and a text in either order, or a text raw and normalised."""
    pairs = [(a, b) for a, b in zip(first, second, strict=True) if a and b]
    if 2 * sum(_overlap(a, b) for a, b in pairs) >= len(pairs):
        return ["raw_text", "normalized_text"]
    if _are_speakers(first, second, maybe_one_text):
        return ["speaker", "text"]
    if _are_speakers(second, first, maybe_one_text):
        return ["text", "speaker"]
    return None


def _are_speakers(cells: list[str], texts: list[str], maybe_one_text: bool) -> bool:
    """Whether a column is one of speakers, and not of languages, durations or short texts."""
    names = set(cells) - {""}
    if not _are_labels(cells) or all(_is_language(n) or _DECIMAL.fullmatch(n) for n in names):
        return False
    if _are_labels(texts) and (len(set(texts)) <= len(names) or all(map(str.isdigit, texts))):
        return False
    if 2 * len(names) <= len(cells):
        return True
    if maybe_one_text:  # What comes before a comma is a word, and no code such as p225.
        return all(re.fullmatch(r"\S*[\d_]\S*", name) for name in names)
    # Without letter case or spaces, a sentence in Chinese looks like one name.
    return all(name.isascii() or name.lower() != name.upper() for name in names)


def _is_language(name: str) -> bool:
    return language_code(re.sub(r"[-_][a-z]{2}$", "", name.lower())) in LANGUAGES.values()


def _overlap(raw: str, normalised: str) -> bool:
    """Whether the shorter shares most of its letter pairs with the longer, and is no mere name."""
    a, b = ({text[n : n + 2].lower() for n in range(len(text))} for text in (raw, normalised))
    return 2 * len(a & b) > min(len(a), len(b)) and 3 * min(len(a), len(b)) > max(len(a), len(b))


def _are_labels(cells: list[str]) -> bool:
    return 4 * sum(len(cell) > 130 or bool(_SENTENCE.search(cell)) for cell in cells) <= len(cells)
