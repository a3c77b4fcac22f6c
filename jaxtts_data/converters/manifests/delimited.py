"""Delimited text as entries. The `csv` module splits it, once its form is known."""

import csv
import itertools
import re
import shlex
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxtts_data.base.errors import InputError
from jaxtts_data.base.wording import counted
from jaxtts_data.converters.folders import AUDIO_SUFFIXES, is_audio_name
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.columns import KNOWN, ROLES, Entry, column_key, column_keys
from jaxtts_data.converters.manifests.text import Line
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import Rejection

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".psv", ".list")
RARE_IN_TEXT, COMMON_IN_TEXT = "|\t", ",;"
_MOST_TITLE_LINES = 20
_MOST_LINES_IN_A_CELL = 100
_INSIDE_QUOTES = '(?:[^"]++|"")*+'
_AUDIO_SUFFIX = f"(?i:{'|'.join(map(re.escape, AUDIO_SUFFIXES))})"
# Where a line shows its separator: after a clip's name, or else its first bar or tab, or else
# before a clip's name at its end, or else its first comma or semicolon.
_SHOWS_SEPARATOR = (
    re.compile(f'{_AUDIO_SUFFIX}"? *([|\t,;])'),
    re.compile("(?<![,;])([|\t])"),
    re.compile(f'([,;])[^,;]*{_AUDIO_SUFFIX}"?$'),
    re.compile("([,;|\t])"),
)
# A brace and then a key, if anything. A file's name, such as {A1B2}.wav, may start with one too.
_STARTS_AS_JSON = re.compile(r"""\s*\[?\{\s*(("[^"]*"|'[^']*'|\w+)\s*:|\}|$)""")

# The default of 131,072 characters is below the length that we allow a line.
csv.field_size_limit(2**31 - 1)


class Splitter:
    """Splits lines at one separator.

    Left to itself, `csv` drops the quotes of `"Yes," she said`, and after a quote that never closes
    it swallows the rows that follow. So it is given one row at a time, with such cells quoted.
    """

    def __init__(self, separator: str) -> None:
        self.separator, mark = separator, re.escape(separator)
        spaces = {"\t": " *+", " ": ""}.get(separator, "[ \t]*+")
        # One cell. It is `wrapped` in CSV's quotes, or else `plain`, with any quotes spoken.
        # A plain cell is also `open` if it starts a quote that a later line might close.
        self._cell = re.compile(
            f'(?<![^{mark}])(?:{spaces}"(?P<wrapped>{_INSIDE_QUOTES})"{spaces}(?![^{mark}])'
            f'|(?=(?P<open>{spaces}"{_INSIDE_QUOTES}\\Z))?(?P<plain>[^{mark}]+))'
        )

    def split(self, line: str, *, as_csv: bool = True) -> list[str]:
        """The stripped cells. Unless `as_csv`, every quote is text."""
        if not as_csv or '"' not in line:
            return [cell.strip() for cell in line.split(self.separator)]
        cells = next(csv.reader([self._cell.sub(_as_csv, line)], delimiter=self.separator))
        if len(cells) == 1 and self.separator in RARE_IN_TEXT:
            # A spreadsheet that opened the list as one column has quoted the whole line.
            cells = cells[0].split(self.separator)
        return [cell.strip() for cell in cells]

    def joined(self, lines: Iterable[Line]) -> Iterator[Line]:
        """Joins the lines of a quoted cell, unless one of them is a row of its own."""
        rest, put_back = iter(lines), deque[Line]()
        while first := put_back.popleft() if put_back else next(rest, None):
            row, taken = first.text, list[Line]()
            while '"' in row and any(cell["open"] for cell in self._cell.finditer(row)):
                if line := put_back.popleft() if put_back else next(rest, None):
                    taken.append(line)
                if not line or len(taken) > _MOST_LINES_IN_A_CELL or self._is_row(line.text):
                    put_back.extendleft(reversed(taken))
                    row = first.text
                    break
                row += "\n" + line.text
            yield Line(first.number, row)

    def writer_of(self, line: str) -> str:
        """Who wrote a line's quotes: only a "csv" writer would, only a "person", or "either"."""
        cells = list(self._cell.finditer(line))
        if any('"' in (cell["plain"] or "") for cell in cells):
            return "person"
        wrapped = [cell["wrapped"] for cell in cells if cell["wrapped"] is not None]
        needed = any({'"', "\n", self.separator} & set(c) or is_audio_name(c) for c in wrapped)
        return "csv" if needed or (len(wrapped) > 1 and not cells[0]["plain"]) else "either"

    def _is_row(self, line: str) -> bool:
        """Whether a line starts a row, and cannot be the rest of a cell that began above it."""
        cell = self._cell.match(f'"{line}')
        if not cell or (cell["plain"] and not cell["open"]):
            return True
        cells = (line if cell["open"] else cell["wrapped"]).split(self.separator)
        rare = self.separator in RARE_IN_TEXT
        return len(cells) > 1 and (rare or any(is_audio_name(c.strip()) for c in cells))


