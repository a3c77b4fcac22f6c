"""Converting from a bucket gives what converting from a disk does, whatever the bucket does."""

import functools
import gzip
import io
import itertools
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.storage.remote_path import source_path

from .. import layouts as recipe_layouts
from ..converters import layouts
from ..converters.corpora import (
    CLIPS,
    assert_holds,
    contents,
    convert,
    encoded,
    noise,
    put,
    put_lines,
)
from ..support import command
from .emulator import BUCKET, Object, _Handler


def parquet(root, clips):
    rows = [{"audio": {"bytes": encoded(c.audio), "path": None}, "text": c.text} for c in clips]
    pq.write_table(pa.Table.from_pylist(rows), root / "train.parquet", row_group_size=4)


def compressed_tar(root, clips):
    pairs = (((f"{c.number}.wav", encoded(c.audio)), (f"{c.number}.txt", c.text)) for c in clips)
    layouts.put_tar(root / "a.tar.gz", itertools.chain(*pairs), "w:gz")


def fill(src, layout):
    """Returns SRC's place below the folder, and the options that it needs."""
    if layout.__module__ != recipe_layouts.__name__:
        layout(src, CLIPS)
        return ".", {}
    made = layout(src, 3)
    return made.path.relative_to(src), made.options


def refusing(number):
    """Fails one request for good and none after it, so that an error which is swallowed shows."""
    numbers, refused = itertools.count(), set()

    def fault(request):
        if next(numbers) == number:
            refused.add(request.name)
            return 400
        # After a range is refused, the client asks what is wrong with its object.
        return 400 if request.kind == "stat" and request.name in refused else None

    return fault


RECIPES = (recipe_layouts.amphion, recipe_layouts.capspeech, recipe_layouts.dlas)


@pytest.mark.parametrize("layout", [*layouts.ALL, parquet, compressed_tar, *RECIPES])
def test_a_layout_gives_the_same_files(layout, gcs, src, tmp_path):
    part, options = fill(src, layout)
    _, here = convert(src / part, tmp_path / "here", **options)
    _, there = convert(f"{gcs.put_folder(src, 'src')}/{part}", tmp_path / "there", **options)
    assert contents(tmp_path / "there") == contents(tmp_path / "here")
    assert (there.format, there.notes, there.rejected) == (here.format, here.notes, {})


@pytest.mark.parametrize(
    "layout", [layouts.audio, layouts.webdataset, parquet, compressed_tar, recipe_layouts.capspeech]
)
def test_a_failure_of_any_request_stops_it_and_costs_no_row(layout, gcs, src, tmp_path):
    part, options = fill(src, layout)
    run = functools.partial(convert, f"{gcs.put_folder(src, 'src')}/{part}", **options)
    run(tmp_path / "sound")
    for failing in range(len(gcs.requests)):
        gcs.fault = refusing(failing)
        with pytest.raises(jd.CorpusError, match="400") as caught:
            run(tmp_path / "stopped")
        assert not isinstance(caught.value, jd.DamageError)
    gcs.fault = lambda _: None
    run(tmp_path / "stopped")
    assert contents(tmp_path / "stopped") == contents(tmp_path / "sound")


def test_a_clip_that_goes_after_the_listing_is_not_rejected_as_missing(gcs, src, dst):
    layouts.ljspeech(src, CLIPS)
    url = gcs.put_folder(src, "src")
    gcs.fault = lambda request: 404 if request.name.endswith("c3.wav") else None
    with pytest.raises(jd.CorpusError, match=r"c3\.wav was changed or removed"):
        convert(url, dst)


def test_a_resumed_run_keeps_its_shards_unless_an_object_was_replaced(gcs, src, dst):
    """The first clip fills a shard, and the second is rejected."""
    put(src / "a.wav", noise(0, 5 << 20))
    put(src / "b.wav", "Not audio.")
    url = gcs.put_folder(src, "src")
    for name, reused in (("b.wav", 1), ("a.wav", 0)):
        with pytest.raises(jd.InputError, match="not_audio"):
            convert(url, dst / name, strict=True)
        gcs.objects[f"src/{name}"] = Object(gcs.objects[f"src/{name}"].data[:-1] + b"!")
        assert convert(url, dst / name)[1].reused_shards == reused


