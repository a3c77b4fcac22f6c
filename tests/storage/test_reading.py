"""A corpus in a bucket gives what the same corpus gives on disk, or a clear error."""

import itertools
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.storage.urls import locate

from ..converters.corpora import contents
from ..released.test_released import stream
from ..support import assert_same, clip, command, damage, flip_bit, python, write, xtts
from .emulator import BUCKET, Object


def first_shard(gcs):
    return min(name for name in gcs.objects if name.endswith(".arrayrecord"))


def test_batches_are_those_of_the_local_corpus(gcs, url, corpus):
    remote = jd.Corpus(url)
    assert not gcs.seen("range")
    assert repr(remote) == repr(corpus)
    assert len(pickle.dumps(remote)) < 500
    here, there = (jd.Batches(c, xtts(), batch_size=8, epochs=1) for c in (corpus, remote))
    assert here.fingerprint == there.fingerprint
    for step, batch in enumerate(jd.loader(there)):
        assert_same(batch, here[step])
    assert step == len(here) - 1


def test_a_record_costs_one_request_and_the_index_is_fetched_once(gcs, url):
    corpus = jd.Corpus(url)
    for position in range(10):
        corpus[position]
    assert len(gcs.seen("range")) == 10
    assert len(gcs.seen("read", ".table")) == 1
    script = (
        "import pickle, sys; corpus = pickle.loads(bytes.fromhex(sys.argv[1]));"
        "print(corpus[3]['id'])"
    )
    assert python("-c", script, pickle.dumps(corpus).hex()).stdout == "clip-3\n"
    assert len(jd.Corpus(Path(url + "/"))) == 60
    assert len(gcs.seen("read", "index.parquet")) == 1
    assert {request.authorization for request in gcs.requests} == {None}


def test_of_a_shard_of_format_1_only_the_records_that_are_read_are_fetched(gcs):
    local = Path(__file__).parents[1] / "released/v1/corpus"
    corpus = jd.Corpus(gcs.put_folder(local, "old"))
    for there, here in zip(list(corpus), jd.Corpus(local), strict=True):
        assert_same(there, here)
    # A footer takes two requests, and each record has an attached array.
    assert len(gcs.seen("range")) == 4 * 2 + 2 * 7
    gcs.requests.clear()
    list(corpus)
    assert len(gcs.seen("range")) == 2 * 7


def test_damage_in_a_shard_of_format_1_costs_one_row(gcs, tmp_path):
    local = shutil.copytree(Path(__file__).parents[1] / "released/v1/corpus", tmp_path / "corpus")
    flip_bit(local, b'"id":"clip-1","text"')
    options = {"batch_size": 7, "epochs": 1, "max_shapes": 1, "on_error": "mask"}
    here = stream(tmp_path, **options)[0]
    assert sorted(here["record_id"]) == [-1, 0, 2, 3, 4, 5, 6]
    assert_same(stream(locate(gcs.put_folder(local, "old/corpus")).parent, **options)[0], here)


def test_a_forked_worker_has_connections_of_its_own(url):
    script = (
        "import multiprocessing, sys, jaxtts_data as jd\n"
        "corpus = jd.Corpus(sys.argv[1]); corpus[0]\n"
        "def read(n): return corpus[n]['id'] == f'clip-{n}'\n"
        "with multiprocessing.get_context('fork').Pool(3) as p: print(sum(p.map(read, range(60))))"
    )
    assert python("-c", script, url).stdout == "60\n"


def test_a_spoilt_or_unwritable_index_cache_costs_only_a_fetch(url, tmp_path, monkeypatch, caplog):
    jd.Corpus(url)
    (copy,) = (path for path in tmp_path.glob("cache/indexes/*") if not path.suffix)
    copy.write_bytes(b"spoilt")
    assert jd.Corpus(url)[0]["id"] == "clip-0"
    monkeypatch.setenv("JAXTTS_CACHE_DIR", str(copy))
    assert jd.Corpus(url)[0]["id"] == "clip-0"
    assert "cannot be written" in caplog.text


@pytest.mark.parametrize("codec", ["pcm16", "flac", "float32"])
def test_every_kind_of_record(gcs, tmp_path, codec):
    rows = [
        clip(0, 4.0, fields={"score": 1, "tags": ["é", None]}),
        clip(1, 0.1, fields={"score": 0.5}, arrays={"codes": np.ones((2, 3), np.int16)}),
        Utterance("words", text="Text alone.", arrays={"none": np.zeros(0)}),
    ]
    write(tmp_path / "c", rows, codec=codec, shared={"table": np.arange(3)})
    jd.converters.attach(tmp_path / "c", "pitch", {"clip-1": np.arange(5.0)})
    remote = jd.Corpus(gcs.put_folder(tmp_path / "c", "a b+c%"))
    for one, other in zip(remote, jd.Corpus(tmp_path / "c"), strict=True):
        assert_same(one, other)
    assert remote.shared["table"].tolist() == [0, 1, 2]


def test_records_at_every_place_in_a_block(gcs, tmp_path):
    """Each record starts a byte earlier in its 64 KiB block than the last, across the boundary."""

    def stored(name, sizes):
        arrays = (np.arange(size).astype(np.uint8) for size in sizes)
        rows = (Utterance(f"{n:03d}", arrays={"a": a}) for n, a in enumerate(arrays))
        return write(tmp_path / name, rows)

    stored("probe", [65_000] * 2)
    data = next(tmp_path.glob("probe/shards/*")).read_bytes()
    first, second = (found.start() for found in re.finditer(b"__metadata__", data))
    step = 65_000 + 65_536 - 24 - 1 - (second - first - 24 * (second > 65_536))
    local = stored("c", [step - 10, *[step] * 119])
    for one, other in zip(jd.Corpus(gcs.put_folder(tmp_path / "c", "c")), local, strict=True):
        assert_same(one, other)


