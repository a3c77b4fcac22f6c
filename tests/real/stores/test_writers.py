"""Whatever happens to a writer, the corpus on the server is whole, and nothing is lost."""

import itertools
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.storage.urls import locate

from ...converters.corpora import column, contents
from ...storage.serving import SlowLink, serving
from ...storage.test_waiting import outlasts_cuts
from ...support import write
from .relay import Answer, Request, refusal
from .seaweed import BUCKET

processes = multiprocessing.get_context("forkserver")
# Arrow imports pandas when it makes its first column.
processes.set_forkserver_preload([__name__, "boto3", "pandas", "jaxtts_data.commands.write"])


def rows(*ids):
    return [Utterance(id, text="x") for id in ids]


def ids(url):
    return column(jd.Corpus(url), "id")


def append(environment, url, id, together=None):
    """For another process. It exits with 3 if it is refused for another writer's sake."""
    os.environ.update(environment)
    if together:
        together.wait()
    try:
        write(url, rows(id), append=True)
    except jd.CorpusError as error:
        if "Another process" not in str(error):
            raise
        raise SystemExit(3) from None


def test_a_kill_after_each_change_of_an_append(server, relay, s3, tmp_path):
    write(tmp_path / "old", rows("old"))
    write(tmp_path / "both", rows("old"))
    write(tmp_path / "both", rows("new"), append=True)
    outcomes = set()
    for last in itertools.count(1):
        url, changes = server.put_folder(tmp_path / "old", f"{s3}/{last}"), itertools.count(1)
        writer = processes.Process(target=append, args=(dict(os.environ), url, "new"))

        def kill(request, last=last, changes=changes, writer=writer):
            answer = request.send()
            # Renewals of the lease change nothing else, so only the first counts.
            counts = request.is_change and (last == 1 or not request.target.endswith(".lock"))
            if counts and next(changes) == max(last - 1, 1):
                writer.kill()
                return None
            return answer

        relay.answer = kill
        writer.start()
        writer.join()
        relay.answer = Request.send
        if writer.exitcode == 0:
            break
        assert writer.exitcode == -9
        assert jd.converters.verify(url).ok
        outcomes.add(tuple(ids(url)))
        if locate(f"{url}/unfinished/job.json").exists() or ids(url) == ["old"]:
            write(url, rows("new"), append=True)
        files = server.contents(url)
        files.pop(".lock", None)  # It stays if the kill came after all else, and then lapses.
        assert files == contents(tmp_path / "both")
    assert outcomes == {("old",), ("old", "new")}
    assert last > 10


def test_of_writers_that_start_together_each_commits_or_is_refused(s3, tmp_path):
    write(s3, rows("old"))
    together = processes.Barrier(4)
    writers = {
        id: processes.Process(
            target=append,
            args=(os.environ | {"JAXTTS_CACHE_DIR": str(tmp_path / id)}, s3, id, together),
        )
        for id in "abcd"
    }
    for writer in writers.values():
        writer.start()
    for writer in writers.values():
        writer.join()
    assert {writer.exitcode for writer in writers.values()} <= {0, 3}
    committed = [id for id, writer in writers.items() if writer.exitcode == 0]
    assert committed
    assert sorted(ids(s3)) == [*committed, "old"]
    assert jd.converters.verify(s3).ok


def test_a_writer_whose_claim_lapsed_as_it_committed_commits_nothing(
    relay, s3, tmp_path, monkeypatch
):
    write(s3, rows("old"))

    def overtake(request):
        if request.method == "PUT" and request.target.endswith("manifest.json"):
            relay.answer = Request.send
            monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "another"))
            monkeypatch.setattr("jaxtts_data.storage.object_store._EXPIRY_SECONDS", -10)
            write(s3, rows("second"), append=True)
        return request.send()

    relay.answer = overtake
    with pytest.raises(jd.CorpusError, match="Another process"):
        write(s3, rows("first"), append=True)
    assert ids(s3) == ["old", "second"]
    assert jd.converters.verify(s3).ok


