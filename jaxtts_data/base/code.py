"""A hash of the user's own code, so that what it made before it was mended is not used again."""

import functools
import inspect
import sys
import types
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from jaxtts_data.base.digest import digest

_CONSTANTS = (str, bytes, int, float, complex, type(None), PurePath)
# A list, dict or set within these limits may hold settings. A larger one holds data.
_MOST_ITEMS, _MOST_LEVELS = 1000, 3


def code_digest(roots: Iterable[object]) -> str:
    """Covers some functions or objects, and all the code and settings that they name.

    Libraries that they call are left out, and so is this package. If that leaves nothing, it is "".
    """
    waiting = list(roots)
    own = {_module_of(getattr(root, "func", root)) for root in waiting}
    found, arguments = set[str](), set[str]()
    seen: dict[int, object] = {}  # It keeps them alive, so that no id is used again.
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)] = value
        waiting += _wrapped(value)
        if isinstance(value, functools.partial):
            arguments.add(repr(_plain((value.args, value.keywords))))
        name = _module_of(value)
        module = sys.modules.get(name)
        file = getattr(module, "__file__", None) or ""
        package = name.partition(".")[0]
        is_library = name not in own and "-packages" in file
        if is_library or package == "jaxtts_data" or package in sys.stdlib_module_names:
            continue
        # A module's lists and dicts may fill as it runs. Its file stands for what they start with.
        levels = _MOST_LEVELS * (name == "__main__")
        if isinstance(value, types.FunctionType):
            given = (*_closure(value), *(value.__defaults__ or ()), value.__kwdefaults__)
            named = {n: value.__globals__.get(n) for n in sorted(_names(value.__code__))}
            settings = _plain((*named.items(), *_attributes(named)), levels)
            found.add(repr([_plain(value.__code__), _plain(given), settings]))
            waiting += [*given, *named.values(), module]
        elif isinstance(value, type):
            public = {k: v for k, v in vars(value).items() if not k.startswith("__")}
            found.add(repr(_plain(tuple(public.items()), levels)))
            waiting += [*vars(value).values(), *value.__bases__]
        elif not isinstance(value, types.ModuleType):
            waiting.append(type(value))
        elif name != "__main__" and file.endswith(".py") and Path(file).is_file():
            # A script is left out, since its call changes too, as when it asks for fewer workers.
            found.add(digest(Path(file).read_bytes()))
            waiting += filter(_is_code, list(vars(value).values()))
    return digest(sorted(found | arguments)) if found else ""


def _module_of(value: object) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    value = value.__func__ if isinstance(value, types.MethodType) else value
    return str((value if _is_code(value) else type(value)).__module__)


def _is_code(value: object) -> bool:
    return isinstance(value, types.FunctionType | type | types.ModuleType)


def _wrapped(value: Any) -> list[object]:
    if isinstance(value, functools.partial):
        return [value.func, *filter(callable, [*value.args, *value.keywords.values()])]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    return [inspect.getattr_static(value, "__wrapped__", None)] if callable(value) else []


def _closure(function: types.FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)


def _attributes(named: dict[str, object]) -> Iterator[object]:
    """Of the objects that a function names, the attributes that it names too, as in `args.gain`."""
    for value in named.values():
        own = {} if _is_code(value) else getattr(value, "__dict__", {})
        yield from ((name, own[name]) for name in named if name in own)


def _plain(value: object, levels: int = _MOST_LEVELS) -> object:
    """Code or a setting, in a form that prints alike in every process. None for anything else."""
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, _plain(value.co_consts)
    if isinstance(value, list | dict | set):
        if not levels or len(value) > _MOST_ITEMS:
            return None
        value, levels = value.items() if isinstance(value, dict) else value, levels - 1
    if isinstance(value, Set):
        return sorted(repr(_plain(part, levels)) for part in value)
    if isinstance(value, tuple | list):
        return [_plain(part, levels) for part in value]
    return value if isinstance(value, _CONSTANTS) else None
