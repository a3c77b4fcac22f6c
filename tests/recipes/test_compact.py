import dataclasses

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxtts_data as jd
from jaxtts_data.features import CoquiAudio
from jaxtts_data.recipes import TextToSpeech

from ..support import CHARACTERS, Lengths, assert_same, clip, write


def both(corpus, recipe, **options):
    options = {"batch_size": 4, "max_shapes": 2, "epochs": 1, **options}
    return [jd.Batches(corpus, recipe, compact=choice, **options) for choice in (False, True)]


def assert_expands(ordinary, compact, recipe):
    assert compact.fingerprint == ordinary.fingerprint
    sharding = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))
    expand = jax.jit(recipe.expand)
    for expected, batch in zip(ordinary, jd.loader(compact, sharding=sharding), strict=True):
        assert {
            key: jax.ShapeDtypeStruct(x.shape, x.dtype) for key, x in batch.items()
        } in compact.shapes
        found = jax.device_get(expand(batch))
        if "mel" in expected:
            np.testing.assert_allclose(
                found.pop("mel"), expected.pop("mel"), atol=1e-3, strict=True
            )
        assert_same(found, expected)


@pytest.mark.parametrize(
    ("name", "options", "int16", "left_out"),
    [
        ("XTTS", {"prompt": "self"}, {"wav"}, {"conditioning", "cond_lens"}),
        ("XTTS", {}, {"wav", "conditioning"}, set()),
        ("XTTS", {"prompt": "self", "sample_rate": 16000}, set(), {"conditioning", "cond_lens"}),
        (
            "NaturalSpeech2",
            {"return_ref_fields": True},
            {"code", "ref_code"},
            {"mask", "ref_mask", "phone_mask", "phone_id_frame", "ref_phone_id_frame"},
        ),
        ("WaveGrad", {}, set(), {"mel"}),
        ("WaveGrad", {"use_noise_augment": False}, {"audio"}, {"mel"}),
        ("WaveGrad", {"train": False, "ap": CoquiAudio(do_sound_norm=True)}, set(), {"mel"}),
        ("WaveGrad", {"train": False, "return_segments": False}, {"audio"}, {"mel", "mel_lengths"}),
        ("CapSpeech", {}, {"y"}, set()),
        ("CapSpeech", {"norm_audio": True}, set(), set()),
        ("CapSpeech", {"audio_pad_token": 0.3}, set(), set()),
        (
            "Conjoined",
            {},
            {f"{a}_audio{b}" for a in ("paired", "speech") for b in ("", "_conditioning")},
            set(),
        ),
        ("TextToSpeech", {"pad_values": {"mel": -4}}, {"audio"}, {"mel", "mel_lengths"}),
        ("TextToSpeech", {"return_audio": False}, set(), set()),
    ],
)
def test_a_compact_batch_expands_to_the_ordinary_one(cases, name, options, int16, left_out):
    recipe = dataclasses.replace(cases[name].recipe, **options)
    ordinary, compact = both(cases[name].corpus, recipe)
    assert {key for key, leaf in compact[0].items() if leaf.dtype == np.int16} == int16
    assert ordinary[0].keys() - compact[0].keys() == left_out
    assert_expands(ordinary, compact, recipe)


def test_stored_arrays_stay_small_unless_their_padding_would_not_fit(tmp_path):
    def arrays(n):
        return {
            name: np.full(n, 7, dtype) for name, dtype in {"a": "u1", "b": "u1", "c": "f2"}.items()
        }

    corpus = write(
        tmp_path / "c", [clip(n, 0.1, arrays=arrays(n)) for n in range(1, 9)], codec="float32"
    )
    recipe = TextToSpeech(arrays=["a", "b", "c"], pad_values={"b": -1})
    ordinary, compact = both(corpus, recipe)
    dtypes = [compact[0][key].dtype.name for key in ("a", "b", "c", "audio")]
    assert dtypes == ["uint8", "int32", "float16", "float32"]
    assert_expands(ordinary, compact, recipe)


def test_xtts_sends_under_a_third_of_the_bytes(tmp_path):
    corpus = write(tmp_path / "c", [clip(n, 3 + n) for n in range(8)])
    streams = both(corpus, jd.recipes.XTTS(tokenizer=CHARACTERS, max_text_length=300))
    ordinary, compact = (sum(x.nbytes for batch in s for x in batch.values()) for s in streams)
    assert compact < ordinary / 3


def test_a_recipe_that_cannot_expand_is_refused(corpus):
    with pytest.raises(jd.OptionError, match="needs Lengths to have an expand method"):
        both(corpus, Lengths(np.ones(60, int)))
