"""`compute`, `edit`, `attach`, `verify` and `upgrade` take a `Corpus` as well as a path."""

import shutil

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import attach, upgrade, verify
from jaxtts_data.corpus.corpus import view_of

from ..computing.conftest import clips
from ..computing.extractors import Doubled, Given, Letters
from ..converters.corpora import column, contents
from ..support import damage, write
from .test_upgrade import V1

CALLS = {
    "compute": lambda corpus: compute(corpus, Letters()),
    "edit": lambda corpus: jd.edit(corpus, {"id": ["c1"], "text": ["new"]}, speaker="ann"),
    "attach": lambda corpus: attach(corpus, "codes", {"c1": [1, 2]}),
    "verify": verify,
    "upgrade": upgrade,
}


@pytest.fixture
def whole(dst):
    return write(dst, clips(["one", "two", "three", "four"]))


@pytest.fixture
def some(whole):
    return whole.select(ids=["c1", "c3"])


def compute(corpus, extractor, **options):
    done = jd.compute(corpus, extractor, workers=0, **options)
    assert verify(done.path).ok
    return done


def letters(folder):
    return [bytes(list(record.get("letters", ()))).decode() for record in jd.Corpus(folder)]


@pytest.mark.parametrize("name", CALLS)
def test_a_whole_corpus_is_its_folder(name, whole, dst, tmp_path):
    copy = shutil.copytree(dst, tmp_path / "copy")
    assert str(CALLS[name](whole)) == str(CALLS[name](copy)).replace(str(copy), str(dst))
    assert contents(dst) == contents(copy)


@pytest.mark.parametrize("name", CALLS)
def test_what_is_not_one_folders_records_is_refused(name, whole, dst, tmp_path):
    other = write(tmp_path / "other", clips(["five"], 4))
    with pytest.raises(jd.OptionError, match=f"{name} works on one folder at a time"):
        CALLS[name](jd.Corpus.concat([whole, other]))
    with pytest.raises(jd.OptionError, match="not a list"):
        CALLS[name]([whole])


def test_an_open_corpus_stays_as_it_was_and_the_result_has_the_new_one(dst, whole):
    opened = jd.Corpus(dst, reads_at_once=3).select(ids=["c1", "c3"])
    before = repr(opened)
    compute(opened, Letters())
    now = compute(opened, Doubled()).corpus
    assert (repr(opened), "letters" in opened[0]) == (before, False)
    assert (column(now, "id"), now[0]["doubled"].tolist()) == (["c1", "c3"], [232, 238, 222])
    assert view_of(now).reads_at_once == 3
    assert column(jd.edit(dst, speaker="ann").corpus, "speaker") == ["ann"] * 4


def test_its_records_are_found_by_id_after_the_folder_changed(whole, some, dst):
    write(dst, clips(["five"], 4), append=True)
    assert jd.edit(whole, speaker="ann").records == 4
    write(dst, clips(["b", "c", "d"], 1)[::-1], overwrite=True)
    jd.edit(some, speaker="bob")
    assert column(jd.Corpus(dst), "speaker") == ["bob", "", "bob"]
    with pytest.raises(jd.CorpusError, match="no longer has 1 record"):
        jd.edit(whole, speaker="ann")


def test_compute_works_on_a_selection_alone(whole, some, dst, tmp_path):
    at_once = compute(shutil.copytree(dst, tmp_path / "copy"), Letters()).corpus
    assert compute(whole.select(np.zeros(4, bool)), Letters()).computed == 0
    assert (compute(some, Letters()).complete, letters(dst)) == (2, ["", "two", "", "four"])
    rest = compute(dst, Letters())
    assert (rest.computed, repr(rest.corpus)) == (2, repr(at_once))
    for _ in range(2):
        assert compute(some, Letters(), overwrite=True).computed == 2
        assert repr(jd.Corpus(dst)) == repr(at_once)
    assert jd.Corpus(dst).computed["words"].made.all()


def test_a_selection_never_mixes_two_ways_of_computing(whole, some, dst):
    compute(some, Letters())
    compute(some, Letters(upper=True), overwrite=True)
    assert letters(dst) == ["", "TWO", "", "FOUR"]
    before = contents(dst)
    with pytest.raises(jd.CorpusError, match=r"upper=True \(now False\) for 1 record.*outside"):
        compute(whole.select(ids=["c0", "c1"]), Letters(), overwrite=True)
    parts = {"reads": [], "fields": ["n"], "extract": list, "metadata": {"offset": 5}}
    with pytest.raises(jd.CorpusError, match=r"another 'offset'.*the folder and --overwrite"):
        compute(some, Given(parts), overwrite=True)
    with pytest.raises(jd.OptionError, match="cannot work on a selection"):
        compute(some, Given({"reads": [], "shared": lambda _: {"tag": np.ones(2)}}))
    assert contents(dst) == before


def test_overwriting_a_selection_leaves_the_others_own_values(some, dst):
    attach(dst, "letters", {"c0": np.array([55], np.int32), "c1": np.array([56], np.int32)})
    jd.edit(dst, {"id": ["c0", "c1"], "words": ["mine", "mine"]})
    compute(some, Letters(), overwrite=True)
    assert letters(dst) == ["7", "two", "", "four"]
    assert [record.get("words") for record in jd.Corpus(dst)][:2] == ["mine", [["two", 0.5]]]


def test_edit_changes_a_selection_alone(some, dst):
    assert jd.edit(some, language="de", overwrite=True).records == 2
    assert column(jd.Corpus(dst), "language") == ["en", "de", "en", "de"]
    with pytest.raises(jd.InputError, match=r"This selection .* 1 row of 2: 'c0'.*like 'c1'"):
        jd.edit(some, {"id": ["c1", "c0"], "text": ["a", "b"]})
    assert column(jd.Corpus(dst), "text") == ["one", "two", "three", "four"]


def test_attach_changes_a_selection_alone(whole, some, dst):
    done = attach(some, "codes", {"c0": [1], "c1": [1]})
    assert (done.attached, done.without, done.rejected) == (1, 1, {"not_selected": 1})
    attach(whole, "codes", {"c0": [1, 1]}, append=True)
    done = attach(some, "codes", {"c3": [1, 1, 1]}, overwrite=True)
    assert done.corpus.lengths("codes").tolist() == [0, 3]
    assert (jd.Corpus(dst).lengths("codes").tolist(), verify(dst).ok) == ([2, 0, 0, 3], True)


def test_verify_reads_a_selection_alone(whole, some, dst):
    damage(dst, "c2")
    assert (verify(some).ok, verify(some).records) == (True, 2)
    assert verify(whole.select(ids=["c2", "c3"])).damaged_ids == ("c2",)


def test_upgrade_refuses_a_selection(tmp_path):
    old = jd.Corpus(shutil.copytree(V1 / "corpus", tmp_path / "old"))
    with pytest.raises(jd.OptionError, match="only some of its records"):
        upgrade(old.select(positions=[0]))
    done = upgrade(old)
    assert (done.shards, repr(done.corpus)) == (4, repr(old))
