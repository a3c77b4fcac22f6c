"""A speech data loader for text-to-speech training on JAX.

Names are imported when they are first used, so that importing the package, or converting a corpus,
loads neither JAX nor Grain.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxtts_data import features, recipes, text, transforms
    from jaxtts_data import torch as torch
    from jaxtts_data.base.errors import CorpusError, DamageError, Error, InputError, OptionError
    from jaxtts_data.base.flags import RowFlag
    from jaxtts_data.corpus.corpus import Corpus
    from jaxtts_data.feed.checkpoint import resume_step
    from jaxtts_data.feed.compiling import precompile
    from jaxtts_data.feed.loading import loader
    from jaxtts_data.plan.weights import Weights
    from jaxtts_data.stream.batches import Batches

__all__ = [
    "Batches",
    "Corpus",
    "CorpusError",
    "DamageError",
    "Error",
    "InputError",
    "OptionError",
    "RowFlag",
    "Weights",
    "features",
    "loader",
    "precompile",
    "recipes",
    "resume_step",
    "text",
    "transforms",
]

_SUBPACKAGES = ("converters", "features", "recipes", "text", "torch", "transforms")
_MODULES = {
    "stream.batches": ("Batches",),
    "feed.checkpoint": ("resume_step",),
    "feed.compiling": ("precompile",),
    "flags": ("RowFlag",),
    "feed.loading": ("loader",),
    "plan.weights": ("Weights",),
    "errors": ("CorpusError", "DamageError", "Error", "InputError", "OptionError"),
    "store.corpus": ("Corpus",),
}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    # Tools such as help() get every name listed here, and torch may not be installed.
    return sorted({*__all__, *_SUBPACKAGES} - {"torch"})
