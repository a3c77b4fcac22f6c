"""Numbers and abbreviations in words, by num2words, and as DL-Art-School spells English."""

import functools
import importlib.metadata
import re
import threading
from collections.abc import Mapping

from num2words import num2words

from jaxtts_data.text.tokenizer import UnsupportedTextError

# num2words keeps a decimal's precision on an object that all threads share.
_NUM2WORDS_LOCK = threading.Lock()

# Those of XTTS and DL-Art-School in English. The order matters when one follows another without a
# space. "misess" is what the models learned.
ABBREVIATIONS = {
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
_DIGIT = re.compile(r"\d")
_INTEGER = re.compile(r"[0-9]+")
_ORDINAL = re.compile(r"([0-9]+)(?:st|nd|rd|th)")
_AMOUNT = r"[0-9.,]*[0-9]"


@functools.cache
def version() -> str:
    """Names the outside code that decides how numbers are spelled, for fingerprints."""
    return f"num2words-{importlib.metadata.version('num2words')}"


def in_words(number: str, language: str, **options: str) -> str:
    """Spells digits such as "12" or "1.5". The options are those of num2words."""
    try:
        with _NUM2WORDS_LOCK:
            value = float(number) if "." in number else int(number)
            return str(num2words(value, lang=language, **options))
    except NotImplementedError as error:
        if options.get("to") != "ordinal":
            raise _too_long() from error
        raise UnsupportedTextError(
            f'The text has an ordinal, such as "3.", which num2words cannot spell in language '
            f"{language!r}. Write it in words."
        ) from error
    except Exception as error:  # Each language of num2words has its own way to give up.
        raise _too_long() from error


def _too_long() -> UnsupportedTextError:
    return UnsupportedTextError(
        "The text has a number that is too long or too unusual to spell out. Write it in words."
    )


def expand_abbreviations(text: str, words: Mapping[str, str], ending: str = r"\.") -> str:
    """With `{"dr": "doctor"}`, "dr. lane" becomes "doctor lane"."""
    if words and re.search(rf"\b(?:{'|'.join(words)}){ending}", text, re.IGNORECASE):
        for short, word in words.items():
            text = re.sub(rf"\b{short}{ending}", word, text, flags=re.IGNORECASE)
    return text


def expand_numbers(text: str) -> str:
    """DL-Art-School's English, for lower-case ASCII: 1984 is "nineteen eighty-four".

    XTTS reads money, decimals and years differently, and a checkpoint knows only its own way.
    """
    if not _DIGIT.search(text):
        return text
    text = re.sub(r"[0-9][0-9,]+[0-9]", _without_commas, text)
    if re.search(r"[0-9]{37}", text):  # The original has no word above "decillion".
        raise _too_long()
    text = re.sub(rf"\$({_AMOUNT})", _money, text)
    text = re.sub(r"([0-9]+)\.([0-9]+)", r"\1 point \2", text)
    text = _ORDINAL.sub(_ordinal, text)
    return _INTEGER.sub(_integer, text)


def _words(number: int) -> str:
    return in_words(str(number), "en")


def _without_commas(match: re.Match[str]) -> str:
    return match[0].replace(",", "")


def _ordinal(match: re.Match[str]) -> str:
    return in_words(match[1], "en", to="ordinal")


def _money(match: re.Match[str]) -> str:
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


def _integer(match: re.Match[str]) -> str:
    number = int(match[0])
    if not 1000 < number < 3000 or 2000 <= number < 2010:
        return _words(number).replace(" and ", " ")
    century, year = divmod(number, 100)
    if year == 0:
        return f"{_words(century)} hundred"
    return f"{_words(century)} {'oh ' if year < 10 else ''}{_words(year)}"
