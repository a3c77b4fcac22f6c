"""Real `jax.distributed` processes on loopback, with two devices each."""

import json
import signal
import socket
import subprocess
import sys

import jax
import pytest

import jaxtts_data as jd

from ...loaders.conftest import quick_compiling  # noqa: F401
from ...recipes.cases import PHONES, aligned
from ...support import write
from . import host


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """Beside it lies "aligned", the corpus that the hosts train on."""
    folder = tmp_path_factory.mktemp("pod")
    records = [aligned(n, 0.5 + n / 24) for n in range(60)]
    write(folder / "aligned", records, metadata={"phone_vocabulary": PHONES})
    return folder / "checkpoints"


@pytest.fixture(scope="module")
def said(speech_folder, checkpoints):
    """What each of two hosts said. They try several meshes, and then train until killed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    reports = [checkpoints.with_name(f"said-{n}.jsonl") for n in (0, 1)]
    script = [sys.executable, host.__file__, speech_folder, checkpoints]
    lines = [[*script, n, 2, port, reports[n]] for n in (0, 1)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    hosts = [subprocess.Popen(list(map(str, line)), **pipes) for line in lines]
    try:
        outputs = [process.communicate(timeout=240)[0] for process in hosts]
    finally:
        for process in hosts:
            process.kill()
    assert -signal.SIGKILL in [process.returncode for process in hosts], outputs
    return [list(map(json.loads, report.read_text().splitlines())) for report in reports]


@pytest.mark.usefixtures("quick_compiling")
def test_a_killed_pod_resumes_on_one_host_as_if_nothing_had_happened(said, checkpoints, tmp_path):
    corpus = jd.Corpus(checkpoints.with_name("aligned"))

    def train_here(folder, workers, steps=10):
        lines = []
        host.train(corpus, folder, lambda **line: lines.append(line), workers, steps=steps)
        return lines

    first, second = ([line for line in lines if "loss" in line] for lines in said)
    *whole, evaluation = train_here(tmp_path, workers=0)
    *resumed, resumed_evaluation = train_here(checkpoints, workers=1)

    assert (set(first[0]["rows"]), set(second[0]["rows"])) == ({"0", "1"}, {"2", "3"})
    pod = [{**a, "rows": a["rows"] | b["rows"]} for a, b in zip(first, second, strict=False)]
    assert len(pod) >= 6
    assert [line["step"] for line in resumed] == list(range(4, 10))
    for line in pod + resumed:
        assert line["rows"] == whole[line["step"]]["rows"]
        assert line["loss"] == pytest.approx(whole[line["step"]]["loss"], rel=1e-4)
    assert resumed_evaluation["evaluation"] == pytest.approx(evaluation["evaluation"], rel=1e-4)
    assert evaluation["evaluation"]["records"] == 7
    (untrained,) = train_here(tmp_path / "untrained", workers=0, steps=0)
    assert evaluation["evaluation"]["loss"] < 0.999 * untrained["evaluation"]["loss"]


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


def test_every_device_holds_its_part_of_the_same_microbatches(said):
    checks = [line["right"] for lines in said for line in lines if "microbatches" in line]
    assert len(checks) == 4
    assert all(map(all, checks))


def test_a_mesh_of_one_hosts_own_devices_needs_no_other_host(said, corpus):
    (ids,) = [line["alone"] for line in said[1] if "alone" in line]
    assert ids == jd.Batches(corpus, host.RECIPE, batch_size=8).record_ids(0).tolist()


@pytest.mark.parametrize(
    ("mismatch", "named"),
    [
        ("corpus", "the corpus's records"),
        ("seed", "seed (0 to 1)"),
        ("buckets", "buckets"),
        ("microbatches", "sharding or microbatches"),
        ("step", "step (0 to 1)"),
        ("state", "step (0 to 1)"),
    ],
)
def test_hosts_that_disagree_all_fail_at_once(said, mismatch, named):
    for lines in said:
        (error,) = [line["error"] for line in lines if line.get("mismatch") == mismatch]
        assert f"host 1 differs from host 0 in {named}" in error
