"""Users can name the types that the public functions and methods give them."""

import importlib
import inspect
import typing

import pytest

import jaxtts_data as jd

PACKAGES = ["converters", "extractors", "features", "recipes", "text", "transforms", "torch"]


def functions_of(value):
    """The function itself, or the public methods and properties of a class."""
    if not inspect.isclass(value):
        return [value] if inspect.isfunction(value) else []
    protocols = ("__call__", "__getitem__", "__iter__", "__next__", "__enter__")
    members = (m for name, m in inspect.getmembers(value) if name[0] != "_" or name in protocols)
    functions = (getattr(m, "fget", None) or getattr(m, "func", None) or m for m in members)
    return [f for f in functions if inspect.isroutine(f) and is_ours(f)]


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("jaxtts_data")


def classes_in(hint):
    if isinstance(hint, list):  # A callable's parameters.
        return [kind for part in hint for kind in classes_in(part)]
    own = typing.get_origin(hint) or hint
    return [own] * (inspect.isclass(own) and is_ours(own)) + classes_in(list(typing.get_args(hint)))


def returned_by(function):
    """Only this annotation is evaluated, since the others may name what is imported late."""
    holder = type("Holder", (), {"__annotations__": {"it": function.__annotations__["return"]}})
    return classes_in(typing.get_type_hints(holder, vars(inspect.getmodule(function)))["it"])


def test_every_class_of_ours_that_is_returned_is_exported():
    pytest.importorskip("torch")
    modules = [jd, *(importlib.import_module(f"jaxtts_data.{name}") for name in PACKAGES)]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    functions = [function for value in public for function in functions_of(value)]
    returned = {kind: f.__qualname__ for f in functions for kind in returned_by(f)}
    assert {jd.Report, jd.Computed, jd.LoaderIterator, jd.converters.Rejection} < returned.keys()
    hidden = {kind.__name__: source for kind, source in returned.items() if kind not in public}
    assert not hidden
