"""Real processes are killed, and the same command then gives the corpus of a clean run."""

import os
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ...commands.test_upgrade import V1
from ...converters.corpora import (
    column,
    command_after,
    contents,
    convert,
    noise,
    put,
    put_lines,
    run_limited,
    write,
)
from ...support import python

# Runs the command on copies 1, 2, ... of a folder, and kills it in copy n just before the n-th of
# some audit events. The first run that survives is the last, and its number is printed.
DIE_AT_EACH = """
import itertools, os, shutil, signal, sys
from jaxtts_data.cli import main
# Imported once, and not in every child. pyarrow imports pandas, where it can, at its first array.
from jaxtts_data.converters import attach, convert, prune, restore, upgrade
import pyarrow
pyarrow.array([0])

events, before = sys.argv.pop(1).split(), sys.argv.pop(1)
for last in itertools.count(1):
    if os.path.exists(before):
        shutil.copytree(before, str(last))
    if not (child := os.fork()):
        steps = itertools.count(1)
        def hook(event, _):
            if event in events and next(steps) == last:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        sys.argv = [str(last) if word == "COPY" else word for word in sys.argv]
        main()
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        print(last)
        sys.exit(status)
"""


def killed_at_each(events, before, *arguments):
    """The copies of `before` that the killed runs left. "COPY" stands for them in the command."""
    # With -B, Python itself renames no bytecode into place.
    result = python("-B", "-c", DIE_AT_EACH, events, before, *arguments, cwd=before.parent)
    assert result.returncode == 0, result.stderr
    return [before.parent / str(n) for n in range(1, int(result.stdout.split()[-1]))]


@pytest.fixture
def large(src):
    """Three shards of clips. The command of the last clip waits while the file `hold` exists."""
    put(src / "clip.wav", noise(0, 2_200_000))
    wait = (
        f"touch {src}/reached; while [ -e {src}/hold ]; do sleep 0.05; done; cat {src}/clip.wav |"
    )
    put_lines(src / "wav.scp", [*(f"u{n} clip.wav" for n in range(4)), f"u4 {wait}"])
    convert(src, src.parent / "clean", allow_commands=True)
    (src / "reached").unlink()
    return src


def start_and_hold(large, dst):
    put(large / "hold", "")
    command = command_after("signal.signal(signal.SIGINT, signal.SIG_DFL)")
    process = subprocess.Popen(
        [*command, "convert", large, dst, "--allow-commands", "--workers", "1"],
        stderr=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
    )
    while not (large / "reached").exists():
        assert process.poll() is None
        time.sleep(0.02)
    return process


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_conversion_carries_on(how, large, dst):
    with start_and_hold(large, dst) as process:
        with pytest.raises(jd.CorpusError, match="Another process is writing"):
            convert(large, dst)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(how)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    _, alive = psutil.wait_procs(children, timeout=0.2)
    while alive := [child for child in alive if _is_running(child)]:
        time.sleep(0.05)
    with pytest.raises(jd.CorpusError, match="unfinished"):
        jd.Corpus(dst)
    (large / "hold").unlink()
    assert convert(large, dst, allow_commands=True)[1].reused_shards == 2
    assert contents(dst) == contents(large.parent / "clean")


def _is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_killed_worker_is_replaced(large, dst):
    with start_and_hold(large, dst) as process:
        (worker,) = psutil.Process(process.pid).children()
        worker.kill()
        (large / "hold").unlink()
        process.communicate()
    assert process.returncode == 0
    assert contents(dst) == contents(large.parent / "clean")


@pytest.mark.parametrize("mode", ["--overwrite", "--append", "--strict"])
def test_a_kill_at_each_step_of_the_commit(mode, src, tmp_path):
    put(src / "new.wav", noise(1))
    options, before = {mode[2:]: True}, tmp_path / "before"
    if mode != "--strict":
        write([Utterance("old", text="Old")], before)
        shutil.copytree(before, tmp_path / "clean")
    clean = convert(src, tmp_path / "clean", **options)[0]
    copies = killed_at_each("os.rename", before, "convert", src, "COPY", "--workers", 0, mode)
    # At the least: the job's file, a shard, its receipt, the index and the manifest.
    assert len(copies) >= 5
    for dst in copies:
        if (dst / "manifest.json").exists():
            assert jd.converters.verify(dst).ok
            assert column(jd.Corpus(dst), "id") in (["old"], column(clean, "id"))
        convert(src, dst, **options)
        assert contents(dst) == contents(tmp_path / "clean")


@pytest.mark.parametrize("mode", ["--overwrite", "--append", "--strict"])
def test_a_kill_at_each_step_of_attaching(mode, src, tmp_path):
    np.save(src / "b.npy", np.ones(3))
    options, before = {mode[2:]: True}, tmp_path / "before"
    write([Utterance(id, text="x") for id in "ab"], before)
    if mode != "--strict":
        jd.converters.attach(before, "codes", {"a": np.ones(2)})
    clean = shutil.copytree(before, tmp_path / "clean")
    jd.converters.attach(clean, "codes", src, **options)
    copies = killed_at_each("os.rename", before, "attach", "COPY", "codes", src, mode)
    # At the least: a shard, its receipt, the index and the manifest.
    assert len(copies) >= 4
    for dst in copies:
        assert jd.converters.verify(dst).ok
        if repr(jd.Corpus(dst)) != repr(jd.Corpus(clean)):
            assert repr(jd.Corpus(dst)) == repr(jd.Corpus(before))
            jd.converters.attach(dst, "codes", src, **options)
            assert contents(dst) == contents(clean)


def test_a_kill_at_each_step_of_upgrading(tmp_path):
    before, clean = (shutil.copytree(V1 / "corpus", tmp_path / name) for name in ("old", "clean"))
    jd.converters.upgrade(clean)
    copies = killed_at_each("os.rename", before, "upgrade", "COPY")
    assert len(copies) >= 8
    for dst in copies:
        assert jd.converters.verify(dst).ok
        jd.converters.upgrade(dst)
        assert contents(dst) == contents(clean)


def test_a_full_disk(large, dst):
    put(large / "big.wav", noise(1, 6_000_000))
    lines = (large / "wav.scp").read_text().splitlines()
    put_lines(large / "wav.scp", [*lines[:4], "big big.wav"])
    full = run_limited("RLIMIT_FSIZE", 10 << 20, "convert", large, dst, "--workers", 1)
    assert (full.returncode, "Traceback" in full.stderr) == (1, False)
    assert "run the same command again" in full.stderr
    assert convert(large, dst)[1].reused_shards == 2
    convert(large, large.parent / "with-big")
    assert contents(dst) == contents(large.parent / "with-big")


def test_a_decoder_that_always_crashes_costs_one_record(dst):
    def crash(utterance):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()

    rows = [Utterance(id, text="x", prepare=crash if id == "b" else None) for id in "abc"]
    corpus, summary = write(rows, dst, workers=1)
    assert (column(corpus, "id"), summary.rejected) == (["a", "c"], {"decoder_crashed": 1})


def test_a_worker_that_is_always_killed_rejects_nothing(dst):
    rows = [Utterance("a", text="x", prepare=lambda _: os.kill(os.getpid(), signal.SIGKILL))]
    with pytest.raises(jd.CorpusError, match=r"died 3 times.*fewer --workers"):
        write(rows, dst, workers=1)
