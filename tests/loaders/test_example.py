"""The Flax example, on each kind of mesh that JAX makes."""

import re
import sys

import jax
import pytest
from jax.sharding import AxisType

import jaxtts_data as jd

SIZES = {"batch_size": 4, "max_shapes": 1, "width": 8}


@pytest.fixture
def train_flax(monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "colab")
    import train_flax

    return train_flax


@pytest.fixture
def train(train_flax, corpus, tmp_path, quick_compiling):
    """Trains up to a step, from the run's last checkpoint, and returns the losses on the way."""

    def train(run, steps, mesh):
        losses = []

        def note(step, batch, loss):
            losses.append(float(loss))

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


def test_the_loss_falls_on_real_speech(train_flax, reference, tmp_path, monkeypatch, capsys):
    jd.converters.convert(reference / "data/ljspeech/filelist.txt", tmp_path / "corpus", workers=0)
    options = "corpus --checkpoints run --steps 51 --batch-size 4 --max-shapes 1"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train_flax.py", *options.split()])
    train_flax.main()
    printed = capsys.readouterr().out
    start, _, end, evaluation = map(float, re.findall(r"loss (\S+)", printed))
    assert max(end, evaluation) < 0.85 * start
    assert "evaluation on 4 records" in printed
