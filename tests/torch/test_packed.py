"""Packed rows, for torch."""

import numpy as np
import pytest
import torch

import jaxtts_data as jd

from ..support import xtts
from .support import assert_equal, counted, ranks


def records(batches):
    return [n for batch in batches for n in batch["record_id"][batch["example_mask"]].tolist()]


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("count", [40, 53, 67, 90])
def test_ranks_share_each_record_once_in_every_epoch(labels, count, static):
    loaders = ranks(counted(labels, count, pack=300), 2, static=static)
    orders = []
    for _ in range(2):
        epoch = [list(loader) for loader in loaders]
        assert len(epoch[0]) == len(epoch[1]) == len(loaders[0])
        orders.append(records(epoch[0]) + records(epoch[1]))
        assert sorted(orders[-1]) == list(range(count))
        assert static or all(b["example_mask"].any(1).all() for b in epoch[0] + epoch[1])
    assert orders[0] != orders[1]


def test_an_endless_epoch_is_one_pass(labels):
    loader = jd.torch.loader(counted(labels, 200, pack=300, epochs=None, batch_size=1))
    assert len(loader.dataset) == 200
    assert sorted(records(loader)) == list(range(200))


def test_the_boundaries_are_those_of_the_examples(labels):
    batch = next(iter(jd.torch.loader(counted(labels, 50, pack=300))))
    lengths = []
    for row in batch["frames_lengths"].tolist():
        lengths += [n for n in row if n] + [1] * (300 - sum(row))
    assert batch["cu_seq_lens_q"].dtype == torch.int32
    assert batch["cu_seq_lens_q"].tolist() == [0, *np.cumsum(lengths)]
    assert batch["max_length_q"] == batch["max_length_k"] == max(lengths)
    assert batch["use_cache"] is False
    assert_equal(batch["cu_seq_lens_k"], batch["cu_seq_lens_q"])
    assert_equal(batch["position_ids"], batch["frames_positions"])


def test_strings_come_row_by_row(corpus):
    batch = next(iter(jd.torch.loader(jd.Batches(corpus, xtts(), batch_size=2, pack=150_000))))
    ids = batch["record_id"].tolist()
    assert batch["filenames"] == [[f"clip-{n}" for n in row if n >= 0] for row in ids]
