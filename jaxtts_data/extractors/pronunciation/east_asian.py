"""Mandarin, Cantonese, Japanese and Korean in IPA, each by a library that was made for it."""

import functools
import importlib.metadata
import re
import unicodedata
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from jaxtts_data.base.errors import import_extra, missing_extra
from jaxtts_data.extractors.pronunciation.clauses import unreadable
from jaxtts_data.text import chinese
from jaxtts_data.text.spelling import in_words


def _table(entries: str) -> dict[str, list[str]]:
    return {name: phones for name, *phones in map(str.split, entries.split(";"))}


_HAN = "〇\u3400-\u9fff\U00020000-\U000323af"
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_INITIALS = _table(
    """b p; p pʰ; m m; f f; d t; t tʰ; n n; l l; g k; k kʰ; h x; j tɕ; q tɕʰ; x ɕ; zh ʈʂ; ch ʈʂʰ;
    sh ʂ; r ʐ; z ts; c tsʰ; s s"""
)
_FINALS = _table(
    """a a; o w o; e ɤ; ê ɛ; ai ai; ei ei; ao au; ou ou; an a n; en ə n; ang a ŋ; eng ə ŋ; er ɚ;
    ong ʊ ŋ; i i; ia j a; ie j e; iao j au; iou j ou; ian j ɛ n; in i n; iang j a ŋ; ing i ŋ;
    iong j ʊ ŋ; u u; ua w a; uo w o; uai w ai; uei w ei; uan w a n; uen w ə n; uang w a ŋ;
    ueng w ə ŋ; v y; ve ɥ e; van ɥ ɛ n; vn y n"""
)
_INTERJECTIONS = _table("o o; yo j o; lo l o; m m̩; n n̩; ng ŋ̍; hm x m̩; hng x ŋ̍")
# A character that is a word on its own has the reading of its part of speech, as jieba names those.
# 一 and 不 keep their own tones, as every other syllable does.
_ALONE = {("地", "uv"): "de5", ("得", "ud"): "de5", ("长", "a"): "chang2", ("过", "ug"): "guo5"}
_BY_CONTEXT = (
    ("de5", "(?<=[跑走做说看听写吃睡过长来唱讲想干玩活变显懂觉记])得(?![到知出罪意分])"),
    ("dei3", "(?<=[我你您他她们就还也都总可这])得(?![到了知出罪意分奖病过以不的])(?=.)"),
    ("huan2", "还(?=[钱书款债贷])"),
    ("zhang3", "(?<![很太不较拉延加漫])长(?=得)"),
)
_OWN_TONE = {"一": "yi1", "不": "bu4"}
_CHILD = re.compile("[女婴幼孤健胎男育少宠患生妻孙侄]儿$")  # In other words, a last 儿 is a suffix.
_KANA = _table(
    """u ɯ; A ḁ; I i̥; U ɯ̥; E e̥; O o̥; N ɴ; cl ʔ; g ɡ; y j; r ɾ; f ɸ; sh ɕ; ch tɕ; j dʑ; hy ç;
    ny ɲ; ky kʲ; gy ɡʲ; ty tʲ; dy dʲ; py pʲ; by bʲ; my mʲ; ry ɾʲ; fy ɸʲ; kw kʷ; gw ɡʷ"""
)


class Library(NamedTuple):
    """What reads one language. `words` gives each word's phones, for a clause without marks."""

    words: Callable[[str], list[list[str]]]
    packages: tuple[str, ...]
    extra: str = "phones"

    def versions(self) -> dict[str, str]:
        try:
            return {name: importlib.metadata.version(name) for name in self.packages}
        except importlib.metadata.PackageNotFoundError as error:
            raise missing_extra(error.name, extra=self.extra, purpose="Computing phones") from None


def library(language: str) -> Library | None:
    base, *rest = language.split("-")
    if base == "yue" or (base == "zh" and {"HK", "MO", "yue"} & set(rest)):
        return Library(_cantonese, ("ToJyutping",))
    if base == "zh" and set(rest) <= {"CN", "TW", "SG", "Hans", "Hant", "cmn"}:
        return Library(_mandarin, ("pypinyin", "rjieba", "opencc"))
    if base == "ja":
        return Library(_japanese, ("pyopenjtalk-plus", "sudachidict-core"), "phones-ja")
    return Library(_korean, ("ko-pron",)) if base == "ko" else None


def _module(name: str) -> ModuleType:
    return import_extra(name, extra="phones", purpose="Computing phones")


def _only(letters: str, clause: str, language: str) -> str:
    """The clause without quotes and brackets, if all the rest is among `letters`."""
    clause = re.sub(r"[\"'()·・~〜*]", " ", clause).strip()
    if odd := re.search(f"[^ {letters}]+", clause):
        raise unreadable(odd[0], f"has no sure reading in {language}")
    return clause


