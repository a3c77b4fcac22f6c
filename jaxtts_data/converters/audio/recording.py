"""Opening any audio as a `Recording`: mono samples of a known, true length."""

import io
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from jaxtts_data.base.audio import Array, ForwardOnly, memory_file, to_float
from jaxtts_data.base.errors import import_extra
from jaxtts_data.converters import limits
from jaxtts_data.converters.audio import headers
from jaxtts_data.converters.audio.headers import (
    Readable,
    Window,
    after_id3,
    read_at,
    repair_mp3,
    truncated,
)
from jaxtts_data.converters.utterance import Command, Encoded, RejectedError, Span, Tracks

_MAGIC = {b"\x1aE\xdf\xa3": "matroska", b"0&\xb2u\x8ef\xcf\x11": "asf", b"#!AMR": "amr"}
# AAC pads both ends, and containers round their durations.
_SLACK_SECONDS = 0.25
_BLOCK_VALUES = 1 << 20
_SPOOL_BYTES = 16 << 20
_UNKNOWN_LENGTH = 2**62
_EXACT_SUBTYPES = ("PCM_", "FLOAT", "DOUBLE", "ULAW", "ALAW")
# In mean squares: an average that is 20 dB under its channels, and channels that are under -60 dB.
_CANCELLED, _SILENT = 1e-2, 1e-6
_UNRECOGNISED = 1  # libsndfile's SF_ERR_UNRECOGNISED_FORMAT.


@dataclass(frozen=True)
class Recording:
    """`read(start, stop)` returns those samples, as int16 or float32 of shape `(n,)`.

    `over_16_bits` says that it is a lossless file whose samples 16 bits cannot hold.
    """

    rate: int
    samples: int
    read: Callable[[int, int], Array]
    notes: tuple[str, ...] = ()
    over_16_bits: bool = False


@dataclass(frozen=True)
class Request:
    """How to open audio.

    Attributes:
        whole: It is to be one record, so decoding may give up at `limits.RECORD_HOURS`.
        scratch: Where a long recording is kept once decoded, or None for the system's place.
    """

    channels: tuple[int, ...] | None = None
    whole: bool = True
    scratch: Path | None = None


def open_recording(audio: Encoded | Tracks, request: Request, stack: ExitStack) -> Recording:
    """The recording is good until `stack` closes.

    Lossless files are read where they lie. Others are decoded once, from start to end, because
    seeking in them is not exact.

    Raises:
        RejectedError: with a message that lacks its subject, which `describe` gives.
    """
    if isinstance(audio, Tracks):
        return _mix(audio, request, stack)
    file = _open_bytes(audio, request, stack)
    size = file.seek(0, io.SEEK_END)
    if not size:
        raise RejectedError("empty_audio", "is an empty file.")
    as_it_is = request.whole and request.channels is None
    if as_it_is and (rate := headers.plain_wav_rate(read_at(file, 0, 64), size)):
        return _from_plain_wav(file, size, rate)
    head = read_at(file, after_id3(file), 64)
    if container := _container_of(head):
        return _spool(
            _decode_with_ffmpeg(_real_file(file, request, stack), size, container),
            request,
            stack,
            (),
        )
    if head.startswith(b"version https://git-lfs"):
        raise RejectedError("not_audio", "is a Git LFS pointer. Fetch it with `git lfs pull`.")
    repaired = None
    if head.startswith((b"RIFF", b"RIFX")) and head[8:12] == b"WAVE":
        repaired = headers.repair_wav(file, size)
    elif head.startswith(b"OggS"):
        headers.check_ogg(file, size)
    elif head.startswith((b"\xff", b"\0")) or read_at(file, 0, 3) == b"ID3":
        repaired = None if head.startswith(b"fLaC") else repair_mp3(file, size)
    notes = ("repaired_header",) if repaired else ()
    if wide := headers.wide_integer_blocks(repaired or file):
        return _spool(wide, request, stack, notes)
    sound = stack.enter_context(_open_sound(_real_file(repaired or file, request, stack), head))
    return _from_sound(sound, request, stack, notes)


def from_array(samples: Array, rate: int, channels: tuple[int, ...] | None) -> Recording:
    if samples.ndim == 2 and 0 < samples.shape[0] < samples.shape[1]:
        samples = samples.T
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and samples.shape[1] > 16):
        raise RejectedError("not_audio", f"has shape {samples.shape}, which is not a waveform's.")
    if samples.dtype == np.int32:
        samples = samples / 2**31
    elif samples.dtype != np.int16 and samples.dtype.kind != "f":
        raise RejectedError("not_audio", f"is {samples.dtype}. Pass int16, int32 or floats.")
    (mono,) = _Mixer(channels).mono([samples if samples.ndim == 2 else samples[:, None]])
    return Recording(_checked_rate(rate), len(mono), lambda start, stop: mono[start:stop])


def describe(audio: object) -> str:
    """The subject of a sentence about this audio."""
    if isinstance(audio, Span):
        return audio.name or f"{audio.path.name}:{audio.offset}"
    if isinstance(audio, Command):
        return f"The output of `{audio.line}`"
    return audio.name if isinstance(audio, Path) else "The audio"


