"""Cells as labels, and the texts that must not be stored: blank, damaged, or holding times."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Utterance

AS_WRITTEN = "If it is right, pass --as-written."
# Spreadsheets' errors, in the languages that they come in. "#WINNING!" is not one.
_ERROR_VALUE = re.compile(
    r"#¿?[^\W\da-z]+\?|#¡\S+!|#\w+[/_][^\sa-z]+|#{3,}|(Err[a-z]*|Fehler|Ошибка): ?5\d\d"
    r"|#(NV|SAKNAS|YOK|HIÁNYZIK)|#(VALUE|REF|NUM|NULL?|SPILL|CALC|ERROR|FIELD|BLOCKED|BUSY|UNKNOWN"
    r"|CONNECT|WERT|BEZUG|ZAHL|ÜBERLAUF|VALEUR|NOMBRE|VALORE?|NÚM|NULO|RIF|WAARDE|VERW|GETAL|LEEG"
    r"|ЗНАЧ|ССЫЛКА|ЧИСЛО|ПУСТО|ARG|ADR|LICZBA|VÄRDEFEL|VÆRDI|VERDI|REFERENS|REFERENCE|ARVO"
    r"|VIITTAUS|DEĞER|BAŞV|SAYI|HODNOTA|ODKAZ|ČÍSLO|ÉRTÉK|HIV|SZÁM|ΤΙΜΗ|ΑΝΑΦ)!"
)
# Question marks that start a text, or that are words of their own: "?ber", "???? ???", "Hi ???."
_LOST_WORDS = re.compile(
    r"^\W*\?|^[\W\d]*\?\?|\?[,.]?\s+\?\?|\?\?[,.]?\s+\?|\s\?\?+([,.](?!\.)|\s+[a-z]|\?\?)"
)
# "na?ve" and "don?t", but not the "?q=" of a URL, nor a space that is missing as in "what?no".
_LOST_LETTER = re.compile(
    r"\?(?!(no|not|yes|yeah|ok|okay|oh|well|you|he|she|it|we|they|the|this|that|and|but|so"
    r"|because|what|why|who|how|where|when|really|maybe)\b(?!\?\w)|\w+=)[a-zß-ÿ]"
)
_CODE_PAGES = ("cp1252", "cp1251", "mac_roman")
# What UTF-8 that was read in a code page turns back into, and ordinary text does not by chance.
_RESTORED = re.compile(r"[a-z][À-ž]|[À-ž][a-z]|[\u2010-\u2026\ufffd]|[^\0-\x7f]{2}")

_NUMBER, _CLOCK = r"\d+(?:[.,]\d+)?s?", r"\d+[:;]\d\d(?:[:;]\d\d)?(?:[.,:;]\d+)?"
# One of these shows timed text. No sentence has them.
_TIMED = re.compile(
    rf"""
    \d[:.,]\d+s?\s*(?:-+>|→)\s*\d+[:.,]\d           # SRT, WebVTT, and what Whisper prints
    | \d[:;]\d\d[.,:;]\d+\s*[-–,\s]\s*\d+[:;]\d\d   # SBV, ASS and editors' timecodes
    | [\[(<\#]\d+:\d\d[.,:]\d | ^\[\d+:\d\d\]       # LRC, and stamps in brackets
    | (?:^\W?|\t)(?:{_NUMBER}|{_CLOCK})\ *\t\ *\d   # Audacity's and ELAN's labels
    | ^\W?\d+[.,]\d{{3,}}s?(?:\t|[\s,;|-]+\d+\.\d{{3}})
    | ^\S+\ \S+\ (?:\S+\ )?0\.\d\d+\ \d+\.\d\d      # NIST's STM, CTM and RTTM
    | ^\W?0+(?:[.:]\d+)+s?[\s,;|-]+\d+[.:]\d        # A first line, which starts near zero
    | ^\W?0?0:0\d\W*\s[^\sa-z] | ^0\s+\d{{4,}}\s | \s\s0?0:0\d$
    | <\|\d+\.\d+\|> | ^[\[{{]\d+[\]}}][\[{{]\d+[\]}}] | \bxmin\ =\ \d | "start":\s*\d | \bbegin="\d
    """,
    re.VERBOSE | re.MULTILINE,
)
# It takes two lines of these, since a sentence too may start "10:30" or hold "1.5 2.5".
_MAYBE_TIMED = re.compile(
    rf"^\W?(?:{_CLOCK}|{_NUMBER}[\s,;|-]+{_NUMBER}[\s,;|:\])])|^.*\s\d+\.\d+\s+\d+\.\d+\s"
    rf"|^.{{0,40}}(?:\s\s|[\t(\[]){_CLOCK}[)\]]?(?::|$)",
    re.MULTILINE,
)
# All timed text has these, and they are quick to find.
_TWO_NUMBERS = re.compile(r"[0-9][^0-9]{1,14}[0-9]")
_LABELS = ("text", "speaker", "id", "language", "split")
_WORDED = frozenset({*_LABELS, "raw_text", "caption"} - {"id"})


def label(value: Any, name: str) -> str:
    """A cell that should hold a name or a text. JSON and Parquet may hold a number or null."""
    if isinstance(value, str):
        return value.strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, int | float):
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if isinstance(value, list) and len(value) == 1:
        return label(value[0], name)
    raise RejectedError("bad_cell", f"The {name} should be text, but is {str(value)[:80]}.")


def transcribed(utterance: Utterance, source: Source) -> Item:
    """As `checked`, for a format that should have text. The text is stripped, and not blank."""
    text = utterance.text.strip()
    if not text.strip("\u200b\ufeff"):
        return Rejection(utterance.id, "blank_text", utterance.where, "The text is blank.")
    return checked(utterance if text == utterance.text else utterance.replace(text=text), source)


def checked(utterance: Utterance, source: Source) -> Item:
    """Rejects an utterance with a damaged label. Another field that holds an error is left out."""
    if source.intake.as_written:
        return utterance
    try:
        for name in _LABELS:
            if value := getattr(utterance, name):
                check_cell(name, value)
    except RejectedError as error:
        return Rejection(utterance.id, error.reason, utterance.where, f"{error} {AS_WRITTEN}")
    for name, value in utterance.fields.items():
        try:
            check_cell(name, value)
        except RejectedError:
            fields = {key: cell for key, cell in utterance.fields.items() if key != name}
            notes = (*utterance.notes, f"damaged_{name}_left_out")
            utterance = utterance.replace(fields=fields, notes=notes)
    return utterance


def check_cell(name: str, value: Any) -> None:
    """Raises `RejectedError` if a label or a field is not what its writer meant it to be."""
    if not value or not isinstance(value, str):
        return
    cause = ""
    if ("#" in value or ":" in value) and _ERROR_VALUE.fullmatch(value):
        cause = "a spreadsheet's error. Format the column as text, and enter it again"
    elif name in _WORDED and ("?" in value or not value.isascii()):
        cause = _damage_by_encoding(value)
    if cause:
        raise RejectedError("damaged_text", f"The {name} {value[:80]!r} is {cause}.")
    if name == "text" and is_timed(value):
        raise RejectedError("not_a_transcript", about_times("The text", value))


def is_timed(text: str) -> bool:
    """Whether a text is subtitles, labels or alignments, whose times are not spoken."""
    return bool(_TWO_NUMBERS.search(text)) and (
        bool(_TIMED.search(text)) or len(_MAYBE_TIMED.findall(text)) > 1
    )


def about_times(subject: str, text: str) -> str:
    return (
        f"{subject} holds times, as subtitles and labels do: {text[:60]!r}. --format cues reads "
        "SRT, WebVTT, Audacity's labels and Whisper's JSON beside their recordings. Otherwise keep "
        "only the words, or make a table with the columns audio, start, end and text."
    )


def are_timed(lines: Sequence[str]) -> bool:
    """Whether a file's lines are subtitles or labels. A book may hold a few times too."""
    timed = sum(bool(_TIMED.search(line) or _MAYBE_TIMED.search(line)) for line in lines)
    return 5 * timed >= len(lines) and (timed > 1 or any(map(_TIMED.search, lines)))


def _damage_by_encoding(text: str) -> str:
    """What an encoding has done to a text, and what mends that. "" if it has done nothing."""
    lost = "damaged: an encoding has lost some of its letters. Save the original again as UTF-8"
    if "\ufffd" in text or ("?" in text and _LOST_WORDS.search(text)):
        return lost
    for code_page in _CODE_PAGES:
        with suppress(UnicodeError):
            data = text.encode(code_page)  # A text that fails here was never in this code page.
            if _LOST_LETTER.search(text):
                return lost
            # The second byte of a last "à" reads as a space, which has been stripped.
            data += b"\xa0" * data.endswith(b"\xc3")
            if not text.isascii() and _RESTORED.search(meant := data.decode()):
                return f"UTF-8 read as {code_page}. Check --encoding, or write it {meant[:80]!r}"
    return ""
