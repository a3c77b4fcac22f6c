"""Choosing the buckets and putting the records in them: the slow part of planning.

For a large corpus the result is saved, under a hash of all that it was made from. The recipe's part
in that is its lengths and its eligible records, so this holds for anyone's recipe.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.files.mapped import Values
from jaxtts_data.files.saved import saved
from jaxtts_data.plan.buckets import Bucket, assign, sizes
from jaxtts_data.plan.deck import Deck, deck_arrays
from jaxtts_data.plan.masses import group_by_mass
from jaxtts_data.plan.schedule import PLAN_VERSION
from jaxtts_data.plan.weights import Groups, Weights, coarse, resolve
from jaxtts_data.spec.contract import Spec
from jaxtts_data.stream.sizing import Sizing, needed_widths


class Weighting(NamedTuple):
    """Weights, with each record's group and the groups' names."""

    weights: Weights
    group_of: Array
    names: Sequence[str]


@dataclass(frozen=True, eq=False)
class Placement:
    """See `Plan`. There is a deck for each of `buckets`.

    Attributes:
        longest: The most that a record needs on each axis, if any is beyond every bucket.
    """

    buckets: list[Bucket]
    unused: list[Bucket]
    bucket_of: Array
    groups: Groups | None
    group_names: Sequence[str]
    decks: list[Deck]
    longest: dict[str, int]


def place(
    spec: Spec, sizing: Sizing, eligible: Array, weighting: Weighting | None, masses: Array | None
) -> Placement:
    """Records are weighted by group, or each by one of `masses`, or not at all."""
    given = (spec, sizing, eligible, weighting, masses)
    values = saved("plan", len(eligible), lambda: _inputs(*given), lambda: _work_out(*given))
    buckets = [Bucket(**bucket) for bucket in values["buckets"]]
    group_of = weighting.group_of if weighting else values["group of"]
    mass = values["record mass"]
    return Placement(
        buckets=buckets,
        unused=[Bucket(**bucket) for bucket in values["unused"]],
        bucket_of=values["bucket of"],
        groups=None if mass is None else Groups(group_of, mass),
        group_names=weighting.names if weighting else values["group names"],
        decks=[Deck(bucket.rows, **_of_deck(values, n)) for n, bucket in enumerate(buckets)],
        longest=values["longest"],
    )


def _inputs(
    spec: Spec, sizing: Sizing, eligible: Array, weighting: Weighting | None, masses: Array | None
) -> Iterator[Any]:
    """All that `_work_out` looks at."""
    yield from (PLAN_VERSION, eligible, masses, spec.examples_per_record)
    yield {name: value for name, value in vars(sizing).items() if name != "buckets"}
    yield sizing.buckets and [[*e.items()] if isinstance(e, Mapping) else e for e in sizing.buckets]
    for name, axis in spec.axes.items():
        yield from (name, np.asarray(axis.lengths), axis.multiple, axis.per_second, axis.width)
    if weighting:
        weights, group_of, names = weighting
        yield from (vars(weights), group_of, len(names), weights.shares and list(names))


def _work_out(
    spec: Spec, sizing: Sizing, eligible: Array, weighting: Weighting | None, masses: Array | None
) -> Values:
    lengths = needed_widths(spec, eligible)
    groups, drawn = _weigh(weighting, eligible), None
    if groups:
        drawn = coarse(groups.record_mass, int(eligible.sum()))[groups.of_record[eligible]]
    buckets = sizing.resolve(spec, lengths, drawn)
    assigned = assign(buckets, lengths)
    used = sizes(assigned, len(buckets)) > 0
    bucket_of = np.full(len(eligible), -1, np.int16)
    bucket_of[eligible] = np.append(np.cumsum(used) - 1, -1).astype(np.int16)[assigned]
    longest = {}
    if (assigned < 0).any():
        longest = {axis: int(values.max()) for axis, values in lengths.items()}
        groups = _weigh(weighting, bucket_of >= 0) if used.any() else None
    names: list[str] = []
    if masses is not None and used.any():
        groups, names = group_by_mass(masses, bucket_of >= 0)

    kept = [bucket for bucket, holds in zip(buckets, used, strict=True) if holds]
    values: Values = {
        "buckets": [asdict(bucket) for bucket in kept],
        "unused": [asdict(b) for b, holds in zip(buckets, used, strict=True) if not holds],
        "bucket of": bucket_of,
        "record mass": groups.record_mass if groups else None,
        "group of": groups.of_record if groups and not weighting else None,
        "group names": names,
        "longest": longest,
    }
    for number, bucket in enumerate(kept):
        arrays = deck_arrays(np.flatnonzero(bucket_of == number), groups, bucket.rows)
        values |= {f"deck {number}: {name}": array for name, array in arrays.items()}
    return values


def _of_deck(values: Values, number: int) -> dict[str, Array]:
    prefix = f"deck {number}: "
    return {key.removeprefix(prefix): v for key, v in values.items() if key.startswith(prefix)}


def _weigh(weighting: Weighting | None, kept: Array) -> Groups | None:
    if weighting is None:
        return None
    weights, group_of, names = weighting
    records = np.bincount(group_of[kept], minlength=len(names))
    mass = resolve(weights, names, records)
    return Groups(group_of, mass) if np.count_nonzero(records) > 1 else None
