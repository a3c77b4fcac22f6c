"""An hour at its real size, through commands that may not use 1 GB."""

import numpy as np
import pytest
import soundfile

import jaxtts_data as jd
from jaxtts_data.base.audio import to_float

from ..converters.corpora import run_limited
from ..support import noise, rows

RATE, MINUTES = 24_000, 60


@pytest.mark.parametrize("codec", ["pcm16", "flac", "float32"])
def test_an_hour_is_converted_verified_cropped_and_exported(src, dst, tmp_path, codec):
    with soundfile.SoundFile(src / "a.wav", "w", RATE, 1, "PCM_16") as file:
        for minute in range(MINUTES):
            file.write(noise(minute, 60 * RATE))
    for arguments in [
        ("convert", src, dst, "--codec", codec),
        ("verify", dst),
        ("export", dst, tmp_path / "out"),
    ]:
        done = run_limited("RLIMIT_DATA", 1 << 30, *arguments)
        assert done.returncode == 0, done.stderr
    corpus = jd.Corpus(dst)
    assert corpus.lengths().tolist() == [MINUTES * 60 * RATE]
    recipe = jd.recipes.Vocoder(sample_rate=RATE, segment=100_000)
    for row in rows(jd.Batches(corpus, recipe, batch_size=32), 10):
        expected = soundfile.read(src / "a.wav", 100_000, int(row["start"]), dtype="float32")[0]
        np.testing.assert_array_equal(row["audio"], expected)
    exported = soundfile.blocks(tmp_path / "out/audio/a.wav", 60 * RATE, dtype="float32")
    for minute, found in zip(range(MINUTES), exported, strict=True):
        assert np.array_equal(found, to_float(noise(minute, 60 * RATE)))
