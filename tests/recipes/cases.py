"""For each recipe, a small source in its original's layout, converted.

Each source has a row that conversion rejects, and a record that the recipe excludes.
"""

import dataclasses

import numpy as np
import soundfile

import jaxtts_data as jd

from ..support import noise, xtts

ROWS = 31
SECONDS = np.random.default_rng(1).uniform(0.6, 2, ROWS)


@dataclasses.dataclass
class Case:
    corpus: jd.Corpus
    recipe: object
    rows: int = ROWS


def write_clips(folder, rate=22050):
    """Writes `ROWS` clips but the last, and returns their names. The first is very short."""
    folder.mkdir(parents=True)
    for n, seconds in enumerate([0.01, *SECONDS[1:-1]]):
        soundfile.write(folder / f"c{n}.wav", noise(n, int(seconds * rate)), rate)
    return [f"c{n}" for n in range(ROWS)]


def sentence(n):
    return "some words " * (1 + n % 5) + "end."


def converted(source, folder, **options):
    jd.converters.convert(source, folder / "corpus", workers=1, **options)
    return jd.Corpus(folder / "corpus")


def xtts_case(folder):
    names = write_clips(folder / "source/wavs")
    lines = [f"wavs/{name}.wav|{sentence(n)}|voice-{n % 3}" for n, name in enumerate(names)]
    (folder / "source/metadata.csv").write_text("\n".join(["audio_file|text|speaker_name", *lines]))
    return Case(converted(folder / "source", folder, language="en"), xtts(prompt="speaker"))


CASES = {"XTTS": xtts_case}
