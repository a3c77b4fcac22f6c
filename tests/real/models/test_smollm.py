"""The guide to trainers: SmolLM2-135M learns from Mimi's codes of real speech."""

from dataclasses import replace

import pytest
import torch

import jaxtts_data as jd
from jaxtts_data.extractors import Codes

from ...support import write
from ..trainers.language_models import block_with
from .test_mimi import MIMI, is_withheld

pytestmark = [
    pytest.mark.skipif(is_withheld(), reason=f"this Hub does not serve {MIMI}"),
    pytest.mark.filterwarnings("ignore", "error:::jaxtts_data"),
]


def test_the_guide_fine_tunes_smollm2(clips, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Two seconds of each clip, so that a short row holds two.
    starts = [replace(c, audio=c.audio[: 2 * c.sample_rate], text=c.text[:30]) for c in clips]
    write("data/codec", starts)
    jd.compute("data/codec", Codes(model=MIMI, codebooks=2), workers=0)
    names = {}
    exec(block_with("from_pretrained").replace("pack=1024", "pack=128"), names)
    model, train = names["model"], names["train"]
    assert max((train.record_ids(step) >= 0).sum() for step in range(3)) > 1
    with torch.no_grad():
        before = min(model(**batch).loss.item() for batch in jd.torch.loader(names["held_out"]))
    unsaved = 'save_strategy="no", max_steps'  # A checkpoint takes 1.6 GB.
    exec(block_with("jd.torch.Trainer(").replace("max_steps", unsaved), names)
    history = names["trainer"].state.log_history
    assert history[-1]["step"] == 3
    assert history[-1]["eval_loss"] < before - 1
    jd.torch.check_packing(model.bfloat16(), train)  # Its rounding is not taken for a leak.
