"""The transforms in stock Grain: alone, and against the recipes that run the same steps."""

import dataclasses

import grain
import jax
import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data import transforms
from jaxtts_data.features import CoquiAudio
from jaxtts_data.recipes import AllRows, Field

from ..support import CHARACTERS, assert_same, clip, noise, write, xtts


@dataclasses.dataclass(frozen=True)
class Draws:
    """A recipe that notes each record's random stream, as the wrapped one would be given it."""

    recipe: object
    streams: dict = dataclasses.field(default_factory=dict)

    def spec(self, corpus):
        spec = self.recipe.spec(corpus)

        def example(rows):
            self.streams.update(zip(rows.positions.tolist(), rows.random.each(), strict=True))
            return {}

        return dataclasses.replace(spec, example=AllRows(example), fields={}, pcm=False)


def assert_rows_match(corpus, recipe, steps, fields):
    """Compares an epoch of the recipe with a Grain pipeline that gets the same draws.

    `steps` is a function of a bucket's widths and a row. `fields` is what Grain's records are
    padded to, under the recipe's keys.
    """
    options = {"batch_size": 4, "max_shapes": 1, "epochs": 1}
    batches, draws = jd.Batches(corpus, recipe, **options), Draws(recipe)
    noting, (widths,) = jd.Batches(corpus, draws, **options), batches.buckets
    for number in range(len(batches) - 1):  # The last batch has filler.
        batch = batches[number]
        assert (noting[number]["record_id"] == batch["record_id"]).all()
        for place, position in enumerate(batch["record_id"].tolist()):
            row, rng = {key: leaf[place] for key, leaf in batch.items()}, draws.streams[position]
            dataset = grain.MapDataset.source(corpus)
            for step in steps(widths, row):
                if isinstance(step, grain.transforms.RandomMap):
                    dataset = dataset.map(lambda x, step=step, rng=rng: step.random_map(x, rng))
                else:
                    dataset = dataset.map(step)
            found = dataset.map(transforms.Pad(fields, widths))[position]
            assert_same(found, {key: row[key] for key in found})
    assert len(draws.streams) >= 8


