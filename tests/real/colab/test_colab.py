"""The notebooks beside Colab's packages. `make test-colab` runs this file.

It installs and removes the package in the environment that runs it, which `setup.sh` made.
"""

import base64
import importlib.metadata
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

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
    for name in ("jaxtts_data", "colab"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(*git, *arguments, cwd=folder)
    return folder


def run_notebook(name, clone, folder, **fields):
    """Runs it where the package is not installed yet, from a folder of its own, as Colab does.

    Returns what it printed, and for each code cell the sounds that it plays.
    """
    run(*PIP, "uninstall", "--yes", "jaxtts-data", cwd=sys.prefix)
    before = versions()
    settings = [f"--set={field}={value}" for field, value in fields.items()]
    notebook = Path(shutil.copy(clone / f"colab/{name}.ipynb", folder))
    run(sys.executable, clone / "colab/run_notebooks.py", notebook, *settings, "--save", folder)

    after = versions()
    assert "jaxtts-data" in after.keys() - before.keys()
    assert {package: after.get(package) for package in before} == before
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    outputs = [cell["outputs"] for cell in cells if cell["cell_type"] == "code"]
    printed = "".join("".join(output.get("text", "")) for cell in outputs for output in cell)
    found = [re.findall(r"<source src=\S+?audio/wav;base64,([\w+/=]+)", str(c)) for c in outputs]
    return printed, [[soundfile.read(io.BytesIO(base64.b64decode(w))) for w in f] for f in found]


def seconds(sound):
    audio, rate = sound
    assert audio.std() > 0.01
    return len(audio) / rate


def test_the_quick_start_installs_from_git_resumes_and_speaks(clone, tmp_path):
    """On its own data, with fewer steps. tests/real/models/test_voice.py checks the words."""
    printed, sounds = run_notebook("quick_start", clone, tmp_path, SOURCE=clone.as_uri(), STEPS=40)
    assert "'words' for 64 records" in printed
    assert "Training on 4 x cpu" in printed
    assert "Steps 10 to 14 got the same clips. The losses differ by 0." in printed
    start, *_, held_out = map(float, re.findall(r"(?:loss|records:) (\d\S+)", printed))
    assert held_out < 0.85 * start
    assert 1 < seconds(*sounds[-1]) < 5


def test_the_journey_transcribes_encodes_and_speaks_with_torch(clone, tmp_path):
    """On four real clips without text, with the smallest Whisper."""
    if not LJSPEECH.is_dir():
        leave = pytest.fail if os.environ.get("CI") else pytest.skip
        leave("Whisper needs real speech. Set JAXTTS_REFERENCE_DIR.")
    bare = tmp_path / "bare"
    bare.mkdir()
    for number in (2, 4, 6, 8):
        shutil.copy(LJSPEECH / f"wavs/LJ001-000{number}.wav", bare)
    fields = {"DATA": "drive", "DRIVE_FOLDER": bare, "WHISPER": "openai/whisper-tiny"}
    printed, sounds = run_notebook(
        "journey", clone, tmp_path, SOURCE=clone, STEPS=11, WIDTH=16, **fields
    )
    assert "comparatively modern" in printed
    assert "Trained on 4 devices" in printed
    start, end, _ = map(float, re.findall(r"loss (\d\S+)", printed))
    assert end < start
    row, said = filter(None, sounds)
    assert len(row) > 1
    assert min(map(seconds, row)) > 1.5
    assert seconds(*said) > 0


WORKER = """
import jax, jaxtts_data as jd
jd.converters.convert(jd.converters.synthesize("clips", 12), "corpus", workers=0)
batches = jd.Batches(jd.Corpus("corpus"), jd.recipes.TextToSpeech(), batch_size=4, epochs=1)
print(jax.__version__, sum(batch["example_mask"].sum() for batch in jd.loader(batches, workers=1)))
"""


def test_workers_start_after_a_user_upgrades_jax_and_keeps_grain(clone, tmp_path):
    run(*PIP, "install", clone)
    newer = ["jax==0.10.2", "jaxlib==0.10.2"]
    run(*PIP, "install", "--no-deps", "--no-compile", "--target", tmp_path, *newer)
    # `python -c` and its workers import from the current folder first.
    assert run(sys.executable, "-c", WORKER, cwd=tmp_path).split() == ["0.10.2", "12"]
