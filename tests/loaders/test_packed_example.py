"""The Flax example that trains on packed rows."""

import dataclasses
import re
import shutil

import jax
import numpy as np
import pytest
from jax.sharding import AxisType

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..support import write

SIZES = {"batch_size": 2, "pack": 96, "width": 8}


@pytest.fixture
def train_packed(monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "colab")
    import train_packed

    monkeypatch.setattr(train_packed, "LAYERS", 1)  # It compiles sooner.
    return train_packed


@pytest.fixture
def recipe(train_packed):
    return dataclasses.replace(train_packed.RECIPE, codebook_size=16)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codes") / "corpus"
    codes = [(n + np.arange(8 + n * 7 % 30)) % 16 for n in range(48)]
    texts = ["word " * (n % 3) + "end." for n in range(48)]
    write(folder, [Utterance(f"r{n}", text=texts[n], arrays={"code": codes[n]}) for n in range(48)])
    return folder


def test_it_compiles_once_and_resumes_on_another_mesh_with_the_same_losses(
    train_packed, recipe, folder, tmp_path, quick_compiling, caplog
):
    def train(mesh):
        losses = []

        def note(step, batch, loss):
            assert batch["example_mask"].sum() > SIZES["batch_size"]
            losses.append(float(loss))

        options = {"steps": 10, "save_every": 5, "mesh": mesh, "on_step": note, **SIZES}
        train_packed.train(jd.Corpus(folder), tmp_path, recipe=recipe, **options)
        return losses

    alone = jax.make_mesh((1,), ("data",), (AxisType.Auto,), devices=jax.devices()[:1])
    two = jax.make_mesh((2,), ("data",), (AxisType.Explicit,))
    straight = train(two)
    shutil.rmtree(tmp_path / "10")  # As if it had been stopped after the save at step 5.
    with jax.log_compiles():
        resumed = train(alone)
    assert len(re.findall(r"Compiling (jit\()?train_step", caplog.text)) == 1
    assert len(straight) == 10
    assert resumed == pytest.approx(straight[5:], rel=1e-4)


def test_a_packed_steps_loss_is_that_of_its_examples_one_by_one(
    train_packed, folder, quick_compiling
):
    from flax import nnx

    corpus, recipe = jd.Corpus(folder), train_packed.RECIPE
    model = train_packed.Transformer(recipe.vocab_size, 8, nnx.Rngs(0))
    errors = jax.jit(lambda batch: train_packed.token_errors(model, batch))
    packed = jd.Batches(corpus, recipe, batch_size=2, pack=96)[0]
    alone = jd.Batches(corpus, recipe, batch_size=1, max_shapes=1, epochs=1)
    parts = [errors(batch) for batch in alone if batch["record_id"][0] in packed["record_id"]]
    expected = {key: sum(part[key].item() for part in parts) for key in parts[0]}
    assert expected["records"] > 4
    assert jax.device_get(errors(packed)) == pytest.approx(expected, rel=1e-5)

    for needed in ("tokens_segment_ids", "tokens_positions"):
        without = errors(packed | {needed: np.ones_like(packed[needed])})
        assert without["error"] != pytest.approx(expected["error"], rel=1e-4)


def test_generated_codes_stay_in_their_codebooks(train_packed, recipe, quick_compiling):
    recipe = dataclasses.replace(recipe, codebooks=3)
    codes = train_packed.generate(train_packed.make_model(8, recipe), recipe, "Hi.", frames=9)
    assert codes.shape[0] == 3
    assert 1 <= codes.shape[1] <= 9
    assert 0 <= codes.min() < codes.max() < 16


def test_a_file_that_cannot_be_written_is_refused_before_training(
    train_packed, folder, tmp_path, monkeypatch, capsys
):
    flags = [folder, "--checkpoints", tmp_path / "run", "--say", "Hi.", "--wav", tmp_path / "no/a"]
    monkeypatch.setattr("sys.argv", ["", *map(str, flags)])
    with pytest.raises(SystemExit):
        train_packed.main()
    assert "--wav must name a file in a folder that exists" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
