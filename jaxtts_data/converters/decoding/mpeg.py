"""Counting the frames of an MP3, which has no length unless its encoder added one.

The length is in an optional first frame, the Xing header. Without it, libsndfile estimates a length
from the first frame's bit rate and reads no further, so the end of the audio can be lost. With it,
libsndfile does not report that a file was cut short. Counting the frames settles both.

The count is written by hand because a core install must give these results. mutagen is under the
GPL, and it estimates the length as libsndfile does. PyAV can count frames, but is a large extra.
"""

import functools
from dataclasses import dataclass

from .headers import truncated
from .window import Readable, Window, read_at

# Kilobits a second, by the code in a frame's header. 0 marks a code that gives no bit rate.
_MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_SEARCH_BYTES = 1 << 16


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
