"""The text front end of Coqui's XTTS."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar, SupportsInt

from jaxtts_data.base.errors import InputError
from jaxtts_data.base.options import one_of
from jaxtts_data.text import chinese, romanisers, spelling
from jaxtts_data.text.protocol import UnsupportedTextError
from jaxtts_data.text.readings import READINGS, SYMBOLS
from jaxtts_data.text.vocabulary import SPACE, Vocabulary

# Raise this whenever a text's ids change. It is part of the fingerprint that stored runs hold, so
# if only an error's wording changes, raise the version in cache.py instead. Accepting more texts
# changes which records a run has: a stored run needs an option such as `legacy_refusals` then.
_CLEANING_VERSION = 1

_TAGS = {code: f"[{code}]" for code in sorted({*READINGS, "hi", "ja"})} | {"zh": "[zh-cn]"}
_CURRENCIES = {"£": "GBP", "$": "USD", "€": "EUR"}
_AMOUNT = r"[0-9.,]*[0-9]"


@dataclass(frozen=True, init=False)
class XTTSTokenizer:
    """Gives the ids of Coqui's `VoiceBpeTokenizer`, or raises `UnsupportedTextError`.

    It covers all 17 languages of XTTS. Chinese, Japanese and Korean need the extras `zh`, `ja` and
    `ko`.

    Args:
        path: The checkpoint's `vocab.json`. It is read once, and held by content.
        legacy_refusals: Also refuse the texts that the first release refused: all Chinese, Japanese
            and Korean, and digits, symbols and abbreviations outside English and Hindi. A run that
            was started with that release then has the same records, and can resume.
    """

    _vocabulary: Vocabulary
    _languages: frozenset[str] = field(compare=False)
    legacy_refusals: bool = False

    reserved_ids: ClassVar[frozenset[int]] = frozenset({0, 1})
    """`[STOP]`, which is also padding, and `[UNK]`."""

    def __init__(self, path: str | os.PathLike[str], *, legacy_refusals: bool = False) -> None:
        legacy_refusals = one_of("legacy_refusals", legacy_refusals, (True, False))
        vocabulary = Vocabulary.load(path)
        languages = frozenset(code for code, tag in _TAGS.items() if vocabulary.has(tag))
        if not languages or not vocabulary.has(SPACE):
            raise InputError(
                f"{path} is not an XTTS vocabulary: it needs {SPACE} and a language tag such as "
                "[en] among its added tokens. Pass the vocab.json of an XTTS checkpoint, or use "
                "DLASTokenizer for a DL-Art-School or Tortoise file."
            )
        object.__setattr__(self, "_vocabulary", vocabulary)
        object.__setattr__(self, "_languages", languages)
        object.__setattr__(self, "legacy_refusals", legacy_refusals)

    @property
    def vocabulary(self) -> Vocabulary:
        """The step after `clean`, which turns cleaned text into ids."""
        return self._vocabulary

    @property
    def vocab_size(self) -> int:
        """The largest id plus one: the rows that an embedding needs."""
        return self._vocabulary.size

    @property
    def fingerprint(self) -> str:
        return f"xtts-{_CLEANING_VERSION}-{spelling.version()}-{self._vocabulary.digest}"

    def clean(self, text: str, language: str, /) -> str:
        """Returns the text as the vocabulary sees it: lower case, with numbers in words."""
        language = _base_language(language)
        if self.legacy_refusals and _first_release_refused(text, language):
            raise UnsupportedTextError(
                "legacy_refusals=True refuses Chinese, Japanese and Korean, and digits, symbols "
                "and abbreviations outside English and Hindi. Leave it out when you start a run."
            )
        return _clean(text, language)

    def encode(self, text: str, language: str, /) -> list[int]:
        """Returns the language's tag and then the text's ids. A region ("pt-br") is ignored."""
        language = _base_language(language)
        if language not in self._languages:
            raise UnsupportedTextError(
                f"The vocabulary has no {_TAGS[language]} tag. Use the vocab.json of a checkpoint "
                "that knows this language, or leave it out with corpus.select."
            )
        tagged = _TAGS[language] + self.clean(text, language)
        return self._vocabulary.encode(tagged.replace(" ", SPACE))

    def decode(self, ids: Iterable[SupportsInt]) -> str:
        """Returns the tag and the cleaned text. Padding is dropped and `[UNK]` is shown."""
        return self._vocabulary.decode(ids)

    def __repr__(self) -> str:
        option = ", legacy_refusals=True" if self.legacy_refusals else ""
        return f"XTTSTokenizer({self._vocabulary!r}{option})"


def _base_language(language: str) -> str:
    base = language.lower().replace("_", "-").partition("-")[0]
    if base in _TAGS:
        return base
    if not base:
        raise UnsupportedTextError(
            "The record has no language, and XTTS starts every text with a language tag. "
            "Convert the corpus with --language, such as --language en."
        )
    raise UnsupportedTextError(
        f"XTTS has no text rules for language {base!r}. Convert with --language set to one of "
        f"{', '.join(_TAGS)}, or pass a tokenizer of your own."
    )


def _first_release_refused(text: str, language: str) -> bool:
    if language in ("en", "hi"):
        return False
    if language in ("ja", "ko", "zh"):
        return True
    text, reading = _lower_without_quotes(text, language), READINGS[language]
    return bool(re.search(rf"[\d{SYMBOLS}]", text)) or spelling.has_abbreviation(
        text, reading.abbreviations, reading.abbreviation_ending
    )


def _lower_without_quotes(text: str, language: str) -> str:
    if language == "tr":  # Python would make it an i and a separate dot.
        text = text.replace("İ", "i")
    return text.replace('"', "").lower()


def _clean(text: str, language: str) -> str:
    if language == "hi":  # Coqui keeps quotes, digits and the spaces at the ends.
        return re.sub(r"\s+", " ", text.lower())
    if language == "ja":
        return romanisers.japanese(text).lower()
    text = _lower_without_quotes(text, language)
    text = chinese.expand_numbers(text) if language == "zh" else _expand_numbers(text, language)
    reading = READINGS[language]
    text = spelling.expand_abbreviations(text, reading.abbreviations, reading.abbreviation_ending)
    for symbol, words in zip(SYMBOLS, reading.symbols, strict=True):
        text = text.replace(symbol, f" {words} ")
    text = " ".join(text.split())
    if language == "zh":
        return romanisers.chinese(text)
    return romanisers.korean(text) if language == "ko" else text


def _expand_numbers(text: str, language: str) -> str:
    """Reads 1984 as "one thousand, nine hundred and eighty-four", and knows £, $ and €."""
    if not re.search(r"\d", text):
        return text
    reading, words = READINGS[language], functools.partial(spelling.in_words, language=language)
    if reading.decimal_comma:
        # Coqui takes any character for the mark between groups, and then drops only the dots.
        text = re.sub(r"\b\d{1,3}(?:.\d{3})*(?:,\d+)?\b", lambda m: m[0].replace(".", ""), text)
    else:
        text = re.sub(r"\b\d{1,3}(?:,\d{3})*(?:\.\d+)?\b", lambda m: m[0].replace(",", ""), text)
    # At an amount that is no number, such as $1.2.3, or in a currency that the language has no
    # words for, Coqui gives up on this sign and the next.
    with contextlib.suppress(ValueError):
        for sign in _CURRENCIES:
            money = functools.partial(_money, sign, language)
            text = re.sub(f"[{sign}]{_AMOUNT}|{_AMOUNT}[{sign}]", money, text)
    if language != "tr":
        text = re.sub(r"[0-9]+[.,][0-9]+", lambda m: words(m[0].replace(",", ".")), text)
    ordinal = f"([0-9]+)(?:{reading.ordinal_ending})"
    text = re.sub(ordinal, lambda m: words(m[1], to="ordinal"), text)
    return re.sub(r"[0-9]+", lambda m: words(m[0]), text)


def _money(sign: str, language: str, match: re.Match[str]) -> str:
    amount = match[0].strip(sign).replace(",", ".")
    # Without a point, num2words would take the amount for cents.
    amount += "" if "." in amount else ".0"
    words = spelling.in_words(amount, language, to="currency", currency=_CURRENCIES[sign])
    if float(amount).is_integer():
        return words.rsplit(READINGS[language].before_cents, 1)[0]
    return words
