"""Noticing the few arrays of a column that were saved with their axes swapped."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from jaxtts_data.converters.arrays import load_arrays
from jaxtts_data.converters.utterance import RejectedError, Utterance

Pattern = tuple[int | None, ...]
"""The size of each axis, or None where it varies."""


def usual_pattern(files: Iterable[Path]) -> Pattern | None:
    """The shape that most of these `.npy` files share, or None if too few can be read."""
    shapes = []
    for file in files:
        try:
            shapes.append(load_arrays({"": file})[""].shape)
        except RejectedError:
            continue  # It is rejected when its entry is converted.
    if len(shapes) < 3:
        return None
    rank = Counter(map(len, shapes)).most_common(1)[0][0]
    axes = zip(*(shape for shape in shapes if len(shape) == rank), strict=True)
    commonest = (Counter(sizes).most_common(1)[0] for sizes in axes)
    return tuple(size if 2 * count > len(shapes) else None for size, count in commonest)


def check_axes(patterns: Mapping[str, Pattern], utterance: Utterance) -> Utterance:
    """Rejects an array that has another number of axes than usual, or fits better transposed."""
    for name, array in utterance.arrays.items():
        if (pattern := patterns.get(name)) is None:
            continue
        shape = np.shape(array)  # type: ignore[arg-type]
        if len(shape) != len(pattern) or _misses(shape[::-1], pattern) < _misses(shape, pattern):
            usual = ", ".join("n" if size is None else str(size) for size in pattern)
            raise RejectedError(
                "array_shape_mismatch",
                f"The array {name!r} has shape {shape}, but most have shape ({usual}).",
            )
    return utterance


def _misses(shape: tuple[int, ...], pattern: Pattern) -> int:
    """How many axes differ from their usual size."""
    return sum(usual not in (None, size) for size, usual in zip(shape, pattern, strict=True))
