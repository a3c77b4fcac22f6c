"""Pretrained tokenizers from the Hugging Face Hub, passed as they are."""

import pickle
import shutil

import pytest
import tokenizers
from transformers import AutoTokenizer, ByT5Tokenizer

import jaxtts_data as jd
from tests import support

GPT2, T5, BERT = "openai-community/gpt2", "google-t5/t5-small", "google-bert/bert-base-uncased"
# This one is written in Python, in every release of transformers.
WAV2VEC2 = "facebook/wav2vec2-base-960h"
TEXTS = ["HELLO THERE", "IT IS A FINE DAY", "GOOD NIGHT", "A ☃"]

EVERY = pytest.mark.parametrize(
    ("name", "fast"), [(GPT2, True), (GPT2, False), (T5, True), (BERT, False), (WAV2VEC2, False)]
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    clips = [support.clip(n, text=text) for n, text in enumerate(TEXTS)]
    return support.write(tmp_path_factory.mktemp("small") / "corpus", clips)


def texts_of(batch):
    rows = zip(batch["padded_text"], batch["text_lengths"], batch["example_mask"], strict=True)
    return sorted(ids[:length].tolist() for ids, length, real in rows if real)


def evaluation(corpus, tokenizer):
    recipe = jd.recipes.XTTS(tokenizer=tokenizer, train=False)
    return jd.Batches(corpus, recipe, batch_size=4, max_shapes=1, epochs=1)


@EVERY
def test_rows_hold_the_tokenizers_own_ids(name, fast, small):
    tokenizer = AutoTokenizer.from_pretrained(name, use_fast=fast)
    known = TEXTS if name == GPT2 else TEXTS[:-1]
    assert texts_of(evaluation(small, tokenizer)[0]) == sorted(tokenizer(known)["input_ids"])


@pytest.mark.parametrize("name", [GPT2, T5, BERT])
def test_the_tokenizers_library_gives_the_same(name, small):
    plain = tokenizers.Tokenizer.from_pretrained(name)
    plain.enable_padding(length=30)
    plain.enable_truncation(3)
    expected = evaluation(small, AutoTokenizer.from_pretrained(name))
    assert evaluation(small, plain).fingerprint == expected.fingerprint


@EVERY
def test_the_cache_follows_the_content_and_not_the_path(name, fast, small, cache, tmp_path):
    AutoTokenizer.from_pretrained(name, use_fast=fast).save_pretrained(tmp_path / "one")
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    one, two = (AutoTokenizer.from_pretrained(tmp_path / n, use_fast=fast) for n in ("one", "two"))
    two("used before", truncation=True, max_length=4)
    for tokenizer in (one, two, pickle.loads(pickle.dumps(two))):
        jd.text.Tokens(small, tokenizer)
    assert len({path.stem for path in cache.glob("tokens/*")}) == 1

    two.add_tokens(["☃"])
    tokens = jd.text.Tokens(small, two)
    assert len(two) - 1 in tokens[3]
    assert not tokens.reserved.any()


def test_an_option_changed_later_is_not_served_from_the_cache(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(WAV2VEC2)
    lower = support.write(tmp_path / "lower", [support.clip(0, text="hello")])
    assert jd.text.Tokens(lower, tokenizer).reserved.all()
    tokenizer.do_lower_case = True
    assert jd.text.Tokens(lower, tokenizer)[0].tolist() == tokenizer.encode("HELLO")


def test_a_subclass_gets_the_language_only_if_it_asks(small):
    class Plain(ByT5Tokenizer):
        def encode(self, *arguments, **options):
            return super().encode(*arguments, **options)

    class Tagged(ByT5Tokenizer):
        def encode(self, text, language):
            return super().encode(language + text)

    assert jd.text.Tokens(small, Plain())[0].tolist() == ByT5Tokenizer().encode(TEXTS[0])
    assert jd.text.Tokens(small, Tagged())[0].tolist() == ByT5Tokenizer().encode("en" + TEXTS[0])


def test_a_fast_tokenizer_with_padding_and_truncation_left_on(small):
    tokenizer = AutoTokenizer.from_pretrained(BERT)
    expected = [tokenizer.encode(text) for text in TEXTS]
    tokenizer(TEXTS, padding="max_length", truncation=True, max_length=5)
    tokens = jd.text.Tokens(small, tokenizer)
    assert [tokens[n].tolist() for n in range(4)] == expected


def test_workers_give_the_same_rows(small):
    batches = evaluation(small, AutoTokenizer.from_pretrained(GPT2))
    with iter(jd.loader(batches, workers=1)) as stream:
        assert texts_of(next(stream)) == texts_of(batches[0])
