"""Lists as trainers and people write them: read rightly, or refused with a hint that works."""

import json
import re
import shlex

import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from .corpora import column, convert, noise, put, put_lines, write

TEXTS = [
    "The kettle is on.",
    "Rain came early, again.",
    "We left.",
    "Is the garden gate shut, or not?",
]
SPEAKERS = ["ann", "ann", "bob", "bob"]


@pytest.fixture(autouse=True)
def clips(src):
    for n in range(len(TEXTS)):
        put(src / f"wavs/c{n}.wav", noise(n))


def lines(form):
    return [
        form.format(
            a=f"wavs/c{n}.wav", n=n, t=t, s=s, size=len(t), words=len(t.split()), ms=61 * len(t) + n
        )
        for n, (t, s) in enumerate(zip(TEXTS, SPEAKERS, strict=True))
    ]


def follow_hint(src, flag):
    """Converts with what the refusal advises, which must include `flag`."""
    with pytest.raises(jd.Error, match=flag) as refusal:
        convert(src)
    message = str(refusal.value)
    flags = re.findall(r"--(columns|separator|audio-column|text-column) ('.*?'|[\w,]+)", message)
    options = {name.replace("-", "_"): shlex.split(value)[0] for name, value in flags}
    other_source = re.search(r"Pass (\S+) as SRC", message)
    options |= (
        {"audio_root": root[1]} if (root := re.search(r"--audio-root (\S+),", message)) else {}
    )
    return convert(src / other_source[1] if other_source else src, **options)


@pytest.mark.parametrize(
    "form",
    [
        "{a}|{t}|{size}",
        "{a}|{words}|{t}",
        "{a}|{t}|{ms}",
        "{a}|{n}|{t}",
        "{a}|utt{n}|{t}",
        "{a}|c{n}|{t}",
        "{a}|mels/c{n}.pt|{t}",
        "{a}|{t}|wavs/c0.wav",
        "{a}|{t}|22050",
        "{a}|{t}|0:0{n}",
        "{a}|{t}|train",
        "{a}|neutral|{t}",
        "{a}|F|{t}",
        "{a}|JP|{t}",
        "{a}|en_US|{t}",
        "{a}|take number {n}|{t}",
        "{a}|{t}|ðə kˈɛɾəl ɪz ˈɑːn {n}.",
        "c{n}|{t}|{size}",
    ],
)
def test_a_third_column_is_not_taken_for_speakers(form, src):
    put_lines(src / "metadata.txt", lines(form))
    corpus, _ = follow_hint(src, "--columns")
    assert (column(corpus, "text"), corpus.speakers) == (TEXTS, ("",))


def test_single_words_beside_their_phones_are_no_speakers(src):
    put_lines(src / "list.txt", ["c0.wav|Rain|ɹˈeɪn.", "c1.wav|Noon|nˈuːn.", "c2.wav|Rain|ɹˈeɪn."])
    with pytest.raises(jd.InputError, match="--columns"):
        convert(src)


def test_commas_in_most_texts_are_not_taken_for_padding(src):
    rows = ["wavs/c0.wav,Hi,,", *(f"wavs/c{n}.wav,Oh, no,," for n in (1, 2, 3))]
    put_lines(src / "clips.csv", ["path,text,speaker,language", *rows])
    assert convert(src)[1].rejected == {"wrong_cell_count": 3}


def test_counts_that_repeat_in_a_long_list_are_no_speakers(src):
    texts = ["Word, " * (1 + n % 9) for n in range(90)]
    put_lines(src / "list.txt", (f"wavs/c0.wav|{t}|{len(t) // 2}" for t in texts))
    with pytest.raises(jd.InputError, match="--columns audio,text,column_3"):
        convert(src)


def test_speakers_that_repeat_only_late_in_a_list(src):
    put_lines(src / "list.txt", (f"wavs/c{n}.wav|{n * 7 % 300}|Hi, {n}." for n in range(900)))
    assert column(convert(src)[0], "speaker") == ["0", "7", "14", "21"]


