"""A bucket has no folders, and so nothing but our own checks to tell one from a file."""

import pytest

import jaxtts_data as jd
from jaxtts_data.storage.urls import locate

from ..support import clip, command, speech, write
from .emulator import BUCKET, Object


def test_a_file_is_no_destination(gcs):
    gcs.objects["metadata.csv"] = Object(b"a|Words.")
    with pytest.raises(jd.CorpusError, match="is a file"):
        write(f"gs://{BUCKET}/metadata.csv", speech(1))
    assert list(gcs.objects) == ["metadata.csv"]


def test_an_empty_object_may_mark_the_destination(gcs):
    gcs.objects["c"] = Object(b"")
    assert len(write(f"gs://{BUCKET}/c", speech(1))) == 1


def test_keys_that_open_only_what_is_below_the_folder(gcs):
    gcs.fault = lambda request: None if request.name[:2] in ("", "c/") else 403
    write(url := f"gs://{BUCKET}/c", speech(2))
    result = command("compute", url, "tests.computing.extractors:Letters", "--workers", 0)
    assert result.returncode == 0, result.stderr
    assert "letters" in jd.Corpus(url)[0]


def test_a_cache_folder_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JAXTTS_CACHE_DIR", str(tmp_path / "file/cache"))
    with pytest.raises(jd.CorpusError, match="Set JAXTTS_CACHE_DIR"):
        write(f"gs://{BUCKET}/c", speech(1))


def test_where_locks_do_not_reach_other_machines_the_later_writer_wins(tmp_path, monkeypatch):
    """As on a mounted bucket."""
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    write(tmp_path / "c", [clip(0, 0.1)])

    def overtaken():
        yield clip(1, 0.1)
        write(tmp_path / "c", [clip(2, 0.1)], append=True)

    with pytest.raises(jd.CorpusError, match="Another process is writing"):
        write(tmp_path / "c", overtaken(), append=True)
    with locate(tmp_path / "c").claim("unfinished/scratch", []) as claim:
        write(tmp_path / "c", [clip(3, 0.1)], append=True)
        with pytest.raises(jd.CorpusError, match="Another process is writing"):
            claim.commit("manifest.json", b"{}")
        with pytest.raises(jd.CorpusError, match="Another process is writing"):
            claim.remove("shards", lambda name: True)
    assert [record["id"] for record in jd.Corpus(tmp_path / "c")] == ["clip-0", "clip-2", "clip-3"]
