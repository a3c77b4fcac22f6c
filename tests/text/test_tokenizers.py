"""What holds for every tokenizer, and for every vocabulary file."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

from jaxtts_data import InputError
from jaxtts_data.text import CharacterTokenizer, DLASTokenizer, Tokenizer, XTTSTokenizer
from tests.text.vocabularies import write_vocabulary

EVERY = [XTTSTokenizer, DLASTokenizer, lambda path: CharacterTokenizer()]


@pytest.fixture
def path(tmp_path):
    return write_vocabulary(tmp_path / "vocab.json")


@pytest.mark.parametrize("make", EVERY)
def test_is_a_value_that_outlives_its_file(make, path):
    tokenizer = make(path)
    path.unlink()
    copy = pickle.loads(pickle.dumps(tokenizer))
    assert isinstance(copy, Tokenizer)
    assert (copy, hash(copy), repr(copy)) == (tokenizer, hash(tokenizer), repr(tokenizer))
    assert copy.encode("the end", "en") == tokenizer.encode("the end", "en")
    assert len(pickle.dumps(tokenizer)) < 2000
    assert path.name not in repr(tokenizer) + tokenizer.fingerprint


@pytest.mark.parametrize("make", EVERY)
def test_decodes_arrays_and_refuses_foreign_ids(make, path):
    tokenizer = make(path)
    assert tokenizer.decode(np.int32(tokenizer.encode("the end", "en"))).endswith("the end")
    for foreign in (-1, tokenizer.vocab_size):
        with pytest.raises(InputError, match="not in the vocabulary"):
            tokenizer.decode([foreign])


@pytest.mark.parametrize("make", [XTTSTokenizer, DLASTokenizer])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_identity_is_the_content(make, encoding, path, tmp_path):
    content = json.loads(path.read_bytes())
    other = tmp_path / "other.json"
    other.write_text(json.dumps(content, indent=2, sort_keys=True), encoding, newline="\r\n")
    assert make(other) == make(path)
    assert make(other).fingerprint == make(path).fingerprint

    content["model"]["merges"].pop()
    other.write_text(json.dumps(content))
    assert make(other) != make(path)
    assert make(other).fingerprint != make(path).fingerprint


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"", "not valid JSON"),
        (b"\x80\x02", "not valid JSON"),
        (b'{"a": 0}', 'no "model" section'),
        (b'{"model": {"type": "BPE", "vocab": 3}}', "not a valid tokenizers file"),
        (b'{"model": {"dropout": 0.1}}', "dropout"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    path = tmp_path / "bad.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        XTTSTokenizer(path)
    assert str(path) in str(caught.value)


def test_imports_no_framework(path):
    script = (
        "import sys, jaxtts_data.text as text; text.XTTSTokenizer(sys.argv[1]).encode('1', 'en');"
        "print({'jax', 'grain', 'torch'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "set()\n"
