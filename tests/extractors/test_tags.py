"""Vectors from files. Those of a model are tested in tests/real/models."""

import sys

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.extractors import Tags

from ..support import clip, write
from .results import computed


def save(folder, **vectors):
    for name, value in vectors.items():
        np.savez_compressed(folder / f"{name}.npz", np.full(4, value, np.float32))


def test_capspeechs_own_vectors_are_stored_as_they_are(src, dst, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    save(src, none=1, door_knock=2, unused=3)
    write(dst, [clip(0, fields={"tag": "Door knock"}), clip(1)])
    computed(dst, Tags(model=src))
    write(dst, [clip(2, fields={"tag": "rain,_light"})], append=True)
    with pytest.raises(jd.InputError, match="no vector for 'rain,_light'"):
        computed(dst, Tags(model=src))
    save(src, **{"rain,_light": 4})
    shared = computed(dst, Tags(model=src)).shared
    expected = {"clap/none": 1, "clap/Door knock": 2, "clap/rain,_light": 4}
    assert {name: v.tolist() for name, v in shared.items()} == {
        name: [value] * 4 for name, value in expected.items()
    }
    save(src, none=5)
    with pytest.raises(jd.CorpusError, match="--overwrite"):
        computed(dst, Tags(model=src))


def test_a_wrong_file_is_named(src, dst):
    write(dst, [clip(0, fields={"tag": "rain"})])
    save(src, none=1)
    np.savez(src / "rain.npz", np.ones(5))
    with pytest.raises(jd.InputError, match=r"rain\.npz has shape \(5,\)"):
        computed(dst, Tags(model=src))
    (src / "rain.npz").write_text("version https://git-lfs")
    with pytest.raises(jd.InputError, match=r"rain\.npz is not a complete"):
        computed(dst, Tags(model=src))
