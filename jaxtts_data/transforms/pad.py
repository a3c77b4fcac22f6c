"""Padding: the one copy between a stored record and its batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import grain
import numpy as np
import numpy.typing as npt

from jaxtts_data.audio import PCM_SCALE, Array
from jaxtts_data.errors import InputError, OptionError

Widths = Mapping[str, int]
Size = int | str | Callable[[Widths], int]


@dataclass(frozen=True)
class Field:
    """One array of an example, and how it is padded.

    Attributes:
        shape: The padded shape, without the batch axis. A size is a number, the name of a bucket's
            axis, or a function of the bucket's widths. At most one is not a number: that one is
            padded, or else the last.
        dtype: Numeric, of 32 bits or fewer.
        pad: The value that padding holds.
        lengths: The key under which the unpadded length is given, as int32.
        mask: The key under which a float32 mask of the padded axis is given: 1 is real.
        audio: Whether int16 values are samples, to be scaled to [-1, 1].
        source: The example's key, if it differs from the batch's.
        filler: The value in filler rows, if it should not be that of the record they copy.
    """

    shape: tuple[Size, ...] = ()
    dtype: npt.DTypeLike = "float32"
    pad: float = 0
    lengths: str | None = None
    mask: str | None = None
    audio: bool = False
    source: str | None = None
    filler: float | None = None

    def __post_init__(self) -> None:
        dtype = np.dtype(self.dtype)
        if dtype.kind not in "biuf" or dtype.itemsize > 4:
            raise OptionError(f"A Field's dtype must be numeric, of 32 bits or fewer, not {dtype}.")
        if not isinstance(self.shape, tuple) or sum(map(_varies, self.shape)) > 1:
            raise OptionError(
                f"A Field's shape must be a tuple with one varying size at most: {self.shape!r}."
            )
        if not self.shape and (self.lengths or self.mask):
            raise OptionError("A Field with lengths or a mask needs a shape to pad to.")

    @property
    def axis(self) -> int:
        varying = (axis for axis, size in enumerate(self.shape) if _varies(size))
        return next(varying, len(self.shape) - 1)

    def resolve(self, widths: Widths) -> tuple[int, ...]:
        if unknown := [s for s in self.shape if isinstance(s, str) and s not in widths]:
            raise OptionError(f"A Field names the axis {unknown[0]!r}, but has {list(widths)}.")
        return tuple(
            int(widths[size] if isinstance(size, str) else size(widths) if callable(size) else size)
            for size in self.shape
        )


def _varies(size: Size) -> bool:
    return isinstance(size, str) or callable(size)


class Layout:
    """Fields at one bucket's widths: it allocates batches, and writes examples into their rows."""

    def __init__(self, fields: Mapping[str, Field], widths: Widths) -> None:
        self.leaves: dict[str, tuple[tuple[int, ...], np.dtype[Any], float]] = {}
        self._writes = []
        for key, spec in fields.items():
            shape, axis = spec.resolve(widths), spec.axis
            self.leaves[key] = (shape, np.dtype(spec.dtype), spec.pad)
            if spec.lengths:
                self.leaves[spec.lengths] = ((), np.dtype(np.int32), 0)
            if spec.mask:
                self.leaves[spec.mask] = ((shape[axis],), np.dtype(np.float32), 0)
            self._writes.append((key, spec.source or key, spec, shape, axis, (slice(None),) * axis))

    def allocate(self, rows: int) -> dict[str, Array]:
        return {
            key: np.full((rows, *shape), pad, dtype) if pad else np.zeros((rows, *shape), dtype)
            for key, (shape, dtype, pad) in self.leaves.items()
        }

    def write(self, batch: dict[str, Array], row: int, example: Mapping[str, Any]) -> None:
        for key, source, spec, shape, axis, before in self._writes:
            if source not in example:
                raise InputError(f"The example has no {source!r}. It has {list(example)}.")
            if not shape:
                batch[key][row] = example[source]
                continue
            value = np.asarray(example[source])
            # Leading axes of size one may be left out.
            found = (1,) * (len(shape) - value.ndim) + value.shape
            length = found[axis]
            if length > shape[axis] or found != (*shape[:axis], length, *shape[axis + 1 :]):
                raise InputError(f"{source!r} has shape {value.shape}, which does not fit {shape}.")
            place: Any = (row, *before, slice(length))
            target = batch[key][place]
            if spec.audio and value.dtype == np.int16 != target.dtype:
                np.multiply(value, PCM_SCALE, out=target)
            else:
                target[...] = value
                if value.dtype != target.dtype:
                    _check_cast(source, value, target)
            if spec.lengths:
                batch[spec.lengths][row] = length
            if spec.mask:
                batch[spec.mask][row, :length] = 1


def _check_cast(key: str, value: Array, target: Array) -> None:
    lossy = target.dtype.kind != "f" and not np.can_cast(value.dtype, target.dtype)
    if lossy and not (target == value).all():
        raise InputError(f"{key!r} holds {value.dtype} values that {target.dtype} cannot hold.")


@dataclass(frozen=True)
class Pad(grain.transforms.Map):
    """Pads an example to static shapes, ready for Grain's `Batch`. Other keys are dropped.

    Attributes:
        fields: The result's arrays.
        widths: The sizes of the axes that the fields name, if they name any.
    """

    fields: Mapping[str, Field]
    widths: Widths = field(default_factory=dict)

    def map(self, example: Mapping[str, Any]) -> dict[str, Array]:
        layout = Layout(self.fields, self.widths)
        batch = layout.allocate(1)
        try:
            layout.write(batch, 0, example)
        except InputError as error:
            raise InputError(
                f"Record {example.get('id')!r} cannot be padded: {error} "
                "Change the field, or leave the record out with corpus.select()."
            ) from None
        return {key: array[0, ...] for key, array in batch.items()}
