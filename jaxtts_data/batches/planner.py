"""Everything that is settled before any record is read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import counted, log
from jaxtts_data.batches.alignment import check_aligned
from jaxtts_data.batches.bucket_choice import place
from jaxtts_data.batches.packed_axes import check_packable, packed_lengths
from jaxtts_data.batches.sizes import Sizing
from jaxtts_data.batches.weighting import Weighting
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.plan.buckets import Bucket, described
from jaxtts_data.plan.schedule import Schedule
from jaxtts_data.plan.templates import Templates
from jaxtts_data.plan.weights import Groups, Weights
from jaxtts_data.spec import AllRows, Recipe, Rule, Spec, eligible
from jaxtts_data.spec.contract import Fittable, is_for_training
from jaxtts_data.spec.rules import nothing_fits

# Leaving out a larger share of the records than this is worth a warning.
_QUIET_SHARE = 0.03

TOO_LONG = ("no_bucket", "longer_than_pack")
"""The reasons for leaving out a record that the user's own sizes cannot hold."""


@dataclass(frozen=True, eq=False)
class Options:
    """The arguments of `Batches`, checked."""

    corpus: Corpus
    recipe: Recipe
    sizing: Sizing
    weights: Weights | str | None
    epochs: int | None
    seed: int
    mask_damage: bool
    compact: bool


@dataclass(frozen=True, eq=False)
class Plan:
    """A recipe applied to a corpus.

    Attributes:
        example: That of `spec`, for all rows at once.
        buckets: Those that hold records.
        unused: Those that the user gave, and that hold none.
        bucket_of: Each record's bucket, or -1 if it is excluded.
        excluded: Why, with each record under one rule.
        group_names: The names of `groups`, if the stream is weighted.
        templates: How rows are packed, if they are. There is one bucket then.
    """

    corpus: Corpus
    recipe: Recipe
    spec: Spec
    example: AllRows
    seed: int
    train: bool
    buckets: list[Bucket]
    unused: list[Bucket]
    bucket_of: Array
    excluded: list[Rule]
    groups: Groups | None
    group_names: Sequence[str]
    schedule: Schedule
    templates: Templates | None

    def members(self, bucket: int) -> Array:
        """The positions of a bucket's records."""
        return (self.templates or self.schedule.decks[bucket]).members

    def rows(self, bucket: int) -> int:
        return self.buckets[bucket].rows * self.spec.examples_per_record

    def sizes(self) -> list[dict[str, int]]:
        """The buckets as users write them."""
        return [{"rows": self.rows(n), **bucket.widths} for n, bucket in enumerate(self.buckets)]


def make_plan(options: Options, spec: Spec | None = None) -> Plan:
    """Plans a stream. `spec` saves asking the recipe again."""
    corpus, recipe = options.corpus, options.recipe
    weights, epochs = options.weights, options.epochs
    name = type(recipe).__name__
    if not len(corpus):
        raise OptionError(nothing_fits(name, []))
    spec = spec or recipe.spec(corpus)
    _check_spec(name, spec, len(corpus))
    train = is_for_training(recipe)
    masses = None
    if weights == "auto":
        own = spec.weights if train and epochs is None else None
        masses, weights = (own, None) if isinstance(own, np.ndarray) else (None, own)
    if isinstance(weights, str):
        weights = Weights(weights)
    weighting = Weighting.of(weights, corpus, spec) if weights else None
    if packs := options.sizing.packs(spec):
        check_packable(name, spec, options.compact)
        spec = _fitted_to_pack(spec, options)

    exclude = [*spec.exclude, *(weighting.exclusions() if weighting else [])]
    usable, excluded = eligible(name, corpus, exclude, spec.arrays)
    placed = place(spec, options.sizing, usable, weighting, masses)
    if placed.longest:
        excluded.append(_too_long(usable & (placed.bucket_of < 0), placed.longest, packs))
        if not placed.buckets:
            raise OptionError(nothing_fits(name, excluded))
    if align := options.sizing.align:
        widths = [bucket.widths for bucket in placed.buckets]
        check_aligned(spec, widths, align, given=options.sizing.buckets is not None)
    return Plan(
        corpus=corpus,
        recipe=recipe,
        spec=spec,
        example=AllRows.of(spec.example),
        seed=options.seed,
        train=train,
        buckets=placed.buckets,
        unused=placed.unused,
        bucket_of=placed.bucket_of,
        excluded=excluded,
        groups=placed.groups,
        group_names=placed.group_names,
        schedule=Schedule(placed.decks, epochs, options.seed),
        templates=placed.templates,
    )


