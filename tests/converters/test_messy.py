"""Each kind of messy input, across the readers."""

import csv
import datetime
import gzip
import json
import shutil
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxtts_data as jd

from . import layouts
from .corpora import (
    CLIPS,
    RATE,
    Clip,
    assert_holds,
    column,
    convert,
    encoded,
    noise,
    put,
    put_lines,
)
from .layouts import audio_files, put_csv, put_jsonl, text_files

TABLES = {
    layouts.ljspeech: "|",
    layouts.filelist: "|",
    layouts.coqui: "|",
    layouts.table: ",",
    layouts.audiofolder: ",",
    layouts.commonvoice: "\t",
}
WITH_HEADERS = (layouts.coqui, layouts.table, layouts.audiofolder, layouts.commonvoice)
WITH_PATHS = (
    layouts.filelist,
    layouts.coqui,
    layouts.table,
    layouts.nemo,
    layouts.kaldi,
    layouts.lhotse,
)
SAVINGS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": lambda text: text.encode("utf-16-be"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n\n"),
    "no last line end": str.rstrip,
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def check_same(src, files, changes):
    """Each change to the files' text must give the same records as the clean files."""
    clean = repr(convert(src)[0])
    texts = {file: file.read_text() for file in files}
    for name, change in changes.items():
        for file, text in texts.items():
            put(file, change(text))
        corpus, summary = convert(src)
        assert (repr(corpus), summary.rejected) == (clean, {}), name


@pytest.mark.parametrize("layout", layouts.WITH_FILES)
def test_ways_of_saving_text(layout, src):
    layout(src, CLIPS)
    metadata = ("SPEAKERS", "metainfo")
    check_same(src, [f for f in text_files(src) if not f.name.startswith(metadata)], SAVINGS)


@pytest.mark.parametrize("layout", TABLES)
def test_ways_of_saving_tables(layout, src):
    layout(src, CLIPS)
    (file,) = text_files(src)
    quoting = csv.QUOTE_MINIMAL if layout in WITH_HEADERS[:3] else csv.QUOTE_NONE
    rows = list(
        csv.reader(file.read_text().splitlines(), delimiter=TABLES[layout], quoting=quoting)
    )

    def saved(rows, **dialect):
        return lambda _: put_csv(src.parent / "scratch", rows, **dialect).read_text()

    changes = {
        "spaces": lambda _: "".join(" | ".join(row) + "\n" for row in rows),
        "tabs": lambda _: "".join("\t".join(row) + "\n" for row in rows),
        "commas": saved(rows),
        "tabs with quoting": saved(rows, delimiter="\t"),
        "semicolons": saved(rows, delimiter=";"),
        "all quoted": saved(rows, delimiter="|", quoting=csv.QUOTE_ALL),
        "title": lambda text: (
            "My voice, second try\n\n" + text if layout in WITH_HEADERS else "My voice\n" + text
        ),
        "comment": lambda text: "# made on Monday\n" + text,
        "empty rows and columns": saved([[*row, "", ""] for row in [*rows, [""] * 3]]),
    }
    if layout in WITH_HEADERS:
        changes["upper case"] = saved(
            [[name.upper().replace("_", " ") for name in rows[0]], *rows[1:]]
        )
        changes["reversed"] = saved([row[::-1] for row in rows])
        changes["joined files"] = saved([*rows[:3], rows[0], *rows[3:]])
    else:
        names = "ID|Text|Normalized Text" if layout is layouts.ljspeech else "path|speaker|text"
        changes["header"] = lambda text: f"{names}\n{text}"
    check_same(src, [file], changes)


def test_ways_of_saving_json(src):
    layouts.nemo(src, CLIPS)
    (file,) = text_files(src)
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    changes = {
        "array": lambda _: "// made on Monday\n" + json.dumps(rows),
        "indented array": lambda _: json.dumps(rows, indent=2).encode("utf-16"),
        "indented objects": lambda _: "\n".join(json.dumps(row, indent=1) for row in rows),
        "array from Markdown": lambda _: f"```json\n{json.dumps(rows, indent=2)}\n```",
        "lines from Markdown": lambda text: f"```jsonl\n{text}```\n",
        "trailing commas": lambda text: text.replace("}\n", "},\n"),
        "upper case": lambda text: text.replace('"text"', '"Text"'),
    }
    check_same(src, [file], changes)


def test_a_json_array_may_hold_all_that_python_writes(src):
    layouts.filelist(src, CLIPS)
    rows = [
        {"audio": "c0.wav", "text": "A", "snr": float("nan")},
        {"audio": "c1.wav", "text": "B", "snr": float("inf"), "speaker": 2**64},
        {"audio": "gone.wav", "text": "C"},
    ]
    corpus, summary = convert(put(src / "clips.json", json.dumps(rows, indent=1)))
    np.testing.assert_array_equal(column(corpus, "snr"), [np.nan, np.inf])
    assert column(corpus, "speaker") == ["", str(2**64)]
    assert summary.first_rejection.where == "clips.json, line 13"


