"""Reads pickles that hold only NumPy arrays and plain containers.

An ordinary `pickle.load` runs whatever code the file names. Feature and statistics files are
passed around freely, so these loaders refuse every name outside a short list.
"""

import collections
import io
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from jaxtts_data.base.errors import InputError


def load_pickle(path: str | os.PathLike[str]) -> Any:
    """Returns the content of a pickle file of any protocol, written with NumPy 1 or 2.

    It may hold arrays, NumPy scalars, numbers, strings, bytes, None, and lists, tuples, sets and
    dicts of those. Anything else, like a missing or damaged file, raises `InputError`.
    """
    return unpickle(io.BytesIO(_read(path)), path)


def load_npy(path: str | os.PathLike[str]) -> np.ndarray:
    """Returns the array in a `.npy` file. An object array may hold what `load_pickle` allows.

    A dict that was passed to `np.save` comes back as an array of shape `()`: call `.item()`.
    """
    file = io.BytesIO(_read(path))
    try:
        # Version 3 differs from 2 only in how the names of fields are encoded.
        old = npy.read_magic(file) == (1, 0)
        _, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
        if not dtype.hasobject:
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)
    except Exception as error:  # NumPy's header parser raises many kinds.
        raise InputError(
            f"{path} is not a complete .npy file ({error}). Save it again with numpy.save."
        ) from error
    array = unpickle(file, path)
    if not isinstance(array, np.ndarray):
        raise InputError(f"{path} holds no array. Save it again with numpy.save.")
    return array


def _read(path: str | os.PathLike[str]) -> bytes:
    try:
        return (path if isinstance(path, Path) else Path(path)).read_bytes()  # It may be remote.
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def unpickle(file: io.BytesIO, path: str | os.PathLike[str]) -> Any:
    try:
        # Python 2 wrote the data of an array as a string, which only latin1 keeps intact.
        return _Unpickler(file, encoding="latin1").load()
    except _ForbiddenNameError as error:
        raise InputError(
            f"{path} holds a pickled {error}. Only NumPy arrays and plain containers are read, "
            "since anything else could run code. Save the values as NumPy arrays."
        ) from None
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"{path} is damaged or is not a pickle ({type(error).__name__}: {error}). "
            "Write or copy it again."
        ) from error


class _ForbiddenNameError(Exception):
    pass


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str, /) -> Any:
        modern = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
        if (modern, name) not in _ALLOWED:
            raise _ForbiddenNameError(f"{module}.{name}")
        return _ALLOWED[modern, name]


def _empty_array(*_: object) -> np.ndarray:
    """Returns an array for the pickle's next instruction to fill."""
    return np.empty(0, np.int8)


def _from_buffer(
    buffer: bytes,
    dtype: np.dtype,
    shape: tuple[int, ...],
    order: Any,
    axis_order: tuple[int, ...] | None = None,
) -> np.ndarray:
    flat = np.frombuffer(buffer, dtype)
    if axis_order is None:
        return flat.reshape(shape, order=order)
    return flat.reshape(shape).transpose(axis_order)


def _scalar(dtype: np.dtype, data: bytes | str) -> Any:
    if dtype.itemsize == 0:  # An empty string.
        return dtype.type()
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype)[0]


def _latin1_bytes(text: str = "", encoding: str = "latin1") -> bytes:
    """Protocols below 3 spell bytes as a call that encodes a string."""
    return text.encode("latin1")


_ALLOWED: dict[tuple[str, str], Any] = {
    # Pickles name ndarray only as an argument. The class itself could be called on raw pointers.
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): np.dtype,
    ("numpy._core.multiarray", "_reconstruct"): _empty_array,
    ("numpy._core.multiarray", "scalar"): _scalar,
    ("numpy._core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): _latin1_bytes,
    ("builtins", "bytes"): _latin1_bytes,
    ("builtins", "bytearray"): bytearray,
    ("builtins", "complex"): complex,
    ("builtins", "frozenset"): frozenset,
    ("builtins", "set"): set,
    ("collections", "OrderedDict"): collections.OrderedDict,
}
