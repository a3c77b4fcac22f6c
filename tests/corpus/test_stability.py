"""Ids of speakers and languages, and the sides of a split, stay as a corpus changes."""

import pickle

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance, convert, prune, restore

from ..released.test_released import FOLDERS
from ..support import write


def spoken_by(names, start=0):
    return [
        Utterance(f"u{n}", text="Hi.", speaker=str(name), language="de" if name == "c" else "en")
        for n, name in enumerate(names, start)
    ]


def ids(corpus, label="speaker"):
    names, numbers = corpus.column(label).to_pylist(), corpus.column(f"{label}_id").to_pylist()
    assert [getattr(corpus, f"{label}s")[number] for number in numbers] == names
    return dict(zip(names, numbers, strict=True))


def relabel(path, **speakers):
    return jd.edit(path, [{"id": id, "speaker": name} for id, name in speakers.items()]).corpus


@pytest.fixture
def path(tmp_path):
    write(tmp_path / "c", spoken_by("abcabc"))
    return tmp_path / "c"


@pytest.fixture(params=[False, True], ids=["small", "cached"])
def any_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr("jaxtts_data.storage.cache.LEAST_RECORDS", 1)


def test_edits_and_appends_renumber_nothing(path, any_size):
    assert ids(relabel(path, u0="c")) == {"a": 0, "b": 1, "c": 2}
    assert ids(relabel(path, u0="d", u1="c", u4="c")) == {"a": 0, "c": 2, "d": 3}
    assert ids(write(path, spoken_by("eb", 6), append=True)) == dict(
        zip("abcde", range(5), strict=True)
    )
    assert relabel(path, u6="a").speakers == tuple("abcde")
    assert ids(jd.edit(path, language="de", overwrite=True).corpus, "language") == {"de": 1}
    prune(path, keep=1)
    assert ids(relabel(path, u0="f"))["f"] == 5


def test_after_a_restore_no_id_goes_to_another_speaker(path, any_size):
    write(path, spoken_by("d", 6), append=True)
    assert restore(path, 1).corpus.speakers == tuple("abc")
    assert jd.edit(path, split="train").corpus.speakers == tuple("abc")
    assert ids(write(path, spoken_by("e", 6), append=True))["e"] == 4
    assert ids(jd.Corpus(path, version=2))["d"] == ids(relabel(path, u0="d"))["d"] == 3


def test_a_converted_view_keeps_the_ids(path, tmp_path, any_size):
    corpus, copy = jd.Corpus(path), tmp_path / "copy"
    assert ids(write(tmp_path / "plain", spoken_by("c", 5))) == {"c": 0}
    convert(corpus.select(ids="u5"), copy, workers=0)
    assert (ids(jd.Corpus(copy)), ids(jd.Corpus(copy), "language")) == ({"c": 2}, {"de": 1})
    assert jd.Corpus(copy).speakers == corpus.speakers
    grown = write(path, spoken_by("de", 6), append=True)
    convert(grown.select(speaker="e"), copy, append=True, workers=0)
    assert ids(jd.Corpus(copy)) == {"c": 2, "e": 4}
    convert(grown.select(speaker="e"), tmp_path / "plain", append=True, workers=0)
    assert jd.Corpus(tmp_path / "plain").speakers == ("c", "e")


def test_a_concat_keeps_the_ids_of_its_first_corpus_or_of_an_earlier_one(path, tmp_path, any_size):
    other = write(tmp_path / "other", spoken_by("xb", 10))
    first = jd.Corpus.concat([relabel(path, u0="c"), other])
    assert ids(first) == {"a": 0, "b": 1, "c": 2, "x": 3}
    grown = write(path, spoken_by("d", 6), append=True)
    assert ids(jd.Corpus.concat([grown, other])).items() > ids(grown).items()
    later = jd.Corpus.concat([grown, other], ids_of=first)
    convert(later, tmp_path / "joined", workers=0)
    copies = pickle.loads(pickle.dumps(later)), jd.Corpus(tmp_path / "joined")
    for corpus in (later, later.split(1)[0].whole, jd.Corpus.concat([later]), *copies):
        assert ids(corpus) == ids(first) | {"d": 4}


def held(corpus, n, by=None, seed=0):
    return set(corpus.split(n, by=by, seed=seed)[1].column(by or "id").to_pylist())


@pytest.fixture
def forty(tmp_path):
    """Forty speakers, 0 to 39, with two records each."""
    write(tmp_path / "c", spoken_by([*range(40)] * 2))
    return tmp_path / "c"


@pytest.mark.parametrize(
    ("n", "by", "more"), [(8, None, 0), (0.25, None, 10), (8, "speaker", 0), (0.25, "speaker", 5)]
)
def test_each_append_is_split_apart(forty, tmp_path, n, by, more):
    before = [held(jd.Corpus(forty), n, by, seed) for seed in range(5)]
    new = {*map(str, range(40, 60)), *(f"u{number}" for number in range(80, 120))}
    grown = write(forty, spoken_by(range(20, 60), 80), append=True)
    convert(grown, tmp_path / "copy", workers=0)
    edited = jd.edit(forty, [{"id": "u1", "text": "Other.", "mos": 3}]).corpus
    prune(forty, keep=1)
    for seed, old in enumerate(before):
        now = held(grown, n, by, seed)
        assert (now - new, len(now & new)) == (old, more)
        reordered = jd.Corpus.concat(grown.split(0.5, seed=9)[::-1])
        for same in (edited, reordered, jd.Corpus(tmp_path / "copy")):
            assert held(same, n, by, seed) == now


