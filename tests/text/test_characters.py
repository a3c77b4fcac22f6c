import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxtts_data import InputError, OptionError
from jaxtts_data.text import CharacterTokenizer


def test_ids_follow_the_alphabet():
    tokenizer = CharacterTokenizer(" ab")
    assert tokenizer.encode(" B\t a?\n", "en") == [4, 2, 3, 1]
    assert tokenizer.decode([4, 2, 3, 1, 0]) == "b a[UNK]"
    assert (tokenizer.vocab_size, tokenizer.reserved_ids) == (5, {0, 1})


def test_default_ids_stay_fixed():
    assert CharacterTokenizer().encode("a 1.éжґ") == [3, 2, 56, 78, 163, 373, 416]


@pytest.mark.parametrize("lowercase", [True, False])
def test_the_default_covers_european_text(lowercase):
    tokenizer = CharacterTokenizer(lowercase=lowercase)
    text = "“It’s 5%”—¿Qué? Größe, Œuvre, Łódź, Řeč, İyi, Țară, «Ёж», Їжак, Љубав…"
    expected = text.replace("İ", "i").lower() if lowercase else text
    assert tokenizer.decode(tokenizer.encode(text)) == expected


def test_decomposed_accents_get_the_same_ids():
    assert CharacterTokenizer().encode("e\u0301") == CharacterTokenizer().encode("é")


@given(st.lists(st.text(), max_size=4), st.booleans())
def test_from_texts_knows_every_character(texts, lowercase):
    texts = [*texts, "A"]
    tokenizer = CharacterTokenizer.from_texts(iter(texts), lowercase=lowercase)
    assert tokenizer == CharacterTokenizer.from_texts(texts[::-1], lowercase=lowercase)
    for text in texts:
        assert tokenizer.decode(tokenizer.encode(text)) == tokenizer.clean(text)


def test_the_fingerprint_covers_the_options():
    tokenizers = [CharacterTokenizer(a, lowercase=b) for a in ("ab", "ba") for b in (True, False)]
    assert len({tokenizer.fingerprint for tokenizer in tokenizers}) == 4


@pytest.mark.parametrize(
    ("alphabet", "message"),
    [("", "must be a string"), (["a"], "must be a string"), ("aba", "repeats 'a'"), ("aB", "'B'")],
)
def test_bad_alphabets(alphabet, message):
    with pytest.raises(OptionError, match=message):
        CharacterTokenizer(alphabet)


def test_from_no_text():
    with pytest.raises(InputError, match="no characters"):
        CharacterTokenizer.from_texts([" "])


@pytest.mark.parametrize(
    "texts",
    [
        "Ab ca",
        ["Ab", None, float("nan"), "ca"],
        np.array(["Ab", "ca"]),
        pa.array(["Ab", None, "ca"]).dictionary_encode(),
        pa.chunked_array([["Ab"], [None, "ca"]], pa.large_string()),
    ],
)
def test_from_texts_takes_any_column(texts):
    assert CharacterTokenizer.from_texts(texts).alphabet == " abc"


def test_from_texts_takes_a_corpus_column(corpus):
    tokenizer = CharacterTokenizer.from_texts(corpus.column("text"))
    assert tokenizer.alphabet == " .demnorsw"


@pytest.mark.parametrize(
    "texts", [None, 3, b"ab", [["a"]], [{"text": "a"}], {"text": ["a"]}, pa.table({"text": ["a"]})]
)
def test_from_texts_says_what_it_wants(texts):
    with pytest.raises(InputError, match=r'corpus\.column\("text"\)'):
        CharacterTokenizer.from_texts(texts)