class TooLongError(RejectedError):
    """Audio that one record cannot hold. Whoever catches it knows what to advise."""

    def __init__(self, length: str) -> None:
        limit = f"the limit is {limits.RECORD_HOURS:g} hours"
        super().__init__("audio_too_long", f"is too long for one record ({length}; {limit}).")


def fits_a_record(samples: int, rate: int) -> bool:
    """A second more is allowed, since lossy codecs pad their ends."""
    return samples <= (limits.RECORD_HOURS * 3600 + 1) * rate


def _open_bytes(audio: Encoded, request: Request, stack: ExitStack) -> Readable:
    if isinstance(audio, bytes):
        return Window(io.BytesIO(audio), 0, len(audio))  # It survives a header's wild offsets.
    if isinstance(audio, Command):
        output = stack.enter_context(tempfile.TemporaryFile(dir=request.scratch, buffering=0))  # noqa: SIM115
        run = subprocess.run(
            ["bash", "-o", "pipefail", "-c", audio.line],
            cwd=audio.folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
        )
        if run.returncode:
            said = run.stderr.decode(errors="replace").strip()[-300:]
            raise RejectedError("command_failed", f"is missing: status {run.returncode}. {said}")
        return output
    path = audio if isinstance(audio, Path) else audio.path
    try:
        file = stack.enter_context(path.open("rb", buffering=0))
    except (FileNotFoundError, PermissionError) as error:
        raise RejectedError("unreadable_audio", f"cannot be opened: {error.strerror}.") from error
    return file if isinstance(audio, Path) else Window(file, audio.offset, audio.size)