def _fitted_to_pack(spec: Spec, options: Options) -> Spec:
    """Only packed rows tell a recipe their width, since buckets are made to fit the examples."""
    if not isinstance(recipe := options.recipe, Fittable):
        return spec
    lengths = packed_lengths(spec)
    main = next(iter(lengths))
    width = options.sizing.packed_limits(spec, [*lengths]).widths[main]
    fitted = recipe.fitted_to_pack(width) if lengths[main].max() > width else recipe
    return spec if fitted is recipe else fitted.spec(options.corpus)


def _too_long(mask: Array, longest: dict[str, int], packs: bool) -> Rule:
    need = f"the longest records need {described(longest)}"
    if packs:
        return Rule("longer_than_pack", mask, "longer than a packed row", f"Raise pack: {need}.")
    return Rule(
        "no_bucket", mask, "beyond every bucket", f"Add a bucket that is wide enough: {need}."
    )


def warn_of_exclusions(plan: Plan) -> None:
    """Logs it if many records are left out, or any that the user's own buckets cannot hold."""
    unwanted = [rule for rule in plan.excluded if rule.reason != "zero_weight"]
    counts = [int(np.count_nonzero(rule.mask)) for rule in unwanted]
    many = sum(counts) > _QUIET_SHARE * len(plan.corpus)
    if many or any(rule.reason in TOO_LONG for rule in unwanted):
        largest_first = sorted(zip(counts, unwanted, strict=True), key=lambda pair: -pair[0])
        log.warning(
            "%s leaves out %s of %s. report().ids(reason) lists them.\n%s",
            type(plan.recipe).__name__,
            f"{sum(counts):,}",
            counted(len(plan.corpus), "record"),
            "\n".join(f"  {rule.reason}: {explain(rule, count)}" for count, rule in largest_first),
        )


def explained(rule: Rule) -> Rule:
    """The rule with its `detail` worked out and added to its `fix`."""
    detail = rule.detail(np.flatnonzero(rule.mask)) if rule.detail else ""
    return replace(rule, fix=f"{rule.fix} {detail}".strip(), detail=None)


def explain(rule: Rule, count: int) -> str:
    """How many records a rule applies to, why, and what to do."""
    return f"{count:,} {rule.why or 'records'}. {explained(rule).fix}".rstrip()


def _check_spec(name: str, spec: Spec, size: int) -> None:
    """Catches the slips of a user's own recipe here, where they can be named."""
    if not isinstance(spec, Spec) or not spec.axes or "rows" in spec.axes:
        raise OptionError(f"{name}.spec() must return a Spec with axes, none of them named 'rows'.")
    arrays = {f"the axis {axis!r}": spec.axes[axis].lengths for axis in spec.axes}
    arrays |= {f"the rule {rule.reason!r}": rule.mask for rule in spec.exclude}
    arrays |= {} if spec.seconds is None else {"seconds": spec.seconds}
    for what, array in arrays.items():
        if np.shape(array) != (size,):
            raise OptionError(
                f"{name}: {what} needs one value for each of the {size} records, "
                f"but has shape {np.shape(array)}."
            )
    handled = (field.audio or callable(field.source) for field in spec.fields.values())
    if spec.pcm and "audio" in spec.arrays and not any(handled):
        raise OptionError(f"{name}: with pcm=True, a Field that holds samples needs audio=True.")
    measured = {size for field in spec.fields.values() if field.lengths for size in field.shape}
    for key, field in spec.fields.items():
        if key in ("record_id", "example_mask", "row_flags"):
            raise OptionError(f"{name}: every batch has {key!r} already. Rename the field.")
        if any(isinstance(axis, str) and axis not in measured for axis in field.shape):
            raise OptionError(
                f"{name}: nothing says how much of {key!r} is padding. "
                f'Give its Field lengths="{key}_lengths".'
            )
