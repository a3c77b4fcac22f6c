"""What the index tells a recipe about a stored array."""

import shlex
from typing import Any

import numpy as np
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import log, some_of
from jaxtts_data.corpus.corpus import Corpus, corpus_of
from jaxtts_data.spec import Rule, Size


def require(corpus: Corpus, names: tuple[str, ...], recipe: str, source_format: str) -> None:
    if missing := [name for name in names if name not in corpus.arrays]:
        path = str(corpus.view.parts[0].folder.location)
        command = shlex.join(["jaxtts-data", "compute", path, "--for", recipe.lower()])
        computing = f"\nOr compute them from its audio: {command}" * ("audio" in corpus.arrays)
        raise OptionError(
            f"{recipe} needs the arrays {some_of(missing)}, but the corpus has only "
            f"{some_of(corpus.arrays)}. Convert its source with --format {source_format}."
            f"{computing}"
        )


def warn_of_mixed_models(corpus: Corpus, name: str) -> None:
    """Two models' codes or vectors do not mix. It is no error, as one model can have two names."""
    made = corpus.view.how_made(name)
    if len(models := sorted({how["model"] for how in made if how.get("model")})) > 1:
        log.warning(
            f"The joined corpora have {name!r} from different models: {some_of(models)}. Unless "
            "those have the same weights, compute it with one of them, and --overwrite."
        )


def statistic(corpus: Corpus, name: str, which: str) -> Array:
    """A one-dimensional array's "sum" or "nonzero" count, or 0 where it has none."""
    if f"{name}.{which}" not in corpus.columns:
        return np.zeros(len(corpus))
    return np.asarray(corpus.column(f"{name}.{which}").fill_null(0))


def varying_axis(corpus: Corpus, name: str) -> int | None:
    """The one axis along which an array's size differs between records, if any does."""
    whole = corpus_of(corpus.view.whole())
    rank = _usual(_ranks(whole, name)[whole.view.has(name)])
    usual = whole.view.has(name) & (_ranks(whole, name) == rank)
    axes = [axis for axis in range(rank) if np.ptp(whole.lengths(name, axis=axis)[usual])]
    if len(axes) > 1:
        raise OptionError(
            f"The array {name!r} varies along the axes {axes}, and one alone can be padded. "
            f"Choose it, as in arrays={{{name!r}: -1}}: records that differ elsewhere are left out."
        )
    return axes[0] if axes else None


def padded_shape(
    corpus: Corpus, name: str, axis: int | None, width: Size, rank: int | None = None
) -> tuple[tuple[Size, ...], Rule]:
    """A `Field`'s shape, with `width` at `axis`, and the records whose array does not have it.

    The other sizes are the most common ones of the whole corpus, so that its views agree.
    """
    whole = corpus_of(corpus.view.whole())
    has = whole.view.has(name)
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


def _ranks(corpus: Corpus, name: str) -> Array:
    return np.asarray(pc.list_value_length(corpus.column(f"{name}.shape")).fill_null(0))


def _usual(values: Array) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def wide_dtype(stored: np.dtype[Any]) -> str:
    """The dtype that an array has in an ordinary batch."""
    return {"b": "bool", "f": "float32"}.get(stored.kind, "int32")
