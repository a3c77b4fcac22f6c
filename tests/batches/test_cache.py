"""What a large corpus keeps in the cache never changes a batch. Here every corpus is large."""

import dataclasses
import errno
import itertools
import os
import pickle
import shutil
import time
from unittest import mock

import numpy as np
import pytest

import jaxtts_data as jd

from ..support import CHARACTERS, Lengths, assert_same, clip, first, write, xtts

TTS = jd.recipes.TextToSpeech(tokenizer=CHARACTERS)
KINDS = "cells column digest has ids labels lengths plan rates tokens"
FRAMES = 10 + np.arange(60) * 7 % 50


@dataclasses.dataclass(frozen=True)
class ByMass:
    power: int

    def spec(self, corpus):
        return dataclasses.replace(Lengths(FRAMES).spec(corpus), weights=FRAMES**self.power)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def as_large():
    return mock.patch("jaxtts_data.storage.cache.LEAST_RECORDS", 0)


def outcome(corpus, recipe=TTS, **options):
    """All that a stream shows: its fingerprint, its report and its first batches."""
    batches = jd.Batches(corpus, recipe, **{"batch_size": 4, **options})
    arrays = {f"{key} {step}": leaf for step in range(3) for key, leaf in batches[step].items()}
    return arrays | {"fingerprint": batches.fingerprint, "report": str(batches.report())}


def evaluation(folder):
    """It uses every kind of file in the cache."""
    recipe = dataclasses.replace(TTS, train=False)
    view = jd.Corpus(folder).select(min_seconds=0.7)
    return outcome(view, recipe, batch_size=20, max_shapes=1, weights="speaker")


def files(cache):
    return [path for path in sorted(cache.rglob("*")) if path.is_file() and not path.suffix]


def test_streams_that_differ_in_any_one_thing_each_get_their_own_plan(speech_folder):
    def shares(english):
        return jd.Weights("language", shares={"en": english, "de": 1})

    def outcomes():
        corpus = jd.Corpus(speech_folder)
        one, other = corpus.split(0.5)
        for view in (corpus, one, other, jd.Corpus.concat([one, other])):
            yield outcome(view)
        yield outcome(corpus, xtts(prompt="speaker"))
        yield outcome(corpus, dataclasses.replace(TTS, sample_rate=16000))
        yield outcome(corpus, dataclasses.replace(TTS, max_seconds=2))
        yield outcome(
            corpus,
            dataclasses.replace(TTS, tokenizer=jd.text.CharacterTokenizer("abcsomewrdn. ")),
        )
        for recipe in (Lengths(FRAMES[::-1]), Lengths(FRAMES, multiple=8), Lengths(FRAMES, FRAMES)):
            yield outcome(corpus, recipe)
        yield from (outcome(corpus, ByMass(power)) for power in (0, 1, 2))
        for options in (
            {},
            {"seed": 1},
            {"epochs": 1},
            {"batch_size": np.int64(6)},
            {"batch_seconds": 1.5},
            {"max_shapes": 2},
            {"buckets": [5, 30, 60]},
            {"buckets": [{"frames": 40}]},
            {"weights": "speaker"},
            {"weights": "language"},
            {"weights": jd.Weights("language", temperature=2)},
            {"weights": shares(2)},
            {"weights": shares(3)},
            {"weights": jd.Weights("language", unit="seconds")},
            {"weights": "text"},
            {"batch_frames": 150},
            {"pack": 50},
            {"pack": 200},
            {"pack": 200, "max_segments": 3},
            {"pack": 200, "weights": "language"},
        ):
            yield outcome(corpus, Lengths(FRAMES), **options)

    expected = list(outcomes())
    with as_large():
        for _first_start_and_restart in range(2):
            for found, wanted in zip(outcomes(), expected, strict=True):
                assert_same(found, wanted)


def test_a_restart_and_a_worker_neither_read_columns_nor_plan(speech_folder):
    with as_large():
        batches = jd.Batches(jd.Corpus(speech_folder), TTS, batch_size=4, weights="speaker")
        sent = pickle.dumps(batches)
        with (
            mock.patch("pyarrow.parquet.ParquetFile.read", side_effect=AssertionError),
            mock.patch("jaxtts_data.batches.bucket_choice.assign", side_effect=AssertionError),
        ):
            assert_same(pickle.loads(sent)[5], batches[5])


