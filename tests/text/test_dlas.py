import pytest

from jaxtts_data import InputError, OptionError
from jaxtts_data.text import DLASTokenizer, UnsupportedTextError
from tests.text.vocabularies import golden_rows, ids_of, write_vocabulary


@pytest.fixture
def later(tmp_path):
    return write_vocabulary(tmp_path / "later.json", added=["[SPACE]"])


@pytest.fixture
def ported(tmp_path):
    return write_vocabulary(tmp_path / "ported.json", added=[], prefix="$$$")


def test_equals_dl_art_school(reference):
    tokenizer = DLASTokenizer(reference / "data/tokenizers/dlas_tokenizer.json")
    for row in golden_rows(reference, "tokens_dlas.jsonl"):
        assert tokenizer.clean(row["text"]) == row["cleaned"]
        assert tokenizer.encode(row["text"], "en") == row["ids"]


def test_the_later_form_encodes_spaces(later):
    tokenizer = DLASTokenizer(later)
    assert (tokenizer.form, tokenizer.reserved_ids) == ("later", {0, 1})
    ids = tokenizer.encode("The 1%", "")
    assert ids == ids_of(later, "the", "[SPACE]", "o", "n", "e", "[UNK]")
    assert tokenizer.decode(ids) == "the one[UNK]"


def test_the_ported_form_only_strips_and_lowers(ported):
    tokenizer = DLASTokenizer(ported)
    assert (tokenizer.form, tokenizer.reserved_ids) == ("ported", {0, 1, 9999})
    ids = tokenizer.encode(" The Dr. 1\n", "")
    assert ids == ids_of(ported, "the", "d", "$$$r", ".", "[UNK]")
    assert tokenizer.decode([*ids, 0]) == "the dr . [UNK]"


def test_the_form_can_be_forced(later, ported):
    forced = DLASTokenizer(later, form="ported")
    assert forced.encode("a b") == ids_of(later, "a", "b")
    assert forced != DLASTokenizer(later)
    assert forced.fingerprint != DLASTokenizer(later).fingerprint
    with pytest.raises(InputError, match=r"no \[SPACE\] token"):
        DLASTokenizer(ported, form="later")
    with pytest.raises(OptionError, match="form must be"):
        DLASTokenizer(later, form="new")


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("1905 1900 2000", "nineteen oh five nineteen hundred two thousand"),
        ("2007 2010 1000", "two thousand seven twenty ten one thousand"),
        ("3,105 101st", "three thousand, one hundred five one hundred and first"),
        ("$1.01 $.50 $0", "one dollar, one cent fifty cents zero dollars"),
        ("$1.2.3", "one point two.three dollars"),
        ("3.14", "three point fourteen"),
        ("Sgt. Œuvre’s naïve ﬁance\u0301e—ok…", "sergeant oeuvre's naive fiancee--ok..."),
        ("{a} [b] `c` “ d ”", "(a) (b) 'c'  d "),
        ("*", ""),
    ],
)
def test_later_cleaning(later, text, cleaned):
    assert DLASTokenizer(later).clean(text) == cleaned


@pytest.mark.parametrize(
    ("text", "message"),
    [("привет", "cannot transliterate"), ("1" * 37, "too long"), ("$,5", "misplaced comma")],
)
def test_refuses_what_it_cannot_match(later, text, message):
    with pytest.raises(UnsupportedTextError, match=message):
        DLASTokenizer(later).encode(text)
