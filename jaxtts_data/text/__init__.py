"""Tokenizers, and the token ids of a whole corpus."""

from jaxtts_data.text.characters import CharacterTokenizer
from jaxtts_data.text.dlas import DLASTokenizer
from jaxtts_data.text.f5 import F5Tokenizer
from jaxtts_data.text.tokenizer import Tokenizer, UnsupportedTextError
from jaxtts_data.text.tokens import Tokens
from jaxtts_data.text.vocabulary import Vocabulary
from jaxtts_data.text.xtts import XTTSTokenizer

__all__ = [
    "CharacterTokenizer",
    "DLASTokenizer",
    "F5Tokenizer",
    "Tokenizer",
    "Tokens",
    "UnsupportedTextError",
    "Vocabulary",
    "XTTSTokenizer",
]
