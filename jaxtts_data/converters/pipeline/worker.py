"""What a worker does with a task: its items become shards."""

import dataclasses
import itertools
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from jaxtts_data.base.errors import CorpusError
from jaxtts_data.converters.pipeline.downloads import fetched_ahead
from jaxtts_data.converters.pipeline.records import RecordMaker
from jaxtts_data.converters.pipeline.tasks import MOST_ITEMS, ShardTask
from jaxtts_data.converters.utterance import (
    Item,
    RejectedError,
    Rejection,
    Utterance,
    files_of,
)
from jaxtts_data.corpus.record import Codec, Record
from jaxtts_data.corpus.shard_writer import Encoded, write_shard
from jaxtts_data.storage.remote_path import RemotePath

# Sizes are estimates, and one recording can be any length. A task starts a new shard here.
_SHARD_BYTES = 384 << 20

Expand = Callable[[Utterance, Path | None], Iterable[Item]]
"""Gives what to store for an utterance of a task. The path is a folder for temporary files."""


def as_it_is(utterance: Utterance, scratch: Path | None) -> Iterable[Item]:
    return [utterance]


class TaskRecords:
    """Goes through a task's items once, and counts what becomes of them. It must be closed."""

    def __init__(self, task: ShardTask, expand: Expand = as_it_is) -> None:
        self._task, self._expand = task, expand
        self._maker = RecordMaker(task.settings, task.items.parent)
        self._marker = _marker(task).open("wb")
        self._rejections: list[Rejection] = []
        self._seconds = 0.0

    @property
    def notes(self) -> Counter[str]:
        return self._maker.notes

    @property
    def levelled(self) -> bool:
        """Whether the latest record's audio got a gain."""
        return self._maker.gain != 1

    def close(self) -> None:
        self._marker.close()
        self._maker.close()

    def __iter__(self) -> Iterator[tuple[Utterance, Record]]:
        """Each record, with the task's utterance that it comes from."""
        task, marker = self._task, self._marker.fileno()
        fatal = {at: signal for (at, signal), times in Counter(task.crashes).items() if times > 1}
        items = task.read_items()
        for position, item in enumerate(fetched_ahead(items) if task.fetches else items):
            if isinstance(item, Rejection):
                self._rejections.append(item)
            elif position in fatal:
                message = f"Decoding it crashed the process twice, with {fatal[position]}."
                self._rejections.append(Rejection(item.id, "decoder_crashed", item.where, message))
            else:
                if task.decodes:
                    os.pwrite(marker, (position + 1).to_bytes(8), 0)
                try:
                    yield from ((item, record) for record in self._records(item))
                except RejectedError as error:
                    self._rejections.append(error.at(item.id, item.where))
        os.pwrite(marker, bytes(8), 0)

    def _records(self, utterance: Utterance) -> Iterator[Record]:
        for item in self._expand(utterance, self._task.items.parent):
            if isinstance(item, Rejection):
                self._rejections.append(item)
                continue
            for record in self._maker.records(item):
                if record.audio is not None:
                    self._seconds += len(record.audio) / record.sample_rate
                yield record

    def result(self, shards: list[dict[str, Any]]) -> dict[str, Any]:
        """The task's result, as the JSON values that `Totals.add` takes."""
        return {
            "shards": shards,
            "seconds": self._seconds,
            "notes": dict(self.notes),
            "rejections": [vars(rejection) for rejection in self._rejections],
        }


def write_utterances(task: ShardTask) -> dict[str, Any]:
    shards, codec = [], task.settings.codec
    with closing(TaskRecords(task)) as made:
        numbered = _by_shard((record for _, record in made), codec)
        for _, group in itertools.groupby(numbered, key=lambda pair: pair[0]):
            entries = (Encoded.of_record(record, codec) for _, record in group)
            shards.append(write_shard(task.folder, task.items.parent, task.stem, entries))
    return made.result([shard.to_json() for shard in shards])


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


def note_crash(task: ShardTask, signal: str) -> ShardTask:
    """The task, knowing which item its worker was decoding when it crashed, if any."""
    number = int.from_bytes(_marker(task).read_bytes()) if _marker(task).exists() else 0
    if not number:
        return task
    return dataclasses.replace(task, crashes=(*task.crashes, (number - 1, signal)))


def _marker(task: ShardTask) -> Path:
    """Holds the number of the item that is being decoded, counted from 1."""
    return task.items.with_suffix(".position")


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
