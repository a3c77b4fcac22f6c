"""Shard tasks: how a stream of items is cut into them, and how one is run.

A task is a few plain values and a file of pickled items in the destination's unfinished folder, so
any process that sees the destination can run it, any number of times. Its key is a hash of the
items, of their files' sizes and times, and of the settings. A finished task leaves a receipt under
that key, and that is all there is to resuming: what has changed has another key.
"""

import dataclasses
import hashlib
import itertools
import json
import os
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import InputError
from jaxtts_data.files.local import replacing, temporary_name
from jaxtts_data.store.manifest import UNFINISHED, VERSION, File
from jaxtts_data.store.record import Record
from jaxtts_data.store.writer import Piece, write_piece

from ..utterance import Item, RejectedError, Rejection, Utterance
from .admission import Admitted
from .records import RecordMaker
from .settings import Settings

# A task takes a 64th of what came before it, within these bounds. So a small corpus has a task
# for every core, a large one has large shards, and neither depends on the number of workers.
_SHARE = 64
_TASK_BYTES = (8 << 20, 256 << 20)
_TASK_ROWS = (1_000, 8_000)
# Sizes are estimates, and one recording can be any length. A task starts a new shard here.
_SHARD_BYTES = 384 << 20
_BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class Task:
    """Attributes:
    decodes: Whether it runs a decoder or a user's function, either of which may crash.
    fatal: Positions of items that are known to crash the process, with how they do.
    """

    folder: Path
    number: int
    key: str
    settings: Settings
    rows: int
    decodes: bool
    fatal: tuple[tuple[int, str], ...] = ()

    def file(self, suffix: str) -> Path:
        return self.folder / UNFINISHED / f"{self.number:05d}-{self.key}.{suffix}"

    def last_position(self) -> int | None:
        """The item that a run of this task was decoding when it died, if any."""
        path = self.file("position")
        position = int.from_bytes(path.read_bytes()) if path.exists() else 0
        return position - 1 if position else None

    def rejections(self) -> list[dict[str, str]]:
        return list(json.loads(self.file("receipt").read_bytes())["rejections"])


@dataclass(frozen=True)
class Outcome:
    pieces: list[Piece]
    seconds: float
    notes: dict[str, int]
    rejected: dict[str, int]
    first_rejection: Rejection | None
    reused: bool


def cut_tasks(entries: Iterable[Admitted], folder: Path, settings: Settings) -> Iterator[Task]:
    """Writes each task's items to disk as they arrive, and yields the task when it is full."""
    for number, group in itertools.groupby(_numbered(entries), key=lambda pair: pair[0]):
        state = hashlib.sha256(digest(VERSION, dataclasses.asdict(settings)).encode())
        temporary = temporary_name(folder / UNFINISHED / "items")
        rows, decodes = 0, False
        with temporary.open("wb") as file:
            for batch in _batches(entry for _, entry in group):
                data = _pickled([entry.item for entry in batch])
                file.write(data)
                state.update(data)
                state.update(repr([entry.stamps for entry in batch]).encode())
                rows += len(batch)
                decodes = decodes or any(_decodes(entry.item) for entry in batch)
        task = Task(folder, number, state.hexdigest()[:24], settings, rows, decodes)
        temporary.replace(task.file("items"))
        yield task


def run_task(task: Task) -> Outcome:
    """Writes a task's shards, unless an earlier run has and they are still sound."""
    receipt = _sound_receipt(task)
    reused = receipt is not None
    if receipt is None:
        with task.file("position").open("wb", buffering=0) as marker:
            receipt = _convert(task, marker)
        with replacing(task.file("receipt")) as temporary:
            temporary.write_text(json.dumps({**receipt, "checksum": digest(receipt)}))
    return outcome_of(task, receipt, reused=reused)


def outcome_of(task: Task, receipt: dict[str, Any], *, reused: bool) -> Outcome:
    rejections = receipt["rejections"]
    return Outcome(
        [
            Piece(File(**piece["shard"]), piece["arrays"], task.folder / piece["index"]["path"])
            for piece in receipt["pieces"]
        ],
        receipt["seconds"],
        receipt["notes"],
        dict(Counter(entry["reason"] for entry in rejections)),
        Rejection(**rejections[0]) if rejections else None,
        reused,
    )


