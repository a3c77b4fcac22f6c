"""DNSMOS on real clips. Run with -s to see the marks."""

import numpy as np
import soundfile
import soxr

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ...support import write

RATE = 44100


def test_marks_fall_with_noise_and_only_the_noisy_episodes_are_suspects(reference, tmp_path):
    paths = sorted(reference.glob("data/libritts_clips/*.wav"))
    paths += [reference / f"data/ljspeech/wavs/LJ001-000{n}.wav" for n in (1, 3, 4)]
    rows, random = [], np.random.default_rng(0)
    for decibels in (np.inf, 20, 10):
        for path in paths:
            audio = soxr.resample(*soundfile.read(path), RATE) / 2
            audio += random.normal(0, audio.std() * 10 ** (-decibels / 20), len(audio))
            rows.append(Utterance(f"{decibels}/{path.stem}", audio=audio, sample_rate=RATE))
    write(tmp_path, rows)
    corpus = jd.compute(tmp_path, jd.extractors.Quality(), workers=0).corpus
    for name in ("dnsmos_overall", "dnsmos_background"):
        marks = corpus.column(name).to_numpy().reshape(3, -1)
        print(name, marks.mean(axis=1).round(2), marks.round(2))
        assert (np.diff(marks, axis=0) < 0).all()
    suspects = jd.converters.preview(corpus).suspects
    ids = [row.id for row in rows]
    assert set(ids[-len(paths) :]) <= set(suspects["noisy"])
    assert not {id for found in suspects.values() for id in found} & set(ids[: len(paths)])
