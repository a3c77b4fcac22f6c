import threading

import jaxtts_data as jd

from ..support import clip, write, xtts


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