@pytest.mark.parametrize(
    "form",
    [
        "{a}|{s}|JP|{t}",
        "{a}|ja|{s}|{t}",
        "{a}|{t}|{s}|Japanese",
        "{a}|{s}|JP|{t}|_ k a n _|0 0 1 1 0|1 2 2",
    ],
)
def test_lists_with_speakers_and_languages(form, src):
    put_lines(src / "voice.list", lines(form))
    corpus, _ = convert(src)
    assert (column(corpus, "text"), column(corpus, "speaker")) == (TEXTS, SPEAKERS)
    assert corpus.languages == ("ja",)


@pytest.mark.parametrize(
    "form",
    [
        "{a}|{t}|{s}|happy|1.{n}",
        "{a}|pitch/c{n}.pt|{t}|{s}",
        "c{n}|{s}|{{DH AH0 K EH1 {n}}}|{t}",
        "{a}|{s}|EN|{t}|ðə kˈɛɾəl ɪz ˈɑːn {n}.",
        "{a}|{s}||{size}|{t}",
    ],
)
def test_the_hint_for_a_wide_list_fits_it(form, src):
    put_lines(src / "train.txt", lines(form))
    corpus, _ = follow_hint(src, "--columns")
    assert (column(corpus, "text"), column(corpus, "speaker")) == (TEXTS, SPEAKERS)


def test_too_few_names_for_the_columns(src):
    put_lines(src / "voice.list", lines("{a}|{s}|EN|{t}"))
    with pytest.raises(jd.OptionError, match=r"has 4 columns.*audio,speaker,language,text"):
        convert(src, columns="audio,speaker,text")


def test_durations_are_no_text(src):
    put_lines(src / "list.txt", lines("{a}|1.{n}"))
    assert column(follow_hint(src, "--text-column none")[0], "text") == [""] * 4


@pytest.mark.parametrize(
    ("header", "form"),
    [
        (["path\ttext\tspeaker\tnote"], "{a}\t{t}\t{s}\t"),
        (["path|text|speaker"], "{a}|{t}|"),
        (["path;text;speaker;;"], "{a};{t};;;"),
        (["path|text|speaker"], "{a}|{t}||"),
        ([], "c{n}|{t}|"),
        ([], "{a}|{t}|{s}|"),
    ],
)
def test_a_separator_too_many_before_an_empty_last_cell(header, form, src):
    rows = lines(form)
    rows[1] = rows[1].replace("came ", "came" + re.search("[|;\t]", form)[0])
    put_lines(src / "metadata.csv", header + rows)
    corpus, summary = convert(src)
    assert column(corpus, "text") == TEXTS[:1] + TEXTS[2:]
    assert summary.rejected == {"wrong_cell_count": 1}


@pytest.mark.parametrize("end", ["|", ""])
@pytest.mark.parametrize("before", [0, 300])
@pytest.mark.parametrize(
    ("raw", "spoken"), [("I have 2 cats.", "I have two cats."), ("1984", "nineteen eighty-four")]
)
def test_a_third_cell_that_only_some_lines_fill(raw, spoken, before, end, src):
    rows = [f"gone{n}|Not here.{end}" for n in range(before)]
    rows += [*lines("c{n}|{t}" + end)[:3], f"c3|{raw}|{spoken}"]
    put_lines(src / "metadata.csv", rows)
    assert column(convert(src)[0], "text") == [*TEXTS[:3], spoken]


def test_a_cut_text_is_no_optional_third_cell(src):
    rows = ["c0|One.", "c1|Rain came|early.", "c2|I have 2.|I have two.", "c3|Four."]
    put_lines(src / "metadata.csv", rows)
    corpus, summary = convert(src)
    assert column(corpus, "text") == ["One.", "I have two.", "Four."]
    assert summary.rejected == {"wrong_cell_count": 1}


@pytest.mark.parametrize(
    "name", ["train.txt.cleaned", "transcripts", "voice.lst", "a.dat", "x.lab"]
)
@pytest.mark.parametrize("form", ["{a}|{t}", "c{n}\t{t}", '{{"audio": "{a}", "text": "{t}"}}'])
def test_a_manifest_of_any_name_is_read(name, form, src):
    put_lines(src / name, lines(form))
    assert column(convert(src)[0], "text") == TEXTS


