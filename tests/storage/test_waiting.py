"""A request may take any time while its data moves, and no request waits for ever."""

import random
import threading
import time

import pytest

import jaxtts_data as jd
from jaxtts_data.storage.urls import locate

from .emulator import BUCKET, Object
from .serving import SlowLink, serving


def outlasts_cuts(link, file, monkeypatch):
    """Each broken try takes longer than all the patience that there is."""
    content, part = random.Random(0).randbytes(1 << 20), bytearray(1 << 20)
    file.write(b"")
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0.6")
    link.rate = 2_000_000
    for transfer in (
        lambda: file.write(content),
        lambda: file.open(len(content)).read_into([memoryview(part)], 0, len(content)),
        file.measure,
    ):
        link.cuts[:] = [900_000] * 2
        transfer()
        assert not link.cuts
    assert part == content


def test_time_in_which_data_moves_is_not_counted_as_waiting(gcs, monkeypatch):
    with serving(SlowLink(gcs.server_port, 10**9)) as link:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", link.url)
        outlasts_cuts(link, locate(f"gs://{BUCKET}/file"), monkeypatch)


def test_a_download_that_always_breaks_is_given_up(gcs, monkeypatch):
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0.2")
    gcs.objects["file"] = Object(bytes(1 << 20))
    gcs.fault = lambda request: "cut" if request.kind == "read" else None
    with pytest.raises(jd.CorpusError, match="times in a row"):
        locate(f"gs://{BUCKET}/file").read_bytes()


def test_an_upload_may_take_longer_than_the_timeout(gcs, monkeypatch):
    monkeypatch.setattr("jaxtts_data.storage.service.SILENCE_SECONDS", 0.3)
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0")
    with serving(SlowLink(gcs.server_port, 12_000_000)) as link:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", link.url)
        gcs.url = link.url  # Where the parts of an upload are sent.
        locate(f"gs://{BUCKET}/file").write(bytes(30 << 20))
    assert gcs.objects["file"].data == bytes(30 << 20)


@pytest.mark.parametrize("silent", [0, 1])
def test_a_page_of_the_hub_that_never_comes_is_asked_for_again(hub, monkeypatch, silent):
    monkeypatch.setattr("jaxtts_data.storage.service.SILENCE_SECONDS", 0.5)
    hub.data_sets["owner/speech"] = {"main": {f"{n}.wav": b"x" for n in range(8)}}
    finished, outwaited = threading.Event(), []

    def hang(request):
        if len(hub.requests) == silent + 1:
            outwaited.append(not finished.wait(20))
            return "drop"

    hub.fault = hang
    assert len(locate("hf://datasets/owner/speech").list()) == 8
    assert (len(hub.requests), outwaited) == (3, [])
    finished.set()


def test_a_listing_that_is_not_the_hubs_is_named(hub):
    hub.fault = lambda request: (200, "")
    with pytest.raises(jd.CorpusError, match="Check HF_ENDPOINT"):
        locate("hf://datasets/owner/speech").list()


def test_when_a_file_was_written(gcs, tmp_path):
    for file in map(locate, (tmp_path / "file", f"gs://{BUCKET}/file")):
        with pytest.raises(FileNotFoundError):
            file.modified()
        file.write(b"x")
        assert file.modified() == pytest.approx(time.time(), abs=60)