@pytest.fixture(scope="module", params=[22050, 16000], ids=["as stored", "resampled"])
def clips(request, tmp_path_factory):
    """Clips with silent ends, and loud enough to overshoot when they are resampled."""
    rate = request.param
    audio = (np.pad(3 * noise(n, rate // 2 + 900 * n), 300 * n) for n in range(14))
    utterances = [clip(n, audio=samples, sample_rate=rate) for n, samples in enumerate(audio)]
    return write(tmp_path_factory.mktemp("clips"), utterances)


XTTS_STEPS = [
    transforms.Resample(22050),
    transforms.Clip(),
    transforms.Tokenize(CHARACTERS),
    transforms.SlicePrompt(9000, 20000),
]
XTTS_FIELDS = {
    "wav": Field((1, "samples"), lengths="wav_lengths", source="audio"),
    "padded_text": Field(("tokens",), "int32", lengths="text_lengths", source="tokens"),
    "conditioning": Field((1, 1, 20000), lengths="cond_lens"),
    "cond_idxs": Field((2,), "int32"),
}


def test_xtts(clips):
    recipe = xtts(min_conditioning_length=9000, max_conditioning_length=20000)
    assert_rows_match(clips, recipe, lambda widths, row: XTTS_STEPS, XTTS_FIELDS)


@pytest.mark.parametrize("use_cache", [True, False])
def test_wavegrad(clips, use_cache):
    ap = CoquiAudio(do_sound_norm=True, do_rms_norm=True, db_level=-20)
    recipe = jd.recipes.WaveGrad(ap=ap, pad_short=9000, use_noise_augment=True, use_cache=use_cache)
    steps = [
        transforms.Resample(22050),
        transforms.TrimSilence(),
        transforms.NormalizePeak(),
        transforms.NormalizeRMS(-20),
        transforms.Segment(pad_short=9000),
        transforms.AddNoise(),
        transforms.MelSpectrogram(ap.mel, drop_last=True),
    ]
    fields = {"audio": Field((6144,)), "mel": Field((80, 24))}
    assert_rows_match(clips, recipe, lambda widths, row: steps, fields)


def test_conjoined(clips, corpus):
    limits = {"max_paired_audio_length": 70_000, "max_solo_audio_length": 20_000}
    limits |= {"max_paired_text_length": 99, "max_solo_text_length": 30}
    recipe = jd.recipes.Conjoined(tokenizer=CHARACTERS, speech=clips, text=corpus, **limits)
    tokenize = transforms.Tokenize(CHARACTERS)

    def steps(widths, row):
        def with_partners(pair):
            line = tokenize.map(corpus[int(row["text_record_id"])])
            own = {"paired_audio": pair["audio"], "paired_text_tokens": pair["tokens"]}
            return clips[int(row["speech_record_id"])] | own | {"text_tokens": line["tokens"][:30]}

        solo = [transforms.Resample(22050), transforms.Clip(), transforms.Crop(20_000)]
        return [tokenize, with_partners, *solo]

    fields = {
        "paired_audio": Field((1, 70_000), lengths="paired_audio_lengths"),
        "paired_text_tokens": Field((99,), "int32", lengths="paired_text_lengths"),
        "speech_audio": Field((1, 20_000), lengths="speech_lengths", source="audio"),
        "text_tokens": Field((30,), "int32", lengths="text_lengths"),
    }
    assert_rows_match(corpus, recipe, steps, fields)


@pytest.mark.parametrize("mode", ["start", "mid"])
def test_naturalspeech2(cases, mode):
    corpus = cases["NaturalSpeech2"].corpus
    recipe = jd.recipes.NaturalSpeech2(clip_mode=mode, zero_pitch="interpolate", width_margin=0)

    def steps(widths, row):
        return [
            transforms.InterpolatePitch(),
            transforms.AlignFrames(),
            transforms.SplitReference(mode),
            transforms.ShortenPhones(widths["frames"], widths["phones"]),
            transforms.ShortenPhones(widths["ref_frames"], prefix="ref_"),
        ]

    assert_rows_match(corpus, recipe, steps, recipe.spec(corpus).fields)


@pytest.mark.parametrize("rate", [24000, 22050])
def test_capspeech(cases, rate):
    corpus, recipe = cases["CapSpeech"].corpus, jd.recipes.CapSpeech(sr=rate, norm_audio=True)

    def with_tag_and_seconds(record):
        tag = corpus.shared["clap/" + record["tag"]]
        return record | {"tag": tag, "y_lens": len(record["audio"]) / rate}

    steps = [transforms.Resample(rate), transforms.NormalizePeak(1), with_tag_and_seconds]
    assert_rows_match(corpus, recipe, lambda widths, row: steps, recipe.spec(corpus).fields)


def test_the_transforms_run_in_a_data_loader_with_a_worker(corpus):
    pad = transforms.Pad(XTTS_FIELDS, {"samples": 66560, "tokens": 96})
    loader = grain.DataLoader(
        data_source=corpus,
        sampler=grain.samplers.IndexSampler(len(corpus), shuffle=True, num_epochs=1, seed=0),
        operations=[*XTTS_STEPS, pad, grain.transforms.Batch(6)],
        worker_count=1,
    )
    total, samples = jax.jit(lambda batch: batch["wav_lengths"].sum()), 0
    for batch in loader:
        samples += int(total(batch))
        prompt = batch["conditioning"][0, 0, 0, : batch["cond_lens"][0]]
        np.testing.assert_array_equal(prompt, batch["wav"][0, 0, slice(*batch["cond_idxs"][0])])
    assert samples == corpus.lengths().sum()


def test_a_record_that_is_too_wide_is_named(corpus):
    with pytest.raises(jd.InputError, match=r"'clip-0' cannot be padded.*corpus\.select"):
        transforms.Pad({"audio": Field((100,))}).map(corpus[0])
