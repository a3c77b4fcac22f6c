import itertools
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..support import Lengths, drawn, first, write


def plan(labels, frames, tokens=None, multiple=1, **options):
    tokens = None if tokens is None else np.array(tokens)
    recipe = Lengths(np.array(frames), tokens, multiple)
    return jd.Batches(first(labels, len(frames)), recipe, **options)


@given(frames=st.lists(st.integers(1, 12), min_size=1, max_size=30), shapes=st.integers(1, 4))
def test_edges_are_as_good_as_an_exhaustive_search(labels, frames, shapes):
    def cost(edges):
        return sum(min(edge for edge in edges if edge >= n) for n in frames)

    *lower, top = sorted(set(frames))
    choices = (c for size in range(shapes) for c in itertools.combinations(lower, size))
    edges = [b["frames"] for b in plan(labels, frames, batch_size=1, max_shapes=shapes).buckets]
    assert cost(edges) == min(cost([*choice, top]) for choice in choices)


PAIRS = st.lists(st.tuples(st.integers(1, 900), st.integers(1, 300)), min_size=1, max_size=200)


@given(pairs=PAIRS, rows=st.integers(1, 12), shapes=st.integers(1, 8))
def test_every_record_fits_a_full_bucket_and_saving_changes_nothing(labels, pairs, rows, shapes):
    frames, tokens = zip(*pairs, strict=True)
    batches = plan(labels, frames, tokens, 16, batch_size=rows, max_shapes=shapes, epochs=1)
    report = batches.report()
    assert report.eligible == len(pairs)
    assert all(b["records"] >= min(rows, len(pairs)) for b in report.buckets)
    assert all(b["frames"] % 16 == b["tokens"] % 8 == 0 for b in batches.buckets)
    real = room = 0
    for batch in batches:
        mask = batch["example_mask"]
        assert batch["tokens_lengths"][mask].tolist() == [
            tokens[n] for n in batch["record_id"][mask]
        ]
        real, room = real + batch["frames_lengths"][mask].sum(), room + batch["frames"][mask].size
    assert report.padding["frames"] == pytest.approx(1 - real / room)
    again = plan(labels, frames, tokens, 16, buckets=batches.buckets, epochs=1)
    assert again.fingerprint == batches.fingerprint


@pytest.mark.parametrize("longest", [640, 60_000])
def test_a_long_outlier_widens_one_batch_of_records_and_is_named(labels, longest):
    report = plan(labels, [400] * 999 + [longest], batch_size=8).report()
    assert [(b["widths"]["frames"], b["records"]) for b in report.buckets] == [
        (400, 992),
        (longest, 8),
    ]
    assert report.outliers == {"frames": ["r999"]}
    assert "'r999'" in str(report)


