"""Padded batches of audio and nothing else, beside the fastest loaders of that, each tuned.

Every peer gets batches of clips of about one length, so that it pads no more than we do.
"""

import functools
import itertools
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lhotse
import numpy as np
import soundfile
import spdl.io
from spdl.pipeline import PipelineBuilder

import jaxtts_data as jd

from .data import Data
from .harness import BATCH, Scoreboard, Stream, ours, race
from .lance_peer import lance_on_disk
from .streams import bucketed, by_workers, padded_samples, streamed

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"

import litdata
from litdata.streaming import Cache


def run(data: Data, board: Scoreboard) -> None:
    corpus, recipe = jd.Corpus(data.corpus()), jd.recipes.TextToSpeech()
    shar = data.made("shar", lambda folder: _write_shar(folder, data))
    chunks = data.made("litdata", lambda folder: _write_litdata(folder, data))
    for dtype, target in (("float32", 1.5), ("int16", 2)):
        batches = jd.Batches(corpus, recipe, batch_size=BATCH, compact=dtype == "int16")
        peers = {
            "SPDL": spdl_streams(data, dtype),
            "Lhotse Shar": by_workers(functools.partial(_shar, shar, dtype)),
            "LitData": by_workers(functools.partial(_litdata, chunks, dtype)),
        }
        with lance_on_disk(data, dtype) as peers["Lance"]:
            rates = race({"jaxtts_data": ours(batches), **peers}, data.rounds, data.seconds)
        board.rates(f"Audio alone, as {dtype}", rates)
        ratio = rates["jaxtts_data"].median / max(rates[name].median for name in peers)
        board.at_least(f"Audio as {dtype}: times the fastest peer", ratio, target)


def spdl_streams(data: Data, dtype: str) -> dict[str, Stream]:
    """Threads that each make whole batches from the wavs, which is quicker than a task a clip."""
    paths = [path for path, _ in data.listing()]
    samples = {path: Path(path).stat().st_size // 2 for path in paths}

    def load(batch: list[str]) -> Any:
        clips = [np.asarray(spdl.io.load_wav(Path(path).read_bytes()))[:, 0] for path in batch]
        return padded_samples(dtype, clips)

    def stream(threads: int) -> Iterator[int]:
        passes = (random.sample(paths, len(paths)) for _ in itertools.count())
        source = bucketed(itertools.chain.from_iterable(passes), samples.get)
        builder = PipelineBuilder().add_source(source).pipe(load, concurrency=threads)
        pipeline = builder.add_sink(2).build(num_threads=threads)
        with pipeline.auto_stop():
            yield from map(len, pipeline.get_iterator())

    return {f"{threads} threads": functools.partial(stream, threads) for threads in (1, 2, 3)}


def _write_shar(folder: Path, data: Data) -> None:
    recordings = [lhotse.Recording.from_file(path) for path, _ in data.listing()]
    cuts = lhotse.CutSet.from_manifests(lhotse.RecordingSet(recordings))
    cuts.to_shar(folder, fields={"recording": "wav"}, shard_size=250)


def _shar(folder: Path, dtype: str, workers: int) -> Iterator[int]:
    """The tars in order. Their wavs are parsed by SPDL, which is quicker than `load_audio`."""

    def clips() -> Iterator[Any]:
        cuts = lhotse.CutSet.from_shar(in_dir=folder, shuffle_shards=True, seed="trng")
        for cut in cuts:
            yield np.asarray(spdl.io.load_wav(cut.recording.sources[0].source))[:, 0]

    return streamed(clips, dtype, workers)


def _write_litdata(folder: Path, data: Data) -> None:
    cache = Cache(str(folder), chunk_bytes="64MB")
    for number, (path, _) in enumerate(data.listing()):
        cache[number] = soundfile.read(path, dtype="int16")[0].tobytes()
    cache.done()
    cache.merge()


def _litdata(folder: Path, dtype: str, workers: int) -> Iterator[int]:
    """Bare samples, which need no parsing. Decoding many at once, its default, is much slower."""

    def clips() -> Iterator[Any]:
        seed = random.getrandbits(16)
        dataset = litdata.StreamingDataset(str(folder), shuffle=True, seed=seed, batch_decode=0)
        return (np.frombuffer(item, np.int16) for item in dataset)

    return streamed(clips, dtype, workers)
