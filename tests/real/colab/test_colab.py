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
    for name in ("jaxtts_data", "colab"):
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


def run_notebook(name, folder, **fields):
    """Runs it where the package is not installed yet. Returns what each cell printed."""
    run(*PIP, "uninstall", "--yes", "jaxtts-data", cwd=sys.prefix)
    before = versions()
    settings = [f"--set={field}={value}" for field, value in fields.items()]
    notebook = f"{name}.ipynb"
    runner = (sys.executable, ROOT / "colab/run_notebooks.py")
    run(*runner, ROOT / "colab" / notebook, *settings, "--save", folder)

    after = versions()
    assert "jaxtts-data" in after.keys() - before.keys()
    assert {package: after.get(package) for package in before} == before
    cells = json.loads((folder / notebook).read_text(encoding="utf-8"))["cells"]
    return [
        "".join("".join(output.get("text", "")) for output in cell["outputs"])
        for cell in cells
        if cell["cell_type"] == "code"
    ]


@pytest.fixture
def last_output(clone, speech, tmp_path):
    """Runs a notebook on the real clips, or else on its own. Returns what its last cell printed."""

    def of(name, source=clone):
        data = {"DATA": "drive", "DRIVE_FOLDER": speech} if speech else {}
        printed = run_notebook(name, tmp_path, SOURCE=source, **data)
        assert f"{32 if speech else 96} records" in printed[1]
        return printed[-1]

    return of


def test_the_quick_start_shows_what_buckets_gain(last_output):
    table = re.findall(r"(\d+) +(\d+)%", last_output("quick_start"))
    (compilations, padding), (ragged_compilations, _), (_, one_shape_padding) = table
    assert int(ragged_compilations) > 4 * int(compilations)
    assert int(one_shape_padding) > 2 * int(padding)


def test_the_training_notebook_installs_from_git_and_resumes(last_output, clone):
    assert "Steps 10 to 29 got the same batches" in last_output("training", clone.as_uri())


def test_the_recipes_notebook_reaches_torch(last_output):
    assert "torch.float32" in last_output("recipes")


def test_the_journey_trains_on_a_mesh(last_output):
    printed = last_output("journey")
    start, *_, held_out = map(float, re.findall(r"loss (\S+)", printed))
    assert "Trained on 4 devices" in printed
    assert held_out < 0.85 * start


def test_the_journey_transcribes_and_encodes_with_torch(clone, speech, tmp_path):
    """With the smallest Whisper, and an EnCodec of random weights."""
    if not speech:
        leave = pytest.fail if os.environ.get("CI") else pytest.skip
        leave("Whisper needs real speech. Set JAXTTS_REFERENCE_DIR.")
    bare = tmp_path / "bare"
    bare.mkdir()
    for wav in sorted(speech.glob("wavs/*.wav"))[:4]:
        shutil.copy(wav, bare)
    codec = tmp_path / "encodec"
    script = "import sys; from tests.real.models import small; small.encodec(sys.argv[1])"
    run(sys.executable, "-c", script, codec, cwd=ROOT)
    fields = {"DATA": "drive", "DRIVE_FOLDER": bare, "WHISPER": "openai/whisper-tiny"}
    printed = run_notebook("journey", tmp_path, SOURCE=clone, CODEC=codec, **fields)
    assert "comparatively modern" in printed[2]
    assert "Trained on 4 devices" in printed[-1]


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
