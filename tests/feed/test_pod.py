"""Real `jax.distributed` processes on loopback, with two devices each."""

import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jaxtts_data as jd

from . import host


def run(job, corpus, folder, count, status=0):
    """Returns what each host said."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    lines = [
        [sys.executable, host.__file__, job, corpus, folder, n, count, port] for n in range(count)
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    hosts = [subprocess.Popen(list(map(str, line)), **pipes) for line in lines]
    try:
        outputs = [process.communicate(timeout=240)[0] for process in hosts]
    finally:
        for process in hosts:
            process.kill()
    assert status in [process.returncode for process in hosts], outputs
    assert status or not any(process.returncode for process in hosts), outputs
    return [[json.loads(x[2:]) for x in out.splitlines() if x.startswith("@ ")] for out in outputs]


def test_a_killed_pod_resumes_on_one_host_as_if_nothing_had_happened(speech_folder, tmp_path):
    ((*whole, evaluation),) = run("train", speech_folder, tmp_path / "whole", 1)
    first, second = run("train until killed", speech_folder, tmp_path / "pod", 2, -signal.SIGKILL)
    ((*resumed, resumed_evaluation),) = run(
        "train with a worker", speech_folder, tmp_path / "pod", 1
    )

    assert (set(first[0]["rows"]), set(second[0]["rows"])) == ({"0", "1"}, {"2", "3"})
    pod = [{**a, "rows": a["rows"] | b["rows"]} for a, b in zip(first, second, strict=False)]
    assert len(pod) >= 6
    assert [said["step"] for said in resumed] == list(range(4, 10))
    for said in pod + resumed:
        assert said["rows"] == whole[said["step"]]["rows"]
        assert said["loss"] == pytest.approx(whole[said["step"]]["loss"], rel=1e-4)
    assert resumed_evaluation["evaluation"] == pytest.approx(evaluation["evaluation"], rel=1e-4)
    assert evaluation["evaluation"]["records"] == 7
    assert whole[-1]["loss"] < whole[0]["loss"]


@pytest.fixture(scope="module")
def said(speech_folder):
    return run("meshes", speech_folder, Path(), 2)


@pytest.mark.parametrize(
    ("mesh", "held"),
    [
        ("model within hosts", [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ("model across hosts", [list(range(8))] * 2),
        ("rows alternate", [[0, 1, 4, 5], [2, 3, 6, 7]]),
    ],
)
def test_each_host_reads_just_the_rows_that_its_devices_hold(said, corpus, mesh, held):
    batch = jd.Batches(corpus, host.RECIPE, batch_size=8)[5]
    expected = host.row_hashes(jax.device_put(batch))
    for lines, rows in zip(said, held, strict=True):
        (found,) = [line for line in lines if line.get("mesh") == mesh]
        assert found["rows"] == {str(row): expected[row] for row in rows}
        assert found["read"] == batch["record_id"][rows].tolist()
        assert found["total"] == batch["audio_lengths"].sum()


@pytest.mark.parametrize(
    ("mismatch", "named"),
    [
        ("corpus", "corpus"),
        ("seed", "seed (0 to 1)"),
        ("buckets", "buckets"),
        ("step", "step (0 to 1)"),
        ("state", "step (0 to 1)"),
    ],
)
def test_hosts_that_disagree_all_fail_at_once(said, mismatch, named):
    for lines in said:
        (error,) = [line["error"] for line in lines if line.get("mismatch") == mismatch]
        assert f"host 1 differs from host 0 in {named}" in error
