"""Mutated manifests and audio give a right corpus or a clear message, and lose no row."""

import csv
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from . import layouts
from .corpora import CLIPS, column, convert, encoded, noise, pcm, put, put_lines, write

JUNK = st.sampled_from(
    [b'"', b"|", b"\t", b",", b"\n", b"\0", b"\xff", b"{", b"]", b"-", b"/", b" ", b"e999", b""]
)
EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 12), JUNK), min_size=1, max_size=3)
WITH_HEADERS = (layouts.coqui, layouts.table, layouts.audiofolder, layouts.commonvoice)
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


@pytest.mark.parametrize("layout", layouts.WITH_FILES)
@settings(max_examples=8)
@given(edits=EDITS, which=st.integers(0, 9), place=st.integers(0, 9))
@example(edits=[(0, 0, b"\0")], which=0, place=0)
@example(edits=[(0, 12, b"{")], which=0, place=0)
def test_one_mutated_line_costs_no_other_clip(layout, edits, which, place):
    with scratch() as src:
        layout(src, CLIPS)
        files = layouts.text_files(src)
        file = files[which % len(files)]
        lines = file.read_bytes().splitlines()
        place %= len(lines)
        is_header = place == 0 and layout in WITH_HEADERS
        lines[place] = edited(lines[place], edits)
        put(file, b"\n".join(lines) + b"\n")
        summary = message = None
        try:
            corpus, summary = convert(src, format=layout.__name__)
        except jd.InputError as error:
            message = str(error)
        if is_header and message is not None:
            assert file.name in message or f"is not in the format {layout.__name__}" in message
            return
        if is_header:
            assert len(corpus) + sum(summary.rejected.values()) >= len(CLIPS)
            return
        if message is not None:
            # Only bytes or quotes that could be read in two ways may stop the whole conversion.
            assert re.search(rf"{re.escape(file.name)}.*--(encoding|quoting)", message)
            return
        stored = {(record["text"], pcm(record).tobytes()) for record in corpus}
        assert sum((clip.text, clip.audio.tobytes()) not in stored for clip in CLIPS) <= 1
        if len(corpus) < len(CLIPS):
            assert summary.rejected or summary.notes or summary.warnings


@settings(max_examples=16)
@given(edits=EDITS)
def test_a_mutated_tar_loses_nothing_in_silence(edits):
    with scratch() as src:
        layouts.webdataset(src, CLIPS)
        (tar,) = layouts.text_files(src)
        # The first clip's two members lie before this offset, and must always come through.
        data, spared = tar.read_bytes(), 4096
        put(tar, data[:spared] + edited(data[spared:], edits))
        corpus, summary = convert(src, format="webdataset")
        assert corpus[0]["text"] == CLIPS[0].text
        np.testing.assert_array_equal(pcm(corpus[0]), CLIPS[0].audio)
        if "damaged_archive" not in summary.rejected:  # It stands for all the clips after it.
            assert len(corpus) + sum(summary.rejected.values()) >= len(CLIPS)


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
