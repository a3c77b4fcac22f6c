"""Columns of times give segments or a question, and times are never stored as spoken text."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxtts_data as jd

from .corpora import RATE, advised, column, convert, encoded, noise, pcm, put, put_lines
from .layouts import put_csv, put_jsonl, put_tar

SPANS = [(0.5, 1.0), (1.25, 2.0)]
TEXTS = ["Good morning.", "Come in."]


@pytest.fixture(autouse=True)
def recordings(src):
    for name in "ab":
        put(src / f"{name}.wav", noise(0, 2 * RATE))


def assert_cut(corpus):
    assert [pcm(record)[0] for record in corpus] == list(noise(0, 2 * RATE)[[8000, 20000]])
    assert (column(corpus, "duration"), column(corpus, "text")) == ([0.5, 0.75], TEXTS)


def follow(src, **options):
    with pytest.raises(jd.InputError) as refusal:
        convert(src, **options)
    return convert(src, **options, **advised(refusal.value))[0], refusal.value


@pytest.mark.parametrize(
    ("start", "end", "rate"),
    [
        ("start_ms", "end_ms", 1000),
        ("startMs", "stopMs", 1000),
        ("start_sec", "end_s", 1),
        ("Start (s)", "End (s)", 1),
        ("Begin Time - msec", "End Time - msec", 1000),
        ("begin", "end", 1),
        ("start", "stop", 1),
        ("from", "to", 1),
        ("t0", "t1", 1),
        ("t_min", "t_max", 1),
        ("onset", "offset", 1),
        ("Time In", "Time Out", 1000),
        ("Begin Time - ss.msec", "End Time - ss.msec", 1),
        ("inicio", "fin", 1),
        ("t1", "t2", 1),
        ("begin", "finish", 1000),
        ("start", "end", 1000),
        ("segmentStart", "segmentEnd", 1),
        ("offset_ms", "duration_ms", 1000),
        ("offset", "length", 1),
        ("start_sample", "end_sample", RATE),
        ("offset_samples", "num_samples", RATE),
    ],
)
def test_times_under_other_names_are_asked_about(start, end, rate, src):
    is_length = end in ("duration_ms", "length", "num_samples")
    rows = [
        (f"{name}.wav", a * rate, (b - a * is_length) * rate, text)
        for name, (a, b), text in zip("ab", SPANS, TEXTS, strict=True)
    ]
    put_csv(src / "t.csv", [("audio", start, end, "text"), *rows])
    assert_cut(follow(src)[0])


def put_rows(src, kind, cells):
    """One row for each of the two recordings, with these further cells."""
    audio = "audio_filepath" if kind == "nemo" else "audio"
    rows = [{audio: f"{n}.wav", "text": t, **c} for n, t, c in zip("ab", TEXTS, cells, strict=True)]
    clip = (src / "a.wav").read_bytes()
    if kind == "tar":
        pairs = (((r["audio"], clip), (f"{r['audio'][0]}.json", json.dumps(r))) for r in rows)
        return put_tar(src / "t.tar", [member for pair in pairs for member in pair])
    if kind == "embedded":
        rows = [row | {"audio": {"bytes": clip, "path": row["audio"]}} for row in rows]
    if kind in ("parquet", "embedded"):
        pq.write_table(pa.Table.from_pylist(rows), src / "t.parquet")
        return src / "t.parquet"
    return put_jsonl(src / "t.jsonl", rows)


KINDS = ["json", "nemo", "parquet", "embedded", "tar"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_asks_and_clips_may_be_cut_already(kind, src):
    src = put_rows(src, kind, [{"start_ms": 1000 * a, "end_ms": 1000 * b} for a, b in SPANS])
    corpus, refusal = follow(src)
    assert_cut(corpus)
    whole = convert(src, **advised(refusal, instead=True))[0]
    assert (column(whole, "duration"), whole[1]["start_ms"]) == ([2, 2], 1250)


@pytest.mark.parametrize("header", [["id,audio,Anfang,Schluss,text"], []])
def test_times_of_any_name_or_of_none(header, src):
    rows = [f"a.wav,{a},{b},{text}" for (a, b), text in zip(SPANS, TEXTS, strict=True)]
    ids = ["a_00000500,", "a_00001250,"] if header else ["", ""]
    put_lines(src / "t.csv", [*header, *map(str.__add__, ids, rows)])
    assert_cut(follow(src)[0])


@pytest.mark.parametrize("kind", KINDS)
def test_clips_as_long_as_their_times_need_no_flag(kind, src):
    spans = [{"begin_time": start, "end_sec": start + 2} for start in (0, 0.5)]
    corpus, _ = convert(put_rows(src, kind, spans))
    assert (column(corpus, "duration"), column(corpus, "begin_time")) == ([2, 2], [0, 0.5])


@pytest.mark.parametrize("kind", ["embedded", "tar"])
def test_embedded_audio_is_not_always_cut_already(kind, src):
    assert_cut(follow(put_rows(src, kind, [{"start": a, "end": b} for a, b in SPANS]))[0])


def test_times_added_to_common_voice(src):
    rows = []
    for name, (a, b), text in zip("ab", SPANS, TEXTS, strict=True):
        put(src / f"cv/clips/{name}.wav", noise(0, 2 * RATE))
        rows.append(f"ann\t{name}.wav\t{text}\t{a}\t{b}")
    put_lines(src / "cv/train.tsv", ["client_id\tpath\tsentence\tstart_s\tend_s", *rows])
    assert_cut(follow(src / "cv")[0])


def test_times_that_start_late_in_a_manifest(src):
    whole = [{"audio": "a.wav", "text": "Hi", "start_ms": 0, "end_ms": 2000}] * 100
    put_jsonl(src / "t.jsonl", [*whole, {**whole[0], "audio": "b.wav", "start_ms": 500}])
    with pytest.raises(jd.InputError, match=r"line 101.*--start-column start_ms"):
        convert(src)


@pytest.mark.parametrize(
    "form", [list, lambda s: f"{s[0]}-{s[1]}", lambda s: dict(zip("ab", s, strict=True))]
)
def test_a_span_in_one_cell_is_not_passed_over(form, src):
    with pytest.raises(jd.InputError, match=r"'timestamp'.*two columns"):
        convert(put_rows(src, "json", [{"timestamp": form(span)} for span in SPANS]))


def test_a_unit_that_is_not_known_is_asked_for(src):
    put_lines(src / "t.csv", ["audio,text,start_frame,end_frame", "a.wav,Hi,50,100"])
    names = {"start_column": "start_frame", "end_column": "end_frame"}
    with pytest.raises(jd.InputError, match="--time-rate N"):
        convert(src, **names)
    assert column(convert(src, **names, time_rate=100)[0], "duration") == [0.5]
    with pytest.raises(jd.OptionError, match="above 0"):
        convert(src, **names, time_rate=0)


@pytest.mark.parametrize(
    "cells",
    [
        {"start_date": "2024-01-02", "from": "Ann", "gender": 1, "duration_ms": 2000, "trend": 3},
        {"start_token": 101, "end_token": 102, "end_punctuation": "."},
        {"timestamp": 1_700_000_000, "time": "10:30", "dc_offset": 0.001},
        {"start_silence": 0.25, "end_silence": 0.5, "stop_words": 1},
        {"up_votes": 0, "down_votes": 1},
    ],
)
def test_columns_that_are_only_like_times(cells, src):
    assert column(convert(put_rows(src, "json", [cells] * 2))[0], "duration") == [2, 2]


@pytest.mark.parametrize(("name", "value"), [("level", -23.5), ("leading_silence", 0.1)])
def test_a_level_or_a_silence_is_no_start(name, value, src):
    cells = [{name: value + n, "trailing_silence": 0.5 + n} for n in range(2)]
    assert column(convert(put_rows(src, "json", cells))[0], "duration") == [2, 2]


def test_times_as_people_write_them(src):
    good = ["0,25", "0:00.5", "00:00:00,750", "+1", "１.２５", "15e-1"]
    odd = ["1,000", "soon", "0:-1", "0:75", "0.5:01", "0:00:01:12", "0_1", "0:00:500", "1e999"]
    negative = ["-0:00.3", "\u22120:00:00.3", "-0.3"]
    rows = (("a.wav", "x", start) for start in good + odd + negative)
    put_csv(src / "t.csv", [("path", "text", "start"), *rows], delimiter=";")
    corpus, summary = convert(src)
    assert column(corpus, "duration") == [1.75, 1.5, 1.25, 1, 0.75, 0.5]
    assert summary.rejected == {"bad_number": len(odd), "segment_out_of_range": len(negative)}


TIMED = {
    "SRT": "1\n00:00:00,500 --> 00:00:02,000\nGood morning.",
    "WebVTT": "WEBVTT\n\n00:00.500 --> 00:02.000\nGood morning.",
    "SBV": "0:00:00.500,0:00:02.000\nGood morning.",
    "ASS": "Dialogue: 0,0:00:00.50,0:00:02.00,Default,,0,0,0,,Good morning.",
    "Audacity": "1.500000\t2.000000\tGood morning.",
    "Audacity in German": "1,5\t2\tGood morning.",
    "labels with spaces": "0.5 2.0 Good morning.",
    "LRC": "[ti:Song]\n[00:12.50]Good morning.",
    "Whisper": "[00:00.000 --> 00:02.000]  Good morning.",
    "faster-whisper": "[0.00s -> 2.00s] Good morning.",
    "Whisper's tokens": "<|0.00|> Good morning.<|2.00|>",
    "Whisper's table": "start\tend\ttext\n0\t2000\tGood morning.",
    "YouTube": "0:12\nGood morning.\n0:14\nCome in.",
    "Otter": "Speaker 1  0:00\nGood morning.",
    "Rev": "Ann (01:05):\nGood morning.\nBob (01:09):\nCome in.",
    "stamps": "[00:01:05] Good morning.",
    "TIMIT": "0 46797 She had your dark suit.",
    "HTK": "0 100 sil\n100 250 ah",
    "CTM": "a 1 0.50 0.30 good\na 1 0.80 0.40 morning",
    "STM": "a 1 ann 0.50 2.00 good morning",
    "ELAN": "default\t\t0.5\t2.0\t1.5\tGood morning.",
    "f4": "Good morning. #00:00:02-1#",
    "Premiere": "00;00;00;12 - 00;00;02;00\nGood morning.",
    "one cue": "0:00\nGood morning.",
    "JSON": '{"start": 0.5, "end": 2, "text": "Good morning."}',
}
SPOKEN = [
    "1:30",
    "00:00 is midnight",
    "10:30 is too late.",
    "We met at 10:30\nand left at 11:45",
    "9:00 - 10:30 is breakfast.",
    "1.50, 2.50 or 3.50 dollars?",
    "1984 2001 were both films.",
    "See John (3:16) and [1].",
    "He ran 1:59:40.2, a record.",
    "From 5 -> 6.",
]


@pytest.mark.parametrize("kind", ["sidecar", "tar", "cell"])
def test_timed_text_is_no_transcript(kind, tmp_path):
    folder, texts = tmp_path / "clips", [*TIMED.values(), *SPOKEN]
    pairs = [((f"{n:02}.wav", encoded(noise(0))), (f"{n:02}.txt", t)) for n, t in enumerate(texts)]
    if kind == "tar":
        put_tar(folder / "a.tar", [member for pair in pairs for member in pair])
    for clip, sidecar in pairs if kind != "tar" else ():
        for name, content in (clip, sidecar) if kind == "sidecar" else (clip,):
            put(folder / name, content)
    if kind == "cell":
        put_jsonl(folder / "t.jsonl", ({"audio": a, "text": t} for (a, _), (_, t) in pairs))
    corpus, summary = convert(folder)
    assert [text.split() for text in column(corpus, "text")] == [text.split() for text in SPOKEN]
    assert summary.rejected == {"not_a_transcript": len(TIMED)}
    assert len(convert(folder, as_written=True)[0]) == len(texts)


def test_subtitles_among_books(tmp_path):
    put(tmp_path / "in/film.txt", TIMED["SRT"])
    put_lines(tmp_path / "in/book.txt", ["10:30 is too late.", "So we left."])
    corpus, summary = convert(tmp_path / "in", format="text")
    assert (column(corpus, "id"), summary.rejected) == (
        ["book:1", "book:2"],
        {"not_a_transcript": 1},
    )
