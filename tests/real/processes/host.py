"""One host of a small pod, as a script: host.py CORPUS FOLDER INDEX COUNT PORT REPORT."""

import functools
import hashlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxtts_data as jd

sys.path.insert(0, str(Path(__file__).parents[3] / "colab"))

RECIPE = jd.recipes.TextToSpeech()


def join(index, count, port):
    from jax._src.lib import _jax  # noqa: PLC2701 (nothing public keeps gloo on this machine)

    # JAX has no option for the address that gloo listens on.
    gloo = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )


def say(**values):
    """Adds a line to REPORT. On standard output, gloo's own lines would cut into it."""
    with Path(sys.argv[-1]).open("a") as report:
        print(json.dumps(values), file=report)


def row_hashes(batch):
    """A hash of each row that this host's devices hold, by its place in the global batch."""
    hashes = {}
    for _, leaf in sorted(batch.items()):
        rows = {}
        for shard in leaf.addressable_shards:
            rows |= dict(enumerate(np.asarray(shard.data), shard.index[0].start or 0))
        for place, row in rows.items():
            hashes.setdefault(place, hashlib.sha256()).update(row.tobytes())
    return {place: state.hexdigest() for place, state in hashes.items()}


def train(corpus, folder, say, workers=0, die_at=None, steps=10):
    import train_flax

    def on_step(step, batch, loss):
        rows = {str(place): digest for place, digest in row_hashes(batch).items()}
        say(step=step, rows=rows, loss=float(loss))
        if step == die_at:
            while not (folder / "4").is_dir():
                time.sleep(0.05)
            os.kill(os.getpid(), signal.SIGKILL)

    sizes = {"steps": steps, "batch_size": 4, "max_shapes": 2, "width": 8, "save_every": 4}
    _, evaluation = train_flax.train(corpus, folder, **sizes, workers=workers, on_step=on_step)
    say(evaluation=evaluation)


def meshes(corpus):
    batches = jd.Batches(corpus, RECIPE, batch_size=8)
    devices = np.array(jax.devices()).reshape(2, 2)
    layouts = {
        "model within hosts": Mesh(devices, ("data", "model")),
        "model across hosts": Mesh(devices, ("model", "data")),
        "rows alternate": Mesh(devices.T.reshape(4, 1), ("data", "model")),
    }
    for name, mesh in layouts.items():
        sharding = NamedSharding(mesh, PartitionSpec("data"))
        with iter(jd.loader(batches, sharding=sharding, start_step=5)) as stream:
            batch = next(stream)
        total = jax.jit(lambda batch: batch["audio_lengths"].sum())(batch)
        read = batches.shard_like(sharding).record_ids(5).tolist()
        say(mesh=name, rows=row_hashes(batch), total=int(total), read=read)

    # Each host holds part of every row of audio, but only its own rows of the other arrays.
    mesh = layouts["model within hosts"]
    specs = {"audio": PartitionSpec("model", "data"), "record_id": PartitionSpec("data")}
    by_key = {key: NamedSharding(mesh, spec) for key, spec in specs.items()}
    both = NamedSharding(mesh, PartitionSpec("data", "model"))
    whole = {key: a.reshape(2, 4, *a.shape[1:]) for key, a in batches[0].items()}
    for name, given in {"by key": by_key, "rows and sequence": both}.items():
        with jax.transfer_guard("disallow"), jax.set_mesh(mesh):
            batch = next(iter(jd.loader(batches, sharding=given, microbatches=2)))
        shards = [(key, each) for key, leaf in batch.items() for each in leaf.addressable_shards]
        say(microbatches=name, right=[np.array_equal(s.data, whole[k][s.index]) for k, s in shards])

    odd = jax.process_index()
    if odd:  # The other host makes no such call.
        own = NamedSharding(Mesh(jax.local_devices(), "data"), PartitionSpec("data"))
        say(alone=next(iter(jd.loader(batches, sharding=own)))["record_id"].tolist())
    try:
        jd.loader(batches, sharding=both, microbatches=1 + odd)
    except jd.OptionError as error:
        say(mismatch="microbatches", error=str(error))
    mismatches = {
        "corpus": (jd.Batches(corpus.select(min_seconds=odd), RECIPE, batch_size=8), 0),
        "seed": (jd.Batches(corpus, RECIPE, batch_size=8, seed=odd), 0),
        "buckets": (jd.Batches(corpus, RECIPE, batch_size=8 + odd), 0),
        "step": (batches, odd),
    }
    for name, (other, step) in mismatches.items():
        try:
            jd.loader(other, sharding=sharding, start_step=step)
        except jd.OptionError as error:
            say(mismatch=name, error=str(error))
    stream = iter(jd.loader(batches, sharding=sharding))
    stream.set_state(iter(jd.loader(batches, start_step=odd)).get_state())
    try:
        next(stream)
    except jd.OptionError as error:
        say(mismatch="state", error=str(error))


if __name__ == "__main__":
    corpus, folder, index, count, port, _ = sys.argv[1:]
    jax.config.update("jax_disable_most_optimizations", True)
    join(int(index), int(count), port)
    meshes(jd.Corpus(corpus))
    train(jd.Corpus(Path(folder).with_name("aligned")), Path(folder), say, die_at=6)
