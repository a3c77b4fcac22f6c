"""The tokenizer of F5-TTS and E2: characters, and pinyin syllables for Chinese."""

import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, SupportsInt

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import InputError
from jaxtts_data.base.options import one_of
from jaxtts_data.text import romanisers
from jaxtts_data.text.tokenizer import UnsupportedTextError, unknown_id

# Raise this whenever a text's ids change: it keys the token cache.
_CLEANING_VERSION = 2

PADDING_ID = -1
_SPACE_ID = 0
_PUNCTUATION = str.maketrans("“”‘’;", "\"\"'',")
_NO_SPACE_AFTER = (" ", ":", "'", '"')
# pypinyin reads these, though F5-TTS does not count them as Chinese: the zero of dates, and
# characters of the Private Use Area and the Compatibility Ideographs.
_READ_WITHOUT_A_SPACE = re.compile("[\u3007\ue815-\ue864\uf900-\ufaff]")


@dataclass(frozen=True, init=False, repr=False)
class F5Tokenizer:
    """Gives the ids of F5-TTS: a token's id is its line in `vocab.txt`, counted from 0.

    Args:
        path: The checkpoint's `vocab.txt`. It is read once, and held by content.
        pinyin: True prepares the text as the released checkpoints expect, in any language, and
            needs the extra `f5`. False takes each character as it is, like F5-TTS's "char".
        unknown: What a token that the vocabulary lacks does: "exclude" leaves its record out, and
            "space" turns it into a space, as F5-TTS does.
    """

    tokens: tuple[str, ...]
    pinyin: bool
    unknown: Literal["exclude", "space"]

    reserved_ids: ClassVar[frozenset[int]] = frozenset()
    """None: id 0 is the space, and padding is -1."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        pinyin: bool = True,
        unknown: Literal["exclude", "space"] = "exclude",
    ) -> None:
        object.__setattr__(self, "pinyin", one_of("pinyin", pinyin, (True, False)))
        object.__setattr__(self, "unknown", one_of("unknown", unknown, ("exclude", "space")))
        object.__setattr__(self, "tokens", _read(Path(path)))

    @property
    def vocab_size(self) -> int:
        """The largest id plus one. The model adds a row of its own for padding."""
        return len(self.tokens)

    @property
    def fingerprint(self) -> str:
        return f"f5-{_CLEANING_VERSION}-{digest(self.tokens, self.pinyin, self.unknown)}"

    def clean(self, text: str, language: str = "", /) -> str:
        """Returns the text's tokens, joined. The language has no effect."""
        return "".join(self._split(text))

    def encode(self, text: str, language: str = "", /) -> list[int]:
        """Returns an id for each character or syllable. The language has no effect."""
        tokens = self._split(text)
        if self.unknown == "exclude" and not all(token in self._ids for token in tokens):
            raise UnsupportedTextError(
                "The text has a character or a syllable that vocab.txt lacks. Clean the text, add "
                'lines to the end of the file, or pass unknown="space" to do as F5-TTS does.'
            )
        return [self._ids.get(token, _SPACE_ID) for token in tokens]

    def decode(self, ids: Iterable[SupportsInt]) -> str:
        """Returns the cleaned text. Padding is dropped."""
        real = [i for i in map(int, ids) if i != PADDING_ID]
        if outside := [i for i in real if not 0 <= i < self.vocab_size]:
            raise unknown_id(outside[0], self.vocab_size)
        return "".join(self.tokens[i] for i in real)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        """As in F5-TTS, a token that is listed twice has the id of its later line."""
        return {token: number for number, token in enumerate(self.tokens)}

    def _split(self, text: str) -> list[str]:
        return _with_pinyin(text) if self.pinyin else list(text)

    def __repr__(self) -> str:
        vocabulary = f"<{self.vocab_size} ids, sha256 {digest(self.tokens)[:12]}>"
        return f"F5Tokenizer({vocabulary}, pinyin={self.pinyin}, unknown={self.unknown!r})"


def _read(path: Path) -> tuple[str, ...]:
    advice = "Pass the vocab.txt that came with your checkpoint."
    try:
        content = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {advice}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    # Neither `strip` nor `splitlines`: spaces and Unicode's own line breaks can be tokens.
    tokens = content.split("\n")
    if tokens[0] != " ":
        raise InputError(
            f"{path}, line 1: an F5-TTS vocabulary starts with a line that holds one space, but "
            f"this line is {tokens[0][:40]!r}. {advice} If an editor removed the space, put it "
            "back."
        )
    while len(tokens) > 1 and not tokens[-1].strip(" "):
        tokens.pop()
    if " " in tokens[1:]:
        raise InputError(
            f"{path}, line {tokens.index(' ', 1) + 1}: the space is listed again, but it must have "
            f"id 0. {advice}"
        )
    return tuple(tokens)


def _with_pinyin(text: str) -> list[str]:
    """A space comes before each Chinese syllable, and before an ASCII word that lacks one."""
    tokens: list[str] = []
    for word in romanisers.jieba_words(text.translate(_PUNCTUATION)):
        if word.isascii() and len(word) > 1 and tokens and tokens[-1] not in _NO_SPACE_AFTER:
            tokens.append(" ")
        # How a character is read depends on its word, unless that has other scripts in it.
        for part in [word] if all(map(_is_chinese, word)) else word:
            if _is_chinese(part[0]):
                tokens += [token for syllable in _syllables(part) for token in (" ", syllable)]
            elif _READ_WITHOUT_A_SPACE.fullmatch(word):
                tokens += _syllables(part)
            else:
                tokens.append(part)
    return tokens


def _syllables(word: str) -> list[str]:
    syllables = romanisers.spoken_pinyin(word)
    if len(syllables) != len(word):  # pypinyin joins neighbours that it cannot read.
        raise UnsupportedTextError("The text has Chinese characters with no pinyin. Replace them.")
    return syllables


def _is_chinese(character: str) -> bool:
    return "\u3100" <= character <= "\u9fff"
