"""Small pieces of the messages and reports that people read."""

import itertools
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

# What a terminal would obey instead of showing: control characters, line separators, marks that
# reorder text, and the halves of surrogate pairs that stand for bytes in a file's name.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: object) -> str:
    """Text that is safe to print, with escapes such as `\\x1b` and `\\n` written out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def as_lines(lines: Iterable[object]) -> str:
    """Lines that are safe to print, joined. A line break inside one of them is written out."""
    return "\n".join(map(one_line, lines))


def printable(text: object) -> str:
    """As `one_line`, for a message that has line breaks of its own."""
    return as_lines(str(text).split("\n"))


def some_of(names: Collection[object], most: int = 12) -> str:
    """The first few names, quoted, and how many more there are."""
    shown = ", ".join(repr(name) for name in itertools.islice(names, most)) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str) -> str:
    """For example "1 record" or "1,200 records"."""
    plural = "es" if noun.endswith(("ch", "s")) else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def by_name(counts: Mapping[str, int]) -> str:
    """For example "12 missing_audio, 1 blank_text"."""
    ordered = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return ", ".join(f"{count:,} {name}" for name, count in ordered)


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Indented columns, aligned on the right."""
    rows = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join(
        "".join(cell.rjust(width + 2) for cell, width in zip(row, widths, strict=True))
        for row in rows
    )


def duration(seconds: float) -> str:
    """For example "2.5 h", "3.0 min" or "42.0 s"."""
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.1f} s"


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), None
    return True


log = logging.getLogger("jaxtts_data")
log.addFilter(_make_printable)