def test_an_outlier_on_another_axis_widens_one_batch_too(labels):
    frames = np.arange(100, 1100)
    tokens = np.where(frames == 150, 5000, frames // 10)
    report = plan(labels, frames, tokens, batch_size=8).report()
    assert [b["records"] for b in report.buckets if b["widths"]["tokens"] > 112] == [8]
    assert report.outliers == {"tokens": ["r50"]}


@pytest.mark.parametrize("count", [1, 8, 30])
def test_outliers_on_two_axes_and_more_than_a_batch_of_them_stay_apart(labels, count):
    frames = 100 + np.arange(4000) % 900
    tokens = np.where(np.arange(4000) < count, 2000, frames // 10)
    frames[-1] = 6000
    report = plan(labels, frames, tokens, batch_size=8, max_shapes=2).report()
    assert report.buckets[0]["widths"]["frames"] == 999
    assert report.buckets[0]["widths"]["tokens"] <= 104
    assert report.buckets[0]["records"] > 3850
    assert (len(report.outliers["tokens"]), report.outliers["frames"]) == (count, ["r3999"])


def test_edges_follow_the_weights(labels):
    # One record in 16 is French and short, and gets a third of the rows.
    frames = np.where(np.arange(1600) % 16 == 15, 100, 300 + np.arange(1600) % 700)
    natural = plan(labels, frames, batch_size=4, max_shapes=2)
    balanced = plan(labels, frames, batch_size=4, max_shapes=2, weights="language")
    assert balanced.buckets[0]["frames"] == 100 < natural.buckets[0]["frames"]


def test_many_distinct_lengths_are_planned_well(labels):
    report = plan(labels, np.arange(1, 60_001), batch_size=8, max_shapes=4).report()
    assert report.padding["frames"] == pytest.approx(1 / 5, abs=0.001)
    assert report.outliers == {}


def test_batch_size_caps_the_rows_of_batch_seconds(labels):
    batches = plan(labels, [100, 400, 1000] * 50, batch_seconds=40, batch_size=17, batch_multiple=4)
    assert [bucket["rows"] for bucket in batches.buckets] == [16, 8, 4]


def test_explicit_edges_get_caps_and_count_what_they_leave_out(labels, caplog):
    batches = plan(
        labels, [90, 190, 290] * 4, [5, 20, 50] * 4, buckets=[200, 10, 100], batch_size=2
    )
    assert batches.buckets == [
        {"rows": 2, "frames": 100, "tokens": 8},
        {"rows": 2, "frames": 200, "tokens": 24},
    ]
    report = batches.report()
    assert report.ids("no_bucket") == ["r2", "r5", "r8", "r11"]
    assert "no_bucket: 4 beyond every bucket" in caplog.text
    assert "holds no record" in report.notes[0]
    assert set(drawn(batches, 20) % 3) == {0, 1}


def test_a_saved_file_can_be_edited_and_passed_back(labels, tmp_path):
    path, frames = tmp_path / "new" / "buckets.json", [90, 190] * 8
    saved = plan(labels, frames, batch_size=4)
    saved.save_buckets(path)
    assert plan(labels, frames, buckets=path).fingerprint == saved.fingerprint
    assert plan(labels, frames, buckets=str(path), batch_size=4).fingerprint == saved.fingerprint
    content = json.loads(path.read_text())
    content["buckets"][1] |= {"rows": 2, "frames": 256}
    path.write_text(json.dumps(content), encoding="utf-8-sig")
    shapes = [shape["frames"].shape for shape in plan(labels, frames, buckets=path).shapes]
    assert shapes == [(4, 90), (2, 256)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot be read: No such file"),
        ("{", "not valid JSON.*line 1"),
        ("[1]", "not a bucket file"),
        ('{"format": "jaxtts_data buckets", "version": 2}', "format 2.*Upgrade"),
        ('{"format": "jaxtts_data buckets", "version": "1"}', 'no whole number as its "version"'),
        ('{"format": "jaxtts_data buckets", "version": 1, "buckets": [8.5]}', "bucket 1: sizes"),
        ('{"format": "jaxtts_data buckets", "version": 1}', 'no list of "buckets"'),
    ],
)
def test_a_bad_bucket_file_is_explained(labels, tmp_path, text, message):
    if text:
        (tmp_path / "b.json").write_text(text)
    with pytest.raises(jd.InputError, match=rf"b\.json.*{message}"):
        plan(labels, [5], buckets=tmp_path / "b.json")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass batch_size .* batch_seconds"),
        ({"batch_size": 0}, "batch_size must be a whole number of at least 1, not 0"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        (
            {"batch_size": 6, "batch_multiple": 4},
            "not a multiple of batch_multiple=4. Use batch_size=8",
        ),
        ({"batch_seconds": 2}, r"cannot hold one row of 3\.0 s\. Raise it to 4"),
        ({"batch_seconds": 9, "batch_multiple": 4}, "cannot hold 4 rows .* Raise it to 13"),
        ({"batch_seconds": 99, "batch_multiple": 4, "batch_size": 2}, "batch_size=2 is less than"),
        ({"batch_size": 2, "epochs": 1, "weights": "language"}, "contradicts weights='language'"),
        ({"batch_size": 2, "epochs": 0}, "epochs must be a whole number"),
        ({"batch_size": 2, "on_error": "skip"}, "on_error must be 'raise' or 'mask', not 'skip'"),
        ({"batch_size": 2, "buckets": 4}, "use max_shapes"),
        ({"batch_size": 2, "buckets": [8, 16, 304], "max_shapes": 2}, "Pass max_shapes=3"),
        ({"batch_size": 2, "buckets": [301]}, "frames=301 is not a multiple of 8. Use 304"),
        ({"batch_size": 2, "buckets": [8]}, "No record fits .* need frames=300"),
        ({"batch_size": 2, "buckets": [{"frames": 304, "rows": 4}]}, "has 4 rows, but batch_size"),
        ({"batch_size": 2, "buckets": [{"samples": 304}]}, "this recipe's axes are 'frames'"),
        ({"buckets": [304]}, "has no 'rows'"),
        (
            {"buckets": [{"frames": 304, "rows": 3}], "batch_multiple": 2},
            "not a multiple of batch_",
        ),
    ],
)
def test_wrong_options_say_what_to_change(labels, options, message):
    with pytest.raises(jd.OptionError, match=message.replace(".* need", "(?s:.*) need")):
        plan(labels, [100, 300], multiple=8, **options)


