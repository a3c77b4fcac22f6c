"""Noticing the few arrays of a column that were saved with their axes swapped."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ..arrays import load_arrays
from ..utterance import RejectedError, Utterance

Pattern = tuple[int | None, ...]
"""The size of each axis, or None where it varies."""


def usual_pattern(files: Iterable[Path]) -> Pattern | None:
    """What most of a sample of files agree on."""
    shapes = []
    for file in files:
        try:
            shapes.append(load_arrays({"": file})[""].shape)
        except RejectedError:
            continue  # It is rejected when its row is converted.
    if len(shapes) < 3:
        return None
    rank = Counter(map(len, shapes)).most_common(1)[0][0]
    axes = zip(*(shape for shape in shapes if len(shape) == rank), strict=True)
    commonest = (Counter(sizes).most_common(1)[0] for sizes in axes)
    return tuple(size if 2 * count > len(shapes) else None for size, count in commonest)


def check_axes(patterns: Mapping[str, Pattern], utterance: Utterance) -> Utterance:
    for name, pattern in patterns.items():
        shape = np.shape(utterance.arrays[name]) if name in utterance.arrays else None  # type: ignore[arg-type]
        if shape is None or _fits(shape, pattern):
            continue
        if len(shape) != len(pattern) or _misses(shape[::-1], pattern) < _misses(shape, pattern):
            usual = ", ".join("n" if size is None else str(size) for size in pattern)
            raise RejectedError(
                "array_shape_mismatch",
                f"The array {name!r} has shape {shape}, but most have shape ({usual}).",
            )
    return utterance


def _fits(shape: tuple[int, ...], pattern: Pattern) -> bool:
    return len(shape) == len(pattern) and not _misses(shape, pattern)


def _misses(shape: tuple[int, ...], pattern: Pattern) -> int:
    return sum(usual not in (None, size) for size, usual in zip(shape, pattern, strict=True))
