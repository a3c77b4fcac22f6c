"""What is known of a stream before training: its buckets, padding and exclusions."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxtts_data.base import html
from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.html import Html, bar, columns, join, note, styled, table, text, tiles, titled
from jaxtts_data.base.wording import as_lines, counted, some_of, text_table
from jaxtts_data.batches.alignment import KERNEL_BLOCK, unaligned
from jaxtts_data.batches.planner import TOO_LONG, Plan, explain, explained
from jaxtts_data.batches.stream import Stream
from jaxtts_data.batches.weighting import example_seconds
from jaxtts_data.corpus.corpus import view_of
from jaxtts_data.plan.buckets import outliers
from jaxtts_data.plan.templates import SEGMENTS
from jaxtts_data.spec import Axis, Rule

COMPARED_SHAPES = (1, 2, 4, 8, 16, 32)
_MOST_IDS = 5
_MOST_GROUPS = 20
_PASSES = "Passes for one of the largest group"


@dataclass(frozen=True, repr=False)
class Report:
    """Print it, or read its attributes.

    Attributes:
        records, eligible: How many records the corpus has, and how many are in the stream.
        steps: The stream's length, or None if it is endless.
        filler_rows: How many rows of a finite stream only fill a shape.
        buckets: For each, its `rows`, `widths`, `records`, `share` of the steps, and `padding`.
        padding: For each axis, the expected share of real rows' values that is padding.
        padding_by_shapes: The same for other numbers of shapes, if `compare_shapes` asked.
        excluded: How many records are not in the stream, by reason.
        counted: How many other records a reason applies to, such as being truncated.
        shares: The share of the examples that each of the largest weight groups gets.
        hour_shares: Their shares of the hours of audio, if every record's duration is known.
        passes: How many passes groups make while the one with the most records makes one. Those
            that make the most are listed.
        stages: If `then` made the stream, each stage's `step`, `epoch`, `recipe` and `records`, and
            how many records were `added` and `dropped` there, and were `owed`. `steps` and
            `filler_rows` are then those of all stages, and the rest is about the last one.
        examples_per_row: The mean number of examples in a row. It is 1 unless rows are packed.
        outliers: For each axis, the ids of the few records that are far longer than the rest.
        unaligned: The widths that do not suit kernels such as splash attention, by name. If `then`
            made the stream, those of all stages.
        notes: What else deserves a look.
    """

    recipe: str
    records: int
    eligible: int
    steps: int | None
    filler_rows: int
    buckets: list[dict[str, Any]]
    padding: dict[str, float]
    padding_by_shapes: dict[int, dict[str, float]]
    excluded: dict[str, int]
    counted: dict[str, int]
    shares: dict[str, float]
    outliers: dict[str, list[str]]
    notes: list[str]
    # The next three serve the methods below, and are no part of the public interface.
    rules: dict[str, Rule] = field(compare=False)
    reasons: list[str] = field(compare=False)
    main_axis: Axis = field(compare=False)
    hour_shares: dict[str, float] = field(default_factory=dict)
    examples_per_row: float = 1
    passes: dict[str, float] = field(default_factory=dict)
    stages: list[dict[str, Any]] = field(default_factory=list)
    unaligned: dict[str, list[int]] = field(default_factory=dict)

    def ids(self, reason: str) -> list[str]:
        """The ids of the records that are excluded or counted under a reason."""
        if reason not in self.rules:
            if reason in self.reasons:
                return []
            raise OptionError(f"There is no reason {reason!r}, only {some_of(self.reasons, 30)}.")
        rule = self.rules[reason]
        assert rule.corpus is not None
        return list(rule.corpus.column("id").filter(rule.mask).to_pylist())

    def to_dict(self) -> dict[str, Any]:
        """The attributes, as JSON values."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.compare}

    def __repr__(self) -> str:
        length = "endless" if self.steps is None else counted(self.steps, "step")
        if self.filler_rows:
            length += f" with {counted(self.filler_rows, 'filler row')}"
        if self.examples_per_row > 1:
            length += f", packed {self.examples_per_row:.1f} to a row"
        stages = text_table(_stage_table(self)).splitlines() if self.stages else []
        lines = [
            *([*stages, "", "The last stage:"] if stages else []),
            f"{self.recipe}: {self.eligible:,} of {counted(self.records, 'record')}, "
            f"{counted(len(self.buckets), 'shape')}, {length}",
            "",
            *text_table(_bucket_table(self)).splitlines(),
        ]
        if self.padding_by_shapes:
            rows = [["shapes", *(f"{axis} padding" for axis in self.padding)]]
            for shapes, padding in self.padding_by_shapes.items():
                rows.append([str(shapes), *(f"{share:.1%}" for share in padding.values())])
            lines += ["", f"{_compared_title(self)}:", *text_table(rows).splitlines()]
        for title, counts in (("Excluded", self.excluded), ("Also counted", self.counted)):
            if counts:
                lines += ["", f"{title}:"]
            for reason, count in counts.items():
                rule = self.rules[reason]
                lines.append(f"  {reason}: {explain(rule, count)}")
        lines += [""] if self.shares else []
        for unit, shares in (("rows", self.shares), ("hours", self.hour_shares)):
            listed = ", ".join(f"{name or '(unknown)'} {x:.1%}" for name, x in shares.items())
            lines += [f"Shares of the {unit}: {listed}"] if shares else []
        if self.passes:
            listed = ", ".join(f"{name or '(unknown)'} {x:,.2f}" for name, x in self.passes.items())
            lines += [f"{_PASSES}: {listed}"]
        if remarks := _remarks(self):
            lines += ["", *remarks]
        return as_lines(lines)

    def _repr_html_(self) -> str:
        return styled(report_html(self))


