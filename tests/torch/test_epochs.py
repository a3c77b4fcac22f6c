"""Epochs, ranks and states."""

import dataclasses
import io
import itertools
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import jaxtts_data as jd

from ..support import Lengths, assert_same, first, xtts
from .support import assert_equal, counted, flat, ids, ranks


def test_each_epoch_reshuffles_and_redraws_and_set_epoch_brings_one_back(corpus):
    batches = jd.Batches(corpus, xtts(), batch_size=8, max_shapes=2, epochs=1)
    before = batches[0]
    loader = jd.torch.loader(batches)
    epochs = [list(loader) for _ in range(3)]
    assert loader.epoch == 3
    assert {len(epoch) for epoch in epochs} == {len(loader)}
    for one, other in itertools.combinations(epochs, 2):
        assert ids(one) != ids(other)
        assert sorted(flat(ids(one))) == list(range(len(corpus)))
        slices = [{tuple(x) for b in e for x in b["cond_idxs"].tolist()} for e in (one, other)]
        assert not slices[0] & slices[1]
    loader.set_epoch(1)
    assert_equal(list(loader), epochs[1])
    loader.sampler.set_epoch(0)
    assert_equal(list(loader), epochs[0])
    assert_same(batches[0], before)


def test_evaluation_needs_epochs_and_stays_put_even_after_a_break(corpus):
    with pytest.raises(jd.OptionError, match="Pass epochs=1"):
        jd.torch.loader(jd.Batches(corpus, xtts(train=False), batch_size=8))
    loader = jd.torch.loader(jd.Batches(corpus, xtts(train=False), batch_size=8, epochs=1))
    whole = list(loader)
    next(iter(loader))
    assert_equal(list(loader), whole)


def test_a_break_gives_up_the_rest_of_a_training_epoch(labels):
    broken, whole = (jd.torch.loader(counted(labels, 30)) for _ in range(2))
    next(iter(broken))
    whole.set_epoch(1)
    assert ids(broken) == ids(whole)


def test_an_endless_stream_goes_on_from_one_nominal_pass_to_the_next(labels):
    batches = counted(labels, 501, epochs=None, batch_size=None, batch_seconds=8)
    loader = jd.torch.loader(batches)
    steps = flat(ids(loader) for _ in range(3))
    assert steps == [batches.record_ids(step).tolist() for step in range(3 * len(loader))]
    assert len(flat(steps)) == pytest.approx(3 * 501, rel=0.05)
    loader.set_epoch(10**9)
    assert ids(loader)[0] == batches.record_ids(10**9 * len(loader)).tolist()


@st.composite
def streams(draw):
    """Lengths and options that leave tails of every size, and buckets of a single record."""
    frames = draw(st.lists(st.integers(1, 40), min_size=4, max_size=30))
    options = {"batch_size": draw(st.integers(4, 7)), "epochs": draw(st.integers(1, 2))}
    buckets = draw(st.sampled_from([None, [40], [2, 5, 20, 40]]))
    return np.array(frames), {**options, "buckets": buckets}


@given(streams(), st.integers(1, 4), st.integers(0, 2))
def test_ranks_get_even_shares_of_every_record_in_as_many_steps(labels, stream, world, epoch):
    frames, options = stream
    loaders = ranks(jd.Batches(first(labels, len(frames)), Lengths(frames), **options), world)
    for loader in loaders:
        loader.set_epoch(epoch)
    dealt = [ids(loader) for loader in loaders]
    assert {len(steps) for steps in dealt} == {len(loader) for loader in loaders} == {len(dealt[0])}
    assert sorted(flat(flat(dealt))) == sorted([*range(len(frames))] * options["epochs"])
    for shares in zip(*dealt, strict=True):
        sizes = [len(share) for share in shares]
        assert 1 <= min(sizes) >= max(sizes) - 1


@given(streams(), st.lists(st.tuples(st.integers(1, 4), st.integers(1, 3)), min_size=1, max_size=4))
def test_no_record_is_lost_or_repeated_however_the_world_size_changes(labels, stream, runs):
    frames, options = stream
    batches = jd.Batches(first(labels, len(frames)), Lengths(frames), **options)
    seen, state = [], jd.torch.loader(batches).state_dict()
    for world, steps in [*runs, (3, None)]:
        loaders = ranks(batches, world)
        for loader in loaders:
            loader.load_state_dict(state)
            loader.set_epoch(0)
        dealt = [ids(itertools.islice(loader, steps)) for loader in loaders]
        assert len({len(steps) for steps in dealt}) == 1
        assert all(flat(dealt))
        (saved,) = {json.dumps(loader.state_dict()) for loader in loaders}
        seen, state = seen + flat(flat(dealt)), json.loads(saved)
    assert sorted(n for n in seen if n >= 0) == sorted([*range(len(frames))] * options["epochs"])


