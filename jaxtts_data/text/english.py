"""English abbreviations and numbers in words, as XTTS and DL-Art-School spell them.

The two agree on abbreviations and ordinals. They read money, decimals and years differently, and
a checkpoint knows only its own way. All functions take lower-case text.
"""

import contextlib
import functools
import importlib.metadata
import re
import threading

from num2words import num2words

from jaxtts_data.text.protocol import UnsupportedTextError

# The order matters when one follows another without a space. "misess" is what the models learned.
_ABBREVIATIONS = {
    "mrs": "misess",
    "mr": "mister",
    "dr": "doctor",
    "st": "saint",
    "co": "company",
    "jr": "junior",
    "maj": "major",
    "gen": "general",
    "drs": "doctors",
    "rev": "reverend",
    "lt": "lieutenant",
    "hon": "honorable",
    "sgt": "sergeant",
    "capt": "captain",
    "esq": "esquire",
    "ltd": "limited",
    "col": "colonel",
    "ft": "fort",
}
_ANY_ABBREVIATION = re.compile(rf"\b(?:{'|'.join(_ABBREVIATIONS)})\.", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_INTEGER = re.compile(r"[0-9]+")
_ORDINAL = re.compile(r"([0-9]+)(?:st|nd|rd|th)")
_AMOUNT = r"[0-9.,]*[0-9]"

# num2words keeps a decimal's precision on an object that all threads share.
_NUM2WORDS_LOCK = threading.Lock()


@functools.cache
def spelling_version() -> str:
    """Names the outside code that decides how numbers are spelled, for fingerprints."""
    return f"num2words-{importlib.metadata.version('num2words')}"


def expand_abbreviations(text: str) -> str:
    if _ANY_ABBREVIATION.search(text):
        for short, word in _ABBREVIATIONS.items():
            text = re.sub(rf"\b{short}\.", word, text, flags=re.IGNORECASE)
    return text


def expand_numbers_xtts(text: str) -> str:
    """Reads 1984 as "one thousand, nine hundred and eighty-four", and knows £, $ and €."""
    if not _DIGIT.search(text):
        return text
    text = re.sub(r"\b\d{1,3}(?:,\d{3})*(?:\.\d+)?\b", _without_commas, text)
    # At an amount that is no number, such as $1.2.3, Coqui gives up on this sign and the next.
    with contextlib.suppress(ValueError, ArithmeticError):
        for sign, currency in (("£", "GBP"), (r"\$", "USD"), ("€", "EUR")):
            money = functools.partial(_money_xtts, currency)
            text = re.sub(f"{sign}{_AMOUNT}|{_AMOUNT}{sign}", money, text)
    try:
        text = re.sub(r"[0-9]+[.,][0-9]+", lambda m: _words(float(m[0].replace(",", "."))), text)
        text = _ORDINAL.sub(_ordinal, text)
        return _INTEGER.sub(lambda m: _words(int(m[0])), text)
    except (ValueError, ArithmeticError):
        raise _too_long() from None


def expand_numbers_dlas(text: str) -> str:
    """Reads 1984 as "nineteen eighty-four", and knows only $. The text must be ASCII."""
    if not _DIGIT.search(text):
        return text
    text = re.sub(r"[0-9][0-9,]+[0-9]", _without_commas, text)
    if re.search(r"[0-9]{37}", text):  # The original has no word above "decillion".
        raise _too_long()
    text = re.sub(rf"\$({_AMOUNT})", _money_dlas, text)
    text = re.sub(r"([0-9]+)\.([0-9]+)", r"\1 point \2", text)
    text = _ORDINAL.sub(_ordinal, text)
    return _INTEGER.sub(_integer_dlas, text)


def _words(number: float, **options: str) -> str:
    with _NUM2WORDS_LOCK:
        return str(num2words(number, lang="en", **options))


def _without_commas(match: re.Match[str]) -> str:
    return match[0].replace(",", "")


def _ordinal(match: re.Match[str]) -> str:
    return _words(int(match[1]), to="ordinal")


def _money_xtts(currency: str, match: re.Match[str]) -> str:
    amount = float(match[0].strip("£$€").replace(",", "."))
    words = _words(amount, to="currency", currency=currency)
    return words.rpartition(", ")[0] if amount.is_integer() else words


def _money_dlas(match: re.Match[str]) -> str:
    """Names the units and leaves the digits. As in the original, $1.5 has five cents."""
    parts = match[1].split(".")
    if len(parts) > 2:
        return f"{match[1]} dollars"
    if "," in match[1]:
        raise UnsupportedTextError(
            "The text has a dollar amount with a misplaced comma. Write the amount in words."
        )
    counts = zip((int(part or 0) for part in parts), ("dollar", "cent"), strict=False)
    spoken = [f"{count} {unit}{'s' if count > 1 else ''}" for count, unit in counts if count]
    return ", ".join(spoken) or "zero dollars"


def _integer_dlas(match: re.Match[str]) -> str:
    number = int(match[0])
    if not 1000 < number < 3000 or 2000 <= number < 2010:
        return _words(number).replace(" and ", " ")
    century, year = divmod(number, 100)
    if year == 0:
        return f"{_words(century)} hundred"
    return f"{_words(century)} {'oh ' if year < 10 else ''}{_words(year)}"


def _too_long() -> UnsupportedTextError:
    return UnsupportedTextError(
        "The text has a number that is too long to spell out. Write it in words."
    )
