"""Racing any dataset in a plain torch DataLoader."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import soundfile
import torch

import jaxtts_data as jd

from .data import Data
from .harness import BATCH, Scoreboard, Stream, ours, race

WORKER_COUNTS = (0, 1, 2)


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
