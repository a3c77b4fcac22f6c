import gzip
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxtts_data import InputError, OptionError

from .. import layouts
from .recipe_sources import JSON_VALUES, RESAVES, assert_stored, convert, damage, resave, rows_out

KINDS = ("txt", "jsonl", "parquet", "saved")
# What datasets 5.2 wrote for DatasetDict.save_to_disk, with train in two shards.
SAVED = Path(__file__).with_name("saved_dataset")


def source(path):
    return layouts.Layout(path, [], {"format": "text"})


def stored(corpus, *keys):
    return [tuple(record[key] for key in keys) for record in corpus]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_file(tmp_path, kind):
    layout = layouts.text(tmp_path / "in", kind=kind)
    summary, corpus = convert(layout, tmp_path, format="text" if kind == "txt" else None)
    assert (summary.format, summary.notes, corpus.arrays) == ("text", {}, {})
    assert_stored(corpus, layout.rows, ["text"])
    moved = shutil.move(tmp_path / "in", tmp_path / "elsewhere")
    assert_stored(convert(layout, tmp_path, moved)[1], layout.rows, ["text"])


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_column_of_another_name_is_asked_for(tmp_path, kind):
    layout = layouts.text(tmp_path / "in", kind=kind, column="Page Body")
    with pytest.raises(InputError, match=r"'page_body'.*--text-column"):
        convert(layout, tmp_path, text_column=None)
    assert_stored(convert(layout, tmp_path)[1], layout.rows, ["text"])


def test_what_the_datasets_library_saves(tmp_path):
    folder = shutil.copytree(SAVED, tmp_path / "in")
    shutil.copy(folder / "train/data-00000-of-00002.arrow", folder / "train/cache-1f.arrow")
    summary, corpus = convert(source(folder), tmp_path, format=None)
    assert stored(corpus, "id", "split", "text") == [
        ("train:1", "train", "One."),
        ("train:3", "train", "Café two."),
        ("train:5", "train", "NA"),
        ("validation:1", "validation", "Held out."),
    ]
    assert summary.rejected == {"blank_text": 2}
    assert len(convert(source(folder / "validation"), tmp_path)[1]) == 1
    (folder / "train/data-00001-of-00002.arrow").unlink()
    with pytest.raises(InputError, match="data-00001-of-00002"):
        convert(source(folder), tmp_path)


@pytest.mark.parametrize("way", RESAVES)
@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_file_saved_another_way_keeps_its_ids(tmp_path, kind, way):
    layout = layouts.text(tmp_path / "in", kind=kind)
    resave(layout.path, way)
    assert_stored(convert(layout, tmp_path)[1], layout.rows, ["text"])


def test_a_folder_of_mixed_files(tmp_path):
    folder = tmp_path / "in"
    (folder / "more").mkdir(parents=True)
    (folder / "a.jsonl").write_text('{"text": 7, "lang": "de", "url": "u"}\n{oops\n')
    (folder / "a.txt").write_text('"Hi," 007 | a\u2028b\nNA\nNA', encoding="utf-8")
    (folder / "more/night train.TXT.gz").write_bytes(gzip.compress(b"[Chapter 1]\n"))
    (folder / "README.md").write_text("Not a corpus.")
    summary, corpus = convert(source(folder), tmp_path, id_prefix="b/")
    assert stored(corpus, "id", "text", "language", "split") == [
        ("b/a.jsonl:1", "7", "de", ""),
        ("b/a.txt:1", '"Hi," 007 | a\u2028b', "", ""),
        ("b/a.txt:2", "NA", "", ""),
        ("b/a.txt:3", "NA", "", ""),
        ("b/more/night train:1", "[Chapter 1]", "", ""),
    ]
    assert summary.rejected == {"bad_json": 1}
    assert summary.notes == {"file_not_read": 1, "file_with_other_columns ('url')": 1}


def test_splits_come_from_the_names_of_files(tmp_path):
    (tmp_path / "in").mkdir()
    for split in ("test", "train"):
        pq.write_table(pa.table({"text": ["a"]}), tmp_path / f"in/{split}-00000-of-00001.parquet")
    assert stored(convert(source(tmp_path / "in"), tmp_path)[1], "split") == [("test",), ("train",)]


def test_a_legacy_encoding_is_named_and_then_read(tmp_path):
    (tmp_path / "a.txt").write_bytes("One.\nCafé.\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"line 2.*--encoding"):
        convert(source(tmp_path / "a.txt"), tmp_path)
    assert convert(source(tmp_path / "a.txt"), tmp_path, encoding="cp1252")[1][1]["text"] == "Café."


def test_what_might_lead_to_audio_is_not_taken_for_text(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "Hello.", "clip": "a.wav"}\n')
    (tmp_path / "a.txt").write_text("Hello.\n")
    for name in ("a.jsonl", "a.txt"):
        with pytest.raises(InputError, match="no format that is known"):
            convert(source(tmp_path / name), tmp_path, format=None)


def test_mistakes_say_what_to_do(tmp_path):
    layout = layouts.text(tmp_path / "in")
    with pytest.raises(OptionError, match="Leave out --text-column"):
        convert(layout, tmp_path, text_column="text")
    with pytest.raises(InputError, match="--audio-column none"):
        convert(layout, tmp_path, layout.path.rename(tmp_path / "books.csv"))
    with pytest.raises(InputError, match=r"holds no \.txt"):
        convert(layout, tmp_path, tmp_path / "in")
    layout = layouts.text(tmp_path / "in", kind="parquet")
    damage(layout.path, 100, None)
    with pytest.raises(InputError, match="cut short"):
        convert(layout, tmp_path)


@settings(max_examples=25)
@given(st.lists(JSON_VALUES | st.builds(dict, text=JSON_VALUES), max_size=8))
def test_every_row_is_stored_or_rejected(tmp_path_factory, values):
    folder = tmp_path_factory.mktemp("text")
    rows = [{"text": "First."}, *values]
    (folder / "a.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    summary, corpus = convert(source(folder / "a.jsonl"), folder)
    assert rows_out(summary) == len(rows)
    for record in corpus:
        written = rows[int(record["id"].removeprefix("a:")) - 1]["text"]
        assert not isinstance(written, str) or record["text"] == written.strip()
