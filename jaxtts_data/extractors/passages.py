"""Which words of a recording's text each of its clips holds, going by what Whisper heard in them.

Each clip is looked for by its letters, from where the last one ended. It keeps the passage that is
found only if that differs as little as a mishearing does, and if neither end is in doubt.
"""

import difflib
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.languages import base_language
from jaxtts_data.extractors.agreement import letters
from jaxtts_data.extractors.contract import Failure
from jaxtts_data.extractors.pronunciation import english_numbers
from jaxtts_data.text import spelling
from jaxtts_data.text.tokenizer import UnsupportedTextError

# A word ends at a space or a dash. Each Chinese or Japanese character counts as one.
_WIDE, _OPENING = "\u3040-\u30ff\u3400-\u9fff", "“‘„«¿¡([「『（《"
_WORD = re.compile(
    rf"(?:[{re.escape(_OPENING)}]\s*|[^\w\s]|_)*"
    rf"(?:[{_WIDE}]|[^\W_](?:(?!--)[^\s—–{_WIDE}，。、！？；：「『（《])*)"
    # A quote after a dash, or a dash after a sentence, opens what follows.
    rf"(?:(?!(?<=[-—–])[\"']\w)[^\w\s{re.escape(_OPENING)}]"
    r"|(?:\s+[!?:;.,…»”]+|(?<![.!?…»”\"])\s+[—–]+)(?!\S))*"
)
# The marks of footnotes, pages and scenes, which nobody reads out. "m²" and "[T]he" are read.
_MARK = re.compile(
    r"\s?\[(?:(?:Pg |Page )?\d{1,4}|[A-Z*†])\](?!\w)|\s\*(?:\s*\*){2,}(?!\S)"
    r"|(?:(?<=[.,;:!?”’\"])|(?<=[a-z]{4}))[¹²³⁰⁴-⁹]+"
)
_BROKEN_WORD = re.compile(r"\b(\w+)-\s(\w+)")
_ENDS_A_SENTENCE = re.compile(r"[.!?…。！？؟।]\W*$")
_ENDS_A_PHRASE = re.compile(r"\W$")
_ACCENTS = re.compile("[\u0300-\u036f]")
_NO_MARK, _PHRASE, _SENTENCE = range(3)
_HEADING = re.compile(r"\[.*\]\W*|[IVX]{2}|(Chapter \S+|[A-Z]\w+ (\d+|[IVXLC]+)\W*)( [A-Z].*)?")
_TITLES = {"mr": "mister", "mrs": "missus", "dr": "doctor", "st": "saint", "etc": "et cetera"}

# The share of a clip's letters that may differ: for the search to stop, and to count as found.
_CLOSE, _FOUND = 0.2, 0.4
# In letters: how much text is searched at once, and what is too short to be found by itself.
_BLOCK, _SHORT = 4096, 20
# A mishearing is about as long as what was said, and if it is long, it has many of its letters.
_MOST_LETTERS_APART, _FEW_LETTERS = 4, 12
_ALIKE, _FAINTLY_ALIKE = 0.5, 0.3
# Whisper may miss a few words at a clip's end, but hardly this many.
_MANY_WORDS = 6
_LONGEST_HEADING = 12


class Passages(NamedTuple):
    """Each clip's text or why it has none, and how many of the words were heard in no clip."""

    texts: list[str | Failure]
    unread_words: int


class _Place(NamedTuple):
    """A clip's first word in the text, and the one after its last."""

    first: int
    stop: int


def passages(text: str, heard: Sequence[str], language: str) -> Passages:
    """`heard` is Whisper's text for each clip, in order."""
    book = _Words(_MARK.sub("", text), language)
    clips = [_Words(words, language) for words in heard]
    places = _places(book, clips)
    matches = {n: _Match.of(book, clips[n], place) for n, place in enumerate(places) if place}
    order, unclear = [None, *matches, None], set[int | None]()
    for one, other in itertools.pairwise(order):
        before, after = (None if n is None else matches[n] for n in (one, other))
        are_neighbours = one is not None and other == one + 1
        ends, starts = _are_sure(book, before, after, are_neighbours)
        unclear.update([one] * (not ends), [other] * (not starts))
    is_read, texts = np.zeros(len(book), bool), list[str | Failure]()
    for n, clip in enumerate(clips):
        if not (match := matches.get(n)):
            texts.append(Failure("not_in_text", f"The text does not have {clip.text!r}."))
            continue
        is_read[match.first : match.stop] = True
        written = book.written(match.first, match.stop)
        both = f"The text has {written!r}, and Whisper heard {clip.text!r}."
        if match.differs:
            texts.append(Failure("differs_from_text", both))
        elif n in unclear:
            texts.append(Failure("unclear_boundary", f"A word at one end is in doubt. {both}"))
        else:
            texts.append(_rejoined(written, clip.text))
    marks = sum(bool(_WORD.search(mark)) for mark in _MARK.findall(text))
    return Passages(texts, int(np.sum(~is_read)) + marks)


