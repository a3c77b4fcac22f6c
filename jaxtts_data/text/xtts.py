"""The text front end of Coqui's XTTS."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar, SupportsInt

from jaxtts_data.errors import InputError
from jaxtts_data.text import english
from jaxtts_data.text.protocol import UnsupportedTextError
from jaxtts_data.text.vocabulary import SPACE, Vocabulary

# Raise this whenever a text's ids or error change, here or in english.py: it keys the token cache.
_CLEANING_VERSION = 1

_SYMBOLS = {
    "&": "and",
    "@": "at",
    "%": "percent",
    "#": "hash",
    "$": "dollar",
    "£": "pound",
    "°": "degree",
}
_SYMBOL = re.compile(f"[{''.join(_SYMBOLS)}]")
_DIGIT_OR_SYMBOL = re.compile(rf"[\d{''.join(_SYMBOLS)}]")

# What Coqui would expand in each language besides English. Text without these is only lower-cased.
_ABBREVIATIONS = {
    language: re.compile(rf"\b{pattern}", re.IGNORECASE)
    for language, pattern in {
        "ar": r"(?!)",
        "cs": r"(dr|ing|p)\.",
        "de": r"(co|dr|fr|jr|st)\.",
        "es": r"(co|dra?|jr|ltd|sra?|st)\.",
        "fr": r"(co|dr|jr|ltd|mme|mr|st)\.",
        "hu": r"(b|dr|nőv)\.",
        "it": r"(co|dr|jr|ltd|sig|st)\.",
        "nl": r"(dhr|dr|jhr|mevr)\.",
        "pl": r"(dr|jr|m|p|sw)\.",
        "pt": r"(co|dra?|jr|ltd|sra?|st)\.",
        "ru": r"(г-жа|г-н|д-р)\b",
        "tr": r"(b|byk|dr)\.",
    }.items()
}
_LANGUAGES = sorted({"en", "hi", *_ABBREVIATIONS})
_ROMANISED = ("ja", "ko", "zh")
_USE_COQUI = "pass Coqui's VoiceBpeTokenizer as the tokenizer"


@dataclass(frozen=True, init=False)
class XTTSTokenizer:
    """Gives the ids of Coqui's `VoiceBpeTokenizer`, or raises `UnsupportedTextError`.

    English and Hindi are covered in full. Text in ar, cs, de, es, fr, hu, it, nl, pl, pt, ru or tr
    must have its numbers, symbols and abbreviations written out. Chinese, Japanese and Korean are
    not covered.

    Args:
        path: The checkpoint's `vocab.json`. It is read once, and held by content.
    """

    _vocabulary: Vocabulary
    _languages: frozenset[str] = field(compare=False)

    reserved_ids: ClassVar[frozenset[int]] = frozenset({0, 1})
    """`[STOP]`, which is also padding, and `[UNK]`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        vocabulary = Vocabulary.load(path)
        languages = frozenset(code for code in _LANGUAGES if vocabulary.has(f"[{code}]"))
        if not languages or not vocabulary.has(SPACE):
            raise InputError(
                f"{path} is not an XTTS vocabulary: it needs {SPACE} and a language tag such as "
                "[en] among its added tokens. Pass the vocab.json of an XTTS checkpoint, or use "
                "DLASTokenizer for a DL-Art-School or Tortoise file."
            )
        object.__setattr__(self, "_vocabulary", vocabulary)
        object.__setattr__(self, "_languages", languages)

    @property
    def vocab_size(self) -> int:
        """The largest id plus one: the rows that an embedding needs."""
        return self._vocabulary.size

    @property
    def fingerprint(self) -> str:
        return f"xtts-{_CLEANING_VERSION}-{english.spelling_version()}-{self._vocabulary.digest}"

    def clean(self, text: str, language: str, /) -> str:
        """Returns the text as the vocabulary sees it: lower case, with numbers in words."""
        return _clean(text, _base_language(language))

    def encode(self, text: str, language: str, /) -> list[int]:
        """Returns the language's tag and then the text's ids. A region ("pt-br") is ignored."""
        language = _base_language(language)
        if language not in self._languages:
            raise UnsupportedTextError(
                f"The vocabulary has no [{language}] tag. Use the vocab.json of a checkpoint that "
                "knows this language, or leave it out with corpus.select."
            )
        return self._vocabulary.encode(f"[{language}]{_clean(text, language)}".replace(" ", SPACE))

    def decode(self, ids: Iterable[SupportsInt]) -> str:
        """Returns the tag and the cleaned text. Padding is dropped and `[UNK]` is shown."""
        return self._vocabulary.decode(ids)

    def __repr__(self) -> str:
        return f"XTTSTokenizer({self._vocabulary!r})"


def _base_language(language: str) -> str:
    base = language.lower().replace("_", "-").partition("-")[0]
    if base in _LANGUAGES:
        return base
    if not base:
        raise UnsupportedTextError(
            "The record has no language, and XTTS starts every text with a language tag. "
            "Convert the corpus with --language, such as --language en."
        )
    if base in _ROMANISED:
        raise UnsupportedTextError(
            f"XTTSTokenizer cannot romanise language {base!r} as Coqui does. For it, {_USE_COQUI}."
        )
    raise UnsupportedTextError(
        f"XTTS has no text rules for language {base!r}. Convert with --language set to one of "
        f"{', '.join(_LANGUAGES)}, or pass a tokenizer of your own."
    )


def _clean(text: str, language: str) -> str:
    if language == "hi":  # Coqui keeps quotes, digits and the spaces at the ends.
        return re.sub(r"\s+", " ", text.lower())
    if language == "tr":
        text = text.replace("İ", "i")
    text = text.replace('"', "").lower()
    if language == "en":
        text = english.expand_abbreviations(english.expand_numbers_xtts(text))
        text = _SYMBOL.sub(lambda match: f" {_SYMBOLS[match[0]]} ", text)
    elif _DIGIT_OR_SYMBOL.search(text):
        raise UnsupportedTextError(
            f"Text in language {language!r} has a digit or one of {' '.join(_SYMBOLS)}, which "
            f"XTTSTokenizer spells out only in English. Write them in words, or {_USE_COQUI}."
        )
    elif abbreviation := _ABBREVIATIONS[language].search(text):
        raise UnsupportedTextError(
            f"Text in language {language!r} has the abbreviation {abbreviation[0]!r}, and "
            f"XTTSTokenizer expands only English ones. Write it out, or {_USE_COQUI}."
        )
    return " ".join(text.split())
