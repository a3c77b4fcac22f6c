"""XTTS batches from a FLAC corpus, beside other decoders that only pad the same files' audio."""

import functools
import itertools
import json
import random
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import soundfile
import sphn
import torch

import jaxtts_data as jd

from .data import Data
from .harness import BATCH, Scoreboard, Stream, ours, race
from .streams import bucketed
from .xtts import lhotse_streams

_Decode = Callable[[str, Any], object]
"""Puts a file's samples into an array of float32."""


def run(data: Data, board: Scoreboard) -> None:
    batches = jd.Batches(jd.Corpus(data.corpus("flac")), data.xtts(), batch_size=BATCH)
    samples = {path: soundfile.info(path).frames for path, _ in data.listing("flac")}
    own_threads = {
        f"{threads} threads of its own": functools.partial(_sphn_reader, data, samples, threads)
        for threads in (2, 3)
    }
    peers = {
        "soundfile": _settings(samples, _soundfile),
        "sphn": _settings(samples, _sphn) | own_threads,
        "Lhotse": lhotse_streams(data.listing("flac")),
    }
    one = {"1 thread": lambda: (BATCH for _ in jd.loader(batches, threads=1))}
    contenders = {"jaxtts_data": ours(batches), "jaxtts_data, one thread": one, **peers}
    rates = race(contenders, data.rounds, data.seconds)
    board.rates("FLAC", rates)
    us, one_thread, *others = (rate.median for rate in rates.values())
    board.at_least("FLAC: times the fastest peer", us / max(others), 1.5)
    board.at_least("FLAC: gain from the second core", us / one_thread, 1.2)


def _soundfile(path: str, out: Any) -> None:
    soundfile.read(path, out=out)


def _sphn(path: str, out: Any) -> None:
    out[:] = sphn.read(path)[0][0]


def _batch(samples: dict[str, int], decode: _Decode, paths: list[str]) -> Any:
    batch = np.empty((len(paths), max(samples[path] for path in paths)), np.float32)
    for row, path in zip(batch, paths, strict=True):
        decode(path, row[: samples[path]])
        row[samples[path] :] = 0
    return batch


def _settings(samples: dict[str, int], decode: _Decode) -> dict[str, Stream]:
    """Threads or processes that each make whole batches, of clips of about one length."""
    load = functools.partial(_batch, samples, decode)

    def lists() -> Iterator[list[str]]:
        passes = (random.sample(list(samples), len(samples)) for _ in itertools.count())
        return bucketed(itertools.chain.from_iterable(passes), samples.get)

    def on_threads(threads: int) -> Iterator[int]:
        pool, waiting = ThreadPoolExecutor(threads), deque()
        for paths in lists():
            waiting.append(pool.submit(load, paths))
            if len(waiting) > threads:
                yield len(waiting.popleft().result())

    def in_processes() -> Iterator[int]:
        paths = {path: path for path in samples}
        loader = torch.utils.data.DataLoader(
            paths,
            batch_sampler=lists(),
            collate_fn=lambda p: torch.from_numpy(load(p)),
            num_workers=2,
        )
        return map(len, loader)

    threads = {f"{count} threads": functools.partial(on_threads, count) for count in (2, 3)}
    return threads | {"2 workers": in_processes}


def _sphn_reader(data: Data, samples: dict[str, int], threads: int) -> Iterator[int]:
    """Its own dataset, whose threads need no GIL. Each clip is one segment."""
    listing = data.scratch / "flac.jsonl"
    lines = [json.dumps({"path": path, "duration": n / 22050}) for path, n in samples.items()]
    listing.write_text("\n".join(lines))
    longest = max(samples.values()) / 22050 + 0.01
    reader = sphn.dataset_jsonl(
        str(listing),
        duration_sec=longest,
        pad_last_segment=True,
        num_threads=threads,
        channel_len_per_thread=BATCH,
    )
    passes = (reader.shuffle(seed=seed) for seed in itertools.count())
    items = itertools.chain.from_iterable(passes)
    clips = (item["data"][0, : item["unpadded_len"]] for item in items)
    for found in bucketed(clips, len):
        batch = np.empty((BATCH, max(map(len, found))), np.float32)
        for row, clip in zip(batch, found, strict=True):
            row[: len(clip)], row[len(clip) :] = clip, 0
        yield BATCH
