import contextlib
import json
import pickle
import re
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.amphion import PHONES
from jaxtts_data.extractors import Phonemizer, Phones
from jaxtts_data.extractors.pronunciation.arpabet import dictionary_package
from jaxtts_data.extractors.pronunciation.clauses import MARKS
from jaxtts_data.extractors.pronunciation.english import spoken
from jaxtts_data.text import UnsupportedTextError

from ..support import clip, python, write
from .results import computed, failures, phones

AS_SAID = {
    "Dr. Lee met Mrs. Bell and Mr Day": "doctor lee met missus bell and mister day",
    "$5.50, £1 or $2.5 million": "five dollars fifty cents, one pound or two point five million "
    "dollars",
    "1,984 in 1984": "one thousand nine hundred eighty four in nineteen eighty four",
    "the 21st, at 10:05 or 9:00": "the twenty first, at ten oh five or nine o'clock",
    "the 1990s & 3.14% of -5°": "the nineteen nineties and three point one four percent of minus "
    "five degrees",
    "No. 007": "number zero zero seven",
    "“Café’s” well-known (NAÏVE) — so; what?!…": "cafe's well known naive, so, what?",
    "the U.S. and the US, but us": "the you ess and the you ess, but us",
    "$2.5M, 30€ or a $5 bill": "two point five million dollars, thirty euros or a five dollar bill",
    "6 ft. tall, 1 km, 20°C": "six feet tall, one kilometer, twenty degrees celsius",
    "1/2 or 2¾, 10-20": "one half or two and three quarters, ten to twenty",
    "A plan A, and NOT AI": "a plan ay, and not ay eye",
    "THE DOG GAVE US A BONE": "the dog gave us a bone",
    "Henry VIII, in chapter IV": "henry the eighth, in chapter four",
    "On Baker St. near St. Paul's": "on baker street near saint paul's",
    "$5-$10 for 2.5M, A, B": "five dollars to ten dollars for two point five million, ay, bee",
    "Jan. 5 at 7pm": "january fifth at seven pee em",
    "the 5 km run, his $20 bill, the 5 km to go": "the five kilometer run, his twenty dollar bill, "
    "the five kilometers to go",
    "In May 5 people left at 10.30 am": "in may five people left at ten thirty ay em",
    "WWI, Roe v. Wade, Pope Francis I": "world war one, roe versus wade, pope francis the first",
    "Lee and Dr. Day, Mount St. Helens": "lee and doctor day, mount saint helens",
    "Mon-Fri, in 1066, 98° F": "monday to friday, in ten sixty six, ninety eight degrees "
    "fahrenheit",
    "10 000 in the 60s, 70s and 80s": "ten thousand in the sixties, seventies and eighties",
    "[S1] So <laugh> we (sighs) left<|end|>": "so we left",
}
UNSURE = {
    "en": "24/7|3/4/2021|5m|a 3-2 win|¥5|555-1234|the IT men|x@y.org|I ❤ it|Rocky II|psst|[he] did"
    "|(he laughs) no|Bowl XLV|Wall St. Journal|1.000|took 30s|Room 101|9/10|3 m people"
    '|a 12" or 15" pan|Gary, IN|Chapter XL|odds of 1:10|so *door slams*|f***'
    "|(phone rings) Hi|12 345 men|1-800-GO|Supt. Day",
    "de": "am 3. Mai|Dr. Weber|z.B. so|1 Tag|im Jahr 1984|5 km|die USA|Dvořák|$5|1/2|ja usw."
    "|Karl V kam|1,50 Euro|Ja. (Tür knallt)",
    "ru": "2 книги|мой iPhone|қазақ",
    "ar": "النماذج",
    "ko": "學校에 갔다|3개",
    "zh": "用iPhone|10:30|电话10086|有2000年的历史",
    "th": "สวัสดี",
    "uk": "Привіт",
    "he": "שלום",
}


@pytest.fixture
def espeak():
    if not shutil.which("espeak-ng"):
        pytest.skip("needs the program espeak-ng")


def texts(folder, *said, language="en", start=0, **options):
    clips = [clip(n, 0.1, text=text, language=language) for n, text in enumerate(said, start)]
    return write(folder, clips, **options)