def test_joined_corpora_can_each_grow(forty, tmp_path):
    write(other := tmp_path / "other", spoken_by(range(40), 100))
    sides = {}
    for start, path in ((200, forty), (300, other), (400, other), (500, forty)):
        write(path, spoken_by(range(20), start), append=True)
        both = jd.Corpus.concat([jd.Corpus(forty), jd.Corpus(other)])
        out = held(both, 0.25)
        assert len(out) == len(both) // 4
        for id in both.column("id").to_pylist():
            assert sides.setdefault(id, id in out) == (id in out)


def test_appends_that_are_too_small_to_split_alone(tmp_path):
    for number in range(12):
        corpus = write(tmp_path / "c", spoken_by([number] * 2, 2 * number), append=True)
    assert held(corpus, 2, "speaker") == held(jd.Corpus(tmp_path / "c", version=3), 2, "speaker")
    shares = [len(held(corpus, 0.2, seed=seed)) / len(corpus) for seed in range(60)]
    assert np.mean(shares) == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("n", [10, 0.25])
def test_no_group_changes_sides_when_records_change_groups(forty, n):
    sides = {}

    def check(corpus):
        for seed in range(8):
            out = held(corpus, n, "speaker", seed)
            for name in corpus.column("speaker").to_pylist():
                assert sides.setdefault((seed, name), name in out) == (name in out)

    check(jd.Corpus(forty))
    check(relabel(forty, **{f"u{number}": f"new{number}" for number in range(8)}))
    check(relabel(forty, **{f"u{number}": "39" for number in range(40, 48)}))  # 0 to 7 are gone.
    check(write(forty, spoken_by(["new1", "new2", 0, 1, *range(40, 48)], 80), append=True))
    check(relabel(forty, u9="41", u10="42", u0="39", u1="39", u3="39"))


@pytest.mark.parametrize("n", [10, 0.25])
def test_a_group_that_is_renamed_keeps_its_side(forty, n):
    def records(corpus):
        return [corpus.split(n, by="speaker", seed=s)[1].column("id").to_pylist() for s in range(4)]

    before = records(jd.Corpus(forty))
    for name, count in (("some", 15), ("all", 40), ("again", 25), ("", 40)):
        names = {f"u{at}": f"{name}{at % 40}" for at in range(80) if at % 40 < count}
        assert records(relabel(forty, **names)) == before


def test_once_every_record_is_regrouped_the_new_groups_are_split(forty):
    corpus = relabel(forty, **{f"u{number}": f"new{number % 20}" for number in range(80)})
    assert len(held(corpus, 5, "speaker")) == 5


def test_a_side_that_was_edited_away_is_chosen_again(forty):
    (gone,) = map(int, held(jd.Corpus(forty), 1, "speaker"))
    other = str((gone + 1) % 40)
    assert (
        len(held(relabel(forty, **{f"u{gone}": other, f"u{gone + 40}": other}), 1, "speaker")) == 1
    )


@pytest.mark.parametrize("folder", FOLDERS[:2], ids=lambda folder: folder.name)
def test_an_earlier_format_splits_as_its_release_did(folder):
    corpus = jd.Corpus(folder / "corpus")  # It was appended to twice.
    assert held(corpus, 3) == {"clip-0", "clip-2", "clip-3"}
    assert held(corpus, 0.3, seed=1) == {"clip-1", "clip-3"}
    assert held(corpus, 1, "speaker") == {"voice-0"}


def test_an_export_keeps_the_ids_and_the_sides(tmp_path):
    write(tmp_path / "c", spoken_by(list("abcdefgh") * 3))
    write(tmp_path / "c", spoken_by(list("ijklmnop") * 3, 24), append=True)
    corpus = relabel(tmp_path / "c", u0="q", u1="r", u2="s")
    jd.converters.export(corpus, tmp_path / "exported")
    convert(tmp_path / "exported", tmp_path / "back", workers=0)
    back = jd.Corpus(tmp_path / "back")
    assert (back.speakers, back.languages) == (corpus.speakers, corpus.languages)
    for n, by in [(8, None), (0.25, None), (4, "speaker")]:
        assert back.split(n, by=by)[1].index.equals(corpus.split(n, by=by)[1].index)


@pytest.mark.parametrize(("column", "by"), [("speaker", "speaker_id"), ("session", "session")])
def test_groups_that_are_numbers_keep_their_sides(tmp_path, column, by):
    def held_after(values):
        kind = str if column == "speaker" else float
        corpus = jd.edit(path, [{"id": f"u{n}", column: kind(v)} for n, v in values.items()]).corpus
        return set(corpus.split(4, by=by)[1].column("id").to_pylist())

    write(path := tmp_path / "c", spoken_by(list(range(8)) * 5))
    before = held_after({n: n % 8 for n in range(40)})
    moved = {n: 100 + n for n in range(20)}
    assert held_after(moved) == before - {f"u{n}" for n in moved}
