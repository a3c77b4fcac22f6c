"""Codes against those of the model itself, called on each clip as its own manual shows."""

import json
import shutil
import sys
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import soxr
import torch
import transformers

import jaxtts_data as jd
from jaxtts_data.extractors import Codes, pretrained
from jaxtts_data.extractors.codes import find_codec
from jaxtts_data.extractors.presets import for_recipe

from ...support import command, write
from . import small

ALL_CODEBOOKS = {"encodec": 32, "dac": 4, "mimi": 6}


@pytest.fixture
def folder(clips, tmp_path):
    """Four clips of different lengths, the last shorter than a frame."""
    crumb = clips[0].replace(id="crumb", audio=clips[0].audio[9000:9100])
    write(tmp_path / "corpus", [clips[1], clips[3], clips[7], crumb])
    return tmp_path / "corpus"


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def own_codes(model_folder, corpus):
    model = transformers.AutoModel.from_pretrained(model_folder)
    prepare = transformers.AutoFeatureExtractor.from_pretrained(model_folder)
    options = {"bandwidth": 24.0} if model.config.model_type == "encodec" else {}
    for record in corpus:
        audio = soxr.resample(record["audio"], record["sample_rate"], prepare.sampling_rate)
        inputs = prepare(audio, sampling_rate=prepare.sampling_rate, return_tensors="pt")
        with torch.no_grad():
            codes = model.encode(inputs["input_values"], **options).audio_codes
        yield codes.reshape(codes.shape[-2:]).numpy()


@pytest.mark.parametrize("kind", ALL_CODEBOOKS)
def test_codes_are_the_models_own_for_each_clip_alone(kind, models, folder, threads):
    threads(3)
    jd.compute(folder, Codes(model=models[kind]), workers=0)
    assert torch.get_num_threads() == 3
    jd.compute(folder, Codes(model=models[kind], codebooks=3, name="coarse"), workers=0)
    threads(1)
    corpus = jd.Corpus(folder)
    for record, own in zip(corpus, own_codes(models[kind], corpus), strict=True):
        np.testing.assert_array_equal(record["code"], own)
        np.testing.assert_array_equal(record["coarse"], own[:3])
    codes = corpus[1]["code"]
    assert (codes.dtype, len(codes)) == (np.int16, ALL_CODEBOOKS[kind])
    assert min(len(set(codebook)) for codebook in codes) > 20


@pytest.mark.parametrize(
    ("kind", "settings", "rows"),
    [
        ("mimi", {}, 6),
        ("dac", {}, 6),
        ("encodec", {}, 6),
        ("encodec", {"use_causal_conv": False}, 1),
        ("encodec", {"norm_type": "time_group_norm"}, 1),
    ],
)
def test_padding_reaches_no_frame_of_a_batch(kind, settings, rows, models, clips, dst, tmp_path):
    model = small.encodec(tmp_path / "model", **settings) if settings else models[kind]
    # Each is cut in loud speech, at another place in its last frame. The last two are crumbs.
    lengths = [15361, 15360, 15359, 14000, 12345, 9999, 1500, 1000]
    cuts = [clips[0].audio[9000 - n % 7 :][:n] for n in lengths]
    write(dst, [clips[0].replace(id=str(len(c)), audio=c, sample_rate=24000) for c in cuts])
    jd.compute(dst, Codes(model=model), workers=0)
    codec = getattr(transformers, f"{kind.title()}Model")
    with mock.patch.object(codec, "encode", autospec=True, side_effect=codec.encode) as calls:
        jd.compute(dst, Codes(model=model, name="batched"), workers=0, batch_seconds=60)
    assert max(len(call.args[1]) for call in calls.call_args_list) == rows
    for record in jd.Corpus(dst):
        np.testing.assert_array_equal(record["batched"], record["code"], strict=True)


def test_workers_give_the_same_codes(models, folder):
    jd.compute(folder, Codes(model=models["encodec"]), workers=0)
    jd.compute(folder, Codes(model=models["encodec"], name="again"), workers=2)
    for record in jd.Corpus(folder):
        np.testing.assert_array_equal(record["again"], record["code"], strict=True)


def test_a_long_clip_is_listed_and_the_rest_go_on(models, folder):
    flags = [
        "--model",
        models["mimi"],
        "--max-seconds",
        1.85,
        "--batch-seconds",
        60,
        "--workers",
        0,
    ]
    result = command("compute", folder, "codes", *flags)
    assert "too_long" in result.stdout + result.stderr
    assert ["code" in record for record in jd.Corpus(folder)] == [False, False, True, True]