def _rejoined(written: str, heard: str) -> str:
    """Mends the words that a line's end has broken, if Whisper heard them as one."""
    words = set(re.findall(r"[\w-]+", heard.casefold()))

    def whole(broken: re.Match[str]) -> str:
        forms = (joint.join(broken.groups()) for joint in ("", "-"))
        return next((form for form in forms if form.casefold() in words), broken[0])

    return _BROKEN_WORD.sub(whole, written)


class _Words:
    """A text's words, both as they are written and as one row of the letters that are said."""

    def __init__(self, text: str, language: str) -> None:
        self.text, language = text, base_language(language)
        self._spans = np.fromiter((word.span() for word in _WORD.finditer(text)), (np.int32, 2))
        said = [_said(text[start:end], language) for start, end in self._spans]
        self.letters, self.starts = "".join(said), np.cumsum([0, *map(len, said)])

    def __len__(self) -> int:
        return len(self._spans)

    def written(self, first: int, stop: int) -> str:
        return " ".join(self.text[self._spans[first, 0] : self._spans[stop - 1, 1]].split())

    def said(self, first: int, stop: int) -> list[str]:
        return [self.letters[self.starts[n] : self.starts[n + 1]] for n in range(first, stop)]

    def is_capital(self, word: int) -> bool:
        return next(filter(str.isalnum, self.written(word, word + 1)), "").isupper()

    def mark(self, word: int) -> int:
        """What the punctuation before a word ends."""
        if word in (0, len(self)):
            return _SENTENCE
        last, following = self.written(word - 1, word), self.written(word, word + 1)
        if letters(last) in _TITLES and last.endswith("."):
            return _NO_MARK
        if _ENDS_A_SENTENCE.search(last) and not following[0].islower():
            return _SENTENCE
        return _PHRASE if _ENDS_A_PHRASE.search(last) else _NO_MARK

    def word_at(self, letter: int) -> int:
        return min(int(np.searchsorted(self.starts, letter)), len(self))


def _said(word: str, language: str) -> str:
    """One spelling for "42" and "forty-two". A number that cannot be spelled keeps its digits."""
    try:
        if language in ("en", ""):
            spelled = english_numbers.in_full(word) if re.search(r"\d", word) else word
            spelled = spelling.expand_abbreviations(spelled.replace("&", "and"), _TITLES, r"\b")
        else:
            spelled = re.sub(r"\d+", lambda number: spelling.in_words(number[0], language), word)
    except UnsupportedTextError:
        spelled = word
    return _ACCENTS.sub("", letters(spelled)) or word


def _places(book: _Words, clips: list[_Words]) -> list[_Place | None]:
    places, cursor = list[_Place | None](), 0
    for clip in clips:
        places.append(place := _find(book, clip.letters, cursor))
        if place and (_size(clip.letters) >= _SHORT or place.first == cursor):
            cursor = place.stop
    # A word or two are found anywhere, so they count only next to another clip's.
    for n, (clip, place) in enumerate(zip(clips, places, strict=True)):
        if place and _size(clip.letters) < _SHORT:
            before = places[n - 1] if n else _Place(0, 0)
            after = places[n + 1] if n + 1 < len(places) else _Place(len(book), len(book))
            follows = before and before.stop == place.first
            if not (follows or (after and after.first == place.stop)):
                places[n] = None
    return places


