"""A made-up corpus that needs no download. Each letter has its own hum, so text predicts sound."""

from pathlib import Path

import numpy as np
import soundfile

from jaxtts_data.base.audio import Array
from jaxtts_data.plan.randomness import Random, derive
from jaxtts_data.storage.disk import StrPath

_RATE = 22050
_LETTER_SAMPLES = 1400
_WORDS = (
    "a the one some small quiet early green distant heavy river window garden letter engine "
    "morning harbour carries follows opens remembers crosses finds under beside after and"
)


def synthesize(folder: StrPath, clips: int = 96, *, seed: int = 0) -> Path:
    """Writes clips of about 1 to 9 seconds in LJSpeech's layout, and returns the folder."""
    root = Path(folder)
    (root / "wavs").mkdir(parents=True, exist_ok=True)
    rng, words = Random(derive(seed, "synthetic")), _WORDS.split()
    sounds = {letter: _hum(letter) for letter in set(_WORDS + ".")}
    with (root / "metadata.csv").open("x", encoding="utf-8") as manifest:
        for number in range(clips):
            count = rng.integers(2, 12) + rng.integers(2, 12)
            text = " ".join(words[rng.integers(len(words))] for _ in range(count)) + "."
            audio = np.concatenate([sounds[letter] for letter in text])
            name = f"demo-{number:04d}"
            soundfile.write(root / "wavs" / f"{name}.wav", audio, _RATE, subtype="PCM_16")
            manifest.write(f"{name}|{text.capitalize()}|{text.capitalize()}\n")
    return root


def _hum(letter: str) -> Array:
    """Harmonics of 140 Hz under two resonances that the letter sets. Other marks are silent."""
    if not letter.isalpha():
        return np.zeros(_LETTER_SAMPLES)
    place = ord(letter) - ord("a")
    hertz = 140.0 * np.arange(1, 30)[:, None]
    peaks = (300 + 110 * (place % 6), 1100 + 420 * (place // 6))
    gains = sum(1 / (1 + ((hertz - peak) / 120) ** 2) for peak in peaks)
    wave = (gains * np.sin(2 * np.pi * hertz * np.arange(_LETTER_SAMPLES) / _RATE)).sum(axis=0)
    return np.asarray(0.4 * np.hanning(_LETTER_SAMPLES) * wave / np.abs(wave).max())
