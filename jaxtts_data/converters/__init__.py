"""Making corpora, from files in a known format or from any iterable, and looking after them.

`__init__.pyi` lists the public names, which are imported when they are first used. Most are those
of `commands`, a floor above, which `lazy_loader` cannot reach. Code inside the package imports from
the modules themselves.
"""

import ast
import importlib
from pathlib import Path
from typing import Any

_MODULES = {
    alias.name: str(statement.module)
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_MODULES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
