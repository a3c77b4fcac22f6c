import dataclasses
import json
import threading
import time
import traceback

import grain
import pytest

import jaxtts_data as jd

from ..support import Lengths, assert_same, damage, xtts
from .support import threads_end, through_grain, watch_processes


@pytest.fixture(scope="module")
def batches(corpus):
    return jd.Batches(corpus, xtts(), batch_size=4, epochs=1)


def calling(corpus, watch):
    """An endless stream of one row a step, which calls `watch()` while it makes each."""

    class Watching:
        def spec(self, corpus):
            spec = Lengths([1] * len(corpus)).spec(corpus)
            return dataclasses.replace(spec, example=lambda *row: watch() or spec.example(*row))

    return jd.Batches(corpus, Watching(), batch_size=1)


@pytest.mark.parametrize("options", [{}, {"threads": 5}, {"workers": 2, "threads": 2}])
def test_grain_hands_out_the_steps_in_order(batches, options):
    workers, loader = watch_processes(), jd.loader(batches, start_step=3, **options)
    assert isinstance(loader, grain.DataLoader)
    with through_grain() as handed_out:
        for step, batch in zip(range(3, len(batches)), loader, strict=True):
            assert batch is handed_out[-1]
            assert_same(batch, batches[step])
    assert workers() == []


def test_grains_threads_load_only_a_few_steps_of_an_endless_stream_ahead(corpus):
    stacks = []
    batches = calling(corpus, lambda: stacks.append(traceback.extract_stack()))
    wanted = batches[10**9]
    stacks.clear()
    with iter(jd.loader(batches, start_step=10**9, threads=2)) as loading:
        assert_same(next(loading), wanted)
        time.sleep(0.1)
    assert 1 < len(stacks) <= 4
    for stack in stacks:
        assert any(frame.filename.startswith(grain.__path__[0]) for frame in stack)
        assert not any(frame.name.startswith("test_") for frame in stack)


def test_each_iteration_starts_again_and_the_end_is_a_valid_start(batches):
    loader = jd.loader(batches, start_step=len(batches) - 2)
    assert [len(list(loader)) for _ in range(2)] == [2, 2]
    assert list(jd.loader(batches, start_step=len(batches))) == []
    with pytest.raises(jd.OptionError, match="start_step=999 is past the last"):
        jd.loader(batches, start_step=999)


def test_batches_are_a_source_for_a_map_dataset(batches):
    options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=3)
    dataset = grain.MapDataset.source(batches).to_iter_dataset(options)
    for step, batch in zip(range(len(batches)), dataset, strict=True):
        assert_same(batch, batches[step])


def test_a_state_counts_consumed_batches_and_restores_under_other_hosts_and_threads(batches):
    with iter(jd.loader(batches.shard(0, 2), start_step=1, threads=4)) as before:
        assert isinstance(before, grain.DataLoaderIterator)
        next(before), next(before)
        state = before.get_state()
    with iter(jd.loader(batches, threads=1)) as after:
        after.start_prefetch()
        after.set_state(state)
        assert after.step == 3
        assert_same(next(after), batches[3])


def test_a_state_of_another_stream_or_format_is_refused(batches, corpus):
    state = iter(jd.loader(batches)).get_state()
    other = iter(jd.loader(jd.Batches(corpus, xtts(), batch_size=4, epochs=1, seed=1)))
    with pytest.raises(jd.OptionError, match=r"What changed: seed \(0 to 1\)\."):
        other.set_state(state)
    with pytest.raises(jd.InputError, match=r"format 3.*Upgrade"):
        other.set_state(json.dumps(json.loads(state) | {"version": 3}).encode())
    with pytest.raises(jd.InputError, match="not the state"):
        other.set_state(b"{}")


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_names_the_record_and_is_permanent(batches, own_folder, workers):
    name = f"clip-{batches.record_ids(2)[0]}"
    damage(own_folder, name)
    damaged = jd.Batches(jd.Corpus(own_folder), xtts(), batch_size=4, epochs=1)
    running, loading = watch_processes(), iter(jd.loader(damaged, workers=workers))
    next(loading), next(loading)
    for _ in range(3):
        with pytest.raises(jd.DamageError, match=f"'{name}'"):
            next(loading)
    assert (loading.step, running()) == (2, [])


def test_a_killed_worker_is_an_error_not_a_gap(corpus):
    workers = watch_processes()
    loading = iter(jd.loader(jd.Batches(corpus, xtts(), batch_size=2), workers=1))
    loading.start_prefetch()
    while not workers():
        time.sleep(0.01)
    workers()[0].kill()
    for _ in range(2):
        with pytest.raises(jd.Error, match=r"terminated unexpectedly \(Killed.*memory ran out"):
            next(loading)
    assert (loading.step, workers()) == (0, [])


def test_closing_waits_for_the_batches_under_way(corpus):
    begun, ended = threading.Event(), []

    def slowly():
        begun.set()
        time.sleep(0.1)
        ended.append(threading.current_thread())

    with iter(jd.loader(calling(corpus, slowly), threads=1)) as loading:
        loading.start_prefetch()
        assert begun.wait(60)
    assert ended
    assert not ended[0].is_alive()
    with pytest.raises(jd.OptionError, match="closed"):
        next(loading)


def test_ctrl_c_loses_no_step(corpus):
    interrupts = []

    def interrupt_once():
        if interrupts:
            raise interrupts.pop()

    batches = calling(corpus, interrupt_once)
    interrupts.append(KeyboardInterrupt())
    with iter(jd.loader(batches, threads=1)) as loading:
        with pytest.raises(KeyboardInterrupt):
            next(loading)
        assert_same(next(loading), batches[0])


@pytest.mark.parametrize("workers", [0, 1])
def test_dropping_an_iterator_stops_its_threads_and_workers(corpus, workers):
    running = watch_processes()
    with threads_end():
        loading = iter(jd.loader(jd.Batches(corpus, xtts(), batch_size=2), workers=workers))
        next(loading)
        assert len(running()) == workers
        del loading
    assert running() == []
