"""Finding records in an ArrayRecord file by byte ranges.

The file is a sequence of Riegeli chunks, cut by a header at the start of every 64 KiB block. Ours
have one uncompressed record a chunk. A footer chunk lists those, and the last block points to it.
The chunks' own hashes are not checked here: the caller checks what it decodes.
"""

from collections.abc import Callable

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import DamageError

Fetch = Callable[[int, int], bytes]
"""Takes a start and a stop, and returns those bytes of the file."""

_BLOCK, _BLOCK_HEADER, _CHUNK_HEADER = 1 << 16, 24, 40
# The footer's most bytes for each record, and the protobuf tag of a chunk's offset in it.
_ENTRY_BYTES, _OFFSET_TAG = 16, 8


def read_offsets(fetch: Fetch, size: int, records: int) -> Array:
    """Where each record's chunk starts, and then where the last one ends. One request."""
    start = max(0, size - 2 * _BLOCK - 1024 - _ENTRY_BYTES * records)
    tail = fetch(start, size)
    try:
        postscript = _values(tail[-_BLOCK:], size - _BLOCK)
        footer_start = int(_varints(postscript)[1])
        if not start <= footer_start < size:
            raise DamageError("its last block points to no footer")
        footer = _values(tail[footer_start - start :], footer_start)
        # The first entry describes the file. It is a tag, a length, and that many bytes.
        length_bytes = 1 + (footer[1] >= 128)
        skipped = 1 + length_bytes + int(_varints(footer[1 : 1 + length_bytes])[0])
        pairs = _varints(footer[skipped:]).reshape(-1, 2)
    except (IndexError, ValueError) as error:
        raise DamageError("its footer cannot be parsed") from error
    offsets = np.append(pairs[pairs[:, 0] == _OFFSET_TAG, 1], footer_start)
    if len(offsets) != records + 1 or offsets[0] < 0 or (np.diff(offsets) <= 0).any():
        raise DamageError(f"its footer does not list {records} records")
    return offsets


def read_record(fetch: Fetch, offsets: Array, row: int) -> bytes:
    start, stop = offsets[row : row + 2].tolist()
    return _values(fetch(start, stop), start)


def _values(data: bytes, position: int) -> bytes:
    """The records, joined, of the chunk that `data` starts with, at `position` in the file."""
    view = memoryview(data)
    blocks = range(-(position % _BLOCK), len(data), _BLOCK)
    chunk = b"".join(view[max(0, at + _BLOCK_HEADER) : at + _BLOCK] for at in blocks)
    stop = _CHUNK_HEADER + int.from_bytes(chunk[8:16], "little")
    start = stop - int.from_bytes(chunk[32:40], "little")
    if not _CHUNK_HEADER < start <= stop <= len(chunk):
        raise DamageError("a chunk's header is wrong")
    return chunk[start:stop]


def _varints(data: bytes) -> Array:
    codes = np.frombuffer(data, np.uint8).astype(np.int64)
    ends = np.flatnonzero(codes < 128) + 1
    starts = np.append(0, ends[:-1])
    places = np.arange(len(codes)) - np.repeat(starts, ends - starts)
    return np.add.reduceat((codes & 127) << (7 * places), starts)
