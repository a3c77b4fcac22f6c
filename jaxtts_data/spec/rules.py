"""`Rule`s: which records a recipe leaves out, and why."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.wording import counted, log
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.provenance import Computed, computed, mixed_arrays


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

    @staticmethod
    def too_long(samples: Array, option: str, limit: int, rate: float) -> "Rule":
        """For the records with more samples than the `limit` that the named option sets."""
        mask = samples > limit
        shortest = f"; the shortest is {samples[mask].min() / rate:.1f} s" if mask.any() else ""
        why = f"longer than {option}={limit} ({limit / rate:.1f} s{shortest})"
        return Rule("too_long", mask, why, f"Raise {option}, or cut the recordings.")

    @staticmethod
    def too_many_tokens(tokens: Array, option: str, limit: int) -> "Rule":
        """The same, for their numbers of tokens."""
        why = f"with more than {option}={limit} tokens"
        return Rule("too_many_tokens", tokens > limit, why, f"Raise {option}.")

    @staticmethod
    def outside_seconds(seconds: Array, least: float | None, most: float | None) -> list["Rule"]:
        """`too_short` and `too_long`, for the options `min_seconds` and `max_seconds`."""
        least, most = least or 0, most or np.inf
        shorter, longer = f"shorter than min_seconds={least:g}", f"longer than max_seconds={most:g}"
        return [
            Rule("too_short", seconds < least, shorter, "Lower min_seconds."),
            Rule("too_long", seconds > most, longer, "Raise max_seconds."),
        ]


def eligible(
    name: str, corpus: Corpus, rules: Sequence[Rule], arrays: Sequence[str] = ("audio",)
) -> tuple[Array, list[Rule]]:
    """Applies rules as planning does, for a recipe that draws prompts or partners from the rest.

    Returns a mask of the records that have the `arrays` and that no rule applies to, and the rules
    that left the others out. Each of those is in the mask of one rule alone, the first.

    Raises:
        OptionError: if no record is left. It says "No record fits `name`", and why.
    """
    left = np.ones(len(corpus), bool)
    applied = []
    for rule in (*unusable(corpus, arrays), *rules):
        mask = left & rule.mask
        if mask.any():
            applied.append(replace(rule, mask=mask))
            left &= ~mask
    if not left.any():
        raise OptionError(nothing_fits(name, applied))
    return left, applied


def nothing_fits(what: str, rules: Sequence[Rule]) -> str:
    """The message for a corpus of which these rules left nothing."""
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
    for name, sentence in mixed_arrays(view_of(corpus)).items():
        if name in arrays:
            raise InputError(sentence)
    outputs = computed(view_of(corpus))
    return [
        rule
        for array in arrays
        for rule in (
            _not_computed(corpus, outputs[array]) if array in outputs else [_lacking(corpus, array)]
        )
    ]


def _lacking(corpus: Corpus, array: str) -> Rule:
    """The records that do not have this array."""
    return Rule(f"no_{array}", ~view_of(corpus).has(array), f"without the array {array!r}")


def stale(output: Computed) -> Rule:
    """The records whose inputs have changed. A stored run keeps its values from earlier code."""
    if count := int(output.outdated.sum()):
        log.warning(
            "%r of %s was made by code that has since been corrected, and may be wrong. Unless "
            "you are resuming a run, renew it with: %s",
            output.name,
            counted(count, "record"),
            output.command,
        )
    why = f"whose {output.name!r} is stale, since what it was computed from has changed"
    return Rule(f"stale_{output.name}", output.changed, why, f"Renew it with: {output.command}")


def _not_computed(corpus: Corpus, output: Computed) -> list[Rule]:
    name, command = output.name, output.command

    def first_failure(positions: Array) -> str:
        first = corpus.select(np.arange(len(corpus)) == positions[0])
        return "The first is {id!r}: {message}".format(
            **computed(view_of(first))[name].failures()[0]
        )

    failed = f"whose {name!r} could not be computed"
    return [
        stale(output),
        Rule(f"failed_{name}", output.failed, failed, detail=first_failure),
        replace(_lacking(corpus, name), fix=f"Compute it with: {command}"),
    ]
