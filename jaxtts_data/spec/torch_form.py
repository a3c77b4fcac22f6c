"""What a recipe's PyTorch trainer expects of a batch. Nothing here needs torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxtts_data.base.audio import Array
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.plan.schedule import FILLER


@dataclass(frozen=True, kw_only=True)
class TorchForm:
    """How `jd.torch.loader` hands over a recipe's batches. `recipe.torch_form(corpus)` returns it.

    The functions get and return NumPy arrays, which the loader then turns into tensors.

    Attributes:
        keep_int32: Keys that stay int32. Others of int32, uint16 and uint32 become int64.
        strings: Lists of strings to add, with one for each row. `{"names": "id"}` adds the key
            "names", which holds the records' ids. A filler row's string is empty. A packed row
            gets a list, with a string for each of its examples.
        extras: Given the trimmed batch, more entries for it: arrays, plain values or lists of them.
        least_widths: Given each trimmed field's longest row, the widths that some must keep.
        as_tuple: The keys to yield as a tuple, in place of the dict. A static or packed batch stays
            a dict, which has room for `example_mask`.
        key_set_to_none: Given the loader's `set_to_none`, the key whose value is None, if any.
        test_samples: What `loader.dataset.load_test_samples(count)` gives, as arrays.
    """

    keep_int32: Sequence[str] = ()
    strings: Mapping[str, str] = field(default_factory=dict)
    extras: Callable[[Mapping[str, Array]], Mapping[str, Any]] | None = None
    least_widths: Callable[[Mapping[str, int]], Mapping[str, int]] | None = None
    as_tuple: Sequence[str] = ()
    key_set_to_none: Callable[[str | None], str | None] | None = None
    test_samples: Callable[[int], Sequence[Sequence[Array]]] | None = None


def strings_at(corpus: Corpus, column: str, positions: Array) -> list[Any]:
    """A column's values for some records, from the index. A filler row gets an empty string."""
    if positions.ndim > 1:
        return [strings_at(corpus, column, row[row != FILLER]) for row in positions]
    return ["" if at == FILLER else corpus.view.cell(column, at) for at in positions.tolist()]
