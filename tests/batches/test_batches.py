import dataclasses
import functools
import pickle
import threading
import time

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxtts_data as jd
from jaxtts_data.recipes import Axis, Field, Rule, Spec

from ..support import assert_same, clip, damage, first, noise, speech, write, xtts


def test_filler_copies_the_buckets_first_record(corpus):
    batches = jd.Batches(first(corpus, 5), xtts(), batch_size=8, epochs=1)
    (batch,) = batches
    assert batch["example_mask"].tolist() == [True] * 5 + [False] * 3
    assert batch["record_id"][5:].tolist() == [-1] * 3
    assert batch["row_flags"].tolist() == [0] * 5 + [jd.RowFlag.FILLER] * 3
    own = batch["record_id"].tolist().index(0)
    assert (batch["wav"][5:] == batch["wav"][own]).all()
    assert_same(batches[-1], batch)


def test_a_host_reads_only_its_own_rows(own_folder):
    batches = jd.Batches(jd.Corpus(own_folder), xtts(), batch_size=8, weights=None)
    for position in batches.record_ids(0)[:4]:
        damage(own_folder, f"clip-{position}")
    assert batches.shard(1, 2)[0]["example_mask"].all()
    with pytest.raises(jd.DamageError):
        batches.shard(0, 2)[0]


def test_shards_of_shards_are_finer_shards(corpus):
    batches = jd.Batches(corpus, xtts(), batch_size=8)
    assert_same(batches.shard(1, 2).shard(0, 2)[3], batches.shard(2, 4)[3])
    assert {shape["wav"].shape[0] for shape in batches.shard(0, 4).shapes} == {2}


def test_an_uneven_split_names_the_batch_multiple(corpus):
    batches = jd.Batches(corpus, xtts(), batch_size=6)
    with pytest.raises(jd.OptionError, match=r"split 4 ways.*batch_multiple=4.*batch_size=8"):
        batches.shard(0, 4)
    with pytest.raises(jd.OptionError, match="index=2 must be less than count=2"):
        batches.shard(2, 2)


def test_one_process_holds_all_of_a_sharding(corpus):
    mesh = Mesh(np.array(jax.devices()), ["data"])
    batches = jd.Batches(corpus, xtts(), batch_size=4)
    for spec in (PartitionSpec("data"), PartitionSpec()):
        assert_same(batches.shard_like(NamedSharding(mesh, spec))[2], batches[2])
    with pytest.raises(jd.OptionError, match="batch_multiple=2"):
        jd.Batches(corpus, xtts(), batch_size=3).shard_like(
            NamedSharding(mesh, PartitionSpec("data"))
        )
    with pytest.raises(jd.OptionError, match="sharding must be such as"):
        batches.shard_like(mesh)


def test_batches_pickle_as_their_arguments(corpus):
    shard = jd.Batches(corpus, xtts(), batch_size=4, seed=5).shard(1, 2)
    assert len(pickle.dumps(shard)) < 4000
    assert_same(pickle.loads(pickle.dumps(shard))[9], shard[9])


def fingerprint(corpus, recipe=None, **options):
    return jd.Batches(corpus, recipe or xtts(), **{"batch_size": 4, **options}).fingerprint


def test_the_fingerprint_covers_all_that_decides_the_stream(corpus, tmp_path):
    other_audio, other_text = speech(), speech()
    other_audio[3] = dataclasses.replace(other_audio[3], audio=noise(99, len(other_audio[3].audio)))
    other_text[3] = dataclasses.replace(other_text[3], text=other_text[3].text.replace("o", "a"))
    backwards = jd.text.CharacterTokenizer("zyxwvutsrqponmlkjihgfedcba. ")
    fingerprints = [
        fingerprint(corpus),
        fingerprint(corpus, seed=1),
        fingerprint(corpus, batch_size=2),
        fingerprint(corpus, max_shapes=2),
        fingerprint(corpus, weights=None),
        fingerprint(corpus, weights="speaker"),
        fingerprint(corpus, epochs=1),
        fingerprint(corpus, xtts(prompt="speaker")),
        fingerprint(corpus, xtts(max_conditioning_length=8001)),
        fingerprint(corpus, xtts(tokenizer=backwards)),
        fingerprint(first(corpus, 59)),
        fingerprint(write(tmp_path / "audio", other_audio)),
        fingerprint(write(tmp_path / "text", other_text)),
    ]
    assert len(set(fingerprints)) == len(fingerprints)


