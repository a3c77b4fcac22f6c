import pytest

from ..support import finish_caching
from .emulator import Emulator
from .hub import Hub
from .serving import serving


@pytest.fixture(autouse=True)
def gcs(monkeypatch, tmp_path):
    """An empty bucket and an empty cache. No test here, nor its processes, can reach another."""
    with serving(Emulator()) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        monkeypatch.setenv("JAXTTS_GCS_ANONYMOUS", "1")
        monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "20")
        monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "cache"))
        yield server
        # A download must not outlive the variables above.
        finish_caching()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A Hub without data sets, and an empty cache. hf:// leads there, with a token of its own."""
    with serving(Hub()) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "a-token")
        monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "20")
        monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "cache"))
        yield server


@pytest.fixture
def url(gcs, speech_folder):
    """`corpus`, in the bucket."""
    return gcs.put_folder(speech_folder, "speech")
