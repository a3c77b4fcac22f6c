import collections
import pickle

import numpy as np
import pytest

from jaxtts_data import InputError
from jaxtts_data.base.pickles import load_npy, load_pickle

CUBE = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
ARRAYS = [CUBE, CUBE.T, CUBE.transpose(1, 0, 2), CUBE[:, ::2], CUBE.astype(">f4"), CUBE[:0]]
PLAIN = [None, 1j, b"\xff", b"", {1}, frozenset("a"), (1.5,), collections.OrderedDict(a=1)]
SCALARS = [np.float32(1.5), np.int64(-3), np.True_, np.str_("é"), np.str_("")]


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol(tmp_path, protocol):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps((ARRAYS, PLAIN + SCALARS), protocol))
    arrays, values = load_pickle(tmp_path / "a.pkl")
    assert [(type(v), v) for v in values] == [(type(v), v) for v in PLAIN + SCALARS]
    for actual, expected in zip(arrays, ARRAYS, strict=True):
        np.testing.assert_array_equal(actual, expected)
        assert actual.dtype.name == expected.dtype.name


def test_numpy_1_module_names(tmp_path):
    data = pickle.dumps([CUBE, np.float32(2)], 2).replace(b"numpy._core", b"numpy.core")
    assert b"numpy.core" in data
    (tmp_path / "a.pkl").write_bytes(data)
    np.testing.assert_equal(load_pickle(tmp_path / "a.pkl"), [CUBE, 2])


def test_npy_files(tmp_path):
    for array in ARRAYS:
        np.save(tmp_path / "a.npy", array)
        np.testing.assert_array_equal(load_npy(tmp_path / "a.npy"), array, strict=True)
    np.save(tmp_path / "a.npy", {"code": CUBE})
    np.testing.assert_equal(load_npy(tmp_path / "a.npy").item(), {"code": CUBE})


def test_code_is_not_run(tmp_path):
    content = {"x": MakesAFile(tmp_path / "made")}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content))
    np.save(tmp_path / "a.npy", content)
    for load, name in [(load_pickle, "a.pkl"), (load_npy, "a.npy")]:
        with pytest.raises(InputError, match=rf"{name} holds a pickled _?io\.open"):
            load(tmp_path / name)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("content", [CUBE, {"code": CUBE}], ids=["array", "dict"])
def test_missing_and_cut_files(tmp_path, content):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content))
    np.save(tmp_path / "a.npy", content)
    for load, path in [(load_pickle, tmp_path / "a.pkl"), (load_npy, tmp_path / "a.npy")]:
        data = path.read_bytes()
        for size in range(0, len(data), 7):
            path.write_bytes(data[:size])
            with pytest.raises(InputError, match=path.name):
                load(path)
        path.unlink()
        with pytest.raises(InputError, match="Cannot read"):
            load(path)
