"""A corpus as tables and plots, from its index alone."""

import operator
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.wording import duration
from jaxtts_data.corpus.groups import totals_by
from jaxtts_data.corpus.view import View
from jaxtts_data.display import charts
from jaxtts_data.display.markup import (
    Html,
    bar,
    columns,
    dim,
    join,
    table,
    tag,
    text,
    tiles,
    titled,
)

_MOST_NAMES = 10
_FIRST_RECORDS = 5
_cells = operator.itemgetter("name", "records", "seconds")


def corpus_html(corpus: View) -> Html:
    if not len(corpus):
        return tiles({"records": "0"})
    seconds = corpus.column("duration").to_numpy()
    heard = seconds[seconds > 0]
    figures = {"records": f"{len(corpus):,}"}
    if len(heard):
        figures |= {"of audio": _duration(heard.sum()), "median clip": _duration(np.median(heard))}
        lengths = charts.histogram(heard, "seconds")
    else:
        lengths = charts.histogram(pc.utf8_length(corpus.column("text")).to_numpy(), "characters")
    groups = []
    for column in ("speaker", "language", "split", "sample_rate"):
        names, noun = corpus.column(column), column.replace("_", " ")
        if known := len(set(names.unique().to_pylist()) - {"", 0}):
            figures[noun + "s" * (known > 1)] = f"{known:,}"
            groups.append(titled(f"{noun.capitalize()}s", _groups(noun, totals_by(corpus, column))))
    if rejected := Counter(entry["reason"] for entry in corpus.rejected()):
        rows = [(text(reason), f"{count:,}") for reason, count in rejected.most_common()]
        where = dim("Each is listed in the corpus's rejected.jsonl.")
        groups.append(titled("Rejected at conversion", table(("reason", "rows"), rows, [1]), where))
    arrays = ", ".join(f"{name} ({dtype})" for name, dtype in corpus.arrays.items()) or "none"
    return join(
        [
            tiles(figures),
            columns(titled("Lengths", lengths), tag("div", *groups[:2])),
            columns(*groups[2:]),
            titled("First records", _first_records(corpus, seconds)),
            dim("Stored arrays: ", text(arrays)),
        ]
    )


def _groups(noun: str, totals: pa.Table) -> Html:
    """The largest groups, and the others in one row."""
    shown: list[tuple[Any, ...]] = [_cells(row) for row in totals[:_MOST_NAMES].to_pylist()]
    if len(others := totals[_MOST_NAMES:]):
        sums = (pc.sum(others[column]).as_py() for column in ("records", "seconds"))
        shown.append((f"{len(others):,} more", *sums))
    every = pc.sum(totals["records"]).as_py()
    rows = [
        (text(str(name or "(none)")), f"{n:,}", _duration(heard), bar(n / every))
        for name, n, heard in shown
    ]
    return table((noun, "records", "audio", ""), rows, [1, 2])


def _first_records(corpus: View, seconds: Array) -> Html:
    first = corpus.only(np.arange(len(corpus)) < _FIRST_RECORDS)
    ids, texts = (map(text, first.column(name).to_pylist()) for name in ("id", "text"))
    rows = zip(ids, map(_duration, seconds), texts, strict=False)
    return table(("id", "audio", "text"), rows, [1])


def _duration(seconds: float) -> str:
    return duration(seconds) if seconds else "–"
