"""`Vocoder` on hour-long recordings, against the same audio cut into clips of 6 s."""

from pathlib import Path

import numpy as np
import soundfile

import jaxtts_data as jd

from .data import Data
from .harness import BATCH, Scoreboard, ours, race

_RATE, _SEGMENT, _CLIP_SECONDS = 22050, 8192, 6


def run(data: Data, board: Scoreboard) -> None:
    recipe = jd.recipes.Vocoder(sample_rate=_RATE, segment=_SEGMENT)
    for codec, name in (("pcm16", "PCM"), ("flac", "FLAC")):
        corpora = {
            "Hour-long recordings": corpus(data, codec, None),
            f"Clips of {_CLIP_SECONDS} s": corpus(data, codec, _CLIP_SECONDS),
        }
        contenders = {
            kind: ours(jd.Batches(jd.Corpus(folder), recipe, batch_size=BATCH))
            for kind, folder in corpora.items()
        }
        rates = race(contenders, data.rounds, data.seconds)
        board.rates(f"Crops of {_SEGMENT:,} samples, from {name}", rates)
        hours, clips = rates.values()
        what = f"Crops of hour-long {name} recordings, against those of clips"
        board.at_least(what, hours.median / clips.median, 0.8)


def corpus(data: Data, codec: str, piece_seconds: int | None) -> Path:
    """About as much audio as the other benchmarks read, in whole hours or in pieces."""

    def make(folder: Path) -> None:
        hour, count = _hour(data), max(1, data.clips * _CLIP_SECONDS // 3600 - 1)
        recordings = [jd.converters.Utterance(f"hour-{n}", audio=hour) for n in range(count)]
        jd.converters.write(recordings, folder, codec=codec, piece_seconds=piece_seconds)

    return data.made(f"{'pieces' if piece_seconds else 'hours'}-{codec}", make)


def _hour(data: Data) -> Path:
    """The real clips, again and again."""

    def make(folder: Path) -> None:
        real = jd.Corpus(data.converted("real", data.speech, sample_rate=_RATE))
        speech = np.concatenate([record["audio"] for record in real])
        soundfile.write(folder / "hour.wav", np.resize(speech, 3600 * _RATE), _RATE, "PCM_16")

    return data.made("hour", make) / "hour.wav"
