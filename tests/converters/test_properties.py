"""Mutated manifests and audio give a right corpus or a clear message, and lose no row."""

import csv
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from . import layouts
from .corpora import CLIPS, column, convert, encoded, noise, pcm, put, put_lines, write

JUNK = st.sampled_from(
    [b'"', b"|", b"\t", b",", b"\n", b"\0", b"\xff", b"{", b"]", b"-", b"/", b" ", b"e999", b""]
)
EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 12), JUNK), min_size=1, max_size=3)
WORDS = st.text("ab \"',;\\#é\u2028", min_size=1, max_size=8).map(str.strip).filter(bool)


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "src")


def edited(data, edits):
    for place, length, junk in edits:
        place %= len(data) + 1
        data = data[:place] + junk + data[place + length :]
    return data


@pytest.mark.parametrize("layout", layouts.ALL)
@settings(max_examples=8)
@given(edits=EDITS, which=st.integers(0, 9))
def test_mutated_manifests(layout, edits, which):
    with scratch() as src:
        layout(src, CLIPS)
        files = layouts.text_files(src)
        file = files[which % len(files)]
        put(file, edited(file.read_bytes(), edits))
        try:
            corpus, summary = convert(src, format=layout.__name__)
        except jd.InputError as error:
            message = str(error)
        else:
            message = None
    if message is not None:
        assert len(message.split()) > 5
        return
    if "damaged_archive" in summary.rejected:
        return  # It stands for all the rows that follow it.
    # An edit reaches two rows at most. The others must come through, and the rest be accounted for.
    texts = column(corpus, "text")
    intact = sum(clip.text in texts for clip in CLIPS)
    assert summary.rejected or intact >= len(CLIPS) - 2 * len(edits)
    assert len(corpus) + sum(summary.rejected.values()) + sum(summary.notes.values()) >= len(
        CLIPS
    ) - len(edits)


@given(
    st.lists(st.tuples(WORDS, st.sampled_from(["", "", "", "|x", "gone"])), min_size=1, max_size=6)
)
def test_rows_out_and_rejected_equal_rows_in(rows):
    with scratch() as src:
        layouts.filelist(src, CLIPS)
        lines = [
            f"wavs/c{n}{harm * (harm == 'gone')}.wav|{text}{harm * (harm == '|x')}"
            for n, (text, harm) in enumerate(rows)
        ]
        put(src / "first.wav", noise(0))
        put_lines(src / "list.txt", ["path|text", 'first.wav|A "spoken" quote', *lines])
        corpus, summary = convert(src / "list.txt", quoting="none")
        assert column(corpus, "text")[1:] == [text for text, harm in rows if not harm]
        assert len(corpus) + sum(summary.rejected.values()) == len(rows) + 1


@given(
    st.lists(
        st.text('ab "\n,;é', min_size=1, max_size=8).map(str.strip).filter(bool),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from("|\t,;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_is_read_back(texts, separator, quoting):
    with scratch() as src:
        layouts.table(src, CLIPS)
        rows = [
            ("path", "text", "speaker"),
            *((f"wavs/c{n}.wav", t, "x") for n, t in enumerate(texts)),
        ]
        layouts.put_csv(src / "clips.csv", rows, delimiter=separator, quoting=quoting)
        assert column(convert(src)[0], "text") == texts


@pytest.mark.parametrize("format", ["WAV", "FLAC", "AIFF", "NIST", "MP3", "OGG"])
@settings(max_examples=4)
@given(st.lists(st.tuples(EDITS, st.integers(1, 5000)), min_size=15, max_size=15))
def test_mutated_audio(format, harms):
    samples = noise(0, 8000)
    data = encoded(samples, format)
    rows = [Utterance("whole", audio=data)]
    for n, (edits, cut) in enumerate(harms):
        in_header = [(place % 64, len(junk), junk) for place, _, junk in edits]
        rows += [Utterance(f"cut{n}", audio=data[: -cut - 8])]
        rows += [Utterance(f"body{n}", audio=edited(data, edits))]
        rows += [Utterance(f"head{n}", audio=edited(data, in_header))]
    with scratch() as dst:
        corpus, summary = write(rows, dst)
        assert len(corpus) + sum(summary.rejected.values()) == len(rows)
        assert not [id for id in column(corpus, "id") if id.startswith("cut")]
        for record in corpus:
            if format == "FLAC" and record["id"].startswith("body"):
                np.testing.assert_array_equal(pcm(record), samples)
