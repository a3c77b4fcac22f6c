"""Runs with stages that a release stored must resume with the same batches in every later one.

stages.json was written by `python -m tests.released.test_stages`, and is never written again.
"""

import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

STORED = Path(__file__).with_name("stages.json")
SIZES = {
    "buckets": {"batch_size": 4, "max_shapes": 3},
    "buckets with weights": {"batch_size": 4, "max_shapes": 3, "weights": "language"},
    "buckets with epochs": {"batch_size": 4, "max_shapes": 3, "epochs": 2},
    "packed": {"batch_size": 2, "pack": 400},
    "packed with weights": {"batch_size": 2, "pack": 400, "weights": "language"},
    "packed with epochs": {"batch_size": 2, "pack": 400, "epochs": 2},
}


def write_corpus(folder):
    def utterance(n):
        audio = (np.arange(40 + n * 79 % 200) * (37 + n) % 2001 - 1000).astype(np.int16)
        language = "en" if n % 4 else "fr"
        return Utterance(f"clip-{n}", language=language, audio=audio, sample_rate=1000)

    jd.converters.write(map(utterance, range(120)), folder, workers=0)
    return jd.Corpus(folder)


def staged(corpus, sizes):
    """Records are dropped and added, and some come back before the owed ones have all come."""
    recipe = jd.recipes.TextToSpeech(sample_multiple=8)
    first, second, third = (
        jd.Batches(corpus.select(positions=range(*span)), recipe, seed=3, **sizes)
        for span in ((0, 90), (20, 110), (10, 120))
    )
    return first.then(second, at=9).then(third, at=14)


def summary(batches, step):
    """A step's records, and a hash of all that follow, to well after the owed ones."""
    steps = [batches.record_ids(n).tolist() for n in range(step, min(len(batches), 150))]
    return {"next": steps[0], "rest": hashlib.sha256(json.dumps(steps).encode()).hexdigest()[:16]}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("staged") / "corpus")


@pytest.mark.parametrize("name", SIZES)
def test_a_stored_run_with_stages_resumes_with_the_same_batches(clips, name):
    stored, batches = json.loads(STORED.read_text())[name], staged(clips, SIZES[name])
    assert summary(batches, jd.resume_step(batches, stored["state"])) == stored["batches"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, STORED.open("x") as file:
        corpus, lines = write_corpus(Path(scratch, "corpus")), []
        for name, sizes in SIZES.items():
            batches = staged(corpus, sizes)
            run = {"state": iter(jd.loader(batches, start_step=16)).state}
            lines.append(
                f"{json.dumps(name)}: {json.dumps(run | {'batches': summary(batches, 16)})}"
            )
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