def make_report(plan: Plan, padding_by_shapes: dict[int, dict[str, float]]) -> Report:
    schedule, corpus = plan.schedule, plan.corpus
    members = np.flatnonzero(plan.bucket_of >= 0)
    bucket_of = plan.bucket_of[members]
    mass, shares, hour_shares, passes = np.ones(len(members)), {}, {}, {}
    if plan.groups:
        group_of = plan.groups.of_record[members]
        mass = plan.groups.record_mass[group_of].astype(float)
        totals = np.bincount(group_of, mass) / mass.sum()
        largest = np.argsort(-totals, kind="stable")[:_MOST_GROUPS]
        shares = {plan.group_names[g]: float(totals[g]) for g in largest if totals[g]}
        passes = _passes(plan.groups.record_mass, group_of, plan.group_names)
        if (seconds := example_seconds(corpus, plan.spec)[members]).all():
            hours = np.bincount(group_of, mass * seconds) / (mass * seconds).sum()
            hour_shares = {plan.group_names[g]: float(hours[g]) for g in largest if totals[g]}

    real, room, far, notes = {}, {}, {}, []
    for name, axis in plan.spec.axes.items():
        lengths = np.asarray(axis.lengths)[members]
        widths = np.array([bucket.widths[name] for bucket in plan.buckets])
        typical = lengths if axis.typical is None else axis.typical[members]
        real[name] = np.bincount(bucket_of, mass * np.minimum(typical, widths[bucket_of]))
        room[name] = np.bincount(bucket_of, mass) * widths
        if plan.templates and axis.width is None:
            room[name] *= plan.templates.rows / len(members)  # A row's width is shared.
        widens = axis.width is None and not plan.templates
        if widens and len(found := outliers(lengths, plan.buckets[-1].rows)):
            far[name] = corpus.column("id").take(members[found]).to_pylist()
            notes.append(_outlier_note(name, lengths[found[0]], far[name]))

    main = next(iter(plan.spec.axes.values()))
    excluded = _by_reason(plan.excluded)
    others = _by_reason(
        rule if rule.corpus else dataclasses.replace(rule, mask=rule.mask & (plan.bucket_of >= 0))
        for rule in plan.spec.count
    )
    rows = sum(rate * deck.rows for rate, deck in zip(schedule.rates, schedule.decks, strict=True))
    padding = {axis: float(1 - real[axis].sum() / room[axis].sum()) for axis in real}
    dealt = sum(len(deck.members) for deck in schedule.decks)
    spare = 0 if schedule.epochs is None else rows - schedule.epochs * dealt
    main_padding = next(iter(padding.values()))
    notes += _packing_notes(plan, main_padding) if plan.templates else _bucket_notes(plan)
    notes += _resampling_notes(plan, members)
    return Report(
        recipe=type(plan.recipe).__name__,
        records=len(corpus),
        eligible=len(members),
        steps=None if schedule.epochs is None else schedule.steps,
        filler_rows=spare * plan.spec.examples_per_record,
        buckets=[
            {
                "rows": plan.rows(n),
                "widths": dict(bucket.widths),
                "records": len(plan.members(n)),
                "share": schedule.rates[n] / sum(schedule.rates),
                "padding": {axis: float(1 - real[axis][n] / room[axis][n]) for axis in real},
            }
            for n, bucket in enumerate(plan.buckets)
        ],
        padding=padding,
        padding_by_shapes=padding_by_shapes,
        excluded={reason: int(rule.mask.sum()) for reason, rule in excluded.items()},
        counted={reason: int(rule.mask.sum()) for reason, rule in others.items()},
        shares=shares,
        hour_shares=hour_shares,
        passes=passes,
        examples_per_row=len(members) / dealt,
        outliers=far,
        unaligned=_unaligned([plan]),
        notes=notes,
        reasons=sorted(
            {*TOO_LONG, *excluded, *(r.reason for r in (*plan.spec.exclude, *plan.spec.count))}
        ),
        rules={
            reason: dataclasses.replace(explained(rule), corpus=rule.corpus or corpus)
            for reason, rule in (excluded | others).items()
        },
        main_axis=Axis(np.asarray(main.lengths)[members], per_second=main.per_second),
    )


