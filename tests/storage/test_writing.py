"""Converting into an object store gives the files of a local conversion, even if interrupted."""

import itertools
import re
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..converters.corpora import column, contents, write
from ..support import command, ours
from .emulator import BUCKET, Object

URL = f"gs://{BUCKET}/c"


def rows(count, name="new"):
    yield from (Utterance(f"{name}-{n}", text="x") for n in range(count))
    yield Utterance(" ", text="Rejected for its id.")


def test_the_files_are_those_of_a_local_conversion(gcs, tmp_path):
    on_disk = []

    def watch(request):
        if request.kind == "upload":
            on_disk.append(len(list(tmp_path.glob("cache/**/.0*.tmp"))))

    gcs.fault = watch
    for name, options in [("a", {}), ("b", {"append": True}), ("c", {"overwrite": True})]:
        for dst in (tmp_path / "c", URL):
            _, summary = write(rows(1100, name), dst, shared={"s": np.arange(2)}, **options)
        assert gcs.contents("c") == contents(tmp_path / "c")
    assert f"See {URL}/rejected.jsonl" in str(summary)
    assert max(on_disk) == 1
    assert not list(tmp_path.glob("cache/staging/*/corpus"))


@pytest.mark.parametrize("fault", [503, "lose", "garble"])
def test_passing_faults_change_nothing(gcs, tmp_path, fault):
    failed = set()

    def once(request):
        conditional = not re.search("shards/|unfinished/", request.name)
        if request.kind == "upload" and request not in failed:
            failed.add(request)
            return None if fault == "garble" and conditional else fault

    gcs.fault = once
    for dst in (tmp_path / "c", URL):
        write(rows(3), dst)
    assert gcs.contents("c") == contents(tmp_path / "c")


@pytest.mark.parametrize("mode", ["strict", "overwrite", "append"])
def test_an_outage_from_each_change_on(gcs, tmp_path, mode):
    """Nothing reaches the bucket after it, so the bucket is left as a killed process leaves it."""
    new, old = [Utterance("new", text="New")], [Utterance("old", text="Old")]
    if mode != "strict":
        write(old, tmp_path / "c")
    gcs.put_folder(tmp_path / "c", "c")
    before = dict(gcs.objects)
    clean = column(write(new, tmp_path / "c", **{mode: True})[0], "id")
    for last in itertools.count():
        gcs.objects, changes = dict(before), []

        def outage(request, last=last, changes=changes):
            if request.kind in ("upload", "delete"):
                changes.append(request)
            return 400 if len(changes) > last else None

        gcs.fault = outage
        try:
            jd.converters.write(new, URL, **{mode: True})
            break
        except jd.CorpusError:
            gcs.fault = lambda request: None
        if "c/manifest.json" in gcs.objects:
            assert jd.converters.verify(URL).ok
            assert column(jd.Corpus(URL), "id") in (["old"], clean)
        else:
            assert mode == "strict"
        write(new, URL, **{mode: True})
        assert gcs.contents("c") == contents(tmp_path / "c"), changes[last]
    assert last > 10


def test_a_writer_that_lost_its_claim_commits_nothing(gcs, tmp_path, monkeypatch):
    def stalled():
        yield from rows(2100, "first")
        with pytest.raises(jd.CorpusError, match=f"Another process is writing to {URL}"):
            write(rows(2), URL)
        monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "another"))
        gcs.objects["c/.lock"].updated -= timedelta(minutes=6)
        assert write(rows(2, "second"), URL)[1].stale_shards == 2

    with pytest.raises(jd.CorpusError, match="Another process is writing"):
        write(stalled(), URL)
    assert column(jd.Corpus(URL), "id") == ["second-0", "second-1"]
    assert jd.converters.verify(URL).ok


