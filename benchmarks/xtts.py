"""XTTS batches: this loader, its peers, and a bare loop over ArrayRecord's own reader."""

import functools
import itertools
import json
import math
import random
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grain
import lhotse
import numpy as np
import safetensors.numpy
import torch
from array_record.python.array_record_module import ArrayRecordReader
from lhotse.dataset import DynamicBucketingSampler
from lhotse.dataset.collation import collate_audio

import jaxtts_data as jd

from .data import Data
from .harness import BATCH, Scoreboard, Stream, ours, race
from .plot import bars
from .streams import by_workers, lengths, padded, plain_torch, read

_PROMPT = (66150, 132300)


def run(data: Data, board: Scoreboard) -> None:
    recipe = data.xtts()
    batches = jd.Batches(jd.Corpus(data.corpus()), recipe, batch_size=BATCH)
    compact = jd.Batches(jd.Corpus(data.corpus()), recipe, batch_size=BATCH, compact=True)
    contenders = {
        "jaxtts_data": ours(batches),
        "jaxtts_data, compact": ours(compact),
        "Lhotse": lhotse_streams(data.listing()),
        "Usual Grain": by_workers(functools.partial(_grain, data.corpus(), recipe.tokenizer)),
        "Plain torch": plain_torch(_TorchXTTS(data.listing(), recipe.tokenizer), _collate),
        "Bare ArrayRecord": _bare(data.corpus(), batches),
    }
    rates = race(contenders, data.rounds, data.seconds)
    board.rates("XTTS", rates)
    (data.scratch / "speed.svg").write_text(bars(rates))
    us = rates["jaxtts_data"].median
    board.at_least("Times Lhotse", us / rates["Lhotse"].median, 8)
    board.at_least("Times usual Grain", us / rates["Usual Grain"].median, 8)
    board.at_least("Times plain torch", us / rates["Plain torch"].median, 3)
    board.at_least("Share of a bare loop's speed", us / rates["Bare ArrayRecord"].median, 0.85)
    ratio = rates["jaxtts_data, compact"].median / rates["Lhotse"].median
    board.at_least("Compact: times Lhotse", ratio, 20)
    sent = [
        sum(x.nbytes for step in range(50) for x in b[step].values()) for b in (compact, batches)
    ]
    board.at_most("Compact: percent of the bytes", 100 * sent[0] / sent[1], 33.3)


class _LhotseAudio(torch.utils.data.Dataset):
    def __getitem__(self, cuts: lhotse.CutSet) -> Any:
        return collate_audio(cuts)


def lhotse_streams(listing: list[tuple[str, str]]) -> dict[str, Stream]:
    """Lhotse loads the audio alone, in batches of about as many clips as the others."""
    recordings = lhotse.RecordingSet([lhotse.Recording.from_file(path) for path, _ in listing])
    cuts = lhotse.CutSet.from_manifests(recordings).to_eager()
    seconds = BATCH * np.mean([cut.duration for cut in cuts]) * 1.1

    def stream(workers: int) -> Iterator[int]:
        sampler = DynamicBucketingSampler(
            cuts.repeat(), max_duration=seconds, num_buckets=8, shuffle=True, buffer_size=len(cuts)
        )
        loader = torch.utils.data.DataLoader(
            _LhotseAudio(), batch_size=None, sampler=sampler, num_workers=workers
        )
        return (len(audio) for audio, _ in loader)

    return by_workers(stream)


def _prompt(samples: int, draw: Any) -> tuple[int, int]:
    length = draw(*_PROMPT)
    length = samples // 2 if samples < length else length
    start = draw(0, samples - length)
    return start, start + length


