"""`jd.torch.Trainer` and Lightning on two real ranks, which talk over the loopback interface."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import jaxtts_data as jd

from .language_models import RECORDS, write_codes
from .two_ranks import without_dropout

pytestmark = pytest.mark.filterwarnings("ignore", "error:::jaxtts_data")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def ranks(folder):
    write_codes(folder / "corpus")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    group = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    # The ranks meet in a file, so the port is never opened.
    group |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", "GLOO_SOCKET_IFNAME": loopback}
    result = subprocess.run(
        [sys.executable, "-m", "tests.real.trainers.two_ranks", folder],
        cwd=Path(__file__).parents[3],
        env={**os.environ, **group, "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert result.returncode == 0, result.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def test_the_trainer_shares_out_the_records_and_resumes_with_the_same_losses(ranks):
    runs = [rank["with_trainer"] for rank in ranks]
    seen = [n for run in runs for _, ids in run["whole"]["seen"] for n in ids]
    assert sorted(seen) == sorted(2 * list(range(RECORDS)))
    for run in runs:
        assert run["resumed"]["seen"] == run["whole"]["seen"][2:]
        assert run["resumed"]["history"] == run["whole"]["history"]
        assert run["whole"]["history"][0][1] < 1  # The checkpoint is in the middle of an epoch.


def test_losses_and_metrics_are_those_of_one_process(ranks, folder):
    alone = without_dropout(jd.Corpus(folder / "corpus"), folder / "alone")
    assert alone["eval_rows"] == RECORDS
    for rank in ranks:
        assert rank["without_dropout"] == pytest.approx(alone, rel=1e-5)


def test_lightning_shares_out_the_records_and_resumes_with_the_same_losses(ranks):
    runs = [rank["with_lightning"] for rank in ranks]
    seen = [n for run in runs for epoch, ids, _ in run["whole"] for n in ids if epoch == 0]
    assert sorted(seen) == list(range(RECORDS))
    for run in runs:
        assert run["resumed"] == run["whole"][2:]
