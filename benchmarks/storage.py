"""XTTS batches through a resampler, from slow storage, and after a far seek."""

import dataclasses
import os
import statistics
import time
from unittest import mock

import jaxtts_data as jd

from .data import Data
from .harness import BATCH, Scoreboard, ours, race

_DELAY_SECONDS = 0.02


def run(data: Data, board: Scoreboard) -> None:
    pcm, recipe = jd.Corpus(data.corpus()), data.xtts()
    other_rate = dataclasses.replace(recipe, sample_rate=24000)
    resampled = jd.Batches(pcm, other_rate, batch_size=BATCH)
    contenders = {
        "Resampled at every read": ours(resampled),
        "One thread": {"1 thread": lambda: (BATCH for _ in jd.loader(resampled, threads=1))},
    }
    rates = race(contenders, data.rounds, data.seconds)
    board.rates("Resampling", rates)
    two, one = (rate.median for rate in rates.values())
    board.at_least("Resampling: gain from the second core", two / one, 1.2)

    batches = jd.Batches(jd.Corpus(data.corpus(), reads_at_once=64), recipe, batch_size=BATCH)
    read = os.preadv

    def delayed(*arguments: object) -> int:
        time.sleep(_DELAY_SECONDS)
        return read(*arguments)

    with mock.patch.object(os, "preadv", delayed):
        rates = race({"jaxtts_data": ours(batches)}, data.rounds, data.seconds)
    board.rates("With 20 ms added to every read", rates)
    board.at_least("Clips a second on slow storage", rates["jaxtts_data"].median, 1000)

    seconds: dict[int, list[float]] = {0: [], 10**9: []}
    for seed in range(15 * data.rounds):
        # Another seed each time, so that neither step has the luck of a narrow bucket.
        for step in sorted(seconds, reverse=seed % 2 == 1):
            start = time.perf_counter()
            batches = jd.Batches(pcm, recipe, batch_size=BATCH, seed=seed)
            with iter(jd.loader(batches, start_step=step)) as stream:
                next(stream)
                seconds[step].append(time.perf_counter() - start)
            time.sleep(0.03)
    early, late = map(statistics.median, seconds.values())
    print(f"\n### Planning and the first batch\n\n- From step 0: {early * 1000:.0f} ms")
    board.at_most("From step 10^9, against that", late / early, 1.1)
