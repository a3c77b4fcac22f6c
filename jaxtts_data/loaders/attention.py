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
    if isinstance(segment_ids, Mapping):
        raise OptionError('Pass one array of the batch, such as batch["tokens_segment_ids"].')
    queries = jnp.asarray(segment_ids)
    keys = queries if key_segment_ids is None else jnp.asarray(key_segment_ids)
    return queries[..., None, :, None] == keys[..., None, None, :]
