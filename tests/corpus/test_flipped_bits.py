"""P7 under a thousand flipped bits: each gives an error that names its file, or the right batch."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import jaxtts_data as jd

from ..support import assert_same, clip, write, xtts

V1 = Path(__file__).parents[1] / "released/v1/corpus"


def everything(folder, rate):
    """Whole records, whole clips in batches, crops, and the rest of what a corpus holds."""
    corpus = jd.Corpus(folder)
    trim = jd.features.CoquiAudio(
        sample_rate=rate, num_mels=2, fft_size=16, win_length=16, hop_length=8
    )
    recipes = [
        xtts(sample_rate=rate, min_conditioning_length=100, max_conditioning_length=200),
        jd.recipes.WaveGrad(ap=trim, seq_len=64, use_cache=False),
    ]
    yield from (
        batch
        for r in recipes
        for batch in jd.Batches(corpus, r, batch_size=7, epochs=1, max_shapes=1)
    )
    yield from corpus
    yield corpus.shared | {"rejected": str(corpus.rejected()), "metadata": str(corpus.metadata)}


def new_corpus(folder):
    extras = {"metadata": {"rate": 50}, "shared": {"mean": np.ones(2)}}
    long = [clip(n, 2.2, arrays={"codes": np.full((2, 9), n)}, fields={"snr": n}) for n in range(6)]
    write(folder, [*long[:2], long[0]], **extras)
    write(folder, long[2:4], codec="flac", append=True)
    write(folder, long[4:], codec="float32", append=True)
    jd.converters.attach(folder, "voice", {f"clip-{n}": np.full(3, n, "f4") for n in range(6)})
    return 22050


def old_corpus(folder):
    shutil.copytree(V1, folder)
    return 1000


def places_in(data, rng):
    """Where to flip. Most of a small shard is ArrayRecord's padding, so half avoid zeros."""
    anywhere, used = np.arange(len(data)), np.flatnonzero(np.frombuffer(data, np.uint8))
    while True:
        yield from (int(rng.choice(among)) for among in (anywhere, used))


@pytest.mark.parametrize(("make", "flips"), [(new_corpus, 1000), (old_corpus, 300)])
def test_a_flipped_bit_never_gives_wrong_data(make, flips, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "cache"))
    folder, rng = tmp_path / "corpus", np.random.default_rng(0)
    rate = make(folder)
    expected = list(everything(folder, rate))
    files = [*folder.rglob("*.*"), *tmp_path.glob("cache/*/*")]
    sound = {path: data for path in sorted(files) if path.is_file() and (data := path.read_bytes())}
    places = {path: places_in(data, rng) for path, data in sound.items()}
    named = Counter()
    for flip in range(flips):
        path = list(sound)[flip % len(sound)]
        data = bytearray(sound[path])
        data[next(places[path])] ^= 1 << rng.integers(8)
        path.unlink()
        path.write_bytes(data)
        # Half the time, format 1 has no tables yet.
        if path.suffix == ".arrayrecord" and rng.integers(2):
            shutil.rmtree(tmp_path / "cache/tables", ignore_errors=True)
        try:
            for found, wanted in zip(everything(folder, rate), expected, strict=True):
                assert_same(found, wanted)
        except jd.CorpusError as error:
            message = str(error)
        else:
            message = None
        assert message is None or path.name in message
        named[path.suffix] += message is not None
        path.unlink()
        path.write_bytes(sound[path])
        if rate == 1000:
            list(jd.Corpus(folder))  # So that the tables are there for the next flip.
    kinds = {".arrayrecord", ".json", ".jsonl", ".parquet", ".safetensors"}
    assert {kind for kind in named if named[kind]} >= kinds | ({".table"} if rate > 1000 else set())