def test_english_is_arpabet_with_the_symbols_of_capspeech(dst):
    texts(dst, "Hello, <B_start> a world <B_end>!")
    corpus = computed(dst, Phones(word_separator="<BLK>"))
    assert phones(corpus).split(" <BLK> ") == [
        *("HH AH0 L OW1", ",", "<B_start>", "AH0", "W ER1 L D", "<B_end>", "!")
    ]
    assert list(corpus.metadata["phone_vocabulary"].values()).count(0) == 1
    assert sorted(corpus.metadata["phone_vocabulary"].values()) == list(range(93))
    assert all(corpus.metadata["phone_vocabulary"][p] == n for n, p in enumerate(PHONES[:84]))


def test_digits_symbols_and_abbreviations_are_said_as_a_reader_would(dst):
    texts(dst, *AS_SAID, *AS_SAID.values())
    corpus = computed(dst, Phones())
    for number, text in enumerate(AS_SAID):
        assert phones(corpus, number) == phones(corpus, number + len(AS_SAID)), text


@settings(max_examples=300)
@given(st.text("0123456789$£.,:-'%/½& asthdAIM²٣é", max_size=20) | st.text())
def test_any_text_gives_words_and_marks_or_is_refused(text):
    with contextlib.suppress(jd.text.UnsupportedTextError):
        for token in spoken(text, {}):
            assert token in MARKS or re.fullmatch(r"[a-z']+|[a-z]\.('s)?", token)


def test_the_word_before_chooses_between_homographs(dst):
    texts(dst, "I live to read the record, a live wind")
    assert phones(computed(dst, Phones(word_separator="_"))).split(" _ ") == [
        *("AY1", "L IH1 V", "T UW1", "R IY1 D", "DH AH0", "R EH1 K ER0 D", ","),
        *("AH0", "L AY1 V", "W IH1 N D"),
    ]


def test_words_that_the_dictionary_lacks_are_said_by_analogy(dst):
    wanted = {
        "shapeliness": "SH EY1 P L IY0 N AH0 S",
        "pleasanter": "P L EH1 Z AH0 N T ER0",
        "missals": "M IH1 S AH0 L Z",
        "Maintz's": "M EY1 N T S IH0 Z",
    }
    texts(dst, *wanted)
    corpus = computed(dst, Phones())
    assert [phones(corpus, n) for n in range(len(corpus))] == list(wanted.values())


@pytest.mark.usefixtures("espeak")
def test_text_that_cannot_be_said_fails_alone(dst):
    said = [("...", "en"), ("Привет", "en"), ("9" * 40, "en"), ("x", "--help"), ("α", "fr")]
    said += [("who knows", ""), ("fine", "en-GB")]
    write(dst, [clip(n, 0.1, text=text, language=code) for n, (text, code) in enumerate(said)])
    failed = failures(dst, Phones())
    causes = ["no_words", "'привет'", "'999", "no voice", "'α'", "no_language"]
    for message, cause in zip(failed.values(), causes, strict=True):
        assert cause in message
    assert phones(jd.Corpus(dst), -1) == "F AY1 N"


@pytest.mark.usefixtures("espeak")
def test_text_without_a_sure_reading_fails(dst):
    said = [(text, code) for code, texts in UNSURE.items() for text in texts.split("|")]
    write(dst, [clip(n, 0.1, text=text, language=code) for n, (text, code) in enumerate(said)])
    failed = failures(dst, Phones())
    assert [case for n, case in enumerate(said) if f"clip-{n}" not in failed] == []
    assert all(message.startswith("unsupported_text") for message in failed.values())


