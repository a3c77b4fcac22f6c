"""The ids of a codec language model: the user's where they are given, and else the next free."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.text import hugging_face

_INT32 = np.iinfo(np.int32).max


def as_ids(name: str, value: object, least: int = 0) -> tuple[int, ...]:
    """An option that is one number or several, as a tuple."""
    several = isinstance(value, Sequence | np.ndarray) and not isinstance(value, str)
    values: Any = value if several else [value]
    ids = tuple(whole(name, item, least) for item in values)
    if max(ids, default=0) > _INT32:
        raise OptionError(f"{name} has {max(ids)}, which 32 bits cannot hold.")
    return ids


def size_of(tokenizer: Any) -> int | None:
    """How many ids a tokenizer has, those that were added to it included, if it says."""
    if hugging_face.is_pipeline(tokenizer) and hasattr(tokenizer, "compile"):
        tokenizer = tokenizer.compile()  # From 1.0, `tokenizers` shows its vocabulary only then.
    if hasattr(tokenizer, "get_vocab"):  # The `vocab_size` of transformers leaves out added ids.
        return int(max(tokenizer.get_vocab().values())) + 1
    size = getattr(tokenizer, "vocab_size", None)
    size = size() if callable(size) else size
    return None if size is None else int(size)


@dataclass(frozen=True)
class FreeIds:
    """The ids after the text's, from `first` on. That is None if the text's size is not known."""

    first: int | None

    def unless(self, name: str, given: int | Sequence[int] | None, number: int) -> Array:
        """The ids that the option `name` gives, or else the free id of that number."""
        if given is not None:
            return np.array(given, np.int32, ndmin=1)
        if self.first is None:
            raise OptionError(
                "The tokenizer does not say how many ids it has, so CodecLM cannot tell which are "
                f"free. Pass text_vocab_size, or give {name}."
            )
        return np.array([self.first + number], np.int32)