def test_a_lost_answer_to_each_change_changes_nothing(server, relay, s3, tmp_path):
    seen = set()

    def lose_the_first(request):
        answer, change = request.send(), (request.method, request.target, request.body)
        is_first = request.is_change and change not in seen
        seen.add(change)
        return None if is_first else answer

    relay.answer = lose_the_first
    for dst in (tmp_path / "c", s3):
        write(dst, rows("old"))
        write(dst, rows("new"), append=True)
    assert server.contents(s3) == contents(tmp_path / "c")


@pytest.mark.parametrize("heeds_no_store", [True, False])
def test_a_stale_read_loses_no_append(relay, s3, monkeypatch, heeds_no_store):
    kept = {}

    def cache(request):
        """Keeps whole objects by their URLs."""
        if request.method != "GET" or "Range" in request.headers or "?" in request.target:
            return request.send()
        answer = kept.get(request.target) or request.send()
        is_barred = heeds_no_store and answer.headers.get("Cache-Control") == "no-store"
        if answer.status == 200 and not is_barred:
            kept[request.target] = answer
        return answer

    write(s3, rows("a"))
    relay.answer = cache
    assert ids(s3) == ["a"]
    if heeds_no_store:
        for id in "bc":
            write(s3, rows(id), append=True)
    else:
        relay.answer = Request.send
        write(s3, rows("b"), append=True)
        relay.answer = cache
        monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0")
        with pytest.raises(jd.CorpusError, match="old copy, perhaps from a cache"):
            write(s3, rows("c"), append=True)
        relay.answer = Request.send
        write(s3, rows("c"), append=True)
    assert ids(s3) == ["a", "b", "c"]
    assert jd.converters.verify(s3).ok


def test_a_replica_that_falls_behind_during_an_append_loses_no_other(relay, s3):
    old, state = {}, []

    def remember(request):
        answer = request.send()
        if request.target.endswith("manifest.json") and request.method == "GET":
            old[request.headers.get("Range")] = answer
        return answer

    def lag_once_claimed(request):
        """After the claim has noted the manifest's version, it is described as it was before."""
        if request.target.endswith("rejected.jsonl"):
            state.append("claimed")
        if state and request.target.endswith("manifest.json") and request.method == "GET":
            stale = old[request.headers.get("Range")]
            if request.headers.get("If-Match") in (None, stale.headers["ETag"]):
                return stale
        return request.send()

    write(s3, rows("a"))
    relay.answer = remember
    jd.Corpus(s3)
    relay.answer = Request.send
    write(s3, rows("b"), append=True)
    relay.answer = lag_once_claimed
    jd.converters.write(rows("c"), s3, append=True, workers=0)
    relay.answer = Request.send
    assert state
    assert ids(s3) == ["a", "b", "c"]


@pytest.mark.parametrize("ignored", ["If-Match", "If-None-Match", None])
def test_a_store_without_conditional_writes_is_refused(server, relay, s3, tmp_path, ignored):
    write(tmp_path / "c", rows("old"))
    server.put_folder(tmp_path / "c", s3)

    def old_store(request):
        if request.method != "PUT":
            return request.send()
        if ignored is None:
            return refusal(501, "NotImplemented")
        if ignored not in request.headers:
            return request.send()
        # The condition is signed, so the write is made again without it.
        key = request.target.split("/", 2)[2]
        tag = server.client.put_object(Bucket=BUCKET, Key=key, Body=request.body)["ETag"]
        return Answer(200, {"ETag": tag}, b"")

    relay.answer = old_store
    with pytest.raises(jd.CorpusError, match=r"conditional writes.*aws s3 sync"):
        write(s3, rows("new"), append=True)
    assert server.contents(s3) == contents(tmp_path / "c")
    assert ids(s3) == ["old"]


