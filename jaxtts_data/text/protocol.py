"""What a recipe needs from a tokenizer."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

from jaxtts_data.base.errors import InputError


@runtime_checkable
class Tokenizer(Protocol):
    """Any object with an `encode` method. Coqui's `VoiceBpeTokenizer` is one.

    Recipes also take an `encode(text)` without the language, and the tokenizers of Hugging Face's
    `transformers` and `tokenizers` as they are.

    Two attributes are optional:

    - `fingerprint: str`. Tokens are cached on disk only if it is there. It must change whenever
      the ids could: with the vocabulary's content, the options and the cleaning rules. It must
      not depend on a path.
    - `reserved_ids: frozenset[int]`. A record whose tokens hold one of these is excluded.
    """

    def encode(self, text: str, language: str, /) -> Sequence[int]:
        """Returns the ids of `text`, or raises `UnsupportedTextError`.

        Both arguments are passed by position. `language` is the record's code, such as "en" or
        "pt-br", and is "" if the corpus has none.
        """
        ...


# What recipes take. Other libraries' classes have no type in common.
AnyTokenizer: TypeAlias = Tokenizer | Any


class UnsupportedTextError(InputError):
    """A tokenizer cannot encode this text faithfully.

    The record is excluded and counted under the message. So the message says why and what to do,
    and does not quote the text: records with the same trouble then share one line of the report.
    """
