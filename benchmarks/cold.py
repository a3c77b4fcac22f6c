"""Reading from the disk itself: every file is evicted from the page cache before each timing."""

import itertools
import os
import time
from collections.abc import Iterable
from pathlib import Path

import jaxtts_data as jd

from .audio_alone import spdl_streams
from .data import Data
from .harness import BATCH, Rate, Scoreboard, Stream, ours
from .lance_peer import lance_folder, lance_on_disk
from .xtts import lhotse_streams


def run(data: Data, board: Scoreboard) -> None:
    def our(recipe: object, **options: int) -> dict[str, Stream]:
        corpus = jd.Corpus(data.corpus(), **options)
        return ours(jd.Batches(corpus, recipe, batch_size=BATCH))

    contenders = {
        "XTTS": our(data.xtts()),
        "XTTS, reads_at_once=8": our(data.xtts(), reads_at_once=8),
        "Audio alone": our(jd.recipes.TextToSpeech()),
        "SPDL, audio alone": spdl_streams(data, "float32"),
        "Lhotse, audio alone": lhotse_streams(data.listing()),
    }
    folders = data.corpus(), data.wavs(), lance_folder(data)
    files = [path for top in folders for path in top.rglob("*") if path.is_file()]

    def rate(setting: str, start: Stream) -> Rate:
        rounds = range(min(data.rounds, 3))
        return Rate(setting, [_cold(start, files, data.clips // 2) for _ in rounds])

    with lance_on_disk(data, "float32", (2, 8)) as contenders["Lance, audio alone"]:
        rates = {
            name: max(itertools.starmap(rate, settings.items()), key=lambda rate: rate.median)
            for name, settings in contenders.items()
        }
    board.rates("With a cold page cache", rates)
    board.note(
        "Cold XTTS: times Lhotse", rates["XTTS"].median / rates["Lhotse, audio alone"].median
    )
    for peer in ("SPDL", "Lance"):
        ratio = rates["Audio alone"].median / rates[f"{peer}, audio alone"].median
        board.note(f"Cold audio: times {peer}", ratio)


def _cold(start: Stream, files: Iterable[Path], clips: int) -> float:
    """Clips a second over less than one pass, so that no clip is read twice."""
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    stream = start()
    next(stream)
    begun = time.perf_counter()
    done = next(total for total in itertools.accumulate(stream) if total >= clips)
    return done / (time.perf_counter() - begun)
