"""A state holds what decides its run's batches, and nothing else."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.batches.batches import stream_of
from jaxtts_data.batches.fingerprint import first_parts
from jaxtts_data.corpus.corpus import view_of
from jaxtts_data.recipes import Axis, Field, Spec

from ..recipes.cases import CASES
from ..support import CHARACTERS, Lengths, clip, write

SPEECH = jd.recipes.TextToSpeech(tokenizer=CHARACTERS)


def state_of(batches, step=3):
    with iter(jd.loader(batches, start_step=step)) as stream:
        return json.loads(json.dumps(stream.state))


def resumes(batches, state):
    try:
        return jd.resume_step(batches, state) == state["step"]
    except jd.OptionError:
        return False


def content(batches):
    return [{key: x.tobytes() for key, x in batches[step].items()} for step in range(10)]


@pytest.fixture
def folder(tmp_path):
    utterances = [
        jd.converters.Utterance(
            f"u{n}", text="Hi there.", arrays={"x": np.ones(4, "int16")}, fields={"snr": n}
        )
        for n in range(8)
    ]
    jd.converters.write(utterances, tmp_path / "corpus", workers=0)
    return tmp_path / "corpus"


def stream(folder, recipe=SPEECH, **options):
    return jd.Batches(jd.Corpus(folder), recipe, batch_size=4, **options)


@pytest.mark.parametrize("name", [name for name in CASES if name != "Extended"])
def test_a_run_resumes_after_an_edit_only_with_the_same_batches(cases, name, tmp_path):
    case = cases[name]
    (part,) = view_of(case.corpus).parts
    folder = shutil.copytree(part.folder.location.for_users(), tmp_path / "corpus")
    ids = case.corpus.column("id").to_pylist()[4:20:2]
    changes = {"mos": 4.5, "split": "x", "speaker": "new", "language": "fr", "text": "new words."}
    for column, value in changes.items():
        before = stream(folder, case.recipe)
        state, batches = state_of(before), content(before)
        jd.edit(folder, [{"id": id, column: value} for id in ids])
        after = stream(folder, case.recipe)
        if column in case.recipe.columns_read:
            with pytest.raises(jd.OptionError, match=f"changed: the corpus's column '{column}'\\."):
                jd.resume_step(after, state)
        else:
            assert resumes(after, state), column
            assert (content(after), after.fingerprint) == (batches, before.fingerprint)


def test_a_refusal_gives_both_ways_on_and_both_work(folder):
    first = stream(folder)
    state = state_of(first)
    jd.edit(folder, [{"id": "u1", "text": "Other words."}])
    with pytest.raises(jd.OptionError, match=r"version=1\).*first.then\(later, at=3\)") as refusal:
        jd.resume_step(stream(folder), state)
    assert "allow_changes" not in str(refusal.value)
    first = jd.Batches(jd.Corpus(folder, version=1), SPEECH, batch_size=4)
    assert resumes(first, state)
    assert resumes(first.then(stream(folder), at=3), state)


def test_a_stage_can_change_until_it_has_begun(folder):
    first, second, third = (stream(folder, seed=seed) for seed in range(3))
    at_the_seam, past_it = (state_of(first.then(second, at=5), step) for step in (5, 6))
    for other in (first, first.then(third, at=5), first.then(second, at=7)):
        assert resumes(other, at_the_seam)
        assert not resumes(other, past_it)
    assert resumes(first.then(second, at=5).then(third, at=6), past_it)
    with pytest.raises(jd.OptionError, match=r"was `first`.* no earlier than at=6\."):
        jd.resume_step(first.then(second, at=5), state_of(first, 6))
    with pytest.raises(jd.OptionError, match=r"was `first.then\(\.\.\., at=5\)`"):
        jd.resume_step(first.then(second, at=6), past_it)


def test_a_refusal_blames_neither_a_new_score_nor_what_follows_from_a_change(folder):
    state = state_of(first := stream(folder))
    old = state | {"version": 1, "parts": first_parts(stream_of(first).stages[0].plan)}
    jd.edit(folder, [{"id": "u1", "snr": 9}])
    with pytest.raises(jd.OptionError, match=r"changed: buckets .*batch_size.* exactly, undo that"):
        jd.resume_step(jd.Batches(jd.Corpus(folder), SPEECH, batch_size=2), state)
    jd.edit(folder, [{"id": "u1", "text": "Other words."}])
    with pytest.raises(jd.OptionError, match=r"changed: corpus\. "):
        jd.resume_step(stream(folder), old)


def test_a_view_does_not_depend_on_the_records_outside_it(folder):
    def batches():
        chosen = jd.Corpus(folder).select(ids=["u1", "u2", "u3", "u4"])
        return jd.Batches(chosen, Own(), batch_size=2)

    state = state_of(batches())
    jd.edit(folder, [{"id": "u7", "text": "Other.", "snr": 0.5, "mos": 3}])
    jd.converters.write([jd.converters.Utterance("new", text="New.")], folder, append=True)
    assert resumes(batches(), state)


@dataclasses.dataclass(frozen=True)
class Own:
    depends_on: dict = dataclasses.field(default_factory=dict, compare=False)

    def spec(self, corpus):
        return Spec(
            arrays=["x"],
            axes={"n": Axis(corpus.lengths("x"))},
            example=lambda record, row: {"x": record["x"], "mos": record.get("mos", 0)},
            fields={"x": Field(("n",), "int32", lengths="x_lengths"), "mos": Field()},
            depends_on=self.depends_on,
        )


def test_ids_count_as_well_as_names(corpus, tmp_path):
    def batches(**options):
        return jd.Batches(
            jd.Corpus.concat([corpus], **options), Lengths(np.ones(60, int)), batch_size=2
        )

    state = state_of(batches())
    assert resumes(batches(ids_of=corpus), state)
    with pytest.raises(jd.OptionError, match="column 'speaker_id'"):
        jd.resume_step(
            batches(ids_of=write(tmp_path / "other", [clip(0, speaker="voice-3")])), state
        )


def test_a_recipe_that_does_not_say_what_it_reads_depends_on_every_column(folder, monkeypatch):
    state = state_of(stream(folder, Own()))
    jd.edit(folder, [{"id": "u1", "snr": 20, "noise": 1}])
    with pytest.raises(jd.OptionError, match=r"column 'snr'.*columns_read"):
        jd.resume_step(stream(folder, Own()), state)
    monkeypatch.setattr(Own, "columns_read", ("mos",), raising=False)
    assert resumes(stream(folder, Own()), state)
    jd.edit(folder, [{"id": "u1", "mos": 4}])
    assert not resumes(stream(folder, Own()), state)


class Rated(jd.recipes.TextToSpeech):
    def spec(self, corpus):
        return dataclasses.replace(super().spec(corpus))


def unchanged(record, rng):
    return record


def declared(record, rng):
    return record


declared.columns_read = ()


@pytest.mark.parametrize(
    ("recipe", "goes_on"),
    [
        (jd.recipes.Extended(SPEECH, fields=["x"]), True),
        (jd.recipes.Extended(SPEECH, transform=declared), True),
        (jd.recipes.Extended(SPEECH, fields=["snr"]), False),
        (jd.recipes.Extended(SPEECH, transform=unchanged), False),
        (Rated(tokenizer=CHARACTERS), False),
    ],
)
def test_what_is_built_on_a_recipe_speaks_for_itself(folder, recipe, goes_on):
    state = state_of(stream(folder, recipe))
    jd.edit(folder, [{"id": "u1", "snr": 20}])
    assert resumes(stream(folder, recipe), state) == goes_on


@pytest.mark.parametrize(
    ("old", "new", "seed"),
    [
        ({"noise": "street-recordings-v1"}, {"noise": "street-recordings-v2"}, 0),
        ({"seed": "noise"}, {"seed": "noise"}, 1),
        ({"records": "a", "x": 1}, {"records": "b", "x": 1}, 0),
    ],
)
def test_depends_on_counts_whole_and_hides_nothing(folder, old, new, seed):
    before, after = stream(folder, Own(old)), stream(folder, Own(new), seed=seed)
    assert not resumes(after, state_of(before))
    assert repr(after) != repr(before)  # Grain's own states hold this.


class Forwarding:
    def __init__(self, blank):
        self.inner, self.blank = CHARACTERS, blank

    def __getattr__(self, name):
        return getattr(self.__dict__.get("inner"), name)

    def encode(self, text, language):
        return [n for id in self.inner.encode(text) for n in (id, self.blank)]


class Copying(Forwarding):
    def __init__(self, blank):
        super().__init__(blank)
        self.fingerprint = self.inner.fingerprint


class Named:
    fingerprint = "plain"

    def encode(self, text, language):
        return CHARACTERS.encode(text)


class Overriding(Named):
    def __init__(self, blank):
        self.blank = blank

    def encode(self, text, language):
        return [*super().encode(text, language), self.blank]


@pytest.mark.parametrize("kind", [Forwarding, Copying, Overriding])
def test_a_wrapper_does_not_borrow_a_tokenizers_fingerprint(folder, kind):
    @dataclasses.dataclass(frozen=True)
    class WithTokenizer(Own):
        tokenizer: object = None

    for tokenizer in (kind(2), kind(3)):
        ids = jd.text.Tokens(jd.Corpus(folder), tokenizer)[0]
        assert ids.tolist() == tokenizer.encode("Hi there.", "")
    state = state_of(stream(folder, WithTokenizer(tokenizer=kind(2))))
    assert resumes(stream(folder, WithTokenizer(tokenizer=kind(2))), state)
    assert not resumes(stream(folder, WithTokenizer(tokenizer=kind(3))), state)
