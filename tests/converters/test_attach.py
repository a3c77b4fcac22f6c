"""`attach` adds arrays to the records of a finished corpus."""

import dataclasses
import shutil

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance, attach, verify
from jaxtts_data.corpus.corpus import view_of

from .. import support
from .corpora import (
    IDS,
    column,
    contents,
    put,
    varied_rows,
    write,
    write_varied,
)


@pytest.fixture
def corpus(tmp_path):
    return write_varied(tmp_path / "dst")


def test_attach_by_id_in_any_order(corpus, tmp_path):
    before = contents(corpus / "shards")
    codes = {id: np.full((2, n + 1), n, np.int16) for n, id in enumerate(IDS)}
    result = attach(corpus, "codes", [*reversed(codes.items()), ("a", [0]), ("nobody", [0])])
    assert (result.attached, result.rejected) == (6, {"duplicate_id": 1, "unknown_id": 1})
    assert before.items() < contents(corpus / "shards").items()
    inline = (row.replace(arrays={**row.arrays, "codes": codes[row.id]}) for row in varied_rows())
    attached = jd.Corpus(corpus)
    assert repr(attached) == repr(write(inline, tmp_path / "inline")[0])
    assert [record["codes"].tolist() for record in attached] == [c.tolist() for c in codes.values()]


def test_attached_arrays_are_read_without_the_audio(corpus):
    attach(corpus, "codes", {id: np.arange(4) for id in IDS})
    next(corpus.glob("shards/00000-*.arrayrecord")).unlink()
    assert view_of(jd.Corpus(corpus)).read(2, ["codes"])["codes"].tolist() == [0, 1, 2, 3]


def test_attach_again(corpus, tmp_path):
    (tmp_path / "npy/dir").mkdir(parents=True)
    np.save(tmp_path / "npy/dir/b.1.npy", np.ones(3, np.int8))
    assert attach(corpus, "codes", tmp_path / "npy").without == 5
    with pytest.raises(jd.CorpusError, match=r"--overwrite.*--append"):
        attach(corpus, "codes", {"a": [1]})
    write([Utterance("late", text="x")], corpus, append=True)
    attach(corpus, "codes", {"late": [300, 1], "dir/b.1": [0]}, append=True)
    assert jd.Corpus(corpus).lengths("codes").tolist() == [0, 0, 3, 0, 0, 0, 2]
    assert verify(corpus).ok
    attach(corpus, "codes", {"A": np.ones((1, 5), np.float16)}, overwrite=True)
    assert jd.Corpus(corpus).lengths("codes").tolist() == [0, 5, 0, 0, 0, 0, 0]
    assert (jd.Corpus(corpus).arrays["codes"], verify(corpus).ok) == (np.float16, True)
    assert column(jd.Corpus(corpus), "id") == [*IDS, "late"]


@pytest.mark.parametrize(
    ("name", "arrays", "message"),
    [
        ("pitch", {"a": [1]}, "have their own 'pitch'"),
        ("text", {"a": [1]}, "cannot name"),
        ("codes", {}, "no array to attach"),
        ("codes", {"a": [1], "nobody": [1]}, "nobody: No record has this id"),
        ("codes", {"a": ["word"]}, "not numbers"),
        ("codes", [np.ones(2)], "pairs"),
    ],
)
def test_a_failed_attach_changes_nothing(name, arrays, message, corpus):
    before = contents(corpus)
    with pytest.raises(jd.Error, match=message):
        attach(corpus, name, arrays, strict=True)
    assert contents(corpus) == before


def test_overwriting_an_array_that_appended_records_hold_is_refused(tmp_path):
    path = tmp_path / "c"
    support.write(path, [Utterance("a", text="hi")])
    attach(path, "codes", {"a": np.ones(5)})
    support.write(path, [Utterance("b", arrays={"codes": np.ones(7)})], append=True)
    with pytest.raises(jd.CorpusError, match=r"audio of 1 record appended later.*another name"):
        attach(path, "codes", {"a": [2], "b": [2]}, overwrite=True)
    assert (jd.Corpus(path).lengths("codes").tolist(), verify(path).ok) == ([5, 7], True)


def test_a_folder_of_files_gives_what_its_arrays_do_with_or_without_workers(corpus, src, tmp_path):
    arrays = {"a": np.arange(3), "dir/b.1": np.arange(5), "é": np.arange(1)}
    (src / "dir").mkdir()
    for id, array in {**arrays, "nobody": np.arange(2)}.items():
        np.save(src / f"{id}.npy", array)
    put(src / "con:?.npy", "Not an array.")
    put(src / "notes.txt", "Not looked at.")
    in_workers, from_memory = (shutil.copytree(corpus, tmp_path / name) for name in "ab")
    here = attach(corpus, "codes", src)
    with support.as_a_large_job():
        assert attach(in_workers, "codes", src) == dataclasses.replace(here, path=in_workers)
    assert (here.attached, here.without) == (3, 3)
    assert sorted(rejection.id for rejection in here.rejections) == ["con:?", "nobody"]
    assert contents(in_workers) == contents(corpus)
    attach(from_memory, "codes", arrays)
    assert repr(jd.Corpus(from_memory)) == repr(jd.Corpus(corpus))


def test_a_stopped_attach_changes_nothing_and_keeps_its_finished_shard(corpus, monkeypatch):
    monkeypatch.setattr("jaxtts_data.commands.attach._SHARD_BYTES", 200)
    half_a_shard = np.zeros(100, np.uint8)

    def pairs(stop):
        yield from (("a", half_a_shard), ("A", half_a_shard))
        if stop:
            raise KeyboardInterrupt
        yield "é", np.ones(3, np.uint8)

    before = repr(jd.Corpus(corpus))
    with pytest.raises(KeyboardInterrupt):
        attach(corpus, "codes", pairs(stop=True))
    assert repr(jd.Corpus(corpus)) == before
    (finished,) = corpus.glob("shards/attached-*.arrayrecord")
    written = finished.stat().st_mtime_ns
    assert attach(corpus, "codes", pairs(stop=False)).attached == 3
    assert finished.stat().st_mtime_ns == written
    assert jd.Corpus(corpus).lengths("codes").tolist() == [100, 100, 0, 0, 0, 3]
    assert jd.Corpus(corpus)[5]["codes"].tolist() == [1, 1, 1]
    assert not (corpus / "unfinished").exists()
