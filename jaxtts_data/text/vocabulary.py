"""A Hugging Face `tokenizers` file, held by content."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, SupportsInt

import tokenizers

from jaxtts_data.base.errors import InputError
from jaxtts_data.text.tokenizer import UnsupportedTextError, unknown_id

SPACE = "[SPACE]"
_STOP = "[STOP]"


class Vocabulary:
    """Turns cleaned text into ids and back. Immutable and thread-safe.

    Equality ignores the file's place, indentation and key order. A pickle holds the compressed
    content, so the file is needed only once.
    """

    def __init__(self, packed: bytes) -> None:
        content = zlib.decompress(packed)
        engine: Any = tokenizers.Tokenizer.from_str(content.decode())
        # tokenizers 1.0 moved encoding to a compiled object.
        self._engine = engine.compile() if hasattr(engine, "compile") else engine
        self._packed = packed
        self._tokens: dict[int, str] = {i: token for token, i in self._engine.get_vocab().items()}
        self._continuation: str = json.loads(content)["model"].get("continuing_subword_prefix")
        self.digest = hashlib.sha256(content).hexdigest()
        self.size = max(self._tokens) + 1

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        content = json.dumps(_read(Path(path)), sort_keys=True, separators=(",", ":"))
        try:
            return cls(zlib.compress(content.encode()))
        except Exception as error:  # Before 1.0, tokenizers raises Exception itself.
            raise InputError(
                f"{path} is not a valid tokenizers file ({error}). "
                "Use the file that came with your checkpoint."
            ) from error

    def has(self, token: str) -> bool:
        """Whether `token` is encoded whole, as one id."""
        return token in map(self._tokens.get, self.encode(token))

    def encode(self, text: str) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise UnsupportedTextError(
                "The text is not valid Unicode: it holds a lone surrogate. "
                "Save the transcripts as UTF-8 and convert again."
            ) from None
        ids: list[int] = self._engine.encode(text).ids
        return ids

    def decode(self, ids: Iterable[SupportsInt], *, separator: str = "") -> str:
        """Joins tokens, with `separator` before each that starts a word. Padding is dropped."""
        parts = []
        for i in map(int, ids):
            token = self._tokens.get(i)
            if token is None:
                raise unknown_id(i, self.size)
            if self._continuation and token.startswith(self._continuation):
                parts.append(token.removeprefix(self._continuation))
            elif token != _STOP:
                parts.append(separator + token)
        return "".join(parts).removeprefix(separator).replace(SPACE, " ")

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self._packed,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<{self.size} ids, sha256 {self.digest[:12]}>"


@dataclass(frozen=True)
class VocabularyTokenizer:
    """A tokenizer that cleans a text, and then encodes it with a `Vocabulary`."""

    _vocabulary: Vocabulary

    @property
    def vocabulary(self) -> Vocabulary:
        """The step after `clean`, which turns cleaned text into ids."""
        return self._vocabulary

    @property
    def vocab_size(self) -> int:
        """The largest id plus one. A start token that the model adds itself is not counted."""
        return self._vocabulary.size


def _read(path: Path) -> dict[str, Any]:
    advice = "Pass the tokenizer's JSON file that came with your checkpoint."
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {advice}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). {advice}") from error
    if not isinstance(content, dict) or not isinstance(content.get("model"), dict):
        raise InputError(
            f'{path} is not a Hugging Face tokenizers file: it has no "model" section. {advice}'
        )
    if content["model"].get("dropout"):
        raise InputError(
            f"{path} turns on BPE dropout, so a text would get other ids on every run. "
            'Set its "dropout" to null.'
        )
    return content
