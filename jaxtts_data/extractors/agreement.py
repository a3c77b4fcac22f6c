"""Whether the words that an aligner timed are those of a text.

They must agree letter for letter, apart from case, spaces and punctuation. The aligner may have
had the text in its spoken form, so numbers, symbols and titles may be in words, Chinese may be in
pinyin, and tags may be left out.
"""

import contextlib
import functools
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

from jaxtts_data.base.errors import import_extra
from jaxtts_data.base.languages import base_language
from jaxtts_data.text import spelling
from jaxtts_data.text.tokenizer import UnsupportedTextError
from jaxtts_data.text.xtts import READINGS

# A tag, a number with its ending as in "21st", or any other stretch without a space.
_TAG = r"<[^<>]*>|\[[^][]*\]|\{[^{}]*\}|\(\w+\)"
_NUMBER = r"\d(?:[.,:/]?\d)*(?:(?:-|')?[a-zа-яºª]{1,3}\b)?"
_PIECE = re.compile(rf"(?P<tag>{_TAG})|(?P<number>{_NUMBER})|.[^\s\d<[{{(]*", re.DOTALL)
_DIGIT = re.compile(r"\d(?<![a-z][1-5])")  # Not the tone of a syllable in pinyin.
# These stand for an aligner's labels "<unk>", which is some word, and "[noise]", which may be none.
_UNKNOWN, _EVENT = "\ufffd", "\ufffc"
_UNKNOWN_LABELS = ("<unk>", "[unk]")
_SPOKEN_PUNCTUATION = "%‰&@#/§"
# No digit or symbol takes more than this to say. Words without spaces count as one.
_WORDS_A_SIGN, _LETTERS_A_SIGN = 3, 24
# Numbers up to this one are recognised in words, so that one is not taken for another.
_LARGEST_KNOWN = 2100
# English says "$5" as "five dollars", and its commas and endings leave a whole number whole.
_PRICE = re.compile(rf"([$£€¥₹])({_NUMBER}(?: (?:thousand|[mb]illion|trillion)\b)?)")
_BESIDE_DIGITS = re.compile(r",(?=\d{3})|(?:st|nd|rd|th)$")
_PARTS_OF_NUMBERS = ("hundred", "thousand", "hundredth", "thousandth", "oh", "o", "nought")
# Unicode takes these for letters, but they are typed as apostrophes or are not said.
_NO_LETTERS = dict.fromkeys(map(ord, "´ʻ™"))


def disagreement(text: str, labels: Sequence[str], language: str) -> str:
    """Where the two first differ, in words. It is empty if they agree."""
    code = base_language(language) or "en"
    said, places = _Said(labels, code), {0}
    text = unicodedata.normalize("NFKC", text.translate(_NO_LETTERS)).lower()
    for piece in _PIECE.finditer(_PRICE.sub(r" \2 \1 ", text) if code == "en" else text):
        places = said.past_events(places)
        if not (reached := said.after(piece, places)):
            found = said.label_at(max(places))
            has = f"has {found!r}" if found else "has ended"
            return f"it {has} where the text has {piece[0].strip()!r}"
        places = reached
    extra = said.label_at(max(said.past_events(places)))
    return extra and f"it has {extra!r} after the text's end"