def test_what_is_there_is_never_harmed(gcs):
    write(rows(2), URL)
    gcs.objects["photos/shards/cat.jpg"] = Object(b"cat")
    before = {name: stored.data for name, stored in gcs.objects.items()}
    for dst, utterances, options, message in [
        (URL, rows(3), {}, "already holds a corpus"),
        (URL, rows(0), {"overwrite": True}, "Nothing is usable"),
        (f"gs://{BUCKET}/new", [], {}, "has no rows"),
        (f"gs://{BUCKET}/photos", rows(1), {"overwrite": True}, "holds other files"),
        (f"gs://{BUCKET}", rows(1), {"overwrite": True}, "holds other files"),
        ("gs://no-such-bucket/c", rows(1), {}, "bucket gs://no-such-bucket does not exist"),
    ]:
        with pytest.raises(jd.Error, match=message):
            write(utterances, dst, **options)
        assert {name: stored.data for name, stored in gcs.objects.items()} == before


@pytest.mark.parametrize("is_marked", [True, False], ids=["ours", "copied there"])
def test_appends_to_a_public_bucket_are_all_kept(gcs, tmp_path, is_marked):
    gcs.cached = {}
    write(rows(1, "a"), URL if is_marked else tmp_path / "c")
    gcs.put_folder(tmp_path / "c", "c")
    for name in "bc":
        jd.Corpus(URL)
        write(rows(1, name), URL, append=True)
    assert column(jd.Corpus(URL), "id") == ["a-0", "b-0", "c-0"]
    assert jd.converters.verify(URL).ok
    changing = ("manifest.json", "index.parquet", "rejected.jsonl")
    assert {gcs.objects[f"c/{name}"].cache_control for name in changing} == {"no-store"}


def test_a_large_shard_goes_up_in_parts(gcs, tmp_path):
    large = [Utterance("large", arrays={"a": np.arange(5_000_000)})]
    faults = iter([503])
    gcs.fault = lambda r: next(faults, None) if r.name.endswith(".arrayrecord") else None
    for dst in (tmp_path / "c", URL):
        write(large, dst)
    assert gcs.contents("c") == contents(tmp_path / "c")


def test_the_examples_of_the_manual(gcs, hub, speech_folder, tmp_path, monkeypatch, capfd, caplog):
    page = (Path(__file__).parents[2] / "docs/cloud.md").read_text(encoding="utf-8")
    page = page.partition("## Converting on a cluster")[0]
    monkeypatch.chdir(tmp_path)
    jd.converters.synthesize("LJSpeech-1.1", 40)
    hub.put_folder(speech_folder, "corpus", "my-name/my-voice")
    for line in re.findall(r"^jaxtts-data (.*gs://.*)", page, re.MULTILINE):
        result = command(*line.split())
        assert result.returncode == 0, result.stderr
    exec("\n".join(re.findall(r"^```py\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)), {})
    assert (ours(capfd.readouterr().err), caplog.messages) == ("", [])
    assert (tmp_path / "exported/metadata.jsonl").exists()


def test_leftovers_of_a_finished_run_do_not_let_another_replace_its_corpus(gcs, monkeypatch):
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0")
    gcs.fault = lambda r: 503 if r.kind == "delete" and "unfinished/" in r.name else None
    with pytest.raises(jd.CorpusError):
        write(rows(5), URL)
    gcs.fault = lambda request: None
    with pytest.raises(jd.CorpusError, match="already holds a corpus"):
        write(rows(1, "other"), URL)
    assert len(jd.Corpus(URL)) == 5


def test_a_corpus_that_is_appended_to_while_it_opens_is_not_called_damaged(gcs, tmp_path):
    write(rows(2), tmp_path / "c")
    gcs.put_folder(tmp_path / "c", "c")
    write(rows(3, "more"), tmp_path / "c", append=True)
    appended = []

    def append(request):
        if request.name.endswith("index.parquet") and not appended:
            appended.append(gcs.put_folder(tmp_path / "c", "c"))

    gcs.fault = append
    assert len(jd.Corpus(URL)) == 5


@pytest.mark.parametrize("url", ["s3a://b/x", "r2://b/x"])
def test_other_schemes_are_not_taken_for_folders(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(jd.OptionError, match="gs://"):
        write(rows(1), url)
