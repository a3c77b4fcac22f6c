"""`compute` on a cluster and in an object store, and when its commit is interrupted."""

import shutil
import sys
from unittest import mock

import cloudpickle
import pytest

import jaxtts_data as jd

from ..converters.corpora import timeless
from ..converters.test_cluster import shared_cluster  # noqa: F401
from ..storage.conftest import gcs  # noqa: F401
from ..support import write
from .conftest import clips
from .extractors import Letters


def expected(path, **options):
    """The files that computing a copy of a corpus in this process leaves."""
    copy = shutil.copytree(path, path.with_name("copy"))
    jd.compute(copy, Letters(**options), workers=0)
    return files(copy)


def files(folder):
    names = [*folder.glob("shards/*"), folder / "index.parquet", folder / "manifest.json"]
    return timeless({file.name: file.read_bytes() for file in names})


def test_a_stop_within_the_commit_is_finished_by_the_next_run(path, monkeypatch):
    wanted = expected(path)
    with monkeypatch.context() as patch:
        patch.setattr("jaxtts_data.corpus.commit.settle", mock.Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            jd.compute(path, Letters(), workers=0)
    assert jd.compute(path, Letters(), workers=0).computed == 0
    assert files(path) == wanted


def test_a_dask_cluster_gives_the_same_bytes(dst, shared_cluster):  # noqa: F811
    write(dst, clips(["some words"] * 40))
    wanted = expected(dst)
    # The cluster's workers cannot import the tests, so they are sent the class itself.
    module = sys.modules[Letters.__module__]
    cloudpickle.register_pickle_by_value(module)
    try:
        jd.compute(dst, Letters(), scheduler=shared_cluster.address)
    finally:
        cloudpickle.unregister_pickle_by_value(module)
    assert files(dst) == wanted


def test_a_corpus_in_an_object_store_is_computed_and_edited(path, gcs):  # noqa: F811
    url = gcs.put_folder(path, "speech")
    for corpus in (path, url):
        jd.compute(corpus, Letters(), workers=0)
        jd.edit(corpus, {"id": ["c1"], "text": ["new"]})
        assert jd.compute(corpus, Letters(), workers=0).computed == 1
    assert repr(jd.Corpus(url)) == repr(jd.Corpus(path))
    assert jd.converters.verify(url).ok
