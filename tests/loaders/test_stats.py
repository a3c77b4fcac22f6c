"""How a user sees whether loading holds training up."""

import jax
import numpy as np

import jaxtts_data as jd

from ..support import Lengths, first


def test_stats_count_the_waiting_after_the_first_batch(labels, monkeypatch):
    batches = jd.Batches(first(labels, 8), Lengths(np.full(8, 4)), batch_size=2)
    with iter(jd.loader(batches)) as stream:
        assert stream.stats.waiting == 0
        times = iter([0, 5, 8, 9, 10, 13])  # When each batch is asked for, and when it comes.
        clock = type("Clock", (), {"perf_counter": lambda: next(times)})
        monkeypatch.setattr("jaxtts_data.loaders.data_loader.time", clock)
        next(stream), next(stream)
        earlier = stream.stats
        next(stream)
    assert earlier == jd.LoaderStats(steps=1, seconds=4, waited_seconds=1, startup_seconds=5)
    assert (stream.stats.waiting, (stream.stats - earlier).waiting) == (0.5, 0.75)
    assert str(stream.stats) == "Waited for data 50.0% of the time: 4.00 of 8.00 s, over 2 steps"


def test_loading_has_names_in_the_profiler(labels, tmp_path):
    batches = jd.Batches(first(labels, 8), Lengths(np.full(8, 4)), batch_size=2, epochs=1)
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
    with jax.profiler.trace(tmp_path):
        assert len([*jd.loader(batches, sharding=rows)]) == 4
    trace = jax.profiler.ProfileData.from_file(str(next(tmp_path.rglob("*.xplane.pb"))))
    names = [event.name for plane in trace.planes for line in plane.lines for event in line.events]
    assert [names.count(f"jaxtts_data.{name}") for name in ("load", "place", "wait")] == [4, 4, 4]