@pytest.fixture(scope="module")
def in_ipa(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ipa")
    texts(folder, "好", language="zh")
    reader = Phonemizer(computed(folder, Phones(word_separator=" ")))
    return lambda text, language: "".join(reader.phones(text, language))


@pytest.mark.parametrize(
    ("language", "text", "wanted"),
    [
        ("zh", "书，树。妈？骂！", "ʂu1 , ʂu4 . ma1 ? ma4 !"),
        ("zh-TW", "銀行<laugh>很長", "in2xaŋ2 xən3 ʈʂʰaŋ2"),
        ("zh", "2个，第2", "ljaŋ3kɤ4 , ti4ɚ4"),
        ("zh", "我得还钱（掌声）", "wo3 tei3 xwan2 tɕʰjɛn2"),
        ("ko", "6월", "juwʌ̹ɭ"),
        ("el", "Σ' αγαπώ", "sˌaɣapˈo"),
        ("ru", "Что ж (музыка)", "ʃtˈoʃ"),
        ("yue", "詩史試", "siː˥ siː˧˥ siː˧"),
        ("ko", "국물?", "kuŋmuɭ ?"),
        ("ja", "私は一人。", "wataɕi wa hi̥toɾi ."),
        ("de", "[S1] Ja. Kurz durch!", "jˈɑː . kˈʊɐts dˈʊɐc\u0327 !"),
        ("vi", "má, ma", "mˈaː3 , mˈaː1"),
        ("hi", "बड़ा।", "bˈʌɽaː ."),
        ("es-MX", "¿Cinco?", "sˈinko ?"),
    ],
)
@pytest.mark.usefixtures("espeak")
def test_each_language_keeps_its_own_sounds(in_ipa, language, text, wanted):
    if language == "ja":
        pytest.importorskip("pyopenjtalk")
    assert in_ipa(text, language) == wanted


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("ur", "یہ کتاب ہے۔ وہ قلم ہے؟"),
        ("el", "Καλά. Τι κάνεις;"),
        ("hy", "Լավ եմ։ Ինչպե՞ս ես։"),
        ("am", "ሰላም ነው። እንዴት ነህ፧"),
        ("fr", "C’est l’eau. « Les amis ? »"),
    ],
)
@pytest.mark.usefixtures("espeak")
def test_each_script_keeps_its_marks_and_no_word_holds_one(in_ipa, language, text):
    said = in_ipa(text, language)
    assert [word for word in said.split() if re.search(r"[!-/:-@]", word)] == [".", "?"]


@pytest.mark.parametrize(
    "content",
    [
        ";;; CMUdict\nTOMATO  T AH0 M AA1 T OW2\nTOMATO(1)  T EY1\n24/7  AO1 L # always\n",
        "<unk>\tspn\ntomato\t0.1\t0.2\t1.0\t1.0\tT EY1\r\ntomato\t0.9\tT AH0 M AA1 T OW2\n"
        "24/7\tAO1 L",
    ],
)
def test_a_lexicon_comes_first_and_is_known_by_its_content(dst, tmp_path, content):
    (file := tmp_path / "a.dict").write_text(content, "utf-16")
    texts(dst, "Tomato's (24/7).")
    assert phones(computed(dst, Phones(lexicon=file))) == "T AH0 M AA1 T OW2 Z AO1 L ."
    moved = file.rename(tmp_path / "b.dict")
    assert jd.compute(dst, Phones(lexicon=moved), workers=0).computed == 0
    moved.write_text("tomato T OW1")
    with pytest.raises(jd.CorpusError, match="--overwrite"):
        computed(dst, Phones(lexicon=moved))
    with pytest.raises(jd.CorpusError, match="lexicon"):
        Phonemizer(jd.Corpus(dst), lexicon=moved)


@pytest.mark.usefixtures("espeak")
def test_a_lexicon_mends_any_language(dst, tmp_path):
    said = {"de-AT": "Dr. Ja", "th": "มามา", "zh": "一行。"}
    write(dst, [clip(n, 0.1, text=said[code], language=code) for n, code in enumerate(said)])
    entries = {"de": "Dr.\td ɔ k t ɐ", "th": "มา\tm aː ˧", "zh": "行\thang2", "fr": "ja ʒ a"}
    (file := tmp_path / "a.dict").write_text("\n".join(entries.values()), "utf-8")
    with pytest.raises(jd.OptionError, match="# language: de"):
        computed(dst, Phones(lexicon=file))
    file.write_text("".join(f"# language: {code}\n{entries[code]}\n" for code in entries), "utf-8")
    corpus = computed(dst, Phones(lexicon=file, word_separator="_"))
    found = [phones(corpus, n).replace(" ", "") for n in range(3)]
    assert found == ["dɔktɐ_jˈɑː", "maː˧_maː˧", "i1_xaŋ2_."]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a AH0\nb", "line 2 has no phones"),
        ("a AH3 B", "line 1 is neither.*'AH3'"),
        ("a,AH0 B", "separator"),
        ("new york\tN UW1", "several words"),
        ("# none", "no pronunciations"),
        ("a AH0\nb ə", "'b' is in IPA"),
        ("# language: de\na ə", "IPA for 'de'"),
    ],
)
def test_an_unusable_lexicon_is_refused(dst, tmp_path, content, cause):
    (tmp_path / "a.dict").write_text(content, "utf-8")
    with pytest.raises(jd.Error, match=cause):
        Phones(lexicon=tmp_path / "a.dict").extraction(texts(dst, "a"))


