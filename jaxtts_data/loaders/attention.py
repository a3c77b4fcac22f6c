"""Keeping the examples of a packed row from attending to one another."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxtts_data.base.errors import OptionError


def attention_mask(segment_ids: ArrayLike, key_segment_ids: ArrayLike | None = None) -> jax.Array:
    """The `mask` for `jax.nn.dot_product_attention`: True where two positions share an example.

    Its shape is `(rows, 1, width, key width)`. For a language model, also pass `is_causal=True` to
    the attention. Padding attends to padding, and no example does.

    Args:
        segment_ids: A packed batch's `<key>_segment_ids`, of shape `(rows, width)`.
        key_segment_ids: For cross-attention, those of the field that is attended to. If an
            example has nothing there, such as no description, its rows of the mask are all False,
            and JAX then attends to every key. Multiply the result by `mask.any(axis=-1)`.
    """
    queries = _array(segment_ids)
    keys = queries if key_segment_ids is None else jnp.asarray(key_segment_ids)
    sharding = jax.typeof(keys).sharding
    if any(sharding.spec[keys.ndim - 1 :]):  # One explicit mesh axis cannot split both widths.
        whole = sharding.update(spec=jax.sharding.PartitionSpec(*sharding.spec[:-1]))
        keys = jax.sharding.reshard(keys, whole)
    return queries[..., None, :, None] == keys[..., None, None, :]


def attention_offsets(
    segment_ids: ArrayLike, example_mask: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """The lengths and offsets that cuDNN's packed attention takes, as `q_seqlen` and `q_offsets`.

    They are int32, of the shapes `(rows, segments)` and `(rows, segments + 1)`. A row's examples
    come first, and then -1. An example with nothing on this axis has the length 0, so that the
    queries and keys of cross-attention still pair up.

    Args:
        segment_ids: A packed batch's `<key>_segment_ids`.
        example_mask: That of the same batch.
    """
    ids, real = _array(segment_ids), _array(example_mask)
    if real.ndim != ids.ndim or real.shape[:-1] != ids.shape[:-1] or real.dtype != bool:
        raise OptionError(
            f"Segment ids of shape {ids.shape} do not go with {real.dtype} of shape {real.shape}. "
            'Pass batch["example_mask"] of the same packed batch.'
        )
    numbers = jnp.cumsum(jnp.ones_like(real, jnp.int32), axis=-1)
    # A damaged record leaves its segment empty, and the examples after it move up.
    places = jnp.where(real, jnp.cumsum(real, axis=-1, dtype=jnp.int32), 0)
    counts = (ids[..., None, :] == numbers[..., None]).sum(-1, jnp.int32)
    moved = jnp.where(places[..., None, :] == numbers[..., None], counts[..., None, :], 0)
    lengths, used = moved.sum(-1, jnp.int32), numbers <= places.max(-1, keepdims=True)
    starts = jnp.where(used, jnp.cumsum(lengths, axis=-1) - lengths, -1)
    offsets = jnp.concatenate([starts, jnp.full_like(starts[..., :1], -1)], axis=-1)
    return jnp.where(used, lengths, -1), offsets


def _array(array: ArrayLike) -> jax.Array:
    if isinstance(array, Mapping):
        raise OptionError('Pass one array of the batch, such as batch["tokens_segment_ids"].')
    return jnp.asarray(array)
