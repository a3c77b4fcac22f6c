"""Telling CSV's quotes from quotes that are spoken, so that the csv module can split the cells.

Left to itself, the csv module drops the quotes of `"Yes," she said`, and after one quote that never
closes it swallows the lines that follow. So it is given one entry at a time, in which every cell
with spoken quotes has been quoted as a CSV writer would have done it.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from jaxtts_data.converters.folders import is_audio_name
from jaxtts_data.converters.manifests.text import Line

RARE_IN_TEXT, COMMON_IN_TEXT = "|\t", ",;"
_MOST_LINES_IN_A_CELL = 100
_INSIDE_QUOTES = '(?:[^"]++|"")*+'

# The default of 131,072 characters is below the length that we allow a line.
csv.field_size_limit(2**31 - 1)


@dataclass
class QuoteEvidence:
    """How a file uses quotes. A line number of 0 means that there is no such line.

    Attributes:
        csv_line: The first line that only a CSV writer would have written.
        spoken_line: The first line that no CSV writer would have written.
        wrapped_line: The first line with a cell in quotes, which either might have written.
        always_quoted: There are several lines, and each has a cell in quotes.
    """

    csv_line: int = 0
    spoken_line: int = 0
    wrapped_line: int = 0
    always_quoted: bool = True


class Splitter:
    """Splits the lines of a table that has `width` columns. Cells are stripped.

    Spreadsheets pad lines with empty cells, which are dropped. If `padded` is given, only lines of
    that many cells lose them: in any other line, the separator too many may be in the text.
    """

    def __init__(self, separator: str, width: int = 0, padded: int | None = None) -> None:
        self.separator, self.width, self.padded = separator, width, padded
        mark = re.escape(separator)
        spaces = {"\t": " *+", " ": ""}.get(separator, "[ \t]*+")
        closing_quote = f'"{spaces}(?={mark}|\\Z)'
        # One cell. It is `wrapped` in CSV's quotes, or else `plain`, with any quotes spoken.
        # A plain cell is also `open` if it starts a quote that a later line might close.
        self._cell = re.compile(
            f'(?<![^{mark}])(?:{spaces}"(?P<wrapped>{_INSIDE_QUOTES}){closing_quote}'
            f'|(?=(?P<open>{spaces}"{_INSIDE_QUOTES}\\Z))?(?P<plain>[^{mark}]+))'
        )
        self._rest_of_cell = re.compile(f"({_INSIDE_QUOTES})(?:{closing_quote}|\\Z)")

    def literal(self, line: str) -> list[str]:
        """The line's cells, with every quote kept as text."""
        return self._trimmed(self._unwrapped(line).split(self.separator))

    def csv(self, line: str) -> list[str]:
        """The line's cells, without the quotes that wrap them. Spoken quotes are kept."""
        if '"' not in line:
            return self.literal(line)
        row = self._cell.sub(_as_csv, self._unwrapped(line))
        return self._trimmed(next(csv.reader([row], delimiter=self.separator)))

    def joined(self, lines: Iterable[Line]) -> Iterator[Line]:
        """Joins the lines of a quoted cell, unless one of them looks like an entry of its own."""
        rest, put_back = iter(lines), deque[Line]()

        def take() -> Line | None:
            return put_back.popleft() if put_back else next(rest, None)

        while first := take():
            text, taken = first.text, list[Line]()
            while '"' in text and any(cell["open"] for cell in self._cell.finditer(text)):
                if following := take():
                    taken.append(following)
                if not following or len(taken) > _MOST_LINES_IN_A_CELL or self._is_row(following):
                    put_back.extendleft(reversed(taken))
                    text = first.text
                    break
                text += "\n" + following.text
            yield Line(first.number, text)

    def evidence(self, lines: Iterable[Line], first_is_id: bool) -> QuoteEvidence:
        """Looks at how quotes are used. With `first_is_id`, the first cell is never spoken."""
        found, count = QuoteEvidence(), 0
        for number, line in self.joined(lines):
            if not line.strip():
                continue
            count += 1
            cells = list(self._cell.finditer(self._unwrapped(line))) if '"' in line else []
            wrapped = [cell for cell in cells if cell["wrapped"] is not None]
            found.always_quoted &= bool(wrapped)
            found.wrapped_line = found.wrapped_line or number * bool(wrapped)
            if any('"' in (cell["plain"] or "") for cell in cells):
                found.spoken_line = found.spoken_line or number
            elif wrapped and not found.csv_line and self._needs_csv(line, wrapped, first_is_id):
                found.csv_line = number
            if found.csv_line and found.spoken_line:
                break
        found.always_quoted &= count >= 5
        return found

    def _needs_csv(self, line: str, wrapped: list[re.Match[str]], first_is_id: bool) -> bool:
        """Whether the line makes sense only if its quotes are CSV's."""
        if len(self.csv(line)) != self.width:
            return False
        if len(self.literal(line)) != self.width or (first_is_id and wrapped[0].start() == 0):
            return True
        texts = (cell["wrapped"] for cell in wrapped)
        return any('"' in text or "\n" in text or is_audio_name(text) for text in texts)

    def _is_row(self, line: Line) -> bool:
        """Whether a line is a new entry, and not the rest of a cell that began above it."""
        inside = self._rest_of_cell.match(line.text)
        if inside is None:
            return True
        cells = inside[1].split(self.separator)
        if self.separator in RARE_IN_TEXT:
            return len(cells) > 1
        return len(cells) > 1 and any(is_audio_name(cell.strip()) for cell in cells)

    def _unwrapped(self, line: str) -> str:
        """Undoes the quotes of a spreadsheet that took the whole line for one cell."""
        cell = line.startswith('"') and self._cell.match(line)
        if cell and cell.end() == len(line) and self.separator in (cell["wrapped"] or ""):
            return cell["wrapped"].replace('""', '"')
        return line

    def _trimmed(self, cells: list[str]) -> list[str]:
        cells = [cell.strip() for cell in cells]
        if self.padded in (None, len(cells)):
            while len(cells) > self.width and not cells[-1]:
                cells.pop()
        return cells


def _as_csv(cell: re.Match[str]) -> str:
    inside = cell["plain"].replace('"', '""') if cell["plain"] else cell["wrapped"]
    return f'"{inside}"'
