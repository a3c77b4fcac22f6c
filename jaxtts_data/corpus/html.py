"""A corpus as tables and plots, from its index alone."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.wording import duration
from jaxtts_data.corpus import overview
from jaxtts_data.corpus.groups import totals_by
from jaxtts_data.corpus.view import View
from jaxtts_data.display import charts
from jaxtts_data.display.markup import (
    Html,
    bar,
    columns,
    dim,
    join,
    note,
    table,
    tag,
    text,
    tiles,
    titled,
)

_MOST_NAMES = 10
_FIRST_RECORDS = 5


def corpus_html(corpus: View) -> Html:
    if not len(corpus):
        return tiles({"records": "0"})
    seconds = corpus.column("duration").to_numpy()
    with_audio = seconds[seconds > 0]
    figures = {"records": f"{len(corpus):,}"}
    if len(with_audio):
        figures |= {
            "of audio": _duration(with_audio.sum()),
            "median clip": _duration(np.median(with_audio)),
        }
        lengths = charts.histogram(with_audio, "seconds")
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
            *_numeric_fields(corpus),
            *_computed(corpus),
            titled("First records", _first_records(corpus, seconds)),
            dim("Stored arrays: ", text(arrays)),
        ]
    )


def _groups(noun: str, totals: pa.Table) -> Html:
    """The largest groups, and one entry for all the others."""
    shown = totals[:_MOST_NAMES].to_pylist()
    if len(others := totals[_MOST_NAMES:]):
        sums = {column: pc.sum(others[column]).as_py() for column in ("records", "seconds")}
        shown.append({"name": f"{len(others):,} more", **sums})
    every = pc.sum(totals["records"]).as_py()
    rows = [
        (
            text(str(group["name"] or "(none)")),
            f"{group['records']:,}",
            _duration(group["seconds"]),
            bar(group["records"] / every),
        )
        for group in shown
    ]
    return table((noun, "records", "audio", ""), rows, [1, 2])


def _numeric_fields(corpus: View) -> list[Html]:
    if not (spreads := overview.spreads(corpus)):
        return []
    header, *lines = overview.spread_rows(spreads)
    rows = [
        (text(name), *figures, charts.spread(overview.finite_values(corpus, name)))
        for name, *figures in lines
    ]
    return [titled("Numeric fields", table((*header, "min to max"), rows, range(1, len(header))))]


def _computed(corpus: View) -> list[Html]:
    marks = overview.model_labelled_sentences(overview.model_labelled(corpus))
    rows = [
        (text(names), join(tag("div", text(sentence)) for sentence in sentences))
        for names, sentences in overview.computed_sentences(overview.computed_outputs(corpus))
    ]
    shown = [titled("Computed", table(("output", "how it was made"), rows, []))] if rows else []
    return [*shown, *map(note, marks)]


def _first_records(corpus: View, seconds: Array) -> Html:
    first = corpus.only(np.arange(len(corpus)) < _FIRST_RECORDS)
    ids, texts = (map(text, first.column(name).to_pylist()) for name in ("id", "text"))
    rows = zip(ids, map(_duration, seconds), texts, strict=False)
    return table(("id", "audio", "text"), rows, [1])


def _duration(seconds: float) -> str:
    return duration(seconds) if seconds else "–"