def test_no_flipped_bit_gives_wrong_data(gcs, tmp_path):
    rows = [clip(n, 0.001, text="a", arrays={"b": np.arange(2)}, fields={"c": 1}) for n in (0, 1)]
    expected = write(tmp_path / "c", rows)[1]
    url = gcs.put_folder(tmp_path / "c", "c")
    stored = gcs.objects[first_shard(gcs)]
    sound, caught = stored.data, 0
    start = sound.rindex(b"__metadata__") - 60
    opened = jd.Corpus(url)
    opened[0]
    record, footer = range(start, start + 400), range(start + 400, start + 600, 3)
    for place in (*record, *footer, *range(65_536 + 24, 65_536 + 90, 3)):
        stored.data = sound[:place] + bytes([sound[place] ^ 1 << place % 8]) + sound[place + 1 :]
        try:
            found = (opened if place in record else jd.Corpus(url))[1]
        except jd.DamageError:
            caught += 1
        else:
            assert_same(found, expected)
    assert caught > 300


def test_damage_is_named_masked_and_found_by_verify(gcs, own_folder):
    shard = damage(own_folder, "clip-7")
    url = gcs.put_folder(own_folder, "c")
    with pytest.raises(jd.DamageError, match=f"{url}/shards/{shard.name}: record 7 .'clip-7'"):
        jd.Corpus(url)[7]
    batches = jd.Batches(jd.Corpus(url), xtts(), batch_size=8, epochs=1, on_error="mask")
    assert sum(batches[step]["example_mask"].sum() for step in range(len(batches))) == 59
    assert jd.converters.verify(url).damaged_ids == ("clip-7",)


@pytest.mark.parametrize(("kept", "cause"), [(None, "is missing"), (9, "has 9 bytes instead")])
def test_a_lost_shard_is_damage(gcs, url, kept, cause):
    name = first_shard(gcs)
    data = gcs.objects.pop(name).data
    if kept:
        gcs.objects[name] = Object(data[:kept])
    with pytest.raises(jd.DamageError, match=cause):
        jd.Corpus(url)[0]


def test_a_damaged_index_is_not_kept(gcs, url, tmp_path):
    gcs.objects["speech/index.parquet"].data += b"x"
    with pytest.raises(jd.DamageError, match=r"index\.parquet was changed"):
        jd.Corpus(url)
    assert {path.suffix for path in tmp_path.glob("cache/indexes/*")} == {".lock"}


def test_passing_faults_are_retried(gcs, url, corpus):
    faults = itertools.cycle(
        ["cut", None, "cut", None, None, 503, None, "drop", 429, None, "cut", None]
    )
    gcs.fault = lambda request: next(faults)
    assert_same(jd.Corpus(url)[5], corpus[5])
    assert len(gcs.requests) == 12


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (503, "failed . times.*503.*RETRY_SECONDS"),
        ("drop", "failed . times"),
        (403, "Viewer"),
        (200, "no answer of Cloud Storage"),
    ],
)
def test_a_lasting_fault_is_not_damage(gcs, url, monkeypatch, fault, message):
    batches = jd.Batches(jd.Corpus(url), xtts(), batch_size=4, on_error="mask")
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0.1")
    gcs.fault = lambda request: fault
    with pytest.raises(jd.CorpusError, match=message) as raised:
        batches[0]
    assert not isinstance(raised.value, jd.DamageError)


def test_mistakes_say_what_to_do(url, speech_folder):
    for path, message in [
        (f"gs://{BUCKET}/nowhere", "does not exist"),
        ("gs://no-such-bucket/speech", "does not exist"),
        (f"{url}/shards", "is inside a corpus"),
        (f"gs://{BUCKET}", "is not a corpus"),
        ("gs://", "no valid bucket"),
        (f"GS://{BUCKET}", f"gs://{BUCKET} is not a corpus"),
        ("s3://bucket/a/../b", "Write the URL without it"),
        ("hf://datasets/owner/name/./b", "Write the URL without it"),
        ("ftp://bucket/speech", "the kinds of URL are"),
    ]:
        with pytest.raises(jd.Error, match=message):
            jd.Corpus(path)
    with pytest.raises(jd.OptionError, match="cache_bytes is for"):
        jd.Corpus(speech_folder, cache_bytes=1)


def test_a_corpus_in_a_bucket_is_a_source(url):
    jd.converters.convert(url, f"gs://{BUCKET}/copy", workers=0)
    assert_same(jd.Corpus(f"gs://{BUCKET}/copy")[3], jd.Corpus(url)[3])


@pytest.mark.parametrize(
    ("extra", "module", "path"),
    [
        ("gcs", "google", "gs://b/c"),
        ("s3", "boto3", "s3://b/c"),
        ("hf", "huggingface_hub", "hf://datasets/b/c"),
    ],
)
def test_a_missing_extra_is_named(hub, extra, module, path):
    script = "import sys; sys.modules[%r] = None; import jaxtts_data as jd; jd.Corpus(%r)"
    assert f'pip install ".[{extra}]"' in python("-c", script % (module, path)).stderr


def test_export_and_a_failing_command(gcs, url, corpus, tmp_path):
    jd.converters.export(url, tmp_path / "there")
    jd.converters.export(corpus, tmp_path / "here")
    assert contents(tmp_path / "there") == contents(tmp_path / "here")
    gcs.fault = lambda request: 401
    failed = command("inspect", url)
    assert failed.returncode == 1
    assert failed.stderr.startswith(f"Error: Access to {url}/manifest.json was refused")
