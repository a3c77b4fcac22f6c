"""Batches in accelerators' kernels, interpreted or lowered on a CPU. No TPU or GPU runs."""

import dataclasses

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn  # noqa: PLC2701 (it has no other name)
from jax.experimental.pallas.ops.tpu import splash_attention as splash

import jaxtts_data as jd

from ..recipes.cases import CASES
from ..support import CHARACTERS, damage

pytestmark = pytest.mark.usefixtures("quick_compiling")

TEXT = jd.recipes.TextToSpeech(tokenizer=CHARACTERS, return_audio=False)
TABLE = np.random.default_rng(0).normal(0, 0.3, (256, 128)).astype(np.float32)


def attend(batch, interpret):
    x = jnp.asarray(TABLE)[batch["tokens"]][:, None]
    width = x.shape[2]
    ids = batch.get("tokens_segment_ids")
    if ids is None:
        ids = (jnp.arange(width) < batch["tokens_lengths"][:, None]).astype(np.int32)
    mask = splash.MultiHeadMask([splash.FullMask((width, width))])
    kernel = splash.make_splash_mha_single_device(mask, interpret=interpret)
    return jax.vmap(kernel)(x, x, x, splash.SegmentIds(ids, ids))[:, 0]


@pytest.mark.parametrize("options", [{}, {"pack": 250}], ids=["buckets", "packed"])
def test_splash_attention_is_plain_attention_on_each_example_and_lowers(corpus, options):
    batches = jd.Batches(corpus, TEXT, batch_size=2, align=128, **options)
    batch = batches[0]
    found = np.asarray(jax.jit(attend, static_argnums=1)(batch, True))
    for row, lengths in enumerate(batch["tokens_lengths"].reshape(2, -1)):
        for end, length in zip(np.cumsum(lengths), lengths[lengths > 0], strict=False):
            x = TABLE[batch["tokens"][row, end - length : end]]
            weights = np.exp(x @ x.T)
            plain = weights / weights.sum(axis=1, keepdims=True) @ x
            np.testing.assert_allclose(found[row, end - length : end], plain, atol=1e-5)

    for_tpu = jax.export.export(jax.jit(lambda batch: attend(batch, False)), platforms=["tpu"])
    assert all("tpu_custom_call" in for_tpu(shape).mlir_module() for shape in batches.shapes)
    with pytest.raises(ValueError, match="should divide"):
        for_tpu(jd.Batches(corpus, TEXT, batch_size=2, **options).shapes[0])


@pytest.mark.parametrize(
    "name", [name for name in CASES if hasattr(getattr(jd.recipes, name), "expand")]
)
def test_expand_lowers_for_a_tpu_and_leaves_rows_on_their_devices(cases, name):
    corpus, recipe = cases[name].corpus, cases[name].recipe
    if name == "XTTS":
        recipe = dataclasses.replace(recipe, prompt="self")
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
    options = {"batch_size": 4, "max_shapes": 1}
    (shape,) = jd.Batches(corpus, recipe, compact=True, **options).shapes
    shape = {key: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=rows) for key, a in shape.items()}
    expand = jax.jit(recipe.expand)
    exported = jax.export.export(expand, platforms=["tpu"])(shape)
    made = exported.out_tree.unflatten(a.shape for a in exported.out_avals)
    assert made == {k: a.shape for k, a in jd.Batches(corpus, recipe, **options).shapes[0].items()}
    program = expand.lower(shape).compile().as_text()
    assert not any(op in program for op in ("all-gather", "all-to-all", "all-reduce", "collective"))


@pytest.mark.parametrize("fft_size", [400, 331, 441, 322, 330])
def test_the_products_give_the_fft_of_any_size(fft_size):
    mel = jd.features.Mel(fft_size=fft_size, win_length=320, num_mels=10)
    audio = TABLE.reshape(2, -1)[:, :2000]
    np.testing.assert_allclose(jax.jit(mel.linear)(audio), mel.linear(audio), atol=1e-4)


def test_cudnn_finds_each_example_from_its_lengths_and_offsets(own_folder):
    recipe = jd.recipes.TextToSpeech(tokenizer=CHARACTERS)
    options = {"batch_size": 32, "pack": 200_000, "epochs": 1, "on_error": "mask"}
    lost = jd.Batches(jd.Corpus(own_folder), recipe, **options).record_ids(0)[0, 0]
    damage(own_folder, f"clip-{lost}")
    batch = jd.Batches(jd.Corpus(own_folder), recipe, **options)[0]
    ids, real = batch["tokens_segment_ids"], batch["example_mask"]
    assert not real[0, 0]
    assert real[0, 1]
    assert not real[-1].any()
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        lengths, offsets = jax.jit(jd.attention_offsets)(ids, real)
    assert (lengths.shape, offsets.shape) == (real.shape, (32, real.shape[1] + 1))
    assert ((lengths >= 0) == np.sort(real)[:, ::-1]).all()

    # What JAX hands to cuDNN, for one head of one feature.
    x = ids[..., None, None]
    flatten = jax.jit(cudnn._fix_seqlen_offsets)  # noqa: SLF001
    sizes, _, starts, _ = jax.device_get(flatten(lengths, lengths, offsets, offsets, x, x))
    spans = [range(a, a + n) for a, n in zip(starts.ravel(), sizes.ravel(), strict=False) if n]
    for span, (row, place) in zip(spans, np.argwhere(real), strict=True):
        assert list(span) == (row * ids.shape[1] + np.flatnonzero(ids[row] == place + 1)).tolist()

    with pytest.raises(jd.OptionError, match="example_mask"):
        jd.attention_offsets(ids, batch["tokens_lengths"])


def test_an_example_with_nothing_on_an_axis_keeps_its_place():
    lengths, offsets = jd.attention_offsets(np.array([[1, 3, 3, 0]]), np.arange(4)[None] < 3)
    assert (lengths.tolist(), offsets.tolist()) == ([[1, 0, 2, -1]], [[0, 1, 1, -1, -1]])


def test_masks_and_offsets_take_a_sequence_that_an_explicit_axis_splits(corpus):
    mesh = jax.make_mesh((1, 2), ("data", "seq"), (jax.sharding.AxisType.Explicit,) * 2)
    batches = jd.Batches(corpus, TEXT, batch_size=2, pack=128)

    def both(batch):
        ids = batch["tokens_segment_ids"]
        return jd.attention_mask(ids), *jd.attention_offsets(ids, batch["example_mask"])

    with iter(jd.loader(batches, sharding=jax.NamedSharding(mesh, jax.P("data", "seq")))) as stream:
        batch = next(stream)
    with jax.set_mesh(mesh):
        found = jax.jit(both)(batch)
    assert all(map(np.array_equal, found, jax.jit(both)(batches[0])))
