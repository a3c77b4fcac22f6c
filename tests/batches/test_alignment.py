"""`Batches(align=)`."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.features import Mel
from jaxtts_data.recipes import Axis, Field, Spec, TextToSpeech

from ..support import CHARACTERS, Lengths, clip, drawn, first, write

ATTENDED = {
    "XTTS": {"padded_text": 1},
    "NaturalSpeech2": {"code": 2, "ref_code": 2, "pitch": 1, "phone_id": 1, "mask": 1},
    "CapSpeech": {"x": 1, "c": 1},
    "CodecLM": {"tokens": 1, "loss_mask": 1, "description": 1},
    "TextToSpeech": {"tokens": 1, "mel": 2, "audio": 1},
    "F5": {"mel": 2, "text": 1},
    "FastSpeech": {"mel": 2, "pitch": 1, "phone_id": 1, "durations": 1},
    "Extended": {"padded_text": 1},
}


def complains(batches):
    return "align=128" in str(batches.report())


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", ATTENDED)
def test_every_width_is_aligned_and_no_record_is_lost(cases, name, packed):
    corpus, recipe = cases[name].corpus, cases[name].recipe
    plain = jd.Batches(corpus, recipe, batch_size=2, epochs=1)
    pack = {"pack": 3 * [*plain.buckets[-1].values()][1] + 1} if packed else {}
    batches = jd.Batches(corpus, recipe, batch_size=2, epochs=1, align=128, **pack)
    assert complains(plain)
    assert not complains(batches)
    assert {*drawn(batches).ravel()} | {-1} == {*drawn(plain).ravel()} | {-1}
    for batch in batches:
        assert not any(batch[key].shape[axis] % 128 for key, axis in ATTENDED[name].items())
        assert name != "CapSpeech" or batch["y"].shape[-1] % (128 * 256) == 0
    for align in (None, 128):
        again = jd.Batches(corpus, recipe, buckets=batches.buckets, epochs=1, align=align)
        assert again.shapes == batches.shapes


@pytest.mark.parametrize("align", [8, 128, 512])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("hop", [160, 256, 275, 300])
def test_a_mel_gets_the_fewest_aligned_frames(corpus, hop, center, align):
    mel = Mel(hop_length=hop, center=center)
    batches = jd.Batches(corpus, TextToSpeech(mel=mel), batch_size=1, max_shapes=60, align=align)
    frames = [shape["mel"].shape[-1] for shape in batches.shapes]
    assert frames == [mel.frames(bucket["samples"]) for bucket in batches.buckets]
    assert len(set(frames)) == len(frames)
    assert not any(count % align for count in frames)
    assert frames[-1] - align <= mel.frames(int(corpus.lengths(sample_rate=22050).max()))


@pytest.mark.parametrize("name", ["TextToSpeech", "WaveGrad"])
def test_a_mel_from_the_device_is_aligned_too(cases, name):
    whole, vits = name == "WaveGrad", {"return_linear": True, "segment": 8192, "blank_id": 0}
    more = {"return_segments": False, "frame_multiple": 3} if whole else vits
    recipe = dataclasses.replace(cases[name].recipe, **more)
    options = {"batch_size": 2, "align": 128}
    compact, full = (jd.Batches(cases[name].corpus, recipe, compact=c, **options) for c in (1, 0))
    assert [jax.eval_shape(recipe.expand, shape) for shape in compact.shapes] == full.shapes
    assert all(shape["mel"].shape[-1] % (384 if whole else 128) == 0 for shape in full.shapes)


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=40), st.integers(1, 4))
def test_the_buckets_pad_least_under_the_rule(labels, lengths, shapes):
    recipe, widths = Lengths(np.array(lengths)), range(128, 1025, 128)
    corpus = first(labels, len(lengths))
    batches = jd.Batches(corpus, recipe, batch_size=1, max_shapes=shapes, align=128)

    def padded(edges):
        return sum(min((e for e in edges if e >= length), default=np.inf) for length in lengths)

    found = padded([bucket["frames"] for bucket in batches.buckets])
    assert found == min(map(padded, itertools.combinations(widths, shapes)))


def test_the_report_lists_the_unsuited_widths_of_every_stage(labels):
    corpus, recipe = first(labels, 8), Lengths(np.full(8, 100))
    plain, aligned = (jd.Batches(corpus, recipe, batch_size=2, align=a) for a in (None, 128))
    assert plain.then(aligned, at=1).report().unaligned == {"frames": [100]}
    assert "splash" in plain.report()._repr_html_()


@dataclasses.dataclass(frozen=True)
class Odd:
    def spec(self, corpus):
        fields = {"x": Field((lambda widths: 2 * widths["n"] + 1,), lengths="x_lengths")}
        axes = {"n": Axis(np.ones(len(corpus), int))}
        return Spec(axes=axes, example=lambda *_: {"x": [1]}, fields=fields, arrays=())


def test_what_cannot_be_aligned_is_refused(cases, corpus):
    text = TextToSpeech(tokenizer=CHARACTERS, return_audio=False)
    fixed = dataclasses.replace(cases["Conjoined"].recipe, needs_collate=False)
    for some, recipe, options, message in [
        (corpus, text, {"buckets": [200]}, "does not divide tokens=200.*Change the bucket"),
        (corpus, text, {"align": 0}, "align must be"),
        (corpus, Odd(), {}, "does not divide x=.*No width suits"),
        (cases["Conjoined"].corpus, fixed, {}, "fixes 'tokens': set its option to 128"),
    ]:
        with pytest.raises(jd.OptionError, match=message):
            jd.Batches(some, recipe, **{"batch_size": 2, "align": 128} | options)


def test_the_advice_for_a_small_budget_works_on_codes(tmp_path):
    rows = [clip(n, 0.1, arrays={"code": np.ones((1, 20 * n), "i2")}) for n in range(1, 9)]
    corpus = write(tmp_path, [dataclasses.replace(r, audio=None, sample_rate=None) for r in rows])
    recipe = jd.recipes.CodecLM(codebooks=1)
    with pytest.raises(jd.OptionError, match=r'select\(corpus.lengths\("code"\) <= '):
        jd.Batches(corpus, recipe, batch_tokens=100)
    assert jd.Batches(corpus.select(corpus.lengths("code") <= 80), recipe, batch_tokens=100).buckets
