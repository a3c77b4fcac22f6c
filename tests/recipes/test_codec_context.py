"""CodecLM's references, previous clips, templates, and what it drops for guidance."""

import dataclasses
import pickle

import numpy as np
import pytest

import jaxtts_data as jd

from ..support import CHARACTERS, assert_same, damage, rows, write
from .test_codec_lm import coded, examples, recipe

SIZES = pytest.mark.parametrize("sizes", [{}, {"pack": 512}], ids=["buckets", "packed"])
NAMES = ("ann", "bob")


def talk():
    """Record n is turn n // 3 of recording n % 3. They are stored in another order."""
    return [
        coded(
            n,
            (3, 5 + n),
            text="word " * (n % 4) + "end.",
            speaker=NAMES[n % 2],
            fields={
                "recording": f"talk-{n % 3}",
                "start": 4.0 * (n // 3),
                "reference": f"r{(n + 7) % 24}",
                "style": "calm " * (1 + n % 3) + "voice.",
                "age": n,
            },
        )
        for n in np.random.default_rng(0).permutation(24).tolist()
    ]


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    return write(tmp_path_factory.mktemp("talks") / "corpus", talk())


def prompts(corpus, made, **sizes):
    """By each record's number, those of the clips before it, which are whole and unpredicted."""
    turns = {}
    for record in corpus.whole:
        fields = {"speaker": record["speaker"]} if made.template else {}
        turns[int(record["id"][1:])] = made.to_tokens(record["text"], record["code"], **fields)
    found = {}
    for record, example in examples(corpus, made, **sizes):
        tokens, numbers = example["tokens"], []
        assert not example["loss_mask"][: example["prompt_lengths"] + 1].any()
        while len(tokens):
            numbers.insert(0, made.to_codes(tokens).shape[1] - 5)
            tokens, last = np.split(tokens, [-len(turns[numbers[0]])])
            np.testing.assert_array_equal(last, turns[numbers[0]])
        assert record["id"] == f"r{numbers[-1]}"
        assert example["prompt_lengths"] == sum(len(turns[n]) for n in numbers[:-1])
        found[numbers[-1]] = numbers[:-1]
    return found


def report(corpus, made):
    return jd.Batches(corpus, made, batch_size=2).report()


@SIZES
@pytest.mark.parametrize(("layout", "turns"), [("flat", 1), ("delayed", 3), ("stacked", 10**9)])
def test_previous_clips_come_in_order_each_with_its_own_speaker(talks, layout, turns, sizes):
    made = recipe(
        layout=layout, prompt="previous", prompt_turns=turns, template="{speaker}: {text}"
    )
    assert prompts(talks, made, **sizes) == {n: [*range(n % 3, n, 3)][-turns:] for n in range(24)}
    assert sorted(report(talks, made).ids("no_prompt")) == ["r0", "r1", "r2"]


def test_as_many_previous_clips_as_fit(talks):
    made = recipe(prompt="previous", prompt_turns=9)
    found = prompts(talks, dataclasses.replace(made, max_prompt_frames=25))
    assert [found[n] for n in (9, 12, 21, 23)] == [[0, 3, 6], [6, 9], [18], [20]]
    lengths = {r["id"]: len(made.to_tokens(r["text"], r["code"])) for r in talks}
    most = lengths["r9"] + lengths["r6"] + lengths["r3"]
    found = prompts(talks, dataclasses.replace(made, max_tokens=most))
    assert (len(found), found[9], found[23]) == (24, [3, 6], [])


def test_previous_clips_fit_a_packed_row_and_only_a_longer_clip_is_left_out(talks):
    made = recipe(prompt="previous", prompt_turns=9)
    limited = dataclasses.replace(made, max_tokens=96)
    assert prompts(talks, made, pack=96) == prompts(talks, limited)
    too_long = report(talks, limited).ids("too_many_tokens")
    for each in made, jd.recipes.Extended(made, fields=["age"]):
        batches = jd.Batches(talks, each, batch_size=2, pack=96)
        assert batches.report().ids("longer_than_pack") == too_long != []
        assert_same(jd.Batches(talks, each, buckets=batches.buckets)[3], batches[3])
        assert_same(pickle.loads(pickle.dumps(batches))[3], batches[3])


def test_a_clip_that_is_held_out_or_unusable_ends_the_prompt(talks, tmp_path):
    made = recipe(prompt="previous", prompt_turns=9)
    found = prompts(talks.select(ids=[f"r{n}" for n in range(24) if n != 6]), made)
    assert [found[n] for n in (3, 9, 15)] == [[0], [], [9, 12]]

    corpus = write(tmp_path / "corpus", talk())
    damage(tmp_path / "corpus", "r6")
    batches = jd.Batches(corpus, made, batch_size=4, epochs=1, on_error="mask")
    ids = corpus.column("id").to_pylist()
    found = {ids[row["record_id"]]: row for row in rows(batches)}
    assert found["r12"]["row_flags"] == jd.RowFlag.STAND_IN
    assert found["r9"]["prompt_lengths"] == 0
    assert found["r12"]["prompt_lengths"] == found["r9"]["tokens_lengths"]


def test_starts_are_numbers_and_recordings_belong_to_their_corpus(tmp_path):
    def corpus(name, first, starts):
        fields = [{"recording": 7, "start": start} for start in starts]
        made = [coded(n, (3, 5 + n), fields=each) for n, each in enumerate(fields, first)]
        return write(tmp_path / name, made)

    made = recipe(prompt="previous")
    parts = [corpus("text", 0, ["10", " 9.5", "", "100"]), corpus("ties", 4, ["0", "20", "20"])]
    expected = {0: [1], 1: [], 2: [], 3: [0], 4: [], 5: [4], 6: [4]}
    assert prompts(jd.Corpus.concat(parts), made) == expected
    blank = [coded(n, (3, 5 + n), fields={"recording": " ", "start": n}) for n in range(2)]
    assert prompts(write(tmp_path / "blank", blank), made) == {0: [], 1: []}
    with pytest.raises(jd.OptionError, match=r"numbers in the field `start`.*0:12"):
        made.spec(corpus("clock", 0, ["0:12"]))
    with pytest.raises(jd.OptionError, match="has no `recording`"):
        made.spec(write(tmp_path / "none", [coded(0, (3, 9))]))


@SIZES
def test_a_reference_is_the_named_clip_even_outside_the_view(talks, sizes):
    made = recipe(prompt="reference", template="{speaker}: {text}")
    found = prompts(talks.select(speaker="ann"), made, **sizes)
    assert found == {n: [(n + 7) % 24] for n in range(0, 24, 2)}


def test_references_that_cannot_be_a_prompt_are_listed(tmp_path):
    names = ["r1", None, "r2", "gone", "r5", None, "r7", None]
    made = [
        coded(n, (3, 5 + n), text="☃" if n == 5 else "a", fields={"reference": name})
        for n, name in enumerate(names)
    ]
    corpus = write(tmp_path / "corpus", made)
    listed = report(corpus, recipe(prompt="reference", max_prompt_frames=11))
    reasons = ("missing_reference", "unusable_reference", "no_prompt")
    assert [*map(listed.ids, reasons)] == [["r3"], ["r4"], ["r1", "r2", "r6", "r7"]]


@SIZES
def test_a_template_takes_any_column_and_lists_the_records_that_lack_one(talks, tmp_path, sizes):
    corpus = jd.Corpus.concat(
        [talks, write(tmp_path / "ageless", [coded(30, (3, 9), speaker="c")])]
    )
    tokenizer = jd.text.CharacterTokenizer.from_texts(["{}0123456789: annbobwordend."])
    made = recipe(tokenizer=tokenizer, template="{{{age}}} {speaker}: {text}")
    for record, example in examples(corpus, made, **sizes):
        text = f"{{{record['age']}}} {record['speaker']}: {record['text']}"
        expected = recipe(tokenizer=tokenizer).to_tokens(text, record["code"])
        np.testing.assert_array_equal(example["tokens"], expected)
        fields = {"speaker": record["speaker"], "age": record["age"]}
        np.testing.assert_array_equal(
            made.to_tokens(record["text"], record["code"], **fields), expected
        )
    assert report(corpus, made).ids("no_age") == ["r30"]
    with pytest.raises(jd.OptionError, match="names 'voice'"):
        recipe(template="{voice}: {text}").spec(corpus)
    with pytest.raises(jd.OptionError, match="☃"):
        report(corpus, recipe(template="☃{text}"))


@pytest.mark.parametrize("prompt", ["speaker", "reference", "previous", "start"])
def test_prompts_and_descriptions_are_dropped_independently_and_only_in_training(talks, prompt):
    corpus = talks.select(ids=[f"r{n}" for n in range(3, 24)]) if prompt != "previous" else talks
    plain = recipe(prompt=prompt, description="style")
    made = dataclasses.replace(plain, drop_prompt=0.5, drop_description=0.25)
    drops, by_record = [], {}
    for record, example in examples(corpus, made, epochs=20):
        style = np.array(CHARACTERS.encode(record["style"], ""))
        gone = not example["description"].any()
        np.testing.assert_array_equal(example["description"], style * (not gone))
        if record["start"]:
            is_whole = example["loss_mask"].sum() == record["code"].size + 1
            drops.append([is_whole and not example.get("prompt_lengths"), gone])
            by_record.setdefault(record["id"], set()).add(drops[-1][0])
    share = 0.56 if prompt == "start" else 0.5  # A "start" prompt may have no frames.
    assert np.mean(drops, axis=0) == pytest.approx([share, 0.25], abs=0.07)
    assert np.all(drops, axis=1).mean() == pytest.approx(share / 4, abs=0.05)
    assert all(len(seen) == 2 for seen in by_record.values())

    batch = jd.Batches(corpus, made, batch_size=16, max_shapes=1)[0]
    np.testing.assert_array_equal(batch["description_dropped"], ~batch["description"].any(axis=1))
    kept, whole = (
        jd.Batches(corpus, dataclasses.replace(each, train=False), batch_size=16)[0]
        for each in (made, plain)
    )
    assert not kept.pop("description_dropped").any()
    assert_same(kept, whole)


@SIZES
@pytest.mark.parametrize(
    "options", [{"prompt": "previous", "prompt_turns": 2}, {"prompt": "reference"}]
)
def test_the_promises_hold(talks, options, sizes):
    made = recipe(description="style", drop_prompt=0.3, drop_description=0.3, **options)
    batches = jd.Batches(talks, made, batch_size=4, epochs=3, **sizes)
    again, seen = pickle.loads(pickle.dumps(batches)), []
    shapes = [{key: leaf.shape for key, leaf in each.items()} for each in batches.shapes]
    for step in reversed(range(len(batches))):
        batch, halves = batches[step], [again.shard(n, 2)[step] for n in range(2)]
        assert {key: leaf.shape for key, leaf in batch.items()} in shapes
        assert_same(batch, {key: np.concatenate([half[key] for half in halves]) for key in batch})
        seen += batch["record_id"][batch["example_mask"]].tolist()
    assert np.bincount(seen).tolist() == [3] * 24
    endless = jd.Batches(talks, made, batch_size=4, **sizes)
    with iter(jd.loader(endless, start_step=10**9)) as loading:
        assert_same(next(loading), endless[10**9])


@pytest.mark.parametrize(
    ("options", "edited", "column", "value"),
    [
        ({"template": "{style} {text}"}, "r2", "style", "calm calm calm noise."),
        ({"prompt": "previous"}, "r3", "start", 100.0),  # It is outside the view.
        ({"prompt": "reference"}, "r7", "text", "ward word word end."),  # So is this.
        ({"prompt": "reference"}, "r2", "reference", "r7"),
    ],
)
def test_a_run_depends_on_what_the_recipe_reads_and_on_no_more(
    tmp_path, options, edited, column, value
):
    def fingerprint():
        view = jd.Corpus(tmp_path / "corpus").select(speaker="ann")
        return jd.Batches(view, recipe(**options), batch_size=2).fingerprint

    write(tmp_path / "corpus", talk())
    before = fingerprint()
    jd.edit(tmp_path / "corpus", {"id": [edited], "age": [99]})
    assert fingerprint() == before
    jd.edit(tmp_path / "corpus", {"id": [edited], column: [value]})
    assert fingerprint() != before
