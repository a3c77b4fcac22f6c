"""Runs the Coqui code of the manual, as it stands there, with Coqui's own trainer."""

import copy
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from trainer import Trainer

import jaxtts_data as jd

from ...support import clip, write
from ...torch.support import assert_equal
from .coqui import wavegrad_config, xtts_config

# Coqui and what it imports warn of much that is not ours to mend.
pytestmark = pytest.mark.filterwarnings("ignore", "error:::jaxtts_data")

PAGES = [Path(__file__).parents[3] / "docs" / name for name in ("guides/xtts.md", "torch.md")]
MODELS = {"GPTTrainer": xtts_config, "Wavegrad": wavegrad_config}


def block_with(words):
    text = "".join(page.read_text("utf-8") for page in PAGES)
    blocks = re.findall(r"^```py\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    (block,) = [block for block in blocks if words in block]
    return block


def run_page(folder, model, *arguments):
    """Returns the trainer after `fit`, and the batches that it trained on."""
    seen, train_step = [], Trainer.train_step

    def noting_step(self, batch, *others):
        seen.append(copy.deepcopy(batch))
        return train_step(self, batch, *others)

    names = {"config": MODELS[model](folder)}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "argv", ["train.py", *map(str, arguments)])
        patch.setattr(Trainer, "train_step", noting_step)
        exec(block_with("class CorpusTrainer") + block_with(f"model={model}("), names)
    return names["trainer"], seen


@pytest.fixture(scope="module", params=MODELS)
def fitted(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    write(folder / "data/xtts", [clip(n, 1 + n / 1000) for n in range(8)])
    yield folder, request.param, *run_page(folder, request.param)
    # Even a tiny XTTS has a checkpoint of over 100 MB.
    shutil.rmtree(folder)


def test_it_fits_and_evaluates_on_our_batches(fitted):
    _, _, trainer, seen = fitted
    assert isinstance(trainer.train_loader, jd.torch.Loader)
    assert trainer.total_steps_done == len(seen) == 6
    for averages in (trainer.keep_avg_train, trainer.keep_avg_eval):
        assert 0 < averages["avg_loss"] < float("inf")
    first, last = (torch.load(trainer.output_path / f"checkpoint_{n}.pth")["model"] for n in (1, 5))
    assert any(not torch.equal(first[name], last[name]) for name in first)


@pytest.mark.parametrize(
    ("name", "consumed"),
    [("checkpoint_4.pth", 5), ("checkpoint_2.pth", 3), ("best_model_3.pth", 3)],
    ids=["in an epoch", "on an epoch's last step", "after an epoch"],
)
def test_a_continued_run_gets_the_batches_that_were_to_come(fitted, name, consumed):
    folder, model, trainer, seen = fitted
    stopped = Path(tempfile.mkdtemp(dir=folder), "run")
    shutil.copytree(trainer.output_path, stopped, ignore=shutil.ignore_patterns("*.pth"))
    shutil.copy(trainer.output_path / name, stopped)
    _, resumed = run_page(folder, model, "--continue_path", stopped)
    assert_equal(resumed, seen[consumed:])
