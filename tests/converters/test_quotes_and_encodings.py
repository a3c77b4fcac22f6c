"""Quotes, encodings and first lines that could be misread."""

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


def test_utf8_under_a_named_encoding_is_rejected_and_not_garbled(src):
    # The last two are valid UTF-8 by chance.
    texts = {"naïve": "utf-8", "café": "cp1252", "Ich weiß…": "cp1252", "Un thé\xa0»": "cp1252"}
    for number, (text, encoding) in enumerate([*texts.items(), ("déjà", "utf-8-sig")]):
        put(src / f"{number}.wav", noise(number))
        put(src / f"{number}.txt", text.encode(encoding))
    corpus, summary = convert(src, encoding="cp1252")
    assert column(corpus, "text") == [*list(texts)[1:], "déjà"]
    assert summary.rejected == {"damaged_text": 1}


@pytest.mark.parametrize(
    ("words", "encoding"), [("Привет", "cp1251"), ("你好", "gbk"), ("Zażółć", "cp1250")]
)
def test_the_error_shows_which_encoding_reads_right(words, encoding, src):
    put(src / "a.wav", noise(0))
    put(src / "list.txt", ("# A comment\n" * 9000 + f"a.wav|{words}\n").encode(encoding))
    with pytest.raises(jd.InputError, match=rf"line 9001 .*--encoding {encoding} \('\S*{words}'"):
        convert(src / "list.txt", format="text")
    assert convert(src / "list.txt", format="text", encoding=encoding)[0][9000]["text"][6:] == words


def test_recordings_in_an_unknown_encoding_are_not_called_missing(src):
    layouts.lhotse(src, CLIPS)
    file = src / "x_recordings_dev-clean.jsonl"
    put(file, f"你{file.read_text()}".encode("utf-16-le"))
    with pytest.raises(jd.InputError, match=r"x_recordings.*--encoding utf-16-le"):
        convert(src)


def test_quotes_that_excel_may_have_added_between_tabs(src):
    layouts.filelist(src, CLIPS)
    put_lines(src / "list.txt", ['wavs/c0.wav\t"Yes, sir"', "wavs/c1.wav\tNo"])
    with pytest.raises(jd.InputError, match=r"line 1 has a cell in quotes.*--quoting csv"):
        convert(src)
    assert column(convert(src, quoting="csv")[0], "text") == ["Yes, sir", "No"]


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
