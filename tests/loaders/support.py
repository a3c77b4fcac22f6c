"""Ways to see what a loader runs, and what it leaves running."""

import contextlib
import threading
from unittest import mock

import grain
import psutil


@contextlib.contextmanager
def threads_end():
    """Checks that the block starts threads, and that every one of them ends."""
    started, start = [], threading.Thread.start

    def note(thread):
        started.append(thread)
        start(thread)

    with mock.patch.object(threading.Thread, "start", note):
        yield
    assert started, "No thread was started."
    for thread in started:
        thread.join(120)  # One may be waiting for a worker, which is still importing JAX.
        assert not thread.is_alive(), thread.name


def watch_processes():
    """A function that lists the child processes that were started since, and have not ended."""
    before = set(psutil.Process().children())
    return lambda: [child for child in psutil.Process().children() if child not in before]


@contextlib.contextmanager
def through_grain():
    """Gives a list of all that Grain's prefetching iterators hand out."""
    handed_out, prefetch = [], grain.MapDataset.to_iter_dataset

    def note(element):
        handed_out.append(element)
        return element

    with mock.patch.object(
        grain.MapDataset, "to_iter_dataset", lambda *arguments: prefetch(*arguments).map(note)
    ):
        yield handed_out
