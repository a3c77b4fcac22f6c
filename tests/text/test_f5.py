"""F5-TTS's vocabulary file. tests/real/trainers compares the ids with the original's."""

import pickle
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.text import F5Tokenizer, UnsupportedTextError

from ..support import clip, write

TOKENS = [" ", *"abcd,-\"'。", "ni2", "hao3", "hang2", "yin2", "xing2"]


def saved(folder, content):
    path = folder / "vocab.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.fixture
def vocab(tmp_path):
    return saved(tmp_path, "\n".join(TOKENS) + "\n")


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("ab cd", list("ab cd")),
        ("“ab”;cd", list('"ab",cd'.replace(",", ", "))),
        ("你好。", [" ", "ni2", " ", "hao3", "。"]),
        ("银行ab", [" ", "yin2", " ", "hang2", " ", "a", "b"]),
        ("行", [" ", "xing2"]),
    ],
)
def test_text_is_prepared_as_the_checkpoints_expect(vocab, text, tokens):
    tokenizer = F5Tokenizer(vocab)
    assert tokenizer.encode(text, "en") == [TOKENS.index(token) for token in tokens]
    assert tokenizer.decode([*tokenizer.encode(text), -1]) == tokenizer.clean(text)


@given(
    st.lists(st.characters(codec="utf-8", exclude_characters=" \r\n"), unique=True, min_size=1),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.integers(0, 3),
)
def test_an_id_is_its_line_however_the_file_was_saved(
    tmp_path_factory, characters, newline, encoding, last_newlines
):
    characters = [" ", *dict.fromkeys([*characters, "\u2028", "\x85", "\t"])]
    content = (newline.join(characters) + newline * last_newlines).encode(encoding)
    tokenizer = F5Tokenizer(saved(tmp_path_factory.getbasetemp(), content), pinyin=False)
    assert tokenizer.encode("".join(characters)) == list(range(tokenizer.vocab_size))


def test_blank_and_repeated_lines_count_as_in_the_original(tmp_path):
    assert F5Tokenizer(saved(tmp_path, " \na\n\nb\na\n"), pinyin=False).encode("ab") == [4, 3]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("\na\nb\n", "line 1.*put it back"),
        ("", "line 1"),
        (" \na\n \nb\n", "line 3.*listed again"),
        ('{"model": {}}', "line 1"),
        (" \na\n".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_another_file_is_refused(tmp_path, content, words):
    with pytest.raises(jd.InputError, match=words):
        F5Tokenizer(saved(tmp_path, content))


def test_an_unknown_character_excludes_its_record_or_is_a_space(vocab, tmp_path):
    corpus = write(tmp_path / "c", [clip(0, text="ab"), clip(1, text="aж")])

    def report(**options):
        recipe = jd.recipes.F5(tokenizer=F5Tokenizer(vocab, **options))
        return jd.Batches(corpus, recipe, batch_size=1).report()

    assert report().ids("untokenizable") == ["clip-1"]
    assert "'ж'" in str(report())
    assert not report(unknown="space").excluded
    assert F5Tokenizer(vocab, unknown="space").encode("aж") == [1, 0]
    with pytest.raises(UnsupportedTextError, match=r"vocab\.txt lacks"):
        F5Tokenizer(vocab).encode("他")


def test_the_zero_of_dates_is_a_syllable_with_no_space_before_it(tmp_path):
    assert F5Tokenizer(saved(tmp_path, " \ner4\nling2\n")).encode("二〇二") == [0, 1, 2, 0, 1]


def test_it_is_held_by_content(vocab):
    tokenizer, plain = F5Tokenizer(vocab), F5Tokenizer(vocab, pinyin=False)
    vocab.unlink()
    twin = pickle.loads(pickle.dumps(tokenizer))
    assert (twin, twin.fingerprint) == (tokenizer, tokenizer.fingerprint)
    assert twin.encode("ab") == [1, 2]
    assert plain.fingerprint != tokenizer.fingerprint
    with pytest.raises(jd.InputError, match="Cannot read"):
        F5Tokenizer(vocab)


def test_pinyin_alone_needs_the_extra(vocab, monkeypatch):
    monkeypatch.setitem(sys.modules, "rjieba", None)
    assert F5Tokenizer(vocab, pinyin=False).encode("ab") == [1, 2]
    with pytest.raises(ImportError, match=r"pinyin=False.*\[f5\]"):
        F5Tokenizer(vocab).encode("ab")