def test_urls_in_a_manifest_are_followed_only_into_a_named_bucket(gcs, src, tmp_path):
    layouts.filelist(src, CLIPS)
    url = gcs.put_folder(src, "src")
    rows = [{"audio": f"{url}/wavs/c{c.number}.wav", "text": c.text} for c in CLIPS]
    other = {"audio": "gs://another/src/wavs/c0.wav", "text": "Elsewhere."}
    manifest = layouts.put_jsonl(tmp_path / "lists/clips.jsonl", [*rows, other])
    with pytest.raises(jd.InputError, match=f"7 remote_file(?s:.*)--audio-root gs://{BUCKET}$"):
        convert(manifest)
    assert not gcs.requests
    corpus, summary = convert(manifest, audio_root=f"gs://{BUCKET}")
    assert_holds(corpus, CLIPS)
    assert summary.rejected == {"remote_file": 1}


@pytest.mark.parametrize("written", ["another/a.wav", "../../another/a.wav"])
def test_a_relative_path_never_leads_out_of_the_bucket(written, gcs, src, dst):
    put_lines(src / "wav.scp", [f"a {written}"])
    put_lines(src / "text", ["a Hello."])
    with pytest.raises(jd.InputError, match="missing_audio") as caught:
        convert(gcs.put_folder(src, "src"), dst)
    assert f"gs://{BUCKET}/another/a.wav" in str(caught.value)
    assert "gs://another" not in str(caught.value)


@pytest.mark.parametrize("part", ["", "/metadata.csv"])
def test_keys_need_to_open_only_the_source(part, gcs, src, tmp_path, monkeypatch):
    layouts.ljspeech(src, CLIPS)
    url, act = gcs.put_folder(src, "data/src"), _Handler.act

    def guarded(handler, kind, name, query, body):
        if query.get("prefix", name).startswith("data/src/") or kind != "list":
            return act(handler, kind, name, query, body)
        return 403, {"error": {"message": "Forbidden"}}, {}

    monkeypatch.setattr(_Handler, "act", guarded)
    assert_holds(convert(url + part, tmp_path / "a")[0], CLIPS)
    with pytest.raises(jd.CorpusError, match="was refused"):
        convert(url + part, tmp_path / "b", audio_root=f"gs://{BUCKET}/data/other")


def test_names_that_no_path_can_have_are_reported(gcs, src, dst, caplog):
    layouts.audio(src, CLIPS)
    url = gcs.put_folder(src, "src")
    gcs.objects |= {f"src/{name}.wav": Object(b"x") for name in ("a//b", "../c", "./d")}
    assert_holds(convert(url, dst)[0], CLIPS)
    assert "Leaving out 3 objects" in caplog.text


def test_mistakes_name_the_url(corpus, gcs, src, dst):
    put_lines(src / "wav.scp", ["a cat a.wav |"])
    put_lines(src / "text", ["a Hello."])
    url = gcs.put_folder(src, "src")
    for arguments, message in [
        ((f"{url}/nowhere", dst), f"{url}/nowhere does not exist"),
        ((f"{url}/text", url), f"{url}/text is, or is inside, the destination"),
        ((url, dst, "--audio-root", f"{url}/wavs"), f"{url}/wavs is not a folder"),
        ((url, dst, "--allow-commands"), "cannot run in an object store"),
    ]:
        result = command("convert", *arguments)
        assert result.returncode
        assert message in result.stderr
    with pytest.raises(jd.OptionError, match="Name a file on a disk"):
        jd.converters.preview(corpus, f"{url}/page.html")


def test_transcripts_that_are_read_out_of_order_do_not_bring_their_neighbours(gcs, monkeypatch):
    monkeypatch.setattr("tests.storage.emulator.PAGE", 1000)
    gcs.objects |= {f"src/{n:04d}.txt": Object(b"%d" % n) for n in range(6400)}
    folder = source_path(f"gs://{BUCKET}/src", whole=True)
    for n in range(0, 6400, 200):
        assert (folder / f"{n:04d}.txt").read_bytes() == b"%d" % n
    assert len(gcs.seen("range")) == 32


def test_derived_paths_answer_from_one_listing_and_end_at_the_bucket(gcs):
    gcs.objects["src/a/b.txt"] = Object(b"b")
    file = source_path(f"gs://{BUCKET}/src", whole=True).joinpath("a") / "b.wav"
    gcs.requests.clear()
    assert not file.exists()
    assert file.with_suffix(".txt").is_file()
    assert file.with_name("b.txt").stat().st_size == 1
    assert [*file.parents[1].iterdir()] == [file.parent]
    assert not gcs.requests
    assert list(map(str, file.parents)) == [f"gs://{BUCKET}{end}" for end in ("/src/a", "/src", "")]
    assert list(map(str, file.relative_to(file.parents[1]).parents)) == ["a", "."]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 11), st.integers(-1, 400_000)), max_size=8))
