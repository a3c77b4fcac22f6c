"""A tokenizer that needs no vocabulary file."""

import functools
import hashlib
import json
import math
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Self, SupportsInt

import pyarrow as pa

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.text.tokenizer import unknown_id

# Raise this whenever a text's ids change: it keys the token cache.
_CLEANING_VERSION = 1

_PADDING_ID, _UNKNOWN_ID, _FIRST_ID = 0, 1, 2


def _span(first: str, last: str) -> str:
    return "".join(map(chr, range(ord(first), ord(last) + 1)))


# Checkpoints depend on these positions: only ever append.
_DEFAULT_ALPHABET = "".join(
    [
        " " + string.ascii_letters + string.digits + string.punctuation,
        "¡¿«»‹›‘’‚“”„‐‑–—…·°£€ªº№ʼ",
        _span("À", "ſ") + "ȘșȚțẞ",  # Latin-1 and Latin Extended-A
        _span("Ѐ", "џ") + "Ґґ",  # Slavic Cyrillic
    ]
)


@dataclass(frozen=True)
class CharacterTokenizer:
    """One id a character: 0 is padding, 1 is unknown, and `alphabet[i]` is `i + 2`.

    Text is first put in Unicode's composed form (NFC) and stripped, and each run of whitespace
    becomes one space. Numbers are not spelled out.

    Attributes:
        alphabet: The known characters, in the order of their ids. The default has ASCII, the
            letters of European languages in Latin and Cyrillic script, and their punctuation.
        lowercase: Whether to lower-case the text. Turn it off for phonetic alphabets.
    """

    alphabet: str = _DEFAULT_ALPHABET
    lowercase: bool = field(default=True, kw_only=True)

    reserved_ids: ClassVar[frozenset[int]] = frozenset({_PADDING_ID, _UNKNOWN_ID})
    """Padding and unknown."""

    def __post_init__(self) -> None:
        if not isinstance(self.alphabet, str) or not self.alphabet:
            raise OptionError(
                f'alphabet must be a string of characters, such as " abc", not {self.alphabet!r}.'
            )
        if repeated := "".join(c for c, count in Counter(self.alphabet).items() if count > 1):
            raise OptionError(f"alphabet repeats {repeated!r}. List each character once.")
        if self.lowercase:
            known = set(self.alphabet)
            if lost := "".join(c for c in self.alphabet if not known.issuperset(_lower(c))):
                raise OptionError(
                    f"alphabet has the capitals {lost!r} without their small letters, so they "
                    "would all be unknown. Add the small letters, or pass lowercase=False."
                )

    @classmethod
    def from_texts(cls, texts: str | Iterable[str | None], *, lowercase: bool = True) -> Self:
        """Returns a tokenizer of the characters in `texts`, in code point order.

        `texts` is one text or many, such as `corpus.column("text")`. Missing ones are passed over.
        Other texts give other ids, so save `alphabet` with the checkpoint.
        """
        seen: set[str] = set()
        for text in _strings(texts):
            seen.update(_clean(text, lowercase))
        if not seen:
            raise InputError("The texts hold no characters. Pass a corpus's transcripts.")
        return cls("".join(sorted(seen | {" "})), lowercase=lowercase)

    @property
    def vocab_size(self) -> int:
        """The largest id plus one: the rows that an embedding needs."""
        return _FIRST_ID + len(self.alphabet)

    @property
    def fingerprint(self) -> str:
        options = json.dumps([self.alphabet, bool(self.lowercase)])
        return f"characters-{_CLEANING_VERSION}-{hashlib.sha256(options.encode()).hexdigest()}"

    def clean(self, text: str, language: str = "", /) -> str:
        """Returns the text whose characters are encoded. The language has no effect."""
        return _clean(text, self.lowercase)

    def encode(self, text: str, language: str = "", /) -> list[int]:
        """Returns an id for each character of the cleaned text. The language has no effect."""
        ids = _ids(self.alphabet)
        return [ids.get(character, _UNKNOWN_ID) for character in self.clean(text)]

    def decode(self, ids: Iterable[SupportsInt]) -> str:
        """Returns the cleaned text. Padding is dropped, and an unknown character is `[UNK]`."""
        tokens = ["", "[UNK]", *self.alphabet]
        characters = []
        for i in map(int, ids):
            if not 0 <= i < len(tokens):
                raise unknown_id(i, len(tokens))
            characters.append(tokens[i])
        return "".join(characters)

    def __repr__(self) -> str:
        alphabet = "" if self.alphabet == _DEFAULT_ALPHABET else f"{self.alphabet!r}, "
        return f"CharacterTokenizer({alphabet}lowercase={self.lowercase})"


@functools.lru_cache(maxsize=16)
def _ids(alphabet: str) -> dict[str, int]:
    return {character: i for i, character in enumerate(alphabet, _FIRST_ID)}


def _strings(texts: object) -> Iterator[str]:
    advice = 'Pass the transcripts, such as corpus.column("text").'
    if isinstance(texts, str):
        texts = [texts]
    # A table or a dict would give the names of its columns, or its keys.
    is_table = isinstance(texts, Mapping) or hasattr(texts, "columns")
    if is_table or not isinstance(texts, Iterable):
        raise InputError(f"texts must be strings, not a {type(texts).__name__}. {advice}")
    for number, text in enumerate(texts):
        if isinstance(text, pa.Scalar):
            text = text.as_py()
        if isinstance(text, str):
            yield text
        elif not _is_missing(text):
            raise InputError(f"texts[{number}] is {text!r:.60}, which is not a string. {advice}")


def _is_missing(cell: object) -> bool:
    """Whether it is None, or the NaN or NA that pandas puts in an empty cell."""
    is_nan = isinstance(cell, float) and math.isnan(cell)
    return cell is None or is_nan or type(cell).__name__ == "NAType"


def _lower(text: str) -> str:
    return text.replace("İ", "i").lower()  # str.lower would leave a second dot on the i.


def _clean(text: str, lowercase: bool) -> str:
    text = unicodedata.normalize("NFC", text)
    return " ".join((_lower(text) if lowercase else text).split())
