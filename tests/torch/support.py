"""Ways to look at what ranks get."""

import numpy as np
import torch

import jaxtts_data as jd

from ..support import Lengths, first


def counted(labels, count, **options):
    """A finite stream over records of many lengths, which costs next to nothing to load."""
    frames = np.random.default_rng(count).integers(1, 100, count)
    options = {"batch_size": 4, "max_shapes": 3, "epochs": 1, **options}
    return jd.Batches(first(labels, count), Lengths(frames), **options)


def ranks(batches, world_size, **options):
    return [
        jd.torch.loader(batches, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


def ids(batches):
    return [batch["record_id"].tolist() for batch in batches]


def flat(lists):
    return [item for items in lists for item in items]


def assert_equal(one, other):
    """Compares batches, or lists of them, with their strings and dtypes."""
    assert type(one) is type(other)
    if isinstance(one, dict):
        assert one.keys() == other.keys()
        assert_equal([one[key] for key in one], [other[key] for key in one])
    elif isinstance(one, list | tuple):
        for mine, theirs in zip(one, other, strict=True):
            assert_equal(mine, theirs)
    elif isinstance(one, torch.Tensor):
        torch.testing.assert_close(one, other, rtol=0, atol=0)
    else:
        assert one == other
