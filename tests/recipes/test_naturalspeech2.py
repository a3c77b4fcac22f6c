import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.recipes import NaturalSpeech2

from ..computing.extractors import Given
from ..support import Scripted, rows, write


def arrays(durations, start=0, codebooks=1, **changes):
    """Codes and pitch that count the frames, and phone ids that count the phones."""
    frames = np.arange(sum(durations)) + start
    return {
        "code": np.tile(frames, (codebooks, 1)).astype(np.int16),
        "pitch": frames.astype(np.float32) + 100,
        "durations": np.array(durations, np.int32),
        "phone_id": np.arange(len(durations), dtype=np.int16),
        **changes,
    }


def corpus_of(folder, *records, speakers="a" * 99):
    utterances = (Utterance(f"u{n}", arrays=r, speaker=speakers[n]) for n, r in enumerate(records))
    return write(folder / "c", utterances)


@pytest.mark.parametrize("mode", ["start", "mid"])
def test_the_originals_batches_are_matched_given_its_draws(reference, tmp_path, mode):
    golden = dict(np.load(reference / f"golden/ns2/batch_{mode}.npz"))
    sizes, firsts = golden.pop("prompt_phones"), golden.pop("prompt_first")
    jd.converters.convert(reference / "golden/ns2/toy", tmp_path / "c")
    corpus = jd.Corpus(tmp_path / "c")
    widths = {
        "frames": golden["code"].shape[-1],
        "ref_frames": golden["ref_code"].shape[-1],
        "phones": golden["phone_id"].shape[-1],
    }
    pad = jd.transforms.Pad(NaturalSpeech2().spec(corpus).fields, widths)
    for n, record in enumerate(corpus):
        rng = Scripted(sizes[n], firsts[n])
        found = pad.map(jd.transforms.SplitReference(mode).random_map(record, rng))
        for key, expected in golden.items():
            np.testing.assert_array_equal(found[key], expected[n], err_msg=key)


