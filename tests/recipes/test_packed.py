"""Packing every recipe that can be packed."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.recipes import Axis, Field, Spec

from ..support import CHARACTERS, assert_same, clip, damage, first, rows, write
from .cases import with_options

WIDTHS = {
    "Extended": 150_000,
    "F5": 800,
    "XTTS": 150_000,
    "CapSpeech": 200_000,
    "TextToSpeech": 150_000,
    "NaturalSpeech2": 900,
}
SHARED = {"text": "mel", "span_mask": "mel", "duration": "phone_id", "z": "x"}


def examples(batch):
    """Each example of a packed batch, cut out again."""
    pairs = [key for key in batch if key.endswith("_segment_ids")]
    ids = {key.removesuffix("_segment_ids"): batch[key] for key in pairs}
    ids |= {key: ids[other] for key, other in SHARED.items() if key in batch and other in ids}
    for row, place in np.argwhere(batch["example_mask"]):
        example = {}
        for key, array in batch.items():
            if key in ids:
                own = ids[key][row] == place + 1
                example[key] = array[row].compress(own, array.shape[1:].index(len(own)))
            elif array.shape[1] == batch["record_id"].shape[1]:
                example[key] = array[row, place]
        yield example


@pytest.mark.parametrize("name", ["XTTS", "CapSpeech", "TextToSpeech", "F5", "Extended"])
def test_packed_examples_are_the_unpacked_ones(cases, name):
    corpus, recipe = cases[name].corpus, with_options(cases[name].recipe, train=False)
    alone = {
        int(r["record_id"]): r for r in rows(jd.Batches(corpus, recipe, batch_size=2, epochs=1))
    }
    for batch in jd.Batches(corpus, recipe, batch_size=2, pack=WIDTHS[name], epochs=1):
        for example in examples(batch):
            padded = alone.pop(int(example["record_id"]))
            assert example.keys() == padded.keys()
            for key, value in example.items():
                real = tuple(map(slice, value.shape))
                np.testing.assert_array_equal(value, padded[key][real], err_msg=key)
    assert not alone


def test_naturalspeech2_keeps_each_draw_within_its_place(cases):
    case = cases["NaturalSpeech2"]
    batches = jd.Batches(case.corpus, case.recipe, batch_size=2, pack=900)
    for step in range(30):
        batch = batches[step]
        assert (batch["mask"] == (batch["code_segment_ids"] > 0)).all()
        for example in examples(batch):
            assert example["duration"].sum() == example["code"].shape[1] == example["frame_nums"]


@pytest.mark.parametrize("name", ["WaveGrad", "Vocoder"])
def test_segments_of_one_length_are_not_packed(cases, name):
    with pytest.raises(jd.OptionError, match="nothing to pack"):
        jd.Batches(cases[name].corpus, cases[name].recipe, batch_size=2, pack=99_999)


def test_compact_is_refused(corpus):
    with pytest.raises(jd.OptionError, match="no compact form"):
        jd.Batches(corpus, jd.recipes.TextToSpeech(), batch_size=2, pack=99_999, compact=True)


def test_a_damaged_record_leaves_its_place_empty(own_folder):
    def stream(**options):
        recipe = jd.recipes.TextToSpeech(tokenizer=CHARACTERS)
        corpus = jd.Corpus(own_folder)
        return jd.Batches(corpus, recipe, batch_size=2, pack=200_000, **options)

    sound = stream()[0]
    lost = sound["record_id"][0, 1]
    damage(own_folder, f"clip-{lost}")
    with pytest.raises(jd.DamageError, match=f"clip-{lost}"):
        stream()[0]
    batch = stream(on_error="mask")[0]
    assert batch["row_flags"][0, 1] & jd.RowFlag.UNREADABLE
    assert batch["record_id"][0, 1] == -1
    kept = [example for example in examples(sound) if example["record_id"] != lost]
    for one, other in zip(kept, examples(batch), strict=True):
        assert_same(one, other)


def test_damage_is_masked_in_packed_frames_of_codes(tmp_path):
    write(tmp_path, [clip(n, 0.1, arrays={"code": np.full((2, 9), n)}) for n in range(4)])
    damage(tmp_path, "clip-1")
    recipe = jd.recipes.CodecLM(tokenizer=CHARACTERS, layout="delayed")
    options = {"batch_size": 4, "pack": 64, "epochs": 1, "on_error": "mask"}
    (batch,) = jd.Batches(jd.Corpus(tmp_path), recipe, **options)
    assert sorted(batch["record_id"][batch["example_mask"]]) == [0, 2, 3]


@dataclasses.dataclass(frozen=True)
class Boastful:
    def spec(self, corpus):
        return Spec(
            axes={"n": Axis(np.array([2, 6]))},
            example=lambda record, row: {"x": np.ones(4)},
            fields={"x": Field(("n",), lengths="x_lengths")},
            arrays=(),
        )


def test_an_example_longer_than_its_axis_says_is_named(labels):
    with pytest.raises(jd.InputError, match=r"'r0'.*promised 2"):
        jd.Batches(first(labels, 2), Boastful(), batch_size=2, pack=16)[0]


@dataclasses.dataclass(frozen=True)
class Doubled:
    """Large arrays of very different lengths, and one that is made for all rows at once."""

    prompt: bool = False

    def spec(self, corpus):
        lengths = 2 ** (np.arange(len(corpus)) % 9) + 1
        fields = {"x": Field(("n", 80), lengths="x_lengths")}
        fields |= {"prompt": Field(("n",), lengths="prompt_lengths")} if self.prompt else {}
        fields["z"] = Field(("n", 80), batched=lambda batch: 2 * batch["x"])

        def example(record, row):
            return {"x": np.full((lengths[row.position], 80), row.position + 1), "prompt": [1]}

        return Spec(axes={"n": Axis(lengths)}, example=example, fields=fields, arrays=())


def test_large_examples_of_any_length_arrive_whole(labels):
    batches = jd.Batches(first(labels, 90), Doubled(), batch_size=3, pack=600, epochs=1)
    found = [example for batch in batches for example in examples(batch)]
    assert len(found) == 90
    for example in found:
        expected = np.full((2 ** (example["record_id"] % 9) + 1, 80), example["record_id"] + 1)
        np.testing.assert_array_equal(example["x"], expected)
        np.testing.assert_array_equal(example["z"], 2 * expected)


def test_a_batched_field_of_uncertain_length_is_refused(labels):
    with pytest.raises(jd.InputError, match="'z' cannot be packed"):
        jd.Batches(first(labels, 90), Doubled(prompt=True), batch_size=3, pack=600)[0]


@dataclasses.dataclass(frozen=True)
class Pair:
    """Two arrays on one axis."""

    second: int
    lengths: str | None = None

    def spec(self, corpus):
        return Spec(
            axes={"n": Axis(np.full(len(corpus), 3))},
            example=lambda record, row: {"b": np.ones(self.second), "a": np.ones(2)},
            fields={"b": Field(("n",), lengths=self.lengths), "a": Field(("n",), lengths="a_n")},
            arrays=(),
        )


def test_arrays_on_one_axis_share_ids_and_positions_unless_they_have_their_own_lengths(labels):
    def made(*options):
        return jd.Batches(first(labels, 8), Pair(*options), batch_size=1, pack=6)[0]

    shared, apart = made(1), made(3, "b_n")
    assert (
        shared["a_segment_ids"].tolist() == apart["a_segment_ids"].tolist() == [[1, 1, 2, 2, 0, 0]]
    )
    assert shared["b"].tolist() == [[1, 0, 1, 0, 0, 0]]
    assert apart.keys() - shared.keys() == {"b_n", "b_segment_ids", "b_positions"}
    assert apart["b_segment_ids"].tolist() == [[1, 1, 1, 2, 2, 2]]
    with pytest.raises(jd.InputError, match=r"'b' is longer than its 'a'.*b_lengths"):
        made(3)


def test_attention_under_the_mask_is_that_of_each_example_alone(corpus):
    recipe = jd.recipes.TextToSpeech(tokenizer=CHARACTERS, return_audio=False)
    batch = jd.Batches(corpus, recipe, batch_size=2, pack=256)[0]
    table = np.random.default_rng(0).normal(size=(256, 1, 4)).astype(np.float32)

    def attend(tokens, mask=None):
        x = table[tokens]
        return np.asarray(jax.nn.dot_product_attention(x, x, x, mask=mask, is_causal=True))

    segments = batch["tokens_segment_ids"]
    packed = attend(batch["tokens"], jd.attention_mask(segments))
    assert np.isfinite(packed).all()
    assert segments.max() > 2
    for place in range(1, segments[0].max() + 1):
        own = segments[0] == place
        np.testing.assert_allclose(packed[0, own], attend(batch["tokens"][:1, own])[0], atol=1e-5)


def test_the_loader_resumes_and_precompile_compiles_once(corpus):
    recipe = jd.recipes.TextToSpeech(tokenizer=CHARACTERS, return_audio=False)
    batches, traces = jd.Batches(corpus, recipe, batch_size=2, pack=256), []

    @jax.jit
    def step(batch):
        traces.append(1)
        return batch["tokens"].sum()

    jd.precompile(step, batches)
    running = iter(jd.loader(batches))
    for _ in range(3):
        step(next(running))
    resumed = iter(jd.loader(batches, workers=1))
    resumed.set_state(running.get_state())
    assert_same(jax.device_get(next(resumed)), batches[3])
    assert len(traces) == 1
    other = jd.Batches(corpus, recipe, batch_size=2, pack=300)
    with pytest.raises(jd.OptionError, match="packing"):
        iter(jd.loader(other)).set_state(running.get_state())


def test_the_report_and_the_preview_show_the_packing(corpus):
    batches = jd.Batches(corpus, jd.recipes.TextToSpeech(), batch_size=2, pack=150_000)
    report = batches.report(compare_shapes=[1, 4])
    assert report.padding["samples"] < report.padding_by_shapes[4]["samples"]
    for shown in (repr(report), report._repr_html_()):
        assert "Without packing" in shown
        assert f"{report.examples_per_row:.1f}" in shown
    assert "row 0, segment 2" in jd.converters.preview(batches)._repr_html_()