def test_cmudict_itself_is_a_lexicon_that_changes_only_stress(dst, tmp_path):
    file = dictionary_package("phones").locate_file("cmudict/data/cmudict.dict")
    lines = re.findall(rb"(?m)^(?:dr|us|a|in|it|ft|lee|well-known)\b.*\n", file.read_bytes())
    (old := tmp_path / "0.7b").write_bytes(b";;;\nD\xc9J\xc0  D EY2\n" + b"".join(lines).upper())
    texts(dst, "Dr. Lee of the US told us plan A. Come in. It is 6 ft. or well-known.")
    given = phones(computed(dst, Phones(lexicon=old)))
    assert given.replace("UW2", "UW1") == phones(computed(dst, Phones(), overwrite=True))


def test_an_entry_serves_its_word_in_any_form_and_no_other(dst, tmp_path):
    (file := tmp_path / "a.dict").write_text("IT AY1 T IY1\nzoë OW1")
    texts(dst, "Is it IT? Zoë's zoë-eye")
    said = phones(computed(dst, Phones(lexicon=file)))
    assert said == "IH1 Z IH1 T AY1 T IY1 ? OW1 Z OW1 AY1"


def test_new_text_gets_the_ids_that_the_corpus_holds(dst):
    texts(dst, said := "Maintz paid $5, <B_start> twice!")
    with pytest.raises(jd.OptionError, match="not made by"):
        Phonemizer(jd.Corpus(dst))
    corpus = computed(dst, Phones(word_separator="<BLK>"))
    reader = pickle.loads(pickle.dumps(Phonemizer(corpus)))
    assert reader.encode(said) == corpus[0]["phone_id"].tolist()
    assert reader.guessed(said) == ["maintz"]
    for text in ("24/7", "?"):
        with pytest.raises(UnsupportedTextError):
            reader.encode(text)


@pytest.mark.usefixtures("espeak")
def test_two_versions_of_espeak_are_never_mixed(dst, monkeypatch):
    texts(dst, "ja", language="de")
    corpus = computed(dst, Phones())
    texts(dst, "nein", language="de", start=1, append=True)
    monkeypatch.setattr("jaxtts_data.extractors.pronunciation.espeak.version", lambda: "another")
    with pytest.raises(jd.CorpusError, match="espeak_version"):
        computed(dst, Phones())
    with pytest.raises(jd.CorpusError, match="espeak_version"):
        Phonemizer(corpus).encode("nein")
    texts(other := dst.with_name("other"), "doch", language="de", start=2)
    with pytest.raises(jd.Error, match="espeak_version"):
        Phonemizer(jd.Corpus.concat([corpus, computed(other, Phones())]))


def test_naturalspeech2_refuses_phones_that_were_not_aligned(dst):
    texts(dst, "Hello")
    with pytest.raises(jd.OptionError, match="those of `compute phones`"):
        jd.Batches(computed(dst, Phones()), jd.recipes.NaturalSpeech2(), batch_size=1)


def test_a_corpus_without_a_language_is_not_taken_for_english(dst):
    texts(dst, "die Gift", language="")
    with pytest.raises(jd.OptionError, match="edit CORPUS --language en"):
        computed(dst, Phones())