def _han_numbers(clause: str) -> str:
    """Writes out years, percentages and counts. A long number with no unit may be a code."""

    clause = _THOUSANDS.sub("", clause)

    def said(match: re.Match[str]) -> str:
        number, percent, after = match[1], match[2], clause[match.end() :].lstrip()[:1] or " "
        if after == "年" and re.fullmatch(r"[12]\d{3}", number):
            is_span = number.endswith("000") and not re.match(r"年\d", clause[match.end() :])
            return match[0] if is_span else chinese.one_by_one(number)
        is_rank = clause[: match.start()].endswith("第") or after in "月日号號楼樓"
        is_count = after in chinese.MEASURE_WORDS + "人元岁歲次個倍万萬亿億多米公斤小种種份点點"
        is_sure = (
            percent or is_rank or is_count or "." in number or (number != "2" and len(number) < 3)
        )
        if not is_sure or re.match(r"0\d|\d{9}|[6-9][1-9]年", number + after):
            return match[0]
        words = "两" if number == "2" and not (percent or is_rank) else chinese.quantity(number)
        return "百分之" * bool(percent) + words

    return re.sub(r"(?<![\d.,:/-])(\d+(?:\.\d+)?)(?![\d.,:/-])( ?%)?", said, clause)


@functools.cache
def _simplifier() -> Any:
    """pypinyin knows words, and so which reading a character has, only in simplified script."""
    return _module("opencc").OpenCC("t2s")


def _mandarin(clause: str) -> list[list[str]]:
    pypinyin = _module("pypinyin")
    clause = _only(_HAN, _han_numbers(clause), "Mandarin").replace(" ", "")
    # Taiwan writes 著 for 着 too.
    clause = re.sub(
        "(?<![显土原名巨编专论所合卓昭])著(?![名作称述者书有])", "着", _simplifier().convert(clause)
    )
    by_context = {m.start(): said for said, at in _BY_CONTEXT for m in re.finditer(at, clause)}
    words, start = [], 0
    for word, part in _module("rjieba").tag(clause, False):
        syllables = pypinyin.lazy_pinyin(
            word, pypinyin.Style.TONE3, errors="ignore", neutral_tone_with_five=True
        )
        if len(syllables) != len(word):
            raise unreadable(word, "has no pinyin")
        syllables = [_OWN_TONE.get(one, said) for one, said in zip(word, syllables, strict=True)]
        if len(word) > 1 and word.endswith("儿") and not _CHILD.search(word):
            syllables[-1] = "er5"
        if (word, part) in _ALONE:
            syllables = [_ALONE[word, part]]
        syllables = [by_context.get(at, said) for at, said in enumerate(syllables, start)]
        start += len(word)
        words.append([phone for syllable in syllables for phone in from_pinyin(syllable)])
    return words


def from_pinyin(syllable: str) -> list[str]:
    """The phones of a syllable such as "shu1". Its tone's digit comes last, and 5 is no tone."""
    letters, tone = syllable[:-1].replace("u\u0308", "v"), syllable[-1]
    if letters in _INTERJECTIONS:
        return [*_INTERJECTIONS[letters], tone]
    parts = _module("pypinyin.contrib.tone_convert")
    initial, final = parts.to_initials(letters), parts.to_finals(letters)
    if final not in _FINALS:
        raise unreadable(syllable, "is no syllable of pinyin")
    is_buzzed = final == "i" and initial in ("zh", "ch", "sh", "r", "z", "c", "s")
    return [*_INITIALS.get(initial, ()), *(["ɨ"] if is_buzzed else _FINALS[final]), tone]


def _cantonese(clause: str) -> list[list[str]]:
    clause = _only(_HAN, _han_numbers(clause), "Cantonese").replace(" ", "")
    said = _module("ToJyutping").get_ipa_list(clause)
    if unknown := [character for character, ipa in said if not ipa]:
        raise unreadable(unknown[0], "has no reading in Cantonese")
    return [re.findall(r"[^\s.]+", ipa) for _, ipa in said]


def _japanese(clause: str) -> list[list[str]]:
    clause = re.sub("[ｦ-ﾟ]+", lambda kana: unicodedata.normalize("NFKC", kana[0]), clause)
    clause = _THOUSANDS.sub("", clause)
    clause = _only(rf"{_HAN}々ぁ-ゖゝゞァ-ヺー-ヾ\d.%円", clause, "Japanese").replace(" ", "")
    pyopenjtalk = import_extra("pyopenjtalk", extra="phones-ja", purpose="Japanese phones")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Of how it calls its own libraries.
        found = pyopenjtalk.g2p_mapping(clause) if clause else []
    words = []
    for word in found:
        if not word["phonemes"] or {"pau", "unk", "sp"} & set(word["phonemes"]):
            raise unreadable(word["surface"], "has no reading in Japanese")
        words.append([_KANA.get(phone, [phone])[0] for phone in word["phonemes"]])
    return words


def _sino(number: re.Match[str]) -> str:
    month = {"6월": "유", "10월": "시"}.get(number.string[number.start() : number.end() + 1])
    return month or in_words(number[0], "ko").replace(" ", "")


def _korean(clause: str) -> list[list[str]]:
    """Korean has two sets of numerals, so digits are read only in dates and prices."""
    clause = re.sub(r"(?<![\d.:-])[1-9]\d{0,7}(?=[년월일원])", _sino, _THOUSANDS.sub("", clause))
    romanise = _module("ko_pron").romanise
    words = _only("가-힣", re.sub("(?<=\\S)['\")]+(?=\\S)", "", clause), "Korean").split()
    # Where a word has several pronunciations, the standard one comes first.
    return [[romanise(word, "ipa").partition("]")[0]] for word in words]
