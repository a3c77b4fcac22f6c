"""A user can copy any recipe out of the package, and it works on public names."""

import ast
import dataclasses
import importlib
import inspect
import shutil
from pathlib import Path

import pytest

import jaxtts_data as jd

from ..support import assert_same
from .cases import CASES

PUBLIC = ["", ".amphion", ".features", ".recipes", ".text", ".transforms"]
# `Extended` is how users change a recipe without copying it, and is part of the machinery.
NAMES = [name for name in CASES if name != "Extended"]
# Attributes of public classes that the manual does not promise.
INTERNAL = {"adapter", "changes", "changed", "read_row", "starts", "stops"}


def files_of(name):
    """A recipe's module, or if it has a folder of its own, all of that."""
    path = Path(inspect.getfile(getattr(jd.recipes, name)))
    return [path] if path.parent.name == "recipes" else [path, *path.parent.glob("*.py")]


def private_uses(source, siblings=()):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if each.name.startswith("jaxtts_data"))
        elif isinstance(node, ast.ImportFrom) and node.level:
            yield from [node.module] * (node.level > 1 or node.module not in siblings)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("jaxtts_data"):
            is_public = node.module.removeprefix("jaxtts_data") in PUBLIC
            exported = importlib.import_module(node.module).__all__ if is_public else ()
            yield from (each.name for each in node.names if each.name not in exported)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            is_private = node.attr.startswith("_") and not node.attr.endswith("__")
            yield from [node.attr] * (is_private or node.attr in INTERNAL)


@pytest.mark.parametrize(
    "line",
    [
        "from jaxtts_data.spec import Spec",
        "from jaxtts_data.transforms import MeasuringMap",
        "from ..arrays import ArrayInfo",
        "import jaxtts_data.base",
        "spans.read_row(0)",
        "self.corpus._view",
    ],
)
def test_the_check_finds_a_private_name(line):
    assert list(private_uses(line))


@pytest.mark.parametrize("name", NAMES)
def test_a_recipe_uses_public_names_alone(name):
    siblings = [path.stem for path in files_of(name)]
    for path in files_of(name):
        assert list(private_uses(path.read_text(encoding="utf-8"), siblings)) == []


@pytest.mark.parametrize("name", NAMES)
def test_a_copy_gives_the_same_batches(cases, name, tmp_path, monkeypatch):
    package, case, (main, *_) = f"my_{name}", cases[name], files_of(name)
    (tmp_path / package).mkdir()
    for path in files_of(name):
        shutil.copy(path, tmp_path / package)
    monkeypatch.syspath_prepend(tmp_path)
    copied = getattr(importlib.import_module(f"{package}.{main.stem}"), name)
    options = {f.name: getattr(case.recipe, f.name) for f in dataclasses.fields(case.recipe)}
    ours, theirs = (
        jd.Batches(case.corpus, recipe, batch_size=4) for recipe in (case.recipe, copied(**options))
    )
    assert copied is not type(case.recipe)
    assert theirs.fingerprint
    for step in range(4):
        assert_same(theirs[step], ours[step])
