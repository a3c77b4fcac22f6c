"""A conversion into our own emulator of Cloud Storage, killed while it uploads."""

import subprocess
from datetime import timedelta

import pytest

import jaxtts_data as jd

from ...converters.corpora import COMMAND, contents, noise, put, put_lines
from ...storage.conftest import gcs  # noqa: F401
from ...storage.emulator import BUCKET

URL = f"gs://{BUCKET}/c"


def test_a_killed_conversion_carries_on_from_another_machine(gcs, tmp_path, monkeypatch):  # noqa: F811
    put(tmp_path / "src/clip.wav", noise(0, 2_200_000))
    put_lines(tmp_path / "src/wav.scp", [f"u{n} clip.wav" for n in range(5)])

    def kill(request):
        if request.kind == "upload" and "shards/00002" in request.name:
            process.kill()
            return "drop"

    gcs.fault = kill
    line = [*COMMAND, "convert", tmp_path / "src", URL, "--workers", "0"]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as process:
        assert process.wait() == -9
    gcs.fault = lambda request: None
    with pytest.raises(jd.CorpusError, match="unfinished"):
        jd.Corpus(URL)
    monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "another"))
    with pytest.raises(jd.CorpusError, match=r"Another process is writing.*claim ends in"):
        jd.converters.convert(tmp_path / "src", URL)
    gcs.objects["c/.lock"].updated -= timedelta(minutes=6)
    del gcs.objects[next(name for name in gcs.objects if "shards/00001" in name)]
    assert jd.converters.convert(tmp_path / "src", URL, workers=1).reused_shards == 1
    jd.converters.convert(tmp_path / "src", tmp_path / "c", workers=0)
    assert gcs.contents("c") == contents(tmp_path / "c")
