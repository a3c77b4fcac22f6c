"""What a run has seen before a step, for each group of its records."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.batches.stage import Stage
from jaxtts_data.batches.stream import Stream
from jaxtts_data.batches.weighting import example_seconds, groups_by

Consumed = dict[str, dict[str, float]]
"""By group: its "rows", its total on each of the recipe's axes, its "hours" and its "passes"."""

_FRACTIONS = ("hours", "passes")


def consumed(runs: Iterable[tuple[Stream, int, int]], by: str | None) -> Consumed:
    """The sum over some streams, each with a step, and how many times it was run up to there."""
    totals = defaultdict[str, Counter[str]](Counter)
    for stream, step, times in runs:
        for name, amounts in _in_one_run(stream, step, by).items():
            totals[name].update({unit: times * amount for unit, amount in amounts.items()})
    units = [*dict.fromkeys(unit for amounts in totals.values() for unit in amounts)]
    return {
        name: {unit: (float if unit in _FRACTIONS else round)(amounts[unit]) for unit in units}
        for name, amounts in totals.items()
    }


def _in_one_run(stream: Stream, step: int, by: str | None) -> Consumed:
    totals = defaultdict[str, dict[str, float]](lambda: defaultdict(float))
    for stage, steps in stream.spans:
        if stage.past and stage.start >= step:
            break
        plan, turns = stage.plan, stage.turns_before(min(step, steps.stop))
        group_of, names = _groups(stream, stage, by)
        rows = turns * float(plan.spec.examples_per_record)
        amounts = {"rows": rows}
        for name, axis in plan.spec.axes.items():
            lengths = axis.lengths if axis.typical is None else axis.typical
            amounts[name] = rows * (np.minimum(lengths, axis.width) if axis.width else lengths)
        amounts["hours"] = rows * example_seconds(plan.corpus, plan.spec) / 3600
        sums = {unit: np.bincount(group_of, each).tolist() for unit, each in amounts.items()}
        # A group's passes are how often its present records have come, in any stage.
        sizes = np.bincount(group_of[plan.bucket_of >= 0])
        in_all = np.bincount(group_of, turns + stage.past.turns if stage.past else turns)
        for group in np.flatnonzero(sizes).tolist():
            own = totals[names[group]]
            for unit, of_groups in sums.items():
                own[unit] += of_groups[group]
            own["passes"] = in_all[group] / sizes[group]
    return totals


def _groups(stream: Stream, stage: Stage, by: str | None) -> tuple[Array, Sequence[str]]:
    """Records have no value in a column that only another stage's corpus has."""
    corpus = stage.plan.corpus
    elsewhere = any(by in other.plan.corpus.columns for other in stream.stages)
    if by is None or (elsewhere and by not in (*corpus.columns, "corpus")):
        return np.zeros(len(corpus), np.int32), ["all" if by is None else ""]
    return groups_by(corpus, by)
