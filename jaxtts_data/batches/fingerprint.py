"""A hash of all that decides a stream, in named parts, so that a mismatch can say what changed."""

import dataclasses
import enum
import functools
import inspect
import os
import re
import weakref
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import OptionError
from jaxtts_data.batches.planner import Plan
from jaxtts_data.batches.stage import Stage
from jaxtts_data.corpus.columns import ID_HASH
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.digests import array_digest, column_digest
from jaxtts_data.corpus.fields import field_names
from jaxtts_data.corpus.record import LABELS
from jaxtts_data.plan.schedule import PLAN_VERSION
from jaxtts_data.plan.templates import Templates
from jaxtts_data.spec.contract import Amended, Recipe, Wrapper, columns_read
from jaxtts_data.storage.cache import cached_digest
from jaxtts_data.text.tokenizer import fingerprint_of, has_own_fingerprint, is_tokenizer

Parts = dict[str, str]
"""Hashes and short values, by a kind such as "seed", or a kind and a name: "column text"."""

# What follows from what: new texts give new tokens, and those give new buckets.
_CAUSES = (
    ("records", "recipe", "option", "corpus"),
    ("array", "column"),
    ("input",),
    ("usable", "weights"),
    ("buckets", "packing"),
)
_IDS = ("speaker_id", "language_id")
_SHOWN = ("seed", "epochs", "plan version", "step")
_known = weakref.WeakKeyDictionary[Plan, Parts]()


def fingerprint_parts(plan: Plan) -> Parts:
    """All that decides a plan's batches, and of the corpus only what its recipe reads."""
    if plan not in _known:
        _known[plan] = _work_out_parts(plan)
    return dict(_known[plan])


def _work_out_parts(plan: Plan) -> Parts:
    read = columns_read(plan.recipe)

    def content(value: Any) -> str:
        if isinstance(value, Corpus):
            return digest(_corpus_parts(value, plan.spec.arrays, read))
        return _hash(value.now if isinstance(value, Amended) else value)

    hashes = {
        **_corpus_parts(plan.corpus, plan.spec.arrays, read),
        **_recipe_parts(plan),
        **{f"input {name}": content(value) for name, value in plan.spec.depends_on.items()},
        "usable records": cached_digest(plan.bucket_of >= 0),
        **_order_parts(plan),
    }
    return _numbers(plan) | {name: digest(value)[:16] for name, value in hashes.items()}


def stream_parts(stages: Sequence[Stage]) -> Parts:
    """The first stage's parts, and one more for each stage after it."""
    first, *later = stages
    more = {f"stage at {s.place}": digest(fingerprint_parts(s.plan))[:16] for s in later}
    return fingerprint_parts(first.plan) | more


def differences(old: Mapping[str, str], new: Mapping[str, str], inputs: Container[str] = ()) -> str:
    """The parts in which two fingerprints differ, in words, without their consequences.

    Args:
        inputs: The keys of `Spec.depends_on`, which version 1 holds without their kind.
    """
    changed = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    depths = {
        name: depth
        for name in changed
        for depth, kinds in enumerate(_CAUSES)
        if ("input" if name in inputs else name.partition(" ")[0]) in kinds
    }
    causes = [n for n in changed if n not in depths or depths[n] == min(depths.values())]
    if "recipe" in causes:
        causes = [name for name in causes if not name.startswith("option ")]
    return ", ".join(_in_words(name, old.get(name), new.get(name)) for name in causes)


def _in_words(part: str, old: str | None, new: str | None) -> str:
    kind, _, name = part.partition(" ")
    if part in _SHOWN:
        return f"{part} ({old} to {new})"
    if kind in ("array", "column", "option"):
        return f"the {'recipe' if kind == 'option' else 'corpus'}'s {kind} {name!r}"
    sizes = "buckets (their rows or widths, as from batch_size)"
    return {"records": "the corpus's records", "input": name, "buckets": sizes}.get(kind, part)


def _numbers(plan: Plan) -> Parts:
    epochs = plan.schedule.epochs
    return {"plan version": str(PLAN_VERSION), "seed": str(plan.seed), "epochs": str(epochs)}


def _order_parts(plan: Plan) -> Parts:
    """What, with the seed, decides which records each step holds."""
    groups = plan.groups
    return {
        "buckets": cached_digest(plan.sizes(), plan.bucket_of),
        "weights": cached_digest(groups.of_record, groups.record_mass) if groups else "none",
        **({"packing": _packing(plan.templates)} if plan.templates else {}),
    }


def _corpus_parts(corpus: Corpus, arrays: Sequence[str], read: Sequence[str] | None) -> Parts:
    view = view_of(corpus)

    def of_column(name: str) -> str | None:
        if name in _IDS:  # These are not stored, and the names alone do not decide them.
            return cached_digest(view.ids(name.removesuffix("_id")).astype(np.int32, copy=False))
        return column_digest(view, name)

    if read is None:
        read = [*LABELS, *field_names(view), *_IDS]
    hashes = {
        "records": column_digest(view, ID_HASH),
        **{f"array {name}": array_digest(view, name) for name in arrays},
        **{f"column {name}": of_column(name) for name in read if name != "id"},
    }
    return {name: value for name, value in hashes.items() if value}


