"""Which rows of each batch one host loads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax
from jax.sharding import NamedSharding

from jaxtts_data.base.errors import OptionError

Shardings = NamedSharding | Mapping[str, NamedSharding]
"""One for all of a batch's arrays, or one for each of some keys."""


@dataclass(frozen=True)
class HostRows:
    """Some of the `count` equal blocks into which every batch is cut."""

    count: int = 1
    blocks: tuple[int, ...] = (0,)

    @staticmethod
    def like(sharding: Shardings) -> "HostRows":
        """The blocks on this process's devices. With a model axis, hosts can share blocks."""
        splits = [by_rows(each) for each in listed(sharding)]
        count = math.lcm(*map(row_shards, splits))
        held = (
            i for each in splits for i in each.addressable_devices_indices_map((count,)).values()
        )
        blocks = {block for index in held if index for block in range(count)[index[0]]}
        return HostRows(count, tuple(sorted(blocks)))

    def then(self, other: "HostRows") -> "HostRows":
        """`other`'s part of these rows."""
        if len(self.blocks) > 1:
            raise OptionError("These batches are already sharded over several devices.")
        start = self.blocks[0] * other.count
        return HostRows(self.count * other.count, tuple(start + block for block in other.blocks))

    def of_each(self, parts: int) -> "HostRows":
        """The same blocks of each of a batch's equal parts."""
        blocks = (part * self.count + block for part in range(parts) for block in self.blocks)
        return HostRows(parts * self.count, tuple(blocks))

    def rows(self, total: int) -> list[int]:
        size = total // self.count
        return [row for block in self.blocks for row in range(block * size, (block + 1) * size)]

    def checked(self, totals: Sequence[int], how: str = "") -> "HostRows":
        """Itself, if batches with these numbers of rows can all be cut so."""
        if uneven := [total for total in totals if total % self.count]:
            size = math.ceil(uneven[0] / self.count) * self.count
            example = f", such as batch_size={size}" if len(set(totals)) == 1 else ""
            raise OptionError(
                f"A batch of {uneven[0]} rows cannot be split {self.count} ways{how}. Pass "
                f"batch_multiple={self.count} to Batches, with sizes that allow it{example}."
            )
        return self


def listed(sharding: Shardings) -> list[NamedSharding]:
    shardings = list(sharding.values()) if isinstance(sharding, Mapping) else [sharding]
    if not shardings or not all(isinstance(each, NamedSharding) for each in shardings):
        raise OptionError(
            'sharding must be such as NamedSharding(mesh, PartitionSpec("data")), or a dict of '
            f"those by the batch's keys, not {sharding!r}."
        )
    if not all(each.addressable_devices for each in shardings):
        raise OptionError(
            f"The mesh has none of the devices of host {jax.process_index()}. Load only on the "
            "hosts that are in it."
        )
    return shardings


def by_rows(sharding: NamedSharding) -> NamedSharding:
    """Its split of the first axis alone, which suits arrays of any rank."""
    return sharding.update(spec=jax.sharding.PartitionSpec(*sharding.spec[:1]))


def row_shards(sharding: NamedSharding) -> int:
    rows = sharding.mesh.size
    return int(rows // by_rows(sharding).shard_shape((rows,))[0])
