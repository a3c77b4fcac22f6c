"""A file of named values that opens without copying, and is checked whole as it opens.

    head      Bytes that the writer put first. They are not checked here.
    values    NumPy arrays as their bytes, and Arrow tables as IPC streams.
    contents  JSON that says where those lie, and holds any other values.
    ending    Where `values` and `contents` start, and the XXH128 of everything after `head`.

Processes that open the same file share one copy of it in memory.
"""

import json
import mmap
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from jaxtts_data.files.local import load

Values = dict[str, Any]
"""By name: NumPy arrays of one dimension, Arrow tables, or JSON values."""

HEAD = "head"
_STARTS = struct.Struct("<QQ")
_CHECKSUM_BYTES = 16
_ALIGNMENT = 64


def append_values(path: Path, name: str, values: Mapping[str, Any]) -> None:
    """Finishes a file whose head, if any, is written. It will open only under this name."""
    with path.open("ab") as file:
        start, contents = file.tell(), {}
        for key, value in values.items():
            contents[key] = _write(file, value)
        starts = _STARTS.pack(start, file.tell())
        file.write(json.dumps(contents).encode() + starts)
    with path.open("ab") as file:
        file.write(_checksum(name, memoryview(load(path))[start:]))


def read_values(path: Path, *, writable: bool = False) -> Values | None:
    """The values and the `HEAD`, or None if the file is missing or damaged.

    With `writable`, the arrays can be changed without changing the file. That keeps it open.
    """
    try:
        content = memoryview(_copy_on_write(path) if writable else load(path))
        body, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
        start, end = _STARTS.unpack(body[-_STARTS.size :])
    except (OSError, ValueError, struct.error):
        return None
    if _checksum(path.name, body[start:]) != checksum:
        return None
    contents = json.loads(bytes(body[end : -_STARTS.size]))
    return {HEAD: body[:start]} | {key: _read(body, entry) for key, entry in contents.items()}


def _write(file: BinaryIO, value: Any) -> dict[str, Any]:
    if not isinstance(value, np.ndarray | pa.Table):
        return {"value": value}
    file.write(bytes(-file.tell() % _ALIGNMENT))
    start = file.tell()
    if isinstance(value, np.ndarray):
        file.write(np.ascontiguousarray(value).data)
        return {"bytes": [start, file.tell()], "dtype": value.dtype.str}
    with pa.ipc.new_stream(file, value.schema) as writer:
        writer.write_table(value)
    return {"bytes": [start, file.tell()]}


def _read(body: memoryview, entry: dict[str, Any]) -> Any:
    if "value" in entry:
        return entry["value"]
    data = body[slice(*entry["bytes"])]
    if "dtype" in entry:
        return np.frombuffer(data, entry["dtype"])
    return pa.ipc.open_stream(pa.py_buffer(data.toreadonly())).read_all()


def _checksum(name: str, data: memoryview) -> bytes:
    return xxhash.xxh3_128_digest(data, xxhash.xxh3_64_intdigest(name.encode()))


def _copy_on_write(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