def _find(book: _Words, heard: str, cursor: int) -> _Place | None:
    """Searches on from a word, and then from the text's start, a block at a time."""
    if not heard or not len(book):
        return None
    here, reach = int(book.starts[cursor]), 2 * len(heard)
    blocks = [*range(here, len(book.letters), _BLOCK), *range(0, here, _BLOCK)]
    fewest, best = _FOUND * len(heard), None
    for start in blocks[: 1 if _size(heard) < _SHORT else None]:
        edits, place = _nearest(book, heard, start, start + _BLOCK + reach, cursor)
        if edits <= fewest:
            fewest, best = edits - 1, place
        if edits <= _CLOSE * len(heard):
            break
    if not best:
        return None
    # The block may have cut the passage, or the clip before may have taken its first word.
    start, stop = book.starts[best.first], book.starts[best.stop]
    return _nearest(book, heard, start - len(heard) // 2, stop + len(heard) // 2, best.first)[1]


def _nearest(book: _Words, heard: str, start: int, stop: int, likely: int) -> tuple[int, _Place]:
    """The whole words among these letters that take the fewest edits to become `heard`.

    Of passages that are as near, it is the one that starts nearest to the word `likely`.
    """
    first = min(book.word_at(start), len(book) - 1)
    edges = book.starts[first : max(book.word_at(stop), first + 1) + 1]
    row, edges = _codes(book.letters[edges[0] : edges[-1]]), edges - edges[0]
    # A cell holds its edits and, in the digits below those, the rank of the word that it began at.
    by_rank = first + np.argsort(np.abs(first + np.arange(len(edges)) - likely), kind="stable")
    edit = len(edges)
    skipped = edit * np.arange(len(row) + 1)
    cells = np.full(len(row) + 1, edit * (len(row) + len(heard)))
    cells[edges[by_rank - first]] = np.arange(len(edges))
    cells = np.minimum.accumulate(cells - skipped) + skipped
    for letter in _codes(heard):
        paired = cells[:-1] + edit * (row != letter)
        cells += edit
        np.minimum(cells[1:], paired, out=cells[1:])
        cells = np.minimum.accumulate(cells - skipped) + skipped
    # Of ends that are as near, the last takes in a misheard word.
    end = len(edges) - 1 - int(cells[edges][::-1].argmin())
    edits, rank = divmod(int(cells[edges[end]]), edit)
    return edits, _Place(int(by_rank[rank]), first + end)


class _Match(NamedTuple):
    """A clip's place, whether more than a mishearing differs in it, and how alike its ends are."""

    first: int
    stop: int
    differs: bool
    start_likeness: float
    end_likeness: float

    @classmethod
    def of(cls, book: _Words, clip: _Words, place: _Place) -> "_Match":
        first, stop = place
        said = book.said(first, stop), clip.said(0, len(clip))
        parts = difflib.SequenceMatcher(None, *said, False).get_opcodes()
        pairs = [("".join(said[0][a:b]), "".join(said[1][c:d])) for _, a, b, c, d in parts]
        # However short it is, a heading or a sentence that was not heard is no mishearing.
        skips = any(
            kind == "delete" and book.mark(first + a) == _SENTENCE and book.is_capital(first + b)
            for kind, a, b, _, _ in parts[:-1]
        )
        differs = skips or any(
            abs(_size(written) - _size(heard)) > _MOST_LETTERS_APART
            or (_size(written) > _FEW_LETTERS and _likeness(written, heard) < _ALIKE)
            for written, heard in pairs
        )
        start, end = _likeness(*pairs[0]), _likeness(*pairs[-1])
        # A misheard word may be another's if punctuation parts it from the rest.
        if stop - first > 1:
            if start < 1 and book.mark(first + 1) > min(book.mark(first), _PHRASE):
                start = 0
            if end < 1 and book.mark(stop - 1) > min(book.mark(stop), _PHRASE):
                end = 0
        return cls(first, stop, differs, start, end)


def _are_sure(
    book: _Words, before: _Match | None, after: _Match | None, are_neighbours: bool
) -> tuple[bool, bool]:
    """Whether there is no doubt where one clip ends, and where the next that was found starts.

    Words between the two were not read out, or else Whisper missed them in either clip.
    """
    first, stop = before.stop if before else 0, after.first if after else len(book)
    end, start = before.end_likeness if before else 1, after.start_likeness if after else 1
    if before and after and first == stop:
        # Each confirms the other. If one cannot, punctuation must.
        if min(end, start) >= _FAINTLY_ALIKE:
            return True, True
        if book.mark(first) == _NO_MARK:
            return False, False
        return end >= _ALIKE, start >= _ALIKE
    if before and after and 0 < first - stop < _MANY_WORDS:
        return False, False  # Both claim the same words.
    is_heading = 0 < stop - first <= _LONGEST_HEADING and _is_a_heading(book.written(first, stop))
    is_long = abs(stop - first) >= _MANY_WORDS
    least = _PHRASE if is_long and are_neighbours else _SENTENCE
    # After a long heading, a sentence starts with no full stop before it.
    starts_anew = is_long and after is not None and book.is_capital(stop)
    return (
        end >= _ALIKE and (is_heading or book.mark(first) >= least),
        start >= _ALIKE and (is_heading or starts_anew or book.mark(stop) >= least),
    )


def _is_a_heading(text: str) -> bool:
    """Such as "THE END", "Part 2", "The Old House" or "[12]", but not "However," or "New York"."""
    if _HEADING.fullmatch(text) or (text.isupper() and len(text) > 2):
        return True
    words = text.split()
    capitals = sum(word[0].isupper() for word in words)
    is_a_title = text[0].isupper() and capitals > max(2, len(words) / 2)
    return is_a_title and not any(map(_ENDS_A_PHRASE.search, words))


def _likeness(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, one, other, False).ratio()


def _size(said: str) -> int:
    """In Latin letters, of which a Chinese character stands for about three."""
    return sum(3 if unicodedata.east_asian_width(letter) == "W" else 1 for letter in said)


def _codes(said: str) -> Array:
    return np.frombuffer(said.encode("utf-32-le"), np.uint32)
