"""A record's arrays: loading them within the limits, and checking their numbers and their axes."""

import contextlib
import itertools
import os
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.lib import format as npy

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, InputError
from jaxtts_data.base.pickles import load_npy
from jaxtts_data.converters import limits
from jaxtts_data.converters.utterance import Item, RejectedError, Utterance
from jaxtts_data.corpus import record
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.remote_path import as_path

_T = TypeVar("_T")
_SAMPLE_RECORDS, _SAMPLE_LINES = 15, 10_000


def load_arrays(arrays: Mapping[str, Array | StrPath]) -> dict[str, Array]:
    """Returns arrays that can be stored, or raises `RejectedError`."""
    loaded: dict[str, Array] = {}
    total = 0
    for name, value in arrays.items():
        array = value if isinstance(value, np.ndarray) else _load(name, as_path(value), total)
        if not record.storable(array.dtype):
            raise RejectedError(
                "bad_array", f"The array {name!r} holds {array.dtype}, not numbers."
            )
        total += array.nbytes
        check_size(name, total)
        loaded[name] = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return loaded


def path_or_array(value: Any) -> Path | Array:
    """An absolute path, or a copy of anything that NumPy takes for an array."""
    if isinstance(value, str | os.PathLike):
        return as_path(value).absolute()
    try:
        return np.asarray(value).copy()
    except ValueError as error:
        raise RejectedError(
            "bad_array", f"An array has rows of unequal lengths: {error}"
        ) from error


def check_size(name: str, size: int) -> None:
    """Rejects a record whose arrays, up to the one called `name`, are over the limit."""
    if size > limits.ARRAY_BYTES:
        raise RejectedError(
            "array_too_large",
            f"With {name!r}, the record's arrays take {size:,} bytes. "
            f"The limit is {limits.ARRAY_BYTES:,}: cut it into shorter records.",
        )


def _load(name: str, path: Path, taken: int) -> Array:
    if not path.is_file():
        raise RejectedError("missing_array", f"The array {name!r}, {path.name}, does not exist.")
    check_size(name, taken + path.stat().st_size - 4096)  # Less the header.
    try:
        return load_npy(path)
    except InputError as error:
        raise RejectedError("bad_array", str(error)) from error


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


def sample(
    items: Iterator[Item], measure: Callable[[Utterance], _T]
) -> tuple[list[_T], Iterator[Item]]:
    """Measures the first utterances that can be read, to learn what is usual in the corpus.

    Returns the measures, and an iterator over all the items, those that were measured included.
    """
    seen, measures = [], []
    for item in itertools.islice(items, _SAMPLE_LINES):
        seen.append(item)
        if isinstance(item, Utterance):
            with contextlib.suppress(RejectedError):  # It is rejected when it is converted.
                measures.append(measure(item))
        if len(measures) == _SAMPLE_RECORDS:
            break
    return measures, itertools.chain(seen, items)


def load_npz(path: Path) -> Array:
    """The array `arr_0` of an `.npz` file, or its only one. Nothing is unpickled."""
    try:
        with path.open("rb") as raw, zipfile.ZipFile(raw) as archive:
            names = archive.namelist()
            member = archive.getinfo(names[0] if len(names) == 1 else "arr_0.npy")
            check_size(path.name, member.file_size - 4096)  # Less the header.
            with archive.open(member) as file:
                return npy.read_array(file, allow_pickle=False)
    except (RejectedError, CorpusError):  # The second is an object store's outage.
        raise
    except Exception as error:  # zipfile, zlib and NumPy's header parser raise many kinds.
        raise RejectedError(
            "bad_array",
            f"{path} is not a complete .npz file with numbers under arr_0 ({error}). "
            "Save it again with numpy.savez.",
        ) from error


def numbers(value: object, name: str, rank: int) -> Array:
    """Checks that an array holds finite real numbers, and gives it `rank` axes.

    Axes of size 1 are dropped from either end or added in front: at rank 2, (1, 8, 50) is (8, 50).
    """
    try:
        array = np.asarray(value)
    except ValueError:
        raise RejectedError("bad_array", f"The {name} has rows of unequal lengths.") from None
    if array.dtype.kind not in "iuf":
        raise RejectedError("bad_array", f"The {name} holds {array.dtype}, not real numbers.")
    shape = array.shape
    check_size(name, array.nbytes)
    while array.ndim > rank and 1 in (array.shape[0], array.shape[-1]):
        array = array[0] if array.shape[0] == 1 else array[..., 0]
    if not array.size:
        raise RejectedError("empty_array", f"The {name} is empty: its shape is {shape}.")
    if array.ndim > rank:
        raise RejectedError(
            "array_shape_mismatch", f"The {name} has shape {shape}, but should be {rank}-D."
        )
    if bad := array.size - np.count_nonzero(np.isfinite(array)):
        raise RejectedError(
            "nan_array",
            f"The {name} holds NaN or infinity in {bad:,} of its {array.size:,} values. "
            "Compute it again, or replace them.",
        )
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def as_float(array: Array, name: str, dtype: str, advice: str = "Compute it again.") -> Array:
    """The array in another precision, unless that would make a value infinite."""
    with np.errstate(over="ignore"):
        cast = array.astype(dtype)
    if not np.isfinite(cast).all():
        raise RejectedError(
            f"{dtype}_overflow",
            f"The {name} holds values up to {np.abs(array).max():g}, which {dtype} cannot hold. "
            + advice,
        )
    return cast
