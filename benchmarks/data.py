"""The benchmark's corpus: many distinct clips, cut from a few real ones."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

import jaxtts_data as jd


@dataclass(frozen=True)
class Data:
    """Where the inputs are, and where what is made from them is kept between runs.

    Attributes:
        speech: Anything that `convert` reads, with English transcripts.
        vocab: XTTS's vocabulary.
        lengths: A folder with ljspeech.tsv (seconds, text) and libritts.tsv (seconds).
    """

    speech: Path
    vocab: Path
    lengths: Path
    scratch: Path
    clips: int
    rounds: int
    seconds: float
    _warm: set[Path] = field(default_factory=set)

    def made(self, name: str, make: Callable[[Path], Any]) -> Path:
        """A folder that `make` fills, unless an earlier run finished it, in the page cache."""
        folder = self.scratch / f"{name}-{self.clips}"
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            make(partial)
            partial.rename(folder)
        if folder not in self._warm:
            self._warm.add(folder)
            for path in filter(Path.is_file, folder.rglob("*")):
                path.read_bytes()
        return folder

    def converted(self, name: str, source: Path, **options: Any) -> Path:
        return self.made(name, lambda folder: jd.converters.convert(source, folder, **options))

    def wavs(self, extension: str = "wav") -> Path:
        """Clips at 22,050 Hz, listed as `path|text` in filelist.txt."""

        def make(folder: Path) -> None:
            real = list(jd.Corpus(self.converted("real", self.speech, sample_rate=22050)))
            rng, lines = np.random.default_rng(0), []
            for number in range(self.clips):
                record = real[number % len(real)]
                share = rng.uniform(0.9, 1)
                audio = record["audio"][: int(share * len(record["audio"]))] * rng.uniform(0.7, 1)
                soundfile.write(folder / f"{number:05d}.{extension}", audio, 22050, "PCM_16")
                lines.append(f"{number:05d}.{extension}|{record['text']}\n")
            (folder / "filelist.txt").write_text("".join(lines), encoding="utf-8")

        return self.made(f"{extension}-files", make)

    def listing(self, extension: str = "wav") -> list[tuple[str, str]]:
        folder = self.wavs(extension)
        lines = (folder / "filelist.txt").read_text(encoding="utf-8").splitlines()
        return [(str(folder / line.split("|")[0]), line.split("|")[1]) for line in lines]

    def corpus(self, codec: str = "pcm16") -> Path:
        return self.converted(codec, self.wavs() / "filelist.txt", language="en", codec=codec)

    def xtts(self) -> "jd.recipes.XTTS":
        return jd.recipes.XTTS(tokenizer=jd.text.XTTSTokenizer(self.vocab))
