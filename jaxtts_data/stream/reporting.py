"""Working out a stream's `Report` from its plan."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.plan.buckets import outliers
from jaxtts_data.plan.templates import SEGMENTS
from jaxtts_data.spec.contract import Axis, Rule
from jaxtts_data.stream.planning import TOO_LONG, Plan, explained
from jaxtts_data.stream.report import Report
from jaxtts_data.stream.weighting import example_seconds

_MOST_GROUPS = 20
_UPGRADE = (
    "The corpus has shards of format 1, which are read whole and are slow to check. "
    "`jaxtts-data upgrade CORPUS` makes loading several times faster, and changes no batch."
)


def make_report(plan: Plan, padding_by_shapes: dict[int, dict[str, float]]) -> Report:
    schedule, corpus = plan.schedule, plan.corpus
    members = np.flatnonzero(plan.bucket_of >= 0)
    bucket_of = plan.bucket_of[members]
    mass, shares, hour_shares = np.ones(len(members)), {}, {}
    if plan.groups:
        group_of = plan.groups.of_record[members]
        mass = plan.groups.record_mass[group_of].astype(float)
        totals = np.bincount(group_of, mass) / mass.sum()
        largest = np.argsort(-totals, kind="stable")[:_MOST_GROUPS]
        shares = {plan.group_names[g]: float(totals[g]) for g in largest if totals[g]}
        if (seconds := example_seconds(corpus, plan.spec)[members]).all():
            hours = np.bincount(group_of, mass * seconds) / (mass * seconds).sum()
            hour_shares = {plan.group_names[g]: float(hours[g]) for g in largest if totals[g]}

    real, room, far = {}, {}, {}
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
            far[name] = members[found]

    main = next(iter(plan.spec.axes.values()))
    ids = {axis: corpus.column("id").take(found).to_pylist() for axis, found in far.items()}
    excluded = _by_reason(plan.excluded)
    others = _by_reason(
        rule if rule.corpus else dataclasses.replace(rule, mask=rule.mask & (plan.bucket_of >= 0))
        for rule in plan.spec.count
    )
    rows = sum(rate * deck.rows for rate, deck in zip(schedule.rates, schedule.decks, strict=True))
    padding = {axis: float(1 - real[axis].sum() / room[axis].sum()) for axis in real}
    dealt = sum(len(deck.members) for deck in schedule.decks)
    spare = 0 if schedule.epochs is None else rows - schedule.epochs * dealt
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
        examples_per_row=len(members) / dealt,
        outliers=ids,
        notes=[
            *_outlier_notes(plan, far, ids),
            *(
                _packing_notes(plan, next(iter(padding.values())))
                if plan.templates
                else _bucket_notes(plan)
            ),
            *_resampling_notes(plan, members),
            *([] if corpus.view.reads_parts else [_UPGRADE]),
        ],
        reasons=sorted(
            {*TOO_LONG, *excluded, *(r.reason for r in (*plan.spec.exclude, *plan.spec.count))}
        ),
        rules={
            reason: dataclasses.replace(explained(rule), corpus=rule.corpus or corpus)
            for reason, rule in (excluded | others).items()
        },
        main_axis=Axis(np.asarray(main.lengths)[members], per_second=main.per_second),
    )


def _by_reason(rules: Iterable[Rule]) -> dict[str, Rule]:
    """The rules that apply to any record, with those of one reason joined."""
    joined: dict[str, Rule] = {}
    for rule in rules:
        if known := joined.get(rule.reason):
            joined[rule.reason] = dataclasses.replace(known, mask=known.mask | rule.mask)
        elif rule.mask.any():
            joined[rule.reason] = rule
    return joined


def _outlier_notes(plan: Plan, far: dict[str, Array], ids: dict[str, list[str]]) -> list[str]:
    notes = []
    for axis, found in far.items():
        notes.append(
            f"Far more {axis} than in any other record, up to "
            f"{plan.spec.axes[axis].lengths[found[0]]:,}: {some_of(ids[axis], 5)}. This widens "
            "the last bucket. Check the data, or leave it out with corpus.select()."
        )
    return notes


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
