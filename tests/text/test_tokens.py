import importlib.metadata
import os
import subprocess
import sys

import numpy as np
import pytest

import jaxtts_data as jd

from ..support import CHARACTERS, clip, first, write
from ..text.vocabularies import write_vocabulary


class Counting:
    def __init__(self, fingerprint=None, shift=0):
        self.fingerprint, self.shift, self.calls = fingerprint, shift, 0

    def encode(self, text, language):
        self.calls += 1
        return [ord(letter) + self.shift for letter in language + text]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(cache):
    return [path for path in cache.glob("tokens/*") if path.suffix != ".lock"]


def all_ids(corpus, tokenizer):
    tokens = jd.text.Tokens(corpus, tokenizer)
    return [tokens[position].tolist() for position in range(len(tokens))]


def expected(corpus, shift=0):
    return [Counting(shift=shift).encode(r["text"], r["language"]) for r in corpus]


def test_tokens_are_computed_once_for_a_corpus_its_views_and_its_copies(corpus, own_folder):
    tokenizer, before = Counting("v1"), sorted(own_folder.rglob("*"))
    train, valid = corpus.split(7)
    for view in (jd.Corpus(own_folder), valid, jd.Corpus.concat([valid, train])):
        assert all_ids(view, tokenizer) == expected(view)
    assert tokenizer.calls == 60
    assert sorted(own_folder.rglob("*")) == before
    assert all_ids(corpus, Counting("v2", shift=1)) == expected(corpus, shift=1)


def test_a_tokenizer_without_a_fingerprint_is_never_cached(corpus, cache):
    assert all_ids(corpus, Counting()) == expected(corpus)
    assert all_ids(corpus, Counting(shift=1)) == expected(corpus, shift=1)
    assert not cache.exists()


def test_a_corpus_larger_than_one_piece_of_the_cache(labels):
    tokens = jd.text.Tokens(labels, Counting("v1"))
    assert [bytes(tokens[n].tolist()) for n in (0, 65_535, 65_536)] == [b"enx", b"frx", b"enx"]
    assert (tokens.lengths == 3).all()


@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_truncated_cache_is_made_again(corpus, cache, keep):
    all_ids(corpus, Counting("v1"))
    (path,) = files(cache)
    os.truncate(path, int(path.stat().st_size * keep))
    assert all_ids(corpus, Counting("v1")) == expected(corpus)


def test_a_flipped_bit_in_the_cache_is_never_wrong_data(corpus, cache, caplog):
    all_ids(corpus, Counting("v1"))
    (path,) = files(cache)
    data = bytearray(path.read_bytes())
    data[data.index(np.array(expected(first(corpus, 1))[0], "i4").tobytes())] ^= 1
    path.write_bytes(data)
    assert all_ids(corpus, Counting("v1")) == expected(corpus)
    assert f"{path} is damaged" in caplog.text
    with pytest.raises(jd.CorpusError, match=r"token cache .* is damaged\. Delete it"):
        all_ids(corpus, Counting("v1", shift=1))


def test_a_cache_that_cannot_be_written_only_costs_time(corpus, cache, caplog):
    cache.write_text("a file in the way")
    assert all_ids(corpus, Counting("v1")) == expected(corpus)
    assert "Set JAXTTS_CACHE_DIR" in caplog.text


