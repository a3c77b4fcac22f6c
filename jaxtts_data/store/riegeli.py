"""Reading parts of an ArrayRecord file without that library, which takes only whole entries.

The file is a sequence of Riegeli chunks, each with one uncompressed entry, and then a footer that
lists them. Every 64 KiB, wherever that falls, a header of 24 bytes interrupts the data. An *offset*
here counts the data alone, as if those headers were not there.

Riegeli's own hashes are not checked: the caller checks what it reads.
"""

import functools
from collections.abc import Callable

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import DamageError
from jaxtts_data.files.location import OpenFile

Fill = Callable[[int, memoryview], None]
"""Fills a buffer with a file's data from an offset on."""

_PAGE, _PAGE_HEADER, _CHUNK_HEADER = 1 << 16, 24, 40
_PAGE_DATA = _PAGE - _PAGE_HEADER
# The footer's most bytes for each entry, and the protobuf tag of a chunk's position in it.
_FOOTER_BYTES, _POSITION_TAG = 16, 8
# The headers are read into this, by any thread, and never looked at.
_DISCARDED = memoryview(bytearray(_PAGE_HEADER))


def filling(file: OpenFile) -> Fill:
    """Each call of the result is one read, straight into the buffer."""
    return functools.partial(_fill, file)


def _fill(file: OpenFile, offset: int, out: memoryview) -> None:
    pages, within = divmod(offset, _PAGE_DATA)
    start, size, first = pages * _PAGE + _PAGE_HEADER + within, len(out), _PAGE_DATA - within
    buffers = [out[:first]]
    for place in range(first, size, _PAGE_DATA):
        buffers += _DISCARDED, out[place : place + _PAGE_DATA]
    if size:
        file.read_into(buffers, start, start + size + len(buffers) // 2 * _PAGE_HEADER)


def read(fill: Fill, offset: int, size: int) -> memoryview:
    out = np.empty(size, np.uint8).data
    fill(offset, out)
    return out.toreadonly()


def find_chunks(fill: Fill, size: int, entries: int) -> Array:
    """The offset of each entry's chunk, and then that of the footer. It takes one read."""
    start = _offset(max(0, size - 2 * _PAGE - 1024 - _FOOTER_BYTES * entries))
    tail = read(fill, start, _offset(size) - start)
    try:
        # The last page says where the footer is.
        footer_start = _offset(int(_varints(entry_in(tail[-_PAGE_DATA:]))[1]))
        if not start <= footer_start < size:
            raise DamageError("its last block points to no footer")
        footer = entry_in(tail[footer_start - start :])
        # The footer first describes the file: a tag, a length, and that many bytes.
        length_bytes = 1 + (footer[1] >= 128)
        skipped = 1 + length_bytes + int(_varints(footer[1 : 1 + length_bytes])[0])
        pairs = _varints(footer[skipped:]).reshape(-1, 2)
    except (IndexError, ValueError) as error:
        raise DamageError("its footer cannot be parsed") from error
    positions = pairs[pairs[:, 0] == _POSITION_TAG, 1].tolist()
    offsets = np.array([*map(_offset, positions), footer_start])
    if len(offsets) != entries + 1 or offsets[0] < 0 or (np.diff(offsets) <= 0).any():
        raise DamageError(f"its footer does not list {entries} records")
    return offsets


def entry_in(chunk: memoryview) -> memoryview:
    """The entry of the chunk that these bytes start with."""
    stop = _CHUNK_HEADER + int.from_bytes(chunk[8:16], "little")
    start = stop - int.from_bytes(chunk[32:40], "little")
    if not _CHUNK_HEADER < start <= stop <= len(chunk):
        raise DamageError("a chunk's header is wrong")
    return chunk[start:stop]


def entry_offset(chunk_offset: int, entry_size: int) -> int:
    """Where an entry starts. Before it are two bytes, and its size in digits of 7 bits."""
    return chunk_offset + _CHUNK_HEADER + 2 + -(-entry_size.bit_length() // 7)


def _offset(position: int) -> int:
    """The offset of a position in the file."""
    pages, within = divmod(position, _PAGE)
    return pages * _PAGE_DATA + max(0, within - _PAGE_HEADER)


def _varints(data: memoryview) -> Array:
    codes = np.frombuffer(data, np.uint8).astype(np.int64)
    ends = np.flatnonzero(codes < 128) + 1
    starts = np.append(0, ends[:-1])
    places = np.arange(len(codes)) - np.repeat(starts, ends - starts)
    return np.add.reduceat((codes & 127) << (7 * places), starts)
