"""Weight groups for a recipe that gives each record a mass of its own, such as its seconds."""

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.plan.weights import Groups, Weights, resolve

# Masses that agree in their first six bits share a group, so they differ by a 32nd at most.
_STEPS = 32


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
