"""Ways to see what a loader leaves running."""

import contextlib
import threading
from unittest import mock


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
