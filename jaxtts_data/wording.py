"""Small pieces of the messages and reports that people read."""

import itertools
from collections.abc import Collection, Sequence


def some_of(names: Collection[object], most: int = 12) -> str:
    """The first few names, quoted, and how many more there are."""
    shown = ", ".join(repr(name) for name in itertools.islice(names, most)) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str) -> str:
    """For example "1 record" or "1,200 records"."""
    plural = "es" if noun.endswith(("ch", "s")) else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Indented columns, aligned on the right."""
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
