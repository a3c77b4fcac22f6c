"""A user's own class, named on the command line as `module:Class`."""

import dataclasses
import pkgutil
import re
import sys
from pathlib import Path

from jaxtts_data.base.errors import OptionError

OWN_CLASS = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def own_dataclass(name: str, what: str) -> type:
    """`what` says what it should be, as in "an extractor"."""
    sys.path.append(str(Path.cwd()))  # As `python` would find it. Workers inherit this.
    try:
        kind = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise OptionError(f"{name} cannot be imported: {error}.") from None
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        raise OptionError(f"{name} is not {what}'s class, which is a dataclass.")
    return kind
