"""XTTSTokenizer against the installed Coqui's own tokenizer, in all 17 languages."""

import json
import random
import re
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from TTS.tts.layers.xtts.tokenizer import VoiceBpeTokenizer

from jaxtts_data.text import UnsupportedTextError, XTTSTokenizer
from tests.text.vocabularies import write_vocabulary

# Real sentences, and then the pieces that generated ones are made of.
SENTENCES = {
    "ar": ["وصل 25 طالبًا في الساعة 8.", "السعر 12,5 أو 30$ فقط", "عام ٢٠٢٤ كان حارًا 45°"],
    "cs": ["Ing. Dvořák přijel ve 3 hodiny.", "Stálo to 1.250,50€, tedy o 7% víc."],
    "de": ["Fr. Dr. Öztürk kam am 3. Mai 1984.", 'Das "Haus" kostet 1.250.000€ & mehr.'],
    "en": ["Mrs. Lane paid $1,200.50 on the 23rd.", "Capt. Ash & Co. grew 4.5% in 1984."],
    "es": ["La Sra. Núñez vive en el 3º piso.", "¿Cuesta 1.500,75€ o $20?"],
    "fr": ["Mme. Lefèvre est née le 1er août 1971.", "Le 2ème coûte 80,99€, soit 15% de plus."],
    "hu": ["Dr. Kővári 2021. május 3-án jött.", "Az ára 12,5€, ami 40% kedvezmény."],
    "it": ["Il Sig. Galli è arrivato 2° nel 1998.", "Costa 1.000€ più 22% d'imposta."],
    "ja": ["今日は3月14日、東京は晴れです。", "「コーヒー」を２杯ください！ ABC 50%"],
    "ko": ["오늘은 3번째 수업이고 25명이 왔다.", "값은 12.5$, 물엿은 30% 싸다."],
    "nl": ["Dhr. de Wit werd 2e in 1999.", "Mevr. Bos betaalde 1.234,56€ & ging."],
    "pl": ["Dr. Wójcik ma 42 lata.", "P. Żak zapłaciła 99,90€, czyli 5% mniej."],
    "pt": ["A Dra. Conceição mora no 12º andar.", "São 2.500,10€ ou £3."],
    "ru": ["Г-жа Орлова живёт на 5-й улице.", "Д-р Ким заплатил 1,200.50$ за 3 дня."],
    "tr": ["Dr. İpek 3. katta, ÜÇ gün kaldı.", "Fiyat %15 arttı: 1.250,5€."],
    "zh": ["2024年3月5日，他花了1200元买了2本书。", "电话是13812345678，约3/4的人（75.5%）同意。"],
}
PIECES = {
    "ar": "ون ين ث ر ى ٣",
    "cs": "dr. ing. p.",
    "de": "fr. dr. st. co. jr. st nd rd th",
    "en": "mrs. mr. dr. st. co. jr. maj. gen. drs. rev. lt. hon. sgt. capt. esq. ltd. col. ft. "
    "st nd rd th",
    "es": "sra. sr. dr. dra. st. co. jr. ltd. er o a os as",
    "fr": "mme. mr. dr. st. co. jr. ltd. er re e ème",
    "hu": "dr. b. nőv. adik edik odik ödik ödike ik",
    "it": "sig. dr. st. co. jr. ltd. o a i e",
    "ja": "年 月 円 っ ー ゃ ゝ 々 ｶﾞ 、 。 ヴ",
    "ko": "번째 번 차 째 원 앉아 ㄱ",
    "nl": "dhr. mevr. dr. jhr. de ste e",
    "pl": "p. m. dr. sw. jr. st nd rd th",
    "pt": "sra. sr. dr. dra. st. co. jr. ltd. o a os as",
    "ru": "г-жа г-н д-р -й -я -е -ое -ье -го",
    "tr": "b. byk. dr. inci nci uncu üncü İ I",
    "zh": "年 月 日 号 元 块 角 毛 分 万 千万 亿 多 余 几 个 千克 微米 厘米 岁 二 b ％ ２ ０ ^ + "
    "86 010- 0755 13912345678 62345678 2008年 98年 12月 《 … — 女 了",
}
MARKS = [*' .,"-/&@%#$£€°ºª\n', " ", " ", ". "]
NUMBERS = st.one_of(
    st.integers(0, 32).map(str),
    st.integers(0, 3000).map(str),
    st.text("0012", min_size=1, max_size=14),
    st.text(string.digits, min_size=1, max_size=50),
    st.from_regex(r"[0-9]{1,3}([.,][0-9]{3}){0,3}([.,][0-9]{1,2})?[$£€%]?", fullmatch=True),
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    tags = [f"[{code}]" for code in [*SENTENCES, "hi", "zh-cn"]]
    return write_vocabulary(tmp_path_factory.mktemp("xtts") / "vocab.json", ["[SPACE]", *tags])


@pytest.fixture(scope="module")
def pair(path):
    return XTTSTokenizer(path), VoiceBpeTokenizer(path)


@pytest.fixture(scope="module")
def real_pair(reference, tmp_path_factory):
    """With a checkpoint's vocabulary, given the tags that it lacks."""
    content = json.loads((reference / "data/tokenizers/xtts_vocab.json").read_bytes())
    vocab, added = content["model"]["vocab"], content["added_tokens"]
    for tag in ("[hi]", "[hu]", "[ko]"):
        vocab[tag] = max(vocab.values()) + 1
        added.append({**added[-1], "id": vocab[tag], "content": tag})
    path = tmp_path_factory.mktemp("xtts") / "vocab.json"
    path.write_text(json.dumps(content))
    return XTTSTokenizer(path), VoiceBpeTokenizer(path)


def agree(pair, text, language):
    """Whether both give ids. It fails if they differ, or if only one refuses."""
    ours, coqui = pair
    try:
        cleaned = coqui.preprocess_text(text, language.partition("-")[0])
    except Exception:  # noqa: BLE001 (num2words gives up in many ways)
        with pytest.raises(UnsupportedTextError):
            ours.encode(text, language)
        return False
    assert ours.clean(text, language) == cleaned
    assert ours.encode(text, language) == coqui.encode(text, language)
    return True


@pytest.mark.parametrize("language", SENTENCES)
def test_sentences_with_a_checkpoints_vocabulary(real_pair, language):
    rng, code = random.Random(0), language.replace("zh", "zh-cn")
    for sentence in SENTENCES[language]:
        assert agree(real_pair, sentence, code)
        varied = (
            re.sub("[0-9]+", lambda m: str(rng.randrange(1, 10 ** len(m[0]))), sentence)
            for _ in range(100)
        )
        assert sum(agree(real_pair, text, code) for text in varied) > 90


@pytest.mark.parametrize("language", SENTENCES)
def test_every_abbreviation_ending_and_symbol(pair, language):
    for piece in [*PIECES[language].split(), *MARKS]:
        for text in (f"a {piece.upper()} b", f"a 21{piece} b", f"a {piece}1200 b"):
            agree(pair, text, language)


@pytest.mark.parametrize("language", SENTENCES)
@settings(max_examples=250)
@given(data=st.data())
def test_generated_text(pair, language, data):
    words = st.sampled_from(PIECES[language].split() + " ".join(SENTENCES[language]).split())
    pieces = data.draw(st.lists(st.one_of(NUMBERS, st.sampled_from(MARKS), words), max_size=8))
    agree(pair, "".join(pieces), language)


def test_every_chinese_character_after_a_number(pair):
    """Whether it is a measure word decides how the number is read."""
    for start in range(0x4E00, 0xA000, 64):
        assert agree(pair, "".join(f"有2200{chr(start + n)}" for n in range(64)), "zh")
    assert agree(pair, "".join(map(chr, [*range(0x2000, 0x3040), *range(0xFE30, 0xFFF0)])), "zh")


def test_hindi_agrees_where_this_fork_keeps_the_first_rule(real_pair):
    for text in ("आज मौसम  बहुत अच्छा है।", "क्या आप Delhi से हैं?"):
        assert agree(real_pair, text, "hi")
    ours, coqui = real_pair
    assert (ours.clean('"क" & ख', "hi"), coqui.preprocess_text('"क" & ख', "hi")) == (
        '"क" & ख',
        "क और ख",
    )
