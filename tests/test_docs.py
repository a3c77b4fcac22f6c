"""Runs every ```python and ```console block of the manual, in order, one script a page.

A Python block whose first line is `# NAME.py` is saved under that name, for a console to run. What
a console shows below a command must be what the command prints, with `...` for any text.
"""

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
from jaxtts_data.converters.readers import READERS

from . import layouts
from .converters.corpora import noise, put
from .support import command, python
from .text.vocabularies import write_vocabulary

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# These pages promise to need no file of the reader's.
FROM_NOTHING = [ROOT / "README.md", ROOT / "docs/tutorial.md"]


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
    (folder / "recordings").symlink_to("LJSpeech-1.1")
    write_vocabulary(folder / "vocab.json")
    write_vocabulary(folder / "dlas_tokenizer.json", added=["[SPACE]"])
    layouts.amphion(folder / "processed", 40, dataset="libritts", zero_pitch=0.2)
    layouts.capspeech(folder / "CapSpeech", 24)
    layouts.text(folder)
    (folder / "config.json").write_text('{"audio": {"trim_db": 60}}')
    return folder


def script(page):
    """The page as a program, in which each command of a console is a call of `shell`."""
    parts = []
    for kind, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        if kind == "console":
            parts += [f"shell({line!r}, {shown!r})" for line, shown in COMMAND.findall(block)]
        elif file := re.match(r"# (\w+\.py)\n", block):
            parts.append(f"__import__('pathlib').Path({file[1]!r}).write_text({block!r})")
        else:
            parts.append(block)
    return "\n".join(parts)


def shell(line, shown):
    """Runs our own command in this process, unless the line needs a real shell."""
    program, *arguments = shlex.split(line.replace("\\\n", ""), comments=True)
    if program == "jaxtts-data" and not re.search(r"[|&;<>$*~`]", line):
        if arguments[0] in ("convert", "compute") and "--workers" not in arguments:
            arguments += ["--workers", "0"]  # Starting them would take longer than the work.
        result = command(*arguments)
    else:
        result = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    sys.stderr.write(result.stderr)
    for expected in shown.splitlines():
        pattern = ".*".join(map(re.escape, expected.split("...")))
        printed = result.stdout + "\n" + result.stderr
        assert re.search(f"^{pattern}$", printed, re.MULTILINE), f"No {expected!r} in:\n{printed}"


@pytest.fixture(autouse=True)
def installed_command(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def test_the_readme_runs_without_warnings_in_a_new_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text(script(PAGES[0]), encoding="utf-8")
    result = python("page.py")
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    assert result.stdout.count("Compiling for") == 3


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if script(page)], ids=name)
def test_the_examples_run_without_warnings(page, files, tmp_path, monkeypatch, capfd):
    program = script(page)
    if "lhotse" in re.findall(r"^from (\w+)", program, re.MULTILINE):
        pytest.importorskip("lhotse")
    if "jd.torch" in program:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    if page not in FROM_NOTHING:
        shutil.copytree(files, tmp_path, symlinks=True, dirs_exist_ok=True)
    if "convert LJSpeech-1.1 data/ljspeech" in program:
        shutil.rmtree("data")
    Path("page.py").write_text(program, encoding="utf-8")
    runpy.run_path("page.py", {"shell": shell}, "__main__")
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
    monkeypatch.setitem(READERS, "festival", reader.FESTIVAL)
    put(tmp_path / "src/wav/a1.wav", noise(0))
    (tmp_path / "src/prompts.data").write_text('( a1 "Hello." )\n( a2 "Gone." )\nnonsense\n')
    summary = jd.converters.convert(tmp_path / "src", tmp_path / "dst", workers=0)
    assert (summary.format, summary.rejected) == ("festival", {"bad_row": 1, "missing_audio": 1})
    assert jd.Corpus(tmp_path / "dst")[0]["text"] == "Hello."


def test_the_modules_that_the_developers_pages_name_exist():
    modules = [path.as_posix() for path in ROOT.glob("[jt]*/**/*.py")]
    for page in ("architecture.md", "contributing.md"):
        named = re.findall(r"`([a-z_/0-9]+\.py)`", (ROOT / "docs" / page).read_text())
        assert len(named) > 10
        assert not [name for name in named if not any(m.endswith(f"/{name}") for m in modules)]
