"""How a step gets a batch: in microbatches or whole, and on which devices."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.base.wording import some_of
from jaxtts_data.batches.batches import Batches, stream_of, with_rows
from jaxtts_data.batches.hosts import HostRows, Shardings, by_rows, listed, row_shards
from jaxtts_data.batches.maker import Batch
from jaxtts_data.batches.stream import Shape


class Arrangement:
    """What `sharding=` and `microbatches=` mean, to the loader and to the compiler alike.

    Attributes:
        devices: Those of the mesh, if there is one.
        host: The rows of each batch that this process loads.
    """

    def __init__(
        self, batches: Batches, sharding: Shardings | None, microbatches: int | None
    ) -> None:
        self._batches, stream = batches, stream_of(batches)
        self._leading = () if microbatches is None else (whole("microbatches", microbatches),)
        self._share, self.devices = stream.host, set[Any]()
        self._shardings: dict[tuple[str, int], NamedSharding] = {}
        if sharding is not None:
            if stream.host != HostRows():
                raise OptionError(
                    "With sharding=, pass the whole Batches: each host takes its own rows."
                )
            self._share = HostRows.like(sharding)
            self.devices = {device for each in listed(sharding) for device in each.device_set}
            self._shardings = self._by_key_and_rank(sharding)
        self._parts = self._leading[0] if self._leading else 1
        self.host = self._share.of_each(self._parts)

    def own_rows(self) -> Batches:
        """The batches that this process loads. It raises unless every bucket can be split."""
        stages = stream_of(self._batches).stages
        shards = f" on {self._share.count} shards" * (self._share.count > 1)
        how = f", into {self._parts} microbatches{shards}" * (self._parts > 1)
        self.host.checked([size["rows"] for s in stages for size in s.plan.sizes()], how)
        for bucket, shape in stream_of(self._batches).shapes():
            self.abstract(shape, bucket["rows"])
        return with_rows(self._batches, self.host)

    def abstract(self, shape: Shape, rows: int) -> Shape:
        """What the step gets for one of `Batches.shapes`, if the whole batch has so many rows."""
        rows //= self._parts
        if not self.devices:
            rows = len(self._share.rows(rows))
        batch = {}
        for key, leaf in shape.items():
            sizes = (*self._leading, rows, *leaf.shape[1:])
            sharding = self._shardings.get((key, leaf.ndim))
            if sharding is not None:
                _check_divides(key, sizes, sharding)
            batch[key] = jax.ShapeDtypeStruct(sizes, leaf.dtype, sharding=sharding)
        return batch

    def split(self, batch: Batch) -> Batch:
        """A batch of `own_rows`, with a first axis of microbatches if there are any."""
        if not self._leading:
            return batch
        rows = len(batch["record_id"]) // self._parts
        return {key: a.reshape(self._parts, rows, *a.shape[1:]) for key, a in batch.items()}

    def place(self, batch: Batch) -> dict[str, jax.Array]:
        """Global arrays from what `split` gave. Each device is sent its own part alone."""
        # JAX's guard takes these for implicit transfers, but `sharding=` asked for them.
        with jax.transfer_guard_host_to_device("allow"):
            return {key: self._place(key, leaf) for key, leaf in batch.items()}

    def _place(self, key: str, leaf: np.ndarray) -> jax.Array:
        # The rows are cut into equal blocks, and `leaf` holds this host's in order.
        axis, blocks = len(self._leading), self._share.blocks
        size = leaf.shape[axis] // len(blocks)
        shape = (*self._leading, size * self._share.count, *leaf.shape[axis + 1 :])

        def part(index: tuple[slice, ...] | None) -> np.ndarray:
            assert index is not None
            rows = range(shape[axis])[index[axis]]
            start = blocks.index(rows.start // size) * size
            return leaf[(*index[:axis], slice(start, start + len(rows)), *index[axis + 1 :])]

        return jax.make_array_from_callback(shape, self._shardings[key, leaf.ndim - axis], part)

    def in_words(self) -> str:
        """What all hosts must agree on."""
        return f"{self._leading} {sorted((k, str(s.spec)) for k, s in self._shardings.items())}"

    def _by_key_and_rank(self, sharding: Shardings) -> dict[tuple[str, int], NamedSharding]:
        """Stages may differ in their keys, and in the rank of one."""
        sequence_axes = {
            (key, 1 + len(row)): stage.maker.sequence_axes.get(key)
            for stage in stream_of(self._batches).stages
            for key, (row, _) in stage.maker.leaves(0).items()
        }
        by_key = sharding if isinstance(sharding, Mapping) else {}
        keys = dict.fromkeys(key for key, _ in sequence_axes)
        if unknown := [key for key in by_key if key not in keys]:
            raise OptionError(
                f"sharding has the key {unknown[0]!r}, but the batches have {some_of(keys, 30)}."
            )
        finest = max(listed(sharding), key=row_shards)
        rows, sequence, *more = (*(by_rows(finest) if by_key else finest).spec, None, None)
        if any(more) or (sequence and not any(sequence_axes.values())):
            raise OptionError(
                "One sharding can split the rows and, if lengths vary, the sequence axis. For "
                f'{finest.spec}, give shardings by key, as in {{"{next(iter(keys))}": sharding}}.'
            )
        if self._leading and sequence and not rows:
            raise OptionError(
                f"sharding is that of one microbatch, so {finest.spec} would not split the rows. "
                "Leave the first None out. To split the sequence alone, give the rows a mesh axis "
                "of size 1."
            )
        made = {}
        for (key, rank), axis in sequence_axes.items():
            own = by_key.get(key, finest)
            if key in by_key:
                spec = tuple(own.spec)
            else:
                spec = (rows, *[None] * (axis - 1), sequence) if sequence and axis else (rows,)
            if any(spec[rank:]):
                raise OptionError(f"{key!r} has {rank} axes, which is too few for {own.spec}.")
            spec = (*[None] * len(self._leading), *spec[:rank])
            made[key, rank] = own.update(
                spec=PartitionSpec(*spec) if any(spec) else PartitionSpec()
            )
        return made


def _check_divides(key: str, sizes: tuple[int, ...], sharding: NamedSharding) -> None:
    for axis, names in enumerate(sharding.spec):
        ways = row_shards(sharding.update(spec=PartitionSpec(names)))
        if sizes[axis] % ways:
            raise OptionError(
                f"{key!r} has the shape {sizes}, whose axis {axis} cannot be split {ways} ways. If "
                f"that is its sequence axis, pass align={ways}, or a multiple of it, to Batches."
            )
