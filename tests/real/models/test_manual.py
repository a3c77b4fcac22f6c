"""Runs the sh and py blocks of docs/computing.md on the 32 real clips, with small models."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import numpy as np

import jaxtts_data as jd

from ...support import command
from . import small

PAGE = Path(__file__).parents[3] / "docs/computing.md"
BLOCK = re.compile(r"^```(sh|py)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
HERE = ("--workers", 0)  # Each new worker takes seconds to import torch.


def prepare_files(ljspeech):
    Path("recordings").symlink_to(ljspeech)
    Path("untranscribed").mkdir()
    shutil.copy(ljspeech / "wavs/LJ001-0002.wav", "untranscribed")
    with Path("captions.csv").open("w", newline="") as file:
        rows = [
            (wav.stem, "A woman reads " + ("slowly, in a quiet room." if n % 2 else "aloud."))
            for n, wav in enumerate(sorted(ljspeech.glob("wavs/*.wav")))
        ]
        csv.writer(file).writerows([("id", "caption"), *rows])


def test_recordings_reach_both_recipes(reference, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prepare_files(reference / "data/ljspeech")
    small_models = {
        "naturalspeech2": ["--codec-model", models["encodec"]],
        "capspeech": ["--caption-model", small.T5, "--tag-model", models["clap"], *HERE],
        "mimi": ["--model", models["mimi"], *HERE],
        "transcript": ["--model", small.WHISPER, *HERE],
        "--asr": ["--model", small.WHISPER, *HERE],
    }
    names = {}
    for kind, block in BLOCK.findall(PAGE.read_text(encoding="utf-8")):
        if kind == "py":
            exec(block, names)
            continue
        for _, *arguments in map(shlex.split, block.splitlines()):
            result = command(*arguments, *small_models.get(arguments[-1], ()))
            assert result.returncode == 0, result.stderr

    for folder, recipe in ("lj", jd.recipes.NaturalSpeech2), ("captioned", jd.recipes.CapSpeech):
        report = jd.Batches(jd.Corpus(folder), recipe(), batch_size=4).report()
        assert (report.eligible, report.excluded) == (32, {})
    for record in jd.Corpus("lj"):
        assert record["code"].shape == (16, record["durations"].sum()) == (16, len(record["pitch"]))
        assert len(record["mimi"]) == 4
    assert len(names["pitches"]) >= 8 <= len(names["captions"])
    assert all(150 < hertz < 300 for hertz in np.exp(names["pitches"]))  # She speaks at about 220.
    assert np.isfinite(names["captions"]).all()
    assert "comparatively modern" in names["clean"][0]["text"]
