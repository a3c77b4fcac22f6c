import gc
import os
import shutil
import socket
from pathlib import Path

import filelock
import pytest
from hypothesis import settings

import jaxtts_data as jd

from . import support
from .recipes.cases import CASES

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("quick")


def pytest_collection_finish():
    """What JAX and torch made as they were imported stays, so the collector need not search it."""
    gc.freeze()


def refuse_to_skip(report):
    """CI has every package and the reference data, so a skip there would hide a broken setup."""
    if os.environ.get("CI") == "true" and report.skipped:
        _file, _line, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"Nothing may skip when CI=true. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_to_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    # These marks say what a test needs of the machine, such as that it has no GPU.
    is_marked = item.get_closest_marker("skipif") or item.get_closest_marker("xfail")
    return report if is_marked else refuse_to_skip(report)


@pytest.fixture(scope="session", autouse=True)
def token_cache(tmp_path_factory):
    """Keeps the tests out of the user's own cache."""
    os.environ["JAXTTS_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def no_cloud():
    """Without a server, a bucket's URL leads to a closed local port. No key is sought."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(
            STORAGE_EMULATOR_HOST=nowhere,
            JAXTTS_GCS_ANONYMOUS="1",
            HF_ENDPOINT=nowhere,
            HF_HUB_DISABLE_TELEMETRY="1",
            AWS_ENDPOINT_URL=nowhere,
            AWS_ACCESS_KEY_ID="nobody",
            AWS_SECRET_ACCESS_KEY="nothing",
            AWS_EC2_METADATA_DISABLED="true",
            AWS_CONFIG_FILE=os.devnull,
            AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        )
        yield


@pytest.fixture(scope="session")
def reference():
    """The folder of real speech (data/) and outputs of the original projects (golden/)."""
    folder = os.environ.get("JAXTTS_REFERENCE_DIR")
    if not folder or not Path(folder, "golden").is_dir():
        pytest.skip("needs real speech and golden outputs: set JAXTTS_REFERENCE_DIR")
    return Path(folder).resolve()


@pytest.fixture
def src(tmp_path):
    """An empty folder for the files to convert."""
    (tmp_path / "src").mkdir()
    return tmp_path / "src"


@pytest.fixture
def dst(tmp_path):
    return tmp_path / "dst"


@pytest.fixture(scope="session")
def speech_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech") / "corpus"
    support.write(folder, support.speech())
    return folder


@pytest.fixture(scope="session")
def corpus(speech_folder):
    """Sixty short clips: see `support.speech`."""
    return jd.Corpus(speech_folder)


@pytest.fixture
def own_folder(speech_folder, tmp_path):
    """A copy of `corpus` that a test may damage."""
    return Path(shutil.copytree(speech_folder, tmp_path / "copy"))


@pytest.fixture(scope="session")
def labels(tmp_path_factory):
    """65,537 records without audio, to give lengths to with `support.Lengths`."""
    languages = ["en"] * 12 + ["de"] * 3 + ["fr"]
    utterances = (
        jd.converters.Utterance(f"r{n}", text="x", speaker=f"s{n % 37}", language=languages[n % 16])
        for n in range(65_537)
    )
    own = tmp_path_factory.getbasetemp()
    # Under xdist, the first worker that needs them writes them for all.
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "labels"
    with filelock.FileLock(f"{folder}.lock"):
        is_written = (folder / "manifest.json").exists()
        return jd.Corpus(folder) if is_written else support.write(folder, utterances)


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    """Each recipe, with a corpus converted from its original's layout."""
    return {name: make(tmp_path_factory.mktemp(name)) for name, make in CASES.items()}
