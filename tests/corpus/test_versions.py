"""Every change makes a version, which can be opened, restored and pruned."""

import contextlib
import json
import pickle
import shutil
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.converters import Rejection, Utterance, attach, history, prune, restore, verify

from ..computing.extractors import Given
from ..converters.corpora import contents
from ..released.test_released import FOLDERS, stream, summary, utterance
from ..support import command, write


def clips(numbers, **more):
    return [Utterance(f"u{n}", text=f"Clip {n}.", speaker=f"s{n % 3}", **more) for n in numbers]


def everything(corpus):
    """All that a user can see of a corpus, as text, in which NaN equals NaN."""
    computed = {name: (c.made.tolist(), c.stale.tolist()) for name, c in corpus.computed.items()}
    records = [sorted(record.items()) for record in corpus]
    index = corpus.index.schema.types, corpus.index.to_pydict()
    own = corpus.metadata, corpus.shared, corpus.rejected(), corpus.speakers, corpus.languages
    return repr([corpus, records, index, own, corpus.arrays, computed])


def append(path, step, value):
    new = clips(
        [100 + step, 200 + step], fields={"mos": value}, language=f"{['de', 'fr'][step % 2]}"
    )
    extras = {"metadata": {f"k{step}": step}, "shared": {f"v{step}": np.ones(step + 1)}}
    write(path, [*new, Rejection(f"r{step}", "bad", "here", "No.")], append=True, **extras)


def attach_codes(path, step, _):
    arrays = {f"u{n}": np.full(1 + step, step) for n in range(step % 4 + 1)}
    attach(path, "codes", arrays, overwrite=True)


def edit_score(path, step, value):
    with contextlib.suppress(jd.InputError):  # The column may hold another type.
        jd.edit(path, [{"id": f"u{step % 4}", "mos": value}])


def restore_one(path, step, _):
    restore(path, 1 + (step + 2) % jd.Corpus(path).version)


def sizes(model, records):
    return [{"ones": np.ones(len(r["text"])), "size": len(r["text"])} for r in records]


SIZES = Given({"reads": ["text"], "arrays": ["ones"], "fields": ["size"], "extract": sizes})
CHANGES = [
    append,
    attach_codes,
    edit_score,
    lambda path, step, _: jd.edit(path, [{"id": "u0", "text": "x" * step, "speaker": f"n{step}"}]),
    lambda path, step, _: jd.compute(path, SIZES, workers=0),
    restore_one,
]


@settings(max_examples=4, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    st.lists(
        st.tuples(st.sampled_from(CHANGES), st.sampled_from([1, 2.5, -0.0, "good", [1], None])),
        min_size=4,
        max_size=7,
    ),
    st.integers(1, 4),
)
@example([(append, 1), (edit_score, 2.5), (restore_one, 0), (append, "good"), (restore_one, 0)], 3)
def test_after_any_changes_each_version_is_as_it_was(changes, keep):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "c")
        held = {1: write(path, clips(range(4)))}
        seen = {1: everything(jd.Corpus(path))}
        for step, (change, value) in enumerate(changes):
            change(path, step, value)
            corpus = jd.Corpus(path)
            assert seen.setdefault(corpus.version, everything(corpus)) == everything(corpus)
            held[corpus.version] = jd.Corpus(path)  # Nothing is read from it until the end.
        for each in history(path).versions:
            if each.command.startswith("restore"):
                assert seen[each.version] == seen[int(each.command.split()[1])]
        for version, corpus in held.items():
            copies = corpus, pickle.loads(pickle.dumps(corpus))
            assert [everything(copy) for copy in copies] == [seen[version]] * 2
        kept = prune(path, keep=keep).kept
        assert kept == tuple(seen)[-keep:]
        assert [everything(jd.Corpus(path, version=n)) for n in kept] == [seen[n] for n in kept]
        checked = verify(path)
        assert (checked.ok, checked.files) == (True, len(contents(path)))


@pytest.fixture
def path(tmp_path):
    """Version 2 has codes, version 3 other codes, and version 4 two more records."""
    write(path := tmp_path / "c", clips(range(4)))
    attach(path, "codes", {"u0": np.zeros(5000), "u1": np.zeros(5)})
    attach(path, "codes", {"u0": np.ones(3), "u1": np.zeros(5)}, overwrite=True)
    write(path, clips([4, 5]), append=True)
    return path


def test_the_history_says_when_what_and_how_much(path):
    jd.edit(path, [{"id": "u3", "mos": float("inf")}, {"id": "u2", "text": "Clip 2."}])
    assert restore(path, 2).changed == 4
    versions = history(path).versions
    assert [(each.version, each.command, each.records, each.changed) for each in versions] == [
        (1, "convert", 4, 4),
        (2, "attach codes", 4, 2),
        (3, "attach codes", 4, 1),
        (4, "convert --append", 6, 2),
        (5, "edit", 6, 1),
        (6, "restore 2", 4, 4),
    ]
    assert all(0 <= (datetime.now(UTC) - each.time).total_seconds() < 600 for each in versions)


def test_pruning_the_oldest_frees_the_bytes_that_only_it_holds(path):
    def size():
        return sum(file.stat().st_size for file in (path / "shards").iterdir())

    for keep in (3, 2, 1):
        before, oldest = size(), history(path).versions[0]
        done = prune(path, keep=keep)
        assert (done.removed, done.bytes) == ((oldest.version,), before - size())
        assert done.bytes == oldest.bytes
        assert (done.bytes > 40_000) == (oldest.version == 2)
    assert prune(path, keep=5).removed == ()


