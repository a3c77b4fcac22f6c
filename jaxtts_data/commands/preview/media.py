"""Sound and arrays as players and pictures that carry their own data."""

import base64
import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array, encode_audio, resample, to_float
from jaxtts_data.base.html import Html, dim, join, round_numbers, tag
from jaxtts_data.features.mel import Mel

_PLAYER_RATE = 24000
LONGEST_SECONDS = 20
_COLUMNS, _BANDS = 720, 64
_LEVELS = 32
_MOST_LINES, _LINE_PIXELS, _CHARACTERS_A_LINE = 10, 17, 110
# The range of a spectrogram's colours, as natural logarithms of a band's magnitude.
_QUIET, _LOUD = -8.5, 0.5
_COLOURS = np.array([(8, 8, 28), (62, 24, 110), (170, 52, 112), (244, 128, 70), (252, 246, 190)])


class Mark(NamedTuple):
    """A labelled part of a strip. From 0 to 0.5 is the first half of what is not padding."""

    label: str
    start: float
    end: float


def track(name: str, caption: str, body: Html, player: str = "") -> Html:
    """A name and a player on the left, and a strip or text on the right."""
    left = tag("div", tag("code", name), " ", tag("span", caption, class_="dim"), player)
    return tag("div", left, tag("div", body), class_="track")


def player(audio: Array, rate: int) -> Html:
    """Plays the start of the audio, as MP3."""
    if not len(audio):
        return Html()
    kept = _finite(to_float(audio[: LONGEST_SECONDS * rate]))
    samples = np.clip(resample(kept, rate, _PLAYER_RATE), -1, 1)
    mp3 = encode_audio(samples, _PLAYER_RATE, "MP3")
    made = tag("audio", controls="", src=_address("audio/mpeg", mp3))
    if len(kept) < len(audio):
        return join([made, dim(f"Plays the first {LONGEST_SECONDS} s.")])
    return made


def spectrogram(audio: Array, rate: int) -> Array:
    """Mel levels from 0 to 1, on one scale for all clips. Its cost does not grow with length."""
    size = 1024 if rate > 16000 else 512
    audio = np.pad(audio, (0, max(0, size - len(audio))))
    starts = np.linspace(0, len(audio) - size, min(_COLUMNS, len(audio) // 64)).astype(int)
    frames = _finite(to_float(audio[starts[:, None] + np.arange(size)]))
    mel = Mel(
        sample_rate=rate,
        num_mels=_BANDS,
        center=False,
        fft_size=size,
        win_length=size,
        hop_length=size,
    )
    return np.asarray((mel(frames.ravel()) - _QUIET) / (_LOUD - _QUIET))


def levels(array: Array) -> Array:
    """Levels from 0 to 1 for any array with time on its last axis. One of rank 1 is a curve."""
    values = _finite(_thinned(array, -1, _COLUMNS).astype(np.float64))
    low = min(values.min(), 0) if values.ndim == 1 else values.min()
    values = (values - low) / (values.max() - low or 1)
    if values.ndim == 1:
        return np.where(np.linspace(0, 1, _BANDS)[:, None] <= values, 0.7, 0)
    return _thinned(values.reshape(-1, values.shape[-1]), 0, 2 * _BANDS)


def strip(picture: Array, real: float = 1, marks: Sequence[Mark] = (), width: float = 1) -> Html:
    """A picture along time. It fills the share `real`, and the rest is hatched as padding."""
    style = f"width:{real:.2%}" + ";image-rendering:pixelated" * (min(picture.shape) < _BANDS)
    parts = [tag("img", src=_address("image/png", _png(picture[::-1])), alt="", style=style)]
    for label, start, end in marks:
        left, right = start * real, min(end, 1) * real
        parts.append(tag("div", class_="mark", style=f"left:{left:.2%};width:{right - left:.2%}"))
        side = f"left:{left:.2%}" if left < 0.7 else f"right:{1 - right:.2%}"
        parts.append(tag("span", label, style=side))
    return tag("div", *parts, class_="strip", style=f"width:{width:.1%}")


def spans(marks: Sequence[Mark]) -> Html:
    """Labelled boxes along time, such as words. Each takes the first line where its label fits."""
    boxes, free_from = [], [0.0]
    for label, start, end in marks:
        if not 0 <= start < 1:
            continue
        if min(free_from) > start and len(free_from) < _MOST_LINES:
            free_from.append(0)
        line = int(np.argmin(np.maximum(free_from, start)))
        free_from[line] = start + (len(label) + 0.5) / _CHARACTERS_A_LINE
        style = f"left:{start:.2%};width:{min(end, 1) - start:.2%};top:{line * _LINE_PIXELS}px"
        boxes.append(tag("span", label, style=style))
    return tag("div", *boxes, class_="spans", style=f"height:{len(free_from) * _LINE_PIXELS}px")


def ruler(seconds: float) -> Html:
    """The time axis of the strips above it."""
    ticks = (tick for tick in round_numbers(seconds, most=10) if tick < 0.96 * seconds)
    made = (tag("span", f"{tick:g} s", style=f"left:{tick / seconds:.2%}") for tick in ticks)
    return tag("div", *made, class_="ruler")


def _finite(values: Array) -> Array:
    return np.nan_to_num(values, posinf=0, neginf=0)


def _thinned(array: Array, axis: int, most: int) -> Array:
    size = array.shape[axis]
    return array.take(np.linspace(0, size - 1, min(size, most)).round().astype(int), axis)


def _png(picture: Array) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    places = np.linspace(0, len(_COLOURS) - 1, _LEVELS)
    palette = np.stack([np.interp(places, range(len(_COLOURS)), c) for c in _COLOURS.T], axis=1)
    pixels = (np.clip(picture, 0, 1) * (_LEVELS - 1)).round().astype(np.uint8)
    lines = np.pad(pixels, ((0, 0), (1, 0)))  # Each line starts with its filter: none.
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", *pixels.shape[::-1], 8, 3, 0, 0, 0),
        b"PLTE" + palette.astype(np.uint8).tobytes(),
        b"IDAT" + zlib.compress(lines.tobytes()),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def _address(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
