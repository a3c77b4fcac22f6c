"""A user's pronunciation dictionary, as the Montreal Forced Aligner and CMUdict write them."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxtts_data.amphion import PHONES
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.languages import base_language
from jaxtts_data.base.wording import some_of
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.source import Source
from jaxtts_data.extractors.pronunciation.arpabet import spells
from jaxtts_data.extractors.pronunciation.clauses import in_ascii, unreadable
from jaxtts_data.storage.disk import StrPath

ARPABET = PHONES[: PHONES.index("sp")]

Entries = dict[str, list[list[str]]]
"""Each word's pronunciations, with the usual one first, under the word's `key`.

Initials stay in capitals, so that an entry for "IT" leaves "it" alone.
"""

STAND_IN = "[\U000f0000-\U000ffffd]"
"""Matches a private character that holds the place of a word which the lexicon has."""

_FIRST_STAND_IN, _LONGEST_ENTRY, _LONGEST_INITIALS = 0xF0000, 24, 4
_TOKEN = re.compile(r"""(?<!\S)(["'(]*)([^\s.,;:!?"'()]\S*?)(\.?)(["').,;:!?]*)(?!\S)""")
_COMMENT = re.compile(r"^\s*(?:;;;|#(?:#|\s|$)).*|\s#(?:\s.*)?$")
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_PROBABILITY = re.compile(r"\d+(?:[.,]\d+)?(?:e[-+]\d+)?", re.IGNORECASE)
_NO_SPEECH = ("spn", "nsn", "sil", "sp")
_HEADER = re.compile(r"words?\s+(?:phones|phonemes|pronunciations?)", re.IGNORECASE)
_LANGUAGE = re.compile(r'(?i)\s*"?(?:#+|;;;) ?language ?: ?([a-z]{2,3}(?:[-_]\w+)*)"?\s*')
_ENGLISH = "English is in ARPAbet, as in 'T AH0 M EY1 T OW2', except with `phones --ipa`."
_FORM = "a word and its phones, as in 'tomato T AH0 M EY1 T OW2' or 'Haus h aʊ s'"


class Lexicon(NamedTuple):
    """The entries in ARPAbet serve English. The others are under their language, or under ""."""

    arpabet: Entries
    ipa: dict[str, Entries]

    def ipa_of(self, language: str) -> Entries:
        return self.ipa.get(base_language(language)) or self.ipa.get("", {})

    @property
    def digest(self) -> str:
        ipa = sorted((language, sorted(words.items())) for language, words in self.ipa.items())
        return digest(sorted(self.arpabet.items()), ipa)[:16]

    def check(self, in_ipa: Sequence[str], has_arpabet: bool) -> None:
        """Raises `OptionError` if it would serve none of a corpus's languages, or a wrong one."""
        if "" in self.ipa and len(names := sorted(set(map(base_language, in_ipa)))) > 1:
            raise OptionError(
                f"The lexicon does not say whether its IPA is of {some_of(names)}. Put a line "
                f"such as '# language: {names[0]}' above each language's entries."
            )
        if "" in self.ipa and not in_ipa:
            raise OptionError(
                f"The lexicon's entry for {some_of(self.ipa[''])} is in IPA, which no record is. "
                f"{_ENGLISH}"
            )
        if any(self) and not (has_arpabet and self.arpabet) and not any(map(self.ipa_of, in_ipa)):
            has = f"IPA for {some_of(self.ipa)}" if self.ipa else "ARPAbet"
            raise OptionError(f"The lexicon is in {has}, which no record is. {_ENGLISH}")


def key(word: str) -> str:
    return in_ascii(unicodedata.normalize("NFC", word.lower())).replace("i\u0307", "i")


def set_aside(
    text: str, entries: Entries, *, unless: re.Pattern[str] | None = None, spaced: bool = True
) -> tuple[str, dict[str, str]]:
    """Puts a `STAND_IN` for each word that has an entry. Also returns each one's key.

    Args:
        unless: Words that stay.
        spaced: False for a script without spaces, in which the longest entry is taken.
    """
    if odd := re.search(STAND_IN, text):
        raise unreadable(odd[0])
    keys: dict[str, str] = {}
    is_shouted = bool(unless) and text.isupper()

    def stand_in(word: str, ending: str = "") -> str:
        character = chr(_FIRST_STAND_IN + len(keys))
        keys[character] = (word if word in entries else key(word)) + ending
        return character

    def is_given(word: str) -> bool:
        is_initials = word.isupper() and word in entries and not (is_shouted and " " in text)
        return is_initials or (key(word) in entries and not (unless and unless.fullmatch(word)))

    def in_part(part: str) -> str:
        """As in "José-style", and the English "José's"."""
        stem = part.removesuffix("'s") if unless else part
        is_found = len(stem) > 2 and is_given(stem)
        return stand_in(stem, part[len(stem) :]) if is_found else part

    def in_token(token: re.Match[str]) -> str:
        before, word, stop, after = token.groups()
        rest = text[token.end() :]
        # "Dr." keeps its stop as part of the word, but not the "in." that ends a sentence.
        if (
            key(word + stop) in entries
            and stop
            and (key(word) not in entries or rest[:2].islower())
        ):
            return before + stand_in(word + stop) + stop * (not rest) + after
        found = stand_in(word) if is_given(word) else "-".join(map(in_part, word.split("-")))
        return before + found + stop + after

    if not entries:
        return text, keys
    if spaced:
        return _TOKEN.sub(in_token, text), keys
    units, pieces = re.findall(r"[A-Za-z\d]+|.", text), []
    while units:
        sizes = range(min(len(units), _LONGEST_ENTRY), 0, -1)
        words = ((size, "".join(units[:size])) for size in sizes)
        size = next((size for size, word in words if word in entries or key(word) in entries), 0)
        pieces.append(stand_in("".join(units[:size])) if size else units[0])
        del units[: size or 1]
    return "".join(pieces), keys


