"""Ten million short records against one million and twenty thousand, each in a fresh process."""

import functools
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import jaxtts_data as jd
from jaxtts_data.store.record import Record
from jaxtts_data.store.writer import Piece, commit, write_piece

from .data import Data
from .harness import BATCH, Scoreboard, alone, ours, peak_megabytes, race

_SMALL, _MILLION, _LARGE = 20_000, 10**6, 10**7
_SHARD_RECORDS = 10_000
_HOSTS = 256


def run(data: Data, board: Scoreboard) -> None:
    folders = {count: corpus(data.scratch, count) for count in (_SMALL, _MILLION, _LARGE)}
    print("\n### Large corpora\n\n| Records | Shards | Speakers | First batch, s | Peak, MB |")
    print("|---|---|---|---|---|")
    starts = {}
    for count, folder in folders.items():
        # The first start caches the tokens.
        seconds, megabytes = zip(*[alone(_start, folder) for _ in range(4)][1:], strict=True)
        starts[count] = statistics.median(seconds), max(megabytes)
        shards, speakers = len(list(folder.glob("shards/*"))), len(jd.Corpus(folder).speakers)
        cells = f"{count:,} | {shards:,} | {speakers:,} | {starts[count][0]:.2f}"
        print(f"| {cells} | {starts[count][1]:,.0f} |", flush=True)

    small, large = _batches(folders[_SMALL]), _batches(folders[_LARGE])
    for shard in folders[_LARGE].glob("shards/*"):
        shard.read_bytes()  # Like the other corpora, it is measured with a warm page cache.
    wide = _batches(folders[_LARGE], BATCH * _HOSTS).shard(_HOSTS // 2, _HOSTS)
    contenders = {
        f"{_SMALL:,} records": ours(small),
        f"{_LARGE:,} records": ours(large),
        f"The same, one host of {_HOSTS}": ours(wide),
        "The same, speakers balanced": ours(_batches(folders[_LARGE], weights="speaker")),
    }
    rates = race(contenders, data.rounds, data.seconds)
    board.rates("Short records", rates)
    few, many, one_host, _ = (rate.median for rate in rates.values())
    board.at_most("Seconds to the first batch of ten million records", starts[_LARGE][0], 5)
    board.at_most("Their peak memory, in MB", starts[_LARGE][1], 1500)
    board.at_most("That time against one million's", starts[_LARGE][0] / starts[_MILLION][0], 12)
    board.at_least("Their rate against the small corpus's", many / few, 0.8)
    board.at_most(f"One host's time of {_HOSTS} against an unsharded batch's", many / one_host, 2)


def corpus(scratch: Path, count: int) -> Path:
    """Written by the store's own writer, without the converter's checks. Ten million take 9 GB."""
    folder = scratch / f"short-{count}"
    if not (folder / "manifest.json").exists():
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            write = functools.partial(_write_shard, folder)
            commit(folder, list(pool.map(write, range(count // _SHARD_RECORDS))))
    return folder


def _write_shard(folder: Path, number: int) -> Piece:
    """Clips of 100 to 400 samples, ten to a speaker."""
    samples = np.random.default_rng(0).integers(-9000, 9000, 10_000, np.int16)

    def record(n: int) -> Record:
        length = 100 + n * 7919 % 301
        labels = (f"clip-{n}", "some short words"[: length // 25], f"speaker-{n // 10}", "en")
        return Record(*labels, audio=samples[n % 9001 :][:length], sample_rate=8000)

    numbers = range(number * _SHARD_RECORDS, (number + 1) * _SHARD_RECORDS)
    return write_piece(folder, number, map(record, numbers), "pcm16")


def _batches(folder: Path, rows: int = BATCH, **options: Any) -> jd.Batches:
    recipe = jd.recipes.TextToSpeech(tokenizer=jd.text.CharacterTokenizer(), sample_multiple=8)
    return jd.Batches(jd.Corpus(folder), recipe, batch_size=rows, **options)


def _start(folder: Path) -> tuple[float, float]:
    """Seconds from opening to the first batch, without imports, and the peak after 200 batches."""
    loader, _ = jd.loader, jd.recipes.TextToSpeech
    start = time.perf_counter()
    stream = iter(loader(_batches(folder)))
    next(stream)
    seconds = time.perf_counter() - start
    for _ in range(200):
        next(stream)
    return seconds, peak_megabytes()
