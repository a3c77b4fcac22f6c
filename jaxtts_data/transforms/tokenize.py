"""Text to token ids, one record at a time. Recipes do this once, through the token cache."""

from dataclasses import dataclass
from typing import Any

import grain

from jaxtts_data.text.cache import encode
from jaxtts_data.text.protocol import Tokenizer


@dataclass(frozen=True)
class Tokenize(grain.transforms.Map):
    """Adds `tokens`, int32 of shape `(n,)`, from the record's `text` and `language`."""

    tokenizer: Tokenizer

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        return {**record, "tokens": encode(self.tokenizer, record["text"], record["language"])}
