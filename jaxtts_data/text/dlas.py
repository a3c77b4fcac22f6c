"""The text front ends of DL-Art-School, the trainer behind Tortoise."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, SupportsInt

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.text import spelling
from jaxtts_data.text.spelling import ABBREVIATIONS, expand_numbers
from jaxtts_data.text.tokenizer import UnsupportedTextError
from jaxtts_data.text.vocabulary import SPACE, Vocabulary, VocabularyTokenizer

# Raise this whenever a text's ids or error change, here or in the modules that clean it: it keys
# the token cache.
_CLEANING_VERSION = 1

_START_ID = 9999
_PUNCTUATION = str.maketrans("{}[]`", "()()'", '"')
_DROPPED_WHEN_ALONE = frozenset("@#%_=$^&*+\\")
_WHITESPACE = re.compile(r"\s+")

# Characters that are not a plain letter with accents, grouped by their spelling.
_SPELLINGS = {
    "": "\u00ad\u200c\u200d\u200e\u200f\u2060\ufeff",
    " ": "\u200b\u2028\u2029",
    "'": "‘’‛′´ʹʼ",
    '"': "“”‟¨ʺ",
    "`": "ʻʽ",
    "''": "″",
    ",": "‚¸",
    ",,": "„",
    "-": "‐‑‒–−¯",
    "--": "—―",
    "!": "¡",
    "?": "¿",
    "<": "‹",
    ">": "›",
    "<<": "«",
    ">>": "»",
    "*": "·•",
    "/": "÷⁄",
    "+-": "±",
    "x": "×",
    " 1/4": "¼",
    " 1/2": "½",
    " 3/4": "¾",
    "(c)": "©",
    "(r)": "®",
    "(tm)": "™",
    "deg": "°",
    "c/": "¢",
    "ps": "£",
    "y=": "¥",
    "eur": "€",
    "ae": "Ææ",
    "d": "ÐðĐđ",
    "h": "Ħħ",
    "i": "ı",
    "l": "ŁłĿŀ",
    "ng": "Ŋŋ",
    "o": "Øø",
    "oe": "Œœ",
    "ss": "ßẞ§",
    "th": "Þþ",
    "u": "µ",
}
# Blocks in which dropping the accents from the compatibility decomposition gives the spelling.
_DECOMPOSABLE = (
    range(0x00A0, 0x0250),  # Latin-1 and Latin Extended A and B
    range(0x0300, 0x0363),  # combining accents
    range(0x1E00, 0x1F00),  # Latin Extended Additional
    range(0x2000, 0x2017),  # spaces
    range(0x2024, 0x2030),  # ellipses
    range(0xFB00, 0xFB07),  # ligatures
)


@dataclass(frozen=True, init=False)
class DLASTokenizer(VocabularyTokenizer):
    """Gives the ids of DL-Art-School's tokenizer, or raises `UnsupportedTextError`.

    Args:
        path: The `tokenizer_vocab` JSON file. It is read once, and held by content.
        form: "ported" only strips and lower-cases, as the first `GrandConjoinedDataset` did.
            "later" also transliterates to ASCII, spells out English numbers and abbreviations,
            and encodes spaces as `[SPACE]`. "auto" is "later" if the vocabulary has `[SPACE]`.
    """

    form: Literal["ported", "later"]

    def __init__(
        self, path: str | os.PathLike[str], *, form: Literal["auto", "ported", "later"] = "auto"
    ) -> None:
        if form not in ("auto", "ported", "later"):
            raise OptionError(f'form must be "auto", "ported" or "later", not {form!r}.')
        vocabulary = Vocabulary.load(path)
        if form == "auto":
            form = "later" if vocabulary.has(SPACE) else "ported"
        elif form == "later" and not vocabulary.has(SPACE):
            raise InputError(
                f'{path} has no {SPACE} token, which form="later" puts between words. '
                'Use form="ported", or the vocabulary of a later checkpoint.'
            )
        super().__init__(vocabulary)
        object.__setattr__(self, "form", form)

    @property
    def reserved_ids(self) -> frozenset[int]:
        """`[STOP]`, which is also padding, `[UNK]`, and the ported model's start token."""
        return frozenset({0, 1, _START_ID} if self.form == "ported" else {0, 1})

    @property
    def fingerprint(self) -> str:
        rules = f"{self.form}-{_CLEANING_VERSION}-{spelling.version()}"
        return f"dlas-{rules}-{self._vocabulary.digest}"

    def clean(self, text: str, language: str = "", /) -> str:
        """Returns the text as the vocabulary sees it. The language has no effect."""
        if self.form == "ported":
            return text.strip().lower()
        text = expand_numbers(_to_lower_ascii(text))
        text = spelling.expand_abbreviations(text, ABBREVIATIONS)
        text = _WHITESPACE.sub(" ", text).translate(_PUNCTUATION)
        return "" if text in _DROPPED_WHEN_ALONE else text

    def encode(self, text: str, language: str = "", /) -> list[int]:
        """Returns the text's ids, with 1 for an unknown character. The language has no effect."""
        text = self.clean(text)
        return self._vocabulary.encode(text.replace(" ", SPACE) if self.form == "later" else text)

    def decode(self, ids: Iterable[SupportsInt]) -> str:
        """Returns the cleaned text. Padding is dropped and `[UNK]` is shown.

        The ported form does not encode spaces, so one is put between all words and punctuation.
        """
        return self._vocabulary.decode(ids, separator=" " if self.form == "ported" else "")

    def __repr__(self) -> str:
        return f"DLASTokenizer({self._vocabulary!r}, form={self.form!r})"


def _to_lower_ascii(text: str) -> str:
    """Spells Latin text as Unidecode does, which DL-Art-School uses but is under the GPL.

    This covers what English transcripts need, and refuses the rest. Which whitespace stands for a
    wide space is not specified.
    """
    if not text.isascii():
        text = text.translate(_table())
    if not text.isascii():
        raise UnsupportedTextError(
            "The text has a character that DLASTokenizer cannot transliterate: it covers Latin "
            "letters and common punctuation. Pass the transcripts through unidecode first."
        )
    return text.lower()


@functools.cache
def _table() -> dict[int, str]:
    table = {}
    for block in _DECOMPOSABLE:
        for code in block:
            parts = unicodedata.normalize("NFKD", chr(code))
            plain = "".join(part for part in parts if not "\u0300" <= part <= "\u036f")
            if plain.isascii():
                table[code] = plain
    return table | {ord(c): spelling for spelling, group in _SPELLINGS.items() for c in group}
