"""CodecLM's batches: what is predicted, prompts, descriptions, and what the plan knows."""

import dataclasses

import numpy as np
import pytest
import tokenizers

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.recipes import CodecFormat, CodecLM

from ..support import CHARACTERS, clip, damage, rows, write

LAYOUTS = ["flat", "stacked", "delayed", "interleaved"]
COUNT = 60


def coded(number, shape, **labels):
    codes = np.random.default_rng(number).integers(1024, size=shape, dtype=np.int16)
    return Utterance(f"r{number}", arrays={"code": codes}, **{"text": "some words.", **labels})


def utterances():
    """Two speakers, of whom neither has record 0, which has a speaker to itself."""
    return [
        coded(
            n,
            (3, 40 + 2 * n),
            text="word " * (1 + n % 7) + "end.",
            speaker=f"voice-{n % 2}" if n else "alone",
            fields={"style": "calm " * (1 + n % 3) + "voice.", "age": n},
        )
        for n in range(COUNT)
    ]


@pytest.fixture(scope="module")
def codes(tmp_path_factory):
    return write(tmp_path_factory.mktemp("codes") / "corpus", utterances())


def recipe(**options):
    return CodecLM(**{"tokenizer": CHARACTERS, "codebooks": 3, **options})


def examples(corpus, made, epochs=1, **sizes):
    """Each example's record, and its values without padding, from packed or unpacked rows."""
    records = list(corpus)
    for batch in jd.Batches(corpus, made, batch_size=8, epochs=epochs, **sizes):
        for place in map(tuple, np.argwhere(batch["example_mask"])):
            found = {k: batch[k][place] for k in batch if k.endswith(("_id", "_lengths"))}
            for key in batch.keys() & {"tokens", "loss_mask", "description"}:
                axis = "tokens" if key == "loss_mask" else key
                own = slice(found[f"{axis}_lengths"])
                if len(place) == 2:
                    own = batch[f"{axis}_segment_ids"][place[0]] == place[1] + 1
                found[key] = batch[key][place[0]][own]
            yield records[found["record_id"]], found


