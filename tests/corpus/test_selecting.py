"""Selections that could quietly give the wrong records."""

import re

import jax.numpy as jnp
import numpy as np
import pyarrow.compute as pc
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..support import clip, write, xtts


def test_codes_alone_have_no_duration(tmp_path):
    codes = Utterance("codes", speaker="ann", arrays={"code": np.zeros((2, 900), np.int16)})
    corpus = write(tmp_path / "a", [codes], metadata={"frame_rate": 75})
    assert "0.0 s" not in str(jd.converters.inspect(corpus))
    mixed = jd.Corpus.concat([corpus, write(tmp_path / "b", [clip(0)])])
    for view in (corpus, mixed):
        with pytest.raises(jd.OptionError, match=re.escape("lengths('code') <= 5 * 75")):
            view.select(max_seconds=5)
    assert len(mixed.select(mixed.lengths() > 0, max_seconds=5)) == 1
    with pytest.raises(jd.OptionError, match="the corpus has none"):
        write(tmp_path / "c", [Utterance("a", text="x")]).select(min_seconds=1)


def test_a_language_can_be_asked_for_as_it_was_typed(tmp_path):
    corpus = write(tmp_path, [clip(0, language="EN"), clip(1, language="JP")])
    assert corpus.languages == ("en", "ja")
    assert corpus.select(language="JP").column("id").to_pylist() == ["clip-1"]
    weights = jd.Weights("language", shares={"EN": 3, "JP": 1})
    report = jd.Batches(corpus, xtts(), batch_size=1, weights=weights).report()
    assert report.shares == {"en": 0.75, "ja": 0.25}


def ids(corpus):
    return corpus.column("id").to_pylist()


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """A CSV's cells, which are stored as text."""
    folder = tmp_path_factory.mktemp("scored")
    lines = [
        "id,score,floor,mood,room,stars,key",
        "a,9,10,calm,007,3,9007199254740992",
        "b,10,9,sad,7,n/a,9007199254740993",
        "c, 2.5 ,1e-1,calm,8,5,1",
        "d,,1,glad,8,4,2",
    ]
    names, *rows = (line.split(",") for line in lines)
    fields = [
        dict(zip(names[1:], row[1:], strict=True)) | {"take": n} for n, row in enumerate(rows)
    ]
    return write(
        folder, [Utterance(r[0], text="x", fields=f) for r, f in zip(rows, fields, strict=True)]
    )


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (pc.field("score") > 3, "ab"),
        (pc.field("score") >= 9.5, "b"),
        (~(pc.field("score") > 3), "c"),
        (pc.field("score") > pc.field("floor"), "bc"),
        (pc.field("score") > pc.field("take"), "abc"),
        (pc.field("room") / 2 == 3.5, "ab"),
        (pc.field("score").isin([10, 2.5]), "bc"),
        (pc.field("room").isin([7]), "ab"),
        (pc.field("room").isin(["007"]), "a"),
        (pc.field("room") == "007", "a"),
        (pc.field("key") == 2**53 + 1, "b"),
        ((pc.field("mood") == "calm") & (pc.field("score") < 5) & (pc.field("duration") < 1), "c"),
        (pc.field("score") > 99, ""),
    ],
    ids=str,
)
def test_an_expression_compares_numbers_as_numbers_and_text_as_text(scored, expression, expected):
    assert ids(scored.select(expression)) == list(expected)


def test_any_column_can_be_named(scored):
    assert ids(scored.select(mood=["sad", "glad"], take=np.int64(1))) == ["b"]
    assert ids(scored.select(score=[10.0, 2.5])) == ["b", "c"]
    assert ids(scored.select(room="007")) == ["a"]
    assert ids(scored.select(ids="a").select(mood="sad")) == []
    with pytest.raises(jd.OptionError, match=r"no mood 'clam'\. It has 'calm', 'sad', 'glad'"):
        scored.select(mood="clam")
    for condition in ({"mod": "calm"}, {"mod": None}, {"mask": pc.field("mod") > 1}):
        with pytest.raises(jd.OptionError, match="no column 'mod'"):
            scored.select(**condition)
    with pytest.raises(jd.OptionError, match="take is int64"):
        scored.select(pc.field("take") == "one")


