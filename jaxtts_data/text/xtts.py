"""The text front end of Coqui's XTTS."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, SupportsInt

from jaxtts_data.base.errors import InputError
from jaxtts_data.text import romanisers, spelling
from jaxtts_data.text.chinese import expand_chinese_numbers
from jaxtts_data.text.spelling import ABBREVIATIONS
from jaxtts_data.text.tokenizer import UnsupportedTextError
from jaxtts_data.text.vocabulary import SPACE, Vocabulary, VocabularyTokenizer

# Raise this whenever a text's ids change. It is part of the fingerprint that stored runs hold, so
# if only an error's wording changes, raise the version in tokens.py instead. Accepting more texts
# changes which records a run has, and a stored run then refuses to resume.
_CLEANING_VERSION = 1

SYMBOLS = "&@%#$£°"


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How one language is written out.

    Attributes:
        symbols: The words for each of `SYMBOLS`, in order.
        ordinal_ending: A pattern for what follows the digits of an ordinal.
        before_cents: What num2words puts between an amount's units and its cents.
        decimal_comma: Whether a thousand and a half is written 1.000,5 and not 1,000.5.
        abbreviations: Each one's words. They are tried in order.
        abbreviation_ending: A pattern for what follows an abbreviation.
    """

    symbols: tuple[str, str, str, str, str, str, str]
    ordinal_ending: str = ""
    before_cents: str = ", "
    decimal_comma: bool = True
    abbreviations: Mapping[str, str] = field(default_factory=dict)
    abbreviation_ending: str = r"\."


# What XTTS's checkpoints learned to say. Some entries are poor grammar. They stay, because a
# checkpoint knows no other reading.
READINGS = {
    "ar": Reading(
        symbols=("و", "على", "في المئة", "رقم", "دولار", "جنيه", "درجة"),
        ordinal_ending="ون|ين|ث|ر|ى",
    ),
    "cs": Reading(
        symbols=("a", "na", "procento", "křížek", "dolar", "libra", "stupně"),
        ordinal_ending=r"\.(?=\s|$)",
        abbreviations={"dr": "doktor", "ing": "inženýr", "p": "pan"},
    ),
    "de": Reading(
        symbols=("und", "at", "prozent", "raute", "dollar", "pfund", "grad"),
        ordinal_ending=r"st|nd|rd|th|º|ª|\.(?=\s|$)",
        before_cents=" und ",
        abbreviations={"fr": "frau", "dr": "doktor", "st": "sankt", "co": "firma", "jr": "junior"},
    ),
    "en": Reading(
        symbols=("and", "at", "percent", "hash", "dollar", "pound", "degree"),
        ordinal_ending="st|nd|rd|th",
        decimal_comma=False,
        abbreviations=ABBREVIATIONS,
    ),
    "es": Reading(
        symbols=("y", "arroba", "por ciento", "numeral", "dolar", "libra", "grados"),
        ordinal_ending="º|ª|er|o|a",
        before_cents=" con ",
        abbreviations={
            "sra": "señora",
            "sr": "señor",
            "dr": "doctor",
            "dra": "doctora",
            "st": "santo",
            "co": "compañía",
            "jr": "junior",
            "ltd": "limitada",
        },
    ),
    "fr": Reading(
        symbols=("et", "arobase", "pour cent", "dièse", "dollar", "livre", "degrés"),
        ordinal_ending="º|ª|er|re|e|ème",
        before_cents=" et ",
        abbreviations={
            "mme": "madame",
            "mr": "monsieur",
            "dr": "docteur",
            "st": "saint",
            "co": "compagnie",
            "jr": "junior",
            "ltd": "limitée",
        },
    ),
    "hu": Reading(
        symbols=("és", "kukac", "százalék", "kettőskereszt", "dollár", "font", "fok"),
        ordinal_ending=r"\.|adik|edik|odik|ödik|ik",
        abbreviations={"dr": "doktor", "b": "bácsi", "nőv": "nővér"},
    ),
    "it": Reading(
        symbols=("e", "chiocciola", "per cento", "cancelletto", "dollaro", "sterlina", "gradi"),
        ordinal_ending="º|°|ª|o|a|i|e",
        before_cents=" e ",
        abbreviations={
            "sig": "signore",
            "dr": "dottore",
            "st": "santo",
            "co": "compagnia",
            "jr": "junior",
            "ltd": "limitata",
        },
    ),
    "ko": Reading(
        symbols=("그리고", "에", "퍼센트", "번호", "달러", "파운드", "도"),
        ordinal_ending="번째|번|차|째",
    ),
    "nl": Reading(
        symbols=("en", "bij", "procent", "hekje", "dollar", "pond", "graden"),
        ordinal_ending="de|ste|e",
        abbreviations={"dhr": "de heer", "mevr": "mevrouw", "dr": "dokter", "jhr": "jonkheer"},
    ),
    "pl": Reading(
        symbols=("i", "małpa", "procent", "krzyżyk", "dolar", "funt", "stopnie"),
        ordinal_ending="º|ª|st|nd|rd|th",
        abbreviations={"p": "pani", "m": "pan", "dr": "doktor", "sw": "święty", "jr": "junior"},
    ),
    "pt": Reading(
        symbols=("e", "arroba", "por cento", "cardinal", "dólar", "libra", "graus"),
        ordinal_ending="º|ª|o|a",
        before_cents=" e ",
        abbreviations={
            "sra": "senhora",
            "sr": "senhor",
            "dr": "doutor",
            "dra": "doutora",
            "st": "santo",
            "co": "companhia",
            "jr": "júnior",
            "ltd": "limitada",
        },
    ),
    "ru": Reading(
        symbols=("и", "собака", "процентов", "номер", "доллар", "фунт", "градус"),
        ordinal_ending="-й|-я|-е|-ое|-ье|-го",
        decimal_comma=False,
        abbreviations={"г-жа": "госпожа", "г-н": "господин", "д-р": "доктор"},
        abbreviation_ending=r"\b",
    ),
    "tr": Reading(
        symbols=("ve", "at", "yüzde", "diyez", "dolar", "sterlin", "derece"),
        ordinal_ending=r"\.|inci|nci|uncu|üncü",
        abbreviations={"b": "bay", "byk": "büyük", "dr": "doktor"},
    ),
    "zh": Reading(
        symbols=("和", "在", "百分之", "号", "美元", "英镑", "度"),
    ),
}


