"""Racing any dataset in a plain torch DataLoader."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import soundfile
import torch

import jaxtts_data as jd

from .data import Data
from .harness import BATCH, Scoreboard, Stream, ours, race

WORKER_COUNTS = (0, 1, 2)
_SCALE = np.float32(1 / 32768)
_BUCKETS = 8


def by_workers(stream: Callable[[int], Iterator[int]]) -> dict[str, Stream]:
    return {f"{count} workers": functools.partial(stream, count) for count in WORKER_COUNTS}


def plain_torch(dataset: Any, collate: Callable[[list[Any]], Any]) -> dict[str, Stream]:
    """Shuffled batches of a map-style dataset, with no pause between epochs."""

    def stream(workers: int) -> Iterator[int]:
        sampler = torch.utils.data.RandomSampler(dataset, num_samples=10**9)
        loader = torch.utils.data.DataLoader(
            dataset, BATCH, sampler=sampler, collate_fn=collate, num_workers=workers
        )
        return (BATCH for _ in loader)

    return by_workers(stream)


def against_torch(
    title: str, batches: jd.Batches, dataset: Any, data: Data, board: Scoreboard, target: float = 3
) -> None:
    """Races a recipe against a dataset, with a `collate` function, that does the same work."""
    contenders = {
        "jaxtts_data": ours(batches),
        "Plain torch": plain_torch(dataset, dataset.collate),
    }
    rates = race(contenders, data.rounds, data.seconds)
    board.rates(title, rates)
    ratio = rates["jaxtts_data"].median / rates["Plain torch"].median
    board.at_least(f"{title}: times plain torch", ratio, target)


def read(path: str) -> torch.Tensor:
    return torch.from_numpy(soundfile.read(path, dtype="float32")[0])


def lengths(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.tensor([len(tensor) for tensor in tensors])


def padded(tensors: Sequence[torch.Tensor], value: float = 0) -> torch.Tensor:
    """Stacks tensors, padding their first axis to the longest."""
    return torch.nn.utils.rnn.pad_sequence(list(tensors), batch_first=True, padding_value=value)


def padded_samples(dtype: str, clips: list[Any]) -> Any:
    """One copy of each clip, into memory that is not cleared first."""
    batch = np.empty((len(clips), max(map(len, clips))), dtype)
    for row, clip in zip(batch, clips, strict=True):
        if dtype == "float32":
            np.multiply(clip, _SCALE, out=row[: len(clip)])
        else:
            row[: len(clip)] = clip
        row[len(clip) :] = 0
    return batch


def bucketed(items: Iterable[Any], length: Callable[[Any], int]) -> Iterator[list[Any]]:
    """Batches from a stream, each from one of eight ranges of length."""
    waiting = collections.defaultdict(list)
    for item in items:
        bucket = length(item) * _BUCKETS // 224_000
        waiting[bucket].append(item)
        if len(waiting[bucket]) == BATCH:
            yield waiting.pop(bucket)


class _Batches(torch.utils.data.IterableDataset):
    def __init__(self, clips: Callable[[], Iterable[Any]], dtype: str) -> None:
        self.clips, self.dtype = clips, dtype

    def __iter__(self) -> Iterator[Any]:
        endless = itertools.chain.from_iterable(self.clips() for _ in itertools.count())
        return (padded_samples(self.dtype, clips) for clips in bucketed(endless, len))


def streamed(clips: Callable[[], Iterable[Any]], dtype: str, workers: int) -> Iterator[int]:
    """Batches of clips of about one length, from a function that yields an epoch's samples."""
    dataset = _Batches(clips, dtype)
    return map(len, torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=workers))