@pytest.mark.usefixtures("espeak")
def test_other_languages_are_ipa_and_an_append_changes_no_id(dst):
    texts(dst, "Hello")
    before = computed(dst, Phones(word_separator="_"))
    ids, hello = before.metadata["phone_vocabulary"], phones(before)
    texts(dst, "Ja, 3 Tage!", "--help", language="de-AT", start=1, append=True)
    assert jd.compute(dst, Phones(word_separator="_"), workers=0).computed == 2
    after = jd.Corpus(dst)
    assert after.metadata["phone_vocabulary"].items() > ids.items()
    assert phones(after, 0) == hello
    assert phones(after, 1).replace(" ", "") == "jˈɑː_,_dɾˈaɪ_tˈɑːɡə_!"
    assert phones(after, 2).replace(" ", "") == "hˈɛlp"


@pytest.mark.usefixtures("espeak")
def test_the_default_vocabulary_has_the_phones_of_many_languages(dst):
    said = {"fr": "Un week-end à Lyon.", "ru": "Съешь ещё этих булок.", "zh": "你好，是日语。"}
    said |= {"hi": "नमस्ते दुनिया।", "ar": "صباح الخير", "vi": "xin chào", "yue": "你好"}
    said |= {"pt-BR": "Não, irmã.", "ko": "안녕하세요", "pl": "Zażółć gęślą jaźń", "en": "roses"}
    write(dst, [clip(n, 0.1, text=said[code], language=code) for n, code in enumerate(said)])
    assert failures(dst, Phones(ipa=True)) == {}
    assert "(" not in phones(jd.Corpus(dst))  # espeak-ng writes (en) before "week-end".


@pytest.mark.parametrize("name", ["vocab.txt", "vocab.json"])
@pytest.mark.usefixtures("espeak")
def test_a_given_vocabulary_keeps_its_ids(dst, tmp_path, name):
    ids = {"N": 300, "OW": 7, "<BLK>": 0, "n": 1, "ˈ": 2, "aɪ": 3, "a": 4}
    lines = "".join(f"{number} {phone}\r\n" for phone, number in ids.items())
    (file := tmp_path / name).write_text(json.dumps(ids) if "json" in name else lines, "utf-8-sig")
    texts(dst, "No, no.", "Know me")
    texts(dst, "nein", language="de", start=2, append=True)
    extractor = Phones(vocab_file=file, word_separator="<BLK>")
    assert "lacks 'M', 'IY'" in failures(dst, extractor)["clip-1"]
    corpus = jd.Corpus(dst)
    assert corpus.metadata["phone_vocabulary"] == ids
    assert corpus[0]["phone_id"].tolist() == [300, 7, 0, 300, 7]
    assert corpus[2]["phone_id"].tolist() == [1, 2, 3, 1]

    copy = Phones(vocab_file=shutil.copy(file, file.with_stem("copy")), word_separator="<BLK>")
    assert jd.compute(dst, copy, workers=0).computed == 0
    file.write_text(file.read_text("utf-8").replace("300", "301"), "utf-8")
    with pytest.raises(jd.CorpusError, match="--overwrite"):
        computed(dst, extractor)


@pytest.mark.parametrize(
    ("text", "cause"),
    [('["N"]', "an id from 0"), ("{", "not JSON"), ('{"N": -1}', "an id"), ('{"N": 1}', "'_'")],
)
@pytest.mark.usefixtures("espeak")
def test_an_unusable_vocabulary_is_refused(corpus, tmp_path, text, cause):
    (tmp_path / "ids.json").write_text(text)
    with pytest.raises(jd.Error, match=cause):
        Phones(vocab_file=tmp_path / "ids.json", word_separator="_").extraction(corpus)


def test_only_ipa_needs_espeak(dst, monkeypatch):
    corpus = texts(dst, "Hello")
    monkeypatch.setenv("PATH", "")
    assert Phones().extraction(corpus).arrays == ["phone_id"]
    with pytest.raises(jd.Error, match="apt-get install espeak-ng"):
        Phones(ipa=True).extraction(corpus)


def test_the_code_of_the_dictionarys_package_is_never_imported(dst):
    texts(dst, "Hello")
    program = "import sys, jaxtts_data as jd\n"
    program += "done = jd.compute(sys.argv[1], jd.extractors.Phones(), workers=0)\n"
    program += "print(done.computed, 'cmudict' in sys.modules)"
    assert python("-c", program, dst).stdout == "1 False\n"
