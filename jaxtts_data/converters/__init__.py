"""Making corpora, from files in a known format or from any iterable, and looking after them.

Users find the functions of `commands` here too. Like the package's own `__init__`, this file only
lists public names, which are imported when they are first used. Code inside the package imports
from the modules themselves.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    "jaxtts_data",
    submod_attrs={
        "commands.demo": ["demo"],
        "commands.export": ["export"],
        "commands.inspect": ["inspect"],
        "commands.preview.page": ["preview"],
        "commands.segment": ["segment"],
        "commands.synthesize": ["synthesize"],
        "commands.upgrade": ["upgrade"],
        "commands.verify": ["verify"],
        "commands.attach": ["attach"],
        "commands.convert": ["convert", "dry_run"],
        "converters.pipeline.summary": ["Summary"],
        "converters.utterance": ["RejectedError", "Rejection", "Utterance"],
        "commands.write": ["write"],
        "converters.datasets": ["from_dataset"],
    },
)
