"""The package's public modules."""

import importlib

import pytest

PUBLIC = ["", "converters", "extractors", "features", "recipes", "text", "torch", "transforms"]


@pytest.mark.parametrize("package", PUBLIC)
def test_every_exported_name_has_a_docstring(package):
    if package == "torch":
        pytest.importorskip("torch")
    module = importlib.import_module(f"jaxtts_data.{package}".rstrip("."))
    assert module.__all__
    for name in module.__all__:
        # A dataclass without a docstring gets its signature for one.
        docstring = getattr(module, name).__doc__
        assert docstring, name
        assert not docstring.startswith(f"{name}("), name
