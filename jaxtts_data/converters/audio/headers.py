"""Checks of what containers claim against what they hold.

libsndfile reads a truncated file short, and believes a length that is too small, without a word.
"""

import functools
import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, Literal

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.converters import limits
from jaxtts_data.converters.utterance import RejectedError

PLAIN_WAV = struct.Struct("<4sI8sIHHIIHH4sI")

# What programs write as the length when they write to a pipe.
_PLACEHOLDERS = (range(0x7FFF_0000, 0x8001_0000), range(0xFFFF_0000, 0x1_0000_0000))
_CHUNK_NAME = re.compile(rb"[A-Za-z0-9_ ]{4}")
_LONGEST_OGG_PAGE = 65_307
_SHORT_BY_LOG = re.compile(
    r"^\s*(?:data|SSND|riff|Riff size|Data Size)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE
)
# Kilobits a second, by the code in a frame's header. 0 marks a code that gives no bit rate.
_MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_SEARCH_BYTES = 1 << 16


class Window(io.RawIOBase):
    """`head`, followed by `size` bytes of `file` from `offset`. Closing it leaves `file` open."""

    def __init__(self, file: "Readable", offset: int, size: int, head: bytes = b"") -> None:
        self._file, self._offset, self._head = file, offset, head
        self._size = len(head) + size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = min(max(0, offset + (0, self._position, self._size)[whence]), 1 << 62)
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = max(0, min(len(buffer), self._size - self._position))
        data = self._head[self._position : self._position + wanted]
        if len(data) < wanted:
            start = self._offset + self._position + len(data) - len(self._head)
            data += read_at(self._file, start, wanted - len(data))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


Readable = IO[bytes] | Window


def read_at(file: Readable, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size) or b""


def truncated(detail: str) -> RejectedError:
    return RejectedError("truncated_audio", f"is cut short: {detail}. Copy it again.")


def plain_wav_rate(head: bytes, size: int) -> int | None:
    """The rate of a whole mono WAV of 16 bits that holds nothing else. None for any other file.

    Every byte of such a header follows from the rate and the file's size, so all of it is checked.
    """
    rate, data = int.from_bytes(head[24:28], "little"), size - PLAIN_WAV.size
    if rate not in limits.SAMPLE_RATES or data % 2 or not 0 < data < _PLACEHOLDERS[0].start:
        return None
    form = (16, 1, 1, rate, 2 * rate, 2, 16)
    header = PLAIN_WAV.pack(b"RIFF", size - 8, b"WAVEfmt ", *form, b"data", data)
    is_compressed = head.startswith((b"wvpk", b"OggS"), PLAIN_WAV.size)  # As libsndfile checks.
    return rate if head.startswith(header) and not is_compressed else None


def repair_wav(file: Readable, size: int) -> Window | None:
    """Returns the file with the true length in its header, or None if that is there already."""
    head = read_at(file, 0, 12)
    order: Literal["little", "big"] = "big" if head.startswith(b"RIFX") else "little"
    offset = 12
    while (chunk := read_at(file, offset, 8))[:4] != b"data" or len(chunk) < 8:
        if len(chunk) < 8:
            if int.from_bytes(head[4:8], order) + 8 > size:
                raise truncated("it ends before its samples begin")
            return None
        if not _CHUNK_NAME.match(chunk):
            return None
        length = int.from_bytes(chunk[4:], order)
        offset += 8 + length + length % 2
    start = offset + 8
    claimed, present = int.from_bytes(chunk[4:], order), size - start
    if claimed > present:
        streamed = any(claimed in values for values in _PLACEHOLDERS)
        outer = int.from_bytes(head[4:8], order)
        # The file is whole if its outer length is right. Some writers count the header in both.
        if not (streamed or outer + 8 == size or outer == claimed == size):
            raise truncated(f"it holds {present:,} of {claimed:,} bytes of samples")
    elif _only_tags_follow(file, start + claimed, size, order):
        return None
    header = read_at(file, 0, offset + 4) + min(present, 0xFFFF_FFFF).to_bytes(4, order)
    total = min(size - 8, 0xFFFF_FFFF).to_bytes(4, order)
    return Window(file, start, present, header[:4] + total + header[8:])


