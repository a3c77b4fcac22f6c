"""verify, export and attach."""

import dataclasses
import json

import numpy as np
import pytest
import soundfile

import jaxtts_data as jd
from jaxtts_data.converters import Utterance, attach, export, verify
from jaxtts_data.files.locating import locate
from jaxtts_data.store.manifest import Manifest

from .corpora import CLIPS, RATE, column, contents, convert, put, write

IDS = ["a", "A", "dir/b.1", "../up", "con:?", "é"]


def rows():
    for id, clip in zip(IDS, CLIPS, strict=True):
        yield Utterance(
            id,
            text=clip.text if clip.number else "",
            speaker=clip.speaker,
            audio=clip.audio if clip.number < 5 else None,
            sample_rate=RATE,
            arrays={"pitch": np.array([np.nan, clip.number])} if clip.number % 2 else {},
            fields={"start": [1, "x", 2.5, None, {"k": [1]}, True][clip.number], "file_name": "f"},
        )


@pytest.fixture
def corpus(dst):
    write(rows(), dst, metadata={"phones": ["a"]}, shared={"tags/a b": np.eye(2)})
    return dst


def test_a_sound_corpus(corpus):
    attach(corpus, "codes", {"a": [1, 2]})
    result = verify(corpus)
    assert (result.ok, result.records, result.files) == (True, 6, len(contents(corpus)))


@pytest.mark.parametrize("harm", ["flip", "truncate", "remove"])
def test_verify_names_each_damaged_file(harm, corpus):
    write([Utterance("z", text="x"), Utterance("")], corpus, append=True)
    attach(corpus, "codes", {"a": [1, 2]})
    for name, data in contents(corpus).items():
        flipped = data[:-20] + bytes([data[-20] ^ 1]) + data[-19:]
        put(corpus / name, flipped if harm == "flip" else data[: len(data) // 2])
        if harm == "remove":
            (corpus / name).unlink()
        if (harm, name) == ("remove", "manifest.json"):
            with pytest.raises(jd.CorpusError, match="unfinished"):
                verify(corpus)
        else:
            result = verify(corpus)
            assert (result.ok, name in str(result)) == (False, True)
        put(corpus / name, data)


def test_verify_names_the_damaged_record(corpus):
    (shard,) = corpus.glob("shards/*.arrayrecord")
    put(shard, shard.read_bytes().replace(b'"007"', b'"008"'))
    assert verify(corpus).damaged_ids == ("../up",)


def test_verify_checks_the_index_against_the_records(corpus, tmp_path):
    other = tmp_path / "other"
    write((row.replace(speaker="x") if row.id == "A" else row for row in rows()), other)
    theirs = Manifest.read(locate(other))
    put(corpus / "index.parquet", (other / "index.parquet").read_bytes())
    mixed = dataclasses.replace(Manifest.read(locate(corpus)), index=theirs.index)
    put(corpus / "manifest.json", mixed.encode())
    result = verify(corpus)
    assert result.damaged_ids == ("A",)
    assert "disagree on speaker" in str(result)
    assert "fingerprint" in str(result)


@pytest.mark.parametrize(
    ("codec", "format"), [("pcm16", "wav"), ("flac", "flac"), ("float32", "wav")]
)
def test_an_export_converts_to_the_same_corpus(codec, format, tmp_path):
    first, _ = write(
        rows(), tmp_path / "a", codec=codec, metadata={"m": 1}, shared={"../s": np.eye(2)}
    )
    export(tmp_path / "a", tmp_path / "out", audio_format=format)
    second, summary = convert(tmp_path / "out", tmp_path / "b", codec=codec)
    assert contents(tmp_path / "b") == contents(tmp_path / "a")
    assert (summary.format, repr(second)) == ("exported", repr(first))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "out"]


def test_an_export_is_bit_exact_and_plain(corpus, tmp_path):
    view = jd.Corpus(corpus).select(speaker="19")
    assert export(view, tmp_path / "out").records == 3
    lines = (tmp_path / "out/metadata.jsonl").read_text().splitlines()
    for row, clip in zip(map(json.loads, lines), CLIPS[:3], strict=True):
        audio, rate = soundfile.read(tmp_path / "out" / row["file_name"], dtype="int16")
        assert (audio.tolist(), rate) == (clip.audio.tolist(), RATE)
    with pytest.raises(jd.CorpusError, match="not empty"):
        export(corpus, tmp_path / "out")


def test_a_failed_export_leaves_nothing(corpus, tmp_path):
    (shard,) = corpus.glob("shards/*.arrayrecord")
    put(shard, shard.read_bytes().replace(b'"007"', b'"008"'))
    with pytest.raises(jd.DamageError):
        export(corpus, tmp_path / "out")
    assert not contents(tmp_path / "out")


def test_attach_by_id_in_any_order(corpus, tmp_path):
    before = contents(corpus / "shards")
    codes = {id: np.full((2, n + 1), n, np.int16) for n, id in enumerate(IDS)}
    result = attach(corpus, "codes", [*reversed(codes.items()), ("a", [0]), ("nobody", [0])])
    assert (result.attached, result.rejected) == (6, {"duplicate_id": 1, "unknown_id": 1})
    assert before.items() < contents(corpus / "shards").items()
    inline = (row.replace(arrays={**row.arrays, "codes": codes[row.id]}) for row in rows())
    attached = jd.Corpus(corpus)
    assert repr(attached) == repr(write(inline, tmp_path / "inline")[0])
    assert [record["codes"].tolist() for record in attached] == [c.tolist() for c in codes.values()]


def test_attached_arrays_are_read_without_the_audio(corpus):
    attach(corpus, "codes", {id: np.arange(4) for id in IDS})
    next(corpus.glob("shards/00000-*")).unlink()
    assert jd.Corpus(corpus).view.read(2, ["codes"])["codes"].tolist() == [0, 1, 2, 3]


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
