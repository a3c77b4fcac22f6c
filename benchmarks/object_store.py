"""Loading from SeaweedFS on this machine, with 30 ms added to each request.

The server and the link share the cores with the loader, so bare requests show what is left of them.
"""

import collections
import functools
import gc
import http.client
import itertools
import os
import random
import shutil
import statistics
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import botocore.session
import numpy as np
import webdataset

import jaxtts_data as jd
from jaxtts_data.storage.cache import cache_folder
from jaxtts_data.storage.location import overlapped
from tests.real.stores.seaweed import BUCKET, READER, seaweed
from tests.support import finish_caching

from .data import Data
from .harness import BATCH, Rate, Scoreboard, Stream, ours, race
from .lance_peer import lance_folder, lance_in_store
from .slow_link import Link, Traffic, slow_link
from .streams import streamed

_DELAY_SECONDS = 0.03
_CLIPS_IN_A_TAR = 250
_WAV_HEADER = 44
_CORPUS = f"s3://{BUCKET}/corpus"
_LIMIT = "Bare requests for a clip's bytes"


def run(data: Data, board: Scoreboard) -> None:
    if not shutil.which("weed"):
        board.missed.append("object_store was not run, since SeaweedFS's `weed` is not on PATH")
        return
    folders = {
        "corpus": data.corpus(),
        "tars": data.made("tars", lambda folder: _write_tars(folder, data)),
        "lance": lance_folder(data),
    }
    with (
        tempfile.TemporaryDirectory(dir=data.scratch) as scratch,
        seaweed(Path(scratch, "server")) as server,
        slow_link(server.port, _DELAY_SECONDS) as link,
        mock.patch.dict(os.environ, server.environment, AWS_ENDPOINT_URL=link.endpoint),
        mock.patch.dict(os.environ, JAXTTS_CACHE_DIR=f"{scratch}/cache", no_proxy="127.0.0.1"),
        warnings.catch_warnings(),
    ):
        # Workers that wait for a network may outnumber the cores, of which torch warns.
        warnings.filterwarnings("ignore", "This DataLoader will create")
        for name, folder in folders.items():
            server.put_folder(folder, f"s3://{BUCKET}/{name}")
        tars = _signed_urls(sorted(folders["tars"].iterdir()), "tars", link)
        _price(data, board, link, list(tars))
        _race(data, board, link, tars)
        _first_epoch(data, board, link, list(tars))


def _price(data: Data, board: Scoreboard, link: Link, tars: list[str]) -> None:
    """An epoch is as many steps of a training stream as there are clips to fill."""

    def traffic(batches: jd.Batches, steps: range) -> Traffic:
        collections.deque(overlapped(batches.__getitem__, steps, 3), maxlen=0)
        finish_caching()
        return link.take_traffic()

    def epoch(corpus: jd.Corpus, recipe: Any, number: int) -> Traffic:
        batches = jd.Batches(corpus, recipe, batch_size=BATCH)
        return traffic(batches, range(number * steps, (number + 1) * steps))

    corpus, audio = jd.Corpus(_CORPUS), jd.recipes.TextToSpeech()
    steps, once = len(corpus) // BATCH, jd.Batches(corpus, audio, batch_size=BATCH, epochs=1)
    epochs = {
        "Audio alone, the first: with the index and the tables": epoch(corpus, audio, 0),
        "Audio alone, later": (later := epoch(corpus, audio, 1)),
        "XTTS, later": epoch(corpus, data.xtts(), 1),
        f"`epochs=1`, with {once.report().filler_rows} filler rows": (
            finite := traffic(once, range(len(once)))
        ),
        "With the cache, the first": epoch(cached := _with_cache(), audio, 0),
        "With the cache, the second": epoch(cached, audio, 1),
    }
    assert sum(1 for _ in _clips(tars)) == len(corpus)
    epochs["WebDataset, each"] = link.take_traffic()
    stored = _stored_bytes(data)
    print(f"\n### An epoch of {len(corpus):,} clips, stored in {stored / 1e6:,.0f} MB\n")
    print("| Epoch | Requests | MB |\n|---|---|---|")
    for name, (requests, size, _) in epochs.items():
        print(f"| {name} | {requests:,} | {size / 1e6:,.0f} |")
    print()
    board.at_most("Object store: requests a record", later.requests / (steps * BATCH), 1)
    board.at_most("Object store: the same with `epochs=1`", finite.requests / len(corpus), 1)


