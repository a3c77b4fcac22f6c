"""What a recipe needs from a tokenizer, and one way to call any: ours, a user's, or a library's.

`transformers` is never imported here: whoever passes one of its tokenizers has done that.
"""

import copy
import importlib.metadata
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import tokenizers

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import speaks_for

NO_IDS = np.zeros(0, np.int32)

# Parameters of `encode` are told apart by name.
_LANGUAGE = re.compile(r".*(lang|locale).*", re.IGNORECASE)
_SHORT_FOR_LANGUAGE = re.compile(r"_.*|l|lg|lng|code|iso|tag|dialect|unused")
_NO_LANGUAGE = re.compile(r"(.*_)?(pair|bos|eos|special.*|type|max_len.*)|(add|return)_.*")
_LANGUAGE_CODE = re.compile(r"([a-z]{2,3}([-_]\w+)?)?")
# Attributes of a `transformers` tokenizer that say where it came from, that fill as it is used, or
# that `encode(text)` does not read.
_NOT_CONTENT = re.compile(
    r"_.*|.*_(file|path|side)|files_loaded|init_.*|cache|deprecation_warnings|tokens_trie|verbose"
    r"|model_max_length|chat_template"
)


@runtime_checkable
class Tokenizer(Protocol):
    """Any object with an `encode` method. Coqui's `VoiceBpeTokenizer` is one.

    Recipes also take an `encode(text)` without the language, and the tokenizers of Hugging Face's
    `transformers` and `tokenizers` as they are.

    Two attributes are optional:

    - `fingerprint: str`. Tokens are cached on disk only if it is there. It must change whenever
      the ids could: with the vocabulary's content, the options and the cleaning rules. It must
      not depend on a path. One that is borrowed from a wrapped tokenizer does not count.
    - `reserved_ids: frozenset[int]`. A record whose tokens hold one of these is excluded.
    """

    def encode(self, text: str, language: str, /) -> Sequence[int]:
        """Returns the ids of `text`, or raises `UnsupportedTextError`.

        Both arguments are passed by position. `language` is the record's code, such as "en" or
        "pt-br", and is "" if the corpus has none.
        """
        ...


# What recipes take. Other libraries' classes have no type in common.
AnyTokenizer: TypeAlias = Tokenizer | Any


class UnsupportedTextError(InputError):
    """A tokenizer cannot encode this text faithfully.

    The record is excluded and counted under the message. So the message says why and what to do,
    and does not quote the text: records with the same trouble then share one line of the report.
    """


def unknown_id(number: int, vocab_size: int) -> InputError:
    """What a tokenizer's `decode` raises."""
    return InputError(
        f"Id {number} is not in the vocabulary, whose ids end at {vocab_size - 1}. "
        "Decode with the tokenizer that made the ids."
    )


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
        self.is_hugging_face = self._language is None and _is_hugging_face(tokenizer)
        if self.is_hugging_face:
            self._encode, unknown = _hugging_face_encoder(tokenizer)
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
    return hasattr(value, "encode") or _is_hugging_face(value)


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
    if not fingerprint and _is_hugging_face(tokenizer):
        fingerprint = _hugging_face_fingerprint(tokenizer)
    reserved = sorted(map(int, getattr(tokenizer, "reserved_ids", ())))
    return digest(own.__qualname__, str(fingerprint), reserved) if fingerprint else None


def has_own_fingerprint(tokenizer: object) -> bool:
    """Whether `fingerprint_of` stands for this `encode`, and not for one that it wraps."""
    if not getattr(tokenizer, "fingerprint", None):
        return "encode" not in getattr(tokenizer, "__dict__", ())
    if _library(type(tokenizer)) == "jaxtts_data":
        return True
    held = [getattr(tokenizer, name, None) for name in getattr(tokenizer, "__slots__", ())]
    held += getattr(tokenizer, "__dict__", {}).values()
    held += [item for value in held if isinstance(value, list | tuple) for item in value]
    held += [value.__self__ for value in held if inspect.ismethod(value)]
    inner = (other for other in held if other is not tokenizer and hasattr(other, "encode"))
    own = tokenizer.fingerprint  # type: ignore[attr-defined]
    is_borrowed = any(getattr(other, "fingerprint", None) == own for other in inner)
    return speaks_for(tokenizer, "fingerprint", "encode") and not is_borrowed


def _language_parameter(tokenizer: Any) -> str | None:
    """How `encode` takes the language: by this keyword, second by position (""), or not (None)."""
    if is_pipeline(tokenizer):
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
        return None if _is_hugging_face(tokenizer) else ""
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
        how = None if _is_hugging_face(tokenizer) else ""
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


def is_pipeline(tokenizer: object) -> bool:
    """Whether it is a `tokenizers` object, with no `encode` of a user's subclass."""
    for kind in type(tokenizer).__mro__:
        if "encode" in vars(kind) or "compile" in vars(kind):
            return _library(kind) == "tokenizers"
    return False


def _is_hugging_face(tokenizer: object) -> bool:
    """Whether it is of `tokenizers` or `transformers`, or of a subclass of one of the latter."""
    libraries = map(_library, type(tokenizer).__mro__)
    return is_pipeline(tokenizer) or ("transformers" in libraries and hasattr(tokenizer, "encode"))


