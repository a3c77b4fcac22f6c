"""Any table: named columns, reference clips and arrays."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxtts_data as jd

from . import layouts
from .corpora import CLIPS, advised, assert_holds, column, convert, encoded, noise, put, put_lines
from .layouts import put_csv, put_jsonl


@pytest.fixture
def wavs(src):
    for clip in CLIPS:
        put(src / f"c{clip.number}.wav", clip.audio)
    return src


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_columns_named_by_options(name, wavs):
    keys = ("Datei", "Satz", "Wer", "Teil", "Nr.", "duration", "Note")
    rows = [
        (f"c{c.number}.wav", c.text, c.speaker, "dev", f"00{c.number}", "1.0", "NA") for c in CLIPS
    ]
    if name == "t.csv":
        put_csv(wavs / name, [keys, *rows], delimiter=";")
    else:
        put_jsonl(wavs / name, (dict(zip(keys, row, strict=True)) for row in rows))
    names = {"audio_column": "Datei", "text_column": "satz", "speaker_column": "Wer"}
    corpus, _ = convert(wavs, **names, split_column="Teil", id_column="Nr.")
    assert_holds(corpus, CLIPS)
    wanted = {"id": "001", "speaker": "19", "split": "dev", "source_duration": "1.0", "note": "NA"}
    assert {key: corpus[1][key] for key in wanted} == wanted
    with pytest.raises(jd.InputError, match=r"no column 'sats'. It has 'datei', 'satz'"):
        convert(wavs / name, **names | {"text_column": "Sats"})


def test_names_for_a_table_without_a_header(wavs):
    put_lines(wavs / "all.list", (f"c{c.number}.wav|{c.speaker}|ZH|{c.text}" for c in CLIPS))
    corpus, _ = convert(wavs, columns="audio,speaker,language,text", language="en", split="train")
    assert_holds(corpus, CLIPS)
    assert (corpus.languages, corpus[0]["split"]) == (("zh",), "train")


def test_a_table_without_text_must_be_asked_for(wavs):
    put_csv(wavs / "t.csv", [("file", "mood"), ("c0.wav", "glad")])
    with pytest.raises(jd.InputError, match=r"--text-column.*'none'"):
        convert(wavs / "t.csv")
    assert column(convert(wavs, text_column="none")[0], "mood") == ["glad"]


def test_reference_clips(wavs):
    put(wavs / "broken.wav", b"")
    references = ["c1.wav", "c5.wav", "c5.wav", "gone.wav", "broken.wav"]
    rows = [(f"u{n}", f"c{n}.wav", "Words", "ann", path) for n, path in enumerate(references)]
    header = ("id", "audio_file", "text", "speaker_name", "reference_path")
    put_csv(wavs / "t.csv", [header, *rows, ("u6", "c0.wav", "Words", "ann", "u2")], delimiter="|")
    corpus, summary = convert(wavs)
    assert column(corpus, "id") == ["u0", "u1", "u2", "u4", "u6", "c5"]
    assert column(corpus, "reference") == ["u1", "c5", "c5", "broken", "u2", None]
    assert (corpus[5]["text"], corpus[5]["speaker"], len(corpus[5]["audio"])) == ("", "ann", 1600)
    assert summary.rejected == {"missing_reference": 1, "empty_audio": 1}
    assert (summary.notes["reference_clip_added"], summary.notes["reference_not_stored"]) == (1, 1)


def test_embedded_reference_clips_are_stored_once(src):
    clips = [{"bytes": encoded(noise(n)), "path": f"{n}.wav"} for n in range(3)]
    table = pa.table({"audio": clips[:2], "text": ["a", "b"], "ref_audio": [clips[2]] * 2})
    pq.write_table(table, src / "train.parquet")
    corpus, _ = convert(src)
    assert column(corpus, "id")[1:] == ["0", "1"]
    assert column(corpus, "reference") == [None, corpus[0]["id"], corpus[0]["id"]]


def test_a_column_of_npy_files(wavs):
    shapes = [(8, 20), (8, 21), (22, 8), (8, 23), (24,)]
    for n, shape in enumerate(shapes):
        np.save(wavs / f"m{n}.npy", np.zeros(shape, np.float16))
    put_csv(
        wavs / "t.csv",
        [("path", "text", "Mel"), *((f"c{n}.wav", "x", f"m{n}.npy") for n in range(6))],
    )
    corpus, summary = convert(wavs)
    assert corpus.lengths("mel").tolist() == [20, 21, 23]
    assert summary.rejected == {"array_shape_mismatch": 2, "missing_array": 1}
    assert "(22, 8), but most have shape (8, n)" in corpus.rejected()[0]["message"]
    assert "audio" not in convert(wavs, audio_column="none")[0].arrays


def test_bad_json(src):
    layouts.nemo(src, CLIPS)
    (file,) = layouts.text_files(src)
    lines = file.read_text().splitlines()
    put_lines(file, [lines[0], lines[1][:-9], "[1]", lines[2].replace('"NA"', "{}"), "[" * 9999])
    assert convert(src)[1].rejected == {"bad_json": 3, "bad_cell": 1}
    put(file, "[" + ",\n".join(lines)[:-9])
    with pytest.raises(jd.InputError, match="line 6 is not valid JSON"):
        convert(src)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "json", "parquet", "struct", "tar", "text"])
@pytest.mark.parametrize("other", ["Text", "TEXT ", "_text"])
def test_columns_that_differ_only_in_case(other, kind, wavs):
    labels = {"text": "Good morning.", other: "A title"}
    row, options = {"audio": "c0.wav", **labels}, {}
    if kind == "csv":
        file = put_csv(wavs / "t.csv", [row, row.values()])
    elif kind == "json":
        file = put(wavs / "t.json", json.dumps([row]))
    elif kind == "tar":
        members = [("a.wav", encoded(noise(0))), ("a.json", json.dumps(labels))]
        file = layouts.put_tar(wavs / "t.tar", members)
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist([row]), file := wavs / "t.parquet")
    elif kind == "struct":
        # pyarrow 17 would sort the fields of a type that it infers.
        struct = pa.array([labels], pa.struct([(name, pa.string()) for name in labels]))
        pq.write_table(pa.table({"audio": ["c0.wav"], "json": struct}), file := wavs / "t.parquet")
    else:
        file, options = (
            put_jsonl(wavs / "t.jsonl", [row]),
            {"format": "text"} if kind == "text" else {},
        )
    with pytest.raises(jd.InputError, match=f"'text' and '{other.strip()} ?'") as refusal:
        convert(file, **options)
    assert column(convert(file, **options, **advised(refusal.value))[0], "text") == [
        "Good morning."
    ]


def test_the_advice_keeps_the_usual_spelling(wavs):
    file = put_jsonl(wavs / "t.jsonl", [{"audio": "c0.wav", "Text": "A title", "text": "Hello"}])
    with pytest.raises(jd.InputError, match="--skip-column Text"):
        convert(file)


def test_two_members_of_a_sample_that_give_its_text(src):
    members = [("a.wav", encoded(noise(0))), ("a.txt", "Hello\n")]
    layouts.put_tar(src / "t.tar", [*members, ("a.json", '{"text": " Hello"}')])
    assert column(convert(src)[0], "text") == ["Hello"]
    layouts.put_tar(src / "t.tar", [*members, ("a.json", '{"Text": "A title"}')])
    with pytest.raises(jd.InputError, match="'txt' and 'Text'") as refusal:
        convert(src)
    assert column(convert(src, **advised(refusal.value))[0], "text") == ["Hello"]
    assert column(convert(src, skip_column="txt")[0], "text") == ["A title"]


def test_a_key_twice_in_one_object(wavs):
    rows = ['{"audio": "c0.wav", "text": "A"}', '{"audio": "c1.wav", "text": "B", "text": "C"}']
    assert convert(put_lines(wavs / "t.jsonl", rows))[1].rejected == {"bad_json": 1}
