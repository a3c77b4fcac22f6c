"""A shard's table: where each array of each record lies, and the checksums of its blocks.

With it, any part of any array can be read and checked without the rest. The file is a safetensors
blob of uint64 arrays, which docs/format.md describes.
"""

import array
import functools
import itertools
import json
import math
import struct
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import file_hasher
from jaxtts_data.base.errors import DamageError
from jaxtts_data.corpus import flac, record
from jaxtts_data.corpus.manifest import File
from jaxtts_data.storage.location import Content, OpenFile

BLOCK_BYTES = 32 << 10
HEADER = "_header"
"""Stands for the bytes before a record's arrays, which hold its labels and fields."""


class Kind(NamedTuple):
    """How an array is stored.

    Attributes:
        layout: "plain" for values that lie together, "parts" for those of a long recording, which
            lie in several entries, or "flac". The last two are described by extents.
    """

    dtype: np.dtype[Any]
    rank: int
    layout: str


class Place(NamedTuple):
    """Where one record's array lies.

    Attributes:
        offset, checksum: Of all its bytes, if it is plain.
        first_block, blocks: Its share of the table's `checksums` if it is plain and longer than
            one block, or else of the table's `extents`.
    """

    kind: Kind
    offset: int
    checksum: int
    first_block: int
    blocks: int
    shape: tuple[int, ...]


Range = tuple[str, int, int, tuple[int, np.dtype[Any], tuple[int, ...]] | None]
"""An array's name, the offsets between which it lies and, if it is plain, its checksum, dtype and
shape. Named tuples would take longer to make than a small array takes to read."""


class Extent(NamedTuple):
    """One block of an array that is not plain: its first value's number, and its bytes."""

    start: int
    offset: int
    size: int
    checksum: int


class Table:
    """Looks places up in a table's bytes, which may be mapped. Threads can share it."""

    def __init__(self, content: Content) -> None:
        arrays, strings = record.unpack(content)
        # Memory views give Python ints, quickly. There is one for each attribute of `Extent`.
        self.checksums = arrays.pop("_checksums").data
        self.extents = [column.data for column in arrays.pop("_extents").T]
        self.names = [name for name in arrays if name != HEADER]
        self._kinds = [
            Kind(np.dtype(d), rank, how) for d, rank, how in json.loads(strings["kinds"])
        ]
        self._lines = {
            name: (lines.data, struct.Struct(f"<{lines.shape[1]}Q"))
            for name, lines in arrays.items()
        }

    def place(self, number: int, name: str) -> Place | None:
        """None if the record has no such array."""
        if name not in self._lines:
            return None
        lines, layout = self._lines[name]
        line = layout.unpack_from(lines, number * layout.size)
        if not line[0]:
            return None
        kind = self._kinds[line[0] - 1]
        return Place(kind, line[1], line[2], line[3], line[4], line[5 : 5 + kind.rank])

    def ranges(self, number: int, names: Iterable[str]) -> list[Range]:
        """Those of the named arrays that the record has. It is quicker than `place` for each."""
        found: list[Range] = []
        for name in filter(self._lines.__contains__, names):
            lines, layout = self._lines[name]
            line = layout.unpack_from(lines, number * layout.size)
            if not line[0]:
                continue
            dtype, rank, how = self._kinds[line[0] - 1]
            if how == "plain":
                start, shape = line[1], line[5 : 5 + rank]
                plain = line[2], dtype, shape
                found.append((name, start, start + math.prod(shape) * dtype.itemsize, plain))
            else:
                _, offsets, sizes, _ = self.extents
                last = line[3] + line[4] - 1
                found.append((name, offsets[line[3]], offsets[last] + sizes[last], None))
        return found


