"""A corpus of format 1, as the first release wrote it, is brought to format 2."""

import json
import shutil
from pathlib import Path

import pytest

import jaxtts_data as jd
from jaxtts_data.converters import upgrade, verify

from ..converters.corpora import contents, write_varied
from ..released.test_released import stream, utterance
from ..support import as_a_large_job, assert_same, command, flip_bit

V1 = Path(__file__).parents[1] / "released/v1"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(V1, tmp_path / "v1") / "corpus"


def test_it_changes_no_shard_record_batch_or_fingerprint(old):
    shards, running = contents(old / "shards"), stream(old.parent, batch_size=2)
    expected = [running[step] for step in range(4)]
    assert "is now in format 3: 4 shards got a table" in command("upgrade", old).stdout
    assert json.loads((old / "manifest.json").read_text())["version"] == 3
    assert shards.items() < contents(old / "shards").items()
    assert verify(old).ok
    for one, other in zip(jd.Corpus(old), jd.Corpus(V1 / "corpus"), strict=True):
        assert_same(one, other)
    upgraded = stream(old.parent, batch_size=2)
    assert upgraded.fingerprint == running.fingerprint
    for step in range(8):
        assert_same(upgraded[step], expected[step] if step < 4 else running[step])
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


def test_attached_arrays_that_were_replaced_for_some_records_are_no_obstacle(old):
    jd.converters.attach(
        jd.Corpus(old).select(ids="clip-2"), "voice", {"clip-2": [9]}, overwrite=True
    )
    flip_bit(old, b'{"id":"clip-2"},"voice":{"dtype":"F32"')
    assert upgrade(old).shards == 4
    assert [record["voice"][0] for record in jd.Corpus(old)] == [0, 1, 9, 3, 4, 5, 6]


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


def test_a_damaged_shard_does_not_get_its_lost_table_again(own_folder):
    shard = flip_bit(own_folder, b"some words")
    shard.with_suffix(".table").unlink()
    with pytest.raises(jd.DamageError, match=f"{shard.name}: .*checksum is wrong"):
        upgrade(own_folder)
    assert not shard.with_suffix(".table").exists()
