"""The package works outside the checkout, however it was installed."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from .support import python

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the working tree's package, without what builds left in it."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("jaxtts_data", "converters"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True, capture_output=True)
    return folder


def succeed(*arguments, **options):
    result = python(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_copy(checkout, tmp_path, source):
    requirement = f"git+{checkout.as_uri()}"
    if source == "wheel":
        succeed("-m", "build", "--no-isolation", "--outdir", tmp_path, checkout)
        (requirement,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    succeed("-m", "pip", "install", *offline, "--target", site, requirement)

    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {
        "bin",
        "jaxtts_data",
    }
    # An editable install beside this one would hide a module that was left out.
    installed = {
        path.relative_to(site / "jaxtts_data") for path in site.glob("jaxtts_data/**/*.py")
    }
    library = {
        p.relative_to(checkout / "jaxtts_data") for p in checkout.glob("jaxtts_data/**/*.py")
    }
    assert installed == library | {
        p.relative_to(checkout) for p in checkout.glob("converters/**/*.py")
    }
    assert (site / "jaxtts_data/py.typed").exists()

    elsewhere = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    where = succeed("-c", "import jaxtts_data.converters as c; print(c.__file__)", **elsewhere)
    assert Path(where.strip()).is_relative_to(site)
    assert "Compilations: " in succeed(site / "bin/jaxtts-data", "demo", "--steps", 5, **elsewhere)


def test_the_all_extra_names_every_extra_for_users():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    (requirement,) = map(Requirement, extras["all"])
    assert requirement.name == project["name"]
    assert requirement.extras == extras.keys() - {"all", "test", "dev"}
