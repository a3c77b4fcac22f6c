import pickle
import threading

import pytest

import jaxtts_data as jd

from ..support import assert_same, clip, finish_caching, write, xtts


def test_a_batch_has_64_reads_of_an_object_store_under_way(gcs, tmp_path):
    write(tmp_path / "c", [clip(n, 0.6) for n in range(128)])
    url = gcs.put_folder(tmp_path / "c", "c")
    batches = jd.Batches(jd.Corpus(url), xtts(), batch_size=128)
    batches[0]  # Opening a shard takes requests of its own.
    all_64 = threading.Barrier(64, timeout=60)
    waiting, counts = set(), []

    def answer_64_at_a_time(request):
        waiting.add(threading.get_ident())
        counts.append(len(waiting))
        all_64.wait()
        waiting.remove(threading.get_ident())

    gcs.fault = answer_64_at_a_time
    assert batches[1]["example_mask"].all()
    assert (len(counts), max(counts)) == (128, 64)


@pytest.mark.parametrize("chosen", [None, 4])
def test_reads_take_threads_only_while_the_cache_misses(gcs, tmp_path, monkeypatch, chosen):
    write(tmp_path / "c", [clip(n, 0.1) for n in range(16)])
    local = write(tmp_path / "c", [clip(16, 0.1)], append=True)
    url = gcs.put_folder(tmp_path / "c", "c")
    # A worker gets its corpus by pickle.
    corpus = pickle.loads(pickle.dumps(jd.Corpus(url, cache_bytes=10**9, reads_at_once=chosen)))
    batches, expected = (
        jd.Batches(c.select(positions=range(16)), jd.recipes.TextToSpeech(), batch_size=8)
        for c in (corpus, local)
    )
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda self: (started.append(self), start(self)))

    def takes_threads(step):
        started.clear()
        assert_same(batches[step], expected[step])
        finish_caching()
        return any(thread.name.startswith("jaxtts-read") for thread in started)

    taken = [takes_threads(step) for step in range(40)]
    assert (taken[0], taken[-1]) == (True, chosen is not None)
    corpus[16]  # Its shard has no copy yet.
    assert takes_threads(40)
