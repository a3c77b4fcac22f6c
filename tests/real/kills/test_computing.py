"""`compute` is killed, or its extractor crashes a worker."""

import subprocess
import sys
from pathlib import Path

import pytest

import jaxtts_data as jd

from ...computing.conftest import clips
from ...computing.extractors import Letters
from ...computing.test_elsewhere import expected, files
from ...converters.test_cluster import wait_for
from ...support import MAIN, write

ROOT = Path(__file__).parents[3]


def test_after_a_kill_finished_work_is_kept_and_no_second_writer_gets_in(dst, tmp_path):
    log = tmp_path / "batches.log"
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


def test_a_record_that_crashes_its_worker_fails_alone(dst):
    write(dst, clips(["one", "crash", "three"]))
    done = jd.compute(dst, Letters(), workers=1)
    assert (done.computed, done.failed, done.failures[0]["id"]) == (2, {"crashed": 1}, "c1")
