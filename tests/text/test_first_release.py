"""A run that was stored with `legacy_refusals=True` resumes through the changelog's few lines."""

import dataclasses
import pickle

import pytest

import jaxtts_data as jd
from jaxtts_data.text import UnsupportedTextError, XTTSTokenizer, spelling
from tests import support
from tests.text import first_release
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

# What release 0.2.0 gave for `stream` with that option, as did the first release without it: the
# state after five steps, and the next three batches.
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
# The same for `OwnRecipe`.
RELEASED_OWN_STATE = RELEASED_STATE | {
    "fingerprint": "5f22822df73151c830b71e4709a213fd",
    "parts": {
        "plan version": "1",
        "seed": "3",
        "epochs": "None",
        "corpus": "d8524a1096f9d62b",
        "recipe": "c53935bca44b418f",
        "buckets": "83a7b0e67b2f7668",
        "weights": "none",
    },
}


@dataclasses.dataclass(frozen=True)
class OwnRecipe:
    """It does not say that it depends on the ids, so its state holds the tokenizer's own hash."""

    tokenizer: object

    def spec(self, corpus):
        spec = jd.recipes.TextToSpeech(tokenizer=self.tokenizer).spec(corpus)
        return dataclasses.replace(spec, depends_on={})


def stream(corpus, recipe):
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


@pytest.mark.parametrize(
    ("recipe", "state"),
    [(jd.recipes.TextToSpeech, RELEASED_STATE), (OwnRecipe, RELEASED_OWN_STATE)],
)
def test_a_stored_run_resumes_with_the_same_batches(path, tmp_path, monkeypatch, recipe, state):
    # The tokenizer's own hash names the num2words with which the states were stored.
    monkeypatch.setattr(spelling, "version", lambda: "num2words-0.5.14")
    corpus = write_corpus(tmp_path / "corpus", [*ACCEPTED, *REFUSED[:5]])
    # This comes first, so that its cached tokens would spoil the next stream if that shared them.
    with pytest.raises(jd.Error, match="another stream"):
        jd.resume_step(stream(corpus, recipe(tokenizer=XTTSTokenizer(path))), state)
    batches = stream(corpus, recipe(tokenizer=first_release.XTTSTokenizer(path)))
    assert jd.resume_step(batches, state) == 5
    assert batches.report().excluded == {"untokenizable": 5}
    assert [summary(batches[step]) for step in (5, 6, 7)] == RELEASED_NEXT


@pytest.mark.parametrize(("language", "text"), REFUSED)
def test_it_refuses_what_the_first_release_did(path, language, text):
    tokenizer = pickle.loads(pickle.dumps(first_release.XTTSTokenizer(path)))
    with pytest.raises(UnsupportedTextError, match="This run began"):
        tokenizer.encode(text, language)


@pytest.mark.parametrize(("language", "text"), [*ACCEPTED, ("hi", "5 & 6")])
def test_other_texts_keep_their_ids(path, language, text):
    ids = first_release.XTTSTokenizer(path).encode(text, language)
    assert ids == XTTSTokenizer(path).encode(text, language)
