"""A corpus on a real S3 server is the corpus that a disk would hold."""

import numpy as np

import jaxtts_data as jd

from ...converters.corpora import contents
from ...support import assert_same, speech, write, xtts


def test_the_files_and_batches_are_those_of_a_disk(server, s3, tmp_path):
    url = f"{s3}/a b+c%#?é"
    for dst in (tmp_path / "c", url):
        write(dst, speech(), shared={"s": np.arange(2)})
    assert server.contents(url) == contents(tmp_path / "c")
    here, there = (
        jd.Batches(jd.Corpus(path), xtts(), batch_size=8, epochs=1)
        for path in (tmp_path / "c", url)
    )
    assert here.fingerprint == there.fingerprint
    for step, batch in enumerate(jd.loader(there)):
        assert_same(batch, here[step])
    assert step == len(here) - 1
    assert jd.converters.verify(url).ok