@pytest.mark.parametrize("mode", ["start", "mid"])
def test_draws_cover_the_originals_ranges_and_lose_no_frame(tmp_path, mode):
    recipe = NaturalSpeech2(clip_mode=mode, return_ref_fields=True)
    batches = jd.Batches(corpus_of(tmp_path, arrays([2] * 21)), recipe, batch_size=100)
    draws = Counter()
    for row in rows(batches, 60):
        size, first = int(row["ref_phone_nums"]), int(row["ref_phone_id"][0])
        draws[size, first] += 1
        prompt = list(range(2 * first, 2 * (first + size)))
        target = [frame for frame in range(42) if frame not in prompt]
        for ref, frames in (("ref_", prompt), ("", target)):
            spare = len(row[f"{ref}mask"]) - len(frames)
            assert row[f"{ref}code"][0].tolist() == frames + [0] * spare
            assert row[f"{ref}pitch"].tolist() == [f + 100 for f in frames] + [50] * spare
            assert row[f"{ref}mask"].tolist() == [1] * len(frames) + [0] * spare
            assert row[f"{ref}phone_id_frame"].tolist() == [f // 2 for f in frames] + [0] * spare
            assert row[f"{ref}frame_nums"] == row[f"{ref}duration"].sum() == len(frames)
        assert row["phone_mask"].sum() == row["phone_nums"] == 21 - size
    firsts = {size: range(21 - size if mode == "mid" else 1) for size in range(2, 11)}
    expected = {(k, a): 1 / 9 / len(firsts[k]) for k in firsts for a in firsts[k]}
    assert {d: n / 6000 for d, n in draws.items()} == pytest.approx(expected, abs=0.015)


DURATIONS = st.lists(st.sampled_from([0, 0, 1, 7, 40]), min_size=2, max_size=14).filter(
    lambda durations: np.count_nonzero(durations) >= 2
)


@given(DURATIONS, st.sampled_from(["start", "mid"]), st.integers(0, 99), st.integers(1, 60))
def test_neither_part_is_ever_empty_and_shortening_keeps_them_aligned(durations, mode, seed, width):
    split = jd.transforms.SplitReference(mode)
    example = split.random_map({"id": "u", **arrays(durations)}, np.random.default_rng(seed))
    assert len(example["pitch"]) + len(example["ref_pitch"]) == sum(durations)
    assert mode == "start" or example["phone_id"][-1] == len(durations) - 1
    for ref in ("", "ref_"):
        short = jd.transforms.ShortenPhones(width, 5, ref).map(example)
        frames, phones = len(short[f"{ref}pitch"]), short[f"{ref}phone_id"]
        assert 0 < frames == short[f"{ref}durations"].sum() == short[f"{ref}code"].shape[1] <= width
        assert len(phones) <= 5
        assert (phones.repeat(short[f"{ref}durations"]) == short[f"{ref}phone_id_frame"]).all()
        assert ("row_flags" in short) == (
            (frames, len(phones)) != (len(example[f"{ref}pitch"]), len(example[f"{ref}phone_id"]))
        )


def test_a_silent_first_phone_is_passed_over_as_in_the_original():
    example = jd.transforms.SplitReference().random_map(arrays([0, 3, 4]), Scripted(1))
    assert (example["ref_phone_id"].tolist(), example["phone_id"].tolist()) == ([1], [0, 2])


def test_a_draw_that_does_not_fit_loses_whole_phones_and_is_flagged(tmp_path):
    corpus = corpus_of(tmp_path, arrays([9] * 10 + [1] * 10))
    batches = jd.Batches(corpus, NaturalSpeech2(), batch_size=200)
    width = batches.buckets[0]["ref_frames"]
    assert width < 90
    for row in rows(batches, 1):
        drawn = 9 * (20 - row["phone_nums"])
        assert row["row_flags"] == (jd.RowFlag.SHORTENED if drawn > width else 0)
        assert row["ref_frame_nums"] == min(drawn, width // 9 * 9)
    assert batches[0]["row_flags"].any()


def test_zero_pitch_is_excluded_interpolated_or_kept_and_always_counted(tmp_path):
    gappy, silent = np.array([0, 100, 0, 0, 160, 0], np.float32), np.zeros(6, np.float32)
    corpus = corpus_of(tmp_path, *(arrays([1, 5], pitch=p) for p in (gappy, silent, gappy + 1)))

    def run(choice):
        batches = jd.Batches(corpus, NaturalSpeech2(zero_pitch=choice), batch_size=1, epochs=1)
        pitch = {int(row["record_id"]): row["pitch"][:5].tolist() for row in rows(batches)}
        return batches.report(), pitch

    report, pitch = run("exclude")
    assert (report.excluded, list(pitch)) == ({"zero_pitch": 2}, [2])
    assert 'zero_pitch="interpolate"' in str(report)
    report, pitch = run("interpolate")
    assert (report.ids("unvoiced"), pitch[0]) == (["u1"], [100, 120, 140, 160, 160])
    report, pitch = run("keep")
    assert (report.counted, pitch[0]) == ({"zero_pitch": 2}, [100, 0, 0, 160, 0])


def test_records_written_from_python_are_aligned_or_excluded(tmp_path):
    corpus = corpus_of(
        tmp_path,
        arrays([2, 4], pitch=np.array([70, 80, 90], np.float32), code=np.ones((1, 9), int)),
        arrays([2, 4], code=np.ones((1, 5), int)),
        arrays([2, 4], phone_id=np.ones(3, int)),
        arrays([2, 4], code=np.ones((6, 1), int)),
        arrays([0, 4]),
    )
    batches = jd.Batches(corpus, NaturalSpeech2(), batch_size=1, epochs=1)
    assert batches.report().excluded == {"code_shape": 1, "unaligned": 2, "too_few_phones": 1}
    assert batches[0]["pitch"][0, :5].tolist() == [90, 90, 90, 90, 50]


def test_a_cross_reference_comes_from_the_speakers_other_records(tmp_path):
    records = [arrays([3] * 12, start=1000 * n) for n in range(4)]
    corpus = corpus_of(tmp_path, *records, speakers="aaab")
    batches = jd.Batches(corpus, NaturalSpeech2(use_cross_reference=True), batch_size=4)
    pairs = set()
    for row in rows(batches, 30):
        own, other = int(row["record_id"]), int(row["ref_code"][0, 0]) // 1000
        pairs.add((own, other))
        assert row["frame_nums"] == 36 - (row["ref_frame_nums"] if own == other else 0)
    assert pairs == {(a, b) for a in range(3) for b in range(3) if a != b} | {(3, 3)}
    assert batches.report().ids("own_prompt") == ["u3"]


def test_batch_seconds_goes_through_the_frame_rate(cases):
    corpus = cases["NaturalSpeech2"].corpus
    for rate in (75, 50):
        batches = jd.Batches(corpus, NaturalSpeech2(frame_rate=rate), batch_seconds=8)
        assert all(b["rows"] == 8 * rate // b["frames"] for b in batches.buckets)


def test_a_corpus_of_audio_is_told_what_it_lacks(corpus):
    with pytest.raises(jd.OptionError, match=r"no array 'code'.*--format amphion"):
        jd.Batches(corpus, NaturalSpeech2(), batch_size=2)


@pytest.fixture(scope="module")
def libritts(reference, tmp_path_factory):
    """LibriTTS's lengths from 1 to 20 s, in phones of 6 frames with a deviation of 3.5."""
    seconds = np.loadtxt(reference / "data/lengths/libritts.tsv", skiprows=1, usecols=0)
    rng, shape = np.random.default_rng(0), (6 / 3.5) ** 2

    def utterances():
        for n, frames in enumerate(np.rint(75 * seconds[(seconds >= 1) & (seconds <= 20)][::2])):
            ends = np.cumsum(np.rint(rng.gamma(shape, 6 / shape, int(frames))))
            durations = np.diff([0, *ends[ends < frames], frames]).astype(int)
            yield Utterance(f"u{n}", arrays=arrays(durations.tolist()))

    return write(tmp_path_factory.mktemp("libritts") / "c", utterances())


@pytest.mark.parametrize("mode", ["start", "mid"])
def test_real_lengths_pad_little_and_are_seldom_shortened(libritts, mode):
    recipe = NaturalSpeech2(clip_mode=mode)
    batches = jd.Batches(libritts, recipe, batch_size=32, max_shapes=16)
    real = room = shortened = 0
    for batch in map(batches.__getitem__, range(640)):
        real += batch["frame_nums"].sum() + batch["ref_frame_nums"].sum()
        room += batch["mask"].size + batch["ref_mask"].size
        shortened += np.count_nonzero(batch["row_flags"])
    print(f"padding {1 - real / room:.2%}, shortened {shortened / 640 / 32:.2%}")
    assert 1 - real / room <= 0.40
    assert shortened / 640 / 32 < 0.01


def test_batch_by_size_matches_the_original(reference):
    lines = (reference / "golden/batch_by_size.jsonl").read_text().splitlines()
    assert lines
    for case in map(json.loads, lines):
        expected = case.pop("batches")
        assert jd.recipes.batch_by_size(**case) == expected


def test_batch_by_size_sorts_carries_over_and_refuses_what_cannot_fit():
    lengths = [5, 1, 4, 2, 3, 3]
    assert jd.recipes.batch_by_size(lengths, max_tokens=9) == [[1, 3, 4], [5, 2], [0]]
    options = {"max_sentences": 3, "required_batch_size_multiple": 2}
    assert jd.recipes.batch_by_size(lengths, **options) == [[1, 3], [4, 5], [2, 0]]
    with pytest.raises(jd.OptionError, match="Record 0 has length 5"):
        jd.recipes.batch_by_size(lengths, max_tokens=4)


def with_computed(folder, name, **how):
    own = arrays([2] * 8)
    result = {name: own.pop(name)}
    corpus_of(folder, own)
    parts = {"reads": ["phone_id"], "arrays": [name], "extract": lambda _, records: [result]}
    jd.compute(folder / "c", Given(parts | how), workers=0)
    return jd.Corpus(folder / "c")


def test_arrays_at_different_frame_rates_are_refused(tmp_path):
    corpus = with_computed(tmp_path, "pitch", frame_rate=100)
    with pytest.raises(jd.OptionError, match="'code' has 75, 'pitch' has 100"):
        jd.Batches(corpus, NaturalSpeech2(), batch_size=1)
    assert jd.Batches(corpus, NaturalSpeech2(frame_rate=100), batch_size=1).report().eligible == 1
