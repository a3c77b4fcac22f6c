"""`export` writes plain files, which convert to the same corpus."""

import json
import threading

import numpy as np
import pytest
import soundfile

import jaxtts_data as jd
from jaxtts_data.converters import Utterance, export

from .. import support
from ..computing.conftest import clips
from ..computing.extractors import Letters
from ..converters.corpora import (
    CLIPS,
    RATE,
    contents,
    convert,
    put,
    varied_rows,
    write,
    write_varied,
)


@pytest.fixture
def corpus(tmp_path):
    return write_varied(tmp_path / "dst")


@pytest.mark.parametrize(
    ("codec", "format"), [("pcm16", "wav"), ("flac", "flac"), ("float32", "wav")]
)
def test_an_export_converts_to_the_same_corpus(codec, format, tmp_path):
    first, _ = write(
        varied_rows(), tmp_path / "a", codec=codec, metadata={"m": 1}, shared={"../s": np.eye(2)}
    )
    export(tmp_path / "a", tmp_path / "out", audio_format=format)
    second, summary = convert(tmp_path / "out", tmp_path / "b", codec=codec)
    assert contents(tmp_path / "b") == contents(tmp_path / "a")
    assert (summary.format, repr(second)) == ("exported", repr(first))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "out"]


def test_an_export_is_bit_exact_and_plain(corpus, tmp_path):
    view = jd.Corpus(corpus).select(speaker="19")
    assert export(view, tmp_path / "out").records == 3
    lines = (tmp_path / "out/metadata.jsonl").read_text().splitlines()
    for row, clip in zip(map(json.loads, lines), CLIPS[:3], strict=True):
        audio, rate = soundfile.read(tmp_path / "out" / row["file_name"], dtype="int16")
        assert (audio.tolist(), rate) == (clip.audio.tolist(), RATE)
    with pytest.raises(jd.CorpusError, match="not empty"):
        export(corpus, tmp_path / "out")


def test_a_failed_export_leaves_nothing(corpus, tmp_path):
    (shard,) = corpus.glob("shards/*.arrayrecord")
    put(shard, shard.read_bytes().replace(b'"007"', b'"008"'))
    with pytest.raises(jd.DamageError):
        export(corpus, tmp_path / "out")
    assert not contents(tmp_path / "out")


def test_of_two_exports_to_one_folder_one_is_refused(tmp_path):
    corpora = [
        support.write(tmp_path / str(n), [support.clip(n, 0.01, id="same")]) for n in range(2)
    ]
    for attempt in range(30):
        out, barrier, done = tmp_path / f"out{attempt}", threading.Barrier(2), []

        def work(corpus, out=out, barrier=barrier, done=done):
            barrier.wait()
            try:
                export(corpus, out)
            except jd.CorpusError:
                return
            done.append(corpus)

        threads = [threading.Thread(target=work, args=(corpus,)) for corpus in corpora]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        (winner,) = done
        np.testing.assert_array_equal(soundfile.read(out / "audio/same.wav")[0], winner[0]["audio"])


def test_a_float32_export_converts_back_as_float32(tmp_path):
    corpus = support.write(
        tmp_path / "a", [support.clip(0, audio=np.array([1.5, 1e-7]))], codec="float32"
    )
    export(corpus, tmp_path / "out")
    assert not jd.converters.convert(tmp_path / "out", tmp_path / "b", workers=0).notes
    assert repr(jd.Corpus(tmp_path / "b")) == repr(corpus)
    summary = jd.converters.convert(tmp_path / "out", tmp_path / "c", codec="pcm16", workers=0)
    assert "rounded_to_16_bits" in summary.notes


def test_worker_processes_export_the_same_files(tmp_path):
    """Enough records for several tasks, and a view that is not the whole folder."""
    texts = (Utterance(f"text-{n}", text=f"Line {n}.", speaker=str(n % 9)) for n in range(1200))
    whole, _ = write([*varied_rows(), *texts], tmp_path / "corpus")
    view = whole.select(np.arange(len(whole)) % 7 != 1)
    export(view, tmp_path / "here")
    with support.as_a_large_job():
        assert export(view, tmp_path / "workers").records == len(view)
    assert contents(tmp_path / "workers") == contents(tmp_path / "here")


def test_stale_arrays_are_not_exported(tmp_path):
    path, out = tmp_path / "c", tmp_path / "out"
    support.write(path, clips(["one", "two"]))
    jd.compute(path, Letters(), workers=0)
    jd.edit(path, {"id": ["c0"], "text": ["new"]})
    with pytest.raises(jd.CorpusError, match="'letters' is stale in 1 record"):
        export(path, out)
    corpus = jd.Corpus(path)
    assert export(corpus.select(~corpus.computed["letters"].stale), out).records == 1
