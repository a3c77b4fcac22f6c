import numpy as np
import pytest

import jaxtts_data as jd

from ..support import Lengths, drawn, first, xtts

COUNT = 1600  # 1,200 English, 300 German and 100 French records.


def stream(corpus, weights, **options):
    recipe = Lengths(20 + np.arange(len(corpus)) * 7919 % 613)
    return jd.Batches(corpus, recipe, weights=weights, **{"batch_size": 16, **options})


def shares(corpus, batches, column, steps=500):
    names = np.array(corpus.index[column].to_pylist())[drawn(batches, steps)]
    return {str(name): (names == name).mean() for name in np.unique(names)}


ROOTS = np.sqrt([12, 3, 1]) / np.sqrt([12, 3, 1]).sum()


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        (None, [12 / 16, 3 / 16, 1 / 16]),
        ("language", [1 / 3] * 3),
        (jd.Weights("language", temperature=1), [12 / 16, 3 / 16, 1 / 16]),
        (jd.Weights("language", temperature=2), ROOTS),
        (jd.Weights("language", shares={"en": 1, "de": 1, "fr": 2}), [0.25, 0.25, 0.5]),
    ],
)
@pytest.mark.parametrize("sizes", [{}, {"batch_seconds": 40, "batch_size": 64}])
def test_languages_get_their_shares_of_the_rows(labels, weights, expected, sizes):
    corpus = first(labels, COUNT)
    batches = stream(corpus, weights, **sizes)
    expected = pytest.approx(dict(zip(["en", "de", "fr"], expected, strict=True)), abs=0.005)
    assert shares(corpus, batches, "language") == expected
    assert batches.report().shares == (expected if weights else {})


def test_speakers_are_balanced_and_their_records_stay_level(labels):
    positions = np.arange(len(labels))
    corpus = labels.select((positions < 400) | ((positions % 37 == 0) & (positions < 20_000)))
    batches = stream(corpus, "speaker", max_shapes=1)
    assert list(shares(corpus, batches, "speaker").values()) == pytest.approx([1 / 37] * 37, 0.02)
    counts = np.bincount(drawn(batches, 2000))
    for speaker in range(37):
        assert np.ptp(counts[corpus.index["speaker_id"].to_numpy() == speaker]) <= 1


def test_corpora_are_weighted_by_name_or_place(labels):
    small, large = (
        first(labels, 320).select(language="fr"),
        first(labels, 320).select(language="en"),
    )
    named = jd.Corpus.concat({"small": small, "large": large})
    batches = stream(named, jd.Weights("corpus", shares={"small": 3, "large": 1}))
    assert shares(named, batches, "language")["fr"] == pytest.approx(0.75, abs=0.01)
    listed = jd.Corpus.concat([small, large])
    same = stream(listed, jd.Weights("corpus", shares={0: 3, 1: 1}))
    assert same.fingerprint == batches.fingerprint


def test_a_share_of_zero_is_an_exclusion(labels):
    batches = stream(
        first(labels, COUNT), jd.Weights("language", shares={"en": 1, "de": 1, "fr": 0})
    )
    assert batches.report().excluded == {"zero_weight": 100}
    assert not (drawn(batches, 200) % 16 == 15).any()


@pytest.mark.parametrize(("count", "repeats"), [(COUNT, False), (48, True)])
def test_weighted_batches_repeat_records_only_if_the_report_says_so(labels, count, repeats):
    batches = stream(first(labels, count), "language", max_shapes=2)
    steps = drawn(batches, 1500).reshape(-1, 16)
    assert any(len(set(step)) < 16 for step in steps) == repeats
    assert any("repeat" in note for note in batches.report().notes) == repeats


def test_auto_balances_only_an_endless_training_stream(corpus):
    def german(recipe, **options):
        batches = jd.Batches(corpus, recipe, batch_size=4, max_shapes=1, **options)
        return shares(corpus, batches, "language", 150)["de"]

    assert german(xtts()) == pytest.approx(1 / 2, abs=0.01)
    assert german(xtts(), weights=None) == pytest.approx(1 / 6)
    assert german(xtts(), epochs=10) == pytest.approx(1 / 6)
    assert german(xtts(train=False)) == pytest.approx(1 / 6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "gender"}, "no column 'gender'"),
        ({"temperature": 0}, "temperature must be at least"),
        ({"temperature": 2, "shares": {"en": 1}}, "both a temperature and shares"),
        ({"shares": {"en": -1}}, "share of 'en' must be 0 or more"),
        ({"shares": {"en": 1, "xx": 1}}, "names the language 'xx'"),
        ({"shares": {"en": 1}}, "no entry for 'de', 'fr'"),
        ({"shares": {"en": 0, "de": 0, "fr": 0}}, "No record fits Lengths: 32 with a share of 0"),
    ],
)
def test_wrong_weights_are_explained(labels, options, message):
    with pytest.raises(jd.OptionError, match=message):
        stream(first(labels, 32), jd.Weights(**{"by": "language", **options}))


def test_a_share_without_records_is_an_error(labels):
    with pytest.raises(jd.OptionError, match="'de' has a share, but no eligible record"):
        stream(first(labels, 12), jd.Weights("language", shares={"en": 1, "de": 9}))
