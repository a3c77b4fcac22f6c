"""A run that the first release stored on a corpus with texts that it refused must still resume."""

import pickle

import pytest

import jaxtts_data as jd
from jaxtts_data.text import UnsupportedTextError, XTTSTokenizer
from tests import support
from tests.text.vocabularies import write_vocabulary

TAGS = ["[en]", "[de]", "[ru]", "[tr]", "[hi]", "[ja]", "[ko]", "[zh-cn]"]
ACCEPTED = [
    ("en", "Dr. Lane paid $20 & left."),
    ("en", "The third."),
    ("de", "Ein Disco. Mr. Ott"),
    ("de", "Guten Tag."),
    ("ru", "да"),
    ("hi", "dr. a"),
]
REFUSED = [
    ("de", "3 Tage"),
    ("de", "Ott & Sohn"),
    ("de", 'Herr D"R. Ott'),
    ("ru", "Г-жа да"),
    ("tr", "Dr. Ali"),
    ("ja", "neko"),
    ("ko", "mul"),
    ("zh", "ni"),
]

# What the first release gave for `stream`: its state after five steps, and the next three batches.
RELEASED_STATE = {
    "format": "jaxtts_data loader",
    "version": 1,
    "step": 5,
    "fingerprint": "999682a3b28d0d5b44886825d31dbc53",
    "parts": {
        "plan version": "1",
        "seed": "3",
        "epochs": "None",
        "corpus": "d8524a1096f9d62b",
        "recipe": "567b75dfe32f14d3",
        "buckets": "83a7b0e67b2f7668",
        "weights": "none",
        "speaker and language ids": "e01de07793d53115",
        "tokenizer": "7f129721fb84d10d",
    },
}
RELEASED_NEXT = [[[0, 5], 890], [[0, 5], 890], [[1, 2], 614]]


def stream(corpus, tokenizer):
    recipe = jd.recipes.TextToSpeech(tokenizer=tokenizer)
    return jd.Batches(corpus, recipe, batch_size=2, max_shapes=2, seed=3)


def write_corpus(folder, texts):
    clips = [
        support.clip(n, 0.5 + n / 20, language=language, text=text)
        for n, (language, text) in enumerate(texts)
    ]
    return support.write(folder, clips)


def summary(batch):
    return [batch["record_id"].tolist(), int(batch["tokens"].sum())]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_vocabulary(tmp_path_factory.mktemp("xtts") / "vocab.json", ["[SPACE]", *TAGS])


def test_a_stored_run_resumes_with_the_same_batches(path, tmp_path):
    corpus = write_corpus(tmp_path / "corpus", [*ACCEPTED, *REFUSED[:5]])
    # This comes first, so that its cached tokens would spoil the next stream if that shared them.
    with pytest.raises(jd.Error, match="tokenizer"):
        jd.resume_step(stream(corpus, XTTSTokenizer(path)), RELEASED_STATE)
    batches = stream(corpus, XTTSTokenizer(path, legacy_refusals=True))
    assert jd.resume_step(batches, RELEASED_STATE) == 5
    assert batches.report().excluded == {"untokenizable": 5}
    assert [summary(batches[step]) for step in (5, 6, 7)] == RELEASED_NEXT


@pytest.mark.parametrize(("language", "text"), REFUSED)
def test_it_refuses_what_the_first_release_did(path, language, text):
    tokenizer = pickle.loads(pickle.dumps(XTTSTokenizer(path, legacy_refusals=True)))
    with pytest.raises(UnsupportedTextError, match="legacy_refusals=True"):
        tokenizer.encode(text, language)


@pytest.mark.parametrize(("language", "text"), [*ACCEPTED, ("hi", "5 & 6")])
def test_other_texts_keep_their_ids(path, language, text):
    ids = XTTSTokenizer(path, legacy_refusals=True).encode(text, language)
    assert ids == XTTSTokenizer(path).encode(text, language)


def test_the_fingerprint_that_a_users_recipe_may_hold_is_kept(path):
    assert XTTSTokenizer(path, legacy_refusals=True).fingerprint == XTTSTokenizer(path).fingerprint
