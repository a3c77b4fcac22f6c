"""Runs every ```python and ```console block of the manual, in order, one script a page."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import jaxtts_data as jd

from . import layouts
from .support import python
from .text.vocabularies import write_vocabulary

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the examples take for granted."""
    folder = tmp_path_factory.mktemp("manual")
    jd.converters.synthesize(folder / "LJSpeech-1.1")
    jd.converters.convert(folder / "LJSpeech-1.1", folder / "data/ljspeech", language="en")
    write_vocabulary(folder / "vocab.json")
    write_vocabulary(folder / "dlas_tokenizer.json", added=["[SPACE]"])
    layouts.amphion(folder / "processed", 40, dataset="libritts", zero_pitch=0.2)
    layouts.capspeech(folder / "CapSpeech", 24)
    layouts.text(folder)
    (folder / "config.json").write_text('{"audio": {"trim_db": 60}}')
    return folder


def script(page):
    parts = ["import subprocess"]
    for kind, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        if kind == "python":
            parts.append(block)
        else:
            commands = re.findall(r"^\$ ((?:.*\\\n)*.*)", block, re.MULTILINE)
            parts += [f"subprocess.run({line!r}, shell=True, check=True)" for line in commands]
    return "\n".join(parts)


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=name)
def test_the_examples_run_without_warnings(page, files, tmp_path):
    folder = shutil.copytree(files, tmp_path / "page")
    if "convert LJSpeech-1.1 data/ljspeech" in script(page):
        shutil.rmtree(folder / "data")
    (folder / "page.py").write_text(script(page), encoding="utf-8")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = python("page.py", cwd=folder, env={**os.environ, "PATH": path})
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    text = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    assert page == PAGES[0] or f"({name(page)})" in PAGES[0].read_text(encoding="utf-8")