def test_a_url_is_not_taken_for_the_cache_s_folder(corpus, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("JAXTTS_CACHE_DIR", "gs://bucket/cache")
    for version in ("v1", "v2"):
        assert all_ids(corpus, Counting(version)) == expected(corpus)
    assert caplog.text.count("gs://bucket/cache, but the cache must be on a disk") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_a_broken_tokenizer_is_not_blamed_on_the_text(corpus, cache):
    class Broken(Counting):
        def encode(self, text, language):
            raise ImportError("No module named 'cutlet'")

    with pytest.raises(ImportError, match=r"cutlet.*\nWhile tokenizing record 'clip-0'"):
        jd.text.Tokens(corpus, Broken("v1"))
    assert not files(cache)


def test_concurrent_starts_agree_and_leave_one_file(corpus, speech_folder, cache):
    script = (
        "import sys, jaxtts_data as jd; corpus = jd.Corpus(sys.argv[1]);"
        "tokenizer = jd.text.CharacterTokenizer(); print(flush=True); input();"
        "print(jd.text.Tokens(corpus, tokenizer).fingerprint)"
    )
    line, pipe = [sys.executable, "-c", script, speech_folder], subprocess.PIPE
    starts = [subprocess.Popen(line, stdin=pipe, stdout=pipe, text=True) for _ in range(3)]
    for start in starts:
        start.stdout.readline()
    for start in starts:
        print(file=start.stdin, flush=True)
    printed = {start.communicate(timeout=100)[0].strip() for start in starts}
    assert len(files(cache)) == 1
    assert printed == {jd.text.Tokens(corpus, CHARACTERS).fingerprint}


def test_a_subclass_never_gets_its_parents_tokens(corpus):
    class Backwards(jd.text.CharacterTokenizer):
        def encode(self, text, language):
            return super().encode(text[::-1], language)

    forwards = all_ids(corpus, CHARACTERS)
    assert all_ids(corpus, Backwards()) == [ids[::-1] for ids in forwards]


def test_without_a_cache_only_the_view_is_tokenized(corpus):
    tokenizer, view = Counting(), corpus.select(language="de")
    assert all_ids(view, tokenizer) == expected(view)
    assert tokenizer.calls == 10


@pytest.fixture
def xtts_tokenizer(tmp_path):
    added = ["[SPACE]", "[en]", "[de]", "[zh-cn]", "[ko]"]
    return jd.text.XTTSTokenizer(write_vocabulary(tmp_path / "vocab.json", added))


@pytest.mark.parametrize(
    ("library", "language", "text"), [("pypinyin", "zh", "你"), ("hangul_romanize", "ko", "물")]
)
def test_a_missing_romaniser_is_no_verdict_on_the_records(
    xtts_tokenizer, tmp_path, monkeypatch, library, language, text
):
    pytest.importorskip(library)
    mixed = write(tmp_path / "mixed", [clip(0), clip(1, text=text, language=language)])
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, library, None)
        with pytest.raises(ImportError, match=rf"needs {library}.*pip install .*\[{language}\]"):
            jd.text.Tokens(mixed, xtts_tokenizer)
        assert not jd.text.Tokens(mixed.select(language="en"), xtts_tokenizer).failed.any()
    assert all_ids(mixed, xtts_tokenizer)[1] == xtts_tokenizer.encode(text, language)


def test_another_release_of_a_romaniser_has_its_own_cache(
    xtts_tokenizer, corpus, cache, tmp_path, monkeypatch
):
    before = jd.text.Tokens(corpus, xtts_tokenizer).fingerprint, xtts_tokenizer.fingerprint
    (tmp_path / "site/pypinyin-99.dist-info").mkdir(parents=True)
    (tmp_path / "site/pypinyin-99.dist-info/METADATA").write_text("Name: pypinyin\nVersion: 99")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert importlib.metadata.version("pypinyin") == "99"
    after = jd.text.Tokens(corpus, xtts_tokenizer).fingerprint, xtts_tokenizer.fingerprint
    assert after == before
    assert len(files(cache)) == 2


def details(corpus, recipe):
    rules = [rule for rule in recipe.spec(corpus).exclude if rule.detail and rule.mask.any()]
    return {rule.reason: rule.detail(np.flatnonzero(rule.mask)) for rule in rules}


@pytest.mark.parametrize("recipe", [jd.recipes.TextToSpeech, jd.recipes.XTTS])
def test_an_exclusion_names_the_unknown_characters(recipe, xtts_tokenizer, tmp_path):
    texts = ["The cafe\u0301, 2", "əŋə the cafe\u0301", "Θ \x1b 2"]
    corpus = write(tmp_path / "ipa", [clip(n, text=text) for n, text in enumerate(texts)])
    assert details(corpus, recipe(tokenizer=CHARACTERS)) == {
        "unknown_token": "Unknown characters: 'ə', 'θ', '\\x1b'. Make a tokenizer that knows them "
        'with CharacterTokenizer.from_texts(corpus.column("text")).'
    }
    named = details(corpus, recipe(tokenizer=xtts_tokenizer))["unknown_token"]
    assert named == "Unknown characters: '\u0301', 'ə', 'ŋ', 'θ', '\\x1b'."
    ported, later = (
        recipe(tokenizer=jd.text.DLASTokenizer(tmp_path / "vocab.json", form=form))
        for form in ("ported", "later")
    )
    assert "'ə'" in details(corpus, ported)["unknown_token"]
    assert details(corpus, later) == {"untokenizable": "Refused characters: 'ə', 'Θ'."}


def test_a_character_that_cleaning_makes_is_named(xtts_tokenizer, tmp_path):
    corpus = write(tmp_path / "de", [clip(0, text="Es sind 2,5", language="de")])
    recipe = jd.recipes.TextToSpeech(tokenizer=xtts_tokenizer)
    assert details(corpus, recipe) == {"unknown_token": "Unknown characters: 'K'."}


def test_a_corpus_with_nothing_left_names_them_too(tmp_path):
    corpus = write(tmp_path / "ipa", [clip(0, text="ʃə")])
    with pytest.raises(jd.OptionError, match=r"Unknown characters: 'ʃ', 'ə'\. .*from_texts"):
        jd.Batches(corpus, jd.recipes.TextToSpeech(tokenizer=CHARACTERS), batch_size=1)
