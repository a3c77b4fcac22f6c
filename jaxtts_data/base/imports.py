"""Importing code that is not ours: a user's `module:name`, and the Hub's library."""

import importlib
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from jaxtts_data.base.errors import OptionError

OWN_NAME = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def own_object(name: str) -> object:
    """What a `module:name` on the command line stands for."""
    if str(Path.cwd()) not in sys.path:  # As `python` would find it. Workers inherit this.
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        hint = " Leave out the .py." if ".py:" in name else ""
        raise OptionError(f"{name} cannot be imported: {error}.{hint}") from None


def silence_the_hub() -> None:
    """Otherwise huggingface_hub tells the Hub, with each request, which programs are running it."""
    constants: Any = importlib.import_module("huggingface_hub.constants")
    constants.HF_HUB_DISABLE_TELEMETRY = True
