"""A hash of all that decides a stream, in named parts, so that a mismatch can say what changed."""

import dataclasses
import enum
import functools
import inspect
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import OptionError
from jaxtts_data.batches.planner import Plan
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.plan.schedule import PLAN_VERSION
from jaxtts_data.plan.templates import Templates
from jaxtts_data.storage.cache import cached_digest
from jaxtts_data.text.tokenizer import fingerprint_of, is_tokenizer


def fingerprint_parts(plan: Plan) -> dict[str, str]:
    groups = plan.groups
    # The kinds of option whose content is in `Spec.depends_on`.
    covered = (*plan.spec.depends_on.keys() & {"tokenizer"}, *["corpus"] * _is_ours(plan.recipe))
    hashes = {
        "corpus": view_of(plan.corpus).digest(plan.spec.arrays),
        "recipe": digest(type(plan.recipe).__name__, _options(plan.recipe, "recipe", covered)),
        "buckets": cached_digest(plan.sizes(), plan.bucket_of),
        "weights": cached_digest(groups.of_record, groups.record_mass) if groups else "none",
        **({"packing": _packing(plan.templates)} if plan.templates else {}),
        **{name: _hash(value, plan) for name, value in plan.spec.depends_on.items()},
    }
    return {
        "plan version": str(PLAN_VERSION),
        "seed": str(plan.seed),
        "epochs": str(plan.schedule.epochs),
        **{name: value[:16] for name, value in hashes.items()},
    }


def _hash(value: Any, plan: Plan) -> str:
    """Of an entry of `Spec.depends_on`."""
    if isinstance(value, Corpus):
        return view_of(value).digest(plan.spec.arrays)
    if isinstance(value, str):
        return value
    return cached_digest(*value) if isinstance(value, tuple) else cached_digest(value)


def _packing(made: Templates) -> str:
    return cached_digest(made.members, made.uses, made.strata, made.starts, made.pools)


def _options(value: Any, name: str, covered: tuple[str, ...]) -> Any:
    """A dataclass's options as JSON values.

    Those with `compare=False` do not change the stream. Ours are left out at their defaults, so
    that a later release can add options without changing fingerprints. A field's metadata may
    name, as `uncovered`, kinds of option that the spec does not account for inside that field.
    """
    if not dataclasses.is_dataclass(value):
        return {k: _plain(v, f"{name}.{k}", covered) for k, v in vars(value).items() if k[0] != "_"}
    ours, options = _is_ours(value), {}
    for field in dataclasses.fields(value):
        if field.compare:
            inside = tuple(set(covered) - set(field.metadata.get("uncovered", ())))
            plain = functools.partial(_plain, covered=inside)
            option = plain(getattr(value, field.name), f"{name}.{field.name}")
            default = field.default
            if ours and field.default_factory is not dataclasses.MISSING:
                default = field.default_factory()
            if not ours or default is dataclasses.MISSING or option != plain(default, name):
                options[field.name] = option
    return options


def _is_ours(value: object) -> bool:
    return type(value).__module__.startswith("jaxtts_data.")


def _plain(value: Any, name: str, covered: tuple[str, ...]) -> Any:
    if isinstance(value, np.generic | enum.Enum):
        value = value.value if isinstance(value, enum.Enum) else value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | bytes):
        return digest(value)
    plain = functools.partial(_plain, name=name, covered=covered)
    if isinstance(value, os.PathLike):
        return "given"
    if isinstance(value, Corpus):
        return "given" if "corpus" in covered else view_of(value).fingerprint
    if is_tokenizer(value):
        # Token ids say more than the tokenizer, whose own hash changes with libraries' releases.
        if known := "given" if "tokenizer" in covered else fingerprint_of(value):
            return known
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
        return _options(value, name, covered)
    raise OptionError(
        f"{name} is a {type(value).__name__}, which cannot be part of a fingerprint. Give it a "
        "`fingerprint` attribute, or declare it with dataclasses.field(compare=False) if it does "
        "not change the batches."
    )
