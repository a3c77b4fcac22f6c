"""Conjoined, with the same clips and lines in all three streams. A row counts as one clip."""

import random
from typing import Any

import torch

import jaxtts_data as jd

from .data import Data
from .harness import BATCH, Scoreboard
from .streams import against_torch, read

_LIMITS = {
    "max_paired_audio_length": 255995,
    "max_paired_text_length": 200,
    "max_solo_audio_length": 300000,
    "max_solo_text_length": 330,
}


def run(data: Data, board: Scoreboard) -> None:
    corpus, tokenizer = jd.Corpus(data.corpus()), data.xtts().tokenizer
    recipe = jd.recipes.Conjoined(tokenizer=tokenizer, speech=corpus, text=corpus, **_LIMITS)
    batches = jd.Batches(corpus, recipe, batch_size=BATCH)
    against_torch("Conjoined", batches, _Dataset(data.listing(), tokenizer), data, board)


class _Dataset(torch.utils.data.Dataset):
    def __init__(self, listing: list[tuple[str, str]], tokenizer: Any) -> None:
        self.listing, self.tokenizer = listing, tokenizer

    def __len__(self) -> int:
        return len(self.listing)

    def __getitem__(self, number: int) -> list[Any]:
        path, text = self.listing[number]
        (speech, _), (_, line) = random.sample(self.listing, 2)
        solo = read(speech).clip_(-1, 1)
        start = random.randint(0, max(0, len(solo) - _LIMITS["max_solo_audio_length"]))
        tokens = (
            torch.tensor(self.tokenizer.encode(t, "en"), dtype=torch.int32) for t in (text, line)
        )
        parts = (read(path).clip_(-1, 1), next(tokens), solo[start:], next(tokens))
        return [
            (torch.nn.functional.pad(part, (0, limit - len(part))), min(len(part), limit))
            for part, limit in zip(parts, _LIMITS.values(), strict=True)
        ]

    collate = staticmethod(torch.utils.data.default_collate)
