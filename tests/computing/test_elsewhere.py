"""`compute` in other processes, on a cluster and in an object store, and when it is interrupted."""

import shutil
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

import jaxtts_data as jd

from ..converters.test_cluster import shared_cluster, wait_for  # noqa: F401
from ..storage.conftest import gcs  # noqa: F401
from ..support import MAIN, write
from .conftest import clips
from .extractors import Letters

ROOT = Path(__file__).parents[2]


@pytest.fixture
def expected(tmp_path):
    """Gives the files that computing a copy of a corpus in this process leaves."""

    def compute(path, **options):
        jd.compute(shutil.copytree(path, tmp_path / "copy"), Letters(**options), workers=0)
        return files(tmp_path / "copy")

    return compute


def files(folder):
    names = [*folder.glob("shards/*"), folder / "index.parquet", folder / "manifest.json"]
    return {file.name: file.read_bytes() for file in names}


def test_after_a_kill_finished_work_is_kept_and_no_second_writer_gets_in(dst, log, expected):
    write(dst, clips([*["early"] * 70, "wait", "late"]))
    wanted, before = expected(dst, log=log.with_name("other.log")), repr(jd.Corpus(dst))
    log.with_suffix(".hold").touch()
    name = "tests.computing.extractors:Letters"
    line = [sys.executable, "-c", MAIN, "compute", dst, name, "--log", log, "--workers", "0"]
    with subprocess.Popen(line, cwd=ROOT) as process:
        try:
            wait_for(log.with_suffix(".waiting").exists, process)
            with pytest.raises(jd.CorpusError, match=r"[Aa]nother"):
                jd.compute(dst, Letters(), workers=0)
            with pytest.raises(jd.CorpusError, match=r"[Aa]nother"):
                jd.edit(dst, speaker="someone")
        finally:
            process.kill()
    assert repr(jd.Corpus(dst)) == before
    log.with_suffix(".hold").unlink()
    log.unlink()
    assert jd.compute(dst, Letters(log=log), workers=2).reused == 60
    assert log.read_text().split() == [f"c{n}" for n in range(60, 72)]
    assert files(dst) == wanted
    assert not (dst / "unfinished").exists()


def test_a_stop_within_the_commit_is_finished_by_the_next_run(path, expected, monkeypatch):
    wanted = expected(path)
    with monkeypatch.context() as patch:
        patch.setattr(
            "jaxtts_data.corpus.manifest.Manifest.with_fixed_names", stop_at_second_call()
        )
        with pytest.raises(KeyboardInterrupt):
            jd.compute(path, Letters(), workers=0)
    assert jd.compute(path, Letters(), workers=0).computed == 0
    assert files(path) == wanted


def stop_at_second_call():
    calls = []

    def with_fixed_names(manifest):
        if calls:
            raise KeyboardInterrupt
        calls.append(manifest)
        return manifest

    return with_fixed_names


def test_a_record_that_crashes_its_worker_fails_alone(dst):
    write(dst, clips(["one", "crash", "three"]))
    done = jd.compute(dst, Letters(), workers=1)
    assert (done.computed, done.failed, done.failures[0]["id"]) == (2, {"crashed": 1}, "c1")


def test_a_dask_cluster_gives_the_same_bytes(dst, shared_cluster, expected):  # noqa: F811
    write(dst, clips(["some words"] * 40))
    wanted = expected(dst)
    # The cluster's workers cannot import the tests, so they are sent the class itself.
    module = sys.modules[Letters.__module__]
    cloudpickle.register_pickle_by_value(module)
    try:
        jd.compute(dst, Letters(), scheduler=shared_cluster.address)
    finally:
        cloudpickle.unregister_pickle_by_value(module)
    assert files(dst) == wanted


def test_a_corpus_in_an_object_store_is_computed_and_edited(path, gcs):  # noqa: F811
    url = gcs.put_folder(path, "speech")
    for corpus in (path, url):
        jd.compute(corpus, Letters(), workers=0)
        jd.edit(corpus, {"id": ["c1"], "text": ["new"]})
        assert jd.compute(corpus, Letters(), workers=0).computed == 1
    assert repr(jd.Corpus(url)) == repr(jd.Corpus(path))
    assert jd.converters.verify(url).ok
