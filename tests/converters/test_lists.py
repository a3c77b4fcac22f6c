"""Lists as trainers and people write them: read rightly, or refused with a hint that works."""

import json
import re

import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from .corpora import advised, column, convert, noise, put, put_lines, write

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


def follow_hint(src, flag, *, instead=False):
    """Converts as the refusal advises first, or `instead`. The refusal must include `flag`."""
    with pytest.raises(jd.Error, match=flag) as refusal:
        convert(src)
    message, options = str(refusal.value), advised(refusal.value, instead=instead)
    other_source = re.search(r"Pass (\S+) as SRC", message)
    if root := re.search(r"--audio-root (\S+),", message):
        options["audio_root"] = root[1]
    return convert(src / other_source[1] if other_source else src, **options)


@pytest.mark.parametrize(
    "form",
    [
        "{a}|{t}|{size}",
        "{a}|{words}|{t}",
        "{a}|{t}|{ms}",
        "{a}|{n}|{t}",
        "{a}|utt{n}|{t}",
        "{a}|{ms}|{t}",
        "{a}|{t}|{n}",
        "{a}|{ms}|EN|{t}",
        "{a}|c{n}|{t}",
        "{a}|mels/c{n}.pt|{t}",
        "{a}|{t}|wavs/c0.wav",
        "{a}|{t}|22050",
        "{a}|{t}|0:0{n}",
        "{a}|{t}|train",
        "{a}|neutral|{t}",
        "{a}|{t}|F",
        "{a}|2024-01-02|{t}",
        "{a}|{t}|4800",
        "{a}|{t}|2024-01-02",
        "c{n}|{t}|2",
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


def put_list(src, form, cells):
    rows = (form.format(a=f"wavs/c{n}.wav", t=TEXTS[n], x=x) for n, x in enumerate(cells))
    put_lines(src / "list.txt", rows)


@pytest.mark.parametrize(
    "names",
    [
        *([name] * 4 for name in ("My Voice", "en_female", "no_name", "it_user", "Kaz", "Tam")),
        ["fr_siwis", "de_eva"] * 2,
        ["19", "8051"] * 2,
        ["ann", "ann", "Mary Ann", "ann"],
    ],
)
def test_a_name_before_the_text_is_the_speaker(names, src):
    put_list(src, "{a}|{x}|{t}", names)
    corpus, _ = convert(src)
    assert (column(corpus, "text"), column(corpus, "speaker")) == (TEXTS, names)


@pytest.mark.parametrize(
    "names",
    [
        ["AM", "JP"] * 2,
        ["M", "F"] * 2,
        ["1", "2", "3", "4"],
        ["19", "8051", "56", "930"],
        list("pqrs"),
    ],
)
def test_the_hint_offers_speakers_where_it_doubts_them(names, src):
    put_list(src, "{a}|{x}|{t}", names)
    assert column(follow_hint(src, "the speakers", instead=True)[0], "speaker") == names


@pytest.mark.parametrize("notes", [["amused", "sleepy"] * 2, ["noisy", "", "", ""]])
def test_a_note_after_the_text_is_no_speaker(notes, src):
    put_list(src, "{a}|{t}|{x}", notes)
    corpus, _ = follow_hint(src, "audio,text,speaker", instead=all(notes))
    assert (column(corpus, "text"), corpus.speakers) == (TEXTS, ("",))
    assert corpus[0]["column_3"] == notes[0]


@pytest.mark.parametrize(
    ("form", "first"), [("c{n}|{s}|Take {n}.", 1), ("{s}_{n}|{s}|Take {n}.", 19)]
)
def test_many_numbered_speakers_as_piper_lists_them(form, first, tmp_path):
    speakers = [str(first + n % 12) for n in range(24)]
    rows = [form.format(n=n, s=speaker) for n, speaker in enumerate(speakers)]
    for n, row in enumerate(rows):
        put(tmp_path / f"piper/wav/{row.partition('|')[0]}.wav", noise(n))
    put_lines(tmp_path / "piper/metadata.csv", rows)
    assert column(convert(tmp_path / "piper")[0], "speaker") == speakers


def test_speakers_after_the_text_count_from_0_or_have_their_folders(src):
    put_list(src, "{a}|{t}|{x}", "0110")
    assert column(convert(src)[0], "speaker") == list("0110")
    for n, name in enumerate(SPEAKERS):
        put(src / f"by_{name}/wavs/c{n}.wav", noise(n))
    put_lines(src / "list.txt", lines("by_{s}/{a}|{t}|{s}"))
    assert column(convert(src)[0], "speaker") == SPEAKERS


@pytest.mark.parametrize(
    ("cells", "speakers"), [(["4800", "4807", "512", "96"], [""] * 4), (SPEAKERS, SPEAKERS)]
)
@pytest.mark.parametrize("form", ["{a}|{x}", "{a}\t{x}"])
def test_numbers_or_a_few_names_do_not_hide_the_transcripts(form, cells, speakers, src):
    put_list(src, form, cells)
    for n, text in enumerate(TEXTS):
        put(src / f"wavs/c{n}.txt", text)
    corpus, summary = follow_hint(src, "--text-column none")
    assert (column(corpus, "text"), column(corpus, "speaker")) == (TEXTS, speakers)
    assert summary.warnings == ()
    corpus, summary = follow_hint(src, "what is spoken", instead=True)
    assert column(corpus, "text") == cells
    assert "Not read: 4 transcripts" in str(summary)


def test_sentences_that_repeat_are_text(src):
    texts = ["turn it on", "turn it off"] * 2
    put_list(src, "{a}|{x}", texts)
    assert column(convert(src)[0], "text") == texts


@pytest.mark.parametrize("halves", ["She sold|the old boat.", "水已经，|烧开了。"])
@pytest.mark.parametrize("form", ["{a}|ann|{t}", "{a}|7|{t}", "{a}|{t}|0", "c{n}|{t}|{t}"])
def test_a_bar_in_a_text_whose_line_has_the_usual_number_of_cells(form, halves, src):
    rows = lines(form)
    rows[1] = f"{rows[1].partition('|')[0]}|{halves}"
    put_lines(src / "metadata.csv", rows)
    corpus, summary = convert(src)
    assert column(corpus, "text") == TEXTS[:1] + TEXTS[2:]
    assert summary.rejected == {"wrong_cell_count": 1}
    assert len(convert(src, **advised(summary.first_rejection))[0]) == 4


@pytest.mark.parametrize(
    "pair", ["1984|nineteen eighty-four", "Mr. A|Mister A", "5 km|five kilometres"]
)
def test_a_text_that_normalising_changes_wholly_is_not_cut(pair, src):
    put_lines(src / "metadata.csv", [*lines("c{n}|{t}|{t}")[:3], f"c3|{pair}"])
    assert column(convert(src)[0], "text") == [*TEXTS[:3], pair.split("|")[1]]


def test_half_a_text_does_not_pass_for_a_missing_speaker(src):
    rows = lines("{a}|{t}|{s}")
    rows[1] = "wavs/c1.wav|Rain came|early|"
    put_lines(src / "metadata.csv", ["path|text|speaker", *rows])
    assert convert(src)[1].rejected == {"wrong_cell_count": 1}


def test_the_hint_for_the_tables_of_fleurs(src):
    for split, first in (("dev", 0), ("train", 9)):
        rows = []
        for n, text in enumerate(TEXTS * 2):
            put(src / f"audio/{split}/{n}.wav", noise(first + n))
            cells = (n % 4, f"{n}.wav", text, text.lower()[:-1], "t h e | k |", 800 + n, "MALE")
            rows.append("\t".join(map(str, cells)))
        put_lines(src / f"{split}.tsv", rows)
    corpus, _ = follow_hint(src, "--columns")
    assert column(corpus, "raw_text") == TEXTS * 4
    assert (column(corpus, "id")[::8], corpus.speakers) == (["dev/0", "train/0"], ("",))


def test_single_words_beside_their_phones_are_no_speakers(src):
    put_lines(src / "list.txt", ["c0.wav|Rain|ɹˈeɪn.", "c1.wav|Noon|nˈuːn.", "c2.wav|Rain|ɹˈeɪn."])
    with pytest.raises(jd.InputError, match="--columns"):
        convert(src)


@pytest.mark.parametrize("mark", ",;")
@pytest.mark.parametrize("words", ["Oh, no", "Oh,no", "It cost 1,5", "Yes., No."])
def test_a_comma_in_a_text_before_an_empty_last_cell(words, mark, src):
    rows = ["path,text,speaker", "wavs/c0.wav,Hi,", *(f"wavs/c{n}.wav,{words}," for n in (1, 2, 3))]
    put_lines(src / "clips.csv", (row.replace(",", mark) for row in rows))
    corpus, summary = convert(src)
    assert (column(corpus, "text"), summary.rejected) == (["Hi"], {"wrong_cell_count": 3})


@pytest.mark.parametrize("form", ['{a},"Oh, no",{s},', '{a}, "Oh, no" , {s}, '])
def test_the_hint_for_a_comma_after_every_row_but_the_header(form, src):
    put_lines(src / "clips.csv", ["path,text,speaker", *lines(form)])
    with pytest.raises(jd.InputError, match=r"--columns path,text,speaker,\.") as refusal:
        convert(src)
    corpus, _ = convert(src, **advised(refusal.value))
    assert (column(corpus, "text"), column(corpus, "speaker")) == (["Oh, no"] * 4, SPEAKERS)


@pytest.mark.parametrize("form", ["wavs/c0.wav|{t}|{x}", "wavs/c0.wav|{x}|{t}"])
def test_lengths_that_repeat_in_a_long_list_are_no_speakers(form, src):
    rows = (form.format(t=f"{n} " + "word, " * (n % 9), x=50 + n % 12) for n in range(90))
    put_lines(src / "list.txt", rows)
    with pytest.raises(jd.InputError, match=r"as in --columns audio,(text,column_3|column_2,text)"):
        convert(src)


def test_speakers_that_repeat_only_late_in_a_list(src):
    put_lines(src / "list.txt", (f"wavs/c{n}.wav|{n * 7 % 300}|Hi, {n}." for n in range(900)))
    assert column(convert(src)[0], "speaker") == ["0", "7", "14", "21"]


@pytest.mark.parametrize(
    "form",
    [
        "{a}|{s}|JP|{t}",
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
        "{a}|{t}|{s}",
        "{a}|{t}|{s}|Japanese",
        "{a}|ja|{s}|{t}",
        "{t}|{s}|{n}|c{n}",
        "{a}|{t}|{s}|happy|1.{n}",
        "{a}|pitch/c{n}.pt|{t}|{s}",
        "c{n}|{s}|{{DH AH0 K EH1 {n}}}|{t}",
        "{a}|{s}|EN|{t}|ðə kˈɛɾəl ɪz ˈɑːn {n}.",
        "{a}|{s}||{size}|{t}",
    ],
)
def test_the_hint_for_a_wide_list_fits_it(form, src):
    put_lines(src / "metadata.txt", lines(form))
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
        ([], "{a}|{t}|0|"),
        ([], "c{n}|{t}|{t}|"),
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
    "name", ["train.txt.cleaned", "recording.log", "transcripts", "voice.lst", "a.dat", "x.lab"]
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
        ("x.txt", [], "c{n}: {t}", "--separator :"),
        ("lists/all/x.dat", [], "{a}|{t}", "x.dat as SRC"),
        ("a/b/c/d/e/x.tsv", ["clip\ttext\tspeaker"], "../../../../../{a}\t{t}\t{s}", "as SRC"),
    ],
)
def test_the_advice_for_a_manifest_that_is_not_understood_works(name, header, form, flag, src):
    put_lines(src / name, header + lines(form))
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


