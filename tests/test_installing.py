"""The package works outside the checkout, however it was installed."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from .converters.corpora import contents
from .support import python

ROOT = Path(__file__).parent.parent
NO_BYTECODE = shutil.ignore_patterns("__pycache__")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the working tree's package, without what builds left in it."""
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "jaxtts_data", folder / "jaxtts_data", ignore=NO_BYTECODE)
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


def install(requirement, site):
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    succeed("-m", "pip", "install", *offline, "--target", site, requirement)
    names = {path.name for path in site.iterdir() if "dist-info" not in path.name}
    assert names == {"bin", "jaxtts_data"}
    return site


def test_a_wheel_and_a_git_url_install_the_same_files_and_the_demo_runs(checkout, tmp_path):
    expected = contents(checkout / "jaxtts_data")
    assert {"py.typed", "converters/__init__.py"} < expected.keys()
    succeed("-m", "build", "--no-isolation", "--outdir", tmp_path, checkout)
    (wheel,) = tmp_path.glob("*.whl")
    site = install(wheel, tmp_path / "site")
    from_git = install(f"git+{checkout.as_uri()}", tmp_path / "from_git")
    assert contents(from_git / "bin") == contents(site / "bin")
    # An editable install beside these would hide a module that was left out.
    for installed in (site, from_git):
        found = contents(installed / "jaxtts_data")
        assert {name for name in expected if name.endswith((".py", ".pyi"))} < found.keys()
        assert "py.typed" in found
        assert found.items() <= expected.items()

    elsewhere = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    where = succeed("-c", "import jaxtts_data.converters as c; print(c.__file__)", **elsewhere)
    assert Path(where.strip()).is_relative_to(site)
    assert "Compilations: " in succeed(site / "bin/jaxtts-data", "demo", "--steps", 5, **elsewhere)


def test_the_all_extra_names_every_extra_for_users():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    requirements = list(map(Requirement, extras["all"]))
    assert {requirement.name for requirement in requirements} == {project["name"]}
    named = {extra for requirement in requirements for extra in requirement.extras}
    assert named == extras.keys() - {"all", "test", "dev", "docs", "bench"}