def test_over_a_thousand_objects_are_all_listed(server, s3, tmp_path):
    """The corpus's own shard comes after them in the listing that a commit checks."""
    folder = s3.removeprefix(f"s3://{BUCKET}/")
    write(s3, rows("old"))
    names = [f"{folder}/shards/0-{n:012x}.table" for n in range(1100)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: server.client.put_object(Bucket=BUCKET, Key=key), names))
    write(tmp_path / "c", rows("old"))
    for dst in (tmp_path / "c", s3):
        write(dst, rows("new"), append=True)
    assert server.contents(s3) == contents(tmp_path / "c")


def test_a_shard_too_large_for_one_request_goes_up_in_parts(
    server, relay, s3, tmp_path, monkeypatch
):
    monkeypatch.setattr("jaxtts_data.storage.s3._LARGEST_PUT_BYTES", 1 << 20)
    targets = []
    relay.answer = lambda request: targets.append(request.target) or request.send()
    for dst in (tmp_path / "c", s3):
        write(dst, [Utterance("large", arrays={"a": np.arange(3_000_000)})])
    assert server.contents(s3) == contents(tmp_path / "c")
    assert sum("partNumber" in target for target in targets) > 1


def test_a_late_delete_spares_the_same_shard_of_another_writer(relay, s3, tmp_path, monkeypatch):
    """The first writer freezes as it removes the old shard, which the second writes again."""
    write(s3, rows("old"))
    overtaken = []

    def freeze(request):
        if request.method == "DELETE":
            relay.answer = Request.send
            monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "another"))
            monkeypatch.setattr("jaxtts_data.storage.object_store._EXPIRY_SECONDS", -10)
            with locate(s3).claim("", []) as claim:
                (claim.scratch / "shard").write_bytes(content)
                shard.move_in(claim.scratch / "shard")
            overtaken.append(request)
        return request.send()

    (name,) = (name for name in locate(f"{s3}/shards").list() if name.endswith(".arrayrecord"))
    shard = locate(f"{s3}/shards/{name}")
    content = shard.read_bytes()
    for _ in range(2):  # The second time, the shard is one that went up as a part.
        with locate(s3).claim("", []) as claim:
            relay.answer = freeze
            claim.remove("shards", lambda found: found == name)
        assert jd.converters.verify(s3).ok
        monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "cache"))
    assert len(overtaken) == 2


def test_a_writer_that_wakes_without_its_claim_deletes_no_more(server, relay, s3, monkeypatch):
    """This store takes no condition for a delete, so only the claim protects the files."""
    monkeypatch.setattr("jaxtts_data.storage.object_store._DELETES_AT_ONCE", 1)
    monkeypatch.setattr("jaxtts_data.storage.object_store._FRESH_SECONDS", 0)
    for name in "abc":
        locate(f"{s3}/shards/{name}").write(b"x")

    def lose_the_claim(request):
        if request.method == "DELETE":
            if "If-Match" in request.headers:
                return refusal(501, "NotImplemented")
            lock = f"{s3}/.lock".removeprefix(f"s3://{BUCKET}/")
            server.client.put_object(Bucket=BUCKET, Key=lock, Body=b"another")
        return request.send()

    with locate(s3).claim("", []) as claim:
        relay.answer = lose_the_claim
        with pytest.raises(jd.CorpusError, match="Another process is writing"):
            claim.remove("shards", lambda name: True)
    assert set(server.contents(s3)) == {".lock", "shards/b", "shards/c"}


def test_a_transfer_may_take_longer_than_the_timeout(server, s3, monkeypatch):
    with serving(SlowLink(server.port, 12_000_000)) as link:
        monkeypatch.setenv("AWS_ENDPOINT_URL", link.url)
        monkeypatch.setattr("jaxtts_data.storage.service.SILENCE_SECONDS", 1)
        monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0")
        locate(f"{s3}/large").write(bytes(60 << 20))
        assert locate(f"{s3}/large").read_bytes() == bytes(60 << 20)


def test_time_in_which_data_moves_is_not_counted_as_waiting(server, s3, monkeypatch):
    with serving(SlowLink(server.port, 10**9)) as link:
        monkeypatch.setenv("AWS_ENDPOINT_URL", link.url)
        outlasts_cuts(link, locate(f"{s3}/file"), monkeypatch)
