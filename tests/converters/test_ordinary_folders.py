"""Folders as they are downloaded or put together: nothing in them is left behind in silence."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxtts_data as jd

from . import layouts
from .corpora import CLIPS, column, convert, encoded, noise, put, put_lines


def put_pairs(folder, count):
    for n in range(count):
        put(folder / f"take{n}.wav", noise(n))
        put(folder / f"take{n}.txt", f"Take {n}.")


def put_parquet(path, names, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    audio = [{"bytes": encoded(noise(0)), "path": f"{name}.wav"} for name in names]
    pq.write_table(pa.table({"audio": audio, "text": list(names), **columns}), path)


def test_a_few_clips_named_as_libritts_do_not_hide_the_rest(src):
    put_pairs(src, 8)
    put(src / "19_7_000001_000001.wav", noise(0))
    put(src / "19_7_000001_000001.normalized.txt", "From a book.")
    corpus, summary = convert(src)
    assert column(corpus, "text") == ["From a book.", *(f"Take {n}." for n in range(8))]
    assert summary.warnings == ()


@pytest.mark.parametrize(
    "layout", [layouts.libritts, layouts.librispeech, layouts.kaldi, layouts.webdataset]
)
def test_a_layout_in_a_corner_of_a_folder_of_pairs(layout, src):
    layout(src if "libri" in layout.__name__ else src / "more", CLIPS[:2])
    put_pairs(src / "mine", 8)
    with pytest.raises(jd.InputError, match=f"--format audio.*--format {layout.__name__}"):
        convert(src)
    assert len(convert(src, format="audio")[0]) == 8
    corpus, summary = convert(src, format=layout.__name__)
    assert len(corpus) == 2
    assert "8 audio files with a transcript" in str(summary)


def test_pairs_that_a_manifest_leaves_out_are_reported(src, caplog):
    put_pairs(src, 8)
    put_lines(src / "metadata.csv", ["take0|Only this."])
    assert len(convert(src)[0]) == 1
    assert "7 audio files with a transcript beside each, such as 'take1.wav'" in caplog.text


@pytest.mark.parametrize("source", ["", "metadata.csv"])
def test_transcripts_that_a_manifest_overrides_are_reported(source, src):
    put_pairs(src, 3)
    put_lines(src / "metadata.csv", ["take0|Take  0.", "take1|Other words.", "take2|And these."])
    (warning,) = convert(src / source)[1].warnings
    assert "2 transcripts" in warning
    assert "'take1.txt'" in warning


def test_a_table_without_text_takes_the_text_beside_its_clips(src):
    put_pairs(src, 3)
    put(src / "take0.normalized.txt", "Take zero.")
    put(src / "take2.txt", b"PK\3\4")
    put_lines(src / "metadata.csv", ["file_name,speaker", *(f"take{n}.wav,ann" for n in range(3))])
    corpus, summary = convert(src, text_column="none")
    assert (column(corpus, "text"), corpus.speakers) == (["Take zero.", "Take 1.", ""], ("ann",))
    assert "1 transcript beside" in str(summary)


def test_a_table_about_something_else_does_not_stop_pairs(src):
    put_pairs(src, 3)
    put_lines(src / "speakers.csv", ["name,age", "ann,30"])
    corpus, summary = convert(src)
    assert (len(corpus), summary.others) == (3, ("speakers.csv",))


def test_the_advice_for_transcripts_in_a_folder_of_their_own_works(src):
    put(src / "wavs/a.wav", noise(0))
    put(src / "txt/a.txt", "Hello there")
    assert "a.txt beside a.wav" in str(convert(src)[1])
    (src / "txt/a.txt").rename(src / "wavs/a.txt")
    corpus, summary = convert(src)
    assert (column(corpus, "text"), summary.warnings) == (["Hello there"], ())


def test_a_second_corpus_in_the_folder_is_reported(src):
    layouts.librispeech(src, CLIPS[:2])
    layouts.ljspeech(src / "mine", CLIPS)
    assert "6 audio files in folders" in str(convert(src)[1])


@pytest.mark.parametrize("layout", layouts.ALL)
def test_a_whole_corpus_gives_no_warning(layout, src):
    layout(src, CLIPS)
    assert convert(src)[1].warnings == ()


@pytest.mark.parametrize("name", ["a.json", "a.TextGrid", "a.srt", "x/y/z/w/a.txt", "script"])
def test_text_that_bare_audio_leaves_is_in_the_summary(name, src):
    put(src / "a.wav", noise(0))
    put(src / name, "Hello there")
    assert f"Not read: {name}" in str(convert(src)[1])


@pytest.mark.parametrize("layout", [layouts.commonvoice, layouts.libritts, layouts.mls])
def test_a_layout_among_hundreds_of_folders(layout, src):
    ids = layout(src, CLIPS)
    (top,) = src.iterdir()
    for n in range(210):
        (top / f"a{n}").mkdir()
    corpus, summary = convert(src)
    assert (summary.format, column(corpus, "id")) == (layout.__name__, ids)


def test_a_manifest_among_hundreds_of_text_files(src):
    layouts.filelist(src, CLIPS)
    (src / "list.txt").rename(src / "z.txt")
    for n in range(210):
        put(src / f"note{n}.txt", "Remember the milk")
    assert convert(src)[1].inputs == ("z.txt",)


def test_a_layout_far_down_is_pointed_to(src):
    layouts.librispeech(src / "downloads/speech", CLIPS)
    with pytest.raises(jd.InputError, match=r"src/downloads/speech as SRC"):
        convert(src)


def test_parquet_files_at_any_depth_are_read(src):
    put_parquet(src / "a.parquet", "a")
    put_parquet(src / "x/y/z/w/b.parquet", "b")
    assert column(convert(src)[0], "id") == ["a", "b"]


@pytest.mark.parametrize("kind", ["parquet", "csv", "nemo"])
def test_an_id_that_repeats_with_other_audio_loses_no_row(kind, src):
    ids, names = [7, 7, 8, 7], "abcd"
    for name in names:
        put(src / f"{name}.wav", noise(0))
    rows = [(id, f"{name}.wav", name) for id, name in zip(ids, names, strict=True)]
    if kind == "parquet":
        put_parquet(src / "train.parquet", names, id=ids)
    elif kind == "csv":
        layouts.put_csv(src / "m.csv", [("id", "path", "text"), *rows])
    else:
        keys = ("id", "audio_filepath", "text")
        layouts.put_jsonl(src / "m.json", (dict(zip(keys, row, strict=True)) for row in rows))
    corpus, summary = convert(src)
    assert column(corpus, "id") == ["7", "7/b", "8", "7/d"]
    assert summary.notes == {"repeated_id_extended": 2}
    assert convert(src, id_column="id")[1].rejected == {"duplicate_id": 2}


@pytest.mark.parametrize(
    ("paths", "splits"),
    [
        (["en/other/0000.parquet", "fr/train/0000.parquet"], ["other", "train"]),
        (
            ["data/heldout/0.parquet", "data/noisy/0.parquet", "data/test/0.parquet"],
            ["heldout", "noisy", "test"],
        ),
        (["heldout.parquet", "train.parquet"], ["heldout", "train"]),
        (["data/0.parquet", "part2/0.parquet"], ["", ""]),
    ],
)
def test_splits_of_any_name_in_parquet_folders(paths, splits, src):
    for n, path in enumerate(paths):
        put_parquet(src / path, [f"c{n}"])
    assert column(convert(src)[0], "split") == splits


@pytest.mark.parametrize("one_manifest", [False, True])
def test_splits_of_any_name_in_an_audiofolder(one_manifest, src):
    splits = ["extra", "heldout", "train"]
    for split in splits:
        put(src / split / "a.wav", noise(0))
        if not one_manifest:
            put_lines(src / split / "metadata.csv", ["file_name,text", "a.wav,Hello"])
    if one_manifest:
        put_lines(src / "metadata.csv", ["file_name,text", *(f"{s}/a.wav,Hello" for s in splits)])
    assert column(convert(src)[0], "split") == splits
