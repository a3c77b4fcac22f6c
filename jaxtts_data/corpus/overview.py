"""What a corpus holds, from its index alone: as figures, as words, and as tables and plots."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base import html
from jaxtts_data.base.audio import Array
from jaxtts_data.base.html import (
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
from jaxtts_data.base.wording import counted, duration
from jaxtts_data.corpus.fields import as_numbers, field_names
from jaxtts_data.corpus.methods import EARLIER_AUDIO
from jaxtts_data.corpus.provenance import (
    DURATIONS,
    PHONES,
    computed,
    frame_rate,
    labelled_by,
)
from jaxtts_data.corpus.record import LABELS
from jaxtts_data.corpus.view import View

_MOST_NAMES = 10
_FIRST_RECORDS = 5
_QUANTILES = {"min": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "max": 1}


def totals_by(view: View, column: str) -> pa.Table:
    """Each value's `name`, `records` and `seconds`, with the most records first."""
    return (
        pa.table({"name": view.column(column), "duration": view.column("duration")})
        .group_by("name", use_threads=False)
        .aggregate([("duration", "count"), ("duration", "sum")])
        .rename_columns({"duration_count": "records", "duration_sum": "seconds"})
        .sort_by([("records", "descending"), ("name", "ascending")])
    )


def spreads_of(view: View) -> dict[str, dict[str, float]]:
    return {name: spread for name, spread, _ in _spreads(view)}


def _spreads(view: View) -> Iterator[tuple[str, dict[str, float], Array]]:
    """Each numeric field's name, its figures and its finite values."""
    for name in field_names(view):
        if (numbers := as_numbers(view.column(name))) is None:
            continue
        floats, (cells, is_wrong) = numbers.floats(), numbers
        if len(values := floats[np.isfinite(floats)]):
            others = len(cells) - cells.null_count - len(values) + int(is_wrong.sum())
            quantiles = np.quantile(values, list(_QUANTILES.values())).tolist()
            figures = dict(zip(_QUANTILES, quantiles, strict=True))
            yield name, {"records": len(values), **figures, "not_numbers": others}, values


def spread_rows(found: Mapping[str, Mapping[str, float]]) -> list[list[str]]:
    """A header, and then a line for each field of `spreads_of`."""
    rows = [["field", "records", *_QUANTILES, "not numbers"]]
    for name, spread in found.items():
        figures = (
            f"{x:,.0f}" if 1e3 <= abs(x) < 1e12 else f"{x:.3g}"
            for x in map(spread.__getitem__, _QUANTILES)
        )
        rows.append([name, f"{spread['records']:,}", *figures, f"{spread['not_numbers']:,}"])
    return rows if any(s["not_numbers"] for s in found.values()) else [row[:-1] for row in rows]


def computed_outputs(view: View) -> dict[str, dict[str, Any]]:
    found = {}
    for name, output in computed(view).items():
        entries = [part.folder.manifest.computed.get(name, {}) for part in view.parts]
        stale, rate = int(output.stale.sum()), frame_rate(name, next(filter(None, entries)))
        found[name] = {
            "extractor": output.extractor,
            "options": output.options,
            "model": output.model,
            "frame_rate": rate,
            "reads": list(output.reads),
            "made": int(output.made.sum()),
            "stale": stale,
            "failed": dict(Counter(failure["reason"] for failure in output.failures())),
            "covers": _covers(view, name, rate),
            "shared": len({array for entry in entries for array in entry.get("shared", ())}),
            "renew": output.command if stale else None,
            EARLIER_AUDIO: any(entry.get(EARLIER_AUDIO) for entry in entries),
        }
    return found


def _covers(view: View, name: str, rate: float | None) -> list[float] | None:
    """The least and the greatest length of an array in time, as shares of its audio's."""
    seconds = view.column("duration").to_numpy()
    timed = view.has(name) & (seconds > 0)
    if not rate or name == PHONES or not timed.any():
        return None
    frames = view.lengths(name)
    if name == DURATIONS and f"{name}.sum" in view.columns:
        frames = view.column(f"{name}.sum").fill_null(0).to_numpy()
    shares = frames[timed] / rate / seconds[timed]
    return [float(shares.min()), float(shares.max())]


def computed_sentences(found: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, list[str]]]:
    """Names and what to say of them. Outputs that were made together share their sentences."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, how in found.items():
        groups.setdefault(_sentences(how), []).append(name)
    listed = []
    for sentences, names in groups.items():
        timing = [
            f"{name} has {found[name]['frame_rate']:g} frames a second, and lasts "
            f"{covers[0]:.1%} to {covers[1]:.1%} of its audio."
            for name in names
            if (covers := found[name]["covers"])
        ]
        listed.append((", ".join(names), [*sentences, *timing]))
    return listed


def _sentences(how: Mapping[str, Any]) -> tuple[str, ...]:
    options = ", ".join(f"{k}={v!r}" for k, v in how["options"].items() if v is not None)
    counts = [
        counted(how["shared"], "shared array") if how["shared"] else counted(how["made"], "record")
    ]
    if how["stale"]:
        counts.append(f"{how['stale']:,} stale")
    if how["failed"]:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in how["failed"].items())
        counts.append(f"{sum(how['failed'].values()):,} failed ({reasons})")
    inputs = ", ".join(how["reads"]) or "ids"
    sentences = (
        f"By {how['extractor']}({options}) from {inputs}: {', '.join(counts)}.",
        how["model"] and f"Model: {how['model']}",
        how[EARLIER_AUDIO] and "Computed before the audio was resampled, levelled or rounded.",
        how["renew"] and f"To renew what is stale: {how['renew']}",
    )
    return tuple(filter(None, sentences))


def model_labelled(view: View) -> dict[str, dict[str, int]]:
    found = {}
    for label in LABELS:
        if labelled_by(label) in view.columns:
            counts = view.column(labelled_by(label)).drop_null().value_counts().to_pylist()
            found[label] = {str(entry["values"]): entry["counts"] for entry in counts}
    return {label: models for label, models in found.items() if models}


def model_labelled_sentences(found: Mapping[str, Mapping[str, int]]) -> list[str]:
    return [
        f"The {label} of {counted(count, 'record')} is model-labelled, by {model}."
        for label, models in found.items()
        for model, count in models.items()
    ]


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
        lengths = html.histogram(with_audio, "seconds")
    else:
        lengths = html.histogram(pc.utf8_length(corpus.column("text")).to_numpy(), "characters")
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
    spreads, plots = {}, {}
    for name, spread, values in _spreads(corpus):
        spreads[name], plots[name] = spread, html.spread(values)
    if not spreads:
        return []
    header, *lines = spread_rows(spreads)
    rows = [(text(name), *figures, plots[name]) for name, *figures in lines]
    return [titled("Numeric fields", table((*header, "min to max"), rows, range(1, len(header))))]


def _computed(corpus: View) -> list[Html]:
    marks = model_labelled_sentences(model_labelled(corpus))
    rows = [
        (text(names), join(tag("div", text(sentence)) for sentence in sentences))
        for names, sentences in computed_sentences(computed_outputs(corpus))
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