def test_a_short_tail_joins_a_step_of_its_own_bucket(labels):
    frames = np.array([5] * 9 + [50] * 9)
    batches = jd.Batches(first(labels, 18), Lengths(frames), batch_size=4, epochs=1)
    steps = [flat(shares) for shares in zip(*map(ids, ranks(batches, 2)), strict=True)]
    assert sorted(map(len, steps)) == [4, 4, 5, 5]
    assert all(len(set(frames[step])) == 1 for step in steps)


def test_static_ranks_share_real_rows_evenly_in_the_shapes_of_a_shard(labels):
    batches = counted(labels, 10, batch_size=8, max_shapes=1)
    dealt = [list(loader) for loader in ranks(batches, 2, static=True)]
    for steps in dealt:
        assert [batch["example_mask"].sum() for batch in steps] == [4, 1]
        assert {b["frames"].shape for b in steps} == {batches.shard(0, 2).shapes[0]["frames"].shape}
    assert sorted(flat(ids(flat(dealt)))) == [-1] * 6 + list(range(10))


def test_several_segments_of_a_record_are_dealt_as_rows(cases):
    case = cases["WaveGrad"]
    recipe = dataclasses.replace(case.recipe, segments_per_record=2)
    batches = jd.Batches(first(case.corpus, 5), recipe, batch_size=4, epochs=1)
    steps = zip(*ranks(batches, 2), strict=True)
    audio = torch.cat([audio for shares in steps for _, audio in shares])
    np.testing.assert_array_equal(audio, np.concatenate([b["audio"] for b in batches])[:10])


@pytest.mark.parametrize("epochs", [1, None])
@pytest.mark.parametrize("calls_set_epoch", [False, True])
def test_a_resume_from_any_step_equals_the_uninterrupted_run(labels, epochs, calls_set_epoch):
    batches = counted(labels, 13, epochs=epochs)

    def run(loader):
        for epoch in range(loader.epoch, 3):
            if calls_set_epoch:
                loader.set_epoch(epoch)
            for batch in loader:
                file = io.BytesIO()
                torch.save(loader.state_dict(), file)
                yield batch, file.getvalue()

    whole = list(run(jd.torch.loader(batches, threads=4)))
    for consumed, (_, saved) in enumerate(whole, 1):
        loader = jd.torch.loader(batches, threads=1)
        loader.load_state_dict(torch.load(io.BytesIO(saved), weights_only=True))
        assert_equal([batch for batch, _ in run(loader)], [b for b, _ in whole[consumed:]])


def test_a_state_of_another_stream_or_a_damaged_one_is_refused(labels):
    loader = jd.torch.loader(counted(labels, 13))
    with pytest.raises(jd.OptionError, match=r"seed \(1 to 0\)"):
        loader.load_state_dict(jd.torch.loader(counted(labels, 13, seed=1)).state_dict())
    for damage in ({"version": 99}, {"epoch": None}, {"step": 99}, {"merged": [99]}):
        with pytest.raises(jd.InputError):
            loader.load_state_dict(loader.state_dict() | damage)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (3, {"rank": 0, "world_size": 4}, "3 eligible records cannot be dealt to 4 ranks"),
        (9, {"rank": 0, "world_size": 5}, "batch_multiple=5"),
        (9, {"rank": 0, "world_size": 3, "static": True}, "batch_multiple=3"),
        (9, {"rank": 2, "world_size": 2}, "less than world_size"),
        (9, {"rank": 1}, "both rank and world_size"),
        (9, {"set_to_none": "cond_lens"}, "XTTS recipe alone"),
        (9, {"set_to_none": "wav"}, "set_to_none must be"),
        (9, {"num_workers": 1, "threads": 2}, "not both"),
        (9, {"threads": 0}, "threads must be"),
    ],
)
def test_wrong_options_are_refused_at_the_start(labels, count, options, message):
    with pytest.raises(jd.OptionError, match=message):
        jd.torch.loader(counted(labels, count), **options)


@pytest.mark.parametrize(("consumed", "epoch", "left"), [(1, 0, 3), (9, 1, 4)])
def test_changes_can_be_allowed(labels, caplog, consumed, epoch, left):
    old, new = (jd.torch.loader(counted(labels, count, max_shapes=1)) for count in (50, 13))
    list(itertools.islice(old, consumed))
    new.load_state_dict(old.state_dict(), allow_changes=True)
    assert (new.epoch, len(list(new))) == (epoch, left)
    assert "corpus" in caplog.text


def test_a_second_sharding_is_refused(labels):
    with pytest.raises(jd.OptionError, match="deals rows to ranks itself"):
        jd.torch.loader(counted(labels, 9).shard(0, 2))
    with pytest.raises(jd.OptionError, match="Iterate over the loader itself"):
        next(iter(torch.utils.data.DataLoader(jd.torch.loader(counted(labels, 9)).dataset)))


def test_unpaired_corpora_carry_on_from_one_epoch_to_the_next(cases):
    case = cases["Conjoined"]
    loader = jd.torch.loader(jd.Batches(case.corpus, case.recipe, batch_size=1, epochs=1))
    lines = [int(batch["text_record_id"]) for _ in range(6) for batch in loader]
    assert len(set(lines)) == len(lines) == 6 * 29
