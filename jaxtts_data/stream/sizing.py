"""From the size options of `Batches` to buckets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import positive, whole
from jaxtts_data.base.wording import some_of
from jaxtts_data.plan.buckets import Bucket, add_caps, choose
from jaxtts_data.spec.contract import Axis, Spec

BucketEntry = int | Mapping[str, int]


@dataclass(frozen=True)
class Sizing:
    batch_size: int | None
    batch_seconds: float | None
    batch_multiple: int
    max_shapes: int
    buckets: Sequence[BucketEntry] | None

    def __post_init__(self) -> None:
        whole("batch_multiple", self.batch_multiple)
        whole("max_shapes", self.max_shapes)
        if self.batch_seconds is not None:
            positive("batch_seconds", self.batch_seconds)
        if self.batch_size is not None:
            whole("batch_size", self.batch_size)
        if self.buckets is None and not self._sets_rows:
            raise OptionError("Pass batch_size (rows), batch_seconds (padded seconds), or both.")
        if self.buckets is not None and len(self.buckets) > self.max_shapes:
            raise OptionError(
                f"buckets has {len(self.buckets)} shapes, but max_shapes is {self.max_shapes}. "
                f"Pass max_shapes={len(self.buckets)}, or fewer buckets."
            )

    @property
    def _sets_rows(self) -> bool:
        return self.batch_size is not None or self.batch_seconds is not None

    def resolve(self, spec: Spec, lengths: Mapping[str, Array], mass: Array | None) -> list[Bucket]:
        """Buckets for records of these lengths. Their `rows` count records, not examples."""
        multiples = {name: axis.multiple for name, axis in spec.axes.items()}
        if self.buckets is None:
            return choose(
                lengths, multiples, self.max_shapes, lambda e: self._records(spec, e), mass
            )
        main = next(iter(spec.axes))
        buckets = [self._given(spec, n, entry) for n, entry in enumerate(self.buckets)]
        return add_caps(sorted(buckets, key=lambda b: b.widths[main]), lengths, multiples)

    def _records(self, spec: Spec, edge: int) -> int:
        multiple, why = self._multiple(spec)
        if self.batch_seconds is None:
            rows = self.batch_size or 0
            if rows % multiple:
                raise OptionError(
                    f"batch_size={rows} is not a multiple of {why}. "
                    f"Use batch_size={-(-rows // multiple) * multiple}."
                )
            return int(rows) // spec.examples_per_record
        seconds = edge / _per_second(*next(iter(spec.axes.items())))
        if self.batch_size is not None and self.batch_size < multiple:
            raise OptionError(f"batch_size={self.batch_size} is less than {why}. Raise it.")
        rows = int(min(self.batch_size or math.inf, self.batch_seconds / seconds + 1e-9))
        if rows < multiple:
            what = "one row" if multiple == 1 else f"{multiple} rows ({why})"
            raise OptionError(
                f"batch_seconds={self.batch_seconds:g} cannot hold {what} of {seconds:.1f} s. "
                f"Raise it to {math.ceil(seconds * multiple)}, or leave out the longest records "
                "with corpus.select(max_seconds=...)."
            )
        return int(rows // multiple * multiple // spec.examples_per_record)

    def _multiple(self, spec: Spec) -> tuple[int, str]:
        multiple = math.lcm(self.batch_multiple, spec.examples_per_record)
        if spec.examples_per_record == 1:
            return multiple, f"batch_multiple={multiple}"
        return multiple, (
            f"{multiple}, for batch_multiple={self.batch_multiple} and "
            f"{spec.examples_per_record} rows from each record"
        )

    def _given(self, spec: Spec, number: int, entry: BucketEntry) -> Bucket:
        main, where = next(iter(spec.axes)), f"buckets[{number}]"
        sizes = entry if isinstance(entry, Mapping) else {main: entry}
        if main not in sizes or sizes.keys() - {"rows", *spec.axes}:
            raise OptionError(
                f"{where} has {some_of(sizes)}, but this recipe's axes are {some_of(spec.axes)}. "
                f"A bucket needs {main!r}, and may have the other axes and 'rows'."
            )
        sizes = {name: whole(f"{where}[{name!r}]", size) for name, size in sizes.items()}
        widths = {name: sizes[name] for name in spec.axes if name in sizes}
        for name, axis in spec.axes.items():
            if axis.width is not None and widths.get(name, axis.width) != axis.width:
                raise OptionError(f"{where}: the recipe fixes {name!r} at {axis.width}.")
            if widths.get(name, 0) % axis.multiple:
                raise OptionError(
                    f"{where}: {name}={widths[name]} is not a multiple of {axis.multiple}. Use "
                    f"{-(-widths[name] // axis.multiple) * axis.multiple}, or change the recipe's "
                    "multiple."
                )
        rows = sizes.get("rows")
        if self._sets_rows:
            records = self._records(spec, widths[main])
            if rows not in (None, records * spec.examples_per_record):
                raise OptionError(
                    f"{where} has {rows} rows, but batch_size and batch_seconds give it "
                    f"{records * spec.examples_per_record}. Leave those options out, or remove "
                    "'rows' from the buckets."
                )
            return Bucket(records, widths)
        if rows is None:
            raise OptionError(
                f"{where} has no 'rows'. Add it, or pass batch_size or batch_seconds."
            )
        multiple, why = self._multiple(spec)
        if rows % multiple:
            raise OptionError(f"{where} has {rows} rows, which is not a multiple of {why}.")
        return Bucket(rows // spec.examples_per_record, widths)


def needed_widths(spec: Spec, wanted: Array) -> dict[str, Array]:
    """How wide a bucket must be on each axis, for each record that a mask selects."""
    every = bool(wanted.all())
    needed = {}
    for name, axis in spec.axes.items():
        lengths = axis.lengths if axis.width is None else np.full(len(wanted), axis.width)
        needed[name] = np.asarray(lengths, np.int32)[slice(None) if every else wanted]
    return needed


def _per_second(name: str, axis: Axis) -> float:
    if axis.per_second is None:
        raise OptionError(
            f"batch_seconds needs to know how many {name} make a second, and the recipe does not "
            "say. Pass batch_size instead, or give the recipe its frame rate. In a recipe of your "
            "own, that is Axis(per_second=...)."
        )
    return axis.per_second
