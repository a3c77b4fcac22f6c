"""Local copies of shards: used, checked, and kept within their limit."""

import json
import os
import subprocess
import sys

import pytest

import jaxtts_data as jd

from ..support import assert_same, clip, finish_caching, python, write

SHARD_BYTES = 2 << 16
READ_ALL = """
import sys, threading, jaxtts_data as jd
corpus = jd.Corpus(sys.argv[1], cache_bytes=int(sys.argv[2]))
print("ready", flush=True)
input()
for record in corpus:
    pass
for thread in threading.enumerate()[1:]:
    thread.join()
"""
FORK = """
import os, sys, threading, jaxtts_data as jd
corpus = jd.Corpus(sys.argv[1], cache_bytes=10**9)
corpus[0], corpus[1]
if not os.fork():
    corpus[2]
    for thread in threading.enumerate():
        if thread.name == "jaxtts-cache":
            thread.join()
    os._exit(0)
os.wait()
"""


@pytest.fixture
def local(tmp_path):
    """Five shards, of one record each."""
    for n in range(5):
        corpus = write(tmp_path / "c", [clip(n, 0.1)], append=True)
    return corpus


@pytest.fixture
def url(gcs, local, tmp_path):
    return gcs.put_folder(tmp_path / "c", "c")


def read(corpus, local, positions=range(5)):
    for position in positions:
        assert_same(corpus[position], local[position])
        finish_caching()


def copies(tmp_path):
    return sorted(tmp_path.glob("cache/shards/[!.]*"))


def test_a_cached_shard_needs_no_request_even_after_a_restart(gcs, url, local):
    read(jd.Corpus(url, cache_bytes=10**9), local)
    again = jd.Corpus(url, cache_bytes=10**9)
    gcs.requests.clear()
    read(again, local)
    assert not gcs.requests


def test_a_full_cache_takes_no_more_until_shards_lie_idle(gcs, url, local, tmp_path):
    corpus = jd.Corpus(url, cache_bytes=2 * SHARD_BYTES)
    read(corpus, local, [*range(5)] * 3)
    idle, busy = copies(tmp_path)
    assert len(gcs.seen("read", ".arrayrecord")) == 2
    os.utime(idle, (0, 0))
    read(jd.Corpus(url, cache_bytes=2 * SHARD_BYTES), local, [3, 4])
    assert (idle.exists(), busy.exists(), len(copies(tmp_path))) == (False, True, 2)


def test_processes_share_the_limit_and_fetch_nothing_twice(gcs, url, tmp_path):
    (tmp_path / "cache/shards").mkdir(parents=True)
    (tmp_path / "cache/shards/of-a-killed-process.part").write_bytes(bytes(2 * SHARD_BYTES))
    line = [sys.executable, "-c", READ_ALL, url, str(2 * SHARD_BYTES)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(line, **pipes) as one, subprocess.Popen(line, **pipes) as other:
        assert one.stdout.readline() == other.stdout.readline() == b"ready\n"
        for process in (one, other):
            os.write(process.stdin.fileno(), b"\n")
    assert (one.returncode, other.returncode) == (0, 0)
    assert [path.suffix for path in copies(tmp_path)] == [".arrayrecord"] * 2
    assert len(gcs.seen("read", ".arrayrecord")) == 2
    assert len(gcs.seen("read", "index.parquet")) == 1


def test_a_copy_that_went_bad_is_replaced(url, local, tmp_path, caplog):
    read(jd.Corpus(url, cache_bytes=10**9), local, [0])
    (copy,) = copies(tmp_path)
    sound = copy.read_bytes()
    copy.write_bytes(sound.replace(b"words", b"worms"))
    read(jd.Corpus(url, cache_bytes=10**9), local, [0, 0])
    assert "Dropping the cached copy" in caplog.text
    assert copy.read_bytes() == sound


def test_a_shard_with_a_wrong_checksum_is_not_kept(gcs, url, local, tmp_path, caplog):
    for name, stored in gcs.objects.items():
        if name.endswith(".arrayrecord"):
            stored.data = stored.data[:-1] + b"x"
    read(jd.Corpus(url, cache_bytes=10**9), local)
    assert not copies(tmp_path)
    assert ["checksum is wrong" in message for message in caplog.messages] == [True]


def test_a_worker_that_was_forked_during_downloads_fills_the_cache(gcs, url, tmp_path):
    shards = json.loads((tmp_path / "c/manifest.json").read_text())["shards"]
    stuck = {f"c/{shard['path']}" for shard in shards[:2]}
    gcs.fault = lambda request: 503 if request.kind == "read" and request.name in stuck else None
    result = python("-c", FORK, url)
    assert result.returncode == 0, result.stderr
    assert len([path for path in copies(tmp_path) if path.suffix == ".arrayrecord"]) == 1
