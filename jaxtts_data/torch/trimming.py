"""Joining rows from static shapes into a batch that is as wide as its longest row."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxtts_data.base.errors import OptionError
from jaxtts_data.spec.contract import Spec
from jaxtts_data.spec.torch_form import TorchForm
from jaxtts_data.stream.filling import Batch


def trim(spec: Spec, parts: Sequence[Batch], form: TorchForm) -> Batch:
    """The parts' real rows, or one filler row if there are none: DDP hangs on a skipped step."""
    real = [_real_rows(part) for part in parts if part["example_mask"].any()]
    parts = real or [{key: array[:1] for key, array in parts[0].items()}]
    widths = _longest(spec, parts)
    if form.least_widths:
        for key, least in form.least_widths(widths).items():
            if key not in widths:
                raise OptionError(f"least_widths names {key!r}, but only {[*widths]} are trimmed.")
            widths[key] = max(widths[key], least)
    batch = _join(spec, parts, widths)
    del batch["example_mask"]
    return batch


def _real_rows(batch: Batch) -> Batch:
    mask = batch["example_mask"]
    return batch if mask.all() else {key: array[mask] for key, array in batch.items()}


def _longest(spec: Spec, parts: Sequence[Batch]) -> dict[str, int]:
    """The width that each field needs on its padded axis, leaving out those that keep theirs.

    Fields on one named axis get one width. A field keeps its width if its size is a number, an
    axis with a fixed `width`, or a function when the field has no `lengths`.
    """
    free = {name for name, axis in spec.axes.items() if axis.width is None}
    axes: dict[str, tuple[str, str]] = {}
    widths: dict[tuple[str, str], int] = {}
    for key, field in spec.fields.items():
        size = field.shape[field.axis] if field.shape else None
        if isinstance(size, str) and size in free:
            axis = axes[key] = ("axis", size)
        elif callable(size) and field.lengths and free:
            axis = axes[key] = ("field", key)
        else:
            continue
        if field.lengths:
            most = max(int(part[field.lengths].max()) for part in parts)
            widths[axis] = max(widths.get(axis, 0), most)
    return {key: widths[axis] for key, axis in axes.items()}


def _join(spec: Spec, parts: Sequence[Batch], widths: Mapping[str, int]) -> Batch:
    """The parts' rows in order, in contiguous arrays, with some fields at the given widths."""
    padded: dict[str, tuple[int, int | None, float]] = {}
    for key, field in spec.fields.items():
        if field.shape:
            padded[key] = (1 + field.axis, widths.get(key), field.pad)
        if field.mask:
            padded[field.mask] = (1, widths.get(key), 0)
    batch = {}
    for key in parts[0]:
        arrays = [part[key] for part in parts]
        if key in padded:
            axis, width, pad = padded[key]
            width = max(array.shape[axis] for array in arrays) if width is None else width
            for n, array in enumerate(arrays):
                if (missing := width - array.shape[axis]) > 0:
                    edges = [(0, missing * (other == axis)) for other in range(array.ndim)]
                    array = np.pad(array, edges, constant_values=pad)
                arrays[n] = array[(*(slice(None),) * axis, slice(width))]
        # Copying a trimmed array makes it contiguous, and frees the memory of its padding.
        whole = len(arrays) == 1 and arrays[0].shape == parts[0][key].shape
        batch[key] = arrays[0] if whole else np.concatenate(arrays)
    return batch
