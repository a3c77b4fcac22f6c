"""The pool under both loaders and all jobs. Its functions are sent as code, so it starts fast."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest

import jaxtts_data as jd
from jaxtts_data.base.workers import Workers


@pytest.fixture(scope="module")
def run():
    """Calls any function in one worker, which must therefore outlast each test's errors."""
    with closing(Workers(lambda function: function(), 1)) as workers:
        yield workers


def test_a_worker_imports_no_heavy_library_of_its_own(run):
    assert not {"grain", "jax", "pytest", "torch"} & run(lambda: set(sys.modules))


def test_arrays_come_back_whole_and_writable(run):
    array = run(lambda: np.arange(3_000_000).reshape(3, -1))
    np.testing.assert_array_equal(array, np.arange(3_000_000).reshape(3, -1), strict=True)
    assert array.flags.writeable


def test_an_error_arrives_with_its_place_even_if_it_cannot_be_pickled(run):
    class Awkward(Exception):
        def __init__(self, one, two):
            super().__init__(one)

    def fail():
        raise Awkward(1, 2)

    with pytest.raises(KeyError, match=r"(?s)In a worker process.*in <lambda>"):
        run(lambda: {}["missing"])
    with pytest.raises(jd.Error, match=r"(?s)in fail.*Awkward"):
        run(fail)
    with pytest.raises(TypeError, match="cannot pickle"):
        run(threading.Lock)


def test_a_function_that_cannot_be_unpickled_says_why_at_each_call():
    class Broken:
        def __reduce__(self):
            return int, ("no number",)

    with closing(Workers(Broken(), 1)) as workers:
        for _ in range(2):
            with pytest.raises(ValueError, match="no number"):
                workers(None)


def test_every_thread_of_every_process_works_at_once_and_no_more(tmp_path):
    def meet(number):
        (tmp_path / str(number)).touch()
        deadline = time.monotonic() + 60
        while len(list(tmp_path.iterdir())) < 4:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return os.getpid(), threading.get_ident()

    with closing(Workers(meet, 2, threads=2)) as workers, ThreadPoolExecutor(8) as callers:
        threads = set(callers.map(workers, range(16)))
    assert (len(threads), len(dict(threads))) == (4, 2)


@pytest.mark.parametrize("for_job", [False, True])
def test_what_a_jobs_worker_prints_is_shown_only_when_it_dies(for_job, capfd):
    def leave(words):
        os.write(2, words)
        os._exit(3)

    with pytest.raises(jd.Error, match="exit status 3") as caught:
        Workers(leave, 1, for_job=for_job)(b"my last words")
    assert ("my last words" in str(caught.value)) == for_job
    assert ("my last words" in capfd.readouterr().err) != for_job


def test_work_that_exits_its_thread_ends_the_worker():
    with pytest.raises(jd.Error, match="exit status 1"):
        Workers(sys.exit, 1, threads=2)(0)


SCRIPT = """
import subprocess
from jaxtts_data.base.workers import Workers

Workers(subprocess.run, 1)(["sh", "-c", "echo busy; exec sleep 600"])
"""


def test_a_script_needs_no_guard_and_killing_it_ends_all_that_its_workers_run(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    line = [sys.executable, tmp_path / "script.py"]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as script:
        assert script.stdout.readline() == b"busy\n"
        assert len(psutil.Process(script.pid).children(recursive=True)) == 2
        script.kill()
        assert script.communicate(timeout=60)[0] == b""  # The pipe closes once all have ended.
