"""Timing loaders against one another: interleaved in one run, with medians."""

import gc
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import jaxtts_data as jd

BATCH = 32
_Result = TypeVar("_Result")

Stream = Callable[[], Iterator[int]]
"""Starts an endless loader, and yields the number of clips in each of its batches."""


@dataclass(frozen=True)
class Rate:
    """A contender's clips a second in its best setting, one for each round."""

    setting: str
    rounds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    def __str__(self) -> str:
        return f"{self.median:,.0f} ({min(self.rounds):,.0f} to {max(self.rounds):,.0f})"


def ours(batches: "jd.Batches") -> dict[str, Stream]:
    return {"defaults": lambda: (len(batch["record_id"]) for batch in jd.loader(batches))}


def race(
    contenders: Mapping[str, Mapping[str, Stream]], rounds: int, seconds: float
) -> dict[str, Rate]:
    """Times every setting of every contender once a round, and keeps each one's best setting."""
    streams = {
        (name, setting): start()
        for name, settings in contenders.items()
        for setting, start in settings.items()
    }
    for stream in streams.values():
        _run(stream, 2 * seconds, batches=4)
    rates: dict[tuple[str, str], list[float]] = {key: [] for key in streams}
    for _ in range(rounds):
        for key, stream in streams.items():
            # Let the last loader refill its buffers and go idle, and empty those of this one.
            time.sleep(0.2)
            _run(stream, seconds / 3, batches=8)
            rates[key].append(_run(stream, seconds, batches=8))
    streams.clear()
    gc.collect()
    return {
        name: max((Rate(s, rates[name, s]) for s in settings), key=lambda rate: rate.median)
        for name, settings in contenders.items()
    }


def _run(stream: Iterator[int], seconds: float, batches: int) -> float:
    start, clips, count = time.perf_counter(), 0, 0
    while count < batches or time.perf_counter() - start < seconds:
        clips += next(stream)
        count += 1
    return clips / (time.perf_counter() - start)


class Scoreboard:
    """Prints results as Markdown tables, and remembers the targets that were missed."""

    def __init__(self) -> None:
        self.missed: list[str] = []

    def rates(self, title: str, rates: Mapping[str, Rate], unit: str = "Clips") -> None:
        print(
            f"\n### {title}\n\n| Loader | Best setting | {unit}/s: median (range) |\n|---|---|---|"
        )
        for name, rate in rates.items():
            print(f"| {name} | {rate.setting} | {rate} |")
        print(flush=True)

    def at_least(self, what: str, value: float, target: float) -> None:
        self._judge(what, value, f"at least {target:g}", value >= target)

    def at_most(self, what: str, value: float, target: float) -> None:
        self._judge(what, value, f"at most {target:g}", value <= target)

    def note(self, what: str, value: float) -> None:
        print(f"- {what}: {value:,.2f}", flush=True)

    def _judge(self, what: str, value: float, target: str, met: bool) -> None:
        print(f"- {what}: {value:,.2f} (target: {target}{'' if met else '; MISSED'})", flush=True)
        if not met:
            self.missed.append(what)


def alone(function: Callable[..., _Result], *arguments: object) -> _Result:
    """Calls a function in a fresh process, with only its own module's imports."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes() -> float:
    """This process's own peak. `getrusage` would count that of the one that started it."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
