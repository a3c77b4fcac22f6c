"""`compute` with the pitch extractor, against a serial loop over the library that it calls."""

import contextlib
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile
import soxr

import jaxtts_data as jd

from .data import Data
from .harness import Scoreboard, alone

_CLIPS = 560


def run(data: Data, board: Scoreboard) -> None:
    paths = [path for path, _ in data.listing()[:_CLIPS]]
    tenth, scratch = paths[: len(paths) // 10], data.scratch / "computed"

    def compute(clips: list[str]) -> tuple[float, float]:
        shutil.rmtree(scratch, ignore_errors=True)
        utterances = (jd.converters.Utterance(Path(path).stem, audio=path) for path in clips)
        jd.converters.write(utterances, scratch, workers=0)
        return alone(_compute, scratch)

    (_, small_peak), (ours, peak) = compute(tenth), compute(paths)
    serial = alone(_loop, paths, 1, scratch)
    threaded = alone(_loop, tenth, 2, scratch) * len(paths) / len(tenth)
    shutil.rmtree(scratch)
    print(f"\n### Computing the pitch of {len(paths):,} clips\n\n| Program | Seconds |\n|---|---|")
    print(f"| jaxtts-data compute, with two workers | {ours:.1f} |")
    print(f"| A loop over swift-f0, on one thread | {serial:.1f} |")
    print(f"| The same on two threads, from a tenth of the clips | {threaded:.1f} |\n")
    board.at_least("Computing's speed, against the serial loop's", serial / ours, 1.7)
    board.note("Its processes' peaks added up, in MB", peak)
    board.at_most("That peak on ten times the records, against a tenth's", peak / small_peak, 1.1)


def _compute(corpus: Path) -> tuple[float, float]:
    """Seconds, with the start of the workers, and the sum of each process's peak in MB."""
    compute, pitch = jd.compute, jd.extractors.Pitch()
    me, peaks, done = psutil.Process(), dict[int, int](), threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            for process in (me, *me.children()):
                with contextlib.suppress(psutil.NoSuchProcess):
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    try:
        result = compute(corpus, pitch, workers=2)
    finally:
        done.set()
    seconds = time.perf_counter() - start
    assert result.computed == len(jd.Corpus(corpus)), result
    return seconds, sum(peaks.values()) / 1e6


def _loop(paths: list[str], threads: int, folder: Path) -> float:
    """What a preparation script does. Importing and loading the model are not timed."""
    import swift_f0

    model = swift_f0.SwiftF0(threads=threads)
    start = time.perf_counter()
    for path in paths:
        audio = soxr.resample(*soundfile.read(path, dtype="float32"), 16000)
        np.save(folder / Path(path).stem, model.detect(audio, 16000, 50.0, 1100.0).pitch_hz)
    return time.perf_counter() - start
