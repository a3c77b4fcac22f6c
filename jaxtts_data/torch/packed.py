"""Packed rows as `transformers` takes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxtts_data.spec.contract import Spec
from jaxtts_data.stream.filling import Batch
from jaxtts_data.stream.packed_axes import packed_fields


def without_empty_rows(parts: Sequence[Batch]) -> Batch:
    """The parts' rows that hold an example, or else one that does not: DDP hangs without it."""
    batch = parts[0]
    if len(parts) > 1:
        batch = {key: np.concatenate([part[key] for part in parts]) for key in batch}
    if (real := batch["example_mask"].any(axis=1)).all():
        return batch
    return {key: array[real if real.any() else slice(1)] for key, array in batch.items()}


def boundaries(spec: Spec, batch: Batch) -> dict[str, Any]:
    """Where the examples start, in the first field on the main axis.

    The cumulative lengths run through all the rows, end to end, as Flash Attention's do. Each place
    of padding is a sequence of its own, which is also how `transformers` reads the positions.
    """
    main, packed = next(iter(spec.axes)), packed_fields(spec)
    key = next((key for key, axis in packed.items() if axis == main), next(iter(packed)))
    positions = batch[f"{key}_positions"]
    starts = np.append(np.flatnonzero(positions.ravel() == 0), positions.size).astype(np.int32)
    longest = int(np.diff(starts).max())
    return {
        "position_ids": positions.astype(np.int64),
        "cu_seq_lens_q": starts,
        "cu_seq_lens_k": starts,
        "max_length_q": longest,
        "max_length_k": longest,
    }
