"""Delimited text as entries, with its separator, header and quoting found from its content."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxtts_data.base.errors import InputError
from jaxtts_data.base.wording import counted
from jaxtts_data.converters.folders import is_audio_name
from jaxtts_data.converters.manifests import misfits, text
from jaxtts_data.converters.manifests.columns import KNOWN, ROLES, column_key
from jaxtts_data.converters.manifests.quotes import COMMON_IN_TEXT, RARE_IN_TEXT, Splitter
from jaxtts_data.converters.manifests.text import Line
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import Rejection

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".psv", ".list")
_MOST_TITLE_LINES = 20
# Columns are judged from this many lines, so that each of a few thousand speakers can repeat.
EVIDENCE_LINES = 20_000
# A brace and then a key, if anything. A file's name, such as {A1B2}.wav, may start with one too.
_STARTS_AS_JSON = re.compile(r"""\s*\[?\{\s*(("[^"]*"|'[^']*'|\w+)\s*:|\}|$)""")


@dataclass(frozen=True)
class Entry:
    """One entry of a manifest: a line of a table, a JSON object, or a record of a Parquet file.

    Attributes:
        cells: Its values, by `column_key`.
        where: Its place for messages, such as "metadata.csv, line 212".
    """

    cells: dict[str, Any]
    file: Path
    where: str


@dataclass(frozen=True)
class Table:
    """The form of one delimited file. `sniff` finds it, and `rows` reads the file.

    Attributes:
        header: The columns' keys, or None if the file has no header.
        sample: The first entries that have the usual number of cells.
        padded: How many cells a line usually has, with any empty ones after the last column.
        first_line: The number of the line where the entries begin.
        above: The lines above that which are neither blank nor the header, such as a title.
    """

    path: Path
    source: Source
    splitter: Splitter
    header: list[str] | None
    sample: list[list[str]]
    padded: int
    first_line: int
    above: list[Line]

    @staticmethod
    def sniff(
        path: Path, source: Source, names: Collection[str] = (), separator: str | None = None
    ) -> "Table | None":
        """Reads the start of a file. Returns None if that is not a table.

        Args:
            names: Keys that mark a line as the header, besides the usual ones.
            separator: The format's own, for when the content does not show one.
        """
        head = text.head(path, source)
        stated = source.intake.separator
        if head and (hint := re.fullmatch(r'"?sep=([^"\r])"?', head[0].text, re.IGNORECASE)):
            stated = stated or hint[1]
        if not head or _STARTS_AS_JSON.match(head[0].text):
            return None
        for place, (number, line) in enumerate(head[:_MOST_TITLE_LINES]):
            # In a line with a bar or a tab, commas are text: "a|Ready, start, end" is no header.
            cells = re.split(f"[{COMMON_IN_TEXT}]", line)
            rare = any(mark in cell.strip() for cell in cells for mark in RARE_IN_TEXT)
            for candidate in stated or (RARE_IN_TEXT if rare else COMMON_IN_TEXT):
                keys = [column_key(cell) for cell in Splitter(candidate).csv(line)]
                if _is_header(keys, names) or _heads_audio(keys, head[place + 1 :], candidate):
                    splitter = Splitter(candidate, len(keys))
                    above, below = head[:place], head[place + 1 :]
                    sample, padded = _sample(below, splitter), _padded(line, below, splitter)
                    return Table(path, source, splitter, keys, sample, padded, number + 1, above)
        separator = stated or _separator([line for _, line in head]) or separator
        if separator is None:
            return None
        body = [line for _, line in head if not line.startswith("#")] or [head[0].text]
        rows = list(map(Splitter(separator, padded=0).csv, body))
        counts = Counter(len(cells) for cells in rows if any(cells[1:])) or Counter(map(len, rows))
        padded = counts.most_common(1)[0][0]
        width = max(filled_width(cells) for cells in rows if len(cells) == padded)
        splitter = Splitter(separator, max(width, 2))
        titles = len(list(itertools.takewhile(lambda line: _is_title(line.text, splitter), head)))
        titles = titles if titles < min(len(head), _MOST_TITLE_LINES) else 0
        sample = _sample(head[titles:], splitter)
        return Table(
            path, source, splitter, None, sample, padded, head[titles].number, head[:titles]
        )

    def cells(self) -> Iterator[list[str]]:
        """Yields the cells of every line as they stand, however many there are."""
        splitter = Splitter(self.splitter.separator, padded=0)
        return filter(any, (splitter.csv(line) for _, line in splitter.joined(self._lines())))

    def rows(
        self,
        names: Sequence[str] | None = None,
        *,
        quoting: str | None = None,
        optional_last: bool = False,
    ) -> Iterator[Entry | Rejection]:
        """Yields each entry, or its rejection if it has the wrong number of cells.

        Args:
            names: The columns' keys, in place of the header's. A column named "" is left out.
            quoting: "csv" or "none": the format's own, for when the content leaves a doubt. With
                "ask", a single cell in quotes is a doubt, and an error.
            optional_last: A line may leave out its last cell, and the separator before it.
        """
        keys = list(names or self.header or ())
        if repeated := [key for key, count in Counter(keys).items() if key and count > 1]:
            raise InputError(f"{self._name} has two columns named {repeated[0]!r}. Rename one.")
        # If the only text is the last cell, a spare separator after it cannot have shifted a cell,
        # so empty cells at the end are dropped from every line.
        ends_in_text = [key for key in keys if key in ROLES["text"]] == keys[-1:]
        padded = None if ends_in_text else self.padded
        splitter = Splitter(self.splitter.separator, len(keys), padded)
        as_csv = (self.source.intake.quoting or self._quoting(splitter, quoting)) == "csv"
        split = splitter.csv if as_csv else splitter.literal
        name = self._name
        unshifted = functools.cache(lambda: self._unshifted_test(keys))
        for number, line in self.above:
            if self.header and _is_row(line, splitter):
                message = "The row is above the header. Move the header to the first line."
                yield Rejection("", "bad_row", f"{name}, line {number}", message)
            else:
                self.source.notes["title_line"] += 1
        for number, line in splitter.joined(self._lines()) if as_csv else self._lines():
            cells = split(line)
            if not any(cells):
                continue
            where = f"{name}, line {number}"
            if optional_last and len(cells) == len(keys) - 1:
                cells.append("")
            if len(cells) > len(keys) >= filled_width(cells) and unshifted()(cells):
                del cells[len(keys) :]
            if self.header and cells[0][:1] and self._is_header_again(cells):
                self.source.notes["repeated_header"] += 1
            elif len(cells) == len(keys):
                yield Entry({k: c for k, c in zip(keys, cells, strict=True) if k}, self.path, where)
            elif line.startswith("#"):
                self.source.notes["comment_line"] += 1
            else:
                message = _wrong_count_message(line, cells, splitter)
                yield Rejection("", "wrong_cell_count", where, message)

    @property
    def _name(self) -> str:
        return self.source.name(self.path)

    def _lines(self) -> Iterator[Line]:
        numbered = text.lines(self.path, self.source, blank=True)
        return (line for line in numbered if line.number >= self.first_line)

    def _unshifted_test(self, keys: list[str]) -> Callable[[Sequence[str]], bool]:
        regular = (
            cells
            for cells in itertools.islice(self.cells(), EVIDENCE_LINES)
            if len(cells) in (len(keys), self.padded)
            and filled_width(cells) <= len(keys) <= len(cells)
        )
        return misfits.unshifted_test(keys, regular)

    def _is_header_again(self, cells: list[str]) -> bool:
        assert self.header is not None
        if abs(len(cells[0]) - len(self.header[0])) > 3:
            return False
        return [column_key(cell) for cell in cells] == self.header

    def _quoting(self, splitter: Splitter, usual: str | None) -> str:
        """Decides whether quotes wrap this file's cells ("csv") or are spoken ("none")."""
        first_is_id = bool(self.sample) and not any(" " in row[0] for row in self.sample)
        if self.header and self.header[0] not in ("id", "utt_id", "uid"):
            first_is_id = False
        seen = splitter.evidence(self._lines(), first_is_id)
        if splitter.separator in COMMON_IN_TEXT:
            return "csv" if seen.csv_line or not seen.spoken_line else "none"
        if seen.csv_line and seen.spoken_line:
            doubt = (
                f"line {seen.csv_line} is quoted as CSV, "
                f"but line {seen.spoken_line} has quotes that are not"
            )
        elif seen.always_quoted and not seen.csv_line and not seen.spoken_line:
            doubt = "every row has a cell in quotes"
        elif usual == "ask" and seen.wrapped_line and not seen.csv_line and not seen.spoken_line:
            doubt = f"line {seen.wrapped_line} has a cell in quotes"
        else:
            return "csv" if seen.csv_line else "none"
        if usual and usual != "ask":
            return usual
        raise InputError(
            f"{self._name} can be read in two ways: {doubt}. Pass --quoting none to keep every "
            "quote as text, or --quoting csv to remove those that wrap a cell."
        )


def _is_header(keys: list[str], names: Collection[str]) -> bool:
    """Two usual names make a header. Beside a sentence or an audio file's name, it takes three."""
    known = {key for key in keys if key in KNOWN or key in names}
    if any(len(key) > 64 or re.search(r"_(wav|flac|mp3)$", key) for key in set(keys) - known):
        return len(known) >= 3
    return len(known) >= 2 or (len(keys) >= 2 and any(key in names for key in keys))


def _heads_audio(keys: list[str], below: list[Line], separator: str) -> bool:
    """Whether a line has a name such as "path", with an audio file's name right below it."""
    if len(keys) < 2 or not below or not (known := set(keys) & set(ROLES["audio"])):
        return False
    cells = Splitter(separator, len(keys)).csv(below[0].text)
    return len(cells) == len(keys) and is_audio_name(cells[keys.index(min(known))])


def _separator(lines: list[str]) -> str | None:
    """The mark round the audio's name in most lines, or else a bar or a tab if most lines have one.

    Otherwise it is the mark that most often comes first.
    """
    for separator in RARE_IN_TEXT + COMMON_IN_TEXT:
        if 2 * sum(_isolates_clip(line, separator) for line in lines) > len(lines):
            return separator
    for separator in RARE_IN_TEXT:
        if 2 * sum(separator in line.strip() for line in lines) >= len(lines):
            return separator
    firsts = Counter(match[0] for line in lines if (match := re.search("[|\t,;]", line)))
    return firsts.most_common(1)[0][0] if firsts else None


def _isolates_clip(line: str, separator: str) -> bool:
    cells = [cell.strip(' "') for cell in line.strip().split(separator)]
    return len(cells) > 1 and any(is_audio_name(c) and not re.search("[|\t,;]", c) for c in cells)


def filled_width(cells: Sequence[str]) -> int:
    """How many cells there are, up to the last one that is not empty."""
    return max((place for place, cell in enumerate(cells, 1) if cell), default=0)


def _padded(header: str, below: list[Line], splitter: Splitter) -> int:
    """How many cells the lines have if they are padded alike, or else how many the header has."""
    split = Splitter(splitter.separator, padded=0).csv
    rows = [(line, len(cells)) for _, line in splitter.joined(below) if any(cells := split(line))]
    counts = Counter(count for _, count in rows)
    usual = min(counts, key=lambda count: (-counts[count], count), default=0)
    alike = counts[usual] > 1 and 10 * counts[splitter.width] < counts.total()
    punctuated = (misfits.has_punctuation(line, splitter.separator) for line, _ in rows)
    return usual if alike and 2 * sum(punctuated) < len(rows) else len(split(header))


def _is_title(line: str, splitter: Splitter) -> bool:
    """Whether a line at the top is a title or a comment, and not an entry that has lost a cell."""
    cells = [cell for cell in splitter.csv(line) if cell]
    if not cells or re.match(r"#(?!\d)", line) or line.lower().lstrip('"').startswith("sep="):
        return len(cells) != splitter.width or not any(map(is_audio_name, cells))
    word = re.split(r"[\s|,;]", cells[0])[0]
    names_a_clip = any(map(is_audio_name, (word, *cells))) or re.search(r"\d", word)
    return len(cells) == 1 and not names_a_clip


def _is_row(line: str, splitter: Splitter) -> bool:
    """Whether a line above the header is an entry, as when two files were joined."""
    cells = splitter.csv(line)
    if line.startswith("#") or len(cells) < 2:
        return False
    full = len(cells) == splitter.width and all(cells)
    return any(map(is_audio_name, cells)) or (full and bool(re.fullmatch(r"\S*\d\S*", cells[0])))


def _wrong_count_message(line: str, cells: list[str], splitter: Splitter) -> str:
    said = (
        f"The row has {counted(len(cells), 'cell')} separated by {splitter.separator!r}, "
        f"not {splitter.width}: {line[:80]!r}."
    )
    if len(cells) > splitter.width and splitter.separator in COMMON_IN_TEXT:
        said += f" Put text that holds {splitter.separator!r} in double quotes, or separate by '|'."
    return said


def _sample(lines: list[Line], splitter: Splitter) -> list[list[str]]:
    rows = (splitter.csv(line) for _, line in splitter.joined(lines))
    return [cells for cells in rows if any(cells) and len(cells) == splitter.width]
