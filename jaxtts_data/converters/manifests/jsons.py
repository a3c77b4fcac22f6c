"""JSON Lines and JSON arrays as entries, in bounded memory."""

import itertools
import json
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from jaxtts_data.base.errors import InputError
from jaxtts_data.converters import limits
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.columns import column_key
from jaxtts_data.converters.manifests.tables import Entry
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import Rejection

SUFFIXES = (".json", ".jsonl", ".ndjson")
_DECODER = json.JSONDecoder(strict=False)
# What may stand between two values: spaces, commas, a BOM, comments, Markdown's fence.
_BETWEEN = re.compile(r"(?:[\s,\ufeff\0\x1a]++|(?:#|//)[^\n]*+\n|```(?:json\w?)?)*+")
_COMMENT = ("#", "//", "```")


def json_entries(path: Path, source: Source) -> Generator[Entry | Rejection]:
    """Yields each object of a file, with its keys as `column_key` gives them.

    A bad line of JSON Lines is rejected. A bad array is an error, since its entries cannot be told.
    """
    name = source.name(path)
    for number, value in _values(path, source):
        where = f"{name}, line {number}"
        if isinstance(value, dict):
            yield Entry({column_key(key): cell for key, cell in value.items()}, path, where)
        else:
            problem = value if isinstance(value, Exception) else f"it is {str(value)[:40]!r}"
            yield Rejection("", "bad_json", where, f"The row is not a JSON object: {problem}.")


def first_objects(path: Path, source: Source) -> list[dict[str, Any]]:
    """The first entries' cells, to recognise a file by. Empty if it is not JSON."""
    return [
        row.cells for row in text.glance(path, source, json_entries, 20) if isinstance(row, Entry)
    ]


def _values(path: Path, source: Source) -> Iterator[tuple[int, Any]]:
    """Yields each value after its line number. A line that is not JSON gives its error instead."""
    with closing(text.chunks(path, source)) as chunks:
        start = _BETWEEN.sub("", next(chunks, ""), count=1)
    if start.startswith("[") or re.match(r"\{\s*\n", start):
        yield from _streamed(path, source, is_array=start.startswith("["))
        return
    for number, line in text.lines(path, source):
        line = line.strip()
        if line.startswith(_COMMENT):
            source.notes["comment_line"] += 1
            continue
        try:
            yield number, _DECODER.decode(line.removesuffix(","))
        except (ValueError, RecursionError) as error:
            yield number, ValueError(getattr(error, "msg", error))


def _streamed(path: Path, source: Source, *, is_array: bool) -> Iterator[tuple[int, Any]]:
    """Yields the elements of an array, or indented objects in a series, with their line numbers.

    ijson cannot do this for us. It stops at the NaN and Infinity that `json.dump` writes and at
    integers from 2**63, so one such value would cost the whole file. It also turns half of a
    surrogate pair into "?" without a word.
    """
    chunks = text.chunks(path, source)
    buffer, place, number, inside = "", 0, 1, False

    def refill() -> bool:
        nonlocal buffer, place
        # Doubling keeps a large element from being parsed again for every chunk.
        more = "".join(itertools.islice(chunks, 1 + (len(buffer) - place >> 16)))
        buffer, place = buffer[place:] + more, 0
        return bool(more)

    while True:
        gap = _BETWEEN.match(buffer, place)
        assert gap is not None
        number, place = number + gap[0].count("\n"), gap.end()
        if place == len(buffer):
            if refill():
                continue
            if inside:
                raise InputError(f"{path} is cut short: its array never ends. Copy it again.")
            return
        if is_array and buffer[place] == ("]" if inside else "["):
            place, inside = place + 1, not inside
            continue
        try:
            value, end = _DECODER.raw_decode(buffer, place)
        except (ValueError, RecursionError) as error:
            line = number + buffer.count("\n", place, getattr(error, "pos", place))
            if len(buffer) - place <= limits.LINE_CHARACTERS and refill():
                continue
            raise InputError(
                f"{text.where(path, source, line)} is not valid JSON "
                f"({getattr(error, 'msg', error)}), or is in a row of over "
                f"{limits.LINE_CHARACTERS:,} characters, which is the limit."
            ) from None
        yield number, value
        number, place = number + buffer.count("\n", place, end), end