# The real lists have quotes that never close, and quotes round a whole text.
QUIRKS = ['"It never closes,', 'and here it does."', '"Wrapped, all of it."', "NA", "Why? Who?"]


@pytest.mark.parametrize(
    ("name", "path", "form", "speaker"),
    [
        ("metadata.csv", "wavs/LJ-{n}.wav", "LJ-{n}|{raw}|{t}", ""),
        ("metadata.csv", "wav/{n}.wav", "{n}|{t}", ""),
        ("metadata.csv", "wav/{n}.wav", "{n}|Voice {s}|{t}", "Voice {s}"),
        ("ljs_train_filelist.txt", "DUMMY/LJ-{n}.wav", "{a}|{t}", ""),
        ("train.txt", "{id}/7/{id}_7_{n}.wav", "{a}|{t}|{id}", "{id}"),
        ("vctk_train_filelist.txt", "DUMMY2/p{id}/p{id}_{n}.wav", "{a}|{s}|{t}", "{s}"),
        ("train_list.txt", "wavs/{n}.wav", "{n}.wav|{t}|{s}", "{s}"),
        ("slicer_opt.list", "out/a.wav_{n}.wav", "{a}|slicer_opt|ZH|{t}", "slicer_opt"),
        ("esd.list", "wavs/{n}.wav", "./{a}|派蒙{s}|JP|{t}|_ a _|0 3 0|1 1 1", "派蒙{s}"),
    ],
    ids=[
        "LJSpeech",
        "Piper",
        "Pipers",
        "Tacotron",
        "Mellotron",
        "VITS",
        "StyleTTS2",
        "GPT-SoVITS",
        "Bert-VITS2",
    ],
)
def test_the_lists_of_trainers_need_no_flag(name, path, form, speaker, tmp_path, src):
    folder, rows, expected = tmp_path / "set", [], []
    for n in range(200):
        words = QUIRKS[n % 20] if n % 20 < 5 else f"{TEXTS[n % 4]} Line {chr(97 + n % 26)} of two."
        cells = {"n": n, "s": n * 7 % 30, "id": 100 + n * 7 % 30 * 13, "t": words}
        (clip := folder / path.format(**cells)).parent.mkdir(parents=True, exist_ok=True)
        clip.hardlink_to(src / "wavs/c0.wav")
        rows.append(form.format(a=path.format(**cells), raw=words.replace("two", "2"), **cells))
        expected.append((words, speaker.format(**cells)))
    put_lines(folder / name, rows)
    assert [(record["text"], record["speaker"]) for record in convert(folder)[0]] == expected


