"""Tars and Parquet on a real S3 server are converted as they arrive, and never copied first."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxtts_data as jd
from benchmarks.slow_link import slow_link

from ...converters import layouts
from ...converters.corpora import CLIPS, contents, convert, encoded, noise, put
from ...support import MAIN, command

CLIPS_IN_A_SOURCE, SAMPLES = 480, 125_000
# A lease is also renewed by the clock, so a slow run would make more requests than a quick one.
LIMITED = """
import resource
from jaxtts_data.storage import object_store
resource.setrlimit(resource.RLIMIT_FSIZE, ({most_bytes}, {most_bytes}))
object_store._RENEW_SECONDS = object_store._FRESH_SECONDS = 3600
"""


def parquet(path, clips):
    rows = [{"audio": {"bytes": clip, "path": None}, "text": "Words."} for clip in clips]
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=40)


def tar(path, clips):
    pairs = (((f"{n}.wav", clip), (f"{n}.txt", "Words.")) for n, clip in enumerate(clips))
    # Noise does not shrink, and trying is slow.
    options = {"mode": "w:gz", "compresslevel": 0} if path.suffix == ".gz" else {}
    layouts.put_tar(path, (member for pair in pairs for member in pair), **options)


def bytes_below(folder):
    total = 0
    for root, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(f"{root}/{name}").st_size
    return total


@pytest.mark.parametrize(
    ("name", "make", "passes"), [("a.parquet", parquet, 1), ("a.tar", tar, 2), ("a.tar.gz", tar, 2)]
)
def test_a_source_is_streamed(name, make, passes, server, s3, src, tmp_path):
    """The disk is watched. A limit on the size of files also catches one that has no name."""
    make(src / name, (encoded(noise(n, SAMPLES)) for n in range(CLIPS_IN_A_SOURCE)))
    size, local, peak = (src / name).stat().st_size, tmp_path / "local", 0
    server.put_folder(src, f"{s3}/src")
    local.mkdir()
    limited = [sys.executable, "-c", LIMITED.format(most_bytes=size // 8) + MAIN]
    line = [*limited, "convert", f"{s3}/src", f"{s3}/corpus", "--workers", "0"]
    with slow_link(server.port, 0) as link:
        folders = {"TMPDIR": str(local), "JAXTTS_CACHE_DIR": str(local)}
        environment = os.environ | folders | {"AWS_ENDPOINT_URL": link.endpoint}
        with subprocess.Popen(line, env=environment) as process:
            while process.poll() is None:
                peak = max(peak, bytes_below(local))
                time.sleep(0.02)
        traffic = link.take_traffic()
    assert process.returncode == 0
    assert size / 50 < peak < size / 3
    assert passes * size < traffic.bytes < (passes + 0.2) * size
    assert size / 50 < traffic.largest < size / 5
    assert traffic.requests < CLIPS_IN_A_SOURCE / 2
    convert(src, tmp_path / "corpus")
    assert server.contents(f"{s3}/corpus") == contents(tmp_path / "corpus")


@pytest.mark.parametrize("layout", layouts.ALL)
def test_a_layout_gives_the_files_that_it_gives_on_a_disk(layout, server, s3, src, tmp_path):
    layout(src, CLIPS)
    convert(src, tmp_path / "here")
    convert(server.put_folder(src, f"{s3}/src"), tmp_path / "there")
    assert contents(tmp_path / "there") == contents(tmp_path / "here")


def test_workers_read_over_a_thousand_objects_with_awkward_names(server, s3, src, tmp_path):
    for n in range(520):
        put(src / f"a b+é/{n} 100%25 #?&=.wav", noise(n))
        put(src / f"a b+é/{n} 100%25 #?&=.txt", f"Clip {n}.")
    url = server.put_folder(src, f"{s3}/src")
    result = command("convert", url, f"{s3}/corpus", "--workers", 2)
    assert result.returncode == 0, result.stderr
    corpus, _ = convert(src, tmp_path / "corpus")
    assert len(corpus) == 520
    assert server.contents(f"{s3}/corpus") == contents(tmp_path / "corpus")
    assert "audio" in str(jd.converters.dry_run(url))


def test_a_missing_bucket_is_named(s3, dst):
    result = command("convert", "s3://no-such-bucket/speech", dst)
    assert result.returncode == 1
    assert "s3://no-such-bucket/speech does not exist" in result.stderr