class _Said:
    """An aligner's words as one row of letters.

    A text can be said in several ways, so reading it leads to a set of places in that row.
    """

    def __init__(self, labels: Sequence[str], language: str) -> None:
        self._labels, self._language = labels, language
        words = list(map(_label_letters, labels))
        self._letters, self._ends = "".join(words), list(itertools.accumulate(map(len, words)))
        self._is_latin = all(ord(letter) < 0x370 or letter in _UNKNOWN for letter in self._letters)

    def label_at(self, place: int) -> str:
        return next((w for w, end in zip(self._labels, self._ends, strict=True) if end > place), "")

    def past_events(self, places: set[int]) -> set[int]:
        further = self._after_letters(_EVENT, places) - places
        return self.past_events(places | further) if further else places

    def after(self, piece: re.Match[str], places: set[int]) -> set[int]:
        """The places at which a piece of the text can end, if it starts at one of these."""
        reached = self._after_word(piece[0], places)
        if piece["tag"]:
            return reached | places
        if piece["number"]:
            return reached.union(*(self._after_number(piece[0], place) for place in places))
        abbreviations = READINGS[self._language].abbreviations if self._language in READINGS else {}
        for short, full in abbreviations.items():
            if letters(short) == letters(piece[0]):
                forms = [full, "missus", "misses"] if short == "mrs" else [full]
                reached = reached.union(*(self._after_letters(letters(f), places) for f in forms))
        return reached

    def _after_word(self, word: str, places: set[int]) -> set[int]:
        unknown = set[int]()  # The ends of labels that may stand for the letters so far.
        for character in word:
            if own := letters(character):
                unknown |= self._after_letters(_UNKNOWN, places)
                unknown |= self._after_letters(_EVENT, places)
                forms = [own, *(_pinyin(character) if self._is_latin else ())]
                places = unknown.union(*(self._after_letters(form, places) for form in forms))
            elif _is_spoken_sign(character):
                places = places.union(*(self._after_any_words(place, 1) for place in places))
        return places

    def _after_letters(self, form: str, places: set[int]) -> set[int]:
        return {p + len(form) for p in places if self._letters.startswith(form, p)}

    def _after_number(self, number: str, place: int) -> set[int]:
        """Languages inflect their numbers, so any words will do that are not another number's."""
        ends = self._after_any_words(place, len(number))
        if self._language == "en":
            number = _BESIDE_DIGITS.sub("", number)
        if not number.isdecimal() or len(number) > len(str(_LARGEST_KNOWN)):
            return ends
        known = _numbers_by_words(self._language)
        meant = {end: known.get(self._number_between(place, end), ()) for end in ends}
        return {end for end in ends if not meant[end] or int(number) in meant[end]}

    def _number_between(self, start: int, end: int) -> str:
        """Those letters. English does not inflect, so there the words around a number are cut."""
        if self._language != "en":
            return self._letters[start:end]
        words = zip(self._labels, [0, *self._ends], self._ends, strict=False)
        spans = [(max(start, a), b) for w, a, b in words if start < b <= end and _has_a_number(w)]
        return self._letters[spans[0][0] : spans[-1][1]] if spans else ""

    def _after_any_words(self, place: int, signs: int) -> set[int]:
        whole_words = [end for end in self._ends if end > place][: signs * _WORDS_A_SIGN]
        last = min(max(whole_words, default=place), place + signs * _LETTERS_A_SIGN)
        # Chinese and Japanese put a number and what it counts in one word.
        ends = [
            end
            for end in range(place + 1, last + 1)
            if end in whole_words or unicodedata.east_asian_width(self._letters[end - 1]) == "W"
        ]
        return {end for end in ends if not _DIGIT.search(self._letters[place:end])}


def _has_a_number(label: str) -> bool:
    words = map(letters, re.split("[- ]", label))
    return any(word in _numbers_by_words("en") or word in _PARTS_OF_NUMBERS for word in words)


def _label_letters(label: str) -> str:
    if label.lower() in _UNKNOWN_LABELS:
        return _UNKNOWN
    return _EVENT if re.fullmatch(_TAG, label) else letters(label.translate(_NO_LETTERS))


def letters(text: str) -> str:
    """Letters, their marks and digits, in one case. That makes one letter of Turkish's four i's."""
    folded = unicodedata.normalize("NFKD", text.casefold()).replace("ı", "i").replace("\u0307", "")
    return "".join(c for c in folded if unicodedata.category(c)[0] in "LMN" and c != "ʼ")


def _is_spoken_sign(character: str) -> bool:
    return unicodedata.category(character) in ("Sc", "Sm", "So") or character in _SPOKEN_PUNCTUATION


@functools.cache
def _pinyin(character: str) -> list[str]:
    """Each way to write a Chinese character's syllable. Its neighbours may change its tone."""
    if not unicodedata.name(character, "").startswith("CJK UNIFIED"):
        return []
    library = import_extra("pypinyin", extra="alignment", purpose="A TextGrid in pinyin")
    plain, marked = (
        library.pinyin(character, style, heteronym=True)[0]
        for style in (library.NORMAL, library.TONE)
    )
    plain = [*plain, *(letters(syllable.replace("v", "ü")) for syllable in plain)]
    return [*map(letters, marked), *(s + tone for s in plain for tone in ("", *"12345"))]


@functools.cache
def _numbers_by_words(language: str) -> dict[str, set[int]]:
    numbers = defaultdict(set)
    for number in range(_LARGEST_KNOWN + 1):
        for words in _in_words(number, language):
            numbers[letters(words)].add(number)
    return dict(numbers)


def _in_words(number: int, language: str) -> Iterator[str]:
    for kind in ("cardinal", "year", "ordinal"):
        with contextlib.suppress(UnsupportedTextError):
            yield spelling.in_words(str(number), language, to=kind)
