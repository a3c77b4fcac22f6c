"""Tokenizers that were not written for this package."""

import dataclasses
import json
import pickle

import pytest
import tokenizers

import jaxtts_data as jd
from tests import support

WORDS = ["<s>", "</s>", "[UNK]", "[PAD]", "some", "words", "end", ".", "en", "de"]
RECORD = {"text": "some words end.", "language": "de"}
IDS = [4, 5, 6, 7, 1]


def pipeline(words=WORDS, **settings):
    """A `tokenizers` object that ends each text with id 1, as T5 does."""
    end = {"SpecialToken": {"id": "</s>", "type_id": 0}}
    one, two = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    content = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [one, end],
            "pair": [one, end, two, end],
            "special_tokens": {"</s>": {"id": "</s>", "ids": [1], "tokens": ["</s>"]}},
        },
        "model": {
            "type": "WordLevel",
            "unk_token": "[UNK]",
            "vocab": {word: i for i, word in enumerate(words)},
        },
    }
    return tokenizers.Tokenizer.from_str(json.dumps(content | settings))


def padded_and_truncated():
    padding = {"strategy": {"Fixed": 20}, "direction": "Right", "pad_to_multiple_of": None}
    return pipeline(
        padding=padding | {"pad_id": 3, "pad_type_id": 0, "pad_token": "[PAD]"},
        truncation={"max_length": 3, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
    )


def compiled():
    if not hasattr(tokenizers.Tokenizer, "compile"):
        pytest.skip("needs tokenizers 1.0")
    return padded_and_truncated().compile()


@pytest.fixture(params=[pipeline, padded_and_truncated, compiled])
def make(request):
    """tests/real/trainers/test_transformers_tokenizer.py runs the tests of this with one more."""
    return request.param


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    texts = [RECORD["text"], RECORD["text"], "some ð"]
    clips = [support.clip(n, text=text) for n, text in enumerate(texts)]
    return support.write(tmp_path_factory.mktemp("small") / "corpus", clips)


def tokenize(tokenizer):
    return jd.transforms.Tokenize(tokenizer).map(RECORD)["tokens"].tolist()


def test_the_ids_are_those_of_the_text_alone(make):
    transform = pickle.loads(pickle.dumps(jd.transforms.Tokenize(make())))
    assert transform.map(RECORD)["tokens"].tolist() == tokenize(make()) == IDS


def test_the_users_object_keeps_its_settings():
    tokenizer = padded_and_truncated()
    tokenize(tokenizer)
    assert tokenizer.to_str() == padded_and_truncated().to_str()


@pytest.mark.parametrize(
    ("recipe", "key", "lengths"),
    [
        (jd.recipes.TextToSpeech, "tokens", "tokens_lengths"),
        (jd.recipes.XTTS, "padded_text", "text_lengths"),
        (jd.recipes.Conjoined, "paired_text_tokens", "paired_text_lengths"),
    ],
)
def test_every_recipe_takes_them(make, recipe, key, lengths, small):
    needed = {"max_paired_audio_length": 30_000, "max_paired_text_length": 9}
    needed |= {"only_paired": True}
    needed |= {"max_solo_audio_length": 30_000, "max_solo_text_length": 9}
    made = recipe(tokenizer=make(), **(needed if recipe is jd.recipes.Conjoined else {}))
    batches = jd.Batches(small, made, batch_size=2)
    assert [row[key][: row[lengths]].tolist() for row in support.rows(batches, 1)] == [IDS] * 2
    assert batches.report().excluded == {"unknown_token": 1}
    assert pickle.loads(pickle.dumps(batches)).fingerprint == batches.fingerprint


def test_the_cache_follows_the_content(make, small, cache):
    used = make()
    for tokenizer in (used, used, make(), pickle.loads(pickle.dumps(used))):
        assert jd.text.Tokens(small, tokenizer).reserved.tolist() == [False, False, True]
    assert len({path.stem for path in cache.glob("tokens/*")}) == 1
    if make is not compiled:
        used.add_tokens(["ð"])
        assert jd.text.Tokens(small, used)[2].tolist() == [4, 10, 1]


def test_a_recipe_of_ones_own_is_fingerprinted_by_the_tokenizers_content(small):
    @dataclasses.dataclass(frozen=True)
    class Own:
        tokenizer: object

        def spec(self, corpus):
            return support.Lengths([5] * len(corpus)).spec(corpus)

    one, same, other = (
        jd.Batches(small, Own(tokenizer), batch_size=1).fingerprint
        for tokenizer in (pipeline(), padded_and_truncated(), pipeline([*WORDS, "more"]))
    )
    assert one == same != other


def test_a_tokenizer_that_draws_is_refused():
    model = {"type": "BPE", "dropout": 0.5, "vocab": {"a": 0}, "merges": []}
    with pytest.raises(jd.OptionError, match="dropout"):
        tokenize(pipeline(model=model))


def test_text_that_a_vocabulary_without_unknown_cannot_encode_is_refused(small):
    tokens = jd.text.Tokens(small, pipeline([word.replace("UNK", "X") for word in WORDS]))
    assert tokens.failed.tolist() == [False, False, True]


def having(encode):
    return type("Own", (), {"encode": staticmethod(encode)})()


@pytest.mark.parametrize(
    ("encode", "expected"),
    [
        (lambda txt, lang: [len(lang)], [2]),
        (lambda a, b: [len(b)], [2]),
        (lambda text, language="": [len(language)], [2]),
        (lambda text, code=None: [len(code)], [2]),
        (lambda text, tongue="eng": [len(tongue)], [2]),
        (lambda *both: [len(both)], [2]),
        (lambda text, *, language: [len(language)], [2]),
        (lambda text, add_bos=False, lang="": [add_bos + len(lang)], [2]),
        (lambda text: [7], [7]),
        (lambda text, **options: [len(options)], [0]),
        (lambda text, *, allowed_special=(): [len(allowed_special)], [0]),
        (lambda text, out_type=None: [int(out_type is None)], [1]),
        (lambda text, text_pair=None: [int(text_pair is None)], [1]),
        (lambda text, add_language_tag=False: [int(add_language_tag is False)], [1]),
    ],
)
def test_the_language_goes_only_to_a_parameter_for_it(encode, expected):
    assert tokenize(having(encode)) == expected


@pytest.mark.parametrize(
    "encode",
    [
        lambda text, voice=None: [1],
        lambda text, bos, eos: [1],
        lambda text, add_bos: [1],
        lambda: 1,
    ],
)
def test_an_unclear_encode_is_refused(encode):
    with pytest.raises(jd.OptionError, match=r"how to call Own\.encode\(.*wrap"):
        jd.recipes.TextToSpeech(tokenizer=having(encode))


@pytest.mark.parametrize("result", [["a"], [[1]], b"ab", None, {"input_ids": [1]}])
def test_what_is_not_ids_is_not_blamed_on_the_text(result, small):
    with pytest.raises(jd.OptionError, match="flat list of ids"):
        jd.text.Tokens(small, having(lambda text: result))


def test_a_bpe_model_without_unknown_drops_no_character():
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}
    added = {"id": 3, "content": "<x>", "special": True, "normalized": False}
    added |= dict.fromkeys(("single_word", "lstrip", "rstrip"), False)
    tokenize = jd.transforms.Tokenize(pipeline(model=model, added_tokens=[added])).map
    assert tokenize({"text": "ab b<x>", "language": ""})["tokens"].tolist()[:3] == [2, 1, 3]
    with pytest.raises(jd.text.UnsupportedTextError, match="leave out characters"):
        tokenize({"text": "ab cb", "language": ""})
