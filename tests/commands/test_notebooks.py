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
from unittest import mock

import jax
import pytest

import jaxtts_data as jd

COLAB = Path(__file__).parents[2] / "colab"
NOTEBOOKS = sorted(COLAB.glob("*.ipynb"))


def code_cells(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def module_of(name):
    spec = importlib.util.spec_from_file_location(name, COLAB / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def recordings(tmp_path):
    module = module_of("recordings")
    module.WORK = tmp_path / "work"
    return module


@pytest.fixture
def archive(recordings, tmp_path, monkeypatch):
    """Three clips, packed as LJSpeech is, on a local server that `recordings` downloads from."""
    path = tmp_path / "clips.tar.bz2"
    with tarfile.open(path, "w:bz2") as tar:
        tar.add(jd.converters.synthesize(tmp_path / "clips", 3), "LJSpeech-1.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        recordings.LJSPEECH_URL = f"http://127.0.0.1:{server.server_port}/{path.name}"
        recordings.LJSPEECH_SHA256 = hashlib.sha256(path.read_bytes()).hexdigest()
        yield path
        server.shutdown()


def test_notebooks_store_no_outputs_and_start_alike():
    starts = set()
    for path in NOTEBOOKS:
        cells = code_cells(path)
        assert not any(cell["outputs"] or cell["execution_count"] for cell in cells)
        starts.add("".join(cells[0]["source"][:-1] + cells[1]["source"]))  # Extras differ.
    assert len(starts) == 1


@pytest.mark.parametrize("source", ["", "file:///no/clone"])
def test_a_missing_source_is_explained(tmp_path, monkeypatch, source):
    transformer = pytest.importorskip("IPython.core.inputtransformer2").TransformerManager()
    monkeypatch.chdir(tmp_path)
    cell = "".join(code_cells(NOTEBOOKS[0])[0]["source"])
    program = transformer.transform_cell(cell.replace('SOURCE = ""', f"SOURCE = {source!r}"))
    with pytest.raises(AssertionError, match="Set SOURCE to the path or git URL"):
        exec(program, {"get_ipython": mock.Mock})


def test_installing_holds_jax_at_its_version(monkeypatch):
    held = []

    def pip(line, **options):
        held.extend(Path(line[line.index("-c") + 1]).read_text().split())
        return subprocess.CompletedProcess(line, 1, "", "ResolutionImpossible")

    monkeypatch.setattr(subprocess, "run", pip)
    with pytest.raises(RuntimeError, match=r"(?s)choose a newer runtime.*ResolutionImpossible"):
        module_of("install").install("examples")
    assert f"jax=={jax.__version__}" in held
    assert {pin.partition("==")[0] for pin in held} & {"jaxlib", "jaxtts-data"} == {"jaxlib"}


def test_ljspeech_is_downloaded_once(recordings, archive, tmp_path):
    folder = recordings.source_folder("ljspeech")
    jd.converters.convert(folder, tmp_path / "corpus", workers=0)
    assert len(jd.Corpus(tmp_path / "corpus")) == 3
    archive.unlink()
    assert recordings.source_folder("ljspeech") == folder


def test_a_failed_download_leaves_nothing(recordings, archive):
    archive.write_bytes(archive.read_bytes()[:1000])
    with pytest.raises(OSError, match="incomplete or altered"):
        recordings.source_folder("ljspeech")
    archive.unlink()
    with pytest.raises(OSError, match=r"Could not download .* 404"):
        recordings.source_folder("ljspeech")
    assert not list(recordings.WORK.iterdir())


def test_the_users_folder_is_checked(recordings, tmp_path):
    assert recordings.source_folder("drive", str(tmp_path)) == tmp_path
    with pytest.raises(ValueError, match="Set DRIVE_FOLDER"):
        recordings.source_folder("drive")
    with pytest.raises(FileNotFoundError, match="MyDrive/no such folder does not exist"):
        recordings.source_folder("drive", "no such folder")
    with pytest.raises(ValueError, match="DATA must be"):
        recordings.source_folder("vctk")
