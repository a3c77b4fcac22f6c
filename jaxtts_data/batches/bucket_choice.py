"""Choosing the buckets and putting the records in them: the slow part of planning.

For a large corpus the result is cached, under a hash of all that it was made from. The recipe's
part in that is its lengths and its eligible records, so this holds for anyone's recipe.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.batches.alignment import grid
from jaxtts_data.batches.packed_axes import packed_lengths
from jaxtts_data.batches.sizes import Sizing, needed_widths
from jaxtts_data.batches.weighting import Weighting
from jaxtts_data.plan.buckets import Bucket, assign, fits, round_up, sizes
from jaxtts_data.plan.schedule import PLAN_VERSION, Deck, deck_arrays
from jaxtts_data.plan.templates import SEGMENTS, Templates, make_templates
from jaxtts_data.plan.weights import Groups, coarse, group_by_mass
from jaxtts_data.spec import Spec
from jaxtts_data.storage.cache import Values, cached_if_large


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
    templates: Templates | None
    longest: dict[str, int]


def place(
    spec: Spec, sizing: Sizing, eligible: Array, weighting: Weighting | None, masses: Array | None
) -> Placement:
    """Records are weighted by group, or each by one of `masses`, or not at all."""
    given = (spec, sizing, eligible, weighting, masses)
    work_out = _packed if sizing.packs(spec) else _in_buckets
    values = cached_if_large(
        "plan", len(eligible), lambda: _inputs(*given), lambda: work_out(*given)
    )
    buckets = [Bucket(**bucket) for bucket in values["buckets"]]
    group_of = weighting.group_of if weighting else values["group of"]
    mass = values["record mass"]
    return Placement(
        buckets=buckets,
        unused=[Bucket(**bucket) for bucket in values["unused"]],
        bucket_of=values["bucket of"],
        groups=None if mass is None else Groups(group_of, mass),
        group_names=weighting.names if weighting else values["group names"],
        decks=[Deck(b.rows, **part_of(values, f"deck {n}")) for n, b in enumerate(buckets)],
        templates=Templates(**made) if (made := part_of(values, "templates")) else None,
        longest=values["longest"],
    )


def _inputs(
    spec: Spec, sizing: Sizing, eligible: Array, weighting: Weighting | None, masses: Array | None
) -> Iterator[Any]:
    """All that `_in_buckets` and `_packed` look at."""
    yield from (PLAN_VERSION, eligible, masses, spec.examples_per_record)
    yield {name: value for name, value in vars(sizing).items() if name != "buckets"}
    yield sizing.buckets and [[*e.items()] if isinstance(e, Mapping) else e for e in sizing.buckets]
    for name, axis in spec.axes.items():
        yield from (name, np.asarray(axis.lengths), axis.multiple, axis.per_second, axis.width)
        yield sizing.align and grid(spec, name, sizing.align, sizing.packs(spec))
    if sizing.packs(spec):
        for name, lengths in packed_lengths(spec).items():
            yield from (name, None if name in spec.axes else lengths)
    if weighting:
        weights, group_of, names, milliseconds = weighting
        yield from (vars(weights), group_of, len(names), weights.shares and list(names))
        yield milliseconds


def _in_buckets(
    spec: Spec, sizing: Sizing, eligible: Array, weighting: Weighting | None, masses: Array | None
) -> Values:
    lengths = needed_widths(spec, eligible)
    groups, drawn = weighting.groups(eligible) if weighting else None, None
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
        groups = weighting.groups(bucket_of >= 0) if weighting and used.any() else None
    names: list[str] = []
    if masses is not None and used.any():
        groups, names = group_by_mass(masses, bucket_of >= 0)

    kept = [bucket for bucket, holds in zip(buckets, used, strict=True) if holds]
    values: Values = {
        "buckets": [asdict(bucket) for bucket in kept],
        "unused": [asdict(b) for b, holds in zip(buckets, used, strict=True) if not holds],
        "bucket of": bucket_of,
        "longest": longest,
        **_group_values(groups, names),
    }
    for number, bucket in enumerate(kept):
        arrays = deck_arrays(np.flatnonzero(bucket_of == number), groups, bucket.rows)
        values |= {f"deck {number}: {name}": array for name, array in arrays.items()}
    return values


def _packed(
    spec: Spec, sizing: Sizing, eligible: Array, weighting: Weighting | None, masses: Array | None
) -> Values:
    """There is one bucket. Its deck shuffles the packed rows, and not the records."""
    lengths = packed_lengths(spec)
    limits = sizing.packed_limits(spec, list(lengths))
    limited = {name: width for name, width in limits.widths.items() if name in lengths}
    kept = eligible & fits(Bucket(limits.rows, limited), lengths)
    values: Values = {"buckets": [], "unused": [], "bucket of": kept.astype(np.int16) - 1}
    values["longest"] = {}
    if (kept != eligible).any():
        values["longest"] = {name: int(lengths[name][eligible].max()) for name in limited}
    if not kept.any():
        return values | _group_values(None, [])

    groups, names = weighting.groups(kept) if weighting else None, list[str]()
    if masses is not None:
        groups, names = group_by_mass(masses, kept)
    templates, needed = make_templates(
        np.flatnonzero(kept),
        {name: each[kept] for name, each in lengths.items()},
        limits.widths,
        groups.record_mass[groups.of_record[kept]] if groups else None,
    )
    widths = {
        name: axis.width or int(round_up(np.array(needed.get(name, 0)), axis.multiple))
        for name, axis in spec.axes.items()
    }
    widths = needed | widths
    widths |= {name: sizing.packed_width(spec, name, widths[name]) for name in lengths}
    widths |= limits.widths
    if sizing.buckets is None:
        widths[SEGMENTS] = needed[SEGMENTS]  # max_segments is a limit, and a bucket is a shape.
    in_order = {name: widths[name] for name in (*spec.axes, *lengths, SEGMENTS)}
    deck = deck_arrays(np.arange(templates.rows), None, limits.rows)
    return values | {
        "buckets": [asdict(Bucket(limits.rows, in_order))],
        **_group_values(groups, names),
        **{f"deck 0: {name}": array for name, array in deck.items()},
        **{
            f"templates: {field.name}": getattr(templates, field.name)
            for field in fields(templates)
        },
    }


def _group_values(groups: Groups | None, names: list[str]) -> Values:
    """Only groups by mass have `names`. Other groups' names and members are in the corpus."""
    return {
        "record mass": groups.record_mass if groups else None,
        "group of": groups.of_record if groups and names else None,
        "group names": names,
    }


def part_of(values: Values, name: str) -> dict[str, Any]:
    """The values whose keys begin with a name and a colon, by the rest of their keys."""
    prefix = f"{name}: "
    return {key.removeprefix(prefix): v for key, v in values.items() if key.startswith(prefix)}