@dataclass(frozen=True)
class Table:
    """The form of one delimited file. `sniff` finds it, and `rows` reads the file.

    Attributes:
        names: The columns' names as the header has them, or None if there is no header.
        width: How many columns there are.
        padded: How many cells a line may have, with empty ones after the last column.
        sample: The first rows that have that many cells.
        first_line: The number of the line where the rows begin.
        above: The lines above that which are neither blank nor the header, such as a title.
    """

    path: Path
    source: Source
    splitter: Splitter
    names: list[str] | None
    width: int
    padded: int
    sample: list[list[str]]
    first_line: int
    above: list[Line]

    @staticmethod
    def sniff(
        path: Path, source: Source, known: Collection[str] = (), separator: str | None = None
    ) -> "Table | None":
        """Reads the start of a file. Returns None if that is not a table.

        Args:
            known: Keys that mark a line as the header, besides the usual ones.
            separator: The format's own, for when the content does not show one.
        """
        head, stated = text.head(path, source), source.intake.separator
        if not head or _STARTS_AS_JSON.match(head[0].text):
            return None
        names: list[str] | None = None
        if header := _header(head, stated, known):
            place, splitter = header
            names, start = splitter.split(head[place].text), place + 1
        elif separator := stated or _separator(head) or separator:
            splitter = Splitter(separator)
            titles = itertools.takewhile(lambda line: _is_title(line.text, splitter), head[:-1])
            place = start = len(list(titles))
        else:
            return None
        rows = [splitter.split(line) for _, line in splitter.joined(head[start:])]
        counts = Counter(len(cells) for cells in rows if filled_width(cells) > 1)
        padded = min(counts, key=lambda count: (-counts[count], count), default=2)
        width = max([2, *(filled_width(cells) for cells in rows if len(cells) == padded)])
        if names:
            # Lines such as `a.wav,Oh, no,` only seem to be padded, however many there are.
            width, rare = filled_width(names), splitter.separator in RARE_IN_TEXT
            alike = _ends_in_text(map(column_key, names[:width])) or (rare and counts[padded] > 2)
            names, padded = names[:width], padded if alike else len(names)
        sample = [c[:width] for c in rows if len(c) >= width >= filled_width(c) > 0]
        first_line = head[place].number + bool(names)
        return Table(path, source, splitter, names, width, padded, sample, first_line, head[:place])

    @property
    def header(self) -> list[str] | None:
        """The columns' keys, or None if the file has no header."""
        return list(column_keys(self.names, self.source.tolerant(), "")) if self.names else None

    @property
    def name(self) -> str:
        return self.source.name(self.path)

    def cells(self) -> Iterator[list[str]]:
        """Yields the cells of every row as they stand, however many there are."""
        rows = self.splitter.joined(self._lines())
        return filter(any, (self.splitter.split(line) for _, line in rows))

    def rows(
        self,
        names: Sequence[str] | None = None,
        *,
        quoting: str | None = None,
        optional_last: bool = False,
    ) -> Iterator[Entry | Rejection]:
        """Yields each entry, or its rejection if it has the wrong number of cells.

        Args:
            names: The columns' names, in place of the header's. A column named "" is left out.
            quoting: "csv" or "none": the format's own, for when the content leaves a doubt.
            optional_last: A row may leave out its last cell, and the separator before it.
        """
        name, splitter = self.name, self.splitter
        keys = column_keys(names or self.names or (), self.source, name)
        width, header = len(keys), [cell.lower() for cell in self.names or ()]
        any_spare = splitter.separator in RARE_IN_TEXT and _ends_in_text(keys)
        as_csv = (self.source.intake.quoting or self._quoting(quoting)) == "csv"
        for number, line in self.above:
            if _is_title(line, splitter, self.width):
                self.source.notes["title_line"] += 1
            else:
                message = "The row is above the header. Move the header to the first line."
                yield Rejection("", "bad_row", f"{name}, line {number}", message)
        for number, line in splitter.joined(self._lines()) if as_csv else self._lines():
            cells, where = splitter.split(line, as_csv=as_csv), f"{name}, line {number}"
            if not any(cells):
                continue
            if optional_last and len(cells) == width - 1:
                cells.append("")
            if not any(cells[width:]) and (any_spare or len(cells) == self.padded):
                del cells[width:]
            if header and cells[0].lower() == header[0] and [c.lower() for c in cells] == header:
                self.source.notes["repeated_header"] += 1
            elif len(cells) == width:
                yield Entry({k: c for k, c in zip(keys, cells, strict=True) if k}, self.path, where)
            elif line.startswith("#"):
                self.source.notes["comment_line"] += 1
            else:
                yield Rejection("", "wrong_cell_count", where, self._misfit(line, cells, keys))

    def _lines(self) -> Iterator[Line]:
        numbered = text.lines(self.path, self.source, blank=True)
        return (line for line in numbered if line.number >= self.first_line)

    def _quoting(self, usual: str | None) -> str:
        """Decides whether quotes wrap this file's cells ("csv") or are spoken ("none")."""
        separator, first, unquoted, as_excel = self.splitter.separator, dict[str, int](), 0, 0
        for number, line in self.splitter.joined(self._lines()):
            if '"' not in line:
                unquoted += bool(line.strip())
                continue
            first.setdefault(self.splitter.writer_of(line), number)
            # Excel also quotes a cell that holds a comma, when it saves with tabs.
            if separator == "\t" and not as_excel and re.search('"[^"\t]*[,;][^"\t]*"', line):
                as_excel = number
            if "csv" in first and "person" in first:
                break
        if separator in COMMON_IN_TEXT:
            return "csv" if "csv" in first or "person" not in first else "none"
        if "csv" in first and "person" in first:
            doubt = (
                f"line {first['csv']} is quoted as CSV, "
                f"but line {first['person']} has quotes that are not"
            )
        elif first.keys() == {"either"} and (as_excel or not unquoted):
            doubt = f"line {as_excel or first['either']} has a cell in quotes"
        else:
            return "csv" if "csv" in first else "none"
        if usual:
            return usual
        raise InputError(
            f"{self.name} can be read in two ways: {doubt}. Pass --quoting none to keep every "
            "quote as text, or --quoting csv to remove those that wrap a cell."
        )

    def _misfit(self, line: str, cells: list[str], keys: Sequence[str]) -> str:
        """The message for a row with too many or too few cells."""
        separator = self.splitter.separator
        said = (
            f"The row has {counted(len(cells), 'cell')} separated by {separator!r}, "
            f"not {len(keys)}: {line[:80]!r}."
        )
        if len(cells) > len(keys):
            said += f" Put text that holds {separator!r} in double quotes."
        if len(cells) > len(keys) and not any(cells[len(keys) :]):
            spare = shlex.quote(",".join(keys) + "," * (len(cells) - len(keys)))
            said += f" If every row only ends in a spare one, convert with --columns {spare}."
        return said


