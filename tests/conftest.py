import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def token_cache(tmp_path_factory):
    """Keeps the tests out of the user's own cache."""
    os.environ["JAXTTS_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def reference():
    """The folder of real speech (data/) and outputs of the original projects (golden/)."""
    folder = os.environ.get("JAXTTS_REFERENCE_DIR")
    if not folder or not Path(folder, "golden").is_dir():
        pytest.skip("needs real speech and golden outputs: set JAXTTS_REFERENCE_DIR")
    return Path(folder).resolve()
