"""The notebooks and the Flax example beside Colab's packages. `make test-colab` runs this file.

It installs and removes the package in the environment that runs it, which `setup.sh` made.
"""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
LINES = Path(__file__).with_name("versions.txt").read_text().splitlines()
COLAB = dict(line.split("==") for line in LINES if not line.startswith("#"))
LJSPEECH = Path(os.environ.get("JAXTTS_REFERENCE_DIR", "absent"), "data/ljspeech").resolve()
PIP = (sys.executable, "-m", "pip")


def run(*line, **options):
    result = subprocess.run(list(map(str, line)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def versions():
    return {
        package["name"]: package["version"]
        for package in json.loads(run(*PIP, "list", "--format=json", cwd=sys.prefix))
    }


@pytest.fixture(scope="module", autouse=True)
def colabs_environment():
    found = {name: importlib.metadata.version(name) for name in COLAB}
    assert found == COLAB, "This is not Colab's environment. Run `make test-colab`."


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A git repository of the working tree, so that pip builds nothing in the real one."""
    folder = tmp_path_factory.mktemp("clone")
    for name in ("jaxtts_data", "converters", "colab"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """The 32 reference clips in LJSpeech's own layout, or None where they are absent."""
    if not LJSPEECH.is_dir():
        return None
    folder = tmp_path_factory.mktemp("LJSpeech")
    (folder / "wavs").mkdir()
    rows = []
    for line in (LJSPEECH / "filelist.txt").read_text(encoding="utf-8").splitlines():
        path, text = line.split("|")
        shutil.copy(LJSPEECH / path, folder / "wavs")
        rows.append(f"{Path(path).stem}|{text}|{text}\n")
    (folder / "metadata.csv").write_text("".join(rows), encoding="utf-8")
    return folder


@pytest.mark.parametrize(
    ("name", "source", "last_words"),
    [
        pytest.param("quick_start", "path", "steps  compilations", id="quick_start"),
        pytest.param("training", "git", "Steps 10 to 29 got the same batches", id="training"),
        pytest.param("recipes", "path", "torch.float32", id="recipes"),
    ],
)
def test_a_notebook_installs_and_runs(clone, speech, tmp_path, name, source, last_words):
    run(*PIP, "uninstall", "--yes", "jaxtts-data", cwd=sys.prefix)
    before = versions()
    fields = {"SOURCE": clone.as_uri() if source == "git" else clone}
    if speech:
        fields |= {"DATA": "drive", "DRIVE_FOLDER": speech}
    settings = [f"--set={field}={value}" for field, value in fields.items()]
    notebook = f"{name}.ipynb"
    runner = (sys.executable, ROOT / "colab/run_notebooks.py")
    run(*runner, ROOT / "colab" / notebook, *settings, "--save", tmp_path)

    after = versions()
    assert "jaxtts-data" in after.keys() - before.keys()
    assert {package: after.get(package) for package in before} == before
    cells = json.loads((tmp_path / notebook).read_text(encoding="utf-8"))["cells"]
    printed = [
        "".join("".join(output.get("text", "")) for output in cell["outputs"])
        for cell in cells
        if cell["cell_type"] == "code"
    ]
    assert f"{32 if speech else 96} records" in printed[1]
    assert last_words in printed[-1]


@pytest.fixture(scope="module")
def corpus(clone, speech, tmp_path_factory):
    """A corpus from the installed command, after the install that the example asks for."""
    run(*PIP, "uninstall", "--yes", "jaxtts-data", cwd=sys.prefix)
    before = versions()
    run(*PIP, "install", f"{clone}[examples]")
    assert before.items() < versions().items()
    folder = tmp_path_factory.mktemp("example")
    if not speech:
        script = "import jaxtts_data as jd; jd.converters.synthesize('clips')"
        run(sys.executable, "-c", script, cwd=folder)
    run(Path(sys.prefix, "bin/jaxtts-data"), "convert", speech or "clips", "corpus", cwd=folder)
    return folder / "corpus"


def test_the_flax_examples_loss_falls(corpus, tmp_path):
    options = ["--steps", 51, "--batch-size", 4, "--max-shapes", 1, "--workers", 1]
    example = (sys.executable, ROOT / "colab/train_flax.py")
    printed = run(*example, corpus, "--checkpoints", tmp_path, *options)
    start, _, end, evaluation = map(float, re.findall(r"loss (\S+)", printed))
    assert max(end, evaluation) < 0.85 * start


COUNTING = """
import numpy as np
from jaxtts_data.converters import Utterance, write
codes = [(n + np.arange(8 + n * 7 % 30)) % 16 for n in range(48)]
records = [Utterance(f"r{n}", text="Count.", arrays={"code": codes[n]}) for n in range(48)]
write(records, "codes", workers=0)
"""


def test_the_packed_examples_loss_falls(corpus, tmp_path):
    """It uses `corpus` for the install. Its codes count upwards, which is quick to learn."""
    run(sys.executable, "-c", COUNTING, cwd=tmp_path)
    options = ["--steps", 26, "--batch-size", 2, "--pack", 96, "--codebook-size", 16]
    example = (sys.executable, ROOT / "colab/train_packed.py")
    printed = run(*example, "codes", "--checkpoints", "run", *options, cwd=tmp_path)
    start, end, evaluation = map(float, re.findall(r"loss (\S+)", printed))
    assert max(end, evaluation) < 0.3 * start


WORKER = """
import sys, jax, jaxtts_data as jd
batches = jd.Batches(jd.Corpus(sys.argv[1]), jd.recipes.TextToSpeech(), batch_size=4, epochs=1)
print(jax.__version__, sum(batch["example_mask"].sum() for batch in jd.loader(batches, workers=1)))
"""


def test_workers_start_after_a_user_upgrades_jax_and_keeps_grain(corpus, speech, tmp_path):
    newer = ["jax==0.10.2", "jaxlib==0.10.2"]
    run(*PIP, "install", "--no-deps", "--no-compile", "--target", tmp_path, *newer)
    # `python -c` and its workers import from the current folder first.
    printed = run(sys.executable, "-c", WORKER, corpus, cwd=tmp_path)
    assert printed.split() == ["0.10.2", "32" if speech else "96"]
