"""`Extended`. It is among the `CASES` too, for the promises that every recipe keeps."""

import dataclasses
import functools

import numpy as np
import pytest
import soundfile

import jaxtts_data as jd
from jaxtts_data.features import CoquiAudio
from jaxtts_data.recipes import F5, Extended, Field, TextToSpeech, Vocoder, WaveGrad
from jaxtts_data.transforms import AddNoise, Clip, TrimSilence

from ..computing.extractors import Letters
from ..support import CHARACTERS, RATE, Lengths, assert_same, clip, damage, noise, rows, write, xtts
from .cases import CASES, random_gain
from .test_compact import assert_expands, both

EMOTIONS = ["sad", "happy", "calm"]
TTS = TextToSpeech(tokenizer=CHARACTERS)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """The first record lacks `mos`, and the second `emotion`."""

    def utterance(n):
        fields = {"mos": n / 4, "emotion": EMOTIONS[n % 3], "age": n, "read": n > 5}
        fields.pop({0: "mos", 1: "emotion"}.get(n), None)
        arrays = {"voice": np.full(3, n, np.float16), "code": np.ones(n + 1, np.uint8)}
        return clip(n, 0.6 + n / 10, speaker=f"s{n % 2}", fields=fields, arrays=arrays)

    return write(tmp_path_factory.mktemp("labelled") / "corpus", map(utterance, range(12)))


def stream(corpus, recipe=TTS, **options):
    return jd.Batches(corpus, Extended(recipe, **options), batch_size=4, epochs=1)


def only_draws(record, rng):
    rng.random(5)
    return record


def noted_gain(record, rng, least=0.2):
    record["gain"] = rng.uniform(least, 0.9)
    record["audio"] *= record["gain"]
    return record


def resized(record, rng, least, most):
    length = round(len(record["audio"]) * rng.uniform(least, most))
    return record | {"audio": np.resize(record["audio"], length)}


def with_values(record, rng, **values):
    return record | values


@pytest.mark.parametrize("recipe", [TTS, Lengths(np.ones(12, int))], ids=["all rows", "one by one"])
def test_columns_and_arrays_come_with_their_records(labelled, recipe):
    fields = {"emotion": EMOTIONS} | dict.fromkeys(["mos", "age", "read", "voice"])
    batches = stream(labelled, recipe, fields=fields)
    dtypes = [batches[0][key].dtype.name for key in fields]
    assert dtypes == ["int32", "float32", "int32", "bool", "float32"]
    assert batches.report().excluded == {"no_emotion": 1, "no_mos": 1}
    found = {int(r["record_id"]): [r[key].tolist() for key in fields] for r in rows(batches)}
    assert found == {n: [n % 3, n / 4, n, n > 5, [n] * 3] for n in range(2, 12)}


def test_a_missing_value_can_be_filled_and_an_unlisted_label_is_counted(labelled):
    fields, missing = {"emotion": EMOTIONS[:2], "mos": None}, {"emotion": -1, "mos": 3}
    batches = stream(labelled, fields=fields, missing=missing)
    assert batches.report().excluded == {"unlisted_emotion": 4}
    found = {int(row["record_id"]): (row["emotion"], row["mos"]) for row in rows(batches)}
    assert (found[0], found[1]) == ((0, 3), (-1, 0.25))


def test_numbers_from_a_csv_are_numbers(src, dst):
    lines = ["audio|text|mos"]
    for n, mos in enumerate(["4.5", " 3", "", "n/a", "2.25"]):
        soundfile.write(src / f"c{n}.wav", noise(n, RATE), RATE)
        lines.append(f"c{n}.wav|Words.|{mos}")
    (src / "metadata.csv").write_text("\n".join(lines))
    jd.converters.convert(src, dst, workers=0)
    batches = stream(jd.Corpus(dst), fields=["mos"])
    assert {int(row["record_id"]): row["mos"] for row in rows(batches)} == {0: 4.5, 1: 3, 4: 2.25}
    assert batches.report().excluded == {"no_mos": 1, "unreadable_mos": 1}


