"""Making corpora: from files in a known format, or from any iterable of utterances.

Names are imported when they are first used, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxtts_data.commands.demonstration import demo
    from jaxtts_data.commands.exporting import export
    from jaxtts_data.commands.inspection import inspect
    from jaxtts_data.commands.previewing.page import preview
    from jaxtts_data.commands.synthetic import synthesize
    from jaxtts_data.commands.verification import verify

    from .attaching import attach
    from .conversion import convert
    from .estimating import dry_run
    from .map_style import from_dataset
    from .summary import Summary
    from .utterance import RejectedError, Rejection, Utterance
    from .writing import write

__all__ = [
    "RejectedError",
    "Rejection",
    "Summary",
    "Utterance",
    "attach",
    "convert",
    "demo",
    "dry_run",
    "export",
    "from_dataset",
    "inspect",
    "preview",
    "synthesize",
    "verify",
    "write",
]

_MODULES = {
    "attaching": ("attach",),
    "conversion": ("convert",),
    "demonstration": ("demo",),
    "inspection": ("inspect",),
    "synthetic": ("synthesize",),
    "estimating": ("dry_run",),
    "exporting": ("export",),
    "map_style": ("from_dataset",),
    "previewing.page": ("preview",),
    "summary": ("Summary",),
    "utterance": ("RejectedError", "Rejection", "Utterance"),
    "verification": ("verify",),
    "writing": ("write",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
