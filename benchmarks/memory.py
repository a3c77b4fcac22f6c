"""Whether memory stays flat. It is measured in a process that has loaded nothing else."""

import statistics

import psutil

import jaxtts_data as jd

from .data import Data
from .harness import Scoreboard, alone

_STEPS = 5000


def run(data: Data, board: Scoreboard) -> None:
    data.corpus()
    megabytes = alone(_resident, data)
    early, late = statistics.mean(megabytes[500:1500]), statistics.mean(megabytes[-1000:])
    print(f"\n### Memory over {_STEPS:,} XTTS steps\n")
    board.at_most("Peak, in MB", max(megabytes), 1000)
    board.at_most("The last 1,000 steps against steps 500 to 1,500", late / early, 1.1)


def _resident(data: Data) -> list[float]:
    batches = jd.Batches(jd.Corpus(data.corpus()), data.xtts(), batch_size=32)
    process = psutil.Process()
    steps = zip(range(_STEPS), jd.loader(batches), strict=False)
    return [process.memory_info().rss / 1e6 for _ in steps]