def test_the_fingerprint_ignores_what_does_not(corpus, own_folder, tmp_path):
    with_codes = [dataclasses.replace(u, arrays={"codes": np.ones(3, "i2")}) for u in speech()]
    assert {
        fingerprint(jd.Corpus(own_folder)),
        fingerprint(write(tmp_path / "flac", speech(), codec="flac")),
        fingerprint(write(tmp_path / "codes", with_codes)),
        fingerprint(
            jd.Corpus.concat(corpus.select(m) for m in (np.arange(60) < 9, np.arange(60) >= 9))
        ),
        fingerprint(corpus, on_error="mask", batch_multiple=2),
        jd.Batches(corpus, xtts(), batch_size=4).shard(1, 2).fingerprint,
    } == {fingerprint(corpus)}


def test_the_report_compares_numbers_of_shapes_and_notes_resampling(corpus):
    report = jd.Batches(corpus, xtts(sample_rate=16000), batch_size=4).report([1, 2, 8])
    curve = [padding["samples"] for padding in report.padding_by_shapes.values()]
    assert curve[0] > curve[1] > curve[2] == report.padding["samples"]
    assert "Resampled to 16000 Hz at every read: 60 records" in str(report)
    assert report.ids("too_long") == []
    with pytest.raises(jd.OptionError, match=r"no reason 'too_lung', only .*'too_long'"):
        report.ids("too_lung")


@dataclasses.dataclass(frozen=True)
class Own:
    """A user's recipe, with parts to get wrong."""

    changes: dict = dataclasses.field(default_factory=dict, compare=False)
    extra: object = None

    def spec(self, corpus):
        parts = {
            "axes": {"samples": Axis(corpus.lengths(), 1024)},
            "example": lambda record, row: record,
            "fields": {"audio": Field(("samples",), lengths="audio_lengths")},
        }
        return Spec(**parts | self.changes)


def test_an_own_recipe_gets_float_audio_and_skips_records_without(tmp_path):
    corpus = write(tmp_path / "c", [clip(0), clip(1, audio=None, sample_rate=None)])
    batches = jd.Batches(corpus, Own(), batch_size=1)
    np.testing.assert_array_equal(batches[0]["audio"][0, :22050], corpus[0]["audio"])
    assert batches.report().ids("no_audio") == ["clip-1"]


def stop(record, row):
    raise StopIteration


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"axes": {"samples": Axis(np.ones(3))}}, "one value for each of the 60 records"),
        ({"fields": {"audio": Field(("samples",))}}, 'Give its Field lengths="audio_lengths"'),
        ({"fields": {"audio": Field(("frames",), lengths="n")}}, "names the axis 'frames'"),
        ({"fields": {"record_id": Field()}}, "every batch has 'record_id' already"),
        ({"fields": {"mel": Field()}}, r"Own failed on record \d+ \('clip-\d+'\).* no 'mel'"),
        ({"fields": {"audio": Field((10,))}}, r"'audio' has shape .* does not fit \(10,\)"),
        ({"fields": {"audio": Field(("samples",), "int32", lengths="n")}}, "int32 cannot hold"),
        ({"fields": {"audio": Field((10**6,))}}, r"does not fit \(1000000,\)"),
        ({"example": lambda *_: {"n": 2.7}, "fields": {"n": Field((), "int32")}}, "'n' is 2.7"),
        ({"pcm": True}, "needs audio=True"),
        ({"example": stop}, "Own failed on record .*StopIteration"),
    ],
)
def test_slips_in_an_own_recipe_are_named(corpus, changes, message):
    with pytest.raises(jd.Error, match=message):
        jd.Batches(corpus, Own(changes), batch_size=2)[0]


