"""CapSpeech, on its own layout: the real clips at 24 kHz, with made-up phones and vectors."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import torch

import jaxtts_data as jd
from jaxtts_data.amphion import PHONES

from .data import Data
from .harness import BATCH, Scoreboard
from .streams import against_torch, lengths, padded, read

_TAGS = ("none", "Dog", "Rain")


def run(data: Data, board: Scoreboard) -> None:
    source = data.made("capspeech-files", lambda folder: _write(folder, data))
    corpus = jd.Corpus(data.converted("capspeech", source))
    batches = jd.Batches(corpus, jd.recipes.CapSpeech(), batch_size=BATCH)
    against_torch("CapSpeech", batches, _Dataset(source), data, board)


def _write(folder: Path, data: Data) -> None:
    rng, entries, lines = np.random.default_rng(0), [], []
    for name in ("wavs", "g2p", "t5", "clap_embs", "jsons", "manifest"):
        (folder / name).mkdir()
    for number, (path, text) in enumerate(data.listing()):
        audio = soxr.resample(read(path).numpy(), 22050, 24000).clip(-1, 1)
        soundfile.write(folder / f"wavs/{number}.wav", audio, 24000)
        (folder / f"g2p/{number}.txt").write_text(" ".join(rng.choice(PHONES, len(text))))
        caption = rng.standard_normal((1, rng.integers(20, 70), 1024), np.float32)
        np.savez_compressed(folder / f"t5/{number}.npz", caption)
        entries.append(
            {"segment_id": str(number), "audio_path": f"wavs/{number}.wav", "text": text}
        )
        lines.append(f"{number}\t{_TAGS[number % 3]}\n")
    for tag in _TAGS:
        np.savez_compressed(folder / f"clap_embs/{tag}.npz", rng.random(512, np.float32))
    (folder / "vocab.txt").write_text("".join(f"{n} {phone}\n" for n, phone in enumerate(PHONES)))
    (folder / "jsons/train.json").write_text(json.dumps(entries))
    (folder / "manifest/train.txt").write_text("".join(lines))


class _Dataset(torch.utils.data.Dataset):
    def __init__(self, folder: Path) -> None:
        self.folder, self.ids = folder, {phone: number for number, phone in enumerate(PHONES)}
        self.rows = [
            line.split() for line in (folder / "manifest/train.txt").read_text().splitlines()
        ]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, number: int) -> tuple[torch.Tensor, ...]:
        name, tag = self.rows[number]
        phones = (self.folder / f"g2p/{name}.txt").read_text().split()
        return (
            torch.tensor([self.ids[phone] for phone in phones]),
            read(f"{self.folder}/wavs/{name}.wav"),
            torch.from_numpy(np.load(f"{self.folder}/t5/{name}.npz")["arr_0"][0]),
            torch.from_numpy(np.load(f"{self.folder}/clap_embs/{tag}.npz")["arr_0"]),
        )

    @staticmethod
    def collate(items: list[tuple[torch.Tensor, ...]]) -> dict[str, Any]:
        x, y, c, tags = zip(*items, strict=True)
        batch = {
            "x": padded(x, -1),
            "y": padded(y)[:, None],
            "c": padded(c),
            "tag": torch.stack(tags),
        }
        return batch | {"x_lens": lengths(x), "y_lens": lengths(y) / 24000, "c_lens": lengths(c)}
