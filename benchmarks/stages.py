"""Where one thread's time goes, in microseconds of CPU a clip."""

import functools
import statistics
import time
from collections.abc import Callable

import numpy as np

import jaxtts_data as jd
from jaxtts_data.corpus.corpus import view_of
from jaxtts_data.corpus.view import View

from .data import Data
from .harness import BATCH, Scoreboard

_STEPS = 30


def run(data: Data, board: Scoreboard) -> None:
    path = data.corpus()
    corpus = jd.Corpus(path)
    xtts, compact = (
        jd.Batches(corpus, data.xtts(), batch_size=BATCH, compact=c) for c in (False, True)
    )
    wavegrad = jd.Batches(corpus, jd.recipes.WaveGrad(use_cache=False), batch_size=BATCH)
    view, mel = view_of(corpus), jd.features.Mel.coqui()
    flac = view_of(jd.Corpus(data.corpus("flac")))
    records = [xtts.record_ids(step).tolist() for step in range(_STEPS)]
    clip = view.read(int(np.argsort(corpus.lengths())[len(corpus) // 2]))["audio"]
    crops, trim = wavegrad[0]["audio"], jd.transforms.TrimSilence()

    def read(view: View, step: int) -> None:
        for position in records[step]:
            view.find(position, "audio").read()

    def trimming(step: int) -> None:
        for _ in range(BATCH):
            trim.measure({"audio": clip, "sample_rate": 22050})

    held = [xtts[step] for step in range(4)]  # As many as a loader has in use.

    def overwrite(step: int) -> None:
        for array in held[step % len(held)].values():
            array.fill(1)

    stages: dict[str, Callable[[int], object]] = {
        "Planning a step": xtts.record_ids,
        "Reading and checking a clip": functools.partial(read, view),
        "The same, and decoding its FLAC": functools.partial(read, flac),
        "All of XTTS, compact": compact.__getitem__,
        "Only overwriting the memory of an XTTS batch": overwrite,
        "All of XTTS": xtts.__getitem__,
        "Trimming": trimming,
        "The mel of a crop": lambda step: mel(crops),
        "All of WaveGrad": wavegrad.__getitem__,
    }
    times: dict[str, list[float]] = {name: [] for name in stages}
    for _ in range(data.rounds + 2):
        for name, stage in stages.items():
            start = time.thread_time()
            for step in range(_STEPS):
                stage(step)
            times[name].append((time.thread_time() - start) / _STEPS / BATCH * 1e6)
    print("\n### One thread\n\n| Work | Microseconds a clip |\n|---|---|")
    for name, values in times.items():
        print(f"| {name} | {statistics.median(values):.0f} |")
