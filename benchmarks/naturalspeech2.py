"""NaturalSpeech2, on Amphion's npy layout: made-up codes as long as the real clips."""

import json
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch

import jaxtts_data as jd
from jaxtts_data.amphion import PHONES, align

from .data import Data
from .harness import BATCH, Scoreboard
from .streams import against_torch, lengths, padded

_IDS = {phone: number for number, phone in enumerate(PHONES)}


def run(data: Data, board: Scoreboard) -> None:
    source = data.made("amphion-files", lambda folder: _write(folder, data))
    corpus = jd.Corpus(data.converted("amphion", source))
    batches = jd.Batches(corpus, jd.recipes.NaturalSpeech2(), batch_size=BATCH)
    against_torch("NaturalSpeech2", batches, _Dataset(source), data, board, target=6)


def _write(folder: Path, data: Data) -> None:
    rng, entries = np.random.default_rng(0), []
    for number, seconds in enumerate(jd.Corpus(data.corpus()).index["duration"].to_pylist()):
        durations = np.rint(rng.gamma(3, 2, int(seconds * 75 / 6))).astype(np.int64)
        frames = int(durations.sum())
        arrays = {
            "code": rng.integers(0, 1024, (16, frames)),
            "pitch": rng.uniform(80, 300, frames).astype(np.float32),
            "duration": durations,
        }
        for name, array in arrays.items():
            (folder / name / "s").mkdir(parents=True, exist_ok=True)
            np.save(folder / name / "s" / f"{number}.npy", array)
        phones = " ".join(rng.choice(PHONES, len(durations)))
        labels = {"Dataset": "bench", "Uid": str(number), "speaker": "s"}
        entries.append({**labels, "phones": f"{{{phones}}}", "num_frames": frames})
    (folder / "train.json").write_text(json.dumps(entries))


class _Dataset(torch.utils.data.Dataset):
    def __init__(self, folder: Path) -> None:
        self.folder, self.entries = folder, json.loads((folder / "train.json").read_text())

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, number: int) -> tuple[torch.Tensor, ...]:
        entry = self.entries[number]
        code, pitch, durations = align(
            *(
                np.load(f"{self.folder}/{name}/{entry['speaker']}/{entry['Uid']}.npy")
                for name in ("code", "pitch", "duration")
            )
        )
        ids = np.array([_IDS[phone] for phone in entry["phones"].strip("{}").split()])
        size = max(1, random.randint(int(0.1 * len(ids)), int(0.5 * len(ids))))
        cut, ids, durations = durations[:size].sum(), ids[size:], durations[size:]
        parts = (
            code[:, cut:].T,
            code[:, :cut].T,
            pitch[cut:],
            durations,
            ids,
            ids.repeat(durations),
        )
        return tuple(map(torch.from_numpy, parts))

    @staticmethod
    def collate(items: list[tuple[torch.Tensor, ...]]) -> dict[str, Any]:
        code, ref_code, pitch, durations, ids, frame_ids = zip(*items, strict=True)

        def mask(tensors: Any) -> torch.Tensor:
            sizes = lengths(tensors)
            return (torch.arange(sizes.max()) < sizes[:, None]).float()

        return {
            "code": padded(code).transpose(1, 2).contiguous(),
            "ref_code": padded(ref_code).transpose(1, 2).contiguous(),
            "pitch": padded(pitch, 50),
            "duration": padded(durations),
            "phone_id": padded(ids),
            "phone_id_frame": padded(frame_ids),
            "mask": mask(code),
            "ref_mask": mask(ref_code),
            "phone_mask": mask(ids),
            "frame_nums": lengths(code),
            "ref_frame_nums": lengths(ref_code),
        }
