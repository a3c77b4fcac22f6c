"""What it costs to keep 100 versions of a corpus of a million records."""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import jaxtts_data as jd

from .data import Data
from .harness import Scoreboard
from .large_corpora import large_corpus

_RECORDS, _EDITS = 1_000_000, 100


def run(data: Data, board: Scoreboard) -> None:
    with (
        tempfile.TemporaryDirectory(dir=data.scratch) as scratch,
        mock.patch.dict(os.environ, JAXTTS_CACHE_DIR=f"{scratch}/cache"),
    ):
        # Links will do, since a change writes new files and alters none.
        path = Path(scratch, "corpus")
        shutil.copytree(large_corpus(data.scratch, _RECORDS), path, copy_function=os.link)
        before, first = _size(path), jd.Corpus(path)

        def edit(number: int) -> None:
            """A text, a speaker that is new, or a score, in turn and all over the corpus."""
            cells = [("text", f"Edit {number}."), ("speaker", f"new-{number}"), ("mos", number)]
            jd.edit(path, [dict([("id", f"clip-{number * 9973}"), cells[number % 3]])])

        edits = [_seconds(edit, number) for number in range(_EDITS)]
        index_bytes = (path / "index.parquet").stat().st_size
        print(f"\n### {_EDITS} edits of one cell, among {_RECORDS:,} records\n")
        board.note("The index, in MB", index_bytes / 1e6)
        board.at_most("Growth of the folder, in indexes", (_size(path) - before) / index_bytes, 1)
        board.note("Seconds for an edit", statistics.median(edits))
        board.note("Seconds to open the newest version", _seconds(jd.Corpus, path))
        for which in ("first", "second"):
            seconds = _seconds(lambda: jd.Corpus(path, version=1))
            board.note(f"Seconds to open version 1, the {which} time", seconds)
        assert jd.Corpus(path, version=1).index.equals(first.index)


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _seconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start