def test_a_short_list_is_judged_with_the_training_list(src):
    put_lines(src / "train.txt", lines("{a}|ann|{t}")[:3])
    put_lines(src / "val.txt", lines("{a}|bob|{t}")[3:])
    assert column(convert(src)[0], "speaker") == ["ann", "ann", "ann", "bob"]


@pytest.mark.parametrize("rows", [["c0|1984|Nineteen eighty-four."], ["c0|7|Seven.", "c1|9|Nine."]])
def test_a_number_that_is_spelled_out_is_no_speaker(rows, src):
    put_lines(src / "metadata.csv", rows)
    corpus, _ = follow_hint(src, "--columns")
    assert (corpus[0]["text"], corpus.speakers) == (rows[0].split("|")[2], ("",))


def test_names_that_leave_out_a_column_of_the_header(src):
    put_lines(src / "clips.csv", ["path|text|who", *lines("{a}|{t}|{s}")])
    with pytest.raises(jd.OptionError, match="--columns path,text,who"):
        convert(src, columns="audio,text")


@pytest.mark.parametrize(
    "rows",
    [
        ["wavs/c0.wav|ann|north|Hello there."],
        ["wavs/c0.wav,Well, hello there", "wavs/c1.wav,Oh, I see", "wavs/c2.wav,Yes"],
        ["wavs/c0.wav|Hello there, you.|1.25"],
        ["wavs/c0.wav|1.25|Hello there, you."],
        ["wavs/c0.wav,Well, hello there.", "wavs/c1.wav,Oh, I see."],
        ["wavs/c0.wav|en|Hello there.", "wavs/c1.wav|en|Good day."],
        ["wavs/c0.wav|你好世界|ni3 hao3 shi4 jie4", "wavs/c1.wav|今天很好|jin1 tian1 hen3 hao3"],
        ["wavs/c0.wav|42|forty-two", "wavs/c1.wav|7|seven"],
    ],
)
def test_columns_that_could_be_read_in_two_ways(rows, src):
    put_lines(src / "list.txt", rows)
    with pytest.raises(jd.InputError, match="--columns"):
        convert(src)


