"""Written English as the words that a reader says: "Dr. Lee" is "doctor lee"."""

import re
import unicodedata

from jaxtts_data.text import english, spelling
from jaxtts_data.text.protocol import UnsupportedTextError

MARKS = (",", ".", "!", "?", "<B_start>", "<B_end>", "<I_start>", "<I_end>")
"""What a text holds besides words: punctuation, and CapSpeech's marks round a sound effect."""

_SOUND_MARK = re.compile(r"(<[BI]_(?:start|end)>)")
_PLAIN = str.maketrans(
    {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "th", "þ": "th", "ı": "i"}
    | dict.fromkeys("‘’ʼ`´", "'")
    | dict.fromkeys(("—", "–", "―"), " -- ")
    | {"½": " a half ", "¼": " a quarter ", "¾": " three quarters ", "−": "-", "\xad": ""}
)
_SYMBOLS = {"&": "and", "@": "at", "%": "percent", "+": "plus", "=": "equals", "°": "degrees"}
_CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro"}
_ABBREVIATIONS = english.ABBREVIATIONS | {
    "mrs": "missus",
    "ms": "ms",
    "prof": "professor",
    "mt": "mount",
    "vs": "versus",
    "etc": "etc",
}
_MONEY = re.compile(r"([$£€]) ?(\d+(?:,\d{3})*)(\.\d+)?( (?:thousand|[mb]illion|trillion)\b)?")
# Letters with stops, as in "u.s.", come first. Then come words, and then punctuation.
_TOKEN = re.compile(r"((?:[a-z]\.){2,})|([a-z]+(?:'[a-z]+)*)|([.!?]|[,;:]|--)")


def spoken(text: str) -> list[str]:
    """A text's words in lower case, and its `MARKS`. A letter said by name ends in a stop: "a.".

    Raises:
        UnsupportedTextError: if it has letters of another script, or a number too long to say.
    """
    tokens: list[str] = []
    for part in _SOUND_MARK.split(text):
        if part in MARKS:
            tokens.append(part)
            continue
        for letters, word, mark in _TOKEN.findall(_in_words(_plain(part))):
            if not mark:
                tokens += [word] if word else re.findall(r"[a-z]\.", letters)
            elif tokens and tokens[-1] not in MARKS:
                tokens.append(mark if mark in MARKS else ",")
    return tokens


def _plain(text: str) -> str:
    """Lower case without accents."""
    text = unicodedata.normalize("NFKD", text.lower().translate(_PLAIN)).lower()
    text = "".join(letter for letter in text if not unicodedata.combining(letter))
    if foreign := [letter for letter in text if letter.isalnum() and not letter.isascii()]:
        raise UnsupportedTextError(
            f"The text has {foreign[0]!r}, which is no letter of English. "
            "Write the word in Latin letters, or correct the record's language."
        )
    return text


def _in_words(text: str) -> str:
    text = re.sub(r"(?:\bno\. ?|#)(?=\d)", "number ", text)
    text = re.sub(r"(?<=\b(?:mr|dr))(?= [a-z])", ".", text)
    text = spelling.expand_abbreviations(text, {k: f"{v} " for k, v in _ABBREVIATIONS.items()})
    text = _MONEY.sub(_money, text)
    text = re.sub(r"(?<!\S)-(?=\d)", "minus ", text)
    text = re.sub(r"\b(\d?\d):([0-5]\d)\b", _time, text)
    text = re.sub(r"(?<![a-z.])\.(\d+)", lambda match: f" point {' '.join(match[1])}", text)
    text = re.sub(r"\b(\d*0)'?s\b", _decade, text)
    text = re.sub(r"\b\d{1,3}(?:,\d{3})+\b", _quantity, text)
    text = re.sub(r"(?<=\d),(?=\d{1,2}\b)", ", ", text)
    text = re.sub(r"\b0\d+\b", lambda match: " ".join(match[0]), text)
    text = re.sub(r"\d[\d,]*(?:(?:st|nd|rd|th)\b)?", _number, text)
    return "".join(f" {_SYMBOLS[sign]} " if sign in _SYMBOLS else sign for sign in text)


def _money(match: re.Match[str]) -> str:
    sign, units, fraction, scale = match.groups("")
    has_cents = len(fraction) == len(".00") and not scale
    amount = units if has_cents else units + fraction + scale
    said = f"{amount} {_CURRENCIES[sign]}{'' if amount == '1' else 's'}"
    if has_cents and (cents := int(fraction[1:])):
        coin = ("penny", "pence") if sign == "£" else ("cent", "cents")
        said = f"{'' if units == '0' else said} {cents} {coin[cents > 1]}"
    return f" {said} "


def _time(match: re.Match[str]) -> str:
    hour, minute = int(match[1]), int(match[2])
    return f"{hour} {'oh ' if minute < 10 else ''}{minute}" if minute else f"{hour} o'clock"


def _decade(match: re.Match[str]) -> str:
    return re.sub("y$", "ie", english.expand_numbers(match[1])) + "s"


def _quantity(match: re.Match[str]) -> str:
    """1,984 is no year."""
    words = spelling.in_words(match[0].replace(",", ""), "en")
    return f" {words.replace(',', '').replace(' and ', ' ')} "


def _number(match: re.Match[str]) -> str:
    digits = match[0].rstrip(",")
    return f" {english.expand_numbers(digits).replace(',', '')} {match[0][len(digits) :]}"