def _recipe_parts(plan: Plan) -> Parts:
    """The classes of a recipe and of those inside it, and each of their options."""
    parts, recipe, classes = Parts(), plan.recipe, list[str]()
    while True:
        inside = "recipe." * len(classes)
        classes.append(type(recipe).__name__)
        options = _options(recipe, "recipe", _Hashing(_covered(plan, recipe)))
        if isinstance(recipe, Wrapper):
            del options["recipe"]
        parts |= {f"option {inside}{name}": digest(value) for name, value in options.items()}
        if not isinstance(recipe, Wrapper):
            return {"recipe": digest(classes)} | parts
        recipe = recipe.recipe


def first_parts(plan: Plan) -> Parts:
    """The parts as a state of version 1 holds them. Its "corpus" covers every label and field."""
    view = view_of(plan.corpus)

    def content(value: Any) -> str:
        if isinstance(value, Corpus):
            return view_of(value).digest(plan.spec.arrays)
        return _hash(value.first() if isinstance(value, Amended) else value)

    options = _options(plan.recipe, "recipe", _Hashing(_covered(plan, plan.recipe), first=True))
    hashes = {
        "corpus": view.digest(plan.spec.arrays),
        "recipe": digest(type(plan.recipe).__name__, options),
        **_order_parts(plan),
        **{name: content(value) for name, value in plan.spec.depends_on.items()},
    }
    return _numbers(plan) | {name: value[:16] for name, value in hashes.items()}


def source_name(stages: Sequence[Stage]) -> str:
    """The hash in the `repr` of `Batches`, which the states of Grain's own loaders hold.

    So it is that of version 1, wherever that version left nothing out.
    """
    plan = stages[0].plan
    left_out = (
        name in (*_numbers(plan), "corpus", "recipe", "buckets", "weights", "packing")
        or (isinstance(value, str) and not re.fullmatch(r".{,16}|[0-9a-f]+", value))
        for name, value in plan.spec.depends_on.items()
    )
    is_whole = len(stages) == 1 and not any(left_out)
    return digest(first_parts(plan) if is_whole else stream_parts(stages))[:32]


class _Hashing(NamedTuple):
    """The kinds of option whose content is in `Spec.depends_on`, and whether this is version 1."""

    covered: frozenset[str]
    first: bool = False


def _covered(plan: Plan, recipe: Recipe) -> frozenset[str]:
    return frozenset(plan.spec.depends_on.keys() & {"tokenizer"} | {*["corpus"] * _is_ours(recipe)})


def _hash(value: Any) -> str:
    """Of an entry of `Spec.depends_on`."""
    if isinstance(value, str):
        return value
    return cached_digest(*value) if isinstance(value, tuple) else cached_digest(value)


def _packing(made: Templates) -> str:
    return cached_digest(made.members, made.uses, made.strata, made.starts, made.pools)


def _options(value: Any, name: str, how: _Hashing) -> Any:
    """A dataclass's options as JSON values.

    Those with `compare=False` do not change the stream. Ours are left out at their defaults, so
    that a later release can add options without changing fingerprints. A field's metadata may
    name, as `uncovered`, kinds of option that the spec does not account for inside that field.
    With `inline`, the options inside a field count as the recipe's own.
    """
    if not dataclasses.is_dataclass(value):
        return {k: _plain(v, f"{name}.{k}", how) for k, v in vars(value).items() if k[0] != "_"}
    ours, options = _is_ours(value), dict[str, Any]()
    for field in dataclasses.fields(value):
        if field.compare:
            inside = how.covered - set(field.metadata.get("uncovered", ()))
            plain = functools.partial(_plain, how=how._replace(covered=inside))
            option = plain(getattr(value, field.name), f"{name}.{field.name}")
            default = field.default
            if ours and field.default_factory is not dataclasses.MISSING:
                default = field.default_factory()
            if not ours or default is dataclasses.MISSING or option != plain(default, name):
                is_inline = field.metadata.get("inline") and isinstance(option, dict)
                options |= option if is_inline else {field.name: option}
    return options


def _is_ours(value: object) -> bool:
    return type(value).__module__.startswith("jaxtts_data.")


def _plain(value: Any, name: str, how: _Hashing) -> Any:
    if isinstance(value, np.generic | enum.Enum):
        value = value.value if isinstance(value, enum.Enum) else value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | bytes):
        return digest(value)
    plain = functools.partial(_plain, name=name, how=how)
    if isinstance(value, os.PathLike):
        return "given"
    if isinstance(value, Corpus):
        return "given" if "corpus" in how.covered else view_of(value).fingerprint
    if is_tokenizer(value):
        # Token ids say more than the tokenizer, whose own hash changes with libraries' releases.
        if "tokenizer" in how.covered:
            return "given"
        if known := fingerprint_of(value):
            is_enough = how.first or has_own_fingerprint(value)
            return known if is_enough else [known, _options(value, name, how)]
    elif isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        return [plain(item) for item in value]
    elif isinstance(value, set | frozenset):
        return sorted(digest(plain(item)) for item in value)
    elif hasattr(value, "fingerprint"):
        return str(value.fingerprint)
    elif isinstance(value, functools.partial):
        return plain([value.func, value.args, value.keywords])
    elif hasattr(value, "__qualname__"):
        # A name says nothing of what a lambda or a closure does.
        if "<" not in value.__qualname__:
            return [value.__qualname__, plain(value.__self__) if inspect.ismethod(value) else None]
    elif dataclasses.is_dataclass(value):
        return _options(value, name, how)
    raise OptionError(
        f"{name} is a {type(value).__name__}, which cannot be part of a fingerprint. Give it a "
        "`fingerprint` attribute, or declare it with dataclasses.field(compare=False) if it does "
        "not change the batches."
    )