def _passes(record_mass: Array, group_of: Array, names: Sequence[str]) -> dict[str, float]:
    sizes = np.bincount(group_of)
    largest, present = int(sizes.argmax()), np.flatnonzero(sizes)
    most = present[np.argsort(-record_mass[present], kind="stable")[: _MOST_GROUPS - 1]]
    return {names[g]: float(record_mass[g] / record_mass[largest]) for g in (*most, largest)}


def with_stages(report: Report, stream: Stream) -> Report:
    """The report of a stream's last plan, with what its stages add."""
    if len(stream.stages) == 1:
        return report
    stages, filler = [], 0
    for stage in stream.stages:
        records = int(np.count_nonzero(stage.plan.bucket_of >= 0))
        counts = stage.past.counts if stage.past else {"added": records, "dropped": 0}
        place = {"step": stage.start, "epoch": stage.epoch}
        about = {"recipe": type(stage.plan.recipe).__name__, "records": records}
        stages.append(place | about | counts | {"owed": counts.get("owed", records)})
    for stage, steps in stream.spans:
        if not stage.endless:
            rows, dealt = stage.schedule.rows_before(len(steps)), stage.schedule.dealt_before
            filler += (rows - sum(dealt(len(steps)))) * stage.plan.spec.examples_per_record
    length = None if stream.endless else len(stream)
    odd = _unaligned(stage.plan for stage in stream.stages)
    return dataclasses.replace(
        report, stages=stages, steps=length, filler_rows=filler, unaligned=odd
    )


def _stage_table(report: Report) -> list[list[str]]:
    has_epochs = report.stages[-1]["epoch"] > 0
    keys = [*["epoch"] * has_epochs, "step", "recipe", "records", "added", "dropped", "owed"]
    cells = [[s[k] if k == "recipe" else f"{s[k]:,}" for k in keys] for s in report.stages]
    return [["from step" if key == "step" else key for key in keys], *cells]


def _by_reason(rules: Iterable[Rule]) -> dict[str, Rule]:
    """The rules that apply to any record, with those of one reason joined."""
    joined: dict[str, Rule] = {}
    for rule in rules:
        if known := joined.get(rule.reason):
            joined[rule.reason] = dataclasses.replace(known, mask=known.mask | rule.mask)
        elif rule.mask.any():
            joined[rule.reason] = rule
    return joined


