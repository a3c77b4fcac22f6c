"""Each trainer gets the keys, dtypes, ranks and widths that its own dataset gave."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import float32, int32, int64

import jaxtts_data as jd
from jaxtts_data.recipes import Axis, Field, Spec, TorchForm

from ..recipes.cases import CASES, with_options
from ..support import Lengths, clip, first, write, xtts
from .support import assert_equal

# Shapes without the batch axis. Sizes with one name must agree. Numbers are those of `cases`.
LENGTHS = (int64, ())
ORIGINAL = {
    "XTTS": {
        "padded_text": (int32, ("Lt",)),
        "text": torch.Tensor,
        "text_lengths": LENGTHS,
        "wav_lengths": LENGTHS,
        "cond_lens": LENGTHS,
        "wav": (float32, (1, "n")),
        "conditioning": (float32, (1, 1, 8000)),
        "filenames": str,
    },
    "NaturalSpeech2": {
        "code": (int64, (16, "T")),
        "ref_code": (int64, (16, "Tr")),
        "pitch": (float32, ("T",)),
        "duration": (int64, ("N",)),
        "phone_id": (int64, ("N",)),
        "phone_id_frame": (int64, ("T",)),
        "phone_mask": (float32, ("N",)),
        "mask": (float32, ("T",)),
        "ref_mask": (float32, ("Tr",)),
        "frame_nums": LENGTHS,
        "ref_frame_nums": LENGTHS,
    },
    "Conjoined": {
        "paired_audio": (float32, (1, 44_100)),
        "speech_audio": (float32, (1, 30_000)),
        "paired_audio_lengths": LENGTHS,
        "speech_lengths": LENGTHS,
        "speech_audio_lengths": LENGTHS,
        "paired_text_tokens": (int32, (80,)),
        "text_tokens": (int32, (100,)),
        "paired_audio_conditioning": (float32, (2, 1, 20_000)),
        "speech_audio_conditioning": (float32, (2, 1, 20_000)),
        **dict.fromkeys(["paired_text", "text_text", "paired_file", "speech_file"], str),
    },
    "CapSpeech": {
        "x": (int64, ("N",)),
        "y": (float32, (1, "n")),
        "c": (float32, ("L", 16)),
        "x_lens": LENGTHS,
        "c_lens": LENGTHS,
        "y_lens": (float32, ()),
        "tag": (float32, (8,)),
    },
    "TextToSpeech": {
        "tokens": (int64, ("N",)),
        "audio": (float32, ("n",)),
        "mel": (float32, (80, "T")),
        **dict.fromkeys(["tokens_lengths", "audio_lengths", "mel_lengths"], LENGTHS),
        **dict.fromkeys(["speaker_id", "language_id"], LENGTHS),
    },
}
LONGEST = {
    "XTTS": {"Lt": "text_lengths", "n": "wav_lengths"},
    "NaturalSpeech2": {"T": "frame_nums", "Tr": "ref_frame_nums", "N": "phone_nums"},
    "Conjoined": {},
    "CapSpeech": {"N": "x_lens", "n": "y_samples", "L": "c_lens"},
    "TextToSpeech": {"N": "tokens_lengths", "n": "audio_lengths", "T": "mel_lengths"},
}


def stream(case, **changes):
    recipe = with_options(case.recipe, **changes)
    return jd.Batches(case.corpus, recipe, batch_size=4, max_shapes=3, epochs=1)


def tensors(batch):
    values = batch.values() if isinstance(batch, dict) else batch
    values = [v for value in values for v in (value if isinstance(value, list) else [value])]
    return [value for value in values if isinstance(value, torch.Tensor)]


@pytest.mark.parametrize("name", ORIGINAL)
def test_keys_dtypes_ranks_and_widths_are_the_originals(cases, name):
    loader = jd.torch.loader(stream(cases[name]))
    assert isinstance(loader, torch.utils.data.DataLoader)
    for batch in loader:
        assert type(batch) is dict
        rows, sizes = len(batch["record_id"]), {}
        for key, wanted in ORIGINAL[name].items():
            if isinstance(wanted, type):
                assert [type(item) for item in batch[key]] == [wanted] * rows
                continue
            dtype, shape = wanted
            assert (batch[key].dtype, len(batch[key])) == (dtype, rows), key
            for size, found in zip(shape, batch[key].shape[1:], strict=True):
                assert found == (sizes.setdefault(size, found) if isinstance(size, str) else size)
        assert sizes == {size: batch[key].max() for size, key in LONGEST[name].items()}


@pytest.mark.parametrize("name", ORIGINAL)
def test_epoch_0_is_the_real_rows_of_batches_in_order_less_only_padding(cases, name):
    batches = stream(cases[name])
    assert not all(batch["example_mask"].all() for batch in batches)
    for ours, batch in zip(jd.torch.loader(batches), batches, strict=True):
        real = batch.pop("example_mask")
        assert "example_mask" not in ours
        batch.pop("cond_idxs", None)  # The case's prompts come from other clips.
        for key, array in batch.items():
            kept = tuple(map(slice, ours[key].shape))
            np.testing.assert_array_equal(ours[key], array[real][kept], err_msg=key)
            cut = np.ones(array[real].shape, bool)
            cut[kept] = False
            assert set(array[real][cut]) <= {{"pitch": 50, "x": -1}.get(key, 0)}


@pytest.mark.parametrize("name", CASES)
def test_static_keeps_the_shapes_the_filler_and_the_mask(cases, name):
    batches = stream(cases[name])
    for ours, batch in zip(jd.torch.loader(batches, static=True), batches, strict=True):
        assert ours["example_mask"].dtype == torch.bool
        batch.pop("cond_idxs", None)
        for key, array in batch.items():
            assert ours[key].shape == array.shape
            np.testing.assert_array_equal(ours[key], array, err_msg=key)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_trainer_may_overwrite_its_tensors(cases, name, static):
    loader = jd.torch.loader(stream(cases[name], train=False), static=static)
    untouched = list(loader)
    for batch in loader:
        memory = [tensor.untyped_storage().data_ptr() for tensor in tensors(batch)]
        assert len(set(memory)) == len(memory)
        for tensor in tensors(batch):
            assert tensor.is_contiguous()
            tensor.fill_(1)
    assert_equal(list(loader), untouched)


@pytest.mark.parametrize("key", ["cond_lens", "cond_idxs"])
def test_xtts_has_unpadded_text_names_and_a_key_of_none(cases, key):
    case = cases["XTTS"]
    batch = next(iter(jd.torch.loader(stream(case, prompt="self"), set_to_none=key)))
    assert [name for name, value in batch.items() if value is None] == [key]
    records = [case.corpus[n] for n in batch["record_id"]]
    assert batch["filenames"] == [record["id"] for record in records]
    encoded = [case.recipe.tokenizer.encode(record["text"], "en") for record in records]
    assert_equal(batch["text"], [torch.tensor(tokens, dtype=int32) for tokens in encoded])


@pytest.mark.parametrize("static", [False, True])
def test_xtts_gives_the_span_of_a_prompt_from_the_target(cases, static):
    batches = stream(cases["XTTS"], prompt="self")
    for ours, batch in zip(jd.torch.loader(batches, static=static), batches, strict=True):
        spans = batch["cond_idxs"][batch["example_mask"] | static]
        assert_equal(ours["cond_idxs"], torch.tensor(spans, dtype=int64))


@pytest.mark.parametrize("prompt", ["speaker", "reference"])
def test_xtts_never_gives_a_span_in_another_clip(tmp_path, prompt):
    clips = [clip(n, speaker="a", fields={"reference": f"clip-{1 - n}"}) for n in range(2)]
    batches = jd.Batches(write(tmp_path / "c", clips), xtts(prompt=prompt), batch_size=2, epochs=1)
    for options in ({}, {"static": True}, {"set_to_none": "cond_idxs"}):
        (batch,) = jd.torch.loader(batches, **options)
        assert [key for key, value in batch.items() if value is None] == ["cond_idxs"]
    with pytest.raises(jd.OptionError, match=f'prompt="{prompt}" that span is in another clip'):
        jd.torch.loader(batches, set_to_none="cond_lens")
    with pytest.raises(jd.OptionError, match="set_to_none must be"):
        jd.torch.loader(batches, set_to_none="wav")


@pytest.mark.parametrize("only_paired", [False, True])
def test_conjoined_has_the_raw_strings_of_each_stream(cases, only_paired):
    case = cases["Conjoined"]
    speech, text = (case.corpus,) * 2 if only_paired else (case.recipe.speech, case.recipe.text)
    for batch in jd.torch.loader(stream(case, only_paired=only_paired), static=True):
        for key, corpus, positions, label in [
            ("paired_text", case.corpus, "record_id", "text"),
            ("paired_file", case.corpus, "record_id", "id"),
            ("speech_file", speech, "speech_record_id", "id"),
            ("text_text", text, "text_record_id", "text"),
        ]:
            assert batch[key] == ["" if n < 0 else corpus[n][label] for n in batch[positions]]


def test_conjoined_trims_its_pair_if_it_needs_collating(cases):
    for batch in jd.torch.loader(stream(cases["Conjoined"], needs_collate=True)):
        assert batch["paired_audio"].shape[2] == batch["paired_audio_lengths"].max()
        assert batch["paired_text_tokens"].shape[1] == batch["paired_text_lengths"].max()
        assert batch["speech_audio"].shape[2] == 30_000


def test_capspeech_text_stays_narrower_than_the_frames(tmp_path):
    arrays = {"phone_id": np.arange(10), "t5": np.ones((3, 1024), np.float32)}
    tight = clip(0, (10 * 256 + 1) / 24000, sample_rate=24000, arrays=arrays, fields={"tag": "a"})
    corpus = write(tmp_path / "c", [tight], shared={"clap/a": np.ones(512, np.float32)}, workers=0)
    (batch,) = jd.torch.loader(jd.Batches(corpus, jd.recipes.CapSpeech(), batch_size=2, epochs=1))
    assert (batch["x"].shape, batch["y"].shape) == ((1, 10), (1, 1, 11 * 256))
    assert batch["y_samples"].tolist() == [10 * 256 + 1]


@pytest.mark.parametrize("segments", [True, False])
def test_wavegrad_gives_a_pair(cases, segments):
    batches = stream(cases["WaveGrad"], return_segments=segments)
    for (mel, audio), batch in zip(jd.torch.loader(batches), batches, strict=True):
        real = batch["example_mask"]
        width = 6144 if segments else batch["audio_lengths"][real].max()
        assert_equal(audio, torch.tensor(batch["audio"][real, :width], dtype=float32))
        assert_equal(mel, torch.tensor(batch["mel"][real, :, : width // 256], dtype=float32))


def test_wavegrad_has_test_samples(cases):
    case = cases["WaveGrad"]
    samples = jd.torch.loader(stream(case)).dataset.load_test_samples(2)
    wanted = case.recipe.load_test_samples(case.corpus, 2)
    assert_equal(samples, [[torch.tensor(x, dtype=float32) for x in pair] for pair in wanted])
    assert [mel.shape for mel, _ in samples] == [(80, len(x) // 256) for _, x in samples]
    with pytest.raises(jd.OptionError, match="WaveGrad's, but the recipe is XTTS"):
        jd.torch.loader(stream(cases["XTTS"])).dataset.load_test_samples(1)


@dataclasses.dataclass(frozen=True)
class Own:
    def spec(self, corpus):
        def example(record, row):
            values = np.ones(row.position + 1)
            return {"x": np.stack([values] * 2, 1), "y": values, "z": values, "w": values}

        fields = {
            "x": Field(("frames", 2), "float16", lengths="x_lengths", mask="x_mask"),
            "y": Field(("frames",), "uint16", pad=7),
            "z": Field((lambda widths: 2 * widths["frames"],), "int8"),
            "w": Field((12,), "int32", lengths="w_lengths"),
        }
        axes = {"frames": Axis(np.arange(len(corpus)) + 1, multiple=8)}
        return Spec(axes=axes, example=example, fields=fields, arrays=())


def test_a_users_recipe_is_trimmed_by_its_fields(labels):
    (batch,) = jd.torch.loader(jd.Batches(first(labels, 3), Own(), batch_size=4, epochs=1))
    assert {key: (value.dtype, value.shape[1:]) for key, value in batch.items()} == {
        "x": (torch.float16, (3, 2)),
        "x_mask": (float32, (3,)),
        "y": (int64, (3,)),
        "z": (torch.int8, (16,)),
        "w": (int64, (12,)),
        "row_flags": (torch.uint8, ()),
        **dict.fromkeys(["x_lengths", "w_lengths", "record_id"], LENGTHS),
    }


@dataclasses.dataclass(frozen=True)
class OwnWithForm(Own):
    form: object = dataclasses.field(compare=False)

    def torch_form(self, corpus):
        return self.form


def test_a_users_recipe_has_a_form_of_its_own(labels):
    def load(form, **options):
        batches = jd.Batches(first(labels, 3), OwnWithForm(form), batch_size=4, epochs=1)
        return jd.torch.loader(batches, **options)

    form = TorchForm(
        keep_int32=["w"],
        strings={"names": "id"},
        extras=lambda batch: {"total": [batch["y"].sum(axis=1, dtype="float32")]},
        least_widths=lambda longest: {"x": longest["x"] + 2, "y": 1},
        key_set_to_none=lambda asked: asked,
        test_samples=lambda count: [[np.arange(count)]],
    )
    loader = load(form, set_to_none="z")
    (batch,) = loader
    assert (batch["w"].dtype, batch["w_lengths"].dtype, batch["z"]) == (int32, int64, None)
    assert batch["names"] == [f"r{n}" for n in batch["record_id"]]
    assert (batch["x"].shape, batch["x_mask"].shape, batch["y"].shape) == (
        (3, 5, 2),
        (3, 5),
        (3, 3),
    )
    assert_equal(batch["total"], [batch["y"].sum(1).float()])
    assert_equal(loader.dataset.load_test_samples(2), [[torch.arange(2)]])
    assert_equal(list(load(TorchForm(as_tuple=["y", "w"]))), [(batch["y"], batch["w"].long())])
    with pytest.raises(jd.OptionError, match=r"as_tuple names \['v'\], but its batches have \['"):
        list(load(TorchForm(as_tuple=["y", "v"])))
    with pytest.raises(jd.OptionError, match=r"names 'w', but only \['x', 'y'\] are trimmed"):
        list(load(TorchForm(least_widths=lambda longest: {"w": 20})))
    with pytest.raises(jd.OptionError, match="must return a TorchForm"):
        load({})


def test_rows_merged_from_two_buckets_are_padded_to_one_width(labels):
    recipe = Lengths(np.array([3, 4, 5, 40]))
    batches = jd.Batches(first(labels, 4), recipe, batch_size=4, buckets=[8, 64], epochs=1)
    for rank in range(2):
        (batch,) = jd.torch.loader(batches, rank=rank, world_size=2)
        lengths = batch["frames_lengths"]
        assert lengths.tolist() == recipe.frames[batch["record_id"]].tolist()
        assert_equal(batch["frames"] != 0, torch.arange(lengths.max()) < lengths[:, None])
