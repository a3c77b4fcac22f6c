"""TextToSpeech, on a list of wavs: tokens, audio and ids."""

from typing import Any

import torch

import jaxtts_data as jd

from .data import Data
from .harness import BATCH, Scoreboard
from .streams import against_torch, lengths, padded, read


def run(data: Data, board: Scoreboard) -> None:
    tokenizer = data.xtts().tokenizer
    recipe = jd.recipes.TextToSpeech(tokenizer=tokenizer)
    batches = jd.Batches(jd.Corpus(data.corpus()), recipe, batch_size=BATCH)
    against_torch("TextToSpeech", batches, _Dataset(data.listing(), tokenizer), data, board)


class _Dataset(torch.utils.data.Dataset):
    def __init__(self, listing: list[tuple[str, str]], tokenizer: Any) -> None:
        self.listing, self.tokenizer = listing, tokenizer

    def __len__(self) -> int:
        return len(self.listing)

    def __getitem__(self, number: int) -> tuple[Any, ...]:
        path, text = self.listing[number]
        return torch.tensor(self.tokenizer.encode(text, "en")), read(path), 0, 0

    @staticmethod
    def collate(items: list[tuple[Any, ...]]) -> tuple[torch.Tensor, ...]:
        tokens, audio, speakers, languages = zip(*items, strict=True)
        ids = torch.tensor(speakers), torch.tensor(languages)
        return padded(tokens), lengths(tokens), padded(audio), lengths(audio), *ids
