"""What a corpus holds, from its index alone."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.wording import as_lines, counted, duration, text_table
from jaxtts_data.corpus import overview
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.fields import field_names
from jaxtts_data.corpus.scope import opened
from jaxtts_data.storage.disk import StrPath

_MOST_NAMES = 10
_MOST_BINS = 16
_BAR_WIDTH = 40


@dataclass(frozen=True, repr=False)
class Inspection:
    """Print it, or read its attributes.

    Attributes:
        speakers, languages, splits, sample_rates: Each name's `records` and `hours`, largest first.
        histogram: Bins of clip lengths: `from` and `to` in seconds, and `records`.
        arrays: The stored arrays' dtypes.
        rejected: How many rows conversion rejected, by reason.
        spreads: For each numeric field, the `records` that have it, its `min`, `5%`, `median`,
            `95%` and `max`, and how many cells hold something else (`not_numbers`).
        computed: For each computed array or field, its `extractor`, `options`, `model`,
            `frame_rate` and `reads`, and how many records are `made`, `stale` and `failed`. An
            array in time has `covers`: its least and greatest length as a share of the audio's.
        model_labelled: For a label such as "text", how many records each model wrote it for.
    """

    records: int
    hours: float
    speakers: dict[str, dict[str, float]]
    languages: dict[str, dict[str, float]]
    splits: dict[str, dict[str, float]]
    sample_rates: dict[str, dict[str, float]]
    histogram: list[dict[str, float]]
    arrays: dict[str, str]
    fields: list[str]
    rejected: dict[str, int]
    spreads: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    computed: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    model_labelled: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __repr__(self) -> str:
        audio = f", {duration(self.hours * 3600)} of audio" if self.hours else ""
        lines = [f"{counted(self.records, 'record')}{audio}"]
        lines.append(
            "Arrays: " + (", ".join(f"{k} ({v})" for k, v in self.arrays.items()) or "none")
        )
        if self.fields:
            lines.append(f"Fields: {', '.join(self.fields)}")
        lines += overview.model_labelled_sentences(self.model_labelled)
        for noun in ("speaker", "language", "split", "sample rate"):
            groups = getattr(self, f"{noun.replace(' ', '_')}s")
            if groups.keys() - {""}:
                lines += ["", f"{counted(len(groups), noun)}:", *_group_lines(groups)]
            elif noun in ("speaker", "language"):
                lines += [
                    "",
                    f"No {noun} is named. Set it with `jaxtts-data edit` if a recipe needs one.",
                ]
        if self.histogram:
            tallest = max(bin_["records"] for bin_ in self.histogram)
            rows = [
                [f"{b['from']:g} to {b['to']:g} s", f"{b['records']:,}"] for b in self.histogram
            ]
            lines += ["", "Lengths:"]
            for line, bin_ in zip(text_table(rows).splitlines(), self.histogram, strict=True):
                bar = "#" * int(np.ceil(_BAR_WIDTH * bin_["records"] / tallest))
                lines.append(f"{line}  {bar}".rstrip())
        if self.spreads:
            lines += [
                "",
                "Numeric fields:",
                *text_table(overview.spread_rows(self.spreads)).splitlines(),
            ]
        if self.computed:
            lines += ["", "Computed:"]
        for names, sentences in overview.computed_sentences(self.computed):
            lines += [f"  {names}", *(f"    {sentence}" for sentence in sentences)]
        lines += ["", f"Rejected at conversion: {sum(self.rejected.values()):,}"]
        if self.rejected:
            lines += [f"  {reason}: {count:,}" for reason, count in self.rejected.items()]
            lines.append("Each is listed in the corpus's rejected.jsonl.")
        return as_lines(lines)


def inspect(corpus: Corpus | StrPath) -> Inspection:
    """Sums up a corpus's labels, lengths, fields and computed outputs. It reads no audio."""
    corpus = opened(corpus)
    seconds = corpus.column("duration").to_numpy()
    return Inspection(
        records=len(corpus),
        hours=float(seconds.sum() / 3600),
        speakers=_groups(corpus, "speaker"),
        languages=_groups(corpus, "language"),
        splits=_groups(corpus, "split"),
        sample_rates={k: v for k, v in _groups(corpus, "sample_rate").items() if k != "0"},
        histogram=_histogram(seconds[seconds > 0]),
        arrays={name: dtype.name for name, dtype in corpus.arrays.items()},
        fields=field_names(view_of(corpus)),
        rejected=dict(Counter(entry["reason"] for entry in corpus.rejected()).most_common()),
        spreads=overview.spreads_of(view_of(corpus)),
        computed=overview.computed_outputs(view_of(corpus)),
        model_labelled=overview.model_labelled(view_of(corpus)),
    )


def _groups(corpus: Corpus, column: str) -> dict[str, dict[str, float]]:
    return {
        str(row["name"]): {"records": row["records"], "hours": row["seconds"] / 3600}
        for row in overview.totals_by(view_of(corpus), column).to_pylist()
    }


def _histogram(seconds: Array) -> list[dict[str, float]]:
    """Bins of a round width. The last takes the long tail, so that an outlier hides nothing."""
    if not len(seconds):
        return []
    usual = float(np.quantile(seconds, 0.99, method="lower"))
    widths = (base * 10.0**power for power in range(-1, 9) for base in (1, 2, 5))
    width = next(width for width in widths if usual / width < _MOST_BINS)
    edges = (np.arange(seconds.min() // width, usual // width + 2) * width).round(6)
    if seconds.max() > edges[-1]:
        edges = np.append(edges, np.ceil(seconds.max()))
    counts = np.histogram(np.maximum(seconds, edges[0]), edges)[0]
    return [
        {"from": float(low), "to": float(high), "records": int(count)}
        for low, high, count in zip(edges, edges[1:], counts, strict=False)
    ]


def _group_lines(groups: dict[str, dict[str, float]]) -> list[str]:
    timed = any(group["hours"] for group in groups.values())
    rows = [
        [
            name or "(unknown)",
            counted(int(group["records"]), "record"),
            *([duration(group["hours"] * 3600) if group["hours"] else "no audio"] * timed),
        ]
        for name, group in list(groups.items())[:_MOST_NAMES]
    ]
    more = len(groups) - len(rows)
    return [*text_table(rows).splitlines(), *([f"  and {more:,} more"] if more else [])]
