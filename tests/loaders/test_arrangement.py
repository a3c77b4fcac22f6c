"""Microbatches, and shardings of more than the rows."""

import jax
import numpy as np
import pytest
from jax import P

import jaxtts_data as jd

from ..support import CHARACTERS, assert_same

pytestmark = pytest.mark.usefixtures("quick_compiling")

MEL = jd.recipes.TextToSpeech(tokenizer=CHARACTERS, mel=jd.features.Mel(num_mels=5))
TEXT = jd.recipes.TextToSpeech(tokenizer=CHARACTERS, return_audio=False)


def on(shape, *spec):
    devices = np.array(jax.devices()[: np.prod(shape)]).reshape(shape)
    return jax.NamedSharding(jax.sharding.Mesh(devices, ("data", "seq")), P(*spec))


def stacked(batch, parts):
    return {key: a.reshape(parts, -1, *a.shape[1:]) for key, a in batch.items()}


@pytest.fixture(scope="module")
def staged(corpus):
    """Buckets of mels, and then packed text."""
    packed = jd.Batches(corpus, TEXT, batch_size=4, pack=128)
    return jd.Batches(corpus, MEL, batch_size=8, max_shapes=1, align=16).then(packed, at=2)


@pytest.mark.parametrize("mesh", [None, (1, 1), (2, 1), (1, 2)])
def test_microbatches_are_one_step_reshaped_on_any_mesh(staged, mesh):
    options = {"microbatches": 2, "sharding": mesh and on(mesh, "data", "seq")}

    def count(batch):
        return jax.lax.scan(lambda total, part: (total + part["tokens"].sum(), None), 0, batch)[0]

    step = jd.precompile(count, staged, progress=False, **options)
    with iter(jd.loader(staged, start_step=1, **options)) as stream:
        for number, batch in zip((1, 2), stream, strict=False):
            assert_same(jax.device_get(batch), stacked(staged[number], 2))
            assert step(batch) == staged[number]["tokens"].sum()
            assert jd.resume_step(staged, stream.state) == number + 1


def test_a_scan_over_microbatches_moves_no_rows(staged):
    with iter(jd.loader(staged, sharding=on((2, 1), "data"), microbatches=2)) as stream:
        batch = next(stream)
    assert {leaf.sharding.spec for leaf in batch.values()} == {P(None, "data")}
    scan = jax.jit(lambda batch: jax.lax.map(lambda part: part["mel"] * 2, batch))
    program = scan.lower(batch).compile().as_text()
    assert not any(op in program for op in ("all-gather", "all-to-all", "collective"))


def test_hosts_that_place_their_own_rows_get_the_same_microbatches(staged):
    parts = [next(iter(jd.loader(staged.shard(n, 2), microbatches=2))) for n in range(2)]
    joined = {key: np.concatenate([part[key] for part in parts], axis=1) for key in parts[0]}
    assert_same(joined, stacked(staged[0], 2))


def test_the_second_entry_splits_each_arrays_own_sequence_axis(staged):
    with iter(jd.loader(staged, sharding=on((1, 2), "data", "seq"), start_step=1)) as stream:
        mels, packed = ({k: a.sharding.spec for k, a in next(stream).items()} for _ in range(2))
    assert mels["mel"] == P("data", None, "seq")
    assert mels["tokens"] == mels["audio"] == packed["tokens_positions"] == P("data", "seq")
    assert mels["mel_lengths"] == packed["tokens_lengths"] == packed["record_id"] == P("data")


def test_shardings_by_key(staged):
    given = {
        "record_id": on((2, 1)),
        "audio": on((2, 1), "data"),
        "mel": on((2, 1), None, None, "data"),
    }
    with iter(jd.loader(staged, sharding=given)) as stream:
        batch = next(stream)
    assert_same(jax.device_get(batch), staged[0])
    assert {key: batch[key].sharding for key in given} == given
    assert batch["tokens"].sharding == given["audio"]
    step = jd.precompile(lambda batch: batch["record_id"], staged, sharding=given, progress=False)
    assert (step(batch) == staged.record_ids(0)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"microbatches": 0}, "microbatches must be"),
        ({"microbatches": 8}, "4 rows cannot be split 8 ways, into 8 microbatches. Pass"),
        ({"microbatches": 4, "sharding": ["data"]}, "4 microbatches on 2 shards.*batch_multiple=8"),
        ({"microbatches": 2, "sharding": [None, "data"]}, "that of one microbatch"),
        ({"sharding": [None, None, "data"]}, "give shardings by key"),
        ({"sharding": {"mels": ["data"]}}, "the key 'mels', but the batches have"),
        ({"sharding": {"mel": [None, "data"]}}, r"'mel' has the shape \(8, 5, .*align=2"),
        ({"sharding": {"record_id": [None, "data"]}}, "'record_id' has 1 axes"),
        ({"sharding": {}}, "sharding must be"),
    ],
)
def test_what_cannot_be_arranged_is_refused_at_the_start(staged, options, message):
    specs = options.get("sharding")
    if isinstance(specs, dict):
        sharding = {key: on((2, 1), *spec) for key, spec in specs.items()}
    else:
        sharding = specs and on((2, 1), *specs)
    with pytest.raises(jd.OptionError, match=message):
        jd.loader(staged, **options | {"sharding": sharding})


def test_the_transfer_guard_lets_the_loader_through(staged):
    sharding = on((2, 1), "data")
    jax.config.update("jax_transfer_guard", "disallow")  # The context would miss other threads.
    try:
        step = jd.precompile(lambda b: b["tokens"], staged, sharding=sharding, progress=False)
        with iter(jd.loader(staged, sharding=sharding)) as stream:
            assert (jax.device_get(step(next(stream))) == staged[0]["tokens"]).all()
    finally:
        jax.config.update("jax_transfer_guard", None)
