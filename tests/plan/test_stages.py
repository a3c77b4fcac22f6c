"""`then`: the promises over random chains of stages, against counts made by replaying them."""

import dataclasses
import pickle
import shutil
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..support import Lengths, assert_same, clip, damage, first, write, xtts

COUNT = 400


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A record's id is its position. Three in four are English."""
    languages = ["en"] * 12 + ["de"] * 3 + ["fr"]
    utterances = (
        Utterance(str(n), text="x", speaker=f"s{n % 7}", language=languages[n % 16])
        for n in range(COUNT)
    )
    return write(tmp_path_factory.mktemp("stages") / "corpus", utterances)


@dataclasses.dataclass(frozen=True)
class Repeated(Lengths):
    repeats: int = 1

    def spec(self, corpus):
        return dataclasses.replace(super().spec(corpus), examples_per_record=self.repeats)


def stream(corpus, kept, repeats=1, **options):
    """Batches of the records at some positions. Each has the same lengths in any stage."""
    kept = np.asarray(kept)
    recipe = Repeated(20 + kept * 7919 % 613, 1 + kept * 104_729 % 89, repeats=repeats)
    return jd.Batches(corpus.select(positions=kept), recipe, **options)


class Stage(NamedTuple):
    start: int
    kept: np.ndarray
    repeats: int
    plain: jd.Batches

    def at(self, batches, step):
        """A step's records, as positions in the whole corpus."""
        ids = batches.record_ids(step).ravel()[:: self.repeats]
        return self.kept[ids[ids >= 0]]

    def over(self, batches, stop):
        each = [self.at(batches, step) for step in range(self.start, stop)]
        return np.concatenate([np.zeros(0, int), *each])


def chain(data, corpus, epochs, weights, longest=60, sizes=(1, 9, 40, 120)):
    """Two to four stages of any records and sizes, and the batches that they make."""
    batches, stages = None, []
    for _ in range(data.draw(st.integers(2, 4))):
        rng = np.random.default_rng(data.draw(st.integers(0, 99)))
        size = data.draw(st.sampled_from(sizes))
        kept = np.union1d(np.flatnonzero(rng.random(size) < 0.8), [0])
        options = {"batch_size": data.draw(st.sampled_from([2, 4, 6, 12])), "epochs": None}
        options |= {"epochs": data.draw(epochs), "seed": data.draw(st.integers(0, 2))}
        options["weights"] = None if options["epochs"] else data.draw(weights)
        kind = data.draw(st.sampled_from(["pack", "max_shapes", "repeats"]))
        values = {"pack": [700, 2000], "max_shapes": [1, 3, 8], "repeats": [2]}[kind]
        options[kind] = data.draw(st.sampled_from(values))
        plain, start = stream(corpus, kept, **options), 0
        if batches is not None:
            start = min(stages[-1].start + 1 + data.draw(st.integers(0, longest)), len(batches))
            stages = [stages[0], *(stage for stage in stages[1:] if stage.start < start)]
        batches = plain if batches is None else batches.then(plain, at=start)
        stages.append(Stage(start, kept, options.get("repeats", 1), plain))
    return batches, stages


def spans(stages, end):
    return zip(stages, [*(stage.start for stage in stages[1:]), end], strict=True)


ANY = {
    "epochs": st.none() | st.integers(1, 3),
    "weights": st.sampled_from([None, "language", "speaker"]),
}


@given(st.data(), st.integers(1, 3))
def test_each_record_comes_as_often_as_epochs_says(small, data, epochs):
    batches, stages = chain(data, small, st.just(epochs), st.none(), 20)
    had, complete, filler = np.zeros(COUNT, int), 0, 0
    for stage, stop in spans(stages, len(batches)):
        had[stage.kept] = np.maximum(had[stage.kept], complete)  # New ones miss complete passes.
        had += np.bincount(stage.over(batches, stop), minlength=COUNT)
        complete = had[stage.kept].min()
        for ids in map(batches.record_ids, range(stage.start, stop)):
            filler += int((ids.reshape(len(ids), -1) < 0).all(axis=1).sum())
    assert had.max() == complete == epochs
    assert (batches.report().steps, batches.report().filler_rows) == (len(batches), filler)