_TAGS = {code: f"[{code}]" for code in sorted({*READINGS, "hi", "ja"})} | {"zh": "[zh-cn]"}
_CURRENCIES = {"£": "GBP", "$": "USD", "€": "EUR"}
_AMOUNT = r"[0-9.,]*[0-9]"


@dataclass(frozen=True, init=False)
class XTTSTokenizer(VocabularyTokenizer):
    """Gives the ids of Coqui's `VoiceBpeTokenizer`, or raises `UnsupportedTextError`.

    It covers all 17 languages of XTTS. Chinese, Japanese and Korean need the extras `zh`, `ja` and
    `ko`.

    Args:
        path: The checkpoint's `vocab.json`. It is read once, and held by content.
    """

    _languages: frozenset[str] = field(compare=False)

    reserved_ids: ClassVar[frozenset[int]] = frozenset({0, 1})
    """`[STOP]`, which is also padding, and `[UNK]`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        vocabulary = Vocabulary.load(path)
        languages = frozenset(code for code, tag in _TAGS.items() if vocabulary.has(tag))
        if not languages or not vocabulary.has(SPACE):
            raise InputError(
                f"{path} is not an XTTS vocabulary: it needs {SPACE} and a language tag such as "
                "[en] among its added tokens. Pass the vocab.json of an XTTS checkpoint, or use "
                "DLASTokenizer for a DL-Art-School or Tortoise file."
            )
        super().__init__(vocabulary)
        object.__setattr__(self, "_languages", languages)

    @property
    def fingerprint(self) -> str:
        return f"xtts-{_CLEANING_VERSION}-{spelling.version()}-{self._vocabulary.digest}"

    def clean(self, text: str, language: str, /) -> str:
        """Returns the text as the vocabulary sees it: lower case, with numbers in words."""
        return _clean(text, _base_language(language))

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
        return f"XTTSTokenizer({self._vocabulary!r})"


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


def _clean(text: str, language: str) -> str:
    if language == "hi":  # Coqui keeps quotes, digits and the spaces at the ends.
        return re.sub(r"\s+", " ", text.lower())
    if language == "ja":
        return romanisers.japanese(text).lower()
    if language == "tr":  # Python would make it an i and a separate dot.
        text = text.replace("İ", "i")
    text = text.replace('"', "").lower()
    text = expand_chinese_numbers(text) if language == "zh" else _expand_numbers(text, language)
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
