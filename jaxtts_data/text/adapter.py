"""One way to call any tokenizer: ours, a user's own, or another library's."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.text import hugging_face
from jaxtts_data.text.protocol import Tokenizer

# Parameters of `encode` are told apart by name.
_LANGUAGE = re.compile(r".*(lang|locale).*", re.IGNORECASE)
_SHORT_FOR_LANGUAGE = re.compile(r"_.*|l|lg|lng|code|iso|tag|dialect|unused")
_NO_LANGUAGE = re.compile(r"(.*_)?(pair|bos|eos|special.*|type|max_len.*)|(add|return)_.*")
_LANGUAGE_CODE = re.compile(r"([a-z]{2,3}([-_]\w+)?)?")

NO_IDS = np.zeros(0, np.int32)


class Adapter:
    """Calls a tokenizer in the way that its `encode` asks for.

    Attributes:
        tokenizer: The object that was given.
        reserved_ids: The ids that exclude a record, such as "unknown".
        is_hugging_face: Whether it is one of `transformers` or `tokenizers`, called without a
            language. Its vocabulary then says which id is unknown.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._language = _language_parameter(tokenizer)
        self._encode: Callable[..., Any]
        self.is_hugging_face = self._language is None and hugging_face.owns(tokenizer)
        if self.is_hugging_face:
            self._encode, unknown = hugging_face.encoder(tokenizer)
        else:
            is_sentencepiece = type(tokenizer).__module__ == "sentencepiece"
            self._encode = tokenizer.encode
            unknown = {tokenizer.unk_id()} if is_sentencepiece else set()
        self.reserved_ids = frozenset(map(int, getattr(tokenizer, "reserved_ids", unknown)))

    def encode(self, text: str, language: str) -> Array:
        """The ids, as int32."""
        if self._language is None:
            result = self._encode(text)
        elif self._language:
            result = self._encode(text, **{self._language: language})
        else:
            result = self._encode(text, language)
        ids = np.array(getattr(result, "ids", result), ndmin=1)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iuf"):
            raise _NotIdsError(
                f"tokenizer.encode must return a flat list of ids, not {result!r:.80}."
            )
        return np.array(ids.tolist(), np.int32)  # Unlike astype, this refuses an id too large.

    def attempt(self, text: str, language: str) -> tuple[Array, str | None]:
        """A text's ids, or why it has none. Faults that are not the text's own are raised."""
        try:
            ids = self.encode(text, language)
        except _NotIdsError:
            raise
        except (ValueError, LookupError, ArithmeticError, NotImplementedError) as error:
            return NO_IDS, str(error) if isinstance(error, InputError) else repr(error)
        return ids, None if len(ids) else "The tokenizer gave no tokens."

    def __reduce__(self) -> tuple[type["Adapter"], tuple[Any]]:
        return Adapter, (self.tokenizer,)


class _NotIdsError(OptionError):
    """The tokenizer's fault, unlike the other ValueErrors of `encode`."""


def is_tokenizer(value: object) -> bool:
    return hasattr(value, "encode") or hugging_face.owns(value)


def check_tokenizer(tokenizer: object) -> None:
    _language_parameter(tokenizer)


def fingerprint_of(tokenizer: object) -> str | None:
    """What identifies a tokenizer's ids. A subclass of ours needs its own `fingerprint`."""
    own, *bases = type(tokenizer).__mro__
    inherited = "fingerprint" not in vars(own) and not own.__module__.startswith("jaxtts_data.")
    if inherited and any(
        base.__module__.startswith("jaxtts_data.") and base is not Tokenizer for base in bases
    ):
        return None
    fingerprint = getattr(tokenizer, "fingerprint", None)
    if not fingerprint and hugging_face.owns(tokenizer):
        fingerprint = hugging_face.fingerprint(tokenizer)
    reserved = sorted(map(int, getattr(tokenizer, "reserved_ids", ())))
    return digest(own.__qualname__, str(fingerprint), reserved) if fingerprint else None


def _language_parameter(tokenizer: Any) -> str | None:
    """How `encode` takes the language: by this keyword, second by position (""), or not (None)."""
    if hugging_face.is_pipeline(tokenizer):
        return None
    # A str has an `encode` too, and a vocabulary's path is the likeliest mistake.
    if isinstance(tokenizer, str | type) or not callable(getattr(tokenizer, "encode", None)):
        raise OptionError(
            "tokenizer must be an object with encode(text, language) or encode(text), not "
            f'{tokenizer!r:.200}. For example: jaxtts_data.text.XTTSTokenizer("vocab.json").'
        )
    try:
        signature = inspect.signature(tokenizer.encode)
    except ValueError:  # Compiled code may not say what it takes.
        return ""
    parameters = list(signature.parameters.values())
    unclear = OptionError(
        f"It is not clear how to call {type(tokenizer).__name__}.encode"
        f"({', '.join(signature.parameters)}) with a text. If a parameter is the language, name it "
        "`language`. Otherwise wrap the tokenizer in a class whose encode(text, language) calls it."
    )
    if parameters and parameters[0].kind is inspect.Parameter.VAR_POSITIONAL:
        return None if hugging_face.owns(tokenizer) else ""
    second = parameters[1] if len(parameters) > 1 else None
    if second and second.kind in (second.KEYWORD_ONLY, second.VAR_KEYWORD):
        second = None
    named = [parameter for parameter in parameters[1:] if _is_language(parameter)]
    if second and (second in named or _SHORT_FOR_LANGUAGE.fullmatch(second.name)):
        how: str | None = None if _is_switch(second) else ""
    elif named:
        how = named[0].name
    elif second is None or _is_switch(second) or _NO_LANGUAGE.fullmatch(second.name):
        how = None
    elif second.kind is second.VAR_POSITIONAL:
        how = None if hugging_face.owns(tokenizer) else ""
    elif second.default is second.empty or _is_language_code(second.default):
        how = ""  # A required second parameter is the protocol's own, whatever its name.
    else:
        raise unclear
    try:
        signature.bind("text", *["en"] * (how == ""), **({how: "en"} if how else {}))
    except TypeError:
        raise unclear from None
    return how


def _is_language(parameter: inspect.Parameter) -> bool:
    return bool(_LANGUAGE.fullmatch(parameter.name)) and not _is_switch(parameter)


def _is_switch(parameter: inspect.Parameter) -> bool:
    """Whether it takes a bool or a number, as `add_language_tag=False` does."""
    numeric = parameter.annotation in (bool, int, "bool", "int")
    return numeric or isinstance(parameter.default, int | float)


def _is_language_code(default: object) -> bool:
    return isinstance(default, str) and bool(_LANGUAGE_CODE.fullmatch(default))
