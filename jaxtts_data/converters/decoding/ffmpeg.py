"""The containers that libsndfile does not read, through PyAV."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import import_extra

from ..utterance import RejectedError
from .headers import truncated
from .window import Readable, read_at

_MAGIC = {b"\x1aE\xdf\xa3": "matroska", b"0&\xb2u\x8ef\xcf\x11": "asf", b"#!AMR": "amr"}
# AAC pads both ends, and containers round their durations.
_SLACK_SECONDS = 0.25


def container_of(head: bytes) -> str | None:
    """FFmpeg's name for a file that starts so.

    FFmpeg is never left to guess, since it would also accept a playlist and open what that names.
    """
    if head[4:8] == b"ftyp":
        return "mp4"
    if len(head) > 1 and head[0] == 0xFF and head[1] & 0xF6 == 0xF0:
        return "aac"
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)


def decode(file: Readable, size: int, container: str) -> Iterator[tuple[int, Array]]:
    """Yields the rate and float32 samples of shape `(n, channels)`, a frame at a time."""
    av = import_extra("av", extra="av", purpose="Decoding m4a, AAC, WMA or WebM audio")
    if container == "mp4":
        _check_boxes(file, size)
    file.seek(0)
    # Before PyAV 19, a tag that is not UTF-8 is an error unless this option says otherwise.
    lenient = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        with av.open(file, format=container, **lenient) as opened:
            if not opened.streams.audio:
                raise RejectedError("not_audio", "has no audio stream.")
            yield from _frames(av, opened, container)
    except av.FFmpegError as error:
        raise RejectedError("corrupt_audio", f"cannot be decoded: {error.strerror}.") from error


def _frames(av: Any, opened: Any, container: str) -> Iterator[tuple[int, Array]]:
    stream = opened.streams.audio[0]
    if stream.codec_context is None:
        raise RejectedError("corrupt_audio", "is in a codec that FFmpeg does not know.")
    seconds, layout = 0.0, None
    to_float = av.AudioResampler(format="fltp")
    for frame in opened.decode(stream):
        layout = layout or (frame.sample_rate, frame.layout.name)
        if layout != (frame.sample_rate, frame.layout.name):
            raise RejectedError("corrupt_audio", "changes its rate or its channels midway.")
        for planar in to_float.resample(frame):
            seconds += planar.samples / planar.sample_rate
            yield planar.sample_rate, np.ascontiguousarray(planar.to_ndarray().T)
    # Bare AAC and AMR have no length: FFmpeg guesses one.
    if container not in ("aac", "amr") and len(opened.streams) == 1 and opened.duration:
        claimed = opened.duration / av.time_base
        if seconds < claimed - _SLACK_SECONDS:
            raise truncated(f"it holds {seconds:.2f} of {claimed:.2f} s")


def _check_boxes(file: Readable, size: int) -> None:
    offset = 0
    while len(box := read_at(file, offset, 16)) >= 8 and box[4:8].isalpha():
        length = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
        if length < 8:
            return
        offset += length
        if offset > size:
            raise truncated(f"it holds {size:,} of at least {offset:,} bytes")
