"""What a worker does with a task: its items become shards."""

import dataclasses
import itertools
import math
import os
import socket
import tempfile
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxtts_data.base.audio import (
    Array,
    LongAudio,
    in_parts,
    resample,
    resample_parts,
    resampled_length,
    to_float,
    to_pcm16,
)
from jaxtts_data.base.errors import CorpusError, InputError
from jaxtts_data.converters import limits
from jaxtts_data.converters.arrays import load_arrays
from jaxtts_data.converters.audio.headers import read_at
from jaxtts_data.converters.audio.recording import (
    Recording,
    Request,
    TooLongError,
    describe,
    fits_a_record,
    from_array,
    open_recording,
)
from jaxtts_data.converters.pipeline.admission import normalised
from jaxtts_data.converters.pipeline.settings import Settings
from jaxtts_data.converters.pipeline.tasks import MOST_ITEMS, ShardTask
from jaxtts_data.converters.utterance import (
    Item,
    RejectedError,
    Rejection,
    Span,
    Utterance,
    files_of,
)
from jaxtts_data.corpus.record import Codec, Record, piece_id
from jaxtts_data.corpus.shard_writer import Encoded, NewShard, write_shard
from jaxtts_data.storage.location import Location, overlapped
from jaxtts_data.storage.remote_path import RemotePath

# Manifests round their times, and decoders disagree on the padding of lossy files.
_OVERRUN_SECONDS = 0.5
# Louder than this is not a hot signal, but integers that were saved as floats.
_LARGEST_PEAK = 16.0
_OPEN_RECORDINGS = 16


