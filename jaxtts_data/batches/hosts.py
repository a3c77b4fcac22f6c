"""Which rows of each batch one host loads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax

from jaxtts_data.base.errors import OptionError


@dataclass(frozen=True)
class HostRows:
    """Some of the `count` equal blocks into which every batch is cut."""

    count: int = 1
    blocks: tuple[int, ...] = (0,)

    @staticmethod
    def like(sharding: jax.sharding.NamedSharding) -> "HostRows":
        """The blocks on this process's devices. With a model axis, hosts can share blocks."""
        flat = by_rows(sharding)
        rows = flat.mesh.size
        (size,) = flat.shard_shape((rows,))
        slices = flat.addressable_devices_indices_map((rows,)).values()
        blocks = {(index[0].start or 0) // size for index in slices if index}
        return HostRows(rows // size, tuple(sorted(blocks)))

    def then(self, other: "HostRows") -> "HostRows":
        """`other`'s part of these rows."""
        if len(self.blocks) > 1:
            raise OptionError("These batches are already sharded over several devices.")
        start = self.blocks[0] * other.count
        return HostRows(self.count * other.count, tuple(start + block for block in other.blocks))

    def rows(self, total: int) -> list[int]:
        size = total // self.count
        return [row for block in self.blocks for row in range(block * size, (block + 1) * size)]

    def checked(self, totals: Sequence[int]) -> "HostRows":
        """Itself, if batches with these numbers of rows can all be cut so."""
        if uneven := [total for total in totals if total % self.count]:
            size = math.ceil(uneven[0] / self.count) * self.count
            example = f", such as batch_size={size}" if len(set(totals)) == 1 else ""
            raise OptionError(
                f"A batch of {uneven[0]} rows cannot be split {self.count} ways. Pass "
                f"batch_multiple={self.count} to Batches, with sizes that allow it{example}."
            )
        return self


def by_rows(sharding: jax.sharding.NamedSharding) -> jax.sharding.NamedSharding:
    """The sharding in a form that suits leaves of any rank."""
    if not isinstance(sharding, jax.sharding.NamedSharding) or any(sharding.spec[1:]):
        raise OptionError(
            "sharding must be a NamedSharding that splits the batch axis alone, such as "
            f'NamedSharding(mesh, PartitionSpec("data")), not {sharding!r}.'
        )
    rows = jax.sharding.PartitionSpec(*sharding.spec[:1])
    return jax.sharding.NamedSharding(sharding.mesh, rows, memory_kind=sharding.memory_kind)