def _outlier_note(axis: str, longest: int, ids: list[str]) -> str:
    return (
        f"Far more {axis} than in any other record, up to {longest:,}: {some_of(ids, 5)}. This "
        "widens the last bucket. Check the data, or leave it out with corpus.select()."
    )


def _bucket_notes(plan: Plan) -> list[str]:
    notes = [
        f"The bucket {bucket.widths} holds no record, and is dropped." for bucket in plan.unused
    ]
    if isinstance(plan.spec.weights, np.ndarray):
        return notes  # Such a recipe takes a new crop each time, so records are meant to repeat.
    for bucket, deck in zip(plan.buckets, plan.schedule.decks, strict=True):
        if len(deck.members) < deck.rows and plan.schedule.epochs != 1:
            notes.append(
                f"Records repeat within a batch: the bucket {bucket.widths} has "
                f"{counted(len(deck.members), 'record')} for {deck.rows} rows. Use smaller batches."
            )
    few = [deck for deck in plan.schedule.decks if len(deck.members) < 2 * deck.rows]
    if few and plan.schedule.epochs != 1:
        to_lower = "max_shapes or the batch size" if len(plan.buckets) > 1 else "the batch size"
        notes.append(
            f"The same few batches come again and again: in {len(few)} of "
            f"{counted(len(plan.buckets), 'bucket')}, there are too few records to fill two "
            f"batches. Lower {to_lower}, or add records."
        )
    if plan.groups and any(deck.can_repeat for deck in plan.schedule.decks):
        notes.append(
            "A record can repeat within a batch, because some weight groups have few records in "
            "a bucket for the rows that they get. Fewer shapes make that rarer."
        )
    return notes


def _packing_notes(plan: Plan, padding: float) -> list[str]:
    (deck,), (bucket,), notes = plan.schedule.decks, plan.buckets, []
    batches, members = len(deck.members) / deck.rows, plan.members(0)
    if batches < 8 and plan.schedule.epochs != 1:
        which = (
            "every batch holds some"
            if batches < 1
            else "a batch that spans two passes can hold some"
        )
        notes.append(
            f"All records together fill only {counted(len(deck.members), 'row')}, and a batch has "
            f"{deck.rows}, so {which} of them twice. Lower pack or the batch size."
        )
    elif plan.groups:
        masses = plan.groups.record_mass[plan.groups.of_record[members]]
        turns = masses / masses.mean()
        # A record with t turns a pass makes t * (t - 1) / 2 pairs, each in one batch by chance.
        # Such meetings tend to come several at once, so the estimate is on the high side.
        pairs = (turns * np.maximum(turns - 1, 0)).sum() / 2 / batches**2
        if (share := 1 - np.exp(-pairs)) > 0.01:
            notes.append(
                f"Up to {share:.0%} of the batches hold some record more than once, because the "
                f"weights draw a record up to {turns.max():,.0f} times a pass. A lower temperature "
                "or a smaller share for the small groups makes that rarer."
            )
    segments, (name, axis) = bucket.widths[SEGMENTS], next(iter(plan.spec.axes.items()))
    room_for_more = padding * bucket.widths[name] > np.take(axis.lengths, members).mean()
    if room_for_more and batches >= 8 and len(members) > 0.9 * segments * len(deck.members):
        notes.append(
            f"Rows run out of segments before they are full: each has {segments}. If max_segments "
            "or a saved bucket sets that, raise it, or lower pack."
        )
    return notes


def _resampling_notes(plan: Plan, members: Array) -> list[str]:
    rate = plan.spec.sample_rate
    if rate is None or "audio" not in plan.spec.arrays:
        return []
    count = int((plan.corpus.column("sample_rate").to_numpy()[members] != rate).sum())
    note = (
        f"Resampled to {rate} Hz at every read: {counted(count, 'record')}. That costs about ten "
        f"times as much as the read. To do it once, convert with --sample-rate {rate}."
    )
    return [note] if count else []


