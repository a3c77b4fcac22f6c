"""`Field`: one array of a batch, and how it is padded."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError

Widths = Mapping[str, int]
Size = int | str | Callable[[Widths], int]


@dataclass(frozen=True)
class Field:
    """One array of an example, and how it is padded.

    Attributes:
        shape: The padded shape, without the batch axis. A size is a number, the name of a bucket's
            axis, or a function of the bucket's widths. Only one size may vary, and that axis is
            padded. If all are numbers, giving `lengths` or `mask` pads the last.
        dtype: Numeric, of 32 bits or fewer.
        pad: The value that padding holds.
        lengths: The key under which the unpadded length is given, as int32.
        mask: The key under which a float32 mask of the padded axis is given: 1 is real.
        audio: Whether int16 values are samples, to be scaled to [-1, 1].
        source: The example's key, if it differs from the batch's, or a function of the example.
        batched: Instead, a function that makes every row at once from the batch's other arrays.
            A row's result must not depend on the other rows.
        filler: The value in filler rows, if it should not be that of the record they copy.
        compact_dtype: The dtype in compact batches, if a smaller one loses nothing.
        derived: Whether compact batches leave this out, with its lengths, as they do all masks.
            The recipe's `expand` must make it.
    """

    shape: tuple[Size, ...] = ()
    dtype: npt.DTypeLike = "float32"
    _: KW_ONLY
    pad: float = 0
    lengths: str | None = None
    mask: str | None = None
    audio: bool = False
    source: str | Callable[[Mapping[str, Any]], Any] | None = None
    batched: Callable[[Mapping[str, Array]], Array] | None = None
    filler: float | None = None
    compact_dtype: npt.DTypeLike | None = None
    derived: bool = False

    def __post_init__(self) -> None:
        dtype = np.dtype(self.dtype)
        if dtype.kind not in "biuf" or dtype.itemsize > 4:
            raise OptionError(f"A Field's dtype must be numeric, of 32 bits or fewer, not {dtype}.")
        if not isinstance(self.shape, tuple) or sum(map(varies, self.shape)) > 1:
            raise OptionError(
                f"A Field's shape must be a tuple with one varying size at most: {self.shape!r}."
            )
        if (self.lengths or self.mask) and (self.batched or not self.shape):
            raise OptionError(
                "A Field with lengths or a mask needs a shape, and rows to pad to it."
            )
        if dtype.kind != "f" and not holds(dtype, self.pad):
            raise OptionError(f"A Field of {dtype} cannot be padded with {self.pad!r}.")

    @property
    def axis(self) -> int:
        varying = (axis for axis, size in enumerate(self.shape) if varies(size))
        return next(varying, len(self.shape) - 1)

    def resolve(self, widths: Widths) -> tuple[int, ...]:
        if unknown := [s for s in self.shape if isinstance(s, str) and s not in widths]:
            raise OptionError(f"A Field names the axis {unknown[0]!r}, but has {list(widths)}.")
        return tuple(
            int(widths[size] if isinstance(size, str) else size(widths) if callable(size) else size)
            for size in self.shape
        )


def varies(size: Size) -> bool:
    return isinstance(size, str) or callable(size)


def holds(dtype: np.dtype[Any], value: float) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        return bool(np.array(value).astype(dtype).item() == value)
