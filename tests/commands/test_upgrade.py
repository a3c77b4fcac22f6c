"""A corpus of format 1, as the first release wrote it, is brought to format 2."""

import json
import os
import shutil
from pathlib import Path

import pytest

import jaxtts_data as jd
from jaxtts_data.converters import upgrade, verify

from ..converters.corpora import contents, write_varied
from ..released.test_released import stream, utterance
from ..support import as_a_large_job, assert_same, clip, command, flip_bit, write

V1 = Path(__file__).parents[1] / "released/v1"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(V1, tmp_path / "v1") / "corpus"


def test_it_changes_no_shard_record_batch_or_fingerprint(old):
    shards, running = contents(old / "shards"), stream(old.parent, batch_size=2)
    assert "jaxtts-data upgrade" in str(running.report())
    assert "is now in format 2: 4 shards got a table" in command("upgrade", old).stdout
    assert json.loads((old / "manifest.json").read_text())["version"] == 2
    assert shards.items() < contents(old / "shards").items()
    assert verify(old).ok
    for one, other in zip(jd.Corpus(old), jd.Corpus(V1 / "corpus"), strict=True):
        assert_same(one, other)
    upgraded = stream(old.parent, batch_size=2)
    assert upgraded.fingerprint == running.fingerprint
    assert "upgrade" not in str(upgraded.report())
    for step in range(8):
        assert_same(upgraded[step], running[step])
    before = contents(old)
    assert "Nothing was changed" in command("upgrade", old).stdout
    assert contents(old) == before


def test_a_corpus_that_was_appended_to_has_old_shards_beside_new_ones(old):
    jd.converters.write([utterance(7)], old, append=True)
    before = list(jd.Corpus(old))
    with as_a_large_job():
        assert upgrade(old).shards == 4
    for one, other in zip(jd.Corpus(old), before, strict=True):
        assert_same(one, other)


def test_damage_is_named_and_does_not_get_a_checksum(old):
    shard = flip_bit(old, b'"id":"clip-5"')
    with pytest.raises(jd.DamageError, match=f"{shard.name}: record 0 .'clip-5'"):
        upgrade(old)
    assert (old / "manifest.json").read_bytes() == (V1 / "corpus/manifest.json").read_bytes()


def test_a_long_recording_beside_old_shards_is_not_read_whole(old, monkeypatch):
    recipe = jd.recipes.Vocoder(sample_rate=22050, segment=512)
    batches = jd.Batches(write(old, [clip(900, 100)], append=True), recipe, batch_size=4)
    sizes, preadv = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *call: sizes.append(preadv(*call)) or sizes[-1])
    before = [batches[step] for step in range(20)]
    assert max(sizes) < 200_000
    upgrade(old)
    after = jd.Batches(jd.Corpus(old), recipe, batch_size=4)
    for step, batch in enumerate(before):
        assert_same(after[step], batch)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_lost_or_damaged_table_is_made_again(old, tmp_path, is_old):
    folder = old if is_old else write_varied(tmp_path / "new")
    jd.converters.attach(folder, "more", {jd.Corpus(folder)[0]["id"]: [1, 2]})
    upgrade(folder)
    before = contents(folder)
    first, *others = sorted(folder.glob("shards/*.table"))
    first.unlink()
    for table in others:
        table.write_bytes(table.read_bytes()[::-1])
    with pytest.raises(jd.DamageError, match="jaxtts-data upgrade"):
        jd.Corpus(folder)[0]
    assert "jaxtts-data upgrade" in str(verify(folder))
    assert upgrade(folder).shards == 1 + len(others)
    assert contents(folder) == before
