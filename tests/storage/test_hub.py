"""A corpus on the Hub gives what it gives on disk, for few requests. The Hub is our own server."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.storage.urls import locate

from ..support import assert_same, damage, python, write, xtts


@pytest.fixture
def url(hub, speech_folder):
    return hub.put_folder(speech_folder, "a b%#?é")


def test_a_shard_is_fetched_in_large_pieces_and_once(hub, url, corpus):
    here, there = (jd.Batches(c, xtts(), batch_size=8, epochs=1) for c in (corpus, jd.Corpus(url)))
    assert here.fingerprint == there.fingerprint
    for step, batch in enumerate(jd.loader(there)):
        assert_same(batch, here[step])
    assert step == len(here) - 1
    assert_same(jd.Corpus(Path(url))[3], corpus[3])
    assert (len(hub.seen("range")), hub.seen("read", ".arrayrecord")) == (1, [])


def test_the_token_goes_to_the_hub_alone_and_no_telemetry_is_sent(hub, url):
    script = "import sys, jaxtts_data as jd; print(jd.Corpus(sys.argv[1])[3]['id'])"
    result = python("-c", script, url, env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "0"})
    assert (result.stdout, result.stderr) == ("clip-3\n", "")
    assert {(request.kind, request.authorization) for request in hub.requests} == {
        ("stat", "Bearer a-token"),
        ("resolve", "Bearer a-token"),
        ("read", None),
        ("range", None),
    }


def test_a_shard_that_the_cache_has_no_room_for_is_read_record_by_record(hub, url, corpus):
    there = jd.Corpus(url, cache_bytes=1000)
    for position in (3, 4):
        assert_same(there[position], corpus[position])
    assert len(hub.seen("range")) == 2


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/3", "refs/convert/parquet"])
def test_a_revision(hub, url, tmp_path, revision):
    write(tmp_path / "c", [Utterance("other", text="x")])
    assert jd.Corpus(hub.put_folder(tmp_path / "c", revision=revision))[0]["id"] == "other"


def test_listings_turn_pages(hub, src):
    names = [f"{folder}/{n}.wav" for folder in ("a", "a/b") for n in range(6)]
    for name in names:
        (src / name).parent.mkdir(exist_ok=True)
        (src / name).write_text(name)
    top = locate(hub.put_folder(src)).object
    assert {name: file.bytes for name, file in top.walk(True)} == {n: len(n) for n in names}
    assert [name for name, _ in (top / "a").walk(False)] == [*(n[2:] for n in names[:6]), "b/"]
    assert (top / "a").parent == top.parent == top


def test_damage_is_named_and_an_outage_is_not_damage(hub, own_folder, tmp_path, monkeypatch):
    damage(own_folder, "clip-7")
    url = hub.put_folder(own_folder)
    assert jd.converters.verify(url).damaged_ids == ("clip-7",)
    shutil.rmtree(tmp_path / "cache/shards", ignore_errors=True)
    batches = jd.Batches(jd.Corpus(url), xtts(), batch_size=4, on_error="mask")
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0")
    for fault in ["drop", (429, ""), (401, "RepoNotFound")]:
        hub.fault = lambda request, fault=fault: fault
        with pytest.raises(jd.CorpusError, match=r"RETRY_SECONDS|HF_TOKEN") as raised:
            batches[0]
        assert not isinstance(raised.value, jd.DamageError)


def test_verify_judges_the_hubs_shards_and_not_their_copies(hub, own_folder):
    url = hub.put_folder(own_folder)
    assert len(list(jd.Corpus(url))) == 60
    damage(own_folder, "clip-7")
    hub.put_folder(own_folder)
    for corpus in (url, jd.Corpus(url).select(ids=["clip-6", "clip-7"])):
        assert jd.converters.verify(corpus).damaged_ids == ("clip-7",)


def test_passing_faults_are_retried(hub, url, corpus):
    faults = itertools.chain(
        ["drop", None, (429, ""), None, None, (503, "")], itertools.repeat(None)
    )
    hub.fault = lambda request: next(faults)
    assert_same(jd.Corpus(url)[5], corpus[5])


def test_mistakes_say_what_to_do(hub, url):
    for path, message in [
        ("hf://datasets/owner", "Write hf://datasets/OWNER/NAME"),
        ("hf://owner/model", "Write hf://datasets/OWNER/NAME"),
        ("hf://datasets/owner/a--b", "no valid data set"),
        ("hf://datasets/owner/other", "does not exist, or is private.*HF_TOKEN"),
        ("hf://datasets/owner/speech@v9", "revision that does not exist"),
        ("hf://datasets/owner/speech/nowhere", "does not exist"),
        ("hf://datasets/owner/speech", "is not a corpus"),
        (f"{url}/shards", "is inside a corpus"),
    ]:
        with pytest.raises(jd.Error, match=message):
            jd.Corpus(path)
    with pytest.raises(jd.OptionError, match=r"can only be read.*hf upload"):
        write(url, [Utterance("new", text="x")], append=True)
    hub.fault = lambda request: (403, "GatedRepo")
    with pytest.raises(jd.CorpusError, match=r"is gated.*Accept the terms"):
        jd.Corpus(url)


@pytest.mark.parametrize("endpoint", ["127.0.0.1", "http://127.0.0.1:port"])
def test_an_endpoint_that_is_no_address_is_named(hub, monkeypatch, endpoint):
    monkeypatch.setenv("HF_ENDPOINT", endpoint)
    with pytest.raises(jd.OptionError, match=r"HF_ENDPOINT is .* Write it as"):
        jd.Corpus("hf://datasets/owner/speech")
