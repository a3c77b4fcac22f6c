"""The versions of a corpus in an object store are those that it has on a disk."""

import pickle

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import attach, history, prune, restore

from ..converters.corpora import contents
from ..corpus.test_versions import clips, everything
from ..support import write
from .emulator import BUCKET

URL = f"gs://{BUCKET}/c"


def test_changing_restoring_and_pruning(gcs, tmp_path):
    write(here := tmp_path / "c", clips(range(3)))
    attach(here, "codes", {"u0": np.zeros(2)})
    gcs.put_folder(here, "c")
    opened, seen = pickle.dumps(jd.Corpus(URL)), everything(jd.Corpus(here))
    for path in (here, URL):
        attach(path, "codes", {"u1": np.ones(2)}, overwrite=True)
        jd.edit(path, [{"id": "u0", "speaker": "new"}])
        assert everything(restore(path, 2).corpus) == seen
    assert everything(pickle.loads(opened)) == seen
    assert [each.bytes for each in history(URL).versions] == [
        each.bytes for each in history(here).versions
    ]
    old = jd.Corpus(URL, version=3)
    assert prune(URL, keep=1).bytes == prune(here, keep=1).bytes
    assert gcs.contents("c") == contents(here)
    assert everything(jd.Corpus(URL)) == seen
    with pytest.raises(jd.CorpusError, match="this version was pruned"):
        old[1]
