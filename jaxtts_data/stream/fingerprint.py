"""A hash of all that decides a stream, in named parts, so that a mismatch can say what changed."""

import dataclasses
import enum
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxtts_data.digest import digest
from jaxtts_data.errors import OptionError
from jaxtts_data.plan.schedule import PLAN_VERSION
from jaxtts_data.store.corpus import Corpus
from jaxtts_data.stream.planning import Plan


def fingerprint_parts(plan: Plan) -> dict[str, str]:
    groups = plan.groups
    hashes = {
        "corpus": plan.corpus._digest(plan.spec.arrays),
        "recipe": digest(type(plan.recipe).__name__, _options(plan.recipe, "recipe")),
        "buckets": digest(plan.sizes(), plan.bucket_of),
        "weights": digest(groups.of_record, groups.record_mass) if groups else "none",
        **plan.spec.depends_on,
    }
    return {
        "plan version": str(PLAN_VERSION),
        "seed": str(plan.seed),
        "epochs": str(plan.schedule.epochs),
        **{name: value[:16] for name, value in hashes.items()},
    }


def _options(value: Any, name: str) -> Any:
    """A dataclass's options as JSON values.

    Those with `compare=False` do not change the stream. Those at their default are left out, so
    that a later release can add options without changing fingerprints.
    """
    if not dataclasses.is_dataclass(value):
        return {k: _plain(v, f"{name}.{k}") for k, v in vars(value).items() if k[0] != "_"}
    options = {}
    for field in dataclasses.fields(value):
        if field.compare:
            option = _plain(getattr(value, field.name), f"{name}.{field.name}")
            default = field.default
            ours = type(value).__module__.startswith("jaxtts_data.")
            if not ours or default is dataclasses.MISSING or option != _plain(default, name):
                options[field.name] = option
    return options


def _plain(value: Any, name: str) -> Any:
    if isinstance(value, np.generic | enum.Enum):
        value = value.value if isinstance(value, enum.Enum) else value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | bytes):
        return digest(value)
    # What these contribute is in `Spec.depends_on`: records and token ids, not where they lie.
    if isinstance(value, Corpus | os.PathLike) or hasattr(value, "encode"):
        return "given"
    if isinstance(value, Mapping):
        return {str(key): _plain(item, name) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, name) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(digest(_plain(item, name)) for item in value)
    if hasattr(value, "fingerprint"):
        return str(value.fingerprint)
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    if dataclasses.is_dataclass(value):
        return _options(value, name)
    raise OptionError(
        f"{name} is a {type(value).__name__}, which cannot be part of a fingerprint. Give it a "
        "`fingerprint` attribute, or declare it with dataclasses.field(compare=False) if it does "
        "not change the batches."
    )
