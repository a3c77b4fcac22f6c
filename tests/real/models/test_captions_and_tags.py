import shutil
from unittest import mock

import numpy as np
import pytest
import torch
import transformers

import jaxtts_data as jd
from jaxtts_data.extractors import Caption, Tags

from ...support import clip, write
from . import small

CAPTIONS = ["A calm woman reads.", "A man shouts, quickly and from far away, in a hall.", "007"]


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def test_each_caption_is_encoded_once_and_as_the_model_does_it_alone(dst):
    fields = [{"caption": caption} for caption in [*CAPTIONS * 12, " ", "word " * 3000]] + [{}]
    write(dst, [clip(n, 0.1, fields=own) for n, own in enumerate(fields)])
    encoder = transformers.T5EncoderModel
    with mock.patch.object(encoder, "forward", autospec=True, side_effect=encoder.forward) as calls:
        torch.set_num_threads(3)
        jd.compute(dst, Caption(model=small.T5), workers=0)
        torch.set_num_threads(1)
    assert calls.call_count == len(CAPTIONS)
    jd.compute(dst, Caption(model=small.T5, name="half", float16=True), workers=0)

    corpus = jd.Corpus(dst)
    assert ["t5" in record for record in corpus] == [True] * 36 + [False] * 3
    tokenizer = transformers.AutoTokenizer.from_pretrained(small.T5)
    model = encoder.from_pretrained(small.T5)
    for record in (corpus[0], corpus[1], corpus[35]):
        with torch.no_grad():
            own = model(tokenizer(record["caption"], return_tensors="pt").input_ids)[0][0].numpy()
        np.testing.assert_array_equal(record["t5"], own, strict=True)
        np.testing.assert_array_equal(record["half"], own.astype(np.float16), strict=True)


def own_vector(folder, words):
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(words, return_tensors="pt")
    with torch.no_grad():
        features = transformers.ClapModel.from_pretrained(folder).get_text_features(**tokens)
    return features.pooler_output[0].numpy()


def tagged(number, tag):
    arrays = {"phone_id": np.arange(3), "t5": np.ones((2, 4), np.float32)}
    return clip(number, arrays=arrays, fields={} if tag is None else {"tag": tag})


def test_every_tag_reaches_a_batch_with_claps_own_vector_even_after_an_append(models, dst):
    def batch_vectors():
        jd.compute(dst, Tags(model=models["clap"]), workers=0)
        batches = jd.Batches(jd.Corpus(dst), jd.recipes.CapSpeech(), batch_size=1, epochs=1)
        return dict(sorted((int(b["record_id"][0]), b["tag"][0]) for b in batches)).values()

    write(dst, [tagged(0, None)])
    assert len(batch_vectors()) == 1
    write(dst, [tagged(1, "Door_knock"), tagged(2, ""), tagged(3, "rain/hail")], append=True)
    found = list(batch_vectors())
    for vector, words in zip(found, ["none", "door knock", "none", "rain/hail"], strict=True):
        np.testing.assert_array_equal(vector, own_vector(models["clap"], words), strict=True)
    assert len({vector.tobytes() for vector in found}) == 3


def test_two_claps_vectors_are_never_mixed(models, dst, tmp_path):
    write(dst, [tagged(0, "rain")])
    jd.compute(dst, Tags(model=models["clap"]), workers=0)
    other = small.clap(tmp_path / "other", seed=1)
    with pytest.raises(jd.Error, match="overwrite"):
        jd.compute(dst, Tags(model=other), workers=0)
    jd.compute(dst, Tags(model=other), workers=0, overwrite=True)
    np.testing.assert_array_equal(jd.Corpus(dst).shared["clap/rain"], own_vector(other, "rain"))


def test_a_folder_without_its_tokenizer_is_refused(models, dst, tmp_path):
    write(dst, [tagged(0, "rain")])
    ignore = shutil.ignore_patterns("tokenizer*", "vocab*", "merges*")
    bare = shutil.copytree(models["clap"], tmp_path / "bare", ignore=ignore)
    with pytest.raises(jd.InputError, match="has no tokenizer"):
        jd.compute(dst, Tags(model=bare), workers=0)
