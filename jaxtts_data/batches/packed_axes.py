"""Which of a recipe's axes and fields are packed, and how much each record needs of them."""

from collections.abc import Callable

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.plan.buckets import round_up
from jaxtts_data.plan.templates import SEGMENTS
from jaxtts_data.spec import Spec, Widths


def check_packable(recipe: str, spec: Spec, compact: bool) -> None:
    if compact:
        raise OptionError("Packed rows have no compact form. Leave compact=True out.")
    main, axis = next(iter(spec.axes.items()))
    if axis.width is not None or spec.examples_per_record > 1 or not packed_fields(spec):
        raise OptionError(
            f"There is nothing to pack: {recipe} gives every example the same number of {main}. "
            "Leave pack out."
        )
    if SEGMENTS in spec.axes:
        raise OptionError(f"{recipe} has an axis named {SEGMENTS!r}, which pack needs. Rename it.")
    taken = {*spec.fields, *(field.lengths for field in spec.fields.values() if field.lengths)}
    for key in set(leaders(spec).values()):
        if clash := taken & {f"{key}_segment_ids", f"{key}_positions"}:
            raise OptionError(f"{recipe} has a field {min(clash)!r}, which pack adds. Rename it.")


def packed_fields(spec: Spec) -> dict[str, str]:
    """For each field whose examples go end to end, the name of its width in the bucket.

    That is its axis. If its size is a function of other widths, as a mel's frames are of the
    samples, it has a width of its own, such as "mel_width".
    """
    names = {}
    for key, field in spec.fields.items():
        size = field.shape[field.axis] if field.shape else None
        if isinstance(size, str) and size in spec.axes and spec.axes[size].width is None:
            names[key] = size
        elif callable(size) and free_axes_read(spec, size):
            names[key] = f"{key}_width"
    return names


def leaders(spec: Spec) -> dict[str, str]:
    """For each packed field, the one whose lengths, segment ids and positions it shares.

    Fields on one axis share those of the first that has `lengths`, unless their own differ.
    """
    packed, found = packed_fields(spec), {}
    for key, axis in packed.items():
        firsts: dict[str, str] = {}
        for other in packed:
            if packed[other] == axis and (lengths := spec.fields[other].lengths):
                firsts.setdefault(lengths, other)
        if own := spec.fields[key].lengths:
            found[key] = firsts[own]
        else:
            found[key] = next(iter(firsts.values())) if len(firsts) == 1 else key
    return found


def packed_lengths(spec: Spec) -> dict[str, Array]:
    """What each record needs of each width that is packed. The main axis comes first."""
    lengths = {name: np.asarray(a.lengths) for name, a in spec.axes.items() if a.width is None}
    for key, name in packed_fields(spec).items():
        if callable(size := spec.fields[key].shape[spec.fields[key].axis]):
            lengths[name] = _sizes(spec, size)
    return lengths


def _sizes(spec: Spec, size: Callable[[Widths], int]) -> Array:
    """A size for each record, in the narrowest bucket that would hold that record."""
    axes = {name: spec.axes[name] for name in free_axes_read(spec, size)}
    steps = [
        round_up(np.asarray(a.lengths, np.int64), a.multiple) // a.multiple for a in axes.values()
    ]
    bounds = [int(step.max()) + 1 for step in steps]
    distinct, inverse = np.unique(np.ravel_multi_index(steps, bounds), return_inverse=True)
    fixed, sizes = widest(spec), []
    for counts in zip(*np.unravel_index(distinct, bounds), strict=True):
        own = {name: int(n) * axes[name].multiple for name, n in zip(axes, counts, strict=True)}
        sizes.append(size(fixed | own))
    return np.asarray(np.array(sizes, np.int64)[inverse])


def free_axes_read(spec: Spec, size: Callable[[Widths], int]) -> list[str]:
    """The axes without a fixed width that a function looks at."""
    read = set()

    class Watched(dict[str, int]):
        def __getitem__(self, name: str) -> int:
            read.add(name)
            return super().__getitem__(name)

    size(Watched(widest(spec)))
    return [name for name, axis in spec.axes.items() if name in read and axis.width is None]


def widest(spec: Spec) -> dict[str, int]:
    """Widths that hold every record."""
    return {
        name: axis.width or int(round_up(np.max(axis.lengths), axis.multiple))
        for name, axis in spec.axes.items()
    }