def test_changes_of_stage_that_differ_in_any_one_thing_each_get_their_own_lead(corpus):
    def plain(count=60, **options):
        return jd.Batches(first(corpus, count), Lengths(FRAMES[:count]), batch_size=4, **options)

    def all_records():
        others = [{}, {"seed": 1}, {"epochs": 2}, {"pack": 150}, {"weights": "language"}]
        streams = [plain(50), *(plain(**options) for options in others)]
        for one, other, at in itertools.product(streams, streams, (2, 3)):
            batches = one.then(other, at=at).then(streams[1], at=5)
            yield [batches.record_ids(step).tolist() for step in (3, 4, 5, 9)]

    expected = list(all_records())
    with as_large():
        assert list(all_records()) == expected
        with mock.patch("jaxtts_data.batches.stage.match", side_effect=AssertionError):
            assert list(all_records()) == expected


def test_a_corpus_that_is_replaced_gets_nothing_of_the_old_ones(tmp_path):
    with as_large():
        for seconds, speaker in ((1, "ann"), (2, "bob")):
            clips = [clip(n, seconds, speaker=speaker) for n in range(4)]
            corpus = write(tmp_path / "corpus", clips, overwrite=True)
            assert corpus.lengths().tolist() == [22050 * seconds] * 4
            assert corpus.column("speaker").to_pylist() == [speaker] * 4
            assert corpus.speakers == (speaker,)


@pytest.mark.parametrize("harm", ["flip", "cut", "swap"])
def test_damage_to_every_file_of_the_cache_gives_the_right_batches(speech_folder, cache, harm):
    expected, rng = evaluation(speech_folder), np.random.default_rng(0)
    with as_large():
        evaluation(speech_folder)
        sound = {path: path.read_bytes() for path in files(cache)}
        kinds = {path.parent.name for path in sound}
        assert kinds == {*KINDS.split(), "column digest"}
        for share in np.linspace(0, 0.999, 5):
            for path, content in sound.items():
                data, place = bytearray(content), int(share * len(content))
                data[place] ^= 1 << rng.integers(8)
                another = sound[rng.choice([other for other in sound if other != path])]
                path.unlink()
                path.write_bytes({"flip": data, "cut": content[:place], "swap": another}[harm])
            assert_same(evaluation(speech_folder), expected)


def test_the_cache_can_be_deleted_under_a_running_stream(speech_folder, cache):
    expected = jd.Batches(jd.Corpus(speech_folder), TTS, batch_size=4)
    fingerprint = expected.fingerprint
    with as_large():
        batches = jd.Batches(jd.Corpus(speech_folder), TTS, batch_size=4)
        shutil.rmtree(cache)
        assert_same(batches[7], expected[7])
        assert batches.fingerprint == fingerprint


def test_a_cache_that_cannot_be_written_only_costs_time(speech_folder, cache, caplog):
    expected = evaluation(speech_folder)
    (cache / "mapped").write_text("a file in the way")
    with as_large():
        assert_same(evaluation(speech_folder), expected)
    assert caplog.text.count("cannot be written") == 1


def test_a_full_disk_only_costs_time_and_leaves_no_file(speech_folder, cache, caplog):
    def both():
        trimming = jd.recipes.WaveGrad(use_cache=False)
        return evaluation(speech_folder), outcome(jd.Corpus(speech_folder), trimming)

    full = OSError(errno.ENOSPC, "No space left on device")
    writing = mock.patch("pyarrow.ipc.new_stream", side_effect=full)
    with as_large(), writing, mock.patch("os.fsync", side_effect=full):
        found = both()
    assert not files(cache) + list(cache.rglob("*.tmp"))
    assert caplog.text.count("cannot be written (No space left on device)") == 1
    for one, other in zip(found, both(), strict=True):
        assert_same(one, other)


def test_changing_the_lengths_that_were_returned_changes_nothing_else(corpus):
    def lengths():
        return {"samples": corpus.lengths(), "tokens": jd.text.Tokens(corpus, CHARACTERS).lengths}

    expected = lengths()
    with as_large():
        for array in lengths().values():
            array += 1
        assert_same(lengths(), expected)


def test_a_small_corpus_saves_only_its_tokens(speech_folder, cache):
    evaluation(speech_folder)
    assert [path.parent.name for path in files(cache)] == ["tokens"]


@pytest.mark.parametrize(
    ("days", "free", "stays"), [(13, 10**9, True), (15, 10**9, False), (1, 0, False)]
)
def test_files_that_fall_out_of_use_are_removed(corpus, cache, days, free, stays):
    with as_large(), mock.patch("shutil.disk_usage", return_value=mock.Mock(free=free)):
        first(corpus, 1).lengths()
        (unused,) = files(cache)
        first(corpus, 2).lengths()
        (used,) = set(files(cache)) - {unused}
        for path in (used, unused):
            os.utime(path, (time.time() - days * 86_400,) * 2)
        first(corpus, 2).lengths()
        first(corpus, 3).lengths()
    assert (used.exists(), unused.exists()) == (True, stays)
