"""Two real ranks on gloo, over 57 records in batches of 8: the tail is one row."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ...torch.support import flat


@pytest.fixture(scope="module")
def results(speech_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    shared |= {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": loopback, "HF_HUB_OFFLINE": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, Path(__file__).with_name("ranks.py"), speech_folder, folder],
            env={**os.environ, **shared, "RANK": rank, "LOCAL_RANK": rank},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        errors = [process.communicate(timeout=240)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], errors
    assert not any(word in "".join(errors) for word in ("Warning", "Exception", "leak")), errors
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def test_ddp_ranks_finish_epochs_with_no_record_repeated_or_lost(results):
    one, other = (result["ddp"] for result in results)
    for mine, theirs in zip(one["epochs"], other["epochs"], strict=True):
        assert len(mine) == len(theirs) == one["length"] == other["length"] == 7
        assert sorted(flat(mine + theirs)) == list(range(57))
    assert one["epochs"][0] != one["epochs"][1]
    assert one["weights"] == other["weights"]


def test_accelerate_does_not_shard_again_and_resumes(results):
    for result in results:
        assert result["accelerate"]["epoch"] == result["ddp"]["epochs"][0]
        assert result["accelerate"]["resumed"] == result["accelerate"]["epoch"][2:]


@pytest.mark.parametrize("case", ["default", "loader not prepared"])
def test_a_schedule_that_accelerate_would_end_halfway_is_refused_with_the_fix(results, case):
    for result in results:
        assert result["schedules"][case].startswith("after 0 steps")
        assert "DataLoaderConfiguration(split_batches=True)" in result["schedules"][case]


@pytest.mark.parametrize("case", ["split", "unlinked"])
def test_with_the_fix_a_schedule_reaches_zero_at_the_last_step(results, case):
    for result in results:
        assert result["schedules"][case] == pytest.approx([1 - n / 7 for n in range(1, 8)])


def test_a_schedule_that_is_not_sized_from_the_loader_is_left_to_accelerate(results):
    for result in results:
        wanted = [1 - 2 * n / 28 for n in range(1, 8)]
        assert result["schedules"]["fixed length"] == pytest.approx(wanted)


def test_a_loader_made_before_the_process_group_is_refused(results):
    assert all("before the process group" in result["too_early"] for result in results)


def test_no_jax_backend_starts(results):
    assert [result["backends"] for result in results] == [False, False]
