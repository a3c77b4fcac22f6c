"""Numbers and abbreviations in words, in any language that num2words knows."""

import functools
import importlib.metadata
import re
import threading
from collections.abc import Mapping

from num2words import num2words

from jaxtts_data.text.protocol import UnsupportedTextError

# num2words keeps a decimal's precision on an object that all threads share.
_NUM2WORDS_LOCK = threading.Lock()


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
            raise too_long() from error
        raise UnsupportedTextError(
            f'The text has an ordinal, such as "3.", which num2words cannot spell in language '
            f"{language!r}. Write it in words."
        ) from error
    except Exception as error:  # Each language of num2words has its own way to give up.
        raise too_long() from error


def too_long() -> UnsupportedTextError:
    return UnsupportedTextError(
        "The text has a number that is too long or too unusual to spell out. Write it in words."
    )


def has_abbreviation(text: str, words: Mapping[str, str], ending: str) -> bool:
    """Whether a key of `words` starts a word of the text, and the pattern `ending` follows it."""
    return bool(words and re.search(rf"\b(?:{'|'.join(words)}){ending}", text, re.IGNORECASE))


def expand_abbreviations(text: str, words: Mapping[str, str], ending: str = r"\.") -> str:
    """With `{"dr": "doctor"}`, "dr. lane" becomes "doctor lane"."""
    if has_abbreviation(text, words, ending):
        for short, word in words.items():
            text = re.sub(rf"\b{short}{ending}", word, text, flags=re.IGNORECASE)
    return text
