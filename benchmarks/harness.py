"""Timing loaders against one another: interleaved in one run, with medians."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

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
        _run(stream, seconds / 2, batches=4)
    rates: dict[tuple[str, str], list[float]] = {key: [] for key in streams}
    for _ in range(rounds):
        for key, stream in streams.items():
            # Let the last loader refill its buffers and go idle, and empty those of this one.
            time.sleep(0.3)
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

    def rates(self, title: str, rates: Mapping[str, Rate]) -> None:
        print(
            f"\n### {title}\n\n| Loader | Best setting | Clips/s: median (range) |\n|---|---|---|"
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
