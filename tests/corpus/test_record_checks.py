"""A record is checked against the index, so the wrong shard never passes for data."""

import shutil

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import attach, verify

from ..support import clip, noise, write


@pytest.mark.parametrize(
    "change", [{"audio": noise(9, 2205)}, {"speaker": "bob"}, {"fields": {"mos": 2}}]
)
def test_a_shard_of_another_conversion_is_damage(change, tmp_path):
    own = clip(1, 0.1, speaker="ann", fields={"mos": 1})
    write(tmp_path / "a", [clip(0), own.replace(**change)])
    write(tmp_path / "b", [clip(0), own])
    shard = shutil.copy(*(next(tmp_path.glob(f"{name}/shards/*.arrayrecord")) for name in "ab"))
    for _ in range(2):
        with pytest.raises(jd.DamageError, match=f"{shard.name}: record 1"):
            jd.Corpus(tmp_path / "b")[1]


def test_swapped_shards_of_attached_arrays_are_damage(tmp_path):
    write(tmp_path, [clip(0)])
    for name in ("one", "two"):
        attach(tmp_path, name, {"clip-0": np.full(3, ord(name[0]))})
    first, second = tmp_path.glob("shards/attached-*.arrayrecord")
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)
    with pytest.raises(jd.DamageError, match=r"attached-.*record 0"):
        jd.Corpus(tmp_path)[0]


def test_fields_with_numbers_as_keys_are_not_taken_for_damage(tmp_path):
    corpus = write(tmp_path, [clip(0, fields={"marks": {2: "a", 10: "b"}, "x": float("nan")})])
    assert corpus[0]["marks"] == {"2": "a", "10": "b"}
    assert verify(tmp_path).ok
