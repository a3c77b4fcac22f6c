"""What recipes share to make compact batches, and to expand them on the device."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtts_data.base.audio import PCM_SCALE
from jaxtts_data.corpus.corpus import Corpus

Arrays = Mapping[str, Any]


def pcm_dtype(corpus: Corpus, sample_rate: int) -> str | None:
    """A `Field.compact_dtype` for audio: int16 if every record has it, at this rate."""
    at_rate = corpus.view.sample_rates == {sample_rate}
    return "int16" if corpus.arrays.get("audio") == np.int16 and at_rate else None


def with_float_audio(batch: Arrays, *keys: str) -> dict[str, jax.Array]:
    """The batch as JAX arrays, with any int16 under these keys scaled to float32."""
    arrays = {key: jnp.asarray(leaf) for key, leaf in batch.items()}
    for key in keys:
        if key in arrays and arrays[key].dtype == np.int16:
            arrays[key] = arrays[key].astype(np.float32) * PCM_SCALE
    return arrays


def slices(rows: jax.Array, starts: jax.Array, width: int) -> jax.Array:
    """`width` values of each row from its own start, with zeros past the row's end."""
    padded = jnp.pad(rows, ((0, 0), (0, width)))
    return jax.vmap(lambda row, start: jax.lax.dynamic_slice(row, (start,), (width,)))(
        padded, starts
    )


def repeated(values: jax.Array, counts: jax.Array, width: int) -> jax.Array:
    """Each row's values, each repeated by its count, and then zeros up to `width`."""
    ends, places = jnp.cumsum(counts, axis=1), jnp.arange(width)
    which = (ends[:, None, :] <= places[None, :, None]).sum(axis=2)
    return jnp.take_along_axis(values, which, axis=1, mode="fill", fill_value=0)