def test_a_computed_column_that_is_stale_is_left_out(tmp_path):
    write(folder := tmp_path / "corpus", map(clip, range(4)))
    jd.compute(folder, Letters(), workers=0)
    jd.edit(folder, {"id": ["clip-2"], "text": ["other words"]})
    corpus = jd.Corpus(folder)
    batches = stream(corpus, fields={"words": [corpus.column("words")[0].as_py()]})
    assert batches.report().ids("stale_words") == ["clip-2"]


def test_a_packed_batch_has_a_value_for_each_example(labelled):
    recipe = Extended(F5(tokenizer=CHARACTERS), fields=["age"], transform=random_gain)
    batch = jd.Batches(labelled, recipe, batch_size=2, pack=400)[0]
    assert batch["example_mask"].sum() > 2
    np.testing.assert_array_equal(batch["age"], np.maximum(batch["record_id"], 0))


@pytest.mark.parametrize("name", CASES)
def test_the_recipes_own_arrays_and_draws_stay_as_they_were(cases, name):
    corpus, recipe = cases[name].corpus, cases[name].recipe
    extended = Extended(recipe, fields=["num_samples"], transform=only_draws)
    own, changed = (jd.Batches(corpus, r, batch_size=4) for r in (recipe, extended))
    for step in range(3):
        batch = changed[step]
        del batch["num_samples"]
        assert_same(batch, own[step])


@pytest.mark.parametrize(("others", "power"), [(True, 1), (False, 0)])
def test_a_prompt_gets_its_rows_draws_or_is_left_alone(labelled, others, power):
    recipe, options = xtts(prompt="speaker"), {"transform_others": others}
    changed = stream(labelled, recipe, fields={"gain": Field()}, transform=noted_gain, **options)
    gains = set()
    for before, after in zip(rows(stream(labelled, recipe)), rows(changed), strict=True):
        gains.add(gain := after["gain"])
        assert not after["cond_is_target"]
        np.testing.assert_allclose(after["wav"], before["wav"] * gain, atol=2**-15)
        prompt = before["conditioning"] * gain**power
        np.testing.assert_allclose(after["conditioning"], prompt, atol=2**-15)
    assert len(gains) == len(labelled)


def test_two_extensions_draw_apart(labelled):
    def drawing(key):
        def draw(record, rng):
            return record | {key: rng.random()}

        draw.fingerprint = key
        return {"fields": {key: Field()}, "transform": draw}

    batch = stream(labelled, Extended(TTS, **drawing("a")), **drawing("b"))[0]
    assert (batch["a"] != batch["b"]).all()


@pytest.mark.parametrize("name", ["XTTS", "Conjoined", "CapSpeech"])
def test_compact_batches_expand_to_the_ordinary_ones(cases, name):
    recipe = Extended(cases[name].recipe, fields=["duration"], transform=random_gain)
    ordinary, compact = both(cases[name].corpus, recipe)
    assert all(leaf.any() for key, leaf in ordinary[0].items() if key.endswith("conditioning"))
    assert_expands(ordinary, compact, recipe)


def test_it_expands_and_evaluates_only_if_its_recipe_does(labelled):
    recipe = Extended(Extended(F5(tokenizer=CHARACTERS, train=False)), fields=["age"])
    assert (recipe.train, Extended(TTS).train) == (False, True)
    with pytest.raises(jd.OptionError, match="needs Lengths to have an expand method"):
        jd.Batches(labelled, Extended(Lengths(np.ones(12, int))), batch_size=4, compact=True)


def test_a_recipes_cache_changes_nothing(labelled):
    cached = WaveGrad(ap=CoquiAudio(do_sound_norm=True))
    one, other = (
        stream(labelled, dataclasses.replace(cached, use_cache=choice), transform=AddNoise(0.1))
        for choice in (True, False)
    )
    for step in (0, 1, 0):
        assert_same(one[step], other[step])


