"""Joined corpora: arrays that mean different things, and clips that come twice."""

from dataclasses import dataclass

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.extractors import Extraction

from ..support import clip, write, xtts
from .conftest import clips
from .extractors import Given


@dataclass(frozen=True)
class Codes:
    scale: int = 1

    def extraction(self, corpus):
        def extract(model, records):
            return [{"code": np.ones(4, np.int16)} for _ in records]

        return Extraction(reads=["audio"], arrays=["code"], extract=extract, **self.more)


def coded(path, scale=1, **more):
    write(path, clips(["one", "two"]))
    kind = type("Codes", (Codes,), {"more": more})
    return jd.compute(path, kind(scale), workers=0).corpus


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"frame_rate": 50}, "frame rate None (another has 50.0)"),
        ({"model": "b"}, "model '' (another has 'b')"),
        ({"scale": 2}, "scale=1 (another has 2)"),
        ({"revision": 2}, "revision 1"),
        ({"metadata": {"ids": {"b": 0}}}, "'ids' differs"),
        ({"metadata": {"ids": {"a": 1}}}, "'ids' differs"),
    ],
)
def test_an_array_that_was_made_in_two_ways_is_not_given(tmp_path, caplog, other, cause):
    one, two = coded(tmp_path / "a", metadata={"ids": {"a": 0}}), coded(tmp_path / "b", **other)
    both = jd.Corpus.concat([one, two])
    assert not any("code" in record for record in both)
    assert caplog.text.count(cause) == 1
    assert "code" in both.select(positions=[0, 1])[0]
    with pytest.raises(jd.InputError, match="cannot share 'code'"):
        jd.Batches(both, jd.recipes.TextToSpeech(arrays={"code": -1}), batch_size=2)
    with pytest.raises(jd.CorpusError, match="cannot share 'code'"):
        jd.converters.export(both, tmp_path / "exported")
    assert jd.Batches(both, jd.recipes.TextToSpeech(), batch_size=2).report().eligible == 4


def test_two_versions_of_one_folder_do_not_mix_either(tmp_path):
    one = coded(tmp_path / "a")
    other = type("Codes", (Codes,), {"more": {}})(scale=2)
    two = jd.compute(one, other, workers=0, overwrite=True).corpus
    assert not any("code" in record for record in jd.Corpus.concat([one, two]))


def test_vocabularies_that_agree_are_joined(tmp_path):
    ids = [{"a": 0, "b": 1}, {"a": 0, "c": 2}]
    both = jd.Corpus.concat([coded(tmp_path / f"{n}", metadata={"ids": ids[n]}) for n in (0, 1)])
    assert both.metadata == {"ids": {"a": 0, "b": 1, "c": 2}}
    assert all("code" in record for record in both)


def test_a_clip_that_comes_twice_is_never_its_own_prompt(tmp_path):
    speakers = ["ann", "ann", "bob", "cy", "cy", "cy"]
    corpus = write(tmp_path, [clip(n, 1, speaker=name) for n, name in enumerate(speakers)])
    both = jd.Corpus.concat([corpus, corpus.select(positions=[0, 2, 3, 4]), corpus])
    ids, everyone = np.array(both.column("id")), np.ones(len(both), bool)

    class Rows:
        positions = np.tile(np.arange(len(both)), 30)

        class random:
            @staticmethod
            def integers(counts, where):
                return np.random.default_rng(0).integers(np.where(where, counts, 1))

    names = np.array(both.column("speaker"))
    by_length = jd.recipes.SameSpeakerByLength(both, everyone, both.lengths(), 4)
    for partner in (jd.recipes.SameSpeaker(both, everyone), by_length):
        others, own = partner.draw(Rows), Rows.positions
        np.testing.assert_array_equal(others < 0, names[own] == "bob")
        assert (ids[others] != ids[own])[others >= 0].all()
        assert (names[others] == names[own])[others >= 0].all()
    report = jd.Batches(both, xtts(prompt="speaker"), batch_size=2).report()
    assert len(report.ids("own_prompt")) == 3


def test_a_score_by_two_models_is_not_batched(tmp_path):
    def scored(model):
        parts = {"reads": [], "fields": ["mos"], "extract": lambda _, rs: [{"mos": 1}] * len(rs)}
        write(tmp_path / model, clips(["one"]))
        return jd.compute(tmp_path / model, Given(parts | {"model": model}), workers=0).corpus

    recipe = jd.recipes.Extended(jd.recipes.TextToSpeech(), fields=["mos"])
    with pytest.raises(jd.OptionError, match="cannot share 'mos'"):
        jd.Batches(jd.Corpus.concat([scored("a"), scored("b")]), recipe, batch_size=2)
