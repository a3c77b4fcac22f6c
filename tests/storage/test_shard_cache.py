"""Local copies of shards: fetched once, checked, and kept within their limit."""

import errno
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import jaxtts_data as jd

from ..support import assert_same, clip, damage, finish_caching, python, write

PAGE = 1 << 16
COPY_BYTES = 2 * PAGE + 2
PIECE_PAGES = 16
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
from jaxtts_data.storage import growing_copy

growing_copy._PIECES_AT_ONCE = 1
parent, fill = os.getpid(), growing_copy._Incomplete._fill_pieces
growing_copy._Incomplete._fill_pieces = (
    lambda *arguments: threading.Event().wait() if os.getpid() == parent else fill(*arguments)
)
corpus = jd.Corpus(sys.argv[1], cache_bytes=10**9)
corpus[0]
if not os.fork():
    corpus[1]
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


@pytest.fixture
def large(gcs, speech_folder, monkeypatch):
    """`corpus`, whose one shard has several pieces."""
    monkeypatch.setattr("jaxtts_data.storage.growing_copy._PIECE_PAGES", PIECE_PAGES)
    return gcs.put_folder(speech_folder, "speech")


def cached(url, limit=10**9):
    return jd.Corpus(url, cache_bytes=limit)


def read(corpus, local, positions=range(5)):
    for position in positions:
        assert_same(corpus[position], local[position])
        finish_caching()


def copies(tmp_path):
    return sorted(tmp_path.glob("cache/shards/[!.]*"))


def test_each_byte_is_fetched_once_and_serves_after_a_restart(gcs, large, corpus, speech_folder):
    read(cached(large), corpus, [30])
    assert PIECE_PAGES * PAGE <= gcs.range_bytes <= 2 * PIECE_PAGES * PAGE
    read(cached(large), corpus, [n * 7 % 60 for n in range(60)])
    (shard,) = speech_folder.rglob("*.arrayrecord")
    assert gcs.range_bytes == shard.stat().st_size > 4 * PIECE_PAGES * PAGE
    again = cached(large)
    gcs.requests.clear()
    read(again, corpus, range(60))
    assert not gcs.requests


def test_a_read_waits_for_no_bytes_but_its_own(gcs, large, corpus):
    held, released, there = threading.Event(), threading.Event(), cached(large)

    def hold_the_second(request):
        if request.kind == "range" and len(gcs.seen("range")) == 2:
            held.set()
            assert released.wait(10)

    gcs.fault = hold_the_second
    assert_same(there[0], corpus[0])
    assert held.wait(10)
    assert_same(there[5], corpus[5])
    assert gcs.range_bytes <= 6 * PAGE
    released.set()


def test_a_piece_that_was_cut_off_is_not_taken_for_whole(gcs, large, corpus, caplog, monkeypatch):
    """Its first bytes are in the file, as after a kill."""
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0")
    there = cached(large)
    gcs.fault = lambda request: "cut" if len(gcs.seen("range")) > 1 else None
    read(there, corpus, [0])
    with pytest.raises(jd.CorpusError, match=r"record 9 .*JAXTTS_RETRY_SECONDS"):
        there[9]
    gcs.fault = lambda request: None
    read(cached(large), corpus, range(12))
    assert not caplog.messages


def test_a_full_cache_takes_no_more_until_shards_lie_idle(gcs, url, local, tmp_path):
    read(cached(url, 2 * COPY_BYTES), local)
    idle, busy = copies(tmp_path)
    gcs.requests.clear()
    read(cached(url, 2 * COPY_BYTES), local)
    assert len(gcs.seen("range")) == 3
    os.utime(idle, (0, 0))
    read(cached(url, 2 * COPY_BYTES), local, [3, 4])
    assert (idle.exists(), busy.exists(), len(copies(tmp_path))) == (False, True, 2)


def test_a_copy_that_makes_room_frees_its_disk_though_a_reader_has_it_open(url, local, tmp_path):
    read(cached(url), local, [0, 1])
    read(resting := cached(url), local, [0, 1])
    opened, linked = copies(tmp_path)
    (backup := tmp_path / "backup").hardlink_to(linked)
    with opened.open("rb") as file:
        for copy in (opened, linked):
            os.utime(copy, (0, 0))
        read(cached(url, 2 * COPY_BYTES), local, [2, 3])
        assert (os.fstat(file.fileno()).st_size, backup.stat().st_size) == (0, COPY_BYTES)
    read(resting, local)


