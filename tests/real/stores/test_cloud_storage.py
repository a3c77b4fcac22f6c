"""gs:// against an emulator that we did not write."""

import socket

import numpy as np
import pytest
from gcp_storage_emulator.server import create_server

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ...support import assert_same, speech, write


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"127.0.0.1:{port}")
    monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "10")
    emulator = create_server("127.0.0.1", port, in_memory=True, default_bucket="my-bucket")
    emulator.start()
    yield "gs://my-bucket"
    emulator.stop()


def test_writing_appending_and_reading(bucket, tmp_path):
    large = Utterance("large", arrays={"a": np.arange(5_000_000)})  # It goes up in parts.
    for dst in (tmp_path / "c", f"{bucket}/c"):
        write(dst, speech(5))
        write(dst, [large], append=True)
    for there, here in zip(jd.Corpus(f"{bucket}/c"), jd.Corpus(tmp_path / "c"), strict=True):
        assert_same(there, here)
    assert jd.converters.verify(f"{bucket}/c").ok
