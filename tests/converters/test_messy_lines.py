"""Quotes, columns and encodings that could be misread."""

import itertools
import re

import pytest

import jaxtts_data as jd

from . import layouts
from .corpora import (
    CLIPS,
    column,
    convert,
    noise,
    put,
    put_lines,
)


def test_a_stray_quote_swallows_no_rows_but_a_cell_may_span_lines(src):
    layouts.table(src, CLIPS)
    rows = ['c0.wav,"Open', "c1.wav,Middle", 'c2.wav,Close"', 'c3.wav,"Two,', 'lines"']
    put_lines(src / "clips.csv", ["path,text", *(re.sub("^c", "wavs/c", row) for row in rows)])
    assert column(convert(src)[0], "text") == ['"Open', "Middle", 'Close"', "Two,\nlines"]


def test_spoken_quotes_beside_a_cell_that_csv_quoted(src):
    layouts.table(src, CLIPS)
    texts = ['"Yes" she said', '"He said "no" twice"', 'A 5" disk\rdrive', "long " * 30_000 + "one"]
    put_lines(src / "clips.csv", ["path,text", *(f'"c{n}.wav" ,{t}' for n, t in enumerate(texts))])
    assert column(convert(src, quoting="csv")[0], "text") == texts


def test_quotes_that_could_be_read_in_two_ways(src):
    layouts.filelist(src, CLIPS)
    put_lines(src / "list.txt", ['wavs/c0.wav|"A ""b"" c"', 'wavs/c1.wav|D "e"'])
    with pytest.raises(jd.InputError, match=r"line 1 is quoted as CSV, but line 2.*--quoting"):
        convert(src)
    assert column(convert(src, quoting="csv")[0], "text") == ['A "b" c', 'D "e"']
    assert column(convert(src, quoting="none")[0], "text") == ['"A ""b"" c"', 'D "e"']


@pytest.mark.parametrize(
    "lines",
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
def test_columns_that_could_be_read_in_two_ways(lines, src):
    layouts.filelist(src, CLIPS)
    put_lines(src / "list.txt", lines)
    with pytest.raises(jd.InputError, match="--columns"):
        convert(src)


@pytest.mark.parametrize(
    ("lines", "speakers"),
    [
        (["c0.wav|ann|Hello there.", "c1.wav|bob|Good day."], ["ann", "bob"]),
        (["c0.wav,p225,Hello there.", "c1.wav,p226,Good day."], ["p225", "p226"]),
        (["c0.wav|小明|你好世界", "c1.wav|小明|今天很好"], ["小明", "小明"]),
        (["c0.wav|yes|0", "c1.wav|stop|0"], ["0", "0"]),
    ],
)
def test_a_column_that_is_plainly_the_speakers(lines, speakers, src):
    layouts.filelist(src, CLIPS)
    put_lines(src / "list.txt", lines)
    assert column(convert(src)[0], "speaker") == speakers


def test_words_of_a_sentence_are_no_header(src):
    layouts.filelist(src, CLIPS)
    put_lines(src / "list.txt", ["wavs/c0.wav|Hello", "wavs/c1.wav|Ready, start, end."])
    assert column(convert(src)[0], "text") == ["Hello", "Ready, start, end."]


def test_a_row_above_the_header_is_no_title(src):
    layouts.filelist(src, CLIPS)
    put_lines(src / "list.txt", ["Take 2", "wavs/c0.wav|A", "path|text", "wavs/c1.wav|B"])
    corpus, summary = convert(src)
    assert [(e["reason"], e["where"]) for e in corpus.rejected()] == [
        ("bad_row", "list.txt, line 2")
    ]
    assert (len(corpus), summary.notes["title_line"]) == (1, 1)


@pytest.mark.parametrize(
    ("folder", "lines"),
    [
        ("wavs", ["filename,text", "a.wav,Hello"]),
        ("wavs", ["filename,\ttext", "a.wav,\tHello"]),
        ("wavs", ["audio_file|text", "a|Hello"]),
        ("Audio", ["a.wav|Hello"]),
        ("clips", ["a|Hello"]),
    ],
)
def test_bare_file_names_are_found_in_the_folder_of_audio(folder, lines, src):
    put(src / folder / "a.wav", noise(0))
    put_lines(src / "metadata.csv", lines)
    assert column(convert(src)[0], "id") == ["a"]


def test_a_named_encoding_does_not_garble_utf8(src):
    # The last two are valid UTF-8 by chance.
    texts = {"café": "cp1252", "naïve": "utf-8", "Ich weiß…": "cp1252", "Un thé\xa0»": "cp1252"}
    for number, (text, encoding) in enumerate(texts.items()):
        put(src / f"{number}.wav", noise(number))
        put(src / f"{number}.txt", text.encode(encoding))
    assert column(convert(src, encoding="cp1252")[0], "text") == list(texts)
    put(src / "list.txt", "0.wav|café\n".encode("cp1252") + "1.wav|naïve\n".encode())
    with pytest.raises(jd.InputError, match="line 2 is UTF-8, not CP1252"):
        convert(src, encoding="cp1252")


@pytest.mark.parametrize("shift", range(2))
def test_a_long_utf8_file_under_a_named_encoding(shift, src):
    text = "a" * shift + "é" * 40_000
    put(src / "a.wav", noise(0))
    put(src / "a.txt", text)
    assert column(convert(src, encoding="cp1252")[0], "text") == [text]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["一", "你好", "мир"])
def test_utf16_without_a_bom_that_does_not_start_in_ascii(name, encoding, src):
    put(src / f"{name}.wav", noise(0))
    manifest = put(src / "list.txt", f"{name}.wav|Hello there\r\n".encode(encoding))
    for source, format in itertools.product((src, manifest), (None, "filelist")):
        with pytest.raises(jd.InputError, match=rf"list\.txt.*--encoding {encoding}"):
            convert(source, format=format)
    assert column(convert(src, encoding=encoding)[0], "text") == ["Hello there"]


@pytest.mark.parametrize("name", ["{A1B2-C3}", "[intro]", "[{1}]"])
@pytest.mark.parametrize("separator", "|,\t")
def test_a_first_name_in_brackets_is_no_json(name, separator, src):
    put(src / f"{name}.wav", noise(0))
    put(src / "b.wav", noise(1))
    put_lines(src / "list.txt", [f"{name}.wav{separator}Hello", f"b.wav{separator}There"])
    assert column(convert(src)[0], "text") == ["Hello", "There"]


def test_a_first_id_such_as_number_one_is_no_comment(src):
    put(src / "wavs/#1.wav", noise(0))
    put(src / "wavs/#2.wav", noise(1))
    put_lines(src / "metadata.csv", ["# My voice", "#1|Hello", "#2|There"])
    assert column(convert(src)[0], "id") == ["#1", "#2"]
