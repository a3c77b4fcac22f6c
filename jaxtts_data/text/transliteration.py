"""Latin text in ASCII, spelled as the Unidecode package spells it.

DL-Art-School uses Unidecode, which is under the GPL. This covers the part that English
transcripts need, and refuses the rest.
"""

import functools
import unicodedata

from jaxtts_data.text.protocol import UnsupportedTextError

# Characters that are not a plain letter with accents, grouped by their spelling.
_SPELLINGS = {
    "": "\u00ad\u200c\u200d\u200e\u200f\u2060\ufeff",
    " ": "\u200b\u2028\u2029",
    "'": "‘’‛′´ʹʼ",
    '"': "“”‟¨ʺ",
    "`": "ʻʽ",
    "''": "″",
    ",": "‚¸",
    ",,": "„",
    "-": "‐‑‒–−¯",
    "--": "—―",
    "!": "¡",
    "?": "¿",
    "<": "‹",
    ">": "›",
    "<<": "«",
    ">>": "»",
    "*": "·•",
    "/": "÷⁄",
    "+-": "±",
    "x": "×",
    " 1/4": "¼",
    " 1/2": "½",
    " 3/4": "¾",
    "(c)": "©",
    "(r)": "®",
    "(tm)": "™",
    "deg": "°",
    "c/": "¢",
    "ps": "£",
    "y=": "¥",
    "eur": "€",
    "ae": "Ææ",
    "d": "ÐðĐđ",
    "h": "Ħħ",
    "i": "ı",
    "l": "ŁłĿŀ",
    "ng": "Ŋŋ",
    "o": "Øø",
    "oe": "Œœ",
    "ss": "ßẞ§",
    "th": "Þþ",
    "u": "µ",
}
# Blocks in which dropping the accents from the compatibility decomposition gives the spelling.
_DECOMPOSABLE = (
    range(0x00A0, 0x0250),  # Latin-1 and Latin Extended A and B
    range(0x0300, 0x0363),  # combining accents
    range(0x1E00, 0x1F00),  # Latin Extended Additional
    range(0x2000, 0x2017),  # spaces
    range(0x2024, 0x2030),  # ellipses
    range(0xFB00, 0xFB07),  # ligatures
)


def to_lower_ascii(text: str) -> str:
    """Returns lower-case ASCII. Which whitespace stands for a wide space is not specified."""
    if not text.isascii():
        text = text.translate(_table())
    if not text.isascii():
        raise UnsupportedTextError(
            "The text has a character that DLASTokenizer cannot transliterate: it covers Latin "
            "letters and common punctuation. Pass the transcripts through unidecode first."
        )
    return text.lower()


@functools.cache
def _table() -> dict[int, str]:
    table = {}
    for block in _DECOMPOSABLE:
        for code in block:
            parts = unicodedata.normalize("NFKD", chr(code))
            plain = "".join(part for part in parts if not "\u0300" <= part <= "\u036f")
            if plain.isascii():
                table[code] = plain
    return table | {ord(c): spelling for spelling, group in _SPELLINGS.items() for c in group}
