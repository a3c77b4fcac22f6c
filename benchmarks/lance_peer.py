"""Lance as a peer: the same padded batches, with a full shuffle.

A process that has used Lance must not fork, and torch's workers are forks. So Lance is imported
only in a process of its own, which makes the batches and sends back just their sizes. It exports
metrics only to a program that asks for them.
"""

import itertools
import multiprocessing
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import soundfile

from jaxtts_data.storage.location import overlapped

from .data import Data
from .harness import Stream, alone
from .streams import bucketed, padded_samples

_Store = dict[str, str] | None
_Start = Callable[[], Iterator[Any]]

_TABLE = "clips"
# Lance would compress the samples, which makes it three times as slow. Its blob columns are no
# quicker than this, and a list of int16 is slower.
_AUDIO = pa.field("audio", pa.large_binary(), metadata={"lance-encoding:compression": "none"})
_SCHEMA = pa.schema([_AUDIO, pa.field("samples", pa.int32())])


def lance_folder(data: Data) -> Path:
    paths = [path for path, _ in data.listing()]
    return data.made("lance", lambda folder: alone(_write, folder, paths))


def lance_on_disk(
    data: Data, dtype: str, threads: Sequence[int] = (2, 4)
) -> AbstractContextManager[dict[str, Stream]]:
    """It is quicker through io_uring, which some systems forbid."""
    folder = str(lance_folder(data).absolute())
    ring = f"file+uring://{folder}"
    starts = _starts(folder, None, dtype, threads)
    if alone(_can_read, ring):
        for n in threads:
            starts[f"`take` on {n} threads, io_uring"] = partial(_taken, ring, None, dtype, n)
    return _served(starts)


def lance_in_store(url: str, store: _Store) -> AbstractContextManager[dict[str, Stream]]:
    """`store` is Lance's `storage_options`."""
    return _served(_starts(url, store, "float32", (4, 8)))


def _starts(folder: str, store: _Store, dtype: str, threads: Sequence[int]) -> dict[str, _Start]:
    takes = {f"`take` on {n} threads": partial(_taken, folder, store, dtype, n) for n in threads}
    return {**takes, "`StreamingDataset`": partial(_streamed, folder, store, dtype)}


@contextmanager
def _served(starts: dict[str, _Start]) -> Iterator[dict[str, Stream]]:
    context, numbers = multiprocessing.get_context("spawn"), itertools.count()
    here, there = context.Pipe()
    process = context.Process(target=_serve, args=(there,), daemon=True)
    process.start()
    there.close()

    def stream(start: _Start) -> Iterator[int]:
        message = next(numbers), start
        while True:
            here.send(message)
            message = message[0], None
            yield here.recv()

    try:
        yield {name: partial(stream, start) for name, start in starts.items()}
    finally:
        with suppress(OSError):  # It has failed, and said why.
            here.send(None)
        process.join()


def _serve(parent: Connection) -> None:
    streams = {}
    for number, start in iter(parent.recv, None):
        if start:
            streams[number] = start()
        parent.send(len(next(streams[number])))


def _write(folder: Path, paths: list[str]) -> None:
    import lance

    def rows() -> Iterator[pa.RecordBatch]:
        for first in range(0, len(paths), 250):
            clips = [soundfile.read(path, dtype="int16")[0] for path in paths[first : first + 250]]
            columns = [[clip.tobytes() for clip in clips], list(map(len, clips))]
            yield pa.record_batch(columns, schema=_SCHEMA)

    lance.write_dataset(rows(), folder / f"{_TABLE}.lance", _SCHEMA)


def _can_read(folder: str) -> bool:
    with suppress(OSError, ValueError):
        return next(_taken(folder, None, "int16", 1)) is not None
    return False


def _clips(rows: pa.Table | pa.RecordBatch) -> list[Any]:
    return [np.frombuffer(value.as_buffer(), np.int16) for value in rows["audio"]]


def _taken(folder: str, store: _Store, dtype: str, threads: int) -> Iterator[Any]:
    """Each thread makes whole batches. Rows are taken in their order, which is quicker."""
    import lance

    table = lance.dataset(f"{folder}/{_TABLE}.lance", storage_options=store)
    samples = table.to_table(columns=["samples"])["samples"].to_pylist()

    def load(rows: list[int]) -> Any:
        return padded_samples(dtype, _clips(table.take(sorted(rows), columns=["audio"])))

    passes = (random.sample(range(len(samples)), len(samples)) for _ in itertools.count())
    batches = bucketed(itertools.chain.from_iterable(passes), samples.__getitem__)
    return overlapped(load, batches, threads)


def _streamed(folder: str, store: _Store, dtype: str) -> Iterator[Any]:
    """The dataset that resumes elastically. It does not group clips by length, so we do."""
    import lancedb
    from lancedb.streaming import StreamingDataset

    table = lancedb.connect(folder, storage_options=store).open_table(_TABLE)
    options = {"columns": ["audio"], "transform": _clips, "transform_queue_depth": 2}
    epochs = (StreamingDataset(table, epoch=epoch, **options) for epoch in itertools.count())
    clips = itertools.chain.from_iterable(epochs)
    return (padded_samples(dtype, batch) for batch in bucketed(clips, len))
