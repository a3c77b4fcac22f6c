"""The size options of `Batches`: how they become buckets, and the file that saves those."""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import positive, whole
from jaxtts_data.base.wording import some_of
from jaxtts_data.batches.alignment import aligned_lengths, is_aligned_width, packed_width
from jaxtts_data.plan.buckets import Bucket, add_caps, choose
from jaxtts_data.plan.templates import SEGMENTS
from jaxtts_data.spec import Axis, Spec
from jaxtts_data.storage.disk import StrPath, replacing

BucketEntry = int | Mapping[str, int]
_FORMAT = "jaxtts_data buckets"
_VERSION = 1


class Budget(NamedTuple):
    """How many "seconds", "tokens" or "frames" a batch holds, padding included."""

    unit: str
    amount: float

    @staticmethod
    def of(**amounts: float | None) -> "Budget | None":
        given = [Budget(unit, amount) for unit, amount in amounts.items() if amount is not None]
        if len(given) > 1:
            raise OptionError(f"Pass {given[0].option} or {given[1].option}, not both.")
        for budget in given:
            positive(budget.option, budget.amount)
        return given[0] if given else None

    @property
    def option(self) -> str:
        return f"batch_{self.unit}"

    def cost(self, spec: Spec, width: int) -> float:
        """How much of the budget a row of this width takes."""
        name, axis = next(iter(spec.axes.items()))
        if self.unit == "seconds":
            return width / _per_second(name, axis)
        if name != self.unit:
            fitting = f"batch_{name}" if name in ("tokens", "frames") else "batch_seconds"
            raise OptionError(
                f"{self.option} is for a recipe whose rows are measured in {self.unit}, and this "
                f"one's are in {name!r}. Pass {fitting} or batch_size."
            )
        return width


def _per_second(name: str, axis: Axis) -> float:
    if axis.per_second is None:
        fix = "batch_size instead, or give the recipe its frame rate"
        raise OptionError(
            f"batch_seconds needs to know how many {name} make a second, and the recipe does not "
            f"say. Pass {'batch_tokens or batch_size instead' if name == 'tokens' else fix}. A "
            "recipe of your own can say it with Axis(per_second=...)."
        )
    return axis.per_second


