"""`restore` and `prune` are killed at each step, and a corpus is read while others change it."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Rejection, attach, history, prune, restore, verify

from ...converters.corpora import contents
from ...corpus.test_versions import clips, everything
from ...support import write
from .test_converting import killed_at_each


@pytest.fixture
def before(tmp_path):
    write(path := tmp_path / "before", clips(range(3)))
    attach(path, "codes", {"u0": np.zeros(2)})
    attach(path, "codes", {"u1": np.ones(2)}, overwrite=True)
    write(path, [*clips([3]), Rejection("r", "bad", "here", "No.")], append=True)
    jd.edit(path, [{"id": "u0", "speaker": "new"}])
    return path


def versions(path):
    numbers = [each.version for each in history(path).versions]
    return {number: everything(jd.Corpus(path, version=number)) for number in numbers}


def test_a_kill_at_each_step_of_restoring(before):
    seen = versions(before)
    copies = killed_at_each("os.rename", before, "restore", "COPY", 2)
    assert {jd.Corpus(path).version for path in copies} == {5, 6}
    for path in copies:
        assert verify(path).ok
        assert versions(path) in (seen, seen | {6: seen[2]})
        assert everything(restore(path, 2).corpus) == seen[2]
        assert verify(path).files == len(contents(path))


def test_a_kill_at_each_step_of_pruning(before, tmp_path):
    seen, clean = versions(before), shutil.copytree(before, tmp_path / "clean")
    prune(clean, keep=2)
    copies = killed_at_each("os.rename os.remove", before, "prune", "COPY", "--keep", 2)
    assert {len(history(path).versions) for path in copies} == {5, 2}
    assert len(copies) >= 8
    for path in copies:
        assert verify(path).ok
        assert versions(path) in (seen, {4: seen[4], 5: seen[5]})
        prune(path, keep=2)
        assert contents(path) == contents(clean)


KEEP_CHANGING = """
import sys
import jaxtts_data as jd

for version in range(2, 14):
    jd.converters.attach(sys.argv[1], "codes", {"u0": [version]}, overwrite=True)
    jd.converters.prune(sys.argv[1], keep=2)
"""


def test_a_reader_gets_its_own_data_or_hears_that_it_was_pruned(tmp_path):
    write(path := tmp_path / "c", clips(range(3)))
    read, errors = set(), []
    with subprocess.Popen([sys.executable, "-c", KEEP_CHANGING, path]) as writer:
        while writer.poll() is None:
            newest = jd.Corpus(path).version
            for version in range(max(2, newest - 2), newest + 1):
                try:
                    corpus = pickle.loads(pickle.dumps(jd.Corpus(path, version=version)))
                    assert (corpus[0]["codes"].tolist(), corpus.rejected()) == ([version], [])
                    read.add(version)
                except jd.CorpusError as error:
                    errors.append(error)
    assert (writer.returncode, bool(read), bool(errors)) == (0, True, True)
    assert not [e for e in errors if isinstance(e, jd.DamageError) or "pruned" not in str(e)]
