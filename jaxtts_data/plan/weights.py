"""How often each language, speaker or corpus is drawn."""

import decimal
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import one_of
from jaxtts_data.base.wording import some_of

_TOTAL_MASS = 2**60
# Masses that agree in their first six bits share a group, so they differ by a 32nd at most.
_STEPS = 32


@dataclass(frozen=True)
class Weights:
    """Sampling weights for an endless stream. Within a group, records are drawn equally often.

    Attributes:
        by: A column of the corpus, such as "language", "speaker" or "emotion", or else "corpus"
            for the parts of `Corpus.concat`. Records without a value form the group "".
        temperature: A group's share goes with `size ** (1 / temperature)`. So 1 keeps the natural
            shares, and infinity, the default, makes them equal.
        shares: Instead of a temperature, each group's share by name, in any unit. A share of 0
            excludes the group.
        unit: What shares and sizes count: examples ("rows"), or "seconds" of audio. With equal
            shares of seconds, a language of short clips gets more rows than one of long clips.
    """

    by: str
    temperature: float = math.inf
    shares: Mapping[str, float] | None = None
    unit: Literal["rows", "seconds"] = "rows"

    def __post_init__(self) -> None:
        if not isinstance(self.by, str):
            raise OptionError(f"Weights go by a column's name, such as 'speaker', not {self.by!r}.")
        one_of("unit", self.unit, ("rows", "seconds"))
        if not isinstance(self.temperature, Real) or not self.temperature >= 0.01:
            raise OptionError(f"temperature must be at least 0.01, not {self.temperature!r}.")
        if self.shares is None:
            return
        if self.temperature != math.inf:
            raise OptionError("Weights has both a temperature and shares. Pass one of them.")
        if not isinstance(self.shares, Mapping):
            raise OptionError(f"shares must map each {self.by} to a number: {self.shares!r}.")
        for name, share in self.shares.items():
            if not isinstance(share, Real) or not 0 <= float(share) < math.inf:
                raise OptionError(f"The share of {name!r} must be 0 or more, not {share!r}.")
        object.__setattr__(self, "shares", {str(k): float(v) for k, v in self.shares.items()})


@dataclass(frozen=True, eq=False)
class Groups:
    """Resolved weights: each record's group, and the integer mass of one record of each group."""

    of_record: Array
    record_mass: Array


def resolve(
    weights: Weights, names: Sequence[str], sizes: Array, milliseconds: Array | None = None
) -> Array:
    """Returns `Groups.record_mass`.

    Args:
        sizes: Each group's number of eligible records.
        milliseconds: How long those last together, if shares count seconds.
    """
    present = np.flatnonzero(sizes)
    if weights.shares is None:
        amounts = sizes if milliseconds is None else milliseconds
        distinct, inverse = np.unique(amounts[present], return_inverse=True)
        # Decimal powers are the same on every machine; those of floats are not.
        context = decimal.Context(prec=20)
        exponent = context.create_decimal_from_float(1 / float(weights.temperature))
        ratios = (context.divide(size, int(distinct[-1])) for size in distinct.tolist())
        shares = np.array([float(context.power(ratio, exponent)) for ratio in ratios])[inverse]
    else:
        if unknown := weights.shares.keys() - set(names):
            raise OptionError(
                f"shares names the {weights.by} {min(unknown)!r}, but the corpus has only "
                f"{some_of(names)}."
            )
        named = [names[group] for group in present.tolist()]
        if missing := [name for name in named if name not in weights.shares]:
            raise OptionError(
                f"shares has no entry for {some_of(missing)}. "
                f"Give every {weights.by} a share, 0 to leave it out."
            )
        if empty := [name for name in weights.shares.keys() - set(named) if weights.shares[name]]:
            raise OptionError(
                f"The {weights.by} {min(empty)!r} has a share, but no eligible record. Give it a "
                "share of 0, and see the report for why its records are excluded."
            )
        shares = np.array([weights.shares[name] for name in named])
    if milliseconds is not None:
        shares = shares * sizes[present] / milliseconds[present]  # As shares of the rows.
    mass = np.zeros(len(sizes), np.int64)
    mass[present] = np.maximum(
        1, np.rint(shares / math.fsum(shares) / sizes[present] * _TOTAL_MASS)
    )
    return mass


def coarse(record_mass: Array, records: int) -> Array:
    """Masses in units of a 64th of the mean record's, small enough to multiply by lengths."""
    return np.asarray(np.maximum(1, record_mass // (_TOTAL_MASS // (64 * records))))


def group_by_mass(masses: Array, kept: Array) -> tuple[Groups | None, list[str]]:
    """Groups of records whose masses are nearly the same, and a name for each.

    A group gets exactly the share of the rows that its records' masses add up to. Within it they
    are drawn equally often. If there is one group, the stream needs no weights.

    Args:
        kept: True for each record that is drawn at all.
    """
    if masses.shape != kept.shape or not (np.isfinite(masses) & (masses > 0))[kept].all():
        raise OptionError(
            f"Spec.weights needs a number above 0 for each of the {len(kept):,} records. "
            "To leave a record out, exclude it with a Rule."
        )
    masses = masses[kept].astype(np.float64)
    # frexp is exact, so every machine makes the same groups. Logarithms are not.
    fractions, exponents = np.frexp(masses)
    steps = exponents * _STEPS + (fractions * 2 * _STEPS).astype(np.int32)
    steps -= steps.min()
    sizes = np.bincount(steps)
    used = sizes > 0
    if used.sum() == 1:
        return None, []
    sizes, totals = sizes[used], np.bincount(steps, masses)[used]
    of_record = np.zeros(len(kept), np.int32)
    of_record[kept] = (np.cumsum(used, dtype=np.int32) - 1)[steps]
    names = [f"weight {mean:.4g}" for mean in totals / sizes]
    shares = Weights("corpus", shares=dict(zip(names, totals.tolist(), strict=True)))
    return Groups(of_record, resolve(shares, names, sizes)), names