@pytest.mark.parametrize(
    ("rows", "speakers"),
    [
        (["c0.wav,p225,Hello there.", "c1.wav,p225,Good day."], ["p225", "p225"]),
        (["c0.wav|小明|你好世界", "c1.wav|小明|今天很好"], ["小明", "小明"]),
        (["c0.wav|yes|0", "c1.wav|stop|0"], ["0", "0"]),
    ],
)
def test_a_column_that_is_plainly_the_speakers(rows, speakers, src):
    put_lines(src / "list.txt", rows)
    assert column(convert(src)[0], "speaker") == speakers


def test_words_of_a_sentence_are_no_header(src):
    put_lines(src / "list.txt", ["wavs/c0.wav|Hello", "wavs/c1.wav|Ready, start, end."])
    assert column(convert(src)[0], "text") == ["Hello", "Ready, start, end."]


def test_a_row_above_the_header_is_no_title(src):
    put_lines(src / "list.txt", ["Take 2", "wavs/c0.wav|A", "path|text", "wavs/c1.wav|B"])
    corpus, summary = convert(src)
    assert [(e["reason"], e["where"]) for e in corpus.rejected()] == [
        ("bad_row", "list.txt, line 2")
    ]
    assert (len(corpus), summary.notes["title_line"]) == (1, 1)


def test_a_comma_that_ends_a_text_is_not_dropped_as_padding(src):
    put_lines(src / "clips.csv", ["path,text", "c0.wav,One", "c1.wav,Two,", "c2.wav,Three"])
    assert convert(src)[1].rejected == {"wrong_cell_count": 1}


@pytest.mark.parametrize("quoted", [{1}, {0, 1, 2, 3}])
def test_a_list_that_a_spreadsheet_saved_as_one_column(src, quoted):
    texts = [*TEXTS[:1], 'She said "no", twice.', *TEXTS[2:]]
    rows = [f"wavs/c{n}.wav|{text}" for n, text in enumerate(texts)]
    rows = ['"' + r.replace('"', '""') + '"' if n in quoted else r for n, r in enumerate(rows)]
    put_lines(src / "metadata.csv", rows)
    assert column(convert(src)[0], "text") == texts


def test_a_stated_separator_that_is_not_usual_is_advised(src):
    put_lines(src / "metadata.csv", ["sep=~", *lines("{a}~{t}")])
    assert column(follow_hint(src, "--separator")[0], "text") == TEXTS
