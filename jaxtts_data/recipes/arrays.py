"""Stored arrays: what the index tells a recipe of them, and their dtypes in a batch."""

import shlex
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow.compute as pc

from jaxtts_data.base.audio import PCM_SCALE, Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import some_of
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.provenance import frame_rate
from jaxtts_data.spec import Rule
from jaxtts_data.spec.padding import Size


class ArrayInfo:
    """What the index says of one of a corpus's arrays. No record is read.

    Args:
        fix: What to do if the corpus lacks the array, for the error. The corpus's path takes the
            place of the word CORPUS.

    Attributes:
        dtype: As it is stored.
        batch_dtype: As an ordinary batch holds it: "int32", "float32" or "bool".
        frame_rates: The frames a second at which `compute` made it. Joined corpora can have
            several. None stands for a rate that was not recorded.
    """

    def __init__(self, corpus: Corpus, name: str, fix: str = "") -> None:
        if name not in corpus.arrays:
            path = shlex.quote(str(view_of(corpus).parts[0].folder.location))
            lack = f"The corpus has no array {name!r}. It has {some_of(corpus.arrays)}."
            raise OptionError(f"{lack} {fix.replace('CORPUS', path)}".rstrip())
        self._corpus, self._name, self._made = corpus, name, view_of(corpus).how_made(name)
        self.dtype = corpus.arrays[name]
        self.batch_dtype = _wide_dtype(self.dtype)
        self.frame_rates = [*dict.fromkeys(frame_rate(name, how) for how in self._made)]

    def varying_axes(self) -> list[int]:
        """The axes along which its size differs between records of the whole corpus."""
        whole, name = self._corpus.whole, self._name
        has, ranks = view_of(whole).has(name), _ranks(whole, name)
        rank = _usual(ranks[has])
        usual = has & (ranks == rank)
        return [axis for axis in range(rank) if np.ptp(whole.lengths(name, axis=axis)[usual])]

    def padded_shape(
        self, axis: int | None, width: Size, rank: int | None = None
    ) -> tuple[tuple[Size, ...], Rule]:
        """A `Field`'s shape, with `width` at `axis`, and the records whose array does not have it.

        The other sizes, and by default the rank, are the most common ones of the whole corpus, so
        that its views agree.
        """
        corpus, whole, name = self._corpus, self._corpus.whole, self._name
        has = view_of(whole).has(name)
        rank = _usual(_ranks(whole, name)[has]) if rank is None else rank
        if axis is not None and not -rank <= axis < rank:
            raise OptionError(f"The array {name!r} has {rank} axes, so it has no axis {axis}.")
        shape: list[Size] = []
        odd = _ranks(corpus, name) != rank
        for place in range(rank):
            if axis is not None and place == axis % rank:
                shape.append(width)
            else:
                shape.append(size := _usual(whole.lengths(name, axis=place)[has]))
                odd |= corpus.lengths(name, axis=place) != size
        sizes = ", ".join(str(size) if isinstance(size, int) else "n" for size in shape)
        return tuple(shape), Rule(f"{name}_shape", odd, f"whose {name!r} is not of shape ({sizes})")


def pcm_dtype(corpus: Corpus, sample_rate: int) -> str | None:
    """A `Field.compact_dtype` for audio: "int16" if every record has that, at this rate."""
    at_rate = corpus.sample_rates == {sample_rate}
    return "int16" if corpus.arrays.get("audio") == np.int16 and at_rate else None


def widened(
    batch: Mapping[str, Any], *, audio: Collection[str] = (), arrays: Collection[str] = ()
) -> dict[str, jax.Array]:
    """A compact batch as JAX arrays, with the dtypes of an ordinary one. `expand` starts with it.

    Args:
        audio: Keys whose int16 samples are scaled to float32. The batch need not have them.
        arrays: Keys that get their `ArrayInfo.batch_dtype`.
    """
    full = {key: jnp.asarray(leaf) for key, leaf in batch.items()}
    for key in audio:
        if key in full and full[key].dtype == np.int16:
            full[key] = full[key].astype(np.float32) * PCM_SCALE
    return full | {key: full[key].astype(_wide_dtype(full[key].dtype)) for key in arrays}


def _wide_dtype(stored: np.dtype[Any]) -> str:
    return {"b": "bool", "f": "float32"}.get(stored.kind, "int32")


def _ranks(corpus: Corpus, name: str) -> Array:
    return np.asarray(pc.list_value_length(corpus.column(f"{name}.shape")).fill_null(0))


def _usual(values: Array) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])