def filled_width(cells: Sequence[str]) -> int:
    """How many cells there are, up to the last one that is not empty."""
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return width


def _ends_in_text(keys: Iterable[str]) -> bool:
    """Whether the only text is the last column, so that a spare separator has moved no cell."""
    *others, last = (key in ROLES["text"] for key in keys)
    return last and not any(others)


def _header(
    head: list[Line], stated: str | None, known: Collection[str]
) -> tuple[int, Splitter] | None:
    """The place of the header in `head`, and its separator.

    It is the first line with two usual names, one of `known`, or a usual name above a clip.
    """
    for place, (_, line) in enumerate(head[:_MOST_TITLE_LINES]):
        # In a line with a bar or a tab, commas are text: "a|Ready, start, end" is no header.
        rare = re.search(r"[^,;\s] *[|\t]\s*[^,;\s]", line)
        for splitter in map(Splitter, stated or (RARE_IN_TEXT if rare else COMMON_IN_TEXT)):
            names = splitter.split(line)
            if len(names) < 2 or any(map(is_audio_name, names)):
                continue
            keys = list(map(column_key, names))
            usual = {key for key in keys if key in KNOWN}
            below = splitter.split(head[place + 1].text) if head[place + 1 :] else []
            clips = {key for key, cell in zip(keys, below, strict=False) if is_audio_name(cell)}
            if len(usual) > 1 or usual & clips or any(key and key in known for key in keys):
                return place, splitter
    return None


def _separator(head: list[Line]) -> str | None:
    """The separator that most lines show."""
    shown = (
        next(
            filter(None, (pattern.search(line.strip()[:2000]) for pattern in _SHOWS_SEPARATOR)),
            None,
        )
        for _, line in head
    )
    marks = Counter(match[1] for match in shown if match)
    return max(RARE_IN_TEXT + COMMON_IN_TEXT, key=marks.__getitem__) if marks else None


def _is_title(line: str, splitter: Splitter, width: int = 2) -> bool:
    """Whether a line at the top is a title or a comment, and not a row that has lost a cell."""
    cells = [cell for cell in splitter.split(line) if cell]
    if not cells or re.match(r'#(?!\d)|"?sep=', line):
        return not any(map(is_audio_name, cells))
    word = re.split(r"[\s|,;]", cells[0])[0]
    has_id = bool(re.search(r"\d", word))
    return not any(map(is_audio_name, (word, *cells))) and not has_id and len(cells) < width


def _as_csv(cell: re.Match[str]) -> str:
    inside = cell["plain"].replace('"', '""') if cell["plain"] else cell["wrapped"]
    return f'"{inside}"'