@settings(max_examples=25)
@given(st.data(), st.sampled_from([None, 1, 3]))
def test_nothing_repeats_until_the_last_batch_of_the_owed(small, data, epochs):
    batches, stages = chain(data, small, st.just(epochs), st.none(), 3, sizes=[120, 200, COUNT])
    *earlier, (last, _) = spans(stages, None)
    seen = np.concatenate([stage.over(batches, stop) for stage, stop in earlier])
    assume(all(np.isin(stage.kept, seen).mean() < 0.9 for stage, _ in earlier))
    owed, step = set(last.kept) - set(seen), last.start
    about = batches.report().stages[-1]
    assert (about["owed"], about["records"]) == (len(owed), len(last.kept))
    assert about["added"] == len(np.setdiff1d(last.kept, stages[-2].kept))
    assert about["dropped"] == len(np.setdiff1d(stages[-2].kept, last.kept))
    while not owed <= set(records := last.at(batches, step)):
        assert len(owed.intersection(records)) == len(records)
        owed, step = owed - set(records), step + 1


@settings(max_examples=25)
@given(st.data())
def test_an_endless_stream_has_no_filler_and_its_records_stay_even(small, data):
    batches, stages = chain(data, small, **ANY)
    last = stream(small, np.arange(30), batch_size=data.draw(st.integers(1, 30)), max_shapes=1)
    start = min(stages[-1].start + data.draw(st.integers(0, 30)), len(batches))
    batches = batches.then(last, at=start)
    steps = [batches.record_ids(start + n) for n in range(200)]
    assert np.concatenate(steps).min() >= 0
    # After three rounds at most, there come whole passes, and no batch holds a record twice.
    ids = np.concatenate(steps)
    assert any((np.sort(ids[n : n + 90].reshape(3, 30)) == np.arange(30)).all() for n in range(91))
    assert all(len(set(step)) == len(step) for step in steps[90 // len(steps[0]) + 1 :])


@settings(max_examples=15)
@given(st.data(), st.integers(0, 10**9))
def test_shapes_hosts_and_workers_agree_in_every_stage(small, data, far):
    batches, stages = chain(data, small, **ANY)
    shapes = [{k: (v.shape, v.dtype) for k, v in shape.items()} for shape in batches.shapes]
    assert len(shapes) == len(batches.buckets) <= sum(len(s.plain.shapes) for s in stages)
    twin, hosts = pickle.loads(pickle.dumps(batches)), [batches.shard(n, 2) for n in range(2)]
    near = [stage.start + offset for stage in stages[1:] for offset in (-1, 0, 1)]
    for step in {step % len(batches) for step in (*near, far)}:
        batch = batches[step]
        assert {k: (v.shape, v.dtype) for k, v in batch.items()} in shapes
        assert_same(batch, twin[step])
        assert_same(batch, {k: np.concatenate([host[step][k] for host in hosts]) for k in batch})
        if step < stages[1].start:
            assert_same(batch, stages[0].plain[step])


@given(st.data())
def test_consumed_counts_what_the_steps_held(small, data):
    batches, stages = chain(data, small, **ANY, longest=30)
    end = min(stages[-1].start + data.draw(st.integers(1, 40)), len(batches))
    languages = np.array(small.column("language"))
    turns, rows, passes = np.zeros(COUNT), np.zeros(COUNT), {}
    for stage, stop in spans(stages, end):
        counts = np.bincount(stage.over(batches, stop), minlength=COUNT)
        turns, rows = turns + counts, rows + counts * stage.repeats
        for name in set(languages[stage.kept]) if stop > stage.start else ():
            passes[name] = turns[stage.kept[languages[stage.kept] == name]].mean()
    frames = rows * (20 + np.arange(COUNT) * 7919 % 613)
    found = batches.consumed(end, by="language")
    assert found.keys() == passes.keys()
    for name, amounts in found.items():
        own = languages == name
        assert (amounts["rows"], amounts["frames"]) == (rows[own].sum(), frames[own].sum())
        assert amounts["hours"] == pytest.approx(frames[own].sum() / 100 / 3600)
        assert amounts["passes"] == pytest.approx(passes[name])


SIZES = {
    "buckets": {"batch_size": 8},
    "a budget": {"batch_seconds": 40, "max_shapes": 3},
    "packed": {"batch_size": 2, "pack": 1500},
}


@pytest.mark.parametrize("earlier", SIZES.values(), ids=SIZES)
@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
@pytest.mark.parametrize("weights", [None, "language"])
def test_owed_records_come_before_any_repeat(labels, earlier, sizes, weights):
    old, new = np.arange(4000), np.arange(300, 4500)
    before = stream(labels, old, **earlier)
    start = next(n for n in range(0, 900, 50) if before.consumed(n, None)["all"]["passes"] > 0.5)
    batches = before.then(stream(labels, new, weights=weights, **sizes), at=start)
    seen = Stage(0, old, 1, before).over(batches, start)
    coming = Stage(start, new, 1, before).over(batches, start + 600)
    if weights:
        english = coming % 16 < 12
        assert abs(english[:1000].mean() - 1 / 3) < 0.04
        new, coming = new[new % 16 < 12], coming[english]
    owed = np.setdiff1d(new, seen)
    assert len(owed) < len(coming)
    # With weights, the buckets keep their rates, and some come to their repeats a little earlier.
    repeats = len(owed) - len(np.intersect1d(coming[: len(owed)], owed))
    assert repeats < (0.04 if weights and "pack" not in sizes else 0.01) * len(owed)


@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
def test_a_change_before_the_owed_have_come_keeps_them_owed(small, sizes):
    everything, fewer = np.arange(COUNT), np.arange(100, COUNT)
    batches, stages = stream(small, everything, **sizes), [Stage(0, everything, 1, None)]
    for start, kept in ((8, fewer), (14, fewer), (20, everything)):
        batches = batches.then(stream(small, kept, **sizes, seed=start), at=start)
        stages.append(Stage(start, kept, 1, None))
    ids = np.concatenate([stage.over(batches, stop) for stage, stop in spans(stages, 90)])
    assert len(set(ids[: COUNT - 50])) >= COUNT - 55
    assert set(ids[: COUNT + 60]) == set(everything)


def test_new_records_of_one_length_do_not_wait_for_their_bucket(small):
    lengths = np.where(np.arange(COUNT) < 300, 10 + np.arange(COUNT), 300)
    old = jd.Batches(first(small, 300), Lengths(lengths[:300]), batch_size=4, max_shapes=4)
    batches = old.then(jd.Batches(small, Lengths(lengths), buckets=old.buckets), at=60)
    assert batches.shapes == old.shapes
    assert batches.consumed(103, None)["all"]["passes"] == 1.03
    assert len({n for step in range(103) for n in batches.record_ids(step)}) == COUNT


@pytest.mark.parametrize("count", [8, 9, 15, 16, 17, 100])
@pytest.mark.parametrize("weights", [None, "language"])
def test_no_batch_holds_a_record_twice_at_the_change(small, count, weights):
    kept = np.arange(COUNT if weights else count)
    later = stream(small, kept, batch_size=8, max_shapes=1, weights=weights)
    for start in range(1, 9):
        batches = stream(small, kept, batch_size=count - 5, max_shapes=1).then(later, at=start)
        for step in (*range(start, start + 60), 10**12):
            assert len(set(batches.record_ids(step))) == 8


@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
@pytest.mark.parametrize("weights", [None, "language"])
def test_a_change_at_step_a_billion_is_planned_at_once(small, sizes, weights):
    plain = stream(small, np.arange(COUNT), weights=weights, **sizes)
    batches = plain.then(stream(small, np.arange(50, COUNT), **sizes), at=10**9)
    there, after = (batches.consumed(10**9 + n, None)["all"]["rows"] for n in (0, 20))
    assert after - there == sum((batches.record_ids(10**9 + n) >= 0).sum() for n in range(20))
    earlier = plain.consumed(10**9 - 70, by="speaker")
    ids = Stage(10**9 - 70, np.arange(COUNT), 1, plain).over(plain, 10**9)
    since = {k: v["rows"] - earlier[k]["rows"] for k, v in plain.consumed(10**9, "speaker").items()}
    assert since == Counter(f"s{n % 7}" for n in ids)


def test_a_stage_has_new_batches_and_new_draws(small):
    plain = stream(small, np.arange(64), batch_size=8, max_shapes=1)
    batches = plain.then(plain, at=8)
    assert not any({*plain.record_ids(n)} == {*batches.record_ids(8 + n)} for n in range(8))
    assert (plain[0]["frames"][:, 0] != batches[8]["frames"][:, 0]).any()
    assert_same(stream(small, [1, 2], batch_size=2).then(plain, at=0)[3], plain[3])
    assert len({plain.fingerprint, batches.fingerprint, plain.then(plain, at=9).fingerprint}) == 3


def test_stages_keep_their_steps_however_they_are_joined(small):
    a, b, c = (stream(small, np.arange(n), batch_size=4) for n in (40, 50, 60))
    assert a.then(b.then(c, at=9), at=5).fingerprint == a.then(b, at=5).then(c, at=9).fingerprint
    with pytest.raises(jd.OptionError, match="from step 5 would do away with the one from step 9"):
        a.then(b, at=9).then(c, at=5)
    assert a.then(b.then(c, at=3), at=5).fingerprint == a.then(c, at=5).fingerprint
    assert_same(a.shard(1, 2).then(b, at=5)[7], a.then(b, at=5).shard(1, 2)[7])
    with pytest.raises(jd.OptionError, match="shard the result"):
        a.then(b.shard(0, 2), at=5)
    with pytest.raises(jd.OptionError, match="3 rows cannot be split 2 ways"):
        a.shard(0, 2).then(stream(small, np.arange(9), batch_size=3), at=5)
    with pytest.raises(jd.OptionError, match="then takes Batches"):
        a.then(small, at=5)


def test_the_end_of_a_finite_stream(small, caplog):
    one, two, endless = (
        stream(small, np.arange(40), batch_size=4, max_shapes=1, epochs=n) for n in (1, 2, None)
    )
    assert len(one.then(two, at=10)) == 20
    assert len(endless.then(one, at=34)) == 40  # It finishes the pass under way.
    assert one.then(endless, at=10).consumed(30, None)["all"]["passes"] == 3
    assert not caplog.text
    assert len(two.then(one, at=15)) == 15
    assert "No step follows at=15" in caplog.text
    with pytest.raises(jd.OptionError, match=r"at=11 is past the end .* have 10 steps"):
        one.then(two, at=11)
    with pytest.raises(jd.OptionError, match="never reach the stage at step 3 of epoch 1"):
        jd.loader(one.then(two, at=3, epoch=1))


def test_joined_corpora_may_share_ids(corpus, tmp_path):
    clips = (Utterance(r["id"], audio=r["audio"][::-1], sample_rate=22050) for r in corpus)
    other, some = write(tmp_path / "other", clips), first(corpus, 50)

    def epoch(*parts):
        recipe = jd.recipes.TextToSpeech()
        return jd.Batches(jd.Corpus.concat(parts, ids_of=corpus), recipe, batch_size=4, epochs=1)

    def clips_of(batches, steps):
        found = (record for step in steps for record in batches.records(step))
        return Counter(record["audio"].tobytes() for record in found if record)

    for before, after in (([corpus], [other, some]), ([corpus, other, corpus], [some, other] * 2)):
        batches = epoch(*before).then(epoch(*after), at=9)
        wanted = Counter(record["audio"].tobytes() for part in after for record in part)
        assert clips_of(batches, range(9, len(batches))) == wanted - clips_of(batches, range(9))


def test_a_change_must_keep_the_ids_that_a_model_has_learnt(corpus, tmp_path):
    other = write(tmp_path / "other", [clip(99, speaker="newcomer")])

    def batches(corpus):
        return jd.Batches(corpus, jd.recipes.TextToSpeech(), batch_size=4)

    shifted = jd.Corpus.concat([other, corpus])
    with pytest.raises(jd.OptionError, match=r"'voice-0' has the id 0 .* and 1 after .* ids_of="):
        batches(corpus).then(batches(shifted), at=3)
    kept = jd.Corpus.concat([other, corpus], ids_of=corpus)
    assert batches(corpus).then(batches(kept), at=3).report().stages[1]["added"] == 1
    jd.Batches(corpus, xtts(), batch_size=4).then(jd.Batches(shifted, xtts(), batch_size=4), at=3)


def test_evaluation_goes_on_with_the_same_rows(corpus):
    recipe = jd.recipes.Vocoder(sample_rate=22050, segment=4096, train=False)
    plain, wider = (jd.Batches(corpus, recipe, batch_size=n, epochs=1) for n in (4, 6))

    def crops(batches):
        rows = (zip(batch["record_id"], batch["audio"], strict=True) for batch in batches)
        return sorted((n, audio.tobytes()) for each in rows for n, audio in each if n >= 0)

    assert crops(plain.then(wider, at=5)) == crops(plain)


@pytest.fixture(scope="module")
def damaged(speech_folder, tmp_path_factory):
    folder = shutil.copytree(speech_folder, tmp_path_factory.mktemp("stages") / "damaged")
    damage(folder, "clip-7")
    return jd.Corpus(folder)


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(8, 14), st.integers(2, 5), st.booleans()), min_size=2))
def test_damage_is_flagged_and_never_wrong_data_in_any_chain(corpus, damaged, changes):
    def run(corpus):
        batches, recipe = None, jd.recipes.TextToSpeech()
        for number, (count, rows, packed) in enumerate(changes[:4]):
            sizes = {"batch_size": rows, **({"pack": 160_000} if packed else {"max_shapes": 2})}
            later = jd.Batches(first(corpus, count), recipe, on_error="mask", **sizes)
            batches = batches.then(later, at=2 * number) if number else later
        return [batches[step] for step in range(16)]

    met = 0
    for sound, found in zip(run(corpus), run(damaged), strict=True):
        is_hit = sound["record_id"] == 7
        met += is_hit.sum()
        assert ((found["row_flags"] & jd.RowFlag.UNREADABLE > 0) == is_hit).all()
        assert (found["record_id"] == np.where(is_hit, -1, sound["record_id"])).all()
        if not is_hit.any():
            assert_same(sound, found)
    assume(met)


