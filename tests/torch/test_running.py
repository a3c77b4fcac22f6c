"""Threads, workers, errors and clean exits."""

import threading

import psutil
import pytest
import torch

import jaxtts_data as jd

from ..loaders.support import threads_end, through_grain, watch_processes
from ..support import damage, python, xtts
from .support import assert_equal, counted, flat, ids, ranks


def damaged(folder, steps, **options):
    """A stream in which the records of some steps' rows are damaged, and their ids."""
    corpus = jd.Corpus(folder)
    batches = jd.Batches(corpus, xtts(), batch_size=4, max_shapes=1, epochs=1, **options)
    names = [f"clip-{batches.record_ids(step)[row]}" for step, row in steps]
    for name in names:
        damage(folder, name)
    return batches, names


def test_grain_hands_out_the_batches(labels):
    with through_grain() as handed_out:
        batches = list(jd.torch.loader(counted(labels, 9)))
    assert [id(batch) for batch, _ in handed_out] == list(map(id, batches))
    assert sorted(flat(ids(batches))) == list(range(9))


def test_an_error_names_its_record_and_is_never_skipped(own_folder):
    batches, (name,) = damaged(own_folder, [(2, 1)])
    loader = jd.torch.loader(batches)
    iterator = iter(loader)
    with threads_end():
        assert ids([next(iterator), next(iterator)]) == [
            list(batches.record_ids(n)) for n in (0, 1)
        ]
        for again in (lambda: iterator, lambda: iterator, lambda: iter(loader)):
            with pytest.raises(jd.DamageError, match=name):
                next(again())
    assert loader.state_dict()["step"] == 2


def test_masked_rows_are_dropped_but_never_leave_a_rank_empty(own_folder, caplog):
    batches, names = damaged(own_folder, [(1, 0), (1, 1), (1, 2)], on_error="mask")
    dealt = [list(loader) for loader in ranks(batches, 2)]
    assert [ids(steps)[1] for steps in dealt] == [[-1], [batches.record_ids(1)[3]]]
    stand_in = dealt[0][1]
    assert stand_in["row_flags"].item() == jd.RowFlag.FILLER | jd.RowFlag.UNREADABLE
    assert stand_in["wav"].all()
    assert len(set(flat(ids(flat(dealt))))) == 60 - 3 + 1
    assert all(name in caplog.text for name in names)


def test_workers_go_on_from_the_state_of_threads_and_stop_at_an_error(own_folder):
    running = watch_processes()
    batches = jd.Batches(jd.Corpus(own_folder), xtts(), batch_size=8, epochs=1)
    threads, workers = jd.torch.loader(batches), jd.torch.loader(batches, num_workers=1)
    threads.set_epoch(1)
    iterator = iter(threads)
    next(iterator)
    workers.load_state_dict(threads.state_dict())
    assert_equal(list(workers), list(iterator))
    (worker,) = running()
    if psutil.LINUX:
        assert not any("libtorch" in mapped.path for mapped in worker.memory_maps())
    assert_equal(next(iter(workers)), next(iter(threads)))
    assert_equal(list(workers), list(threads))
    assert workers.state_dict() == threads.state_dict()
    assert running() == [worker]

    damage(own_folder, "clip-7")
    iterator = iter(workers)
    for _ in range(2):
        with pytest.raises(jd.DamageError, match="clip-7"):
            list(iterator)
    assert running() == []


@pytest.mark.parametrize("how", ["drop", "close", "replace"])
def test_an_unfinished_iterator_leaves_no_thread(labels, how):
    loader = jd.torch.loader(counted(labels, 99))
    iterator = iter(loader)
    with threads_end():
        next(iterator)
        if how == "drop":
            del iterator
        else:
            loader.close() if how == "close" else iter(loader)
            with pytest.raises(jd.OptionError, match="was closed"):
                next(iterator)


def test_set_epoch_counts_until_the_first_batch_and_is_refused_after(labels):
    early, late = (jd.torch.loader(counted(labels, 30)) for _ in range(2))
    early.set_epoch(5)
    iterator = iter(late)
    late.set_epoch(5)
    assert_equal(next(iterator), next(iter(early)))
    late.set_epoch(6)
    with pytest.raises(jd.OptionError, match="during an epoch"):
        next(iterator)


def test_every_tensor_goes_to_the_device(corpus):
    batch = next(iter(jd.torch.loader(jd.Batches(corpus, xtts(), batch_size=2), device="meta")))
    assert all(isinstance(name, str) for name in batch.pop("filenames"))
    assert all(tensor.is_meta for tensor in [*batch.pop("text"), *batch.values()])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_pinning_without_an_accelerator_warns(labels):
    with pytest.warns(UserWarning, match="pin_memory=True has no effect"):
        loader = jd.torch.loader(counted(labels, 9), pin_memory=True)
    assert sorted(flat(ids(loader))) == list(range(9))


def test_pinning_is_asked_of_torch_in_the_background_on_this_ranks_device(labels, monkeypatch):
    chosen, pinned = threading.local(), {}

    def pin(tensor):
        pinned[id(tensor)] = (tensor, chosen.index)
        return tensor

    def choose(index):
        chosen.index = index

    if torch.__version__ < "2.7":
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
        monkeypatch.setattr(torch.cuda, "set_device", choose)
    else:
        accelerator = torch.accelerator
        monkeypatch.setattr(accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
        monkeypatch.setattr(accelerator, "current_device_index", lambda: 3)
        monkeypatch.setattr(accelerator, "set_device_index", choose)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    for batch in jd.torch.loader(counted(labels, 9), pin_memory=True):
        assert {pinned[id(tensor)][1] for tensor in batch.values()} == {3}
    assert not hasattr(chosen, "index")


def test_torch_is_optional():
    script = """
import inspect, sys
import jaxtts_data as jd
from jaxtts_data import *
inspect.getmembers(jd), jd.converters.from_dataset
assert "torch" not in sys.modules
sys.modules["torch"] = None
jd.torch
"""
    message = python("-c", script).stderr.splitlines()[-1]
    assert "MissingExtraError: jaxtts_data.torch needs torch" in message
    assert message.endswith('pip install ".[torch]"')
