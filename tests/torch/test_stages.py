"""A change of stage under the torch loader's epochs and ranks."""

import itertools
import json
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.corpus import methods

from ..support import first, speech, write, xtts
from .support import assert_equal, counted, flat, ids, ranks


def stopped(batches, epoch, steps, **options):
    """The ids of some of an epoch's batches, and the state after them."""
    loader = jd.torch.loader(batches, **options)
    loader.set_epoch(epoch)
    return ids(itertools.islice(loader, steps)), loader.state_dict()


@settings(max_examples=20)
@given(st.integers(0, 2), st.integers(1, 6), st.integers(1, 4), st.sampled_from([None, 150]))
def test_a_change_in_any_epoch_completes_it_and_holds_from_then_on(labels, epoch, at, world, pack):
    old, new = counted(labels, 30), counted(labels, 41, batch_size=6, pack=pack)
    had, state = stopped(old, epoch, at)
    with pytest.raises(
        jd.OptionError, match=f"then.later, at={at}{f', epoch={epoch}' * any([epoch])}.:"
    ):
        jd.torch.loader(new).load_state_dict(state)
    batches = old.then(new, at=state["step"], epoch=state["epoch"])
    assert stopped(batches, epoch, at)[0] == had
    loaders = ranks(batches, world)
    for loader in loaders:
        loader.load_state_dict(state)
    for earlier in (flat(had), []):
        each = [[batch["record_id"].ravel().tolist() for batch in loader] for loader in loaders]
        assert len({len(steps) for steps in each}) == 1
        assert sorted(n for n in earlier + flat(flat(each)) if n >= 0) == list(range(41))
    assert len(loaders[0]) == len(each[0])
    seen = loaders[0].consumed(len(each[0]), None, epoch=epoch + 1)["all"]
    assert (seen["rows"], seen["passes"]) == (30 * epoch + 2 * 41, epoch + 2)
    with pytest.raises(jd.OptionError, match="where its stages began"):
        jd.torch.loader(old).load_state_dict(loaders[0].state_dict())


@pytest.mark.parametrize("at", [0, 7, 20, 25])
@pytest.mark.parametrize("epochs", [None, 2])
def test_the_epochs_of_an_endless_stream_go_on_through_a_change(labels, at, epochs):
    old = counted(labels, 40, epochs=None, max_shapes=1)
    new = counted(labels, 40, epochs=epochs, max_shapes=1, batch_size=8)
    batches = old.then(new, at=at)
    loader = jd.torch.loader(batches)
    lengths, each = zip(*((len(loader), ids(loader)) for _ in range(5)), strict=True)
    whole, part = divmod(at, 10)
    rest = len(batches) - at if epochs else (11 - part) // 2
    assert lengths == (*[10] * whole, part + rest, *[5 * (epochs or 1)] * (4 - whole))
    assert lengths == tuple(map(len, each))
    planned = (batches.record_ids(step) for step in range(min(len(batches), sum(lengths))))
    planned = [step[step >= 0].tolist() for step in planned]
    assert flat(each)[: len(planned)] == planned
    assert loader.consumed(0, None, epoch=5)["all"]["rows"] == len(flat(flat(each)))

    state = stopped(old, whole, part)[1]
    resumed = jd.torch.loader(old.then(new, at=state["step"], epoch=state["epoch"]))
    resumed.load_state_dict(state)
    assert ids(resumed) == each[whole][part:]


def test_records_and_consumed_follow_the_batches_of_any_epoch(labels):
    batches = counted(labels, 31).then(counted(labels, 22), at=3, epoch=1)
    loaders, rows = ranks(batches, 3), Counter()
    for epoch in range(3):
        for step, parts in enumerate(zip(*map(ids, loaders), strict=True)):
            found = loaders[0].consumed(step, "language", epoch=epoch)
            assert +Counter({name: amounts["rows"] for name, amounts in found.items()}) == rows
            for loader, part in zip(loaders, parts, strict=True):
                records = loader.records(step, epoch=epoch)
                assert [record["id"] for record in records] == [f"r{n}" for n in part]
                rows.update(record["language"] for record in records)
    with pytest.raises(IndexError, match="no step 99 in an epoch"):
        loaders[0].records(99)


def test_workers_give_each_stage_its_own_form_and_strings(corpus):
    old = jd.Batches(first(corpus, 20), xtts(), batch_size=4, epochs=1)
    recipe = jd.recipes.TextToSpeech()
    new = jd.Batches(corpus.select(language="de"), recipe, batch_size=2, epochs=1)
    loader = jd.torch.loader(old.then(new, at=2), num_workers=1)
    epoch = list(loader)
    loader.close()
    assert_equal(epoch, list(jd.torch.loader(old.then(new, at=2))))
    assert_equal(epoch[:2], list(jd.torch.loader(old))[:2])
    assert epoch[2].keys() == next(iter(jd.torch.loader(new))).keys()


def test_only_a_run_that_began_on_outdated_values_trains_on_them(tmp_path, monkeypatch):
    path = tmp_path / "corpus"
    write(path, speech(4))
    old = jd.compute(path, jd.extractors.Pitch(), workers=0).corpus

    def pitched(corpus, arrays="pitch", **options):
        recipe = jd.recipes.TextToSpeech(arrays=arrays, **options)
        return jd.Batches(corpus, recipe, batch_size=2, max_shapes=1, epochs=2)

    state = stopped(pitched(old), 0, 1)[1]
    monkeypatch.setitem(methods.REVISIONS, "pitch", 9)
    run, without = pitched(old), pitched(old, ())
    for load in (jd.loader, jd.torch.loader):
        for new in (run, without.then(run, at=2)):
            with pytest.raises(jd.InputError, match=re.escape(old.computed["pitch"].command)):
                next(iter(load(new)))
        for harmless in (without, pitched(old, train=False)):
            assert len(list(load(harmless))) == 4
    with pytest.raises(jd.InputError, match="cannot begin at step 2: 'pitch'"):
        next(iter(jd.loader(without.then(run, at=2), start_step=2)))

    for batches in (run, run.then(pitched(old, max_seconds=9), at=1)):
        stream, loader = iter(jd.loader(batches)), jd.torch.loader(batches)
        stream.set_state(json.dumps(state))
        loader.load_state_dict(state)
        assert len(list(stream)) == len(list(loader)) == 3
    renewed = jd.compute(path, jd.extractors.Pitch(), workers=0).corpus
    assert len(list(jd.loader(pitched(renewed)))) == 4


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_trainer_that_cuts_a_longer_epoch_short_is_stopped(labels, sets_epoch):
    def train(steps):
        loader = jd.torch.loader(counted(labels, 12).then(counted(labels, 41), at=1, epoch=1))
        first = len(loader)
        for epoch in range(3):
            if sets_epoch:
                loader.set_epoch(epoch)
            list(itertools.islice(loader, steps(first, len(loader))))

    train(lambda first, now: now)
    train(lambda first, now: first - 1)  # A limit of the user's own.
    with pytest.raises(jd.OptionError, match=r"Epoch 1 has \d+ batches, but was left after"):
        train(lambda first, now: first)