class RecordMaker:
    """Keeps the recordings of recent segments open, so that each is decoded once."""

    def __init__(self, settings: Settings, scratch: Path | None) -> None:
        self.notes: Counter[str] = Counter()
        self._settings, self._scratch = settings, scratch
        self._open: OrderedDict[Any, tuple[Recording | RejectedError, ExitStack]] = OrderedDict()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][1].close()

    def records(self, utterance: Utterance) -> Iterator[Record]:
        """Yields one record or several pieces, or else raises `RejectedError` before the first."""
        if utterance.prepare:
            utterance = _prepared(utterance)
        arrays = load_arrays(utterance.arrays)
        if utterance.audio is None:
            yield _record(utterance, utterance.id, arrays, None, 0)
        else:
            with ExitStack() as stack:
                for id, samples, rate in self._clips(utterance, stack):
                    yield _record(utterance, id, arrays, samples, rate)
        self.notes.update(utterance.notes)

    def _clips(
        self, utterance: Utterance, stack: ExitStack
    ) -> Iterator[tuple[str, Array | LongAudio, int]]:
        # Text and arrays describe the whole utterance, so they cannot be shared out to pieces.
        seconds = None if utterance.text or utterance.arrays else self._settings.piece_seconds
        try:
            recording = self._recording(utterance, stack, cut=seconds is not None)
            start, stop = _segment(utterance, recording)
            count = -(-(stop - start) // int(seconds * recording.rate)) if seconds else 1
            edges = [start + (stop - start) * n // count for n in range(count + 1)]
            spans = list(itertools.pairwise(edges))
            rate = self._settings.sample_rate or recording.rate
            if not fits_a_record(longest := -(-(stop - start) // count), recording.rate):
                raise TooLongError(f"{longest // recording.rate:,} s")
            for part in in_parts(recording.read, start, stop) if count > 1 else ():
                _peak(part)
            for number, span in enumerate(spans):
                id = piece_id(utterance.id, number) if count > 1 else utterance.id
                length = span[1] - span[0]
                if (
                    max(length, resampled_length(length, recording.rate, rate))
                    > limits.CLIP_SAMPLES
                ):
                    with self._spooled(recording, span, rate) as samples:
                        yield id, samples, rate
                else:
                    yield id, self._finished(recording.read(*span), recording.rate, rate), rate
        except RejectedError as error:
            advice = self._how_to_shorten(utterance) if isinstance(error, TooLongError) else ""
            message = f"{describe(utterance.audio)} {error} {advice}".rstrip()
            raise RejectedError(error.reason, message) from error
        self.notes.update(recording.notes)
        if recording.over_16_bits and self._settings.codec != "float32":
            self.notes["rounded_to_16_bits"] += 1
        if stop - start > (self._settings.piece_seconds or math.inf) * recording.rate and count < 2:
            self.notes["not_cut_because_of_text_or_arrays"] += 1
        if count > 1:
            self.notes["cut_into_pieces"] += 1

    def _how_to_shorten(self, utterance: Utterance) -> str:
        seconds = self._settings.piece_seconds
        if utterance.text or utterance.arrays:
            cut = "" if seconds else " --piece-seconds 3600"
            return (
                "Its text or arrays describe all of it, so it cannot be cut into pieces. List its "
                "segments in a table with the columns audio, start, end and text, or take the "
                f"audio alone with: --format audio --transcripts ignore{cut}"
            )
        if seconds:
            return f"Pieces of {seconds:g} s are still too long. Ask for shorter ones."
        return "Cut it into pieces, for example with: --piece-seconds 3600"

    def _finished(self, samples: Array, rate: int, new_rate: int) -> Array:
        self._note_peak(_peak(samples))
        samples = resample(samples, rate, new_rate)
        if not len(samples):
            raise RejectedError("empty_audio", f"has no samples left at {new_rate} Hz.")
        return self._as_stored(samples)

    @contextmanager
    def _spooled(
        self, recording: Recording, span: tuple[int, int], new_rate: int
    ) -> Iterator[Array | LongAudio]:
        """As `_finished`, through a scratch file. So a late fault is met before any is stored."""
        length, peaks = resampled_length(span[1] - span[0], recording.rate, new_rate), []

        def checked() -> Iterator[Array]:
            for part in in_parts(recording.read, *span):
                peaks.append(_peak(part))
                yield part

        with tempfile.TemporaryFile(dir=self._scratch) as file:
            for part in map(self._as_stored, resample_parts(checked(), recording.rate, new_rate)):
                file.write(np.ascontiguousarray(part).data)
            dtype, size = part.dtype, part.itemsize
            file.truncate(length * size)  # soxr may round a length that ends in a half otherwise.
            self._note_peak(max(peaks))

            def read(start: int, stop: int) -> Array:
                return np.frombuffer(read_at(file, start * size, (stop - start) * size), dtype)

            yield (
                LongAudio(read, dtype, length) if length > limits.CLIP_SAMPLES else read(0, length)
            )

    def _as_stored(self, samples: Array) -> Array:
        return to_float(samples) if self._settings.codec == "float32" else to_pcm16(samples)

    def _note_peak(self, peak: float) -> None:
        if peak > 1 and self._settings.codec != "float32":
            self.notes["clipped"] += 1

    def _recording(self, utterance: Utterance, stack: ExitStack, *, cut: bool) -> Recording:
        audio: Any = utterance.audio
        if isinstance(audio, np.ndarray):
            return from_array(audio, utterance.sample_rate or 0, utterance.channels)
        if not utterance.start and utterance.end is None:
            return open_recording(audio, Request(utterance.channels, not cut, self._scratch), stack)
        key = (audio, utterance.channels)
        if key not in self._open:
            if len(self._open) == _OPEN_RECORDINGS:
                self._open.popitem(last=False)[1][1].close()
            request = Request(utterance.channels, False, self._scratch)
            with ExitStack() as own:
                try:
                    self._open[key] = open_recording(audio, request, own), own.pop_all()
                except RejectedError as error:
                    self._open[key] = RejectedError(error.reason, error.message), ExitStack()
        self._open.move_to_end(key)
        recording = self._open[key][0]
        if isinstance(recording, RejectedError):
            raise RejectedError(recording.reason, recording.message)
        return recording


def _prepared(utterance: Utterance) -> Utterance:
    assert utterance.prepare is not None
    result = utterance.prepare(utterance.replace(arrays=load_arrays(utterance.arrays)))
    if not isinstance(result, Utterance) or result.id != utterance.id:
        raise InputError(f"{utterance.id}: prepare must return an Utterance with the same id.")
    return normalised(result)


def _segment(utterance: Utterance, recording: Recording) -> tuple[int, int]:
    if not recording.samples:
        raise RejectedError("empty_audio", "has no samples.")
    seconds = recording.samples / recording.rate
    end = seconds if utterance.end is None else utterance.end
    if end > seconds + _OVERRUN_SECONDS or utterance.start >= seconds:
        raise RejectedError(
            "segment_out_of_range",
            f"lasts {seconds:.2f} s, but the segment runs from {utterance.start:g} to {end:g} s.",
        )
    start = round(utterance.start * recording.rate)
    stop = min(round(end * recording.rate), recording.samples)
    if stop <= start:
        raise RejectedError("empty_segment", f"has no samples from {utterance.start} to {end} s.")
    return start, stop


def _peak(samples: Array) -> float:
    """The peak of float samples, which is checked. Integers cannot be out of range."""
    if samples.dtype == np.int16:
        return 0.0
    peak = float(np.maximum(samples.max(), -samples.min()))
    if not np.isfinite(peak):
        raise RejectedError("nan_audio", "holds NaN or infinity.")
    if peak > _LARGEST_PEAK:
        raise RejectedError(
            "audio_out_of_range", f"holds floats up to {peak:g}. Scale them to [-1, 1]."
        )
    return peak


def _record(
    utterance: Utterance,
    id: str,
    arrays: dict[str, Array],
    audio: Array | LongAudio | None,
    rate: int,
) -> Record:
    labels = (id, utterance.text, utterance.speaker, utterance.language, utterance.split)
    if audio is None and not (utterance.text or arrays or utterance.fields):
        raise RejectedError("empty_record", "It has no audio, no text and no arrays.")
    try:
        return Record(*labels, audio, rate, arrays, utterance.fields)
    except InputError as error:
        raise RejectedError("invalid_record", str(error)) from error


AT_ONCE = 16
# Anything larger is read in blocks, when its turn comes.
_MOST_BYTES = 8 << 20
# What may lie between two clips of a tar that are fetched in one request.
_LARGEST_GAP = 256 << 10


def fetched_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, whose paths hold the bytes that will be read from them."""
    for group in overlapped(_fetch, _groups(items), AT_ONCE):
        yield from group


@dataclasses.dataclass
class _Group:
    """Items in a row whose audio lies close together in one file: in `span`, if it is fetched."""

    items: list[Item]
    span: Span | None


def _groups(items: Iterable[Item]) -> Iterator[_Group]:
    group = _Group([], None)
    for item in items:
        span = _span_of(item.audio) if isinstance(item, Utterance) else None
        if span and group.span and (joined := _joined(group.span, span)):
            group.items.append(item)
            group.span = joined
        else:
            yield group
            group = _Group([item], span)
    yield group


def _span_of(file: Any) -> Span | None:
    """The bytes to fetch for some audio or an array, if there are any."""
    span = Span(file, 0, file.stat().st_size) if isinstance(file, RemotePath) else file
    is_remote = isinstance(span, Span) and isinstance(span.path, RemotePath)
    return span if is_remote and span.size <= _MOST_BYTES else None


def _joined(first: Span, second: Span) -> Span | None:
    distance = second.offset - first.offset
    size = max(first.size, distance + second.size)
    close = 0 <= distance <= first.size + _LARGEST_GAP and size <= _MOST_BYTES
    return Span(first.path, first.offset, size) if close and first.path == second.path else None


def _fetch(group: _Group) -> list[Item]:
    path = _holding(group.span) if group.span else None

    def fetched(item: Utterance) -> Utterance:
        audio = item.audio
        if path:
            audio = dataclasses.replace(audio, path=path) if isinstance(audio, Span) else path
        arrays = {name: fetched_whole(value) for name, value in item.arrays.items()}
        return item.replace(audio=audio, arrays=arrays, files=tuple(map(fetched_whole, item.files)))

    return [fetched(item) if isinstance(item, Utterance) else item for item in group.items]


def fetched_whole(file: Any) -> Any:
    """A file in a store, with its content if that is small. Anything else is left as it is."""
    return _holding(span) if (span := _span_of(file)) else file


def _holding(span: Span) -> RemotePath:
    assert isinstance(span.path, RemotePath)
    return span.path.with_fetched(span.offset, span.offset + span.size)


# Sizes are estimates, and one recording can be any length. A task starts a new shard here.
_SHARD_BYTES = 384 << 20


def convert_items(task: ShardTask) -> dict[str, Any]:
    """Writes a task's shards. Returns JSON values: `shards`, `seconds`, `notes`, `rejections`."""
    rejections: list[Rejection] = []
    seconds, maker = 0.0, RecordMaker(task.settings, task.items.parent)
    fatal = {at: signal for (at, signal), times in Counter(task.crashes).items() if times > 1}

    def records(marker: int) -> Iterator[Record]:
        nonlocal seconds
        items = task.read_items()
        for position, item in enumerate(fetched_ahead(items) if task.fetches else items):
            if isinstance(item, Rejection):
                rejections.append(item)
            elif position in fatal:
                message = f"Decoding it crashed the process twice, with {fatal[position]}."
                rejections.append(Rejection(item.id, "decoder_crashed", item.where, message))
            else:
                if task.decodes:
                    os.pwrite(marker, (position + 1).to_bytes(8), 0)
                try:
                    for record in maker.records(item):
                        if record.audio is not None:
                            seconds += len(record.audio) / record.sample_rate
                        yield record
                except RejectedError as error:
                    rejections.append(error.at(item.id, item.where))
        os.pwrite(marker, bytes(8), 0)

    shards, codec = [], task.settings.codec
    with closing(maker), _marker(task).open("wb") as marker:
        numbered = _by_shard(records(marker.fileno()), codec)
        for _, group in itertools.groupby(numbered, key=lambda pair: pair[0]):
            entries = (Encoded.of_record(record, codec) for _, record in group)
            shards.append(write_shard(task.folder, task.items.parent, task.stem, entries))
    return {
        "shards": [shard.to_json() for shard in shards],
        "seconds": seconds,
        "notes": dict(maker.notes),
        "rejections": [vars(rejection) for rejection in rejections],
    }


def shards_are_in(folder: Location, result: dict[str, Any]) -> bool:
    """Whether the shards of an earlier run's result are still there."""
    shards = result.get("shards")
    return shards is not None and all(NewShard.from_json(new).is_in(folder) for new in shards)


def note_crash(task: ShardTask, signal: str) -> ShardTask:
    """The task, knowing which item its worker was decoding when it crashed, if any."""
    number = int.from_bytes(_marker(task).read_bytes()) if _marker(task).exists() else 0
    if not number:
        return task
    return dataclasses.replace(task, crashes=(*task.crashes, (number - 1, signal)))


def _marker(task: ShardTask) -> Path:
    """Holds the number of the item that is being decoded, counted from 1."""
    return task.items.with_suffix(".position")


def _by_shard(records: Iterable[Record], codec: Codec) -> Iterator[tuple[int, Record]]:
    shard = size = count = 0
    sample_bytes = 4 if codec == "float32" else 2
    for record in records:
        if size >= _SHARD_BYTES or count >= MOST_ITEMS:
            shard, size, count = shard + 1, 0, 0
        size += sum(array.nbytes for array in record.arrays.values())
        size += 0 if record.audio is None else len(record.audio) * sample_bytes
        count += 1
        yield shard, record


def on_cluster(
    write: Callable[[ShardTask], dict[str, Any]], route: str, task: ShardTask
) -> dict[str, Any]:
    """Calls `write`, once it is clear that this machine sees what the client saw.

    Otherwise sound items would be rejected for their missing files.

    Args:
        route: How the client reaches the destination.
    """
    worker = f"A Dask worker on {socket.gethostname()}"
    task.folder.check_route(route, worker)
    if not os.access(task.items, os.R_OK) or not os.access(task.items.parent, os.W_OK):
        raise CorpusError(
            f"{worker} cannot see or write {task.items.parent}. Every worker needs it at the same "
            "path, on a shared file system. For a bucket, put JAXTTS_CACHE_DIR on one."
        )
    try:
        paths = {path for item in task.read_items() for path in files_of(item)}
    except ImportError as error:
        raise CorpusError(f"{worker} lacks a module that `prepare` needs ({error}).") from None
    if unseen := [p for p in paths if not isinstance(p, RemotePath) and not os.access(p, os.F_OK)]:
        raise CorpusError(
            f"{worker} cannot see {min(unseen)}. Every worker needs the source at the same path, "
            "on a shared file system."
        )
    return write(task)
