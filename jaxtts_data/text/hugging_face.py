"""The tokenizers of Hugging Face's `transformers` and `tokenizers`, used as they are.

`transformers` is never imported here: whoever passes one of its tokenizers has done that.
"""

import copy
import importlib.metadata
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tokenizers

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import OptionError
from jaxtts_data.text.protocol import UnsupportedTextError

# Attributes of a `transformers` tokenizer that say where it came from, that fill as it is used, or
# that `encode(text)` does not read.
_NOT_CONTENT = re.compile(
    r"_.*|.*_(file|path|side)|files_loaded|init_.*|cache|deprecation_warnings|tokens_trie|verbose"
    r"|model_max_length|chat_template"
)


def is_pipeline(tokenizer: object) -> bool:
    """Whether it is a `tokenizers` object, with no `encode` of a user's subclass."""
    for kind in type(tokenizer).__mro__:
        if "encode" in vars(kind) or "compile" in vars(kind):
            return _library(kind) == "tokenizers"
    return False


def owns(tokenizer: object) -> bool:
    """Whether it is a tokenizer of either library, or of a subclass of one in `transformers`."""
    libraries = map(_library, type(tokenizer).__mro__)
    return is_pipeline(tokenizer) or ("transformers" in libraries and hasattr(tokenizer, "encode"))


def encoder(tokenizer: Any) -> tuple[Callable[[str], Any], set[int]]:
    """A function from a text to its ids, neither padded nor cut, and the id for "unknown"."""
    if is_pipeline(tokenizer):
        encode, unknown = _pipeline_encoder(tokenizer)
    else:
        if backend := getattr(tokenizer, "backend_tokenizer", None):
            _refuse_dropout(getattr(backend.model, "dropout", None))
        encode = tokenizer.encode
        unknown = {tokenizer.unk_token_id} - {tokenizer.bos_token_id, tokenizer.eos_token_id}
    # GPT-2 and its kin have no unknown text, and give that name to the token that ends a text.
    return encode, unknown - {None, *encode("")}


def fingerprint(tokenizer: Any) -> str | None:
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
