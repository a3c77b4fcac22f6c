"""A shard of format 1 gets its table at first use, and is then read as any other is."""

import dataclasses
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import jaxtts_data as jd
from jaxtts_data.corpus.manifest import Manifest
from jaxtts_data.storage.disk import Disk

from ..converters.corpora import contents
from ..released.test_released import samples
from ..support import assert_same, clip, flip_bit, write

V1 = Path(__file__).parents[1] / "released/v1/corpus"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def old(tmp_path):
    return Path(shutil.copytree(V1, tmp_path / "old"))


@pytest.fixture
def reads(monkeypatch):
    """The size of each read of a shard."""
    sizes, preadv = [], os.preadv

    def noted(*call):
        sizes.append(size := preadv(*call))
        return size

    monkeypatch.setattr(os, "preadv", noted)
    return sizes


def without_tables(folder):
    """Makes a new corpus's shards those of format 1. The released ones are all small."""
    manifest = Manifest.read(Disk(folder))
    shards = [dataclasses.replace(shard, table=None) for shard in manifest.shards]
    (folder / "manifest.json").write_bytes(dataclasses.replace(manifest, shards=shards).encode())
    for table in folder.glob("shards/*.table"):
        table.unlink()
    return jd.Corpus(folder)


def tables(cache):
    return [path for path in cache.glob("tables/*") if not path.suffix]


def is_whole(record):
    return (record["audio"] * 32768).tolist() == samples(int(record["id"][-1])).tolist()


def test_tables_are_made_once_and_the_corpus_is_not_changed(old, cache, reads, caplog):
    assert all(map(is_whole, jd.Corpus(old)))
    assert len(tables(cache)) == 4
    assert caplog.text.count("`jaxtts-data upgrade`") == 1
    assert contents(old) == contents(V1)
    reads.clear()
    assert all(map(is_whole, jd.Corpus(old)))
    assert max(reads) < 6000


@pytest.mark.parametrize("codec", ["pcm16", "flac"])
def test_from_then_on_a_crop_is_read_alone(tmp_path, reads, codec):
    def crops(corpus):
        return jd.Batches(corpus, jd.recipes.Vocoder(sample_rate=22050, segment=512), batch_size=8)

    expected = crops(write(tmp_path / "c", [clip(n, 60) for n in range(3)], codec=codec))[0]
    assert_same(crops(without_tables(tmp_path / "c"))[0], expected)
    reads.clear()
    assert_same(crops(jd.Corpus(tmp_path / "c"))[0], expected)
    assert sum(reads) < 8 * 70_000


def test_of_readers_that_start_together_one_reads_the_shard(tmp_path, reads):
    write(tmp_path / "c", [clip(n, 1) for n in range(60)])
    without_tables(tmp_path / "c")
    reads.clear()
    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(lambda n: jd.Corpus(tmp_path / "c")[n]["id"], range(4)))
    assert ids == [f"clip-{n}" for n in range(4)]
    assert 1 < sum(reads) / sum(map(len, contents(tmp_path / "c/shards").values())) < 1.5


def test_a_cache_that_cannot_be_written_only_costs_time(old, cache, caplog):
    cache.write_text("a file in the way")
    assert all(map(is_whole, jd.Corpus(old)))
    assert caplog.text.count("Set JAXTTS_CACHE_DIR") == 1


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize("needle", [b'"id":"clip-1","text"', samples(1)[50:60].tobytes()])
def test_damage_costs_one_record_until_the_shard_is_restored(old, needle, has_table):
    if has_table:
        list(jd.Corpus(old))
    shard, corpus = flip_bit(old, needle), jd.Corpus(old)
    with pytest.raises(jd.DamageError, match=f"{shard.name}: record 1 .'clip-1'"):
        corpus[1]
    assert all(is_whole(corpus[n]) for n in (0, 2, 3))
    assert jd.converters.verify(old).damaged_ids == ("clip-1",)
    shutil.copy(V1 / "shards" / shard.name, shard)
    assert all(map(is_whole, jd.Corpus(old)))


def test_damage_that_changes_no_record_is_not_held_against_a_sound_copy(old, cache):
    flip_bit(old, b"reference libFLAC")
    assert all(map(is_whole, jd.Corpus(old)))
    assert len(tables(cache)) == 3
    assert all(map(is_whole, jd.Corpus(V1)))


def test_a_lost_shard_is_named(old):
    shard = old / json.loads((old / "manifest.json").read_text())["shards"][0]["path"]
    shard.unlink()
    with pytest.raises(jd.DamageError, match=f"{shard.name}: .* the file is missing"):
        jd.Corpus(old)[0]
