"""Conversion with resampling, against two processes that only decode, resample and write."""

import contextlib
import multiprocessing
import os
import shutil
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import soundfile
import soxr

import jaxtts_data as jd

from .data import Data
from .harness import Scoreboard, alone

_RATE = 24000


def run(data: Data, board: Scoreboard) -> None:
    scratch, listing = data.scratch / "converted", data.listing()
    paths = [path for path, _ in listing]

    def convert(count: int) -> Callable[[], tuple[float, float]]:
        manifest = data.scratch / f"first-{count}.txt"
        manifest.write_text(
            "".join(f"{Path(p).absolute()}|{text}\n" for p, text in listing[:count])
        )
        return lambda: alone(_convert, manifest, scratch / "corpus")

    contenders = {
        "jaxtts-data convert": convert(len(paths)),
        "The same on a tenth of the clips": convert(len(paths) // 10),
        "Decode and resample": lambda: _bare(paths, None),
        "Decode, resample and write 16-bit samples to disk": lambda: _bare(paths, scratch),
    }
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for _ in range(min(data.rounds, 3)):
        for name, contender in contenders.items():
            scratch.mkdir(exist_ok=True)
            results[name].append(contender())
            shutil.rmtree(scratch)
    print(f"\n### Converting {len(paths):,} wavs to {_RATE} Hz\n\n| Program | Seconds |\n|---|---|")
    medians = []
    for name, runs in results.items():
        seconds = sorted(run[0] for run in runs)
        medians.append(statistics.median(seconds))
        print(f"| {name} | {medians[-1]:.1f} ({seconds[0]:.1f} to {seconds[-1]:.1f}) |")
    whole, tenth, bare, writing = medians
    print()
    board.at_least("Conversion's share of the speed of the loop that writes", writing / whole, 0.65)
    board.note("Its share of the speed of the loop that writes nothing", bare / whole)
    board.at_most("Its time on ten times the input, against a tenth's", whole / tenth, 11)
    peak = max(run[1] for run in results["jaxtts-data convert"])
    board.at_most("Its largest process, in MB", peak, 1000)


def _convert(manifest: Path, folder: Path) -> tuple[float, float]:
    convert, me, sizes, done = jd.converters.convert, psutil.Process(), [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            for process in (me, *me.children()):
                with contextlib.suppress(psutil.NoSuchProcess):
                    sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    try:
        convert(manifest, folder, sample_rate=_RATE)
    finally:
        done.set()
    return time.perf_counter() - start, max(sizes) / 1e6


def _bare(paths: list[str], folder: Path | None) -> tuple[float, float]:
    start = time.perf_counter()
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_decode, (paths[::2], paths[1::2]), (folder, folder)))
    return time.perf_counter() - start, 0


def _decode(paths: list[str], folder: Path | None) -> None:
    with (folder / str(os.getpid()) if folder else Path(os.devnull)).open("wb") as file:
        for path in paths:
            audio = soxr.resample(*soundfile.read(path, dtype="float32"), _RATE)
            if folder:
                file.write((audio * 32767).astype("int16"))
        if folder:
            os.fsync(file.fileno())
