"""Extractors that need no model, and that note in a file each batch they are given."""

import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jaxtts_data.extractors import Extraction, Failure


@dataclass(frozen=True, kw_only=True)
class Letters:
    """Counts letters.

    Attributes:
        offset: What to add to each
            letter.
    """

    offset: int = 0
    upper: bool = False
    log: Path | None = field(default=None, compare=False)

    def extraction(self, corpus):
        return Extraction(
            reads=["audio", "text"],
            arrays=["letters", "peaks"],
            fields=["words"],
            load=lambda device: device,
            extract=self.extract,
            sample_rate=8000,
            frame_rate=100,
            model="counting 1",
            metadata={"offset": self.offset},
        )

    def extract(self, device, records):
        if self.log:
            with self.log.open("a") as file:
                print(*(record["id"] for record in records), file=file)
        return [self.result(record) for record in records]

    def result(self, record):
        text = record["text"].upper() if self.upper else record["text"]
        if text == "wait":
            self.log.with_suffix(".waiting").touch()
            while self.log.with_suffix(".hold").exists():
                time.sleep(0.02)
        if text == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if text == "raise":
            raise ZeroDivisionError("oh")
        if text == "silent":
            return Failure("no_speech", "Nothing is said.")
        return {
            "letters": np.array(list(text.encode()), np.int32) + self.offset,
            "peaks": np.abs(record["audio"][::80]),
            "words": [[word, np.float32(0.5)] for word in text.split()],
        }


@dataclass(frozen=True)
class Doubled:
    def extraction(self, corpus):
        def extract(model, records):
            return [{"doubled": 2 * record["letters"]} for record in records]

        return Extraction(reads=["letters"], arrays=["doubled"], extract=extract)


@dataclass(frozen=True)
class Heard:
    model: str = "ear"

    def extraction(self, corpus):
        return Extraction(
            reads=["audio"],
            fields=["text"],
            only=np.array([not text for text in corpus.column("text").to_pylist()]),
            extract=lambda _, records: [{"text": f"by {self.model}"} for _ in records],
            model=self.model,
        )


@dataclass(frozen=True)
class Given:
    """Does whatever a test needs."""

    parts: dict = field(compare=False)

    def extraction(self, corpus):
        return Extraction(**self.parts)