@pytest.mark.parametrize("layout", WITH_PATHS)
def test_ways_of_writing_paths(layout, src):
    layout(src, CLIPS)
    slash = r"\\" if layout in (layouts.nemo, layouts.lhotse) else "\\"
    changes = {
        "backslashes": lambda text: text.replace("wavs/", f".{slash}wavs{slash}"),
        "absolute": lambda text: text.replace("wavs/", f"{src}/wavs/"),
        "other case": lambda text: text.replace("wavs/", "Wavs/").replace(".wav", ".WAV"),
    }
    check_same(src, text_files(src), changes)


@pytest.mark.parametrize("layout", layouts.WITH_FILES)
def test_extensions_in_upper_case(layout, src):
    ids = layout(src, CLIPS)
    for file in audio_files(src):
        file.rename(file.with_suffix(file.suffix.upper()))
    corpus, _ = convert(src)
    assert column(corpus, "id") == ids


@pytest.mark.parametrize(("on_disk", "written"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_composed_and_decomposed_names(on_disk, written, src):
    put(src / unicodedata.normalize(on_disk, "Zoé/Été.wav"), noise(0))
    put(src / "list.txt", unicodedata.normalize(written, "Zoé/Été.wav|Summer"))
    assert column(convert(src)[0], "id") == ["Zoé/Été"]


@pytest.mark.parametrize("layout", WITH_PATHS)
@pytest.mark.parametrize("prefix", ["/home/ann/corpus/wavs/", "C:/Users/ann/wavs/", "DUMMY1/"])
def test_paths_from_another_machine(layout, prefix, src, tmp_path):
    layout(src, CLIPS)
    clean = repr(convert(src)[0])
    for file in text_files(src):
        put(file, file.read_text().replace("wavs/", prefix))
    moved = shutil.move(src / "wavs", tmp_path / "moved")
    with pytest.raises(jd.InputError, match=f"Tried .*{prefix}c0.wav.*--audio-root"):
        convert(src)
    assert repr(convert(src, audio_root=moved)[0]) == clean


def test_ids_of_audio_far_from_its_manifest_hold_no_machine_path(src, tmp_path):
    files = [put(tmp_path / f"far/away/{name}/1.wav", noise(0)) for name in ("ann", "bob")]
    put_lines(src / "list.txt", [f"{file}|Hello" for file in files])
    assert column(convert(src)[0], "id") == ["ann/1", "bob/1"]


@pytest.mark.parametrize("layout", layouts.WITH_FILES)
def test_a_legacy_encoding_is_named_and_never_garbled(layout, src):
    layout(src, CLIPS)
    for file in text_files(src):
        put(file, file.read_text().encode("cp1252"))
    with pytest.raises(jd.InputError, match=r"line \d is not UTF-8.*--encoding"):
        convert(src)
    assert_holds(convert(src, encoding="cp1252")[0], CLIPS)


@pytest.mark.parametrize("layout", layouts.WITH_FILES)
def test_bad_rows_are_rejected_and_the_rest_converts(layout, src):
    clips = [*CLIPS, Clip(6, "26", " "), Clip(7, "26", "Last")]
    ids = layout(src, clips)
    files = audio_files(src)
    files[0].unlink()
    put(files[1], b"")
    put(files[2], encoded(clips[2].audio)[:-500])
    put(files[3], "<html>Not found</html>")
    put(files[4], encoded(np.full(2000, np.nan), subtype="FLOAT"))
    corpus, summary = convert(src)
    assert_holds(corpus, [clips[5], clips[7]])
    reasons = [
        "missing_audio",
        "empty_audio",
        "truncated_audio",
        "not_audio",
        "nan_audio",
        "blank_text",
    ]
    first = layout is layouts.audio  # There the audio is the row.
    assert [entry["reason"] for entry in corpus.rejected()] == reasons[first:]
    assert [entry["id"] for entry in corpus.rejected()][-5:] == [*ids[1:5], ids[6]]
    assert summary.rejected == dict.fromkeys(reasons[first:], 1)
    assert all(list(e) == ["id", "reason", "where", "message"] for e in corpus.rejected())


@pytest.mark.parametrize(
    "layout", [x for x in layouts.ALL if x not in (layouts.audio, layouts.vctk)]
)
def test_a_repeated_id(layout, src):
    layout(src, [*CLIPS, CLIPS[-1]])
    corpus, summary = convert(src)
    assert_holds(corpus, CLIPS)
    assert summary.rejected == {"duplicate_id": 1}


@pytest.mark.parametrize("layout", layouts.WITH_FILES)
def test_audio_without_a_transcript_is_counted(layout, src):
    layout(src, CLIPS)
    last = audio_files(src)[-1]
    shutil.copy(last, last.with_stem("stray"))
    summary = convert(src)[1]
    counts = {"audio": "missing_transcript", "commonvoice": "clip_in_no_table_read"}
    name = counts.get(layout.__name__, "audio_without_transcript")
    # Kaldi and Lhotse list their recordings, so a file that they do not list is none of theirs.
    expected = {} if layout in (layouts.kaldi, layouts.lhotse) else {name: 1}
    assert summary.notes | summary.rejected == expected


@pytest.mark.parametrize("layout", TABLES)
def test_columns_never_shift(layout, src):
    layout(src, CLIPS)
    (file,) = text_files(src)
    lines, separator = file.read_text().splitlines(), TABLES[layout]
    lines[-4] = lines[-4].replace("NA", f"N{separator}A", 1)
    lines[-3] = lines[-3].replace(separator, " ", 1)
    put_lines(file, lines)
    corpus, _ = convert(src)
    assert_holds(corpus, CLIPS[:2] + CLIPS[4:])
    places = [(entry["reason"], entry["where"].rpartition(" ")[2]) for entry in corpus.rejected()]
    assert places == [("wrong_cell_count", str(len(lines) - n)) for n in (3, 2)]


@pytest.mark.parametrize("no_start", [{}, {"offset": float("nan")}])
def test_a_first_segment_may_leave_out_its_start(no_start, src):
    for name in ("long.wav", "whole.wav"):
        put(src / name, noise(0, 2 * RATE))
    rows = [("long.wav", no_start), ("long.wav", {"offset": 0.5}), ("whole.wav", no_start)]
    common = {"text": "x", "duration": 0.5, "lang": "English"}
    put_jsonl(src / "m.json", ({"audio_filepath": path, **common, **own} for path, own in rows))
    corpus, _ = convert(src)
    assert (column(corpus, "duration"), corpus.languages) == ([0.5, 0.5, 2.0], ("en",))


def test_parquet_with_its_labels_in_a_struct_and_a_span_of_time(src):
    row = {
        "mp3": {"bytes": encoded(noise(0)), "path": "a.wav"},
        "json": {"text": "Hello", "speaker": "ann"},
        "pause": datetime.timedelta(seconds=1.5),
    }
    pq.write_table(pa.Table.from_pylist([row]), src / "train.parquet")
    record = convert(src)[0][0]
    assert (record["text"], record["speaker"], record["pause"]) == ("Hello", "ann", 1.5)


def test_genders_in_any_column_of_the_table_of_speakers(src):
    layouts.mls(src, CLIPS)
    (file,) = src.rglob("metainfo.txt")
    put_lines(file, ["PARTITION | GENDER | SPEAKER", "dev | M | 19", "dev | F | 26"])
    assert column(convert(src)[0], "gender") == list("MMMFFF")
    put_lines(file, ["dev | 19 | male"])
    assert convert(src)[1].notes == {"no_genders_in_metainfo.txt": 1}


def test_only_line_ends_end_a_line(src):
    layouts.filelist(src, CLIPS)
    put_lines(src / "list.txt", ["wavs/c0.wav|A\u2028b\x85c\x0cd"])
    assert column(convert(src)[0], "text") == ["A\u2028b\x85c\x0cd"]


@pytest.mark.parametrize("kind", ["csv", "nemo", "kaldi"])
def test_segments_at_and_past_the_end(kind, src):
    put(src / "long.flac", noise(0, 2 * RATE))
    spans = [(0.5, -1), (1, 2.02), (1.1, 9), (1.2, 1.2), (1.4, 1.3), (2.5, 2.6), (-1, 1)]
    if kind == "csv":
        put_csv(
            src / "m.csv",
            [("path", "text", "start", "end"), *(("long.flac", "x", *s) for s in spans)],
        )
    elif kind == "nemo":
        row = {"audio_filepath": "long.flac", "text": "x"}
        put_jsonl(
            src / "m.json",
            ({**row, "offset": a, "duration": -1 if b == -1 else b - a} for a, b in spans),
        )
    else:
        put_lines(src / "wav.scp", ["long long.flac"])
        put_lines(src / "segments", (f"s{n} long {a} {b}" for n, (a, b) in enumerate(spans)))
    corpus, summary = convert(src)
    assert column(corpus, "duration") == [1.5, 1.0]
    assert summary.rejected == {"segment_out_of_range": 3, "empty_segment": 2}


@pytest.mark.parametrize("layout", layouts.WITH_FILES)
def test_nothing_usable(layout, src, dst):
    layout(src, CLIPS)
    for file in audio_files(src):
        put(file, b"")
    with pytest.raises(jd.InputError, match=r"Nothing is usable.*6 empty_audio"):
        convert(src, dst)
    assert not dst.exists()