def _hugging_face_encoder(tokenizer: Any) -> tuple[Callable[[str], Any], set[int]]:
    """A function from a text to its ids, neither padded nor cut, and the id for "unknown"."""
    if is_pipeline(tokenizer):
        encode, unknown = _pipeline_encoder(tokenizer)
        encode = _dropping_nothing(encode, tokenizer)
    else:
        encode = tokenizer.encode
        backend = getattr(tokenizer, "backend_tokenizer", None)
        if backend and type(backend.model).__name__ == "BPE":
            _refuse_dropout(backend.model.dropout)
            encode = _dropping_nothing(encode, backend)
        unknown = {tokenizer.unk_token_id} - {tokenizer.bos_token_id, tokenizer.eos_token_id}
    # GPT-2 and its kin have no unknown text, and give that name to the token that ends a text.
    return encode, unknown - {None, *encode("")}


def _dropping_nothing(encode: Callable[[str], Any], pipeline: Any) -> Callable[[str], Any]:
    """A BPE model without an unknown token drops what it lacks. A copy with one shows where."""
    settings = _settings(pipeline)
    model, known = settings["model"], settings["model"].get("vocab", ())
    if model["type"] != "BPE" or model.get("unk_token") or model.get("byte_fallback"):
        return encode
    if "ByteLevel" in str(settings["pre_tokenizer"]) and sum(len(t) == 1 for t in known) >= 256:
        return encode  # It knows every byte.
    unknown = {"<unknown character>": max(known.values(), default=0) + 1}
    model = model | {"unk_token": min(unknown), "vocab": known | unknown}
    copied = tokenizers.Tokenizer.from_str(
        json.dumps(settings | {"model": model, "post_processor": None})
    )
    with_unknown, ids = _pipeline_encoder(copied)

    def checked(text: str) -> Any:
        if not ids.isdisjoint(with_unknown(text)):
            raise UnsupportedTextError(
                "The tokenizer would leave out characters that it does not know. Add them to it."
            )
        return encode(text)

    return checked


def _hugging_face_fingerprint(tokenizer: Any) -> str | None:
    """A hash of all that decides the ids, or None if some of that cannot be seen."""
    if is_pipeline(tokenizer):
        whole = getattr(tokenizer, "encode_special_tokens", False)
        return digest(tokenizers.__version__, _settings(tokenizer), whole)
    if _library(type(tokenizer)) != "transformers":  # Its code can change at any time.
        return None
    backend = getattr(tokenizer, "backend_tokenizer", None)
    try:
        return digest(
            tokenizers.__version__,
            importlib.metadata.version("transformers"),
            tokenizer.get_vocab() if backend is None else _settings(backend),
            _content(tokenizer.added_tokens_decoder),
            _content(tokenizer.special_tokens_map),
            _attributes(tokenizer),
            # This shows what is put round every text, such as a tag for `src_lang`.
            tokenizer.encode(""),
        )
    except (TypeError, OptionError, RecursionError):
        return None


def _library(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _pipeline_encoder(tokenizer: Any) -> tuple[Callable[[str], Any], set[Any]]:
    model = _settings(tokenizer)["model"]
    _refuse_dropout(model.get("dropout"))
    engine = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    # Padding would be counted as text, and a truncated text would no longer match its audio.
    options: dict[str, None] = {}
    if not hasattr(engine, "no_padding"):  # From 1.0, they are turned off in each call.
        options = {"padding": None, "truncation": None}
    elif engine.padding or engine.truncation:
        engine = copy.deepcopy(engine)
        engine.no_padding()
        engine.no_truncation()
        engine.encode_special_tokens = getattr(tokenizer, "encode_special_tokens", False)

    def encode(text: str) -> Any:
        try:
            return engine.encode(text, **options).ids
        except Exception as error:  # Before 1.0, tokenizers raises Exception itself.
            raise UnsupportedTextError(f"The tokenizer cannot encode the text: {error}") from error

    token = model.get("unk_token")
    return encode, {engine.token_to_id(token) if token else model.get("unk_id")}


def _settings(pipeline: Any) -> dict[str, Any]:
    """The content of its tokenizer.json, without padding and truncation."""
    try:
        # The CompiledTokenizer of 1.0 shows its JSON only to pickle.
        saved = pipeline.to_str() if hasattr(pipeline, "to_str") else pipeline.__reduce__()[1][0]
    except Exception as error:  # Before 1.0, tokenizers raises Exception itself.
        raise OptionError(
            f"The tokenizer cannot be saved ({error}), so workers could not get it. Wrap it in a "
            "class that builds it, and whose encode(text, language) returns the ids."
        ) from error
    # A Unigram model's scores change in their last digit each time that it is pickled.
    content = json.loads(saved, parse_float=lambda score: float(np.float32(score)))
    return {**content, "padding": None, "truncation": None}


def _refuse_dropout(dropout: float | None) -> None:
    if dropout:
        raise OptionError(
            "The tokenizer has BPE dropout on, so a text would get other ids on every run. "
            "Set its model's dropout to None."
        )


def _attributes(value: object) -> Any:
    return {k: _content(v) for k, v in vars(value).items() if not _NOT_CONTENT.fullmatch(k)}


def _content(value: Any) -> Any:
    """JSON values for a part of a tokenizer. Raises TypeError for a part that hides its state."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {repr(key): _content(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_content(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(digest(_content(item)) for item in value)
    library = _library(type(value))
    if library in ("re", "regex", "_regex"):
        return [value.pattern, value.flags]
    if library == "sentencepiece":
        return digest(value.serialized_model_proto())
    if isinstance(value, tokenizers.AddedToken):
        return value.__getstate__()
    if library == "transformers":
        return _attributes(value)
    raise TypeError(type(value))