def test_a_cache_that_is_read_only_serves_what_it_has(gcs, url, local, caplog):
    read(cached(url), local)
    gcs.requests.clear()
    with mock.patch("os.utime", side_effect=OSError(errno.EROFS, "Read-only file system")):
        read(cached(url), local)
    assert not gcs.seen("range")
    assert not caplog.messages


def test_readers_of_the_hub_do_not_sit_out_an_outage_in_turn(
    hub, corpus, speech_folder, monkeypatch
):
    monkeypatch.setattr("jaxtts_data.storage.growing_copy._PIECE_PAGES", PIECE_PAGES)
    there = jd.Corpus(hub.put_folder(speech_folder))
    there[0]
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0")
    under_way, at_once = [], []

    def fail_slowly(request):
        under_way.append(request)
        at_once.append(len(under_way))
        time.sleep(0.2)
        under_way.pop()
        return 503, ""

    hub.fault = fail_slowly
    with ThreadPoolExecutor(8) as pool:
        reads = [pool.submit(there.__getitem__, position) for position in range(50, 58)]
    assert all("JAXTTS_RETRY_SECONDS" in str(each.exception()) for each in reads)
    assert max(at_once) > 1
    hub.fault = lambda request: None
    read(there, corpus, [50])
    hub.requests.clear()
    read(there, corpus, [50])
    assert not hub.requests


def test_processes_share_the_limit(gcs, url, tmp_path):
    line = [sys.executable, "-c", READ_ALL, url, str(2 * COPY_BYTES)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(line, **pipes) as one, subprocess.Popen(line, **pipes) as other:
        assert one.stdout.readline() == other.stdout.readline() == b"ready\n"
        for process in (one, other):
            os.write(process.stdin.fileno(), b"\n")
        assert one.stdout.read() == other.stdout.read() == b""
    assert (one.returncode, other.returncode) == (0, 0)
    assert [path.read_bytes()[2 * PAGE :] for path in copies(tmp_path)] == [b"\1\1"] * 2
    assert len(gcs.seen("read", "index.parquet")) == 1


def test_what_release_0_2_left_is_not_read_and_makes_room(url, local, tmp_path, caplog):
    read(cached(url), local, [0, 1])
    for copy, suffix in zip(copies(tmp_path), (".arrayrecord", ".part"), strict=True):
        old = copy.rename(copy.with_suffix(suffix))
        old.write_bytes(bytes(2 * PAGE))
        os.utime(old, (0, 0))
    read(cached(url, 2 * COPY_BYTES), local)
    assert [path.suffix for path in copies(tmp_path)] == [".copy"] * 2
    assert not caplog.messages


@pytest.mark.parametrize(
    ("spoil", "is_reported"),
    [
        (lambda sound: sound.replace(b"words", b"worms"), True),
        (lambda sound: bytes(2 * PAGE) + b"\1\0", True),  # A power cut kept a mark, not its page.
        (lambda sound: sound[:PAGE], False),
    ],
)
def test_a_copy_that_went_bad_is_replaced(url, local, tmp_path, caplog, spoil, is_reported):
    read(cached(url), local, [0])
    (copy,) = copies(tmp_path)
    sound = copy.read_bytes()
    copy.write_bytes(spoil(sound))
    for _ in range(2):
        read(cached(url), local, [0])
    assert ("Dropping the cached copy" in caplog.text) == is_reported
    assert copy.read_bytes() == sound


def test_damage_in_the_store_is_named_until_the_shard_is_restored(gcs, own_folder, corpus, caplog):
    url = gcs.put_folder(own_folder, "c")
    sound = gcs.objects.copy()
    damage(own_folder, "clip-7")
    there = cached(gcs.put_folder(own_folder, "c"))
    for _ in range(2):
        with pytest.raises(jd.DamageError, match="clip-7"):
            there[7]
        finish_caching()
    assert not caplog.messages
    gcs.objects.update(sound)
    read(cached(url), corpus, [7])


def test_a_full_disk_keeps_what_is_cached(gcs, large, corpus, caplog):
    read(there := cached(large), corpus, [0])
    with mock.patch("os.pwrite", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        read(there, corpus, [40])
        gcs.requests.clear()
        read(there, corpus, [0, 1, 50])
    assert len(gcs.requests) == 1
    assert ["No space left" in message for message in caplog.messages] == [True]


def test_a_worker_that_was_forked_during_downloads_fills_the_cache(url, tmp_path):
    result = python("-c", FORK, url)
    assert result.returncode == 0, result.stderr
    assert {path.read_bytes()[2 * PAGE :] for path in copies(tmp_path)} == {b"\1\0", b"\1\1"}
