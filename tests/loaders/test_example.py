"""The Flax example's mechanics. tests/real/models/test_voice.py listens to it."""

import shutil
import sys

import jax
import numpy as np
import pytest
import soundfile
import soxr
from jax.sharding import AxisType

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..support import clip, write

SIZES = {"batch_size": 4, "max_shapes": 1, "width": 8}


@pytest.fixture
def train_flax(monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "colab")
    import train_flax

    return train_flax


@pytest.fixture
def train(train_flax, cases, tmp_path, quick_compiling):
    """Trains up to a step, from the run's last checkpoint, and returns the losses on the way."""

    def train(run, steps, mesh):
        losses = []

        def note(step, batch, loss):
            losses.append(float(loss))

        corpus = cases["FastSpeech"].corpus
        train_flax.train(corpus, tmp_path / run, steps=steps, mesh=mesh, on_step=note, **SIZES)
        return losses

    return train


def test_any_mesh_gives_the_losses_of_one_device_and_resumes_a_run_of_another(train):
    alone = jax.make_mesh((1,), ("data",), (AxisType.Auto,), devices=jax.devices()[:1])
    explicit = jax.make_mesh((2,), ("data",), (AxisType.Explicit,))
    two_axes = jax.make_mesh((2, 1), ("x", "y"), (AxisType.Explicit,) * 2)

    losses = train("moved", 2, explicit)
    with jax.set_mesh(two_axes):
        losses += train("moved", 4, two_axes)
    assert losses == pytest.approx(train("alone", 4, alone), rel=1e-4)


def test_padding_and_filler_count_for_nothing(train_flax, cases, quick_compiling):
    corpus = cases["FastSpeech"].corpus.select(ids=["clip-1"])
    model, rng = train_flax.make_model(corpus, 8), np.random.default_rng(0)
    model = jax.tree.map(lambda x: x + rng.normal(0, 0.1, x.shape).astype(x.dtype), model)

    def sums(rows, multiple):
        recipe = jd.recipes.FastSpeech(frame_multiple=multiple, phone_multiple=multiple)
        batch = jd.Batches(corpus, recipe, batch_size=rows, epochs=1)[0]
        found = jax.jit(lambda batch: train_flax.errors(model, batch, None))(batch)
        return {name: value.item() for name, value in found.items()}

    assert sums(2, 128) == pytest.approx(sums(1, 1), rel=1e-5)


@pytest.fixture(scope="module")
def spoken(reference, tmp_path_factory):
    """One real clip at 16 kHz, twice with its own text, and once with a text that will fail."""
    audio, rate = soundfile.read(reference / "data/ljspeech/wavs/LJ001-0008.wav")
    labels = {"audio": soxr.resample(audio, rate, 16000), "sample_rate": 16000, "language": "en"}
    texts = ["has never been surpassed.", "Has never been surpassed!", "Six quick sheep, " * 5]
    folder = tmp_path_factory.mktemp("spoken") / "corpus"
    write(folder, [Utterance(f"r{n}", text=text, **labels) for n, text in enumerate(texts)])
    return folder


@pytest.fixture
def run(train_flax, spoken, tmp_path, monkeypatch, quick_compiling):
    def run(*flags):
        sizes = ["--steps=1", "--batch-size=2"]
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["", str(spoken), "--checkpoints=run", *sizes, *flags])
        train_flax.main()

    return run


def test_the_command_computes_what_is_missing_and_says_numbers(
    run, capsys, monkeypatch, train_flax
):
    monkeypatch.setitem(train_flax.STAND_INS, "AH", ["ER0"])
    run("--say", "7 pests")
    printed = capsys.readouterr()
    assert "Left out: 1 failed_phone_id" in printed.out
    assert "No training clip has the sound AH, so ER0 stands in." in printed.err
    said = soundfile.info("said.wav")
    assert said.samplerate == 22050
    assert said.frames == pytest.approx(11 * 8 * 256, rel=0.15)  # Ten phones, and any pauses.


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--say", "Shoes."], "needs the sound SH, which no training clip has"),
        (["--say", "Seven 24/7"], "24/7"),
        (["--say", ""], "no word to say"),
        (["--wav", "a.wav"], "needs --say"),
        (["--say", "Seven", "--wav", "no/a.wav"], "a folder that exists"),
        (["--checkpoints", __file__], "is a file. Name a folder"),
    ],
)
def test_what_cannot_be_said_is_refused_before_training(run, flags, message, tmp_path, capsys):
    with pytest.raises(SystemExit):
        run(*flags)
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"language": "de"}, "No record got durations"),
        ({"language": ""}, "--language en"),
        ({"text": ""}, "No record has text. Run: jaxtts-data compute .* transcript"),
        ({"arrays": {"phone_id": np.arange(3)}}, "--for fastspeech --overwrite"),
    ],
)
def test_a_corpus_that_cannot_be_aligned_is_explained(train_flax, labels, message, dst):
    write(dst, [clip(0, **labels)])
    with pytest.raises(jd.Error, match=message):
        train_flax.with_features(dst)


def test_a_record_that_was_edited_is_aligned_again(train_flax, spoken, dst):
    shutil.copytree(spoken, dst)
    train_flax.with_features(dst)
    jd.edit(dst, [{"id": "r2", "text": "Has never been surpassed."}])
    assert train_flax.with_features(dst).computed["durations"].made.all()
