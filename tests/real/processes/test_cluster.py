"""Dask clusters on 127.0.0.1 whose workers are killed, absent, or set up in other ways."""

import subprocess

import dask
import distributed  # noqa: F401 (its settings must be there before a test changes one)
import psutil
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ...converters.corpora import COMMAND, contents, convert, noise, put, put_lines
from ...converters.test_cluster import Cluster, rows, wait_for
from ...storage.conftest import gcs  # noqa: F401
from ...storage.emulator import Emulator
from ...storage.serving import serving


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


def test_a_killed_worker_changes_no_byte(cluster, src, dst, tmp_path):
    cluster.worker()
    cluster.worker()
    put(src / "clip.wav", noise(0, 2_200_000))
    wait = (
        f"echo $$ > {src}/pid; while [ -e {src}/hold ]; do sleep 0.05; done; cat {src}/clip.wav |"
    )
    lines = [*(f"u{n} clip.wav" for n in range(5)), f"u5 {wait}", "u6 missing.wav"]
    put_lines(src / "wav.scp", lines)
    convert(src, tmp_path / "local", allow_commands=True)
    put(src / "pid", "")
    put(src / "hold", "")
    line = [*COMMAND, "convert", src, dst, "--allow-commands", "--scheduler", cluster.address]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_for((src / "pid").read_text, process)
            above = {
                parent.pid for parent in psutil.Process(int((src / "pid").read_text())).parents()
            }
            (busy,) = (worker for worker in cluster.workers if worker.pid in above)
            busy.kill()
            busy.wait()
        finally:
            (src / "hold").unlink()
        assert "Wrote 6 records" in process.communicate()[0]
    assert contents(dst) == contents(tmp_path / "local")


def test_no_worker_one_without_the_package_and_a_lost_scheduler(cluster, dst):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        pytest.raises(jd.CorpusError, match=r"no workers for 2 s.*dask worker tcp://"),
    ):
        jd.converters.write(rows(), dst, scheduler=cluster.address)
    cluster.worker("sys.modules['jaxtts_data'] = None")
    with pytest.raises(jd.CorpusError, match=r"cannot import jaxtts_data.*Install"):
        jd.converters.write(rows(), dst, scheduler=cluster.address)

    def losing():
        yield from (Utterance(str(n), text="x") for n in range(2500))
        cluster.scheduler.kill()

    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        pytest.raises(jd.CorpusError, match="was lost"),
    ):
        jd.converters.write(losing(), dst, scheduler=cluster.address)


def test_workers_upload_to_an_object_store(gcs, cluster, tmp_path):  # noqa: F811
    cluster.worker()
    jd.converters.write(rows(), "gs://my-bucket/c", scheduler=cluster.address)
    jd.converters.write(rows(), tmp_path / "local")
    assert gcs.contents("c") == contents(tmp_path / "local")


def test_a_worker_that_would_reach_another_store(gcs, cluster):  # noqa: F811
    clip = Utterance("a", text="x", audio=noise(0), sample_rate=16000)
    jd.converters.write([clip], "gs://my-bucket/c")
    refusal = "would reach gs://my-bucket/. in another way.*STORAGE_EMULATOR_HOST"
    with serving(Emulator()) as other:
        cluster.worker(f"import os; os.environ['STORAGE_EMULATOR_HOST'] = {other.url!r}")
        with pytest.raises(jd.CorpusError, match=refusal):
            jd.converters.write(rows(), "gs://my-bucket/d", scheduler=cluster.address)
        with pytest.raises(jd.CorpusError, match=refusal):
            jd.compute("gs://my-bucket/c", jd.extractors.Quality(), scheduler=cluster.address)
        assert not other.contents("d")
