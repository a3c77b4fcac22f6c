"""Writing from Python, and what may be at the destination."""

import os
import subprocess
import sys

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import RejectedError, Rejection, Utterance

from .corpora import RATE, column, contents, encoded, noise, pcm, put, write


@pytest.fixture
def small_tasks(monkeypatch):
    """A shard then has 100 rows, and not 1,000."""
    monkeypatch.setattr("jaxtts_data.converters.pipeline.tasks._TASK_ROWS", (100, 800))


def texts(*ids):
    return [Utterance(id, text=f"Text of {id}") for id in ids]


def test_every_kind_of_audio(tmp_path, dst, capfd):
    samples = noise(0)
    kinds = [
        put(tmp_path / "a.flac", samples),
        str(tmp_path / "a.flac"),
        encoded(samples),
        samples,
        samples / 32768,
        samples.astype(np.int32) << 16,
        np.stack([samples, samples]),
        np.stack([samples, samples], axis=1),
        (samples / 32768).tolist(),
    ]
    rows = (Utterance(n, audio=audio, sample_rate=RATE) for n, audio in enumerate(kinds))
    corpus, summary = write(rows, dst, language="en")
    assert [pcm(record).tolist() for record in corpus] == [samples.tolist()] * len(kinds)
    assert (corpus[0]["id"], corpus[0]["text"], corpus[0]["language"]) == ("0", "", "en")
    assert (summary.records, summary.seconds) == (9, pytest.approx(9 * 0.05))
    assert capfd.readouterr() == ("", "")


def test_a_worker_loads_nothing_that_only_reading_a_corpus_needs(dst, small_tasks):
    def note_imports(row):
        slow = {"pandas", "pyarrow.compute", "jaxtts_data.corpus.folder"} & sys.modules.keys()
        return row.replace(text=f"Loaded {sorted(slow)}")

    arrays, fields = {"pitch": np.ones(2)}, {"score": 0.5, "good": True}
    rows = (Utterance(n, arrays=arrays, fields=fields, prepare=note_imports) for n in range(101))
    corpus, summary = write(rows, dst, workers=1)
    assert (summary.shards, corpus[100]["text"]) == (2, "Loaded []")
    assert str(summary).startswith("Wrote 101 records (no audio) in 2 shards")


@pytest.mark.parametrize(
    "values",
    [(True, False), (0, 1 - 2**63), (-0.5, float("inf")), ("é𝄞", ""), (None, None)],
    ids=repr,
)
def test_the_index_has_each_kind_of_field_with_its_gaps(dst, values):
    cells = [(*values, None)[n * n % 7 % 3] for n in range(20)]
    rows = (Utterance(n, text="Hi", fields={"kind": cell}) for n, cell in enumerate(cells))
    assert repr(column(write(rows, dst)[0], "kind")) == repr(cells)


def test_arrays_fields_and_what_the_corpus_shares(tmp_path, dst):
    np.save(tmp_path / "codes.npy", np.ones((2, 3), ">i2"))
    buffer = np.zeros(2, np.float32)

    def rows():
        for n in range(3):
            buffer[:] = n
            arrays = {"codes": tmp_path / "codes.npy", "vector": buffer}
            yield Utterance(f"u{n}", arrays=arrays, fields={"score": np.float32(n)})

    corpus, _ = write(rows(), dst, metadata={"phones": ("a", "b")}, shared={"tags": np.eye(2)})
    assert [record["vector"][0] for record in corpus] == column(corpus, "score") == [0, 1, 2]
    assert ("audio" in corpus[0], corpus[0]["codes"].tolist()) == (False, [[1, 1, 1]] * 2)
    assert (corpus.metadata, corpus.shared["tags"].shape) == ({"phones": ["a", "b"]}, (2, 2))


def test_prepare_runs_in_a_worker_and_may_reject(dst):
    def align(utterance):
        if len(utterance.arrays["pitch"]) < 2:
            raise RejectedError("too_short", "One frame.")
        return utterance.replace(arrays={"pitch": utterance.arrays["pitch"][:2]}, notes=("cut",))

    rows = [Utterance(f"u{n}", arrays={"pitch": np.ones(n)}, prepare=align) for n in (1, 3)]
    corpus, summary = write([*rows, Rejection("x", "lost", "here", "Gone.")], dst, workers=1)
    assert corpus.lengths("pitch").tolist() == [2]
    assert (summary.rejected, summary.notes) == ({"too_short": 1, "lost": 1}, {"cut": 1})
    assert "Rejected 2 rows: 1 lost, 1 too_short" in str(summary)


def test_bad_rows(tmp_path, dst):
    np.save(tmp_path / "objects.npy", np.array([tmp_path]), allow_pickle=True)
    rows = {
        "blank_id": Utterance(" ", text="x"),
        "empty_record": Utterance("a"),
        "invalid_record": Utterance("b", text="\ud800"),
        "missing_array": Utterance("c", arrays={"x": tmp_path / "gone.npy"}),
        "bad_array": Utterance("d", arrays={"x": tmp_path / "objects.npy"}),
        "missing_audio": Utterance("e", audio=tmp_path),
        "not_audio": Utterance("f", audio=np.ones((80, 100)), sample_rate=RATE),
        "empty_audio": Utterance("g", audio=np.ones(0), sample_rate=RATE),
        "nan_audio": Utterance("h", audio=np.array([0, np.inf]), sample_rate=RATE),
    }
    corpus, _ = write([*rows.values(), *texts("good")], dst)
    assert [entry["reason"] for entry in corpus.rejected()] == list(rows)
    with pytest.raises(jd.InputError, match=r"item 2: The id is blank.*\n.*--strict"):
        write([*texts("good"), *rows.values()], tmp_path / "strict", strict=True)
    assert not (tmp_path / "strict/manifest.json").exists()