@dataclass(frozen=True)
class Sizing:
    batch_size: int | None
    budget: Budget | None
    batch_multiple: int
    max_shapes: int
    buckets: Sequence[BucketEntry] | None = None
    pack: int | None = None
    max_segments: int | None = None
    align: int | None = None

    def __post_init__(self) -> None:
        whole("batch_multiple", self.batch_multiple)
        whole("max_shapes", self.max_shapes)
        for name in ("batch_size", "pack", "max_segments", "align"):
            if getattr(self, name) is not None:
                whole(name, getattr(self, name))
        if self.max_segments is not None and self.pack is None:
            raise OptionError("max_segments limits the examples in a packed row. Pass pack too.")
        if self.pack is not None and self.buckets is not None:
            raise OptionError(
                "Pass pack or buckets, not both. A packed stream's buckets give its shape by "
                "themselves, so buckets=other.buckets packs as the other does."
            )
        if self.buckets is None and not self._sets_rows:
            raise OptionError(
                "Pass batch_size (rows), batch_seconds (padded seconds), or both. For rows of "
                "tokens or frames, the budget is batch_tokens or batch_frames."
            )
        if self.buckets is not None and len(self.buckets) > self.max_shapes:
            raise OptionError(
                f"buckets has {len(self.buckets)} shapes, but max_shapes is {self.max_shapes}. "
                f"Pass max_shapes={len(self.buckets)}, or fewer buckets."
            )

    @property
    def _sets_rows(self) -> bool:
        return self.batch_size is not None or self.budget is not None

    def resolve(self, spec: Spec, lengths: Mapping[str, Array], mass: Array | None) -> list[Bucket]:
        """Buckets for records of these lengths. Their `rows` count records, not examples."""
        multiples = {name: axis.multiple for name, axis in spec.axes.items()}
        if self.align:
            lengths = aligned_lengths(spec, lengths, self.align)
            multiples = dict.fromkeys(lengths, 1)
        if self.buckets is None:
            return choose(
                lengths, multiples, self.max_shapes, lambda e: self._records(spec, e), mass
            )
        main = next(iter(spec.axes))
        buckets = [
            self._given(spec, n, entry, [*spec.axes]) for n, entry in enumerate(self.buckets)
        ]
        return add_caps(sorted(buckets, key=lambda b: b.widths[main]), lengths, multiples)

    def packs(self, spec: Spec) -> bool:
        """Rows are packed on request, or if the buckets are those of a packed stream."""
        entries = (entry for entry in self.buckets or () if isinstance(entry, Mapping))
        named = SEGMENTS not in spec.axes and any(SEGMENTS in entry for entry in entries)
        return self.pack is not None or named

    def packed_limits(self, spec: Spec, packed: Sequence[str]) -> Bucket:
        """The rows of a packed batch, and those of its widths that the user has limited.

        Args:
            packed: The names of the widths on which examples go end to end.
        """
        if self.pack is not None:
            segments = {} if self.max_segments is None else {SEGMENTS: int(self.max_segments)}
            width = self.packed_width(spec, packed[0], int(self.pack))
            return Bucket(self._records(spec, width), {packed[0]: width, **segments})
        if self.buckets is None or len(self.buckets) > 1:
            raise OptionError(f"A bucket with {SEGMENTS!r} is packed, and must be the only one.")
        names = [*dict.fromkeys([*spec.axes, *packed]), SEGMENTS]
        return self._given(spec, 0, self.buckets[0], names)

    def packed_width(self, spec: Spec, name: str, needed: int) -> int:
        return packed_width(spec, name, needed, self.align) if self.align else needed

    def _records(self, spec: Spec, edge: int) -> int:
        multiple, why = self._multiple(spec)
        if (budget := self.budget) is None:
            rows = self.batch_size or 0
            if rows % multiple:
                raise OptionError(
                    f"batch_size={rows} is not a multiple of {why}. "
                    f"Use batch_size={-(-rows // multiple) * multiple}."
                )
            return int(rows) // spec.examples_per_record
        cost = budget.cost(spec, edge)
        if self.batch_size is not None and self.batch_size < multiple:
            raise OptionError(f"batch_size={self.batch_size} is less than {why}. Raise it.")
        rows = int(min(self.batch_size or math.inf, budget.amount / cost + 1e-9))
        if rows < multiple:
            what = "one row" if multiple == 1 else f"{multiple} rows ({why})"
            size = f"{cost:.1f} s" if budget.unit == "seconds" else f"{edge:,} {budget.unit}"
            shorter = f"leave out the longest records with corpus.select({_shorter(spec)})"
            fix = "lower pack" if self.pack else "narrow that bucket" if self.buckets else shorter
            raise OptionError(
                f"{budget.option}={budget.amount:g} cannot hold {what} of {size}. Raise it to "
                f"{math.ceil(cost * multiple)}, or {fix}."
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

    def _given(self, spec: Spec, number: int, entry: BucketEntry, names: list[str]) -> Bucket:
        main, where = next(iter(spec.axes)), f"buckets[{number}]"
        sizes = entry if isinstance(entry, Mapping) else {main: entry}
        if main not in sizes or sizes.keys() - {"rows", *names}:
            raise OptionError(
                f"{where} has {some_of(sizes)}, but this recipe's axes are {some_of(names)}. "
                f"A bucket needs {main!r}, and may have the other axes and 'rows'."
            )
        sizes = {name: whole(f"{where}[{name!r}]", size) for name, size in sizes.items()}
        widths = {name: sizes[name] for name in names if name in sizes}
        for name, axis in spec.axes.items():
            if axis.width is not None and widths.get(name, axis.width) != axis.width:
                raise OptionError(f"{where}: the recipe fixes {name!r} at {axis.width}.")
            is_odd = widths.get(name, 0) % axis.multiple and not self.packs(spec)
            if is_odd and not is_aligned_width(spec, name, widths[name]):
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
                    f"{where} has {rows} rows, but batch_size and "
                    f"{self.budget.option if self.budget else 'batch_seconds'} give it "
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


def _shorter(spec: Spec) -> str:
    """How to select the shorter records. Only those with audio have seconds."""
    if "audio" in spec.arrays:
        return "max_seconds=..."
    return f'corpus.lengths("{spec.arrays[0]}") <= ...' if spec.arrays else "a mask"


def needed_widths(spec: Spec, wanted: Array) -> dict[str, Array]:
    """How wide a bucket must be on each axis, for each record that a mask selects."""
    every = bool(wanted.all())
    needed = {}
    for name, axis in spec.axes.items():
        lengths = axis.lengths if axis.width is None else np.full(len(wanted), axis.width)
        needed[name] = np.asarray(lengths, np.int32)[slice(None) if every else wanted]
    return needed


def save(path: StrPath, buckets: Sequence[Mapping[str, int]]) -> None:
    lines = ",\n".join(f"    {json.dumps(bucket)}" for bucket in buckets)
    head = f'{{\n  "format": "{_FORMAT}",\n  "version": {_VERSION},\n'
    target = Path(path).expanduser()
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as temporary:
        temporary.write_text(f'{head}  "buckets": [\n{lines}\n  ]\n}}\n')


def entries(buckets: StrPath | Iterable[Any]) -> list[Any]:
    """The `buckets` argument as a list, read from its file if it names one."""
    if isinstance(buckets, Iterable) and not isinstance(buckets, str | Mapping):
        if listed := list(buckets):
            return listed
    elif isinstance(buckets, str | os.PathLike):
        return _load(Path(buckets).expanduser())
    raise OptionError(
        f"buckets must be a file's path, or a list of widths or of dicts, not {buckets!r}. "
        "To set their number, use max_shapes."
    )


def _load(path: Path) -> list[Any]:
    advice = "Write one with batches.save_buckets() or `jaxtts-data plan --save-buckets`."
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. {advice}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise InputError(f'{path} is not a bucket file: its "format" is not "{_FORMAT}". {advice}')
    if not isinstance(content.get("version"), int):
        raise InputError(f'{path} has no whole number as its "version". {advice}')
    if content["version"] != _VERSION:
        raise InputError(
            f"{path} has bucket format {content.get('version')!r}, but this release of jaxtts_data "
            f"reads format {_VERSION}. Upgrade jaxtts_data."
        )
    if not isinstance(listed := content.get("buckets"), list) or not listed:
        raise InputError(f'{path} has no list of "buckets". {advice}')
    for number, entry in enumerate(listed, 1):
        sizes = entry.values() if isinstance(entry, dict) else [entry]
        if not all(isinstance(size, int) and size > 0 for size in sizes):
            raise InputError(f"{path}, bucket {number}: sizes must be whole numbers: {entry!r}.")
    return listed
