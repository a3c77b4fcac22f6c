import json
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxtts_data import InputError
from jaxtts_data.text import UnsupportedTextError, XTTSTokenizer
from tests.text.vocabularies import golden_rows, ids_of, write_vocabulary


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    added = ["[SPACE]", "[en]", "[de]", "[pt]", "[cs]", "[tr]"]
    return write_vocabulary(tmp_path_factory.mktemp("xtts") / "vocab.json", added)


@pytest.fixture(scope="module")
def tokenizer(path):
    return XTTSTokenizer(path)


def test_equals_coqui(reference):
    tokenizer = XTTSTokenizer(reference / "data/tokenizers/xtts_vocab.json")
    for row in golden_rows(reference, "tokens_xtts.jsonl"):
        assert tokenizer.clean(row["text"], row["language"]) == row["cleaned"]
        assert tokenizer.encode(row["text"], row["language"]) == row["ids"]


def test_ids_are_the_tag_then_the_pieces(tokenizer, path):
    ids = tokenizer.encode('The "cat"', "en")
    assert ids == ids_of(path, "[en]", "the", "[SPACE]", "c", "a", "t")
    assert tokenizer.decode([*ids, 0, 0]) == "[en]the cat"


def test_an_unknown_character_gets_a_reserved_id(tokenizer):
    ids = tokenizer.encode("a字", "en")
    assert tokenizer.reserved_ids.intersection(ids) == {1}
    assert tokenizer.decode(ids) == "[en]a[UNK]"


@pytest.mark.parametrize("language", ["pt-br", "pt_BR", "PT"])
def test_the_region_is_ignored(tokenizer, language):
    assert tokenizer.encode("sim", language) == tokenizer.encode("sim", "pt")


@pytest.mark.parametrize(
    ("language", "text", "cleaned"),
    [
        ("en", "2,001 or 0.25", "two thousand and one or zero point two five"),
        ("en", "the 103rd", "the one hundred and third"),
        ("en", "$1,200.00", "one thousand, two hundred dollars"),
        ("en", "£1.01 or 7€", "one pound sterling, one penny or seven euro"),
        ("en", "$1.2.3", "dollar one point two.three"),
        ("en", " Capt. Ash\n& Co., #1 ", "captain ash and company, hash one"),
        ("en", "Disco. Dr Who", "disco. dr who"),
        ("de", ' "Grüße",  Mr. Dr ', "grüße, mr. dr"),
        ("tr", "İYİ", "iyi"),
        ("hi", ' "OK"  5', ' "ok" 5'),
        ("de", "Dr. Ott & Co., am 3. Mai", "doktor ott und firma, am dritte mai"),
        ("de", "1.200€ oder 2,5%", "eintausendzweihundert Euro oder zwei Komma fünf prozent"),
        ("es", "Sra. Gil, 2º, $3,50", "señora gil, segundo, tres dólares con cincuenta centavos"),
        ("ru", "Г-жа Ким, 1,000", "госпожа ким, одна тысяча"),
        ("tr", "%3,5", "yüzde üç,beş"),
    ],
)
def test_cleaning(tokenizer, language, text, cleaned):
    assert tokenizer.clean(text, language) == cleaned


@pytest.mark.parametrize(
    ("language", "text", "message"),
    [
        ("", "hello", "--language"),
        ("sv", "hej", "no text rules for language 'sv'"),
        ("zh-cn", "你好", r"no \[zh-cn\] tag"),
        ("fr", "salut", r"no \[fr\] tag"),
        ("cs", "3. května", "ordinal.*in words"),
        ("tr", "9" * 400, "too long"),
        ("en", "9" * 400, "too long"),
        ("en", "caf\udce9", "not valid Unicode"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_refuses_what_it_cannot_match(tokenizer, language, text, message):
    with pytest.raises(UnsupportedTextError, match=message):
        tokenizer.encode(text, language)


@pytest.mark.parametrize(
    ("library", "language", "text", "cleaned"),
    [
        ("pypinyin", "zh-cn", "你好！", "ni3hao3,"),
        ("pypinyin", "zh", "2024年有2200人", "er4ling2er4si4nian2you3er4er4ling2ling2ren2"),
        ("pypinyin", "zh", "2200个，15%", "liang3qian1liang3bai3ge4,bai3fen1zhi1shi2wu3"),
        ("cutlet", "ja", "猫が好きです。", "neko ga suki desu."),
        ("hangul_romanize", "ko", "물엿 3%", "mul-yeos sam peosenteu"),
    ],
)
def test_romanising(tokenizer, library, language, text, cleaned):
    pytest.importorskip(library)
    assert tokenizer.clean(text, language) == cleaned


def test_the_fingerprint_that_stored_runs_hold_is_kept(tokenizer):
    assert tokenizer.fingerprint.startswith(f"xtts-1-num2words-{version('num2words')}-")


@given(st.text('0123456789.,$£€% "stndh', max_size=24))
def test_english_leaves_no_digit_or_stray_space(tokenizer, text):
    cleaned = tokenizer.clean(text, "en")
    assert not set(cleaned) & set('0123456789$£%"')
    assert cleaned == " ".join(cleaned.split())


def test_threads_get_the_same_ids(tokenizer):
    texts = [f"wait {i}.{'7' * (1 + i % 5)} days" for i in range(400)]
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(tokenizer.encode, texts, ["en"] * len(texts)))
    assert threaded == [tokenizer.encode(text, "en") for text in texts]


def test_vocab_size_covers_gaps_in_the_ids(path, tmp_path):
    content = json.loads(path.read_bytes())
    content["model"]["vocab"]["the"] = 500
    (tmp_path / "gaps.json").write_text(json.dumps(content))
    assert XTTSTokenizer(tmp_path / "gaps.json").vocab_size == 501


def test_a_vocabulary_without_tags_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"not an XTTS vocabulary.*DLASTokenizer"):
        XTTSTokenizer(write_vocabulary(tmp_path / "dlas.json", added=["[SPACE]"]))