def test_fields_must_suit_a_device():
    with pytest.raises(jd.OptionError, match="32 bits or fewer, not int64"):
        Field((3,), "int64")


def test_an_option_that_cannot_be_hashed_is_not_ignored(corpus):
    with pytest.raises(jd.OptionError, match=r"recipe\.extra is a object.*compare=False"):
        fingerprint(corpus, Own(extra=object()))


def test_wrong_arguments_are_explained(corpus, speech_folder):
    with pytest.raises(jd.OptionError, match=r"Open it with Corpus\(path\)"):
        jd.Batches(speech_folder, xtts(), batch_size=2)
    with pytest.raises(jd.OptionError, match="recipe must be an instance"):
        jd.Batches(corpus, jd.recipes.XTTS, batch_size=2)
    with pytest.raises(jd.OptionError, match="the corpus is empty"):
        jd.Batches(corpus.select(min_seconds=99), xtts(), batch_size=2)
    with pytest.raises(jd.OptionError, match="how many samples make a second"):
        jd.Batches(corpus, Own(), batch_seconds=20)


@pytest.mark.parametrize(("reads_at_once", "expected"), [(None, 1), (1, 1), (4, 4)])
def test_as_many_reads_overlap_as_were_asked_for_and_change_nothing(
    corpus, speech_folder, reads_at_once, expected
):
    waiting, most, lock = [0], [0], threading.Lock()
    together = threading.Barrier(expected, timeout=60)

    def slow(record):
        with lock:
            waiting[0] += 1
            most[0] = max(most[0], waiting[0])
        together.wait()
        time.sleep(0.005)  # One read too many would begin now.
        with lock:
            waiting[0] -= 1
        return record

    opened = jd.Corpus(speech_folder, reads_at_once=reads_at_once)
    delayed = jd.Batches(opened, Own({"prepare": slow}), batch_size=8)
    quick = jd.Batches(corpus, Own({}), batch_size=8)
    for step in range(8):
        assert_same(delayed[step], quick[step])
    assert most[0] == expected


def test_an_own_recipes_tokenizer_corpus_and_functions_are_in_the_fingerprint(corpus):
    extras = [
        jd.text.CharacterTokenizer(),
        jd.text.CharacterTokenizer(lowercase=False),
        corpus,
        first(corpus, 9),
        functools.partial(noise, 1),
        functools.partial(noise, 2),
    ]
    assert len({fingerprint(corpus, Own(extra=extra)) for extra in extras}) == len(extras)
    with pytest.raises(jd.OptionError, match=r"recipe\.extra is a function"):
        fingerprint(corpus, Own(extra=lambda audio: audio * 2))


def test_rules_of_one_reason_add_up_and_only_eligible_records_are_counted(corpus):
    positions = np.arange(60)
    rules = {
        "exclude": [Rule("bad", positions < 10), Rule("bad", positions >= 57)],
        "count": [Rule("odd", positions < 12)],
    }
    report = jd.Batches(corpus, Own(rules), batch_size=2).report()
    assert (report.excluded, len(report.ids("bad")), report.counted) == (
        {"bad": 13},
        13,
        {"odd": 2},
    )


@dataclasses.dataclass(frozen=True)
class Depending:
    on: object = dataclasses.field(compare=False)

    def spec(self, corpus):
        return dataclasses.replace(xtts().spec(corpus), depends_on={"more": self.on})


def test_what_a_recipe_depends_on_is_in_the_fingerprint(corpus):
    few, ones = corpus.select(max_seconds=2), np.ones(3)
    values = ["a", "b", ones, 2 * ones, {"a": 1}, {"a": 2}, (ones, 1), (ones, 2), corpus, few]
    found = {jd.Batches(corpus, Depending(on), batch_size=4).fingerprint for on in values * 2}
    assert len(found) == len(values)
