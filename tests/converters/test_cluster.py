"""A real Dask scheduler and worker processes, on 127.0.0.1, give a local conversion's bytes.

The tests that need a cluster of their own are in real/processes.
"""

import contextlib
import json
import os
import re
import resource
import socket
import subprocess
import sys
import time
from pathlib import Path

import dask
import distributed  # noqa: F401 (its settings must be there before a test changes one)
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..support import command
from .corpora import column, contents, convert, noise, put

# The `dask` command, unable to listen on or call anything but 127.0.0.1.
DASK = """
import sys
def guard(event, args):
    if event in ("socket.bind", "socket.connect") and isinstance(args[1], tuple):
        assert args[1][0] == "127.0.0.1", args[1]
sys.addaudithook(guard)
%s
from dask.__main__ import main
main()
"""
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.workers = folder, []
        file = folder / "scheduler.json"
        self.scheduler = self._start("", "scheduler", "--port", 0, "--scheduler-file", file)
        wait_for(lambda: file.exists() and file.read_text().endswith("}"), self.scheduler)
        self.address = json.loads(file.read_text())["address"]

    def worker(self, setup=""):
        options = ["--no-nanny", "--nthreads", 1, "--local-directory", self.folder]
        self.workers.append(self._start(setup, "worker", self.address, *options))

    def _start(self, setup, *arguments):
        line = [sys.executable, "-c", DASK % setup, *map(str, arguments), *LOOPBACK]
        process = subprocess.Popen(line, cwd=self.folder, stderr=subprocess.DEVNULL)
        self.enter_context(process)
        self.callback(process.kill)
        return process


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask")) as cluster:
        cluster.worker()
        yield cluster


def rows():
    return [Utterance("a", text="x")]


def test_the_example_of_the_manual(shared_cluster, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/cloud.md").read_text(encoding="utf-8")
    example = re.search(r"^```py\n(.*scheduler=.*)\n```$", page, re.MULTILINE)[1]
    monkeypatch.chdir(tmp_path)
    jd.converters.synthesize("LJSpeech-1.1", 4)
    exec(example.replace("tcp://head:8786", shared_cluster.address), {"jd": jd})
    convert("LJSpeech-1.1", tmp_path / "local", language="en")
    assert contents(tmp_path / "data/ljspeech") == contents(tmp_path / "local")


def test_a_crashing_decoder_costs_one_record_and_no_worker(shared_cluster, dst):
    def crash(utterance):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()

    items = [Utterance(id, text="x", prepare=crash if id == "b" else None) for id in "abc"]
    summary = jd.converters.write(items, dst, scheduler=shared_cluster.address)
    assert (column(jd.Corpus(dst), "id"), summary.rejected) == (["a", "c"], {"decoder_crashed": 1})


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs /proc")
@pytest.mark.parametrize("hidden", ["src", "dst"])
def test_a_worker_that_cannot_see_the_files(shared_cluster, src, tmp_path, monkeypatch, hidden):
    """This path names one folder in the client, and another in the worker."""
    own = Path("/proc/self/cwd")
    monkeypatch.chdir(tmp_path)
    put(src / "a.wav", noise(0))
    source, dst = ((own if name == hidden else tmp_path) / name for name in ("src", "dst"))
    with pytest.raises(jd.CorpusError, match=f"cannot see .*{own / hidden}.*shared file system"):
        jd.converters.write(
            [Utterance("a", audio=source / "a.wav")], dst, scheduler=shared_cluster.address
        )
    assert not dst.exists()


def test_an_unreachable_scheduler_and_wrong_options(src, dst):
    put(src / "a.wav", noise(0))
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        failed = command("convert", src, dst, "--scheduler", address)
    assert (failed.returncode, "Traceback" in failed.stderr) == (1, False)
    assert f"No Dask scheduler answered at {address}" in failed.stderr
    assert not dst.exists()
    with pytest.raises(jd.OptionError, match="Leave it out"):
        jd.converters.write(rows(), dst, scheduler=address, workers=2)
    with pytest.raises(jd.OptionError, match="not an address"):
        jd.converters.write(rows(), dst, scheduler="tcp://127.0.0.1")