def _unaligned(plans: Iterable[Plan]) -> dict[str, list[int]]:
    found: dict[str, set[int]] = {}
    for plan in plans:
        for bucket in plan.buckets:
            for name, size in unaligned(plan.spec, bucket.widths, KERNEL_BLOCK).items():
                found.setdefault(name, set()).add(size)
    return {name: sorted(sizes) for name, sizes in found.items()}


def _remarks(report: Report) -> list[str]:
    kernels = (
        f"Some widths of {', '.join(report.unaligned)} do not suit kernels such as splash "
        f"attention. If you use one, pass align={KERNEL_BLOCK}, or --align {KERNEL_BLOCK}."
    )
    return [*report.notes, *[kernels] * bool(report.unaligned)]


def _bucket_table(report: Report) -> list[list[str]]:
    """A header, a row for each bucket, and a total."""
    axes, widths = list(report.padding), list(report.buckets[0]["widths"])
    rows = [["rows", *widths, "records", "steps", *(f"{axis} padding" for axis in axes)]]
    for bucket in report.buckets:
        sizes = [bucket["rows"], *bucket["widths"].values(), bucket["records"]]
        shares = [bucket["share"], *bucket["padding"].values()]
        rows.append([*(f"{size:,}" for size in sizes), *(f"{x:.1%}" for x in shares)])
    totals = (f"{x:.1%}" for x in (1, *report.padding.values()))
    return [*rows, ["all", *("" for _ in widths), f"{report.eligible:,}", *totals]]


def _compared_title(report: Report) -> str:
    return "Without packing" if report.examples_per_row > 1 else "With other numbers of shapes"


def report_html(report: Report) -> Html:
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
        curves = html.padding_curves(report.padding_by_shapes | own, 0 if packed else shapes)
        title = _compared_title(report) if packed else "Padding against the number of shapes"
        plots.append(titled(title, curves))
    header, *rows = _bucket_table(report)
    parts = [tiles(figures), columns(*plots)]
    if report.stages:
        keys, *stages = ([*map(text, row)] for row in _stage_table(report))
        parts.insert(0, titled("Stages", table(keys, stages, range(len(keys)))))
        parts.insert(1, note("The rest of this report is about the last stage."))
    parts.append(titled("Buckets", table(header, rows, range(len(header)))))
    for title, counts in (("Excluded", report.excluded), ("Also counted", report.counted)):
        if counts:
            reasons = [_reason(report, reason, count) for reason, count in counts.items()]
            parts.append(titled(title, table(("reason", "records", "why", "ids"), reasons, [1])))
    for unit, shares in (("rows", report.shares), ("hours", report.hour_shares)):
        if bars := [(text(k or "(none)"), f"{x:.1%}", bar(x)) for k, x in shares.items()]:
            parts.append(titled(f"Shares of the {unit}", table(("group", "share", ""), bars, [1])))
    if passes := [(text(k or "(none)"), f"{x:,.2f}") for k, x in report.passes.items()]:
        parts.append(titled(_PASSES, table(("group", "passes"), passes, [1])))
    return join([*parts, *map(note, _remarks(report))])


def _lengths(report: Report) -> Html:
    name, axis = next(iter(report.padding)), report.main_axis
    edges = [bucket["widths"][name] / (axis.per_second or 1) for bucket in report.buckets]
    unit = "seconds" if axis.per_second else name
    return html.histogram(axis.lengths / (axis.per_second or 1), unit, edges)


def _reason(report: Report, reason: str, count: int) -> tuple[str, ...]:
    rule = report.rules[reason]
    assert rule.corpus is not None
    ids = [
        view_of(rule.corpus).cell("id", n) for n in np.flatnonzero(rule.mask)[:_MOST_IDS].tolist()
    ]
    more = f" and {count - len(ids):,} more" if count > len(ids) else ""
    why = f"{rule.why}. {rule.fix}" if rule.why else rule.fix
    return text(reason), f"{count:,}", text(why), text(some_of(ids) + more)
