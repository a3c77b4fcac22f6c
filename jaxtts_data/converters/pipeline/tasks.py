"""Cutting a stream of items into tasks, each of which becomes about one shard.

A task's items wait in a file, so any process that sees that file can run the task, any number of
times. Its key is a hash of the items, of their files' sizes and times, of the code that prepares
them, and of the settings. A run that was interrupted thus keeps a task's shards only if none of
those has changed.
"""

import dataclasses
import hashlib
import itertools
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import numpy as np

from jaxtts_data import jobs
from jaxtts_data.base.code import code_digest
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import InputError
from jaxtts_data.converters.pipeline.settings import Settings
from jaxtts_data.converters.utterance import Item, Rejection, Utterance, files_of
from jaxtts_data.corpus.manifest import VERSION
from jaxtts_data.storage.location import Claim, Location
from jaxtts_data.storage.remote_path import RemotePath

# A task takes a 64th of what came before it, within these bounds. So a small corpus has a task
# for every core, a large one has large shards, and neither depends on the number of workers.
_SHARE = 64
_TASK_BYTES = (8 << 20, 256 << 20)
_TASK_ROWS = (1_000, 8_000)
# Not even the segments of one recording make a task, or a shard, longer than this.
MOST_ITEMS = 32_000
_BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class Admitted:
    """An item, about how many bytes it will store, and the sizes and versions of its files."""

    item: Item
    weight: int = 0
    stamps: tuple[int | str, ...] = ()


@dataclass(frozen=True)
class ShardTask:
    """Attributes:
    stem: What the names of its shards start with.
    items: The file of its pickled items, in the claim's scratch folder.
    decodes: Whether it runs a decoder or a user's function, either of which may crash.
    fetches: Whether some of its files are in an object store.
    crashes: For each crash so far, the position of the item and the signal's name.
    """

    folder: Location
    stem: str
    items: Path
    settings: Settings
    decodes: bool
    fetches: bool
    crashes: tuple[tuple[int, str], ...] = ()

    def read_items(self) -> Iterator[Item]:
        with self.items.open("rb") as file:
            while file.peek(1):
                yield from pickle.load(file)


def cut_tasks(
    entries: Iterable[Admitted], claim: Claim, settings: Settings, overwrite: bool
) -> Iterator[jobs.Task[ShardTask]]:
    """Writes each task's items to disk as they arrive, and yields the task when it is full."""
    for number, group in itertools.groupby(_numbered(entries), key=lambda pair: pair[0]):
        state = hashlib.sha256(digest(VERSION, dataclasses.asdict(settings)).encode())
        stem, count, decodes, fetches = f"{number:05d}", 0, False, False
        items = claim.scratch / f"{stem}.items"
        with items.open("wb") as file:
            for batch in _batches(entry for _, entry in group):
                data = _pickled([entry.item for entry in batch])
                file.write(data)
                state.update(data)
                state.update(repr([entry.stamps for entry in batch]).encode())
                state.update(_own_code(batch, overwrite))
                count += len(batch)
                decodes = decodes or any(_decodes(entry.item) for entry in batch)
                fetches = fetches or any(_fetches(entry.item) for entry in batch)
        task = ShardTask(claim.folder, stem, items, settings, decodes, fetches)
        yield jobs.Task(task, count, items.stat().st_size, f"{stem}-{state.hexdigest()[:24]}")


def _own_code(batch: list[Admitted], overwrite: bool) -> bytes:
    """A pickle may only name a function. What else it relies on is unknown, hence `overwrite`."""
    functions = (entry.item.prepare for entry in batch if isinstance(entry.item, Utterance))
    code = code_digest(filter(None, functions))
    return f"{code} {overwrite}".encode() if code else b""


def _numbered(entries: Iterable[Admitted]) -> Iterator[tuple[int, Admitted]]:
    number = size = rows = total_size = total_rows = 0
    previous = None
    for entry in entries:
        full = size >= _target(total_size, _TASK_BYTES) or rows >= _target(total_rows, _TASK_ROWS)
        recording = _segmented_recording(entry.item)
        # Segments of one recording stay together, so that it is decoded once.
        if full and (recording is None or recording != previous or rows >= MOST_ITEMS):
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


def _fetches(item: Item) -> bool:
    return any(isinstance(path, RemotePath) for path in files_of(item))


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
