"""Input past the limits is refused clearly, by a process that may not use 1 GB."""

import gzip
import os
import struct

import numpy as np
import pytest

import jaxtts_data as jd

from .corpora import encoded, noise, put, put_lines, run_limited


def capped(*arguments):
    done = run_limited("RLIMIT_DATA", 1 << 30, "convert", *arguments)
    assert "Traceback" not in done.stderr
    return done


def silence(path, size):
    """A sparse WAV file, which takes no room on the disk."""
    header = encoded(noise(0, 0))
    put(path, header[:4] + struct.pack("<I", size + 36) + header[8:40] + struct.pack("<I", size))
    os.truncate(path, size + 44)


@pytest.mark.parametrize(
    "start", ["a.wav|Hello\na.wav|", '[{"path": "a.wav", "text": "x"}, {"text": "']
)
def test_an_endless_line(start, src, dst):
    put(src / "a.wav", noise(0))
    two_gigabytes = gzip.compress(b"word " * (1 << 20)) * 400
    done = capped(put(src / "list.gz", gzip.compress(start.encode()) + two_gigabytes), dst)
    assert (done.returncode, "16,000,000 characters" in done.stderr) == (1, True)


def test_a_huge_clip_and_a_huge_array(src, dst):
    put(src / "a.wav", noise(0))
    silence(src / "huge.wav", 3 << 30)
    np.lib.format.open_memmap(src / "huge.npy", "w+", np.uint8, (3 << 30,)).flush()
    put_lines(
        src / "t.csv", ["id,path,text,x", "a,a.wav,A,", "b,huge.wav,B,", "c,a.wav,C,huge.npy"]
    )
    assert capped(src, dst).returncode == 0
    clip, array = (entry["message"] for entry in jd.Corpus(dst).rejected())
    assert ("the limit is 12 hours" in clip, "134,217,728" in array) == (True, True)


def test_a_segment_of_a_huge_recording(src, dst):
    silence(src / "huge.wav", 3 << 30)
    put_lines(src / "t.csv", ["path,text,start,end", "huge.wav,Late,100000,100002"])
    assert capped(src, dst).returncode == 0
    assert len(jd.Corpus(dst)[0]["audio"]) == 32_000