class _GrainXTTS(grain.transforms.RandomMap):
    """Decodes, tokenizes, slices, and pads to the limits, as `Batch` needs for a static shape."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def random_map(self, blob: bytes, rng: np.random.Generator) -> dict[str, Any]:
        labels = json.loads(blob[8 : 8 + int.from_bytes(blob[:8], "little")])["__metadata__"]
        audio = safetensors.numpy.load(blob)["audio"].astype(np.float32) / 32768
        tokens = np.array(self.tokenizer.encode(labels["text"], "en"), np.int32)
        start, end = _prompt(len(audio), functools.partial(rng.integers, endpoint=True))
        return {
            "padded_text": np.pad(tokens, (0, 200 - len(tokens))),
            "text_lengths": len(tokens),
            "wav": np.pad(audio, (0, 255995 - len(audio)))[None],
            "wav_lengths": len(audio),
            "conditioning": np.pad(audio[start:end], (0, _PROMPT[1] - end + start))[None, None],
            "cond_lens": end - start,
            "cond_idxs": np.array([start, end]),
        }


def _shards(folder: Path) -> list[str]:
    manifest = json.loads((folder / "manifest.json").read_text())
    return [str(folder / shard["path"]) for shard in manifest["shards"]]


def _grain(folder: Path, tokenizer: Any, workers: int) -> Iterator[int]:
    source = grain.sources.ArrayRecordDataSource(_shards(folder))
    loader = grain.DataLoader(
        data_source=source,
        sampler=grain.samplers.IndexSampler(len(source), shuffle=True, seed=0),
        operations=[_GrainXTTS(tokenizer), grain.transforms.Batch(BATCH)],
        worker_count=workers,
    )
    return (len(batch["wav"]) for batch in loader)


class _TorchXTTS(torch.utils.data.Dataset):
    def __init__(self, listing: list[tuple[str, str]], tokenizer: Any) -> None:
        self.listing, self.tokenizer = listing, tokenizer

    def __len__(self) -> int:
        return len(self.listing)

    def __getitem__(self, number: int) -> tuple[torch.Tensor, ...]:
        path, text = self.listing[number]
        audio = read(path).clip_(-1, 1)
        tokens = torch.tensor(self.tokenizer.encode(text, "en"), dtype=torch.int32)
        start, end = _prompt(len(audio), random.randint)
        prompt = torch.nn.functional.pad(audio[start:end], (0, _PROMPT[1] - end + start))
        return tokens, audio, prompt, torch.tensor([start, end])


def _collate(items: list[tuple[torch.Tensor, ...]]) -> dict[str, torch.Tensor]:
    tokens, audio, prompts, spans = zip(*items, strict=True)
    return {
        "padded_text": padded(tokens),
        "text_lengths": lengths(tokens),
        "wav": padded(audio)[:, None],
        "wav_lengths": lengths(audio),
        "conditioning": torch.stack(prompts)[:, None, None],
        "cond_idxs": torch.stack(spans),
    }


def _bare(folder: Path, batches: jd.Batches) -> dict[str, Stream]:
    """Reads the same records into the same arrays, in reused memory, with all decisions made."""
    options = "readahead_buffer_size:0,max_parallelism:0"
    readers = [ArrayRecordReader(path, options) for path in _shards(folder)]
    places = [(reader, [row]) for reader in readers for row in range(reader.num_records())]
    steps = []
    for batch in map(batches.__getitem__, range(200)):
        rows = zip(batch["record_id"].tolist(), batch["cond_idxs"].tolist(), strict=True)
        steps.append((batch["wav"].shape, batch["padded_text"], list(rows)))
    scale = np.float32(1 / 32768)

    widest = max(math.prod(shape) for shape, _, _ in steps)

    def fill(memory: Any, shape: tuple[int, ...], text: Any, rows: list[Any]) -> Any:
        wav, prompt = memory[0][: math.prod(shape)].reshape(BATCH, -1), memory[1]
        for row, (record, (start, end)) in enumerate(rows):
            reader, number = places[record]
            blob = reader.read(number)[0]
            audio = np.frombuffer(blob, np.int16, offset=8 + int.from_bytes(blob[:8], "little"))
            np.multiply(audio, scale, out=wav[row, : len(audio)])
            prompt[row, : end - start] = wav[row, start:end]
            wav[row, len(audio) :] = prompt[row, end - start :] = 0
        return wav, prompt, text.copy()

    def stream(threads: int) -> Iterator[int]:
        pool, waiting = ThreadPoolExecutor(threads), deque()
        ring = [
            (np.empty(widest, np.float32), np.empty((BATCH, _PROMPT[1]), np.float32))
            for _ in range(threads + 2)
        ]
        for memory, step in zip(itertools.cycle(ring), itertools.cycle(steps)):
            waiting.append(pool.submit(fill, memory, *step))
            if len(waiting) > threads:
                yield len(waiting.popleft().result()[0])

    return {f"{threads} threads": functools.partial(stream, threads) for threads in (1, 2, 3)}