def test_a_cell_that_is_no_number_is_named(scored):
    for condition in ({"mask": pc.field("stars") > 3}, {"stars": 5}):
        with pytest.raises(jd.InputError, match="'b' has 'n/a'") as caught:
            scored.select(**condition)
    advice = eval(str(caught.value).partition("first: ")[2], {"corpus": scored, "pc": pc})
    assert ids(advice.select(pc.field("stars") > 3)) == ["c", "d"]
    assert ids(scored.select(pc.field("stars") > 3, mood="calm")) == ["c"]


def test_ids_and_positions_give_each_record_once_in_order(scored):
    assert ids(scored.select(ids=["d", "a", "d"])) == ["a", "d"]
    assert ids(scored.select(ids=scored.column("id")[1:]).select(positions=[2, 0, 2])) == ["b", "d"]
    assert len(scored.select(ids=[])) == len(scored.select(positions=[])) == 0
    with pytest.raises(jd.OptionError, match="no id 'x', 'y'"):
        scored.select(ids=["a", "x", "y"])
    for positions, cause in (([4], "no record at 4"), ([-1], "filler"), ([True], "whole numbers")):
        with pytest.raises(jd.OptionError, match=cause):
            scored.select(positions=positions)


def test_a_split_by_speaker_shares_none(corpus):
    rest, held = corpus.split(1, by="speaker")
    (speaker,) = set(held.column("speaker").to_pylist())
    assert ids(held) == ids(corpus.select(speaker=speaker))
    assert len(rest) + len(held) == len(corpus)
    assert ids(corpus.split(0.25, by="speaker")[1]) == ids(held)
    assert len({corpus.split(1, by="speaker", seed=n)[1][0]["speaker"] for n in range(9)}) > 1
    with pytest.raises(jd.OptionError, match="4 of 4 speakers"):
        corpus.split(4, by="speaker")
    with pytest.raises(jd.OptionError, match="missing in 60 records"):
        corpus.split(1, by="split")
    with pytest.raises(jd.OptionError, match="no record says which"):
        corpus.split(1, by="recording")


def test_pieces_and_segments_of_a_recording_stay_together(tmp_path):
    whole = [clip(n, 0.3, id=name, text="") for n, name in enumerate("abc")]
    segments = [clip(0, 0.1, id=f"{n}-take", fields={"recording": n}) for n in "abc"]
    corpus = write(tmp_path, whole + segments, piece_seconds=0.1)
    held = ids(corpus.split(1, by="recording")[1])
    assert len(held) == 4
    assert len({id[0] for id in held}) == 1


@pytest.mark.parametrize("library", ["numpy", "jax", "torch"])
def test_a_batch_leads_to_its_records_and_filler_to_none(corpus, library):
    view = corpus.select(positions=[5, 9, 20])
    batch = jd.Batches(view, xtts(), batch_size=4, max_shapes=1, epochs=1)[0]
    as_array = {"numpy": np.array, "jax": jnp.array}.get(library)
    record_id = (as_array or pytest.importorskip("torch").tensor)(batch["record_id"])
    *records, filler = view.records(record_id)
    assert filler is None
    assert {record["id"] for record in records} == {"clip-5", "clip-9", "clip-20"}
    assert np.array_equal(records[1]["audio"], view[record_id[1]]["audio"])
    with pytest.raises(IndexError, match="filler"):
        view[record_id[3]]
    assert view[-1]["id"] == "clip-20"


def test_a_view_knows_its_own_rates_and_its_whole(tmp_path):
    corpus = write(tmp_path, [clip(0, 0.1, sample_rate=16000), clip(1, 0.1, sample_rate=24000)])
    view = corpus.select(ids="clip-1")
    assert (view.sample_rates, view.whole.sample_rates) == ({24000}, {16000, 24000})
    assert [record["id"] for record in view.whole] == ["clip-0", "clip-1"]


def test_an_expression_may_use_many_text_columns(tmp_path):
    rows = [{f"n{k}": str(9 + n) for k in range(30)} | {"a": "10", "b": "9"} for n in range(2)]
    corpus = write(tmp_path, [Utterance(f"u{n}", text="x", fields=f) for n, f in enumerate(rows)])
    expression = pc.field("n0").is_valid() & (pc.field("a") > pc.field("b"))
    for k in range(30):
        expression &= pc.field(f"n{k}") > 9 if k % 2 == 0 else pc.field(f"n{k}") == "10"
    assert ids(corpus.select(expression)) == ["u1"]
    with pytest.raises(jd.OptionError, match="Cannot select by"):
        corpus.select(expression & (pc.field("n1") > 9))