def test_a_folder_is_known_by_its_files_and_a_name_by_its_commit(models, folder, tmp_path):
    def identity(model):
        return Codes(model=model).extraction(corpus).model

    corpus, copy = jd.Corpus(folder), shutil.copytree(models["dac"], tmp_path / "copy")
    (copy / "README.md").write_text("Notes do not count.")
    assert identity(copy) == identity(models["dac"])
    weights = bytearray((copy / "model.safetensors").read_bytes())
    weights[-1] ^= 1
    (copy / "model.safetensors").write_bytes(weights)
    assert identity(copy) != identity(models["dac"])

    pinned = jd.extractors.Caption(model=small.T5, field="text").extraction(corpus).model
    name, commit = pinned.split("@")
    assert (name, len(commit)) == (small.T5, 40)
    assert jd.extractors.Caption(model=pinned, field="text").extraction(corpus).model == pinned


def test_a_model_may_move_but_not_change(models, folder, clips, tmp_path):
    jd.compute(folder, Codes(model=models["dac"]), workers=0)
    write(folder, [clips[2]], append=True)
    moved = shutil.copytree(models["dac"], tmp_path / "moved")
    assert jd.compute(folder, Codes(model=moved), workers=0).computed == 1
    with pytest.raises(jd.CorpusError, match=r"with model=.*moved.*--overwrite"):
        jd.compute(folder, Codes(model=models["mimi"]), workers=0)


def without(name):
    return lambda copy: (copy / name).unlink()


def with_settings(**settings):
    def change(copy):
        config = json.loads((copy / "config.json").read_text())
        (copy / "config.json").write_text(json.dumps(config | settings))

    return change


def with_other_weights(copy):
    safetensors.torch.save_file({"other": torch.ones(1)}, copy / "model.safetensors")


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (shutil.rmtree, [], "does not exist"),
        (without("config.json"), [], "has no config.json"),
        (without("model.safetensors"), [], "has no weights"),
        (lambda copy: (copy / "config.json").write_text("[]"), [], "JSON with a model_type"),
        (lambda copy: (copy / "model.safetensors").write_text("cut"), [], "cannot load"),
        (with_other_weights, [], "lacks weights"),
        (with_settings(model_type="t5"), [], "Pass an EnCodec, DAC or Mimi model"),
        (with_settings(audio_channels=2), [], "Use a mono codec"),
        (with_settings(), ["--codebooks", 33], "has 32 codebooks"),
        (with_settings(), ["--device", "abacus"], "device 'abacus'"),
        (with_settings(), ["--model", "no such model"], "is not a folder"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(change, flags, message, models, folder):
    copy = shutil.copytree(models["encodec"], folder.parent / "copy")
    change(copy)
    result = command("compute", folder, "codes", "--model", copy, "--workers", 0, *flags)
    assert result.returncode
    assert message in " ".join(result.stderr.split())
    assert list(jd.Corpus(folder).arrays) == ["audio"]


@pytest.mark.parametrize(("kind", "rate"), [("mimi", "12.5"), ("dac", "86.1328")])
def test_the_preset_follows_another_codec(kind, rate, models, clips, dst, caplog):
    write(dst, [clips[1], clips[7]])
    for extractor in for_recipe("naturalspeech2", codec_model=models[kind]):
        jd.compute(dst, extractor, workers=0)
    assert f"NaturalSpeech2(frame_rate={rate})" in caplog.text
    for record in jd.Corpus(dst):
        assert record["code"].shape == (ALL_CODEBOOKS[kind], record["durations"].sum())
        assert len(record["pitch"]) == record["durations"].sum()
    assert (
        not jd.Batches(jd.Corpus(dst), jd.recipes.NaturalSpeech2(), batch_size=1).report().excluded
    )
    jd.compute(dst, jd.extractors.Alignment(frame_rate=75), overwrite=True, workers=0)
    with pytest.raises(jd.OptionError, match="'durations' has 75"):
        jd.Batches(jd.Corpus(dst), jd.recipes.NaturalSpeech2(frame_rate=float(rate)), batch_size=1)


@pytest.mark.parametrize(("library", "old"), [("transformers", "5.2.0"), ("torch", "2.5.1+cpu")])
def test_an_older_library_is_refused(models, library, old, monkeypatch):
    monkeypatch.setattr(sys.modules[library], "__version__", old)
    with pytest.raises(jd.Error, match=f'pip install "{library}>='):
        find_codec(str(models["mimi"]))


def test_cudnn_is_told_not_to_round_to_tf32():
    with pretrained.repeatably():
        assert not torch.backends.cudnn.allow_tf32
        assert torch.backends.cudnn.enabled
    assert torch.backends.cudnn.allow_tf32