def read(file: StrPath | None) -> Lexicon:
    """Raises `InputError` at a line that is not an entry, and names the line."""
    lexicon = Lexicon({}, {})
    if file is None:
        return lexicon
    path = Path(file).expanduser().absolute()
    entries, language = [], ""
    for number, line in _lines(path):
        if heading := _LANGUAGE.fullmatch(line):
            language = base_language(heading[1])
            continue
        if re.fullmatch(r'"[^"\t]+"(?:\t"?[^"\t]*"?)+', line):  # As a spreadsheet may save it.
            line = line.replace('"', "")
        line = _COMMENT.sub("", line).strip()
        if line and not _HEADER.fullmatch(line):
            try:
                entries.append((*_entry(line), language))
            except ValueError as error:
                raise InputError(
                    f"{path}, line {number} {error}: {line[:60]!r}. A line has {_FORM}."
                ) from None
    for word, _, phones, language in sorted(entries, key=lambda entry: -entry[1]):
        is_mark = not word.strip(".,;:!?-\"'()")
        if not is_mark and " ".join(phones).lower() not in _NO_SPEECH:
            is_ipa = phones[0] not in ARPABET
            words = lexicon.ipa.setdefault(language, {}) if is_ipa else lexicon.arpabet
            ways = words.setdefault(word, [])
            ways += [phones] * (phones not in ways)
    if "" in lexicon.ipa and len(lexicon.ipa) > 1:
        raise InputError(f"{path} has IPA above its first '# language:' line. Add one above that.")
    if not any(lexicon):
        raise InputError(f"{path} has no pronunciations. Give each line {_FORM}.")
    return lexicon


def _lines(path: Path) -> list[tuple[int, str]]:
    try:
        return list(text.lines(path, Source(path)))
    except text.EncodingError:
        if not (content := path.read_bytes()).startswith(b";;;"):
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        return list(enumerate(content.decode("latin-1").split("\n"), 1))  # CMUdict 0.7 is so.


def _entry(line: str) -> tuple[str, float, list[str]]:
    """The word, how likely this way of saying it is, and the phones."""
    if "\t" in line and len(line.partition("\t")[0].split()) > 1:
        raise ValueError("has several words before its tab")
    word, *phones = line.split()
    if re.search(r'.[;|]|\D,|\d,\D|^".*"$', word):
        raise ValueError("has quotes or a separator other than spaces and tabs")
    # MFA may put up to four numbers before the phones. The first is the probability.
    numbers = []
    while phones and _PROBABILITY.fullmatch(phones[0]):
        numbers.append(float(phones.pop(0).replace(",", ".")))
    if not phones:
        raise ValueError("has no phones")
    word, phones = _VARIANT.sub("", word), _phones(word, phones)
    return word if _is_initials(word, phones) else key(word), [*numbers, 1.0][0], phones


def _is_initials(word: str, phones: list[str]) -> bool:
    """CMUdict writes every word in capitals, so in ARPAbet only the phones can show it."""
    if not (word.isupper() and word.isalpha() and 1 < len(word) <= _LONGEST_INITIALS):
        return False
    return phones[0] not in ARPABET or (word.isascii() and spells(phones, word.lower()))


def _phones(word: str, phones: list[str]) -> list[str]:
    capitals = [phone.upper() for phone in phones]
    has_stress = word.isascii() and any(phone[-1] in "012" for phone in phones)
    if set(capitals) <= set(ARPABET) and (capitals == phones or has_stress):
        return capitals
    if len(phones) == 1 and phones[0].lower() in _NO_SPEECH:
        return phones
    # IPA is often written between slashes, with stops between syllables.
    ipa = unicodedata.normalize("NFD", re.sub(r"[/\[\].]", "", " ".join(phones))).split()
    odd = [phone for phone in ipa if re.search(r"[!-/:-`{-~]", phone)]
    if odd or not ipa:
        phone = next((phone for phone in odd if phone not in ARPABET), (odd or phones)[0])
        raise ValueError(f"is neither all ARPAbet nor all IPA, at {phone!r}")
    return ipa
