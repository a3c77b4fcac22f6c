"""`export` writes plain files, which convert to the same corpus."""

import io
import json
import sys
import threading
from unittest import mock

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


SPLITS = ["train", "dev-clean", "", "dev_clean", "all", "验证/1"]
NAMES = ["train", "dev_clean_", "unsplit", "dev_clean", "all_", "验证_1"]
ODD_ARRAYS = [
    np.arange(6, dtype=np.int16).reshape(2, 3),
    np.array([2**62 + 1]),
    np.zeros((0, 4), np.float16),
    np.array(True),
    np.array([[0.5], [np.nan]]),
    np.ones((3, 2)),
]


def in_splits(dst, **options):
    """The last split has no audio."""
    rows = [
        row.replace(split=split, arrays={**row.arrays, "odd": odd, "codes": ODD_ARRAYS[0]})
        for row, split, odd in zip(varied_rows(), SPLITS, ODD_ARRAYS, strict=True)
    ]
    rows.append(Utterance("last", text="No audio.", split="train", fields={"mos": 3.5}))
    return write(rows, dst, metadata={"m": 1}, shared={"s": np.eye(2)}, **options)[0]


@pytest.mark.parametrize(
    ("format", "codec"), [("files", "pcm16"), ("parquet", "pcm16"), ("parquet", "float32")]
)
def test_splits_and_odd_values_come_back_in_order(format, codec, tmp_path):
    done = export(in_splits(tmp_path / "a", codec=codec), tmp_path / "out", format=format)
    assert done.splits == dict(zip(SPLITS, NAMES, strict=True))
    _, summary = convert(tmp_path / "out", tmp_path / "b")
    assert contents(tmp_path / "b") == contents(tmp_path / "a")
    assert (summary.format, summary.warnings, summary.others) == ("exported", (), ())


@pytest.mark.parametrize("format", ["files", "parquet"])
def test_datasets_opens_an_export_with_its_splits_apart(format, tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    # To list audio files it imports an encoder, which needs FFmpeg and is not called.
    monkeypatch.setitem(sys.modules, "torchcodec.encoders", mock.Mock())
    corpus = in_splits(tmp_path / "a")
    export(corpus, tmp_path / "out", format=format)
    opened = datasets.load_dataset(str(tmp_path / "out"), cache_dir=tmp_path / "cache")
    assert sorted(opened) == sorted(NAMES)
    for split, name in zip(SPLITS, NAMES, strict=True):
        assert isinstance(opened[name].features["audio"], datasets.Audio)
        rows = opened[name].cast_column("audio", datasets.Audio(decode=False))
        for row, record in zip(rows, corpus.select(split=split), strict=True):
            assert (row["id"], row["text"], row["split"]) == (record["id"], record["text"], split)
            assert bool(row["audio"]) == ("audio" in record)
            if audio := row["audio"]:
                file = io.BytesIO(audio["bytes"]) if format == "parquet" else audio["path"]
                np.testing.assert_array_equal(soundfile.read(file)[0], record["audio"])
            if format == "parquet" and "codes" in record:
                assert row["codes"] == record["codes"].tolist()


def test_an_export_that_is_newer_or_lacks_a_table_is_refused(corpus, tmp_path):
    out = export(corpus, tmp_path / "out", format="parquet").path
    (out / "data/train-00000-of-00001.parquet").unlink()
    with pytest.raises(jd.InputError, match="is missing"):
        convert(out)
    about = out / "corpus.json"
    about.write_text(about.read_text().replace('"version": 2', '"version": 3'))
    with pytest.raises(jd.InputError, match="Upgrade"):
        convert(out)
