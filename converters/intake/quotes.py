"""Splitting lines into cells, and telling CSV's quotes from quotes that are spoken.

The csv module cannot do this: one stray quote makes it swallow the lines that follow, and it does
not tell which cells were in quotes, which is the evidence for how the file was written.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from .names import is_audio_name

_MOST_LINES_IN_A_CELL = 100
_RARE_IN_TEXT = "|\t"

Line = tuple[int, str]


class Splitter:
    """Splits the lines of a table that has `width` columns. Cells are stripped.

    Spreadsheets pad lines with empty cells, which are dropped. If `padded` is given, only lines of
    that many cells lose them: in any other line, the separator too many may be in the text.
    """

    def __init__(self, separator: str, width: int = 0, padded: int | None = None) -> None:
        self.separator, self.width, self.padded = separator, width, padded
        space = " " if separator == "\t" else "" if separator == " " else " \t"
        pad, end = f"[{space}]*+" if space else "", f"(?={re.escape(separator)}|\\Z)"
        self._quoted = re.compile(f'{pad}"((?:[^"]++|"")*+)"{pad}{end}')
        self._unclosed = re.compile(f'{pad}"(?:[^"]++|"")*+\\Z')
        self._closing = re.compile(f'((?:[^"]++|"")*+)(?:"{pad}{end}|\\Z)')

    def literal(self, line: str) -> list[str]:
        return self._fitted(self._unwrapped(line).split(self.separator))

    def csv(self, line: str) -> list[str]:
        """A cell that is not quoted as CSV would quote it is taken as it stands."""
        if '"' not in line:
            return self.literal(line)
        return self._fitted([text for text, _ in self._cells(self._unwrapped(line))])

    def joined(self, lines: Iterable[Line]) -> Iterator[Line]:
        """Joins the lines of a quoted cell, unless one of them looks like a row of its own."""
        rest, waiting = iter(lines), deque[Line]()
        while first := (waiting.popleft() if waiting else next(rest, None)):
            text, taken = first[1], list[Line]()
            while '"' in text and self._is_open(text):
                if following := (waiting.popleft() if waiting else next(rest, None)):
                    taken.append(following)
                if not following or len(taken) > _MOST_LINES_IN_A_CELL or self._is_row(following):
                    waiting.extendleft(reversed(taken))
                    text = first[1]
                    break
                text += "\n" + following[1]
            yield first[0], text

    def evidence(self, lines: Iterable[Line], first_is_name: bool) -> tuple[int, int, bool]:
        """Looks at how quotes are used.

        Returns:
            The first line that only a CSV writer would have written, the first that none would
            have (each 0 if there is none), and whether every line has a cell in quotes.
        """
        written = typed = 0
        always, count = True, 0
        for number, line in self.joined(lines):
            if line.strip():
                cells = self._cells(self._unwrapped(line)) if '"' in line else []
                always, count = always and any(quoted for _, quoted in cells), count + 1
                if any('"' in text and not quoted for text, quoted in cells):
                    typed = typed or number
                elif cells and self._needs_csv(line, cells, first_is_name):
                    written = written or number
                if written and typed:
                    break
        return written, typed, always and count >= 5

    def _needs_csv(self, line: str, cells: list[tuple[str, bool]], first_is_name: bool) -> bool:
        if len(self._fitted([text for text, _ in cells])) != self.width:
            return False
        if len(self.literal(line)) != self.width or (first_is_name and cells[0][1]):
            return True
        quoted = (text for text, was_quoted in cells if was_quoted)
        return any('"' in text or "\n" in text or is_audio_name(text) for text in quoted)

    def _cells(self, line: str) -> list[tuple[str, bool]]:
        cells, place = [], 0
        while place <= len(line):
            if match := self._quoted.match(line, place):
                cells.append((match[1].replace('""', '"'), True))
                place = match.end() + 1
            else:
                end = line.find(self.separator, place)
                end = len(line) if end < 0 else end
                cells.append((line[place:end], False))
                place = end + 1
        return cells

    def _is_open(self, text: str) -> bool:
        place = 0
        while not self._unclosed.match(text, place):
            match = self._quoted.match(text, place)
            place = text.find(self.separator, match.end() if match else place) + 1
            if not place:
                return False
        return True

    def _is_row(self, line: Line) -> bool:
        inside = self._closing.match(line[1])
        if inside is None:
            return True
        cells = inside[1].split(self.separator)
        if self.separator in _RARE_IN_TEXT:
            return len(cells) > 1
        return len(cells) > 1 and any(is_audio_name(cell.strip()) for cell in cells)

    def _unwrapped(self, line: str) -> str:
        """A spreadsheet that took a whole line for one cell saves it in quotes."""
        match = line.startswith('"') and self._quoted.fullmatch(line)
        if match and self.separator in match[1]:
            return match[1].replace('""', '"')
        return line

    def _fitted(self, cells: list[str]) -> list[str]:
        cells = [cell.strip() for cell in cells]
        if self.padded not in (None, len(cells)):
            return cells
        while len(cells) > self.width and not cells[-1]:
            cells.pop()
        return cells