def _from_plain_wav(file: Readable, size: int, rate: int) -> Recording:
    """The commonest source needs no decoder, and opening one takes longer than reading a clip."""

    def read(start: int, stop: int) -> Array:
        file.seek(headers.PLAIN_WAV.size + 2 * start)
        data = b""
        while missing := 2 * (stop - start) - len(data):  # A network file system may give less.
            if not (more := file.read(missing)):
                raise truncated("it shrank as it was read")
            data += more
        return np.frombuffer(data, "<i2")

    return Recording(rate, (size - headers.PLAIN_WAV.size) // 2, read)


def _real_file(file: Readable, request: Request, stack: ExitStack) -> io.FileIO:
    """The file itself or a copy, with a descriptor for a decoder: `soundfiles` says why."""
    if isinstance(file, io.FileIO):
        return file
    small = file.seek(0, io.SEEK_END) <= _SPOOL_BYTES
    copy = stack.enter_context(
        memory_file() if small else tempfile.TemporaryFile(dir=request.scratch, buffering=0)  # noqa: SIM115
    )
    file.seek(0)
    with open(copy.fileno(), "wb", closefd=False) as writer:  # It finishes partial writes.
        shutil.copyfileobj(file, writer, 1 << 20)
    return copy


def _open_sound(file: io.FileIO, head: bytes) -> Any:
    if head.startswith(b"NIST_1A") and b"shorten" in read_at(file, 0, 1024):
        raise RejectedError("unsupported_audio", "is a shortened SPHERE file. Use sph2pipe on it.")
    claim = io.BytesIO(read_at(file, 0, 1024)) if head.startswith(b"NIST_1A") else None
    file.seek(0)
    try:
        # By content and never by name, which for ".raw" or ".au" would make noise of anything.
        sound = ForwardOnly(os.dup(file.fileno()))
    except soundfile.LibsndfileError as error:
        if error.code == _UNRECOGNISED:
            raise RejectedError("not_audio", f"is not audio: it starts {head[:16]!r}.") from error
        raise _corrupt(error) from error
    with ExitStack() as on_error:
        on_error.enter_context(sound)
        if claim:
            headers.check_sphere(claim, sound.frames)
        elif sound.format in ("AIFF", "AU", "CAF", "W64", "RF64"):
            headers.check_log(sound.extra_info)
        on_error.pop_all()
    return sound


def _from_sound(
    sound: Any, request: Request, stack: ExitStack, notes: tuple[str, ...]
) -> Recording:
    dtype = "int16" if sound.subtype == "PCM_16" else "float32"
    step = max(1, _BLOCK_VALUES // sound.channels)
    known, mixer = sound.frames < _UNKNOWN_LENGTH, _Mixer(request.channels)

    def blocks(count: int) -> Iterator[Array]:
        done = 0
        while done < count:
            with _decoder_errors():
                block = sound.read(min(step, count - done), dtype, always_2d=True)
            if not len(block):
                break
            done += len(block)
            yield block
        # The header of an MP3 was checked against its frames, or else is a guess.
        if done < count and known and (sound.format != "MP3" or done < 0.9 * count):
            raise headers.truncated(f"it gave {done:,} of {count:,} samples")

    def read(start: int, stop: int) -> Array:
        if start or not request.whole:
            with _decoder_errors():
                sound.seek(start)
        parts = list(mixer.mono(blocks(stop - start)))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    if known and sound.subtype.startswith(_EXACT_SUBTYPES):
        deep = sound.subtype in ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")
        return Recording(_checked_rate(sound.samplerate), sound.frames, read, notes, deep)
    return _spool(((sound.samplerate, b) for b in blocks(sound.frames)), request, stack, notes)


def _spool(
    blocks: Iterator[tuple[int, Array]], request: Request, stack: ExitStack, notes: tuple[str, ...]
) -> Recording:
    scratch = str(request.scratch) if request.scratch else None
    file = stack.enter_context(tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=scratch))  # noqa: SIM115
    rate = samples = 0

    def checked() -> Iterator[Array]:
        nonlocal rate, samples
        for rate, block in blocks:
            samples += len(block)
            if request.whole and not fits_a_record(samples, _checked_rate(rate)):
                raise TooLongError(f"over {samples // rate:,} s")
            if samples > limits.RECORDING_HOURS * 3600 * _checked_rate(rate):
                raise RejectedError("audio_too_long", f"lasts over {limits.RECORDING_HOURS} hours.")
            yield block

    for mono in _Mixer(request.channels).mono(checked()):
        file.write(to_float(mono).tobytes())

    def read(start: int, stop: int) -> Array:
        return np.frombuffer(read_at(file, 4 * start, 4 * (stop - start)), np.float32)

    return Recording(rate, samples, read, notes)


def _mix(tracks: Tracks, request: Request, stack: ExitStack) -> Recording:
    parts = [
        (open_recording(audio, Request(channels, request.whole, request.scratch), stack), channels)
        for audio, channels in tracks.parts
    ]
    first, total = parts[0][0], sum(len(channels) for _, channels in parts)
    if len(kinds := {(part.samples, part.rate) for part, _ in parts}) > 1:
        found = " and ".join(f"{samples:,} samples at {rate} Hz" for samples, rate in sorted(kinds))
        raise RejectedError("channel_mismatch", f"has channels that differ: {found}.")

    def read(start: int, stop: int) -> Array:
        shares = (to_float(part.read(start, stop)) * (len(used) / total) for part, used in parts)
        return np.asarray(sum(shares))

    return Recording(first.rate, first.samples, read)


class _Mixer:
    """Averages a recording's channels, and rejects it if that would leave next to nothing."""

    def __init__(self, channels: tuple[int, ...] | None) -> None:
        self._channels, self._has_sound = channels, False

    def mono(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """Once any stretch has kept its sound, none is rejected: some pieces may be stored."""
        given, kept, length = 0.0, 0.0, 0
        for block in blocks:
            columns = self._columns(block)
            if len(columns) == 1:
                with np.errstate(over="ignore"):
                    only = columns[0] if block.dtype == np.int16 else to_float(columns[0])
                yield only
                continue
            with np.errstate(over="ignore", invalid="ignore"):
                # Column by column: NumPy is slow at a mean over a short last axis.
                columns = list(map(to_float, columns))
                mean = np.asarray(sum(columns) / np.float32(len(columns)))
                given += sum(map(_energy, columns)) / len(columns)
                kept, length = kept + _energy(mean), length + len(mean)
            yield mean
        if not self._has_sound and given > _SILENT * length:
            if kept < _CANCELLED * given:
                raise RejectedError(
                    "channels_cancel",
                    "has channels in opposite phase, whose average is almost silent. Keep one, as "
                    "with: ffmpeg -i IN -af 'pan=mono|c0=c0' OUT.wav",
                )
            self._has_sound = True

    def _columns(self, block: Array) -> list[Array]:
        count, channels = block.shape[1], self._channels
        if channels is not None and not (channels and all(0 <= c < count for c in channels)):
            raise RejectedError(
                "missing_channel", f"has {count} channels, so not {list(channels)}."
            )
        return [block[:, c] for c in channels or range(count)]


def _energy(samples: Array) -> float:
    """Around the mean, since channels may have opposite offsets."""
    return float(samples.var()) * len(samples) if len(samples) else 0.0


def _checked_rate(rate: int) -> int:
    if rate not in limits.SAMPLE_RATES:
        raise RejectedError("corrupt_audio", f"has a sample rate of {rate:,} Hz.")
    return rate


@contextmanager
def _decoder_errors() -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise _corrupt(error) from error


def _corrupt(error: Any) -> RejectedError:
    cause = error.error_string.removeprefix("Error : ").rstrip(".")
    if re.search("unimplemented|unsupported", cause, re.IGNORECASE):
        return RejectedError("unsupported_audio", f"is in an encoding that is not read ({cause}).")
    return RejectedError("corrupt_audio", f"is damaged or cut short ({cause}). Copy it again.")


def _container_of(head: bytes) -> str | None:
    """FFmpeg's name for a file that starts so.

    FFmpeg is never left to guess, since it would also accept a playlist and open what that names.
    """
    if head[4:8] == b"ftyp":
        return "mp4"
    if len(head) > 1 and head[0] == 0xFF and head[1] & 0xF6 == 0xF0:
        return "aac"
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)


def _decode_with_ffmpeg(file: Readable, size: int, container: str) -> Iterator[tuple[int, Array]]:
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
