"""Checks of what containers claim against what they hold.

libsndfile reads a truncated file short, and believes a length that is too small, without a word.
"""

import re
import struct
from collections.abc import Iterator
from typing import Literal

import numpy as np

from jaxtts_data.base.audio import Array

from ..utterance import RejectedError
from .window import Readable, Window, read_at

# What programs write as the length when they write to a pipe.
_PLACEHOLDERS = (range(0x7FFF_0000, 0x8001_0000), range(0xFFFF_0000, 0x1_0000_0000))
_CHUNK_NAME = re.compile(rb"[A-Za-z0-9_ ]{4}")
_LONGEST_OGG_PAGE = 65_307
_SHORT_BY_LOG = re.compile(
    r"^\s*(?:data|SSND|riff|Riff size|Data Size)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE
)


def truncated(detail: str) -> RejectedError:
    return RejectedError("truncated_audio", f"is cut short: {detail}. Copy it again.")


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
