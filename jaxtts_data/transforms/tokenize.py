"""Text to token ids, one record at a time. Recipes do this once, through the token cache."""

import functools
from dataclasses import dataclass
from typing import Any

import grain

from jaxtts_data.text.adapter import Adapter
from jaxtts_data.text.protocol import AnyTokenizer


@dataclass(frozen=True)
class Tokenize(grain.transforms.Map):
    """Adds `tokens`, int32 of shape `(n,)`, from the record's `text` and `language`."""

    tokenizer: AnyTokenizer

    def __post_init__(self) -> None:
        _ = self._adapter  # A tokenizer that cannot be used is refused here, not in a worker.

    @functools.cached_property
    def _adapter(self) -> Adapter:
        return Adapter(self.tokenizer)

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        return {**record, "tokens": self._adapter.encode(record["text"], record["language"])}
