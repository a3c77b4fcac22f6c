"""`Rule`s: which records a recipe leaves out, and why."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import positive
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.provenance import Computed, computed
from jaxtts_data.text.tokens import Tokens, refused_characters, unknown_characters


@dataclass(frozen=True, eq=False)
class Rule:
    """Marks the records that a recipe leaves out or counts, and says why.

    Attributes:
        reason: A short name, such as "too_long".
        mask: True for each record that the rule applies to.
        why: Follows a count in messages, as in "412 longer than max_wav_length=255995".
        fix: A sentence that says what to do about it.
        corpus: The corpus that `mask` is about, if it is not the one being batched.
        detail: Given the positions of the records that the rule excluded, a sentence on what is
            wrong with them, such as their unknown characters. It looks at a bounded sample.
    """

    reason: str
    mask: Array
    why: str = ""
    fix: str = ""
    corpus: Corpus | None = None
    detail: Callable[[Array], str] | None = None


def eligible(corpus: Corpus, arrays: Sequence[str], rules: Sequence[Rule]) -> Array:
    """The records that have the arrays, and that no rule applies to."""
    return apply([*unusable(corpus, arrays), *rules], len(corpus))[0]


def apply(rules: Sequence[Rule], size: int) -> tuple[Array, list[Rule]]:
    """Returns a mask of the records that no rule applies to, and the rules that apply to some.

    A record that several rules apply to stays in the mask of the first alone, to be counted once.
    """
    left = np.ones(size, bool)
    applied = []
    for rule in rules:
        mask = left & rule.mask
        if mask.any():
            applied.append(replace(rule, mask=mask))
            left &= ~mask
    return left, applied


def nothing_fits(what: str, rules: Sequence[Rule]) -> str:
    """The message for a corpus of which `apply` left nothing."""
    if not rules:
        return f"No record fits {what}: the corpus is empty. Check what was selected from it."
    rules = sorted(rules, key=lambda rule: -int(rule.mask.sum()))
    counts = "; ".join(f"{rule.mask.sum():,} {rule.why or rule.reason}" for rule in rules)
    lines = [f"No record fits {what}: {counts}."]
    for rule in rules:
        lines += [rule.fix, rule.detail(np.flatnonzero(rule.mask)) if rule.detail else ""]
    return "\n".join(filter(None, lines))


def unusable(corpus: Corpus, arrays: Sequence[str]) -> list[Rule]:
    """The rules that follow from a recipe's reading these arrays."""
    outputs = computed(corpus.view)
    return [
        rule
        for array in arrays
        for rule in (
            _not_computed(corpus, outputs[array]) if array in outputs else [lacking(corpus, array)]
        )
    ]


def lacking(corpus: Corpus, array: str) -> Rule:
    """The records that do not have this array."""
    return Rule(f"no_{array}", ~corpus.view.has(array), f"without the array {array!r}")


def stale(output: Computed) -> Rule:
    why = f"whose {output.name!r} is stale, since what it was computed from has changed"
    return Rule(f"stale_{output.name}", output.stale, why, f"Renew it with: {output.command}")


def _not_computed(corpus: Corpus, output: Computed) -> list[Rule]:
    name, command = output.name, output.command

    def first_failure(positions: Array) -> str:
        first = corpus.select(np.arange(len(corpus)) == positions[0])
        return "The first is {id!r}: {message}".format(**computed(first.view)[name].failures()[0])

    failed = f"whose {name!r} could not be computed"
    return [
        stale(output),
        Rule(f"failed_{name}", output.failed, failed, detail=first_failure),
        replace(lacking(corpus, name), fix=f"Compute it with: {command}"),
    ]


def too_long(samples: Array, option: str, limit: int, rate: float) -> Rule:
    mask = samples > limit
    shortest = f"; the shortest is {samples[mask].min() / rate:.1f} s" if mask.any() else ""
    why = f"longer than {option}={limit} ({limit / rate:.1f} s{shortest})"
    return Rule("too_long", mask, why, f"Raise {option}, or cut the recordings.")


def check_seconds(least: float | None, most: float | None) -> None:
    """Checks a recipe's `min_seconds` and `max_seconds` against each other."""
    if most is not None and (least or 0) > positive("max_seconds", most):
        raise OptionError(f"min_seconds={least} is more than max_seconds={most}.")


def outside_seconds(seconds: Array, least: float | None, most: float | None) -> list[Rule]:
    """The records beyond `min_seconds` and `max_seconds`."""
    least, most = least or 0, most or np.inf
    shorter, longer = f"shorter than min_seconds={least:g}", f"longer than max_seconds={most:g}"
    return [
        Rule("too_short", seconds < least, shorter, "Lower min_seconds."),
        Rule("too_long", seconds > most, longer, "Raise max_seconds."),
    ]


def too_many_tokens(tokens: Tokens, option: str, limit: int) -> Rule:
    why = f"with more than {option}={limit} tokens"
    return Rule("too_many_tokens", tokens.lengths > limit, why, f"Raise {option}.")


def text_rules(tokens: Tokens, unknown: Array | None = None) -> list[Rule]:
    """Blank text, text that the tokenizer refuses, and text with unknown tokens.

    `unknown` marks the records with id 0 or 1, for a recipe whose original keeps those for padding
    and "unknown". It does not apply to a Hugging Face tokenizer: T5 ends every text with 1.
    """
    corpus, adapter = tokens.corpus, tokens.adapter
    mask, reserved = tokens.reserved, adapter.reserved_ids
    if unknown is not None and not adapter.is_hugging_face:
        mask, reserved = mask | (unknown & (tokens.lengths > 0)), reserved | {0, 1}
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
            detail=functools.partial(refused_characters, corpus, adapter),
        ),
        Rule(
            "unknown_token",
            mask,
            "with a token that is unknown or reserved",
            "Clean the text, or use a vocabulary that covers it.",
            detail=functools.partial(unknown_characters, corpus, adapter, reserved),
        ),
    ]


def own_prompt(alone: Array) -> Rule:
    return Rule("own_prompt", alone, "with no other clip to take a prompt from")