def wide_integer_blocks(file: Readable) -> Iterator[tuple[int, Array]] | None:
    """Decodes a WAV of 33 to 64 bit integers, which libsndfile does not. None for any other."""
    head = read_at(file, 0, 1024)
    form, data = head.find(b"fmt ") + 8, head.find(b"data") + 8
    if not head.startswith(b"RIFF") or not 8 <= form <= data - 24:
        return None
    tag, channels, rate, _, frame = struct.unpack_from("<HHIIH", head, form)
    tag = int.from_bytes(head[form + 24 : form + 26], "little") if tag == 0xFFFE else tag
    if tag != 1 or not channels or frame % channels or not 4 < frame // channels <= 8:
        return None
    end, step = data + int.from_bytes(head[data - 4 : data], "little"), frame << 12

    def blocks() -> Iterator[tuple[int, Array]]:
        for start in range(data, end, step):
            raw = read_at(file, start, min(step, end - start))
            whole = np.frombuffer(raw, np.uint8, len(raw) // frame * frame)
            top = np.ascontiguousarray(whole.reshape(-1, channels, frame // channels)[:, :, -4:])
            yield rate, (top.view("<i4")[:, :, 0] / 2**31).astype(np.float32)

    return blocks()


def _only_tags_follow(file: Readable, end: int, size: int, order: Literal["little", "big"]) -> bool:
    if size - end < 8:
        return True
    for offset in (end + end % 2, end):  # Not every writer pads to an even length.
        chunk = read_at(file, offset, 8)
        fits = int.from_bytes(chunk[4:], order) <= size - offset
        if chunk.startswith((b"ID3", b"id3", b"TAG", b"LIST", b"APETAGEX")):
            return True
        if fits and _CHUNK_NAME.match(chunk) and not chunk.startswith(b"RIFF"):
            return True
    if read_at(file, end + end % 2, 4) == b"RIFF":
        raise _joined("WAV")
    return size - end <= 4096 and not read_at(file, end, 4096).strip(b"\0")


def check_ogg(file: Readable, size: int) -> None:
    """The last page must be whole, be marked as the last, and belong to the first stream."""
    tail = read_at(file, max(0, size - 2 * _LONGEST_OGG_PAGE), 2 * _LONGEST_OGG_PAGE)
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    segments = page[26] if len(page) > 26 else 0
    if len(page) < 27 + segments + sum(page[27 : 27 + segments]) or not page[5] & 4:
        raise truncated("its last Ogg page is missing")
    if page[14:18] != read_at(file, 14, 4):
        raise _joined("Ogg")


def check_sphere(file: Readable, frames: int) -> None:
    claim = re.search(rb"sample_count -i (\d{1,18})", read_at(file, 0, 1024))
    if claim and int(claim[1]) > frames:
        raise truncated(f"it holds {frames:,} of {int(claim[1]):,} samples")


def check_log(log: str) -> None:
    """For AIFF, AU, CAF, W64 and RF64, where libsndfile logs the lengths that it corrected."""
    for claimed, present in _SHORT_BY_LOG.findall(log):
        if int(claimed) > int(present) + 8 and not any(int(claimed) in p for p in _PLACEHOLDERS):
            raise truncated(f"it holds {int(present):,} of {int(claimed):,} bytes")


def _joined(kind: str) -> RejectedError:
    return RejectedError(
        "corrupt_audio",
        f"holds several {kind} files joined byte for byte, and only the first can be read. "
        "Join them with an audio program instead.",
    )


@dataclass(frozen=True)
class _Frame:
    """A frame's size in bytes, where in it a Xing tag would start, and its sample rate."""

    size: int
    tag_offset: int
    rate: int


def after_id3(file: Readable, offset: int = 0) -> int:
    """The first offset from `offset` on that is not in an ID3v2 tag."""
    while len(tag := read_at(file, offset, 10)) == 10 and tag.startswith(b"ID3"):
        size = functools.reduce(lambda total, byte: total << 7 | byte & 0x7F, tag[6:], 0)
        offset += 10 + size + (10 if tag[5] & 0x10 else 0)
    return offset


def repair_mp3(file: Readable, size: int) -> Window | None:
    """The MP3's frames behind a Xing header with their true count, or None if it needs no repair.

    Without that optional header, libsndfile estimates a length from the first frame and reads no
    further. With it, libsndfile does not report a file that was cut short. We count the frames
    ourselves, since mutagen estimates too and is under the GPL, and PyAV is a large extra.

    Raises:
        RejectedError: if the file is cut short.
    """
    start = _next_frame(file, after_id3(file), size)
    first = None if start is None else _frame(read_at(file, start, 4))
    if start is None or first is None:
        return None
    header, tag = read_at(file, start, 4), read_at(file, start + first.tag_offset, 12)
    claimed = None
    if tag.startswith((b"Xing", b"Info")) and len(tag) == 12:
        claimed = int.from_bytes(tag[8:]) if tag[7] & 1 else None
        start += first.size
    count, end, ends_in_frame = _count_frames(file, start, size)
    # Encoders disagree on whether the header's own frame counts.
    if claimed and abs(count - claimed) <= 1 and not (ends_in_frame and count < claimed):
        return None
    if claimed and count < claimed:
        raise truncated(f"it holds {count:,} of {claimed:,} MP3 frames")
    if ends_in_frame or not count:
        raise truncated("it ends in the middle of an MP3 frame")
    return Window(file, start, end - start, _xing_frame(header, count))


def _count_frames(file: Readable, offset: int, size: int) -> tuple[int, int, bool]:
    """The number of whole frames, where the last one ends, and whether a part of one follows."""
    count, end = 0, offset
    block, base = b"", offset
    while offset < size:
        if offset + 4 > base + len(block):
            block, base = read_at(file, offset, 1 << 20), offset
        header = block[offset - base : offset - base + 4]
        frame = _frame(header)
        if frame is None:
            if len(header) < 4:
                return count, end, header.startswith(b"\xff")
            following = _next_frame(file, max(after_id3(file, offset), offset + 1), size)
            if following is None:
                break
            offset = following
        elif offset + frame.size > size:
            return count, end, True
        else:
            count += 1
            offset = end = offset + frame.size
    return count, end, False


def _next_frame(file: Readable, offset: int, size: int) -> int | None:
    """The offset of the next frame, or None.

    Bytes in a tag can look like one header by chance. So a frame counts only if two more follow
    it, or if its run of frames starts at `offset` or ends with the file.
    """
    block = read_at(file, offset, _SEARCH_BYTES)
    place = block.find(b"\xff")
    while place >= 0:
        position, rates = offset + place, list[int]()
        while len(rates) < 3 and (frame := _frame(read_at(file, position, 4))):
            position += frame.size
            rates.append(frame.rate)
        if len(set(rates)) == 1 and (len(rates) == 3 or position == size or place == 0):
            return offset + place
        place = block.find(b"\xff", place + 1)
    return None


@functools.lru_cache(maxsize=4096)
def _frame(header: bytes) -> _Frame | None:
    """The Layer III frame that these four bytes start, or None if they start none."""
    if len(header) < 4 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return None
    version, rate_code = header[1] >> 3 & 3, header[2] >> 2 & 3
    is_mpeg1, mono = version == 3, header[3] >> 6 == 3
    kilobits = (_MPEG1_KILOBITS if is_mpeg1 else _MPEG2_KILOBITS)[header[2] >> 4]
    if version == 1 or rate_code == 3 or not kilobits:
        return None
    rate = (44_100, 48_000, 32_000)[rate_code] >> {3: 0, 2: 1, 0: 2}[version]
    size = (144_000 if is_mpeg1 else 72_000) * kilobits // rate + (header[2] >> 1 & 1)
    side_information = (17 if mono else 32) if is_mpeg1 else (9 if mono else 17)
    return _Frame(size, 4 + side_information, rate)


def _xing_frame(like: bytes, count: int) -> bytes:
    """A silent frame that gives `count` as the length, in the format of the header `like`."""
    # It has no checksum and no padding, and a bit rate at which the tag fits.
    header = bytes([0xFF, like[1] | 1, 0x90 | like[2] & 0x0C, like[3]])
    frame = _frame(header)
    assert frame is not None
    tag = b"Xing" + (1).to_bytes(4) + count.to_bytes(4)
    return (header.ljust(frame.tag_offset, b"\0") + tag).ljust(frame.size, b"\0")