def test_a_reader_of_a_pruned_version_gets_its_data_or_is_told_why_not(path):
    old = jd.Corpus(path, version=2)
    pickled = pickle.dumps(old)
    prune(path, keep=2)
    assert old[2]["text"] == "Clip 2."
    for read in (lambda: old[0], lambda: pickle.loads(pickled), lambda: restore(path, 2)):
        with pytest.raises(jd.CorpusError, match="pruned") as error:
            read()
        assert not isinstance(error.value, jd.DamageError)


def test_numbers_go_on_after_an_overwrite_which_keeps_nothing(path):
    assert write(path, clips([9]), overwrite=True).version == 5
    assert len(list((path / "shards").iterdir())) == 2
    with pytest.raises(jd.CorpusError, match=r"no longer has version 4.*only version 5"):
        jd.Corpus(path, version=4)


def test_views_and_joins_have_versions(path):
    old, new = jd.Corpus(path, version=2), jd.Corpus(path)
    assert (old.select(ids="u1").version, jd.Corpus.concat(new.split(2)).version) == (2, 4)
    assert jd.Corpus.concat([old, new]).version == (2, 4)


def test_a_large_old_index_is_made_once(path, monkeypatch):
    monkeypatch.setattr("jaxtts_data.storage.cache.LEAST_RECORDS", 1)
    first = everything(jd.Corpus(path, version=2))
    monkeypatch.delattr("jaxtts_data.corpus.differences.rebuild")
    assert everything(jd.Corpus(path, version=2)) == first


def test_damage_to_an_earlier_version_harms_no_other(path):
    oldest = json.loads((path / "manifest.json").read_text())["history"][0]["index"]["path"]
    (path / oldest).write_bytes(b"?")
    with pytest.raises(jd.DamageError, match=oldest):
        jd.Corpus(path, version=1)
    assert len(jd.Corpus(path, version=2)[0]["codes"]) == 5000
    assert "Only earlier versions need it" in verify(path).problems[0]
    prune(path, keep=3)
    assert verify(path).ok


def test_pruning_and_restoring_keep_the_work_of_a_stopped_compute(tmp_path):
    write(path := tmp_path / "c", clips(range(90)))
    jd.edit(path, split="train")
    (stop := tmp_path / "stop").touch()

    def extract(model, records):
        if stop.exists() and any(record["id"] == "u80" for record in records):
            raise KeyboardInterrupt
        return [{"ones": np.ones(2)} for _ in records]

    extractor = Given({"reads": ["text"], "arrays": ["ones"], "extract": extract})
    with pytest.raises(KeyboardInterrupt):
        jd.compute(path, extractor, workers=0)
    restore(path, 1)
    prune(path, keep=1)
    jd.converters.upgrade(path)
    stop.unlink()
    assert jd.compute(path, extractor, workers=0).reused > 0
    assert verify(path).ok


@pytest.mark.parametrize("folder", FOLDERS[:2], ids=lambda folder: folder.name)
def test_an_earlier_format_has_one_version_which_its_first_change_keeps(folder, tmp_path):
    path = shutil.copytree(folder, tmp_path / "copy") / "corpus"
    assert [(each.version, each.changed) for each in history(path).versions] == [(1, 7)]
    before, running = everything(jd.Corpus(path)), stream(path.parent, batch_size=2, max_shapes=2)
    jd.edit(path, speaker="other", overwrite=True)
    write(path, [utterance(7), utterance(7)], append=True)
    jd.converters.upgrade(path)
    assert everything(jd.Corpus(path, version=1)) == everything(restore(path, 1).corpus) == before
    assert summary(running[1234]) == json.loads((folder / "next.json").read_text())
    batches = stream(path.parent, batch_size=2, max_shapes=2)
    assert jd.resume_step(batches, json.loads((folder / "state.json").read_text())) == 1234


def test_the_commands(path):
    assert "equals version 3: 2 records changed" in command("restore", path, 3).stdout
    assert "Removed 3 versions" in command("prune", path, "--keep", 2).stdout
    *_, appended, restored = command("history", path).stdout.splitlines()
    assert ("convert --append" in appended, restored.split()[0]) == (True, "5")
    listed = json.loads(command("history", path, "--json").stdout)["versions"]
    assert [each["version"] for each in listed] == [4, 5]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda path: jd.Corpus(path, version=5), jd.CorpusError, "no version 5. It has 1 to 4"),
        (lambda path: jd.Corpus(path, version=0), jd.OptionError, "at least 1"),
        (lambda path: jd.Corpus(path, version="2"), jd.OptionError, "whole number"),
        (lambda path: restore(path, 9), jd.CorpusError, "no version 9"),
        (lambda path: restore(jd.Corpus(path).select(ids="u0"), 1), jd.OptionError, "only some"),
        (lambda path: prune(path, keep=0), jd.OptionError, "keep must be"),
        (lambda path: prune(path / "shards", keep=1), jd.CorpusError, "inside a corpus"),
    ],
)
def test_a_mistake_changes_nothing(path, call, error, words):
    before = contents(path)
    with pytest.raises(error, match=words):
        call(path)
    assert contents(path) == before
