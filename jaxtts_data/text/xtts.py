"""The text front end of Coqui's XTTS."""

import contextlib
import functools
import os
import re
import string
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, SupportsInt

from jaxtts_data.base.errors import InputError
from jaxtts_data.base.options import one_of
from jaxtts_data.text import romanisers, spelling
from jaxtts_data.text.spelling import ABBREVIATIONS
from jaxtts_data.text.tokenizer import UnsupportedTextError
from jaxtts_data.text.vocabulary import SPACE, Vocabulary

# What XTTS's checkpoints learned to say for symbols, ordinals and abbreviations, by language. Some
# entries are poor grammar. They stay, because a checkpoint knows no other reading.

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


_DIGITS = "零一二三四五六七八九"
# Each unit, under its power of ten.
_UNITS = {1: "十", 2: "百", 3: "千"} | dict(
    zip(range(4, 48, 4), "万亿兆京垓秭穰沟涧正载", strict=True)
)
_ABOVE_TEN = "".join(unit for power, unit in _UNITS.items() if power > 1)
_MEASURE_WORDS = (
    "丈世丘丝两个丸代令件伏位冬出刀分刻勺匹升单卮厘双叠口只合名周啖回场块坡堂堆墙壳壶"
    "夏夜天头季客家寸对寻尺尾层山岁岭常幢年座张忽户手扎打担挑捆撮支斗斛斤日旬时春曲更"
    "月本条杯板枝根桶棵毫江泡溪炮煲片瓶盆盏盒盘石砣碗碟秋秒程窠笼管箩箱篮簋粒纪线罐网"
    "罗群脚腔袋袭课贯贴跳身辆辈道里针钟钧钱钵铢铺锅锱阙队阵面页顶颗首"
)
_WIDE_PUNCTUATION = (
    "·–—‘’‛“”„‟…‧、。〃〈〉《》「」『』【】〔〕〖〗〘〙〚〛〜〝〞〟〰〾〿"
    "﹏！＂＃＄％＆＇（）＊＋，－／：；＜＝＞？＠［＼］＾＿｀｛｜｝～｟｠｡｢｣､"
)
_TO_COMMAS = str.maketrans(dict.fromkeys(_WIDE_PUNCTUATION + string.punctuation, ","))

_NUMBER = r"\d+(?:\.\d+)?"
_ROUGHLY = "[多余几]?"
_YEAR = r"(?:[089]\d|(?:19|20)\d\d)年"
_MONTH_AND_DAY = r"\d\d?月(?:\d\d?[日号])?"
_MONEY_UNIT = "(?:[千百]万|[亿万千百元块角毛分])"


def expand_chinese_numbers(text: str) -> str:
    """Writes out every number, and turns all punctuation into commas."""
    text = f"^{text}$".replace("％", "%")  # The marks give a number at either end a neighbour.
    for pattern, read in _FORMS:
        for written in re.findall(pattern, text):
            # As in Coqui, the first place with these characters is rewritten, even if the match
            # was a later one.
            text = text.replace(written, read(written), 1)
    return text.lstrip("^").rstrip("$").translate(_TO_COMMAS)


def _one_by_one(written: str) -> str:
    """Reads 2024 as 二零二四. Separators are dropped."""
    return "".join(_DIGITS[int(digit)] for digit in written if digit.isdecimal())


def _with_units(digits: str) -> str:
    """Reads 2024 as 二千零二十四. Zeros before a digit are one 零."""
    significant = digits.lstrip("0")
    if len(significant) <= 1:
        return _one_by_one(digits[-2:]) if significant else ""
    power = max(power for power in _UNITS if power < len(significant))
    return _with_units(digits[:-power]) + _UNITS[power] + _with_units(digits[-power:])


def _quantity(written: str) -> str:
    """Reads 2024.5 as 两千零二十四点五."""
    whole, _, decimals = written.partition(".")
    words = _with_units(whole) if len(whole) > 1 else _one_by_one(whole)
    words = re.sub(f"(?<![^{_ABOVE_TEN}])二(?=[{_ABOVE_TEN}])", "两", words)
    words = re.sub("^一十", "十", words)
    return f"{words or '零'}点{_one_by_one(decimals)}" if decimals else words


def _quantities(written: str) -> str:
    return re.sub(_NUMBER, lambda number: _quantity(number[0]), written)


def _date(written: str) -> str:
    year, mark, rest = written.rpartition("年")
    return _one_by_one(year) + mark + _quantities(rest)


def _fraction(written: str) -> str:
    above, below = written.split("/")
    return f"{_quantity(below)}分之{_quantity(above)}"


# Each pattern's one group is what gets rewritten. The order decides how a number is read.
_FORMS: list[tuple[str, Callable[[str], str]]] = [
    (rf"\D({_YEAR}(?:{_MONTH_AND_DAY})?|{_MONTH_AND_DAY})", _date),
    (rf"\D({_NUMBER}{_ROUGHLY}{_MONEY_UNIT}(?:\d{_MONEY_UNIT}?)?)", _quantities),
    # Mobile telephones, and then landlines.
    (r"\D((?:\+?86 ?)?1(?:[38]\d|5[0-35-9]|7[6-8]|9[89])\d{8})\D", _one_by_one),
    (r"\D((?:0(?:10|2[1-3]|[3-9]\d\d)-?)?[1-9]\d{6,7})\D", _one_by_one),
    (r"(\d+/\d+)", _fraction),
    (f"({_NUMBER}%)", lambda written: "百分之" + _quantity(written[:-1])),
    (f"({_NUMBER}){_ROUGHLY}(?:[{_MEASURE_WORDS}]|[千微][克米])", _quantity),
    (r"(\d{4,32})", _one_by_one),
    (f"({_NUMBER})", _quantity),
    # The 2 of "b2b" is put back.
    ("([a-zA-Z]+二[a-zA-Z]+)", lambda written: written.replace("二", "2")),
]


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
