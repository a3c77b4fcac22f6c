"""A corpus on a real S3 server is the corpus that a disk would hold."""

import re
from pathlib import Path

import numpy as np

import jaxtts_data as jd

from ...converters.corpora import contents
from ...support import assert_same, command, speech, write, xtts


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


def test_the_examples_of_the_manual(s3, tmp_path):
    page = (Path(__file__).parents[3] / "docs/cloud.md").read_text(encoding="utf-8")
    jd.converters.synthesize(tmp_path / "LJSpeech-1.1", 10)
    for line in re.findall(r"^jaxtts-data (.*s3://.*)", page, re.MULTILINE):
        result = command(*line.replace("s3://my-bucket", s3).split(), cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    assert len(jd.Corpus(f"{s3}/ljspeech")) == 10