@pytest.mark.parametrize(
    ("rows", "options", "error", "message"),
    [
        ([], {}, jd.InputError, "no rows"),
        ([{"id": "a"}], {}, jd.InputError, "Item 1 is a dict"),
        ([Utterance("a", audio=noise(0))], {}, jd.InputError, "needs .*sample_rate"),
        ([Utterance("a", fields={"duration": 1})], {}, jd.InputError, "'duration' cannot name"),
        (texts("a"), {"metadata": {"x": {1}}}, jd.InputError, "JSON"),
        (texts("a"), {"codec": "mp3"}, jd.OptionError, "pcm16"),
        (texts("a"), {"sample_rate": 22.05}, jd.OptionError, "--sample-rate"),
        (texts("a"), {"workers": -1}, jd.OptionError, "--workers"),
        (texts("a"), {"append": True, "overwrite": True}, jd.OptionError, "contradict"),
    ],
)
def test_mistakes_leave_nothing_behind(rows, options, error, message, dst):
    with pytest.raises(error, match=message):
        write(rows, dst, **options)
    assert not dst.exists()


def test_the_corpus_does_not_depend_on_the_workers(tmp_path, small_tasks):
    rows = [
        Utterance(f"u{n % 240}", audio=encoded(noise(n, 50))[: 100 + 2 * n]) for n in range(250)
    ]
    for workers in (0, 2):
        _, summary = write(rows, tmp_path / str(workers), workers=workers)
    assert (summary.shards, summary.rejected) == (3, {"truncated_audio": 22, "duplicate_id": 10})
    assert contents(tmp_path / "0") == contents(tmp_path / "2")


def test_a_script_needs_no_guard_and_loads_no_framework(tmp_path):
    put(tmp_path / "src/a.wav", noise(0))
    script = """
import sys
import jaxtts_data as jd
print(jd.converters.convert("src", "dst", workers=2).records, jd.converters.verify("dst").ok)
print({"jax", "grain", "torch"} & sys.modules.keys())
"""
    command = [sys.executable, "-W", "error", put(tmp_path / "script.py", script)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1 True\nset()\n", "")


def test_a_corpus_is_replaced_only_on_request_and_only_when_complete(tmp_path, dst, small_tasks):
    write(texts("old"), dst)
    before = contents(dst)
    with pytest.raises(jd.CorpusError, match="--overwrite"):
        write(texts("new"), dst)
    with pytest.raises(jd.InputError):
        write([Utterance("")], dst, overwrite=True)
    assert contents(dst) == before

    def rows():
        yield from texts(*map(str, range(210)))
        assert column(jd.Corpus(dst), "id") == ["old"]
        with pytest.raises(jd.CorpusError, match="Another process is writing"):
            write(texts("intruder"), dst, overwrite=True)

    write(rows(), dst, overwrite=True)
    write(texts(*map(str, range(210))), tmp_path / "fresh")
    unnumbered = {"manifest.json": b""}  # Its version goes on from the one that was replaced.
    assert contents(dst) | unnumbered == contents(tmp_path / "fresh") | unnumbered


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json", "shards/mine.tar", "unfinished/a"])
def test_a_folder_that_is_not_a_corpus_is_left_alone(name, dst):
    put(dst / name, "{}")
    with pytest.raises(jd.CorpusError, match="is not a corpus"):
        write(texts("a"), dst, overwrite=True)
    assert contents(dst) == {name: b"{}"}


@pytest.mark.parametrize("name", ["manifest.json", "index.parquet"])
def test_a_damaged_corpus_can_be_overwritten_but_not_appended_to(name, dst):
    write(texts("old"), dst)
    put(dst / name, "oops")
    with pytest.raises(jd.DamageError):
        write(texts("new"), dst, append=True)
    assert column(write(texts("new"), dst, overwrite=True)[0], "id") == ["new"]


def test_append(tmp_path, dst):
    write([*texts("a"), Utterance("")], dst, append=True)
    corpus, summary = write(texts("a", "b"), dst, append=True)
    assert (summary.records, summary.rejected) == (1, {"duplicate_id": 1})
    assert [entry["reason"] for entry in corpus.rejected()] == ["blank_id", "duplicate_id"]
    assert repr(corpus) == repr(write(texts("a", "b"), tmp_path / "once")[0])
    assert jd.converters.verify(dst).ok


@pytest.mark.parametrize("change", ["audio", "text", "option", "shard"])
def test_a_resumed_run_notices_changes(change, tmp_path, dst, small_tasks):
    file = put(tmp_path / "a.wav", noise(0))

    def rows(text="x", stop=False):
        yield Utterance("first", text=text, audio=file)
        yield from (Utterance(str(n), text="x") for n in range(210))
        if stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(rows(stop=True), dst)
    if change == "audio":
        put(file, noise(1))
        os.utime(file, (1, 1))
    if change == "shard":
        shard = next(dst.glob("shards/00000-*.arrayrecord"))
        put(shard, shard.read_bytes().replace(b"first", b"worst"))
    text, codec = "y" if change == "text" else "x", "flac" if change == "option" else "pcm16"
    _, summary = write(rows(text), dst, codec=codec)
    assert (summary.reused_shards, summary.stale_shards) == (change != "option", change != "shard")
    write(rows(text), tmp_path / "clean", codec=codec)
    assert contents(dst) == contents(tmp_path / "clean")
