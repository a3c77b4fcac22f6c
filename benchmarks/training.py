"""The Flax example, fed by our buckets and by batches padded to their longest row."""

import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxtts_data as jd

from .data import Data
from .harness import Scoreboard

_STEPS = 100
_ROWS = 8


def run(data: Data, board: Scoreboard) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "colab"))
    import train_flax

    def align(folder: Path) -> None:
        jd.converters.convert(data.speech, folder, language="en")
        train_flax.with_features(folder)

    corpus = jd.Corpus(data.made("aligned", align))
    mesh = Mesh(np.array(jax.devices()), ("data",))
    sharding = NamedSharding(mesh, PartitionSpec("data"))
    compilations = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.append(event.endswith("backend_compile_duration"))
    )
    print(f"\n### The Flax example, on {jax.devices()[0].device_kind}\n")
    print(f"| Batches | Compilations | Seconds to step {_STEPS} | Waiting for data |")
    print("|---|---|---|---|")
    shares = {}
    for name, shapes in (("Buckets", 8), ("Padded to the longest row", 1)):
        state, step, _ = train_flax.make_steps(mesh, train_flax.make_model(corpus, width=96))
        compilations.clear()
        start = time.perf_counter()
        batches = jd.Batches(corpus, train_flax.RECIPE, batch_size=_ROWS, max_shapes=shapes)
        if shapes > 1:
            stream = iter(jd.loader(batches, sharding=sharding))
            stream.start_prefetch()
            step = jd.precompile(step, batches, state, sharding=sharding, progress=False)
        else:
            stream = _padded_to_longest(batches, sharding)
        looping, waited = time.perf_counter(), 0.0
        for _ in range(_STEPS):
            before = time.perf_counter()
            batch = next(stream)
            waited += time.perf_counter() - before
            state, _ = jax.block_until_ready(step(state, batch))
        end = time.perf_counter()
        shares[name] = waited / (end - looping)
        print(
            f"| {name} | {sum(compilations)} | {end - start:.1f} | {shares[name]:.2%} |", flush=True
        )
    print()
    board.at_most("Percent of the steps' time spent waiting", 100 * shares["Buckets"], 2)
    compact = jd.Batches(jd.Corpus(data.corpus()), data.xtts(), batch_size=32, compact=True)
    board.note("Milliseconds to expand a compact XTTS batch", _expanding(data.xtts(), compact))


def _expanding(recipe: jd.recipes.XTTS, compact: jd.Batches) -> float:
    expand, seconds = jd.precompile(recipe.expand, compact, progress=False), []
    for step in range(50):
        batch = jax.block_until_ready(jax.device_put(compact[step]))
        start = time.perf_counter()
        jax.block_until_ready(expand(batch))
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)


def _padded_to_longest(batches: jd.Batches, sharding: NamedSharding) -> Iterator[Any]:
    """Random batches, as a usual collate function leaves them."""
    for batch in itertools.islice(jd.loader(batches), _STEPS):
        for keys in (("mel", "pitch"), ("phone_id", "durations")):
            longest = batch[f"{keys[0]}_lengths"].max()
            batch |= {key: batch[key][..., :longest] for key in keys}
        yield jax.device_put(batch, sharding)
