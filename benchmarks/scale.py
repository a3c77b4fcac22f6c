"""Starting and loading with ten million short records, and planning a hundred million.

`large_corpora` makes the corpora by copying one shard. Each start is timed in a fresh process,
without its imports. Tokens are cached beforehand, since their cost is the tokenizer's.
"""

import pickle
import resource
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jaxtts_data as jd
from jaxtts_data.storage.cache import cache_folder

from .data import Data
from .harness import BATCH, Scoreboard, alone, ours, peak_megabytes, race
from .large_corpora import large_corpus

_SMALL, _LARGE, _HUGE = 20_000, 10**7, 10**8
_HOSTS = 256
_RESTARTS = 3


class Start(NamedTuple):
    """Memory is in MB. The peak counts mapped files too, which processes share."""

    seconds: float
    private: float
    peak: float


def run(data: Data, board: Scoreboard) -> None:
    small, large = large_corpus(data.scratch, _SMALL), large_corpus(data.scratch, _LARGE)
    huge = large_corpus(data.scratch, _HUGE, index_only=True)
    print("\n### Large corpora\n\n| Records | Start | Seconds | Private, MB | Peak, MB |")
    print("|---|---|---|---|---|")

    _warm(huge)
    _forget_plans()
    first_plan = _timed(f"{_HUGE:,} | First plan", 1, _plan, huge)
    plan_again = _timed(f"{_HUGE:,} | Restart", _RESTARTS, _plan, huge)

    for folder in (small, large):
        _warm(folder)
        jd.text.Tokens(jd.Corpus(folder), jd.text.CharacterTokenizer())
    _forget_plans()
    _timed(f"{_SMALL:,} | Any", 1, _start, small)
    _timed(f"{_LARGE:,} | First", 1, _start, large)
    restart = _timed(f"{_LARGE:,} | Restart", _RESTARTS, _start, large)
    worker = _timed(f"{_LARGE:,} | A worker", _RESTARTS, _start, pickle.dumps(_batches(large)))

    wide = _batches(large, BATCH * _HOSTS).shard(_HOSTS // 2, _HOSTS)
    contenders = {
        f"{_SMALL:,} records": _batches(small),
        f"{_LARGE:,} records": _batches(large),
        f"The same, one host of {_HOSTS}": wide,
        "The same, speakers balanced": _batches(large, weights="speaker"),
    }
    for folder in (small, large):
        _warm(folder)
    for batches in contenders.values():
        for step in range(200):  # Each shard's table is checked once, when it is first used.
            batches[step]
    read = _megabytes_from_disk()
    rates = race({name: ours(b) for name, b in contenders.items()}, data.rounds, data.seconds)
    board.rates("Short records", rates)
    board.note("MB that the page cache had lost meanwhile", _megabytes_from_disk() - read)
    few, many, one_host, _ = (rate.median for rate in rates.values())
    for name, start in {"a restart": restart, "a worker": worker}.items():
        board.at_most(
            f"Ten million records: seconds to the first batch of {name}", start.seconds, 1
        )
        board.at_most(f"Ten million records: private MB of {name}", start.private, 500)
    board.at_least("Their rate against the small corpus's", many / few, 0.8)
    board.at_most(f"One host's time of {_HOSTS} against an unsharded batch's", many / one_host, 2)
    board.at_most("A hundred million records: seconds to the first plan", first_plan.seconds, 60)
    board.at_most("A hundred million records: its peak, in MB", first_plan.peak, 12_000)
    board.at_most("A hundred million records: seconds to restart", plan_again.seconds, 5)


def _timed(cells: str, times: int, function: Callable[[Any], Start], argument: object) -> Start:
    seconds, private, peak = zip(*(alone(function, argument) for _ in range(times)), strict=True)
    start = Start(statistics.median(seconds), max(private), max(peak))
    print(
        f"| {cells} | {start.seconds:.2f} | {start.private:,.0f} | {start.peak:,.0f} |", flush=True
    )
    return start


def _warm(folder: Path) -> None:
    """Like the other corpora, these are measured with a warm page cache."""
    for path in folder.glob("shards/*"):
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def _forget_plans() -> None:
    shutil.rmtree(cache_folder() / "mapped", ignore_errors=True)


def _batches(folder: Path, rows: int = BATCH, **options: Any) -> jd.Batches:
    recipe = jd.recipes.TextToSpeech(tokenizer=jd.text.CharacterTokenizer(), sample_multiple=8)
    return jd.Batches(jd.Corpus(folder), recipe, batch_size=rows, **options)


def _start(source: Path | bytes) -> Start:
    """From a folder, or from the pickle that a worker is sent, to the first batch.

    Memory is measured 200 batches later.
    """
    loader, _ = jd.loader, jd.recipes.TextToSpeech
    start = time.perf_counter()
    stream = iter(pickle.loads(source) if isinstance(source, bytes) else loader(_batches(source)))
    next(stream)
    seconds = time.perf_counter() - start
    for _ in range(200):
        next(stream)
    return Start(seconds, _private_megabytes(), peak_megabytes())


def _plan(folder: Path) -> Start:
    """From a folder to the first step's records and the fingerprint, without a tokenizer."""
    recipe = jd.recipes.TextToSpeech(sample_multiple=8)
    start = time.perf_counter()
    batches = jd.Batches(jd.Corpus(folder), recipe, batch_size=BATCH)
    _ = batches.record_ids(0), batches.fingerprint
    return Start(time.perf_counter() - start, _private_megabytes(), peak_megabytes())


def _megabytes_from_disk() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512 / 1e6


def _private_megabytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024 / 1e6
