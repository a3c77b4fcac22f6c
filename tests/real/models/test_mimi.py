"""Mimi with its published weights: from real speech to packed rows, and back to speech."""

import huggingface_hub
import numpy as np
import pytest
import soundfile
import torch
import transformers

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.extractors import Codes, Quality

from ...support import write
from . import small
from .test_codes import own_codes

MIMI, RATE = "kyutai/mimi", 24000
CODEBOOKS = 16  # With 8, the smallest Whisper mishears a word in Mimi's own output.


def is_withheld():
    """A mirror of the Hub may have only some of its models. Any other failure is an error."""
    try:
        huggingface_hub.hf_hub_download(MIMI, "config.json")
    except Exception as error:
        response = getattr(error, "response", getattr(error.__cause__, "response", None))
        if response is None or response.status_code not in (403, 404):
            raise
        return True
    return False


pytestmark = pytest.mark.skipif(is_withheld(), reason=f"this Hub does not serve {MIMI}")


@pytest.fixture(scope="module")
def corpus(clips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mimi") / "corpus"
    write(folder, [clips[1], clips[3], clips[7]])
    jd.compute(folder, Codes(model=MIMI), workers=0)
    return jd.Corpus(folder)


def test_codes_are_the_models_own(corpus):
    for record, own in zip(corpus, own_codes(MIMI, corpus), strict=True):
        seconds = len(record["audio"]) / record["sample_rate"]
        assert own.shape == (32, np.ceil(seconds * 12.5))
        np.testing.assert_array_equal(record["code"], own)


def test_a_batch_gives_each_clips_own_codes_in_every_frame(corpus, clips, dst):
    write(dst, [clips[1], clips[7]])
    batched = jd.compute(dst, Codes(model=MIMI), workers=0, batch_seconds=60).corpus
    for record, alone in zip(batched, (corpus[0], corpus[2]), strict=True):
        np.testing.assert_array_equal(record["code"], alone["code"], strict=True)


def test_the_tokens_of_a_packed_row_decode_to_the_words_that_were_spoken(corpus, dst):
    recipe = jd.recipes.CodecLM(
        tokenizer=jd.text.CharacterTokenizer(),
        layout="delayed",
        codebooks=CODEBOOKS,
        codebook_size=2048,
    )
    (batch,) = jd.Batches(corpus, recipe, batch_size=2, pack=512, epochs=1)
    assert batch["tokens_segment_ids"].max() > 1
    codec, heard = transformers.MimiModel.from_pretrained(MIMI), []
    for row, segment in np.argwhere(batch["example_mask"]):
        position = batch["record_id"][row, segment]
        own = batch["tokens_segment_ids"][row] == segment + 1
        codes = recipe.to_codes(batch["tokens"][row, own])
        np.testing.assert_array_equal(codes, corpus[position]["code"][:CODEBOOKS])
        with torch.no_grad():
            audio = codec.decode(torch.tensor(codes)[None].long()).audio_values[0, 0].numpy()
        labels = {key: corpus[position][key] for key in ("id", "text", "language")}
        heard.append(Utterance(**labels, audio=audio, sample_rate=RATE))

    write(dst, heard)
    jd.compute(dst, Quality(asr=True, model=small.WHISPER), workers=0)
    errors = jd.Corpus(dst).column("character_error_rate").to_pylist()
    assert len(errors) == 3
    assert max(errors) < 0.1


def test_the_packed_example_learns_a_few_clips_and_says_one_back(
    clips, dst, tmp_path, monkeypatch, pytestconfig
):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "colab")
    import train_packed

    write(dst, clips[1::2])
    jd.compute(dst, Codes(model=MIMI), workers=0)
    learned, _ = train_packed.loop.split(jd.Corpus(dst))
    assert len(learned) == 3  # They share two rows.
    record, out = min(learned, key=lambda record: len(record["text"])), tmp_path / "said.wav"
    sizes = "--codebook-size 2048 --codebooks 2 --pack 320 --batch-size 2 --width 32 --steps 110"
    flags = [dst, "--checkpoints", tmp_path / "run", "--wav", out, "--say", record["text"]]
    monkeypatch.setattr("sys.argv", ["", *map(str, flags), *sizes.split()])
    train_packed.main()
    said, rate = soundfile.read(out)
    assert rate == RATE
    np.testing.assert_allclose(said, train_packed.decode(record["code"][:2]), atol=1e-4)