@pytest.mark.parametrize("sizes", [{}, {"pack": 2048}], ids=["buckets", "packed"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_example_is_its_record_and_its_speech_and_end_are_predicted(codes, layout, sizes):
    made = recipe(layout=layout)
    promised, seen = made.spec(codes).axes["tokens"].lengths, 0
    for record, example in examples(codes, made, **sizes):
        tokens, predicted, seen = example["tokens"], example["loss_mask"], seen + 1
        np.testing.assert_array_equal(tokens, made.to_tokens(record["text"], record["code"]))
        assert len(tokens) == promised[example["record_id"]]
        if tokens.ndim == 2:
            for k, line in enumerate(record["code"]):
                assert tokens[predicted[:, 1 + k], 1 + k].tolist() == [*line, 1024]
            assert predicted[:, 0].sum() == record["code"].shape[1] + 1
        else:
            np.testing.assert_array_equal(predicted, tokens > CHARACTERS.vocab_size)
    assert seen == COUNT


@pytest.mark.parametrize("prompt", [None, "speaker", "start"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_loss_falls_on_a_first_position_on_padding_or_on_filler(codes, layout, prompt):
    made = recipe(layout=layout, prompt=prompt, text_loss=True)
    for batch in jd.Batches(codes, made, batch_size=2, pack=2048, epochs=1):
        assert not batch["loss_mask"][batch["tokens_positions"] == 0].any()
    batches = jd.Batches(codes, made, batch_size=7, max_shapes=2, epochs=1)
    assert batches.report().filler_rows
    for batch in batches:
        assert not batch["loss_mask"][~batch["example_mask"]].any()


def test_text_loss_predicts_all_but_the_first_token(codes):
    for _, example in examples(codes, recipe(layout="interleaved", text_loss=True)):
        assert np.flatnonzero(~example["loss_mask"]).tolist() == [0]


def test_batch_tokens_is_a_budget_of_positions(codes):
    batches = jd.Batches(codes, recipe(), batch_tokens=2000, max_shapes=3)
    shapes = [shape["tokens"].shape for shape in batches.shapes]
    assert len(shapes) == 3
    assert all(count * width <= 2000 < (count + 1) * width for count, width in shapes)


def test_a_speaker_prompt_is_another_whole_clip_that_is_not_predicted(codes):
    made = recipe(layout="delayed", prompt="speaker", max_prompt_frames=120)
    by_length = {record["code"].shape[1]: record for record in codes}
    prompts, longest = {}, np.zeros(COUNT, int)
    for record, example in examples(codes, made, epochs=40, pack=2048):
        tokens, at, n = example["tokens"], example["prompt_lengths"], example["record_id"]
        longest[n] = max(longest[n], len(tokens))
        np.testing.assert_array_equal(made.to_codes(tokens), record["code"])
        assert not example["loss_mask"][: at + 1].any()
        assert (at == 0) == (record["speaker"] == "alone")
        if at:
            other = by_length[made.to_codes(tokens[:at]).shape[1]]
            np.testing.assert_array_equal(tokens[:at], made.to_tokens(other["text"], other["code"]))
            assert other["speaker"] == record["speaker"]
            assert other["id"] != record["id"]
            assert other["code"].shape[1] <= 120
            prompts.setdefault(record["id"], set()).add(other["id"])
    assert {len(choices) for choices in prompts.values()} == {4}
    assert len(set().union(*prompts.values())) > 30
    np.testing.assert_array_equal(longest, made.spec(codes).axes["tokens"].lengths)
    assert jd.Batches(codes, made, batch_size=2).report().ids("no_prompt") == ["r0"]


def test_a_damaged_prompt_is_done_without(tmp_path):
    corpus = write(tmp_path / "corpus", [coded(n, (3, 9), speaker="one") for n in range(2)])
    damage(tmp_path / "corpus", "r1")
    batches = jd.Batches(corpus, recipe(prompt="speaker"), batch_size=2, epochs=1, on_error="mask")
    (row,) = rows(batches)
    assert (row["record_id"], row["prompt_lengths"]) == (0, 0)
    assert row["row_flags"] & jd.RowFlag.STAND_IN


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_start_prompt_only_takes_the_first_frames_out_of_the_loss(codes, layout):
    made, given = recipe(layout=layout, prompt="start", max_prompt_frames=22), set()
    whole = {record["id"]: e for record, e in examples(codes, recipe(layout=layout))}
    for record, example in examples(codes, made, epochs=6):
        plain = whole[record["id"]]
        np.testing.assert_array_equal(example["tokens"], plain["tokens"])
        kept, all_ = (e["loss_mask"].reshape(len(plain["tokens"]), -1).T for e in (example, plain))
        left_out = {int(b.sum() - a.sum()) for a, b in zip(kept, all_, strict=True)}
        (count,) = left_out
        for a, b in zip(kept, all_, strict=True):
            np.testing.assert_array_equal(np.flatnonzero(a), np.flatnonzero(b)[count:])
        frames = count if layout in ("stacked", "delayed") else count / 3
        assert frames <= record["code"].shape[1] // 2
        given.add(frames)
    assert given == set(range(23))


@pytest.mark.parametrize("sizes", [{}, {"pack": 1024}], ids=["buckets", "packed"])
def test_a_description_has_its_own_axis_and_tokenizer(codes, sizes):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "calm": 1, "voice.": 2}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    made = recipe(layout="delayed", description="style", description_tokenizer=words)
    for record, example in examples(codes, made, **sizes):
        assert example["description"].tolist() == [1] * record["style"].count("calm") + [2]
    assert CodecLM(tokenizer=words).to_tokens("calm", [0]).tolist() == [1, 3, 5, 4]


def test_descriptions_are_cached_apart_from_texts_and_bad_ones_are_listed(codes, tmp_path):
    odd = write(tmp_path / "odd", [coded(70, (3, 9), fields={"style": "a ☃"}), coded(71, (3, 9))])
    corpus = jd.Corpus.concat([codes, odd, write(tmp_path / "none", [coded(72, (3, 9))])])
    made = recipe(description="style")
    report = jd.Batches(corpus, made, batch_size=2).report()
    assert report.ids("no_description") == ["r71", "r72"]
    assert report.ids("unknown_token_in_description") == ["r70"]
    assert "☃" in repr(report)
    for record, example in examples(corpus, made):
        assert example["description"].tolist() == CHARACTERS.encode(record["style"], "")


def test_an_edited_description_is_tokenized_again(tmp_path):
    folder, made = tmp_path / "corpus", recipe(description="style")
    write(folder, [coded(0, (3, 9), fields={"style": "calm"})])
    for style in ("calm", "very loud"):
        jd.edit(folder, {"id": ["r0"], "style": [style]})
        ((_, example),) = examples(jd.Corpus(folder), made)
        assert example["description"].tolist() == CHARACTERS.encode(style, "")


def test_codes_alone_have_seconds_if_the_frame_rate_is_known(codes):
    weights = jd.Weights("speaker", temperature=np.inf, unit="seconds")
    np.testing.assert_allclose(
        recipe(frame_rate=50).spec(codes).seconds, codes.lengths("code") / 50
    )
    jd.Batches(codes, recipe(frame_rate=50), batch_size=2, weights=weights)
    with pytest.raises(jd.OptionError, match="seconds"):
        jd.Batches(codes, recipe(), batch_size=2, weights=weights)


def test_one_codebook_needs_no_axis_and_speech_needs_no_text(tmp_path):
    corpus = write(tmp_path / "corpus", [coded(n, 5 + n, text="") for n in range(4)])
    for record, example in examples(corpus, CodecLM()):
        assert example["tokens"].tolist() == [0, *(record["code"] + 2), 1]


def test_the_first_codebooks_are_used(codes):
    made = recipe(codebooks=2, layout="stacked")
    for record, example in examples(codes, made):
        np.testing.assert_array_equal(made.to_codes(example["tokens"]), record["code"][:2])


def test_what_is_left_out_or_laid_out_flat_is_listed(tmp_path):
    shapes = [(3, 40), (3, 40), (2, 40), (3, 0), (3, 400), (3, 10)]
    corpus = write(tmp_path / "corpus", [coded(n, shape) for n, shape in enumerate(shapes)])
    report = jd.Batches(corpus, recipe(layout="interleaved", max_tokens=500), batch_size=1).report()
    reasons = ("code_shape", "no_frames", "too_many_tokens", "not_interleaved")
    assert [report.ids(reason) for reason in reasons] == [["r2"], ["r3"], ["r4"], ["r5"]]


def test_the_ids_enter_the_fingerprint(codes):
    formats = [None, CodecFormat(text_vocab_size=500), CodecFormat(code_offset=900)]
    changes = [*({"format": each} for each in formats), {"description": "style"}]
    assert len({jd.Batches(codes, recipe(**c), batch_size=2).fingerprint for c in changes}) == 4


def test_a_corpus_that_does_not_suit_is_explained(codes, corpus, tmp_path):
    transposed = write(tmp_path / "transposed", [coded(n, (9 + n, 3)) for n in range(3)])
    floats = write(tmp_path / "floats", [Utterance("a", arrays={"code": np.ones((3, 4), "f4")})])
    for source, options, words in [
        (corpus, {}, "jaxtts-data compute .* codes"),
        (transposed, {}, "Store it transposed"),
        (floats, {}, "needs integers"),
        (codes, {"codebooks": 4}, "more than the 3"),
        (codes, {"description": "caption"}, "no column 'caption'"),
        (codes, {"description": "age"}, "does not hold text"),
        (write(tmp_path / "nameless", [coded(0, (3, 9))]), {"prompt": "speaker"}, "names none"),
        (codes, {"codebook_size": 512}, r"failed on record.*codebook_size=512"),
    ]:
        with pytest.raises(jd.Error, match=words):
            jd.Batches(source, recipe(**options), batch_size=2)[0]


@pytest.mark.parametrize("sizes", [{}, {"pack": 2048}], ids=["buckets", "packed"])
def test_the_torch_form_has_input_ids_and_labels(codes, sizes):
    torch = pytest.importorskip("torch")
    made = dataclasses.replace(recipe(), format=CodecFormat(pad_token=7))
    batch = next(iter(jd.torch.loader(jd.Batches(codes, made, batch_size=4, **sizes))))
    assert batch["input_ids"].dtype == batch["labels"].dtype == torch.int64
    assert (batch["labels"] == batch["input_ids"].where(batch["loss_mask"], -100)).all()
    if sizes:
        assert "attention_mask" not in batch
    else:
        assert (batch["attention_mask"].sum(1) == batch["tokens_lengths"]).all()
        assert set(batch["input_ids"][batch["attention_mask"] == 0].tolist()) == {7}


def test_two_mistakes_get_advice_that_works(tmp_path):
    recipe = jd.recipes.CodecLM(tokenizer=CHARACTERS, frame_rate=50)
    with pytest.raises(jd.InputError, match="one string"):
        recipe.to_tokens(["One.", "Two."])
    corpus = write(tmp_path / "corpus", [clip(0, 1, arrays={"code": [1, 2, 3]})])
    with pytest.raises(jd.OptionError, match="Pass batch_tokens"):
        jd.Batches(corpus, recipe, batch_seconds=10)
