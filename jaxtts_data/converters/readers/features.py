"""What the readers of precomputed features share: finding files, and checking their numbers."""

import contextlib
import itertools
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.lib import format as npy

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError
from jaxtts_data.converters.arrays import check_size
from jaxtts_data.converters.manifests.paths import Locator
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import Item, RejectedError, Utterance

_T = TypeVar("_T")
_SAMPLE_RECORDS, _SAMPLE_LINES = 15, 10_000


class FeatureFiles:
    """Finds files that have a fixed place in a layout, so that `--audio-root` does not apply."""

    def __init__(self, source: Source) -> None:
        self._locator = Locator(Source(source.path))

    def find(self, folder: Path, *names: str, reason: str) -> Path:
        """The first of `names` that is in the folder. Raises `RejectedError` if none is."""
        for name in names:
            with contextlib.suppress(RejectedError):  # The error below names every attempt.
                return self._locator.find(f"./{name}", folder, reason)
        others = "".join(f" (also tried {name})" for name in names[1:])
        raise RejectedError(reason, f"{folder}/{names[0]} does not exist{others}.")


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
