"""Shares that count seconds, and groups by any column."""

import numpy as np
import pytest

import jaxtts_data as jd

from ..support import Lengths, clip, drawn, first, write

MOODS = ["calm", "calm", "calm", "angry", None]


@pytest.fixture(scope="module")
def moods(tmp_path_factory):
    """Angry clips are four times as long as the others."""
    clips = [
        clip(
            n,
            (0.1 + n % 7 / 100) * (4 if MOODS[n % 5] == "angry" else 1),
            fields={"mood": MOODS[n % 5], "stars": 1.0 + n % 2, "clean": n % 4 == 0},
        )
        for n in range(300)
    ]
    return write(tmp_path_factory.mktemp("moods") / "corpus", clips)


def measured(corpus, column, weights, **options):
    """The batches, and each group's share of their examples and of their seconds."""
    recipe = jd.recipes.TextToSpeech()
    batches = jd.Batches(corpus, recipe, batch_size=16, weights=weights, **options)
    ids = drawn(batches, 800)
    ids = ids[ids >= 0]
    groups = np.array([str(value or "") for value in corpus.column(column).to_pylist()])[ids]
    seconds = corpus.column("duration").to_numpy()[ids]
    rows = {name: (groups == name).mean() for name in set(groups)}
    return batches, rows, {name: seconds[groups == name].sum() / seconds.sum() for name in rows}


@pytest.mark.parametrize("pack", [None, 40_000])
def test_shares_of_seconds_are_met_and_reported(moods, pack):
    weights = jd.Weights("mood", shares={"calm": 1, "angry": 2, "": 1}, unit="seconds")
    batches, rows, seconds = measured(moods, "mood", weights, pack=pack)
    assert seconds == pytest.approx({"calm": 0.25, "angry": 0.5, "": 0.25}, abs=0.005)
    report = batches.report()
    assert report.hour_shares == pytest.approx(seconds, abs=0.005)
    assert report.shares == pytest.approx(rows, abs=0.005)
    assert "Shares of the hours: " in repr(report)


def test_a_temperature_of_one_keeps_the_natural_shares(moods):
    _, rows, _ = measured(moods, "mood", jd.Weights("mood", 1, unit="seconds"))
    assert rows == pytest.approx({"calm": 0.6, "angry": 0.2, "": 0.2}, abs=0.005)


def test_a_column_alone_draws_its_groups_equally(moods):
    _, rows, _ = measured(moods, "mood", "mood")
    assert rows == pytest.approx(dict.fromkeys(["calm", "angry", ""], 1 / 3), abs=0.005)


@pytest.mark.parametrize(
    ("column", "shares", "favoured"),
    [("clean", {True: 3, False: 1}, "True"), ("stars", {2.0: 3, 1: 1}, "2.0")],
)
def test_numbers_and_booleans_name_their_groups(moods, column, shares, favoured):
    _, rows, _ = measured(moods, column, jd.Weights(column, shares=shares))
    assert rows[favoured] == pytest.approx(0.75, abs=0.005)


def test_a_view_is_weighed_by_its_own_seconds(moods):
    weights = jd.Weights("mood", unit="seconds")
    _, _, seconds = measured(moods.select(min_seconds=0.125), "mood", weights)
    assert seconds == pytest.approx(dict.fromkeys(seconds, 1 / 3), abs=0.005)


def test_without_audio_the_first_axis_gives_the_seconds(labels):
    corpus = first(labels, 160)
    frames = np.where(np.array(corpus.column("language").to_pylist()) == "en", 300, 100)
    weights = jd.Weights("language", unit="seconds")
    report = jd.Batches(corpus, Lengths(frames), batch_size=4, weights=weights).report()
    assert report.shares == pytest.approx({"en": 1 / 7, "de": 3 / 7, "fr": 3 / 7})


def test_seconds_that_nothing_gives_are_refused(labels):
    recipe = jd.recipes.TextToSpeech(tokenizer=jd.text.CharacterTokenizer())
    weights = jd.Weights("language", unit="seconds")
    with pytest.raises(jd.OptionError, match="cannot count 20 records"):
        jd.Batches(first(labels, 20), recipe, batch_size=4, weights=weights)
