"""Runs every ```python and ```console block of the manual, in order, one script a page."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest

import jaxtts_data as jd
from jaxtts_data.converters import detection

from . import layouts
from .converters.corpora import noise, put
from .support import command, python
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
    jd.converters.convert(
        folder / "LJSpeech-1.1", folder / "data/ljspeech", language="en", workers=0
    )
    write_vocabulary(folder / "vocab.json")
    write_vocabulary(folder / "dlas_tokenizer.json", added=["[SPACE]"])
    layouts.amphion(folder / "processed", 40, dataset="libritts", zero_pitch=0.2)
    layouts.capspeech(folder / "CapSpeech", 24)
    layouts.text(folder)
    (folder / "config.json").write_text('{"audio": {"trim_db": 60}}')
    return folder


def script(page):
    """The page as a program, in which each line of a console is a call of `shell`."""
    parts = []
    for kind, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        if kind == "python":
            parts.append(block)
        else:
            lines = re.findall(r"^\$ ((?:.*\\\n)*.*)", block, re.MULTILINE)
            parts += [f"shell({line!r})" for line in lines]
    return "\n".join(parts)


def shell(line):
    """Runs our own command in this process, unless the line needs a real shell."""
    program, *arguments = shlex.split(line.replace("\\\n", ""), comments=True)
    if program == "jaxtts-data" and not re.search(r"[|&;<>$*~`]", line):
        result = command(*arguments)
        assert result.returncode == 0, result.stderr
        sys.stderr.write(result.stderr)
    else:
        subprocess.run(line, shell=True, check=True)


@pytest.fixture
def own_files(files, tmp_path, monkeypatch):
    """Works in a copy of `files`, with the installed command on the path."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "page"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def save(program):
    if "convert LJSpeech-1.1 data/ljspeech" in program:
        shutil.rmtree("data")
    Path("page.py").write_text(program, encoding="utf-8")
    return "page.py"


@pytest.mark.usefixtures("own_files")
def test_the_readme_runs_without_warnings_in_a_new_process():
    real_shell = "import subprocess\nshell = lambda s: subprocess.run(s, shell=True, check=True)\n"
    result = python(save(real_shell + script(PAGES[0])))
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr


@pytest.mark.usefixtures("own_files")
@pytest.mark.parametrize("page", [page for page in PAGES[1:] if script(page)], ids=name)
def test_the_examples_run_without_warnings(page, capfd):
    runpy.run_path(save(script(page)), {"shell": shell}, "__main__")
    assert "Warning" not in capfd.readouterr().err  # In this process, a warning is an error.


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere_and_the_site_lists_the_page(page):
    text = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    listed = re.findall(r"\S+\.md$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.MULTILINE)
    assert name(page).removeprefix("docs/") in listed, "Add the page to `nav` in mkdocs.yml."


def test_the_reader_in_the_guide_works(tmp_path, monkeypatch):
    guide = (ROOT / "docs/contributing.md").read_text(encoding="utf-8")
    reader = types.ModuleType("jaxtts_data.converters.readers.festival")
    reader.__package__ = "jaxtts_data.converters.readers"
    exec(textwrap.dedent(re.search(r"```py\n(.*?) *```", guide, re.DOTALL)[1]), vars(reader))
    monkeypatch.setitem(sys.modules, reader.__name__, reader)
    monkeypatch.setattr(detection, "FORMATS", (*detection.FORMATS, "festival"))
    put(tmp_path / "src/wav/a1.wav", noise(0))
    (tmp_path / "src/prompts.data").write_text('( a1 "Hello." )\n( a2 "Gone." )\nnonsense\n')
    summary = jd.converters.convert(tmp_path / "src", tmp_path / "dst", workers=0)
    assert (summary.format, summary.rejected) == ("festival", {"bad_row": 1, "missing_audio": 1})
    assert jd.Corpus(tmp_path / "dst")[0]["text"] == "Hello."
