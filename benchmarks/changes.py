"""A change of stage: how many records repeat after it, and what it costs at ten million records.

No audio is read, so the corpora are indexes alone. Each start is timed in a fresh process.
"""

import shutil
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

import jaxtts_data as jd
from jaxtts_data.storage.cache import cache_folder

from .data import Data
from .harness import BATCH, Scoreboard, alone, peak_megabytes
from .large_corpora import large_corpus

_SMALL, _LARGE = 20_000, 10**7
_LAYOUTS: dict[str, dict[str, Any]] = {
    "in buckets": {"batch_size": BATCH},
    "packed": {"batch_size": 4, "pack": 2048},
}
_SEEN = 0.62


def run(data: Data, board: Scoreboard) -> None:
    small, large = (large_corpus(data.scratch, n, index_only=True) for n in (_SMALL, _LARGE))
    print("\n### A change of stage\n")
    for name, sizes in _LAYOUTS.items():
        for change, share in _repeats(jd.Corpus(small), sizes).items():
            board.at_most(f"{change}, {name}: % repeats until all owed have come", 100 * share, 1)
    for name, sizes in _LAYOUTS.items():
        for at in (200_000, 10**9):
            what = f"Ten million records, {name}, a change at step {at:,}"
            shutil.rmtree(cache_folder() / "mapped" / "stage", ignore_errors=True)
            _, change, peak = alone(_start, large, sizes, at)
            board.at_most(f"{what}: seconds to plan it", change, 10)
            board.note(f"{what}: the peak, in MB", peak)
            again = statistics.median(sum(alone(_start, large, sizes, at)[:2]) for _ in range(3))
            board.at_most(f"{what}: seconds to restart both stages", again, 1)
        board.at_most(f"Step 10^9's time against step 0's, {name}", alone(_far, large, sizes), 1.5)


def _batches(corpus: jd.Corpus, sizes: dict[str, Any]) -> jd.Batches:
    return jd.Batches(corpus, jd.recipes.TextToSpeech(sample_multiple=8), **sizes)


def _repeats(corpus: jd.Corpus, sizes: dict[str, Any]) -> dict[str, float]:
    """Of the examples from a change to the last owed record, the share that are repeats."""
    old = np.arange(16_000)
    first, seen, at = _batches(corpus.select(positions=old), sizes), set[int](), 0
    while len(seen) < _SEEN * len(old):
        seen.update(first.record_ids(at).ravel().tolist())
        at += 1
    doubled = sizes | {"batch_size": 2 * sizes["batch_size"]}
    shares = {}
    for change, kept, beside, options in (
        ("One clip dropped", old[1:], [], sizes),
        ("1,000 records appended", np.arange(17_000), [], sizes),
        ("The batch doubled", old, [], doubled),
        ("A new mix", old[:13_000], [old[13_000:]], sizes | {"weights": "corpus"}),
    ):
        # The small group of a mix is meant to repeat, so only the large one's repeats count.
        later = jd.Corpus.concat([corpus.select(positions=some) for some in (kept, *beside)])
        batches = first.then(_batches(later, options), at=at)
        owed, step, repeats, examples = set(kept.tolist()) - seen, at, 0, 0
        while owed:
            ids = batches.record_ids(step)
            records = set(kept[ids[(ids >= 0) & (ids < len(kept))]].tolist())
            repeats += len(records - owed) if owed - records else 0
            owed, step, examples = owed - records, step + 1, examples + int((ids >= 0).sum())
        shares[change] = repeats / examples
    return shares


def _stages(folder: Path, sizes: dict[str, Any]) -> list[jd.Batches]:
    """The second drops a thousand records, adds a hundred thousand, and doubles the batch."""
    corpus = jd.Corpus(folder)
    old, new = np.ones((2, len(corpus)), bool)
    old[-len(old) // 100 :] = new[::10_000] = False
    doubled = sizes | {"batch_size": 2 * sizes["batch_size"]}
    return [_batches(corpus.select(old), sizes), _batches(corpus.select(new), doubled)]


def _start(folder: Path, sizes: dict[str, Any], at: int) -> tuple[float, float, float]:
    """The seconds for the two plans and then for the change, up to its first step's records."""
    _ = jd.Batches, jd.recipes.TextToSpeech
    start = time.perf_counter()
    first, later = _stages(folder, sizes)
    _ = first.fingerprint, later.fingerprint
    planned = time.perf_counter()
    batches = first.then(later, at=at)
    _ = batches.record_ids(at), batches.fingerprint
    return planned - start, time.perf_counter() - planned, peak_megabytes()


def _far(folder: Path, sizes: dict[str, Any]) -> float:
    """Against the later stage by itself."""
    first, later = _stages(folder, sizes)
    batches, times = first.then(later, at=200_000), ([], [])
    for step in range(2000):
        for own, stream, number in zip(times, (batches, later), (10**9 + step, step), strict=True):
            start = time.perf_counter()
            stream.record_ids(number)
            own.append(time.perf_counter() - start)
    return float(np.median(times[0]) / np.median(times[1]))
