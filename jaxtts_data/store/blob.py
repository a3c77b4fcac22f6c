"""Named arrays and strings as one safetensors blob.

The safetensors package copies every array that it loads, and orders metadata at random. Reading
must not copy and writing must be reproducible, so the few lines of the format are written here.
"""

import json
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array

DTYPES = {
    "BOOL": np.dtype("bool"),
    **{f"U{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"I{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_CODES = {dtype.name: code for code, dtype in DTYPES.items()}
_parse = json.JSONDecoder().raw_decode


def storable(dtype: np.dtype[np.generic]) -> bool:
    return dtype.name in _CODES


def pack(arrays: Mapping[str, Array], strings: Mapping[str, str]) -> bytes:
    header: dict[str, object] = {"__metadata__": dict(strings)}
    chunks, offset = [], 0
    # Widest first keeps every array aligned without gaps, which the format forbids.
    for name, array in sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])):
        code = _CODES[array.dtype.name]
        chunks.append(array.astype(DTYPES[code], copy=False).tobytes())
        span = [offset, offset + array.nbytes]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": span}
        offset += array.nbytes
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *chunks])


def read_header(blob: bytes | memoryview) -> tuple[dict[str, Any], int]:
    """The JSON at the start of a blob, and where the arrays' bytes start."""
    start = 8 + int.from_bytes(blob[:8], "little")
    return _parse(str(blob[8:start], "utf-8"))[0], start


def unpack(
    blob: bytes | memoryview, names: Collection[str] | None = None
) -> tuple[dict[str, Array], dict[str, str]]:
    """Returns read-only views of the arrays (all, or those in `names`), and the strings.

    Raises:
        ValueError, KeyError: if the bytes are not such a blob.
    """
    header, start = read_header(blob)
    strings = header.pop("__metadata__")
    arrays = {}
    for name, entry in header.items():
        if names is None or name in names:
            shape, offset = entry["shape"], start + entry["data_offsets"][0]
            array = np.frombuffer(blob, DTYPES[entry["dtype"]], math.prod(shape), offset)
            arrays[name] = array if len(shape) == 1 else array.reshape(shape)
    return arrays, strings