def test_a_second_copy_of_a_manifest_is_named(src):
    put_lines(src / "train.txt", lines("{a}|{t}"))
    put_lines(src / "train.txt.cleaned", lines("{a}|ðə kˈɛɾəl"))
    corpus, summary = convert(src)
    assert (column(corpus, "text"), summary.others) == (TEXTS, ("train.txt.cleaned",))
    assert "train.txt.cleaned" in str(summary)


@pytest.mark.parametrize(
    ("name", "header", "form", "flag"),
    [
        (
            "data.tsv",
            ["audio_name\ttext\tspeaker_id"],
            "{a}\t{t}\t{s}",
            "--audio-column audio_name",
        ),
        ("data.tsv", ["clip\ttext\tspeaker"], "c{n}\t{t}\t{s}", "--audio-column clip"),
        ("x.dat", ["file|mood|Spoken Words"], "{a}|ok|{t}", "--text-column spoken_words"),
        (
            "x.json",
            [],
            '{{"clip": "{a}", "words": "{t}"}}',
            "--audio-column clip --text-column words",
        ),
        ("x.txt", [], "{a}={t}", "--separator ="),
        ("lists/all/x.dat", [], "{a}|{t}", "x.dat as SRC"),
        ("a/b/c/d/e/x.tsv", ["clip\ttext\tspeaker"], "../../../../../{a}\t{t}\t{s}", "as SRC"),
    ],
)
def test_the_advice_for_a_manifest_that_is_not_understood_works(name, header, form, flag, src):
    put_lines(src / name, header + lines(form))
    if flag == "--separator =":
        with pytest.raises(jd.InputError, match=flag):
            convert(src)
        corpus, _ = convert(src, separator="=")
    else:
        corpus, _ = follow_hint(src, flag)
    assert column(corpus, "text") == TEXTS


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(lines("{a} {t}")),
        "\n".join(lines("c{n} {t}")),
        "\n".join(lines('( c{n} "{t}" )')),
        "\n".join(lines('<clip id="c{n}.wav">{t}</clip>')),
        json.dumps({f"c{n}.wav": text for n, text in enumerate(TEXTS)}),
        json.dumps({f"c{n}": text for n, text in enumerate(TEXTS)}, indent=1),
    ],
)
def test_transcripts_in_a_form_that_no_reader_knows_stop_the_conversion(content, src):
    put(src / "prompts.data", content)
    with pytest.raises(jd.InputError, match=r"prompts\.data.*one clip a line.*--format audio"):
        convert(src)
    assert convert(src, format="audio")[1].others == ("prompts.data",)


@pytest.mark.parametrize(
    ("content", "cause"), [("", "is empty"), ("version https://git-lfs.github.com", "git lfs pull")]
)
def test_a_manifest_that_did_not_arrive_stops_the_conversion(content, cause, src):
    put(src / "metadata.csv", content)
    with pytest.raises(jd.InputError, match=cause):
        convert(src)


def test_files_that_only_mention_clips_do_not_stop_it(src):
    put_lines(src / "order.txt", lines("{a}"))
    put_lines(src / "lengths.dat", lines("{a}\t{ms}"))
    put_lines(src / "ffmpeg.log", lines("wrote {a} in time"))
    assert convert(src)[1].format == "audio"


@pytest.mark.parametrize(
    ("spellings", "code"),
    [
        (["EN", " en", "English", "eng"], "en"),
        (["JP", "ja", "日本語", "JPN"], "ja"),
        (["pt_br", "PT-BR", "pt-BR", "por-br"], "pt-BR"),
        (["Klingon", "klingon", "KLINGON", "Klingon "], "klingon"),
    ],
)
def test_a_language_has_one_spelling(spellings, code, src, dst):
    rows = (f"{line}|{name}" for line, name in zip(lines("{a}|{t}"), spellings, strict=True))
    put_lines(src / "clips.csv", ["audio|text|language", *rows])
    corpus, summary = convert(src, language=spellings[0])
    assert (corpus.languages, summary.notes) == ((code,), {})
    utterances = [
        Utterance(str(n), text="A", language=name) for n, name in enumerate([*spellings, ""])
    ]
    assert write(utterances, dst, language=spellings[0])[0].languages == (code,)