def test_a_torch_tuple_gains_the_new_fields(labelled):
    pytest.importorskip("torch")
    plain, extended = (
        next(iter(jd.torch.loader(stream(labelled, WaveGrad(), fields=fields))))
        for fields in ([], ["age"])
    )
    assert len(extended) == len(plain) + 1
    assert extended[-1].tolist() == stream(labelled, WaveGrad()).record_ids(0).tolist()


def test_a_damaged_record_is_masked(own_folder):
    damage(own_folder, "clip-3")
    recipe = Extended(xtts(prompt="speaker"), transform=random_gain)
    batches = jd.Batches(jd.Corpus(own_folder), recipe, batch_size=4, epochs=1, on_error="mask")
    assert {int(row["record_id"]) for row in rows(batches)} == set(range(60)) - {3}


@pytest.mark.parametrize("sizes", [{}, {"pack": 500}])
def test_audio_may_change_its_length_within_max_stretch(labelled, sizes):
    transform = functools.partial(resized, least=0.8, most=1.25)
    base = F5(tokenizer=CHARACTERS, max_seconds=1.8)
    recipe = Extended(base, transform=transform, max_stretch=1.25)
    batches = jd.Batches(labelled, recipe, batch_size=2, epochs=4, **sizes)
    assert batches.report().ids("too_long") == ["clip-9", "clip-10", "clip-11"]
    stored = base.mel.frames(labelled.lengths(sample_rate=24000))
    ratios = np.concatenate(
        [(b["mel_lengths"] / stored[b["record_id"]])[b["example_mask"]] for b in batches]
    )
    assert 0.78 < ratios.min() < 0.9 < 1.15 < ratios.max() < 1.27


def test_trimming_needs_no_more_room(labelled):
    trimmed = stream(labelled, transform=TrimSilence(), max_stretch=1)
    assert trimmed.buckets == stream(labelled).buckets
    assert (trimmed[0]["audio_lengths"] < stream(labelled)[0]["audio_lengths"]).all()


def test_everything_that_changes_batches_changes_the_fingerprint(labelled):
    options = [
        {},
        {"recipe": xtts()},
        {"recipe": Vocoder(sample_rate=RATE, segment=512)},
        {"recipe": Vocoder(sample_rate=RATE, segment=512, invert_phase=True)},
        {"fields": ["age"]},
        {"fields": {"emotion": EMOTIONS}},
        {"fields": {"emotion": EMOTIONS[::-1]}},
        {"fields": ["mos"], "missing": {"mos": 1}},
        {"fields": ["mos"], "missing": {"mos": float("nan")}},
        {"transform": random_gain},
        {"transform": random_gain, "transform_others": False},
        {"transform": noted_gain},
        {"transform": functools.partial(noted_gain, least=0.5)},
        {"transform": functools.partial(with_values, noises=labelled)},
        {"transform": functools.partial(with_values, noises=labelled.select(speaker="s0"))},
        {"transform": functools.partial(with_values, tokenizer=CHARACTERS)},
        {"transform": functools.partial(with_values, tokenizer=jd.text.CharacterTokenizer("ab"))},
        {"transform": Clip()},
        {"transform": AddNoise()},
        {"transform": AddNoise(0.5)},
        {"transform": [AddNoise(), Clip()]},
        {"transform": [Clip(), AddNoise()]},
    ]
    first, again = ([stream(labelled, **each).fingerprint for each in options] for _ in range(2))
    assert first == again
    assert len(set(first)) == len(options)


def test_two_ways_to_say_one_thing_give_one_stream(labelled):
    options = {"fields": {"emotion": EMOTIONS}}
    one = stream(labelled, **options, transform=random_gain)
    assert one.fingerprint == stream(labelled, **options, transform=[random_gain]).fingerprint
    by_label = stream(labelled, **options, missing={"emotion": "calm"})
    by_id = stream(labelled, **options, missing={"emotion": 2})
    for step in range(len(by_id)):
        assert_same(by_label[step], by_id[step])


