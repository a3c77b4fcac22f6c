"""Making corpora, from files in a known format or from any iterable, and looking after them.

Users find the functions of `commands` here too. Like the package's own `__init__`, this file only
lists public names, which are imported when they are first used. Code inside the package imports
from the modules themselves.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    "jaxtts_data",
    submod_attrs={
        "commands.demonstration": ["demo"],
        "commands.exporting": ["export"],
        "commands.inspection": ["inspect"],
        "commands.previewing.page": ["preview"],
        "commands.segmenting": ["segment"],
        "commands.synthetic": ["synthesize"],
        "commands.upgrading": ["upgrade"],
        "commands.verification": ["verify"],
        "converters.attaching": ["attach"],
        "converters.conversion": ["convert"],
        "converters.estimating": ["dry_run"],
        "converters.map_style": ["from_dataset"],
        "converters.summary": ["Summary"],
        "converters.utterance": ["RejectedError", "Rejection", "Utterance"],
        "converters.writing": ["write"],
    },
)