def test_an_object_reads_as_a_file_does(gcs, reads):
    content = random.Random(0).randbytes(1_000_000)
    gcs.objects["file"], expected = Object(content), io.BytesIO(content)
    with source_path(f"gs://{BUCKET}/file").open("rb") as file:
        for place, size in reads:
            assert file.seek(place * 100_000) == expected.seek(place * 100_000)
            assert (file.read(size), file.tell()) == (expected.read(size), expected.tell())


def test_parquet_goes_to_a_store_and_back(corpus, gcs, tmp_path):
    for name, out in [("here", tmp_path / "out"), ("there", f"gs://{BUCKET}/out")]:
        jd.converters.export(corpus, out, format="parquet")
        assert jd.converters.convert(out, tmp_path / name, workers=0).records == len(corpus)
    assert contents(tmp_path / "there") == contents(tmp_path / "here")


def test_an_export_that_was_stopped_is_replaced_and_no_other_files_are(corpus, gcs, tmp_path):
    out, few = f"gs://{BUCKET}/out", corpus.select(speaker="voice-1")
    gcs.fault = lambda request: 400 if request.name.endswith("clip-40.wav") else None
    with pytest.raises(jd.CorpusError, match="400"):
        jd.converters.export(corpus, out)
    assert "audio/clip-0.wav" in gcs.contents("out")
    assert "metadata.jsonl" not in gcs.contents("out")
    assert str(jd.converters.export(few, out)) == f"Exported 15 records to {out}."
    jd.converters.export(few, tmp_path / "out")
    assert gcs.contents("out") == contents(tmp_path / "out")
    gcs.objects["mine/audio/a.wav"] = Object(b"mine")
    for name in ("out", "mine"):
        before = gcs.contents(name)
        with pytest.raises(jd.CorpusError, match="not empty"):
            jd.converters.export(few, f"gs://{BUCKET}/{name}")
        assert gcs.contents(name) == before


@pytest.mark.parametrize(
    ("layout", "prefix", "revision"),
    [
        (parquet, "", "main"),
        (parquet, "default/train", "refs/convert/parquet"),
        (layouts.webdataset, "a b%#?é", "v1.0"),
        (layouts.kaldi, "data", "main"),
    ],
)
def test_a_data_set_on_the_hub_is_a_source(layout, prefix, revision, hub, src, tmp_path):
    layout(src, CLIPS)
    url = hub.put_folder(src, prefix, revision=revision)
    result = command("convert", url, tmp_path / "there", "--workers", 0)
    assert result.returncode == 0, result.stderr
    convert(src, tmp_path / "here")
    assert contents(tmp_path / "there") == contents(tmp_path / "here")
    assert not hub.seen("read")


def test_commands_read_from_the_hub_and_refuse_to_write_there(hub, src, own_folder, tmp_path):
    put_lines(src / "changes.csv", ["id,text", "clip-1,New words."])
    np.save(src / "clip-2.npy", np.arange(3))
    files, corpus = hub.put_folder(src, "files"), hub.put_folder(own_folder, "corpus")
    for arguments in [
        ("edit", own_folder, f"{files}/changes.csv"),
        ("attach", own_folder, "codes", files),
        ("export", corpus, tmp_path / "out"),
    ]:
        assert command(*arguments).returncode == 0
    changed = jd.Corpus(own_folder)
    assert (changed[1]["text"], changed[2]["codes"].tolist()) == ("New words.", [0, 1, 2])
    assert len(list(tmp_path.glob("out/audio/*.wav"))) == 60
    for arguments in [
        ("convert", own_folder, f"{files}/new"),
        ("export", own_folder, f"{files}/new"),
        ("edit", corpus, src / "changes.csv"),
        ("attach", corpus, "codes", src),
        ("compute", corpus, "tests.computing.extractors:Letters"),
    ]:
        result = command(*arguments)
        assert result.returncode, arguments
        assert "can only be read" in result.stderr, arguments


def test_a_manifest_that_is_stored_gzipped_loses_no_row(gcs, src, tmp_path):
    """As after `gcloud storage cp --gzip-local=csv`."""
    layouts.ljspeech(src, CLIPS)
    url, packed = gcs.put_folder(src, "src"), gzip.compress((src / "metadata.csv").read_bytes())
    gcs.objects["src/metadata.csv"] = Object(packed, is_gzipped=True)
    convert(src, tmp_path / "here")
    convert(url, tmp_path / "there")
    assert contents(tmp_path / "there") == contents(tmp_path / "here")