@pytest.fixture(scope="module")
def real_lengths(reference):
    def rows(name):
        lines = (reference / "data/lengths" / f"{name}.tsv").read_text("utf-8").split("\n")
        return [line.split("\t") for line in lines[1:] if line]

    return {name: rows(name) for name in ("ljspeech", "libritts")}


@pytest.mark.parametrize(
    ("name", "rate", "shapes", "best"),
    [
        ("ljspeech", 22050, 8, 0.071),
        ("ljspeech", 22050, 16, 0.037),
        ("libritts", 24000, 8, 0.187),
        ("libritts", 24000, 16, 0.097),
    ],
)
def test_real_lengths_without_limits_pad_near_the_optimum(
    labels, real_lengths, name, rate, shapes, best
):
    samples = [round(float(row[0]) * rate) for row in real_lengths[name]]
    report = plan(labels, samples, None, 1024, batch_size=32, max_shapes=shapes).report()
    print(report.padding)
    assert report.padding["frames"] == pytest.approx(best, abs=0.005)


@pytest.fixture(scope="module")
def real_corpora(real_lengths, tmp_path_factory):
    """Real durations, as silence at 1,000 Hz in FLAC: small files. Plans need lengths alone."""

    def corpus(name, lines):
        counts = Counter((round(float(x[0]) * 1000), x[2] if x[2:] else "a") for x in lines)
        silences = (
            Utterance(str(n), text=text, audio=np.zeros(samples, np.int16), sample_rate=1000)
            for n, (samples, text) in enumerate(counts)
        )
        # Most of LibriTTS's durations recur. Each is written once, and joined as often as it does.
        once = write(tmp_path_factory.mktemp(name), silences, codec="flac", language="en")
        times = np.array(list(counts.values()))
        joined = jd.Corpus.concat([once.select(times > n) for n in range(times.max())])
        assert len(joined) == len(lines)
        return joined

    return {name: corpus(name, lines) for name, lines in real_lengths.items()}


@pytest.mark.parametrize(
    ("name", "shapes", "best", "excluded"),
    [
        ("ljspeech", 8, 0.071, 0),
        ("ljspeech", 16, 0.037, 0),
        ("libritts", 8, 0.125, 0.116),
        ("libritts", 16, 0.066, 0.116),
    ],
)
def test_real_lengths_with_xtts_pad_near_the_optimum(
    reference, real_corpora, name, shapes, best, excluded
):
    tokenizer = jd.text.XTTSTokenizer(reference / "data/tokenizers/xtts_vocab.json")
    recipe = jd.recipes.XTTS(tokenizer=tokenizer)
    report = jd.Batches(real_corpora[name], recipe, batch_size=32, max_shapes=shapes).report()
    print(report.padding, report.excluded)
    assert report.padding["samples"] == pytest.approx(best, abs=0.005)
    assert 1 - report.eligible / report.records == pytest.approx(excluded, abs=0.005)
    if name == "ljspeech":
        assert report.padding["tokens"] <= 0.26
