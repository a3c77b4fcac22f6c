import itertools

import pytest

from ...storage.serving import serving
from .relay import Relay
from .seaweed import BUCKET, seaweed

_numbers = itertools.count()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("seaweed")) as running:
        yield running


@pytest.fixture
def s3(server, monkeypatch, tmp_path):
    """The URL of an empty folder on the server. The environment leads there."""
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "30")
    monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "cache"))
    return f"s3://{BUCKET}/test-{next(_numbers)}"


@pytest.fixture
def relay(server, s3, monkeypatch):
    """As `s3`, but the environment leads through this `Relay`."""
    with serving(Relay(server.port)) as between:
        monkeypatch.setenv("AWS_ENDPOINT_URL", between.url)
        yield between