def test_a_transform_is_told_which_arrays_it_gets(labelled):
    codes = jd.recipes.CodecLM(tokenizer=CHARACTERS)
    with pytest.raises(jd.InputError, match=r"looked for 'audio'.*recipe reads.*'code'"):
        stream(labelled, codes, transform=random_gain)[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"recipe": TextToSpeech}, "must be an instance"),
        ({"fields": ["mood"]}, "no column or array 'mood'.*'emotion'"),
        ({"fields": ["emotion"]}, r"'emotion': \['calm', 'happy', 'sad'\]"),
        ({"fields": {"emotion": "sad"}}, "a list of its labels"),
        ({"fields": {"emotion": ["sad", "sad"]}}, "listed once"),
        ({"fields": {"mos": [1, 2]}}, "takes no labels"),
        ({"fields": ["code.shape"]}, "holds lists"),
        ({"fields": ["code"]}, "differs between records"),
        ({"fields": ["speaker_id"]}, "'speaker_id' already"),
        ({"fields": {"gain": Field()}}, "a transform must make it"),
        ({"fields": ["age"], "missing": {"age": 0.5}}, "no int32"),
        ({"missing": {"mos": 3}}, "some of fields"),
        ({"transform": lambda record, rng: record}, "at the top of a file"),
        ({"transform": AddNoise}, "an instance"),
        ({"transform": len}, r"cannot be called with \(record, rng\)"),
        ({"transform": resized}, "missing a required argument: 'least'"),
        ({"fields": {"gain": Field()}, "missing": {"gain": 1}}, "fields that are columns"),
        ({"fields": {"emotion": EMOTIONS}, "missing": {"emotion": "Sad"}}, "one of its labels"),
        ({"transform": random_gain, "max_stretch": 0.9}, "1 or more"),
        ({"max_stretch": 1.1}, "needs a transform"),
    ],
)
def test_a_wrong_option_says_what_to_do(labelled, options, words):
    with pytest.raises(jd.OptionError, match=words):
        stream(labelled, **options)


def forgets_to_return(record, rng):
    record["audio"] *= 0.5


@pytest.mark.parametrize(
    ("transform", "options", "words"),
    [
        (forgets_to_return, {}, "must return the record"),
        (functools.partial(resized, least=0.9, most=0.9), {}, "Pass max_stretch"),
        (functools.partial(resized, least=1.2, most=1.2), {"max_stretch": 1.1}, "beyond max_"),
        (functools.partial(with_values, text="other"), {}, "changed 'text'"),
        (functools.partial(with_values, audio=np.full(5, np.nan)), {}, "finite floats"),
        (functools.partial(with_values, code=np.ones(99)), {}, "shape of 'code'"),
        (only_draws, {"fields": {"gain": Field()}}, "without 'gain'"),
    ],
)
def test_a_transform_that_breaks_the_plan_is_stopped_at_its_record(
    labelled, transform, options, words
):
    batches = stream(labelled, TextToSpeech(arrays=["code"]), transform=transform, **options)
    with pytest.raises(jd.InputError, match=f"'clip-.*{words}"):
        batches[0]


def test_audio_is_not_stretched_beside_its_durations(tmp_path):
    arrays = {"durations": np.ones(3, np.int32)}
    clip = jd.converters.Utterance(
        "a", audio=np.ones(99, "f4") / 9, sample_rate=8000, arrays=arrays
    )
    jd.converters.write([clip], tmp_path / "corpus", workers=0)
    base = jd.recipes.TextToSpeech(arrays=["durations"])
    recipe = Extended(base, transform=TrimSilence(), max_stretch=1)
    with pytest.raises(jd.OptionError, match="'durations' would no longer match"):
        jd.Batches(jd.Corpus(tmp_path / "corpus"), recipe, batch_size=1)