class TableMaker:
    """Is shown a shard's entries in order. Their offsets are known only once the shard is closed.

    Attributes:
        records: How many records the entries so far make.
        sizes: The size of each entry.
    """

    def __init__(self) -> None:
        self.records = 0
        self.sizes: list[int] = []
        # Until `finish`, each offset is within its entry, and comes with that entry's number.
        self._places: dict[str, dict[int, tuple[int, Place]]] = defaultdict(dict)
        self._extents: list[tuple[int, Extent]] = []
        self._checksums: list[int] = []

    def add(self, entry: Content) -> None:
        header, start = record.read_header(entry)
        strings, view = header.pop("__metadata__"), memoryview(entry)
        if "part" not in strings:
            self.records += 1
            self._add_plain(HEADER, np.dtype(np.uint8), (start,), view[:start], 0)
        for name, about in header.items():
            low, high = (start + edge for edge in about["data_offsets"])
            dtype, data = record.DTYPES[about["dtype"]], view[low:high]
            if name == "audio" and strings.get("codec") == "flac":
                runs = flac.runs(bytes(data))
                self._add_extents(
                    Kind(np.dtype("<i2"), 1, "flac"), flac.length(data), runs, data, low
                )
            elif "part" in strings:
                starts = range(0, len(data), BLOCK_BYTES)
                runs = [flac.Run(byte // dtype.itemsize, byte) for byte in starts]
                self._add_extents(Kind(dtype, 1, "parts"), about["shape"][0], runs, data, low)
            else:
                self._add_plain(name, dtype, tuple(about["shape"]), data, low)
        self.sizes.append(len(entry))

    def skip_record(self) -> None:
        """Stands for an entry that nobody reads. The table gives its record no arrays."""
        self.records += 1
        self.sizes.append(0)

    def _add_plain(
        self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...], data: memoryview, offset: int
    ) -> None:
        first, starts = len(self._checksums), range(0, len(data), BLOCK_BYTES)
        if len(starts) > 1:
            self._checksums += [checksum(data[start : start + BLOCK_BYTES]) for start in starts]
        kind, blocks = Kind(dtype, len(shape), "plain"), len(self._checksums) - first
        place = Place(kind, offset, checksum(data), first, blocks, shape)
        self._places[name][self.records - 1] = len(self.sizes), place

    def _add_extents(
        self, kind: Kind, samples: int, runs: list[flac.Run], data: memoryview, offset: int
    ) -> None:
        """Adds to the audio of the latest record, which earlier entries may have begun."""
        empty = Place(kind, 0, 0, len(self._extents), 0, (0,))
        entry, place = self._places["audio"].get(self.records - 1, (0, empty))
        if place.kind.layout == "plain":  # Only now does it turn out to be the first of many parts.
            for n, known in enumerate(self._checksums[place.first_block :][: place.blocks]):
                start, within = n * BLOCK_BYTES // kind.dtype.itemsize, n * BLOCK_BYTES
                self._extents.append(
                    (entry, Extent(start, place.offset + within, BLOCK_BYTES, known))
                )
            place = Place(kind, 0, 0, empty.first_block, place.blocks, place.shape)
        for run, after in itertools.pairwise([*runs, flac.Run(samples, len(data))]):
            block = data[run.byte : after.byte]
            extent = Extent(
                place.shape[0] + run.sample, offset + run.byte, len(block), checksum(block)
            )
            self._extents.append((len(self.sizes), extent))
        place = Place(
            kind, 0, 0, place.first_block, place.blocks + len(runs), (place.shape[0] + samples,)
        )
        self._places["audio"][self.records - 1] = 0, place

    def finish(self, chunks: Sequence[int]) -> bytes:
        """The table's bytes, given the offset of each entry's chunk."""
        offsets = list(map(_entry_offset, chunks, self.sizes))
        kinds: dict[Kind, int] = {}
        extents = [(e.start, offsets[entry] + e.offset, *e[2:]) for entry, e in self._extents]
        arrays = {
            "_checksums": np.array(self._checksums, np.uint64),
            "_extents": np.array(extents, np.uint64).reshape(-1, 4),
        }
        for name, places in self._places.items():
            rank = max(place.kind.rank for _, place in places.values())
            lines = arrays[name] = np.zeros((self.records, 5 + rank), np.uint64)
            for number, (entry, (kind, offset, *rest, shape)) in places.items():
                code = kinds.setdefault(kind, len(kinds) + 1)
                offset += offsets[entry] if kind.layout == "plain" else 0
                lines[number, : 5 + kind.rank] = [code, offset, *rest, *shape]
        listed = json.dumps([[kind.dtype.name, kind.rank, kind.layout] for kind in kinds])
        return record.pack(arrays, {"kinds": listed})


def make_table(file: OpenFile, shard: File) -> bytes:
    """Works a table out from its shard, which is read once, a few MB at a time.

    Raises:
        DamageError: unless the very bytes that were read have the shard's checksum.
    """
    chunks = chunks_of(filling(file), shard)
    maker, state = TableMaker(), file_hasher(shard.checksum)
    for chunk in _read_chunks(file, shard.bytes, chunks, state.update):
        with parsing():
            maker.add(entry_in(chunk))
    if state.hexdigest() != shard.checksum:
        raise DamageError("the file's checksum is wrong")
    return maker.finish(chunks)


@contextmanager
def parsing() -> Iterator[None]:
    """For bytes that have not been checked yet, and so may hold anything."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise DamageError(f"its bytes are not a record ({error})") from error


# Reading parts of an ArrayRecord file without that library, which takes only whole entries. The
# file is a sequence of Riegeli chunks, each with one uncompressed entry, and then a footer that
# lists them. Every 64 KiB, wherever that falls, a header of 24 bytes interrupts the data. An
# *offset* here counts the data alone, as if those headers were not there. Riegeli's own hashes are
# not checked: the caller checks what it reads.

Fill = Callable[[int, memoryview], None]
"""Fills a buffer with a file's data from an offset on."""

_PAGE, _PAGE_HEADER, _CHUNK_HEADER = 1 << 16, 24, 40
_PAGE_DATA = _PAGE - _PAGE_HEADER
_PIECE_BYTES = 64 * _PAGE
# The protobuf tag of a chunk's position in the footer.
_POSITION_TAG = 8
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


def find_chunks(fill: Fill, size: int) -> list[int]:
    """The offset of each entry's chunk, and then that of the footer."""
    last_page = _offset(size - _PAGE)
    try:
        # The last page says where the footer is.
        footer_start = _offset(int(_varints(entry_in(read(fill, last_page, _PAGE_DATA)))[1]))
        if not 0 <= footer_start < last_page:
            raise DamageError("its last block points to no footer")
        footer = entry_in(read(fill, footer_start, last_page - footer_start))
        # The footer first describes the file: a tag, a length, and that many bytes.
        length_bytes = 1 + (footer[1] >= 128)
        skipped = 1 + length_bytes + int(_varints(footer[1 : 1 + length_bytes])[0])
        pairs = _varints(footer[skipped:]).reshape(-1, 2)
    except (IndexError, ValueError) as error:
        raise DamageError("its footer cannot be parsed") from error
    offsets = [*map(_offset, pairs[pairs[:, 0] == _POSITION_TAG, 1].tolist()), footer_start]
    if offsets[0] < 0 or (np.diff(offsets) <= 0).any():
        raise DamageError("its footer lists records out of order")
    return offsets


def chunks_of(fill: Fill, shard: File) -> Sequence[int]:
    """As `find_chunks`, in little memory, for a shard that has not been checked."""
    chunks = find_chunks(fill, shard.bytes)
    if len(chunks) <= shard.records:
        raise DamageError(f"its footer does not list {shard.records} records")
    return array.array("q", chunks)


def _read_chunks(
    file: OpenFile, size: int, offsets: Sequence[int], see: Callable[[memoryview], None]
) -> Iterator[memoryview]:
    """The chunks at these offsets. `see` is shown all the file's bytes, which are read once."""
    waiting, data, start = deque(itertools.pairwise(offsets)), bytearray(), 0
    for position in range(0, size, _PIECE_BYTES):
        piece = np.empty(min(_PIECE_BYTES, size - position), np.uint8)
        file.read_into([piece.data], position, position + len(piece))
        see(piece.data)
        data += piece.reshape(-1, _PAGE)[:, _PAGE_HEADER:].tobytes()
        while waiting and waiting[0][1] <= start + len(data):
            first, end = waiting.popleft()
            yield memoryview(data[first - start : end - start])
            del data[: end - start]
            start = end


def entry_in(chunk: memoryview) -> memoryview:
    """The entry of the chunk that these bytes start with."""
    stop = _CHUNK_HEADER + int.from_bytes(chunk[8:16], "little")
    start = stop - int.from_bytes(chunk[32:40], "little")
    if not _CHUNK_HEADER < start <= stop <= len(chunk):
        raise DamageError("a chunk's header is wrong")
    return chunk[start:stop]


def _entry_offset(chunk_offset: int, entry_size: int) -> int:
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
