"""The notebooks' files and their set-up. `make notebooks` executes them."""

import functools
import hashlib
import http.server
import importlib.util
import json
import subprocess
import tarfile
import threading
from pathlib import Path

import jax
import pytest

import jaxtts_data as jd

COLAB = Path(__file__).parents[2] / "colab"
NOTEBOOKS = sorted(COLAB.glob("*.ipynb"))


def code_cells(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


@pytest.fixture
def runtime(tmp_path):
    spec = importlib.util.spec_from_file_location("runtime", COLAB / "runtime.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.WORK = tmp_path / "work"
    return module


@pytest.fixture
def archive(runtime, tmp_path, monkeypatch):
    """Three clips, packed as LJSpeech is, on a local server that `runtime` downloads from."""
    path = tmp_path / "clips.tar.bz2"
    with tarfile.open(path, "w:bz2") as tar:
        tar.add(jd.converters.synthesize(tmp_path / "clips", 3), "LJSpeech-1.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        runtime.LJSPEECH_URL = f"http://127.0.0.1:{server.server_port}/{path.name}"
        runtime.LJSPEECH_SHA256 = hashlib.sha256(path.read_bytes()).hexdigest()
        yield path
        server.shutdown()


def test_notebooks_store_no_outputs_and_start_alike():
    starts = set()
    for path in NOTEBOOKS:
        cells = code_cells(path)
        assert not any(cell["outputs"] or cell["execution_count"] for cell in cells)
        starts.add("".join(cells[0]["source"][:-1] + cells[1]["source"]))  # Extras differ.
    assert len(starts) == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [("", "Set SOURCE to the path or git URL"), ("git+file:///no/clone", "could not be cloned")],
)
def test_a_missing_source_is_explained(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    cell = "".join(code_cells(NOTEBOOKS[0])[0]["source"])
    with pytest.raises(ValueError, match=message):
        exec(cell.replace('SOURCE = ""', f"SOURCE = {source!r}"), {})


def test_installing_holds_jax_at_its_version(runtime, tmp_path, monkeypatch):
    held = []

    def pip(line, **options):
        held.extend(Path(line[line.index("-c") + 1]).read_text().split())
        return subprocess.CompletedProcess(line, 1, "", "ResolutionImpossible")

    runtime.CHECKOUT = tmp_path
    monkeypatch.setattr(subprocess, "run", pip)
    with pytest.raises(RuntimeError, match=r"(?s)choose a newer runtime.*ResolutionImpossible"):
        runtime.install("examples")
    assert f"jax=={jax.__version__}" in held
    assert {pin.partition("==")[0] for pin in held} & {"jaxlib", "jaxtts-data"} == {"jaxlib"}


def test_ljspeech_is_downloaded_once(runtime, archive, tmp_path):
    folder = runtime.source_folder("ljspeech")
    jd.converters.convert(folder, tmp_path / "corpus", workers=0)
    assert len(jd.Corpus(tmp_path / "corpus")) == 3
    archive.unlink()
    assert runtime.source_folder("ljspeech") == folder


def test_a_failed_download_leaves_nothing(runtime, archive):
    archive.write_bytes(archive.read_bytes()[:1000])
    with pytest.raises(OSError, match="incomplete or altered"):
        runtime.source_folder("ljspeech")
    archive.unlink()
    with pytest.raises(OSError, match=r"Could not download .* 404"):
        runtime.source_folder("ljspeech")
    assert not list(runtime.WORK.iterdir())


def test_the_users_folder_is_checked(runtime, tmp_path):
    assert runtime.source_folder("drive", str(tmp_path)) == tmp_path
    with pytest.raises(ValueError, match="Set DRIVE_FOLDER"):
        runtime.source_folder("drive")
    with pytest.raises(FileNotFoundError, match="MyDrive/no such folder does not exist"):
        runtime.source_folder("drive", "no such folder")
    with pytest.raises(ValueError, match="DATA must be"):
        runtime.source_folder("vctk")