def _numbered(entries: Iterable[Admitted]) -> Iterator[tuple[int, Admitted]]:
    number = size = rows = total_size = total_rows = 0
    previous = None
    for entry in entries:
        full = size >= _target(total_size, _TASK_BYTES) or rows >= _target(total_rows, _TASK_ROWS)
        recording = _segmented_recording(entry.item)
        # Segments of one recording stay together, so that it is decoded once.
        if full and (recording is None or recording != previous or rows >= 4 * _TASK_ROWS[1]):
            number, total_size, total_rows = number + 1, total_size + size, total_rows + rows
            size = rows = 0
        size, rows = size + entry.weight, rows + 1
        previous = previous if isinstance(entry.item, Rejection) else recording
        yield number, entry


def _target(total: int, bounds: tuple[int, int]) -> int:
    return min(max(total // _SHARE, bounds[0]), bounds[1])


def _segmented_recording(item: Item) -> object:
    if isinstance(item, Rejection) or isinstance(item.audio, np.ndarray):
        return None
    return item.audio if item.start or item.end is not None else None


def _decodes(item: Item) -> bool:
    if isinstance(item, Rejection):
        return False
    return item.prepare is not None or not isinstance(item.audio, np.ndarray | None)


def _batches(entries: Iterable[Admitted]) -> Iterator[list[Admitted]]:
    batch, size = [], 0
    for entry in entries:
        batch.append(entry)
        size += entry.weight
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _pickled(items: list[Item]) -> bytes:
    # cloudpickle is for functions from scripts and notebooks. It is slower.
    functions = any(isinstance(item, Utterance) and item.prepare for item in items)
    try:
        data: bytes = (cloudpickle if functions else pickle).dumps(items, protocol=5)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"An utterance from {items[0].where} on cannot be sent to a worker ({error}). "
            "Fields must be JSON values, and `prepare` must hold no open files or locks."
        ) from error
    return data


def read_items(task: Task) -> Iterator[Item]:
    with task.file("items").open("rb") as file:
        while file.peek(1):
            yield from pickle.load(file)


def _convert(task: Task, marker: IO[bytes]) -> dict[str, Any]:
    rejections: list[Rejection] = []
    seconds, fatal = 0.0, dict(task.fatal)
    maker = RecordMaker(task.settings, task.folder / UNFINISHED)

    def records() -> Iterator[Record]:
        nonlocal seconds
        for position, item in enumerate(read_items(task)):
            if isinstance(item, Rejection):
                rejections.append(item)
            elif position in fatal:
                message = f"Decoding it crashed the process twice, with {fatal[position]}."
                rejections.append(Rejection(item.id, "decoder_crashed", item.where, message))
            else:
                if task.decodes:
                    os.pwrite(marker.fileno(), (position + 1).to_bytes(8), 0)
                try:
                    for record in maker.records(item):
                        if record.audio is not None:
                            seconds += len(record.audio) / record.sample_rate
                        yield record
                except RejectedError as error:
                    rejections.append(error.at(item.id, item.where))
        os.pwrite(marker.fileno(), bytes(8), 0)

    pieces = []
    with closing(maker):
        for _, group in itertools.groupby(_by_shard(records(), task), key=lambda pair: pair[0]):
            shard = (record for _, record in group)
            piece = write_piece(task.folder, task.number, shard, task.settings.codec)
            index = File.measure(piece.index, f"{UNFINISHED}/{piece.index.name}", 0)
            pieces.append(
                {"shard": vars(piece.shard), "arrays": piece.arrays, "index": vars(index)}
            )
    return {
        "pieces": pieces,
        "seconds": seconds,
        "notes": dict(maker.notes),
        "rejections": [vars(rejection) for rejection in rejections],
    }


def _by_shard(records: Iterable[Record], task: Task) -> Iterator[tuple[int, Record]]:
    shard = size = rows = 0
    sample_bytes = 4 if task.settings.codec == "float32" else 2
    for record in records:
        if size >= _SHARD_BYTES or rows >= 4 * _TASK_ROWS[1]:
            shard, size, rows = shard + 1, 0, 0
        size += sum(array.nbytes for array in record.arrays.values())
        size += 0 if record.audio is None else len(record.audio) * sample_bytes
        rows += 1
        yield shard, record


def read_receipt(data: bytes) -> dict[str, Any] | None:
    """None if it is damaged."""
    try:
        receipt: dict[str, Any] = json.loads(data)
        return receipt if receipt.pop("checksum") == digest(receipt) else None
    except (ValueError, KeyError):
        return None


def _sound_receipt(task: Task) -> dict[str, Any] | None:
    try:
        if (receipt := read_receipt(task.file("receipt").read_bytes())) is None:
            return None
        files = [File(**piece[name]) for piece in receipt["pieces"] for name in ("shard", "index")]
        sound = all(File.measure(task.folder / f.path, f.path, f.records) == f for f in files)
    except FileNotFoundError:
        return None
    return receipt if sound else None
