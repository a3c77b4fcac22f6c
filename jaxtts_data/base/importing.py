"""A user's own class or object, named on the command line as `module:name`."""

import dataclasses
import pkgutil
import re
import sys
from pathlib import Path

from jaxtts_data.base.errors import OptionError

OWN_CLASS = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def own_object(name: str) -> object:
    sys.path.append(str(Path.cwd()))  # As `python` would find it. Workers inherit this.
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        hint = " Leave out the .py." if ".py:" in name else ""
        raise OptionError(f"{name} cannot be imported: {error}.{hint}") from None


def own_dataclass(name: str, what: str) -> type:
    """`what` says what it should be, as in "an extractor"."""
    kind = own_object(name)
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        raise OptionError(f"{name} is not {what}'s class, which is a dataclass.")
    return kind
