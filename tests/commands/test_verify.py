"""`verify` finds and names every kind of damage."""

import dataclasses

import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance, attach, verify
from jaxtts_data.corpus.manifest import Manifest
from jaxtts_data.storage.urls import locate

from .. import support
from ..converters.corpora import (
    contents,
    put,
    varied_rows,
    write,
    write_varied,
)


@pytest.fixture
def corpus(tmp_path):
    return write_varied(tmp_path / "dst")


def test_a_sound_corpus(corpus):
    attach(corpus, "codes", {"a": [1, 2]})
    result = verify(corpus)
    assert (result.ok, result.records, result.files) == (True, 6, len(contents(corpus)))


@pytest.mark.parametrize("harm", ["flip", "truncate", "remove"])
def test_verify_names_each_damaged_file(harm, corpus):
    write([Utterance("z", text="x"), Utterance("")], corpus, append=True)
    attach(corpus, "codes", {"a": [1, 2]})
    for name in (name for name, data in contents(corpus).items() if data):
        data = (corpus / name).read_bytes()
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
    write((row.replace(speaker="x") if row.id == "A" else row for row in varied_rows()), other)
    theirs = Manifest.read(locate(other))
    put(corpus / "index.parquet", (other / "index.parquet").read_bytes())
    mixed = dataclasses.replace(Manifest.read(locate(corpus)), index=theirs.index)
    put(corpus / "manifest.json", mixed.encode())
    result = verify(corpus)
    assert result.damaged_ids == ("A",)
    assert "disagree on speaker" in str(result)
    assert "fingerprint" in str(result)


def test_worker_processes_find_the_same_damage(corpus):
    write([Utterance("late", text="x"), Utterance("later", text="y")], corpus, append=True)
    for id in ("A", "later"):
        support.damage(corpus, id)
    here = verify(corpus)
    with support.as_a_large_job():
        assert verify(corpus) == here
    assert here.damaged_ids == ("A", "later")
