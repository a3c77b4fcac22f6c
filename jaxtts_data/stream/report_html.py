"""A stream's report as tables and plots."""

from typing import TYPE_CHECKING

import numpy as np

from jaxtts_data.base.wording import some_of
from jaxtts_data.display import charts
from jaxtts_data.display.markup import Html, bar, columns, join, note, table, text, tiles, titled

if TYPE_CHECKING:
    from jaxtts_data.stream.report import Report

_MOST_IDS = 5


def report_html(report: "Report") -> Html:
    shapes = len(report.buckets)
    figures = {
        "recipe": report.recipe,
        "records used": f"{report.eligible:,} of {report.records:,}",
        "shape" + "s" * (shapes > 1): str(shapes),
        **{f"{axis} padding": f"{share:.1%}" for axis, share in report.padding.items()},
        "steps": "endless" if report.steps is None else f"{report.steps:,}",
    }
    if report.filler_rows:
        figures["filler rows"] = f"{report.filler_rows:,}"
    if packed := report.examples_per_row > 1:
        figures["examples a row"] = f"{report.examples_per_row:.1f}"
    plots = [titled("Lengths and buckets", _lengths(report))]
    if report.padding_by_shapes:
        own = {} if packed else {shapes: report.padding}
        curves = charts.padding_curves(report.padding_by_shapes | own, 0 if packed else shapes)
        title = compared_title(report) if packed else "Padding against the number of shapes"
        plots.append(titled(title, curves))
    header, *rows = bucket_table(report)
    parts = [tiles(figures), columns(*plots)]
    parts.append(titled("Buckets", table(header, rows, range(len(header)))))
    for title, counts in (("Excluded", report.excluded), ("Also counted", report.counted)):
        if counts:
            reasons = [_reason(report, reason, count) for reason, count in counts.items()]
            parts.append(titled(title, table(("reason", "records", "why", "ids"), reasons, [1])))
    for unit, shares in (("rows", report.shares), ("hours", report.hour_shares)):
        if bars := [(text(k or "(none)"), f"{x:.1%}", bar(x)) for k, x in shares.items()]:
            parts.append(titled(f"Shares of the {unit}", table(("group", "share", ""), bars, [1])))
    return join([*parts, *map(note, report.notes)])


def compared_title(report: "Report") -> str:
    return "Without packing" if report.examples_per_row > 1 else "With other numbers of shapes"


def _lengths(report: "Report") -> Html:
    name, axis = next(iter(report.padding)), report.main_axis
    edges = [bucket["widths"][name] / (axis.per_second or 1) for bucket in report.buckets]
    unit = "seconds" if axis.per_second else name
    return charts.histogram(axis.lengths / (axis.per_second or 1), unit, edges)


def _reason(report: "Report", reason: str, count: int) -> tuple[str, ...]:
    rule = report.rules[reason]
    assert rule.corpus is not None
    ids = [rule.corpus.view.cell("id", n) for n in np.flatnonzero(rule.mask)[:_MOST_IDS].tolist()]
    more = f" and {count - len(ids):,} more" if count > len(ids) else ""
    why = f"{rule.why}. {rule.fix}" if rule.why else rule.fix
    return text(reason), f"{count:,}", text(why), text(some_of(ids) + more)


def bucket_table(report: "Report") -> list[list[str]]:
    """A header, a row for each bucket, and a total."""
    axes, widths = list(report.padding), list(report.buckets[0]["widths"])
    rows = [["rows", *widths, "records", "steps", *(f"{axis} padding" for axis in axes)]]
    for bucket in report.buckets:
        sizes = [bucket["rows"], *bucket["widths"].values(), bucket["records"]]
        shares = [bucket["share"], *bucket["padding"].values()]
        rows.append([*(f"{size:,}" for size in sizes), *(f"{x:.1%}" for x in shares)])
    totals = (f"{x:.1%}" for x in (1, *report.padding.values()))
    return [*rows, ["all", *("" for _ in widths), f"{report.eligible:,}", *totals]]