def test_damage_is_found_or_masked_as_each_stage_asks(own_folder):
    damage(own_folder, "clip-7")
    strict, masking = (
        jd.Batches(jd.Corpus(own_folder), xtts(), batch_size=6, epochs=2, on_error=choice)
        for choice in ("raise", "mask")
    )
    with pytest.raises(jd.DamageError, match="clip-7"):
        list(masking.then(strict, at=5))
    flags = np.concatenate([batch["row_flags"] for batch in strict.then(masking, at=0)])
    assert np.count_nonzero(flags & jd.RowFlag.UNREADABLE) == 2


def test_compiling_loading_and_the_preview_take_every_stage(corpus):
    recipe = jd.recipes.TextToSpeech()
    old = jd.Batches(first(corpus, 30), recipe, batch_size=2, max_shapes=2)
    german = jd.Batches(corpus.select(language="de"), recipe, batch_size=2, pack=80_000)
    batches = old.then(german, at=3).then(old, at=5)
    step = jd.precompile(lambda batch: batch["record_id"].max(), batches, progress=False)
    assert len(step.memory) == 3
    with iter(jd.loader(batches, start_step=2, workers=1)) as loaded:
        for number in range(2, 7):
            assert step(next(loaded)) == batches.record_ids(number).max()
    shown = jd.converters.preview(batches, step=4, sample=0).parts["rows"]
    assert batches.records(4)[0]["id"] in shown
    assert "packs" in shown


def test_the_report_gives_stages_and_passes(small):
    old = stream(small, np.arange(320), batch_size=8)
    later = stream(small, np.arange(16, COUNT), batch_size=8, weights="language")
    report = old.then(later, at=10).report()
    seen = Stage(0, np.arange(320), 1, old).over(old, 10)
    assert report.to_dict()["stages"][1] == {
        **{"step": 10, "epoch": 0, "recipe": "Repeated", "records": 384},
        **{"added": 80, "dropped": 16, "owed": 384 - (seen >= 16).sum()},
    }
    assert report.passes == pytest.approx({"fr": 12, "de": 4, "en": 1})
    assert "fr 12.00, de 4.00, en 1.00" in repr(report)
    assert all("from step" in shown for shown in (repr(report), report._repr_html_()))
