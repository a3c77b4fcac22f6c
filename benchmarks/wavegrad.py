"""WaveGrad, on a folder of wavs: trim, crop, and take the crop's mel. With and without caches."""

import random

import torch

import jaxtts_data as jd
from jaxtts_data.features.levels import sounding

from .data import Data
from .harness import BATCH, Scoreboard
from .streams import against_torch, read


def run(data: Data, board: Scoreboard) -> None:
    paths = [path for path, _ in data.listing()]
    for cached in (False, True):
        # Few enough clips that both caches fill while the loaders warm up.
        count = 500 if cached else len(paths)
        corpus = jd.Corpus(data.corpus())
        corpus = corpus.select([position < count for position in range(len(corpus))])
        batches = jd.Batches(corpus, jd.recipes.WaveGrad(use_cache=cached), batch_size=BATCH)
        title = "WaveGrad, all clips cached" if cached else "WaveGrad"
        against_torch(
            title, batches, _Dataset(paths[:count], cached), data, board, 3 if cached else 5
        )


class _Dataset(torch.utils.data.Dataset):
    """It trims with our own function, which is quicker than the librosa one of the original."""

    def __init__(self, paths: list[str], cached: bool) -> None:
        self.paths, self.cached, self.cache = paths, cached, {}
        self.window = torch.hann_window(1024)
        # The filters' values do not change the time that they take.
        self.filters = torch.rand(80, 513)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> tuple[torch.Tensor, torch.Tensor]:
        if (audio := self.cache.get(number)) is None:
            options = {"sample_rate": 22050, "trim_db": 45, "frame_length": 1024, "hop_length": 256}
            audio = read(self.paths[number])
            audio = audio[sounding(audio.numpy(), **options)]
            padded = (max(len(audio), 6144) // 256 + 1) * 256
            audio = torch.nn.functional.pad(audio, (0, padded - len(audio)))
            if self.cached:
                self.cache[number] = audio
        start = random.randint(0, len(audio) - 6144)
        audio = audio[start : start + 6144]
        spectrum = torch.stft(audio, 1024, 256, window=self.window, return_complex=True).abs()
        decibels = 20 * (self.filters @ spectrum).clamp(min=1e-8).log10()
        return ((decibels + 80) * 0.08 - 4).clamp(-4, 4)[:, :-1], audio

    collate = staticmethod(torch.utils.data.default_collate)
