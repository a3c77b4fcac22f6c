"""The checks that most recipes make: of their options, and of their records' text."""

import dataclasses
import functools
import typing
from collections.abc import Collection
from numbers import Real
from typing import Any, Literal

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import check_types, one_of, positive
from jaxtts_data.features import CoquiAudio, Mel
from jaxtts_data.spec import Rule
from jaxtts_data.text.tokenizer import Tokenizer, check_tokenizer
from jaxtts_data.text.tokens import Template, Tokens, refused_characters, unknown_characters

_EXAMPLES = {Mel: "features.Mel.coqui()", CoquiAudio: 'CoquiAudio.load("config.json")'}


def check_options(
    recipe: Any,
    *,
    may_be_zero: Collection[str] = (),
    may_be_negative: Collection[str] = (),
    above_zero: Collection[str] = (),
) -> None:
    """Checks a dataclass's options against their types. Call it in `__post_init__`.

    It knows `bool`, `int`, `float`, `Literal`, `Tokenizer`, `Mel` and `CoquiAudio`, each with or
    without `| None`. An int must be at least 1 and a float at least 0, except in the options that
    the arguments name. An option `min_x` must not be more than `max_x`.
    """
    check_types(recipe, may_be_zero, may_be_negative)
    for field in dataclasses.fields(recipe):
        name, value = field.name, getattr(recipe, field.name)
        is_choice = typing.get_origin(field.type) is Literal
        kind, *others = (not is_choice and typing.get_args(field.type)) or (field.type,)
        if value is None and type(None) in others:
            continue
        if name in above_zero:
            positive(name, value)
        if typing.get_origin(kind) is Literal:
            one_of(name, value, [*typing.get_args(kind), *[None] * (type(None) in others)])
        elif kind is Tokenizer:
            check_tokenizer(value)
        elif kind in (Mel, CoquiAudio) and not isinstance(value, kind):
            raise OptionError(f"{name} must be such as {_EXAMPLES[kind]}, not {value!r}.")
    for name, least in vars(recipe).items():
        most = getattr(recipe, "max_" + name[4:], None) if name.startswith("min_") else None
        if isinstance(least, Real) and isinstance(most, Real) and most < least:
            raise OptionError(
                f"{name}={least} is more than max_{name[4:]}={most}. Change one of them."
            )


def text_rules(
    tokens: Tokens, *, column: str | Template = "text", lowest_id: int = 0
) -> list[Rule]:
    """`blank_text`, `untokenizable` and `unknown_token`, which name the characters at fault.

    Args:
        column: The one that `tokens` were made from.
        lowest_id: Lower ids count as unknown too, as 0 and 1 do in XTTS. That does not apply to a
            Hugging Face tokenizer: T5 ends every text with 1.
    """
    corpus, adapter = tokens.corpus, tokens.adapter
    unknown, reserved = tokens.reserved, adapter.reserved_ids
    if lowest_id and not adapter.is_hugging_face:
        unknown = unknown | ((tokens.lowest < lowest_id) & (tokens.lengths > 0))
        reserved |= {*range(lowest_id)}
    first_error = tokens.error(int(tokens.failed.argmax())) if tokens.failed.any() else ""
    return [
        Rule(
            "blank_text", tokens.blank, "without text", "Convert the corpus with its transcripts."
        ),
        Rule(
            "untokenizable",
            tokens.failed,
            "with text that the tokenizer refuses",
            first_error or "",
            detail=functools.partial(refused_characters, corpus, adapter, column=column),
        ),
        Rule(
            "unknown_token",
            unknown,
            "with a token that is unknown or reserved",
            "Clean the text, or use a vocabulary that covers it.",
            detail=functools.partial(unknown_characters, corpus, adapter, reserved, column=column),
        ),
    ]