def _race(data: Data, board: Scoreboard, link: Link, tars: dict[str, int]) -> None:
    def our(corpus: jd.Corpus) -> dict[str, Stream]:
        return ours(jd.Batches(corpus, jd.recipes.TextToSpeech(), batch_size=BATCH))

    clip_bytes = sum(tars.values()) // data.clips
    contenders = {
        "jaxtts_data": our(jd.Corpus(_CORPUS)),
        "jaxtts_data, with a full cache": our(_with_cache()),
        "WebDataset": _webdataset(list(tars)),
        _LIMIT: {"128 threads": functools.partial(_bare, link, tars, clip_bytes, 128)},
    }
    # With keys and a region, Lance's client looks for nothing else.
    store = {
        "aws_access_key_id": READER["AWS_ACCESS_KEY_ID"],
        "aws_secret_access_key": READER["AWS_SECRET_ACCESS_KEY"],
        "aws_region": "us-east-1",
        "aws_endpoint": link.endpoint,
        "allow_http": "true",
    }
    with lance_in_store(f"s3://{BUCKET}/lance", store) as contenders["Lance"]:
        rates = race(contenders, data.rounds, 2 * data.seconds)
    board.rates("From an object store, with 30 ms added to each request", rates)
    rate, goal = rates["jaxtts_data"].median, min(1000, rates[_LIMIT].median)
    board.at_least("Object store: clips a second", rate, round(goal))
    for peer in ("WebDataset", "Lance"):
        board.note(f"Object store: times {peer}", rate / rates[peer].median)


def _first_epoch(data: Data, board: Scoreboard, link: Link, tars: list[str]) -> None:
    """From opening the corpus, with an empty cache folder, to the last of an epoch's batches.

    WebDataset's time too starts with nothing open, and ends when it has given as many clips.
    """
    steps, fetched = data.clips // BATCH, []

    def our() -> Iterator[int]:
        batches = jd.Batches(_with_cache(), jd.recipes.TextToSpeech(), batch_size=BATCH)
        with closing(iter(jd.loader(batches))) as stream:
            yield from (len(batch["record_id"]) for batch in stream)

    def rate(start: Stream) -> float:
        link.take_traffic()
        begun = time.perf_counter()
        stream = start()
        clips = sum(itertools.islice(stream, steps))
        seconds = time.perf_counter() - begun
        del stream
        gc.collect()
        finish_caching()
        return clips / seconds

    theirs = {setting: Rate(setting, []) for setting in _webdataset(tars)}
    own = Rate("defaults", [])
    for _ in range(data.rounds):
        for setting, start in _webdataset(tars).items():
            theirs[setting].rounds.append(rate(start))
        shutil.rmtree(cache_folder())
        own.rounds.append(rate(our))
        fetched.append(link.take_traffic().bytes)
    best = max(theirs.values(), key=lambda rate: rate.median)
    rates = {"jaxtts_data, with an empty cache": own, "WebDataset": best}
    board.rates("The first epoch from an object store, start-up included", rates)
    board.at_least("First epoch with the cache: times WebDataset", own.median / best.median, 1)
    times = statistics.median(fetched) / _stored_bytes(data)
    board.at_most("First epoch with the cache: bytes fetched, times the corpus", times, 1.05)


def _webdataset(tars: list[str]) -> dict[str, Stream]:
    clips = functools.partial(_clips, tars)
    return {f"{n} workers": functools.partial(streamed, clips, "float32", n) for n in (0, 2, 4)}


def _stored_bytes(data: Data) -> int:
    return sum(file.stat().st_size for file in data.corpus().rglob("*.*"))


def _with_cache() -> jd.Corpus:
    return jd.Corpus(_CORPUS, cache_bytes=10**12)


def _write_tars(folder: Path, data: Data) -> None:
    with webdataset.ShardWriter(f"{folder}/%03d.tar", _CLIPS_IN_A_TAR, verbose=0) as writer:
        for path, text in data.listing():
            writer.write({"__key__": Path(path).stem, "wav": Path(path).read_bytes(), "txt": text})


def _signed_urls(files: list[Path], folder: str, link: Link) -> dict[str, int]:
    """The files' sizes, by URLs that need no client. Signing them takes no request."""
    signer = botocore.session.Session().create_client("s3", endpoint_url=link.endpoint)
    sign = functools.partial(signer.generate_presigned_url, "get_object")
    return {sign({"Bucket": BUCKET, "Key": f"{folder}/{f.name}"}): f.stat().st_size for f in files}


def _clips(tars: list[str]) -> Iterator[Any]:
    """Each tar in order, through curl. The samples are taken without parsing their wav."""
    for sample in webdataset.WebDataset(tars, shardshuffle=len(tars), empty_check=False):
        yield np.frombuffer(sample["wav"], np.int16, offset=_WAV_HEADER)


def _bare(link: Link, files: dict[str, int], size: int, threads: int) -> Iterator[int]:
    """Ranges at random places, which are neither signed again, nor checked, nor padded."""
    own, choices = threading.local(), list(files.items())

    def fetch(_: int) -> None:
        if not hasattr(own, "connection"):
            own.connection = http.client.HTTPConnection("127.0.0.1", link.port)
        url, whole = random.choice(choices)
        start, target = random.randrange(whole - size), urlsplit(url)
        headers = {"Range": f"bytes={start}-{start + size - 1}"}
        own.connection.request("GET", f"{target.path}?{target.query}", headers=headers)
        assert len(own.connection.getresponse().read()) == size

    answers = overlapped(fetch, itertools.count(), threads)
    while True:
        yield len(list(itertools.islice(answers, BATCH)))
