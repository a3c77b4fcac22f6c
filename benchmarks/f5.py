"""F5, on a list of wavs at 24 kHz: with the mel made in the loader, and left to `expand`."""

import random
import statistics
import time
from pathlib import Path
from typing import Any

import jax
import soundfile
import torch

import jaxtts_data as jd
from jaxtts_data.features.spectrogram import mel_filters

from .data import Data
from .harness import BATCH, Scoreboard, alone, ours, race
from .streams import lengths, padded, plain_torch, read

_RATE = 24000
_RECIPE = jd.recipes.F5(tokenizer=jd.text.CharacterTokenizer())


def run(data: Data, board: Scoreboard) -> None:
    listing = data.wavs() / "filelist.txt"
    folder = data.converted("24khz", listing, language="en", sample_rate=_RATE)
    dataset = _Dataset(data.made("24khz-files", lambda files: _write(files, folder)), folder)
    contenders = {
        "jaxtts_data": ours(_batches(folder)),
        "jaxtts_data, compact": ours(_batches(folder, compact=True)),
        "jaxtts_data, resampling from 22,050 Hz": ours(_batches(data.corpus())),
        "Plain torch": plain_torch(dataset, dataset.collate),
    }
    rates = race(contenders, data.rounds, data.seconds)
    board.rates("F5", rates)
    plain, compact, _, torch_rate = (rate.median for rate in rates.values())
    board.at_least("F5, compact: times the ordinary batches", compact / plain, 8)
    board.note("F5: times plain torch", plain / torch_rate)
    # In a process of its own, since torch must not fork once JAX has started.
    wall, cpu = alone(_expanding, folder)
    board.note(f"Milliseconds to expand a compact F5 batch of {BATCH} on this CPU", 1000 * wall)
    board.note("The same, summed over the cores", 1000 * cpu)
    board.note("Milliseconds that the loader takes for an ordinary batch", 1000 * BATCH / plain)


def _batches(folder: Path, compact: bool = False) -> jd.Batches:
    return jd.Batches(jd.Corpus(folder), _RECIPE, batch_size=BATCH, compact=compact)


def _expanding(folder: Path) -> tuple[float, float]:
    """The mean seconds for a batch: by the clock, and of CPU time."""
    compact = _batches(folder, compact=True)
    expand, walls, cpus = jd.precompile(_RECIPE.expand, compact, progress=False), [], []
    for step in range(50):
        batch = jax.block_until_ready(jax.device_put(compact[step]))
        wall, cpu = time.perf_counter(), time.process_time()
        jax.block_until_ready(expand(batch))
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    return statistics.mean(walls), statistics.mean(cpus)


def _write(files: Path, corpus: Path) -> None:
    for number, record in enumerate(jd.Corpus(corpus)):
        soundfile.write(files / f"{number}.wav", record["audio"], _RATE, "PCM_16")


class _Dataset(torch.utils.data.Dataset):
    def __init__(self, files: Path, corpus: Path) -> None:
        self.files, self.texts = files, jd.Corpus(corpus).column("text").to_pylist()
        sizes = {"sample_rate": _RATE, "fft_size": 1024, "num_mels": 100, "fmax": _RATE / 2}
        filters = mel_filters(**sizes, fmin=0, scale="htk", normalize_filters=False)
        self.filters, self.window = torch.from_numpy(filters.T).float(), torch.hann_window(1024)

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, number: int) -> tuple[torch.Tensor, ...]:
        audio = read(f"{self.files}/{number}.wav")
        spectrum = torch.stft(audio, 1024, 256, window=self.window, return_complex=True)
        mel = (spectrum.abs().T @ self.filters).clamp(min=1e-5).log()
        span = torch.zeros(len(mel), dtype=torch.bool)
        length = int(random.uniform(0.7, 1) * len(mel))
        start = random.randint(0, len(mel) - length)
        span[start : start + length] = True
        return mel, torch.tensor(_RECIPE.tokenizer.encode(self.texts[number], "en")), span

    @staticmethod
    def collate(items: list[tuple[torch.Tensor, ...]]) -> dict[str, Any]:
        mels, texts, spans = zip(*items, strict=True)
        return {
            "mel": padded(mels).transpose(1, 2),
            "mel_lengths": lengths(mels),
            "text": padded(texts, -1),
            "text_lengths": lengths(texts),
            "span_mask": padded(spans),
        }
