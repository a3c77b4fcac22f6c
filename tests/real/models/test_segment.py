"""From one untranscribed recording to a corpus, with Silero's model and Whisper."""

import difflib
import re
import tracemalloc
from unittest import mock

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance, segment
from jaxtts_data.converters.pipeline import rewrite

from ...support import RATE, command, write

PAUSE = 1.0


@pytest.fixture(scope="module")
def clips(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    jd.converters.convert(reference / "data/ljspeech/filelist.txt", folder, workers=0)
    return list(jd.Corpus(folder))


@pytest.fixture(scope="module")
def joined(clips):
    """The clips, with a second of faint noise after each."""
    hiss = np.random.default_rng(0).normal(0, 1e-3, int(PAUSE * RATE)).astype(np.float32)
    return np.concatenate([part for clip in clips for part in (clip["audio"], hiss)])


@pytest.fixture(scope="module")
def book(joined, tmp_path_factory):
    labels = {"speaker": "linda", "language": "en", "split": "train", "fields": {"year": 1893}}
    folder = tmp_path_factory.mktemp("book")
    write(folder, [Utterance("book", audio=joined, sample_rate=RATE, **labels)])
    return folder


def words(text):
    return re.findall(r"[a-z]+", text.lower())


def test_the_clips_come_back_with_whispers_text(clips, book, dst):
    assert command("segment", book, dst).returncode == 0
    found, whole, start = jd.Corpus(dst), jd.Corpus(book)[0]["audio"], 0
    assert len(found) == len(clips) == 32
    for record, clip in zip(found, clips, strict=True):
        end = start + len(clip["audio"]) / RATE
        assert start - 0.3 < record["start"] < start + 0.02
        assert end - 0.05 < record["end"] < end + 0.35
        first, stop = round(record["start"] * RATE), round(record["end"] * RATE)
        assert np.array_equal(record["audio"], whole[first:stop])
        kept = [record[name] for name in ("recording", "speaker", "language", "split", "year")]
        assert kept == ["book", "linda", "en", "train", 1893]
        start = end + PAUSE

    few = dst.with_name("few")
    jd.converters.convert(found.select(positions=range(4)), few)
    jd.compute(few, jd.extractors.Transcript(model="openai/whisper-tiny"), workers=0)
    for record, clip in zip(jd.Corpus(few), clips, strict=False):
        assert (
            difflib.SequenceMatcher(None, words(record["text"]), words(clip["text"])).ratio() > 0.7
        )
    assert "text of 4 records is model-labelled" in str(jd.converters.inspect(few))


def test_clips_get_their_own_words_and_speaker(clips, joined, tmp_path, dst):
    """The text has a heading that is not read, and lacks the words of one clip."""
    texts = [clip["text"] for clip in clips[:12]]
    ends = np.cumsum([len(clip["audio"]) + int(PAUSE * RATE) for clip in clips[:12]])
    del texts[8]
    text = " ".join(["CHAPTER I.", *texts])
    book = Utterance("book", audio=joined[: ends[-1]], sample_rate=RATE, text=text, language="en")
    change, end = ends[3] / RATE - PAUSE / 2, ends[-1] / RATE
    (tmp_path / "book.rttm").write_text(
        f"SPEAKER book 1 0.000 {change:.3f} <NA> <NA> A <NA> <NA>\n"
        f"SPEAKER book 1 {change:.3f} {end - change:.3f} <NA> <NA> B <NA> <NA>\n"
    )
    options = {"keep_text": True, "model": "openai/whisper-tiny", "speakers": tmp_path}
    summary = segment(write(tmp_path / "book", [book]), dst, workers=0, **options)
    assert jd.Corpus(dst).column("text").to_pylist() == texts
    assert jd.Corpus(dst).column("speaker").to_pylist() == 4 * ["book/A"] + 7 * ["book/B"]
    assert (summary.rejected, summary.notes["unread_words"]) == ({"not_in_text": 1}, 2)


def test_a_quiet_recording_loses_no_speech(joined, tmp_path):
    seconds = []
    for gain in (1, 0.001):
        quiet = Utterance("a", audio=joined[: 40 * RATE] * gain, sample_rate=RATE)
        segment(write(tmp_path / f"{gain}", [quiet]), tmp_path / f"cut {gain}", workers=0)
        seconds.append(jd.Corpus(tmp_path / f"cut {gain}").column("duration").to_pylist())
    assert seconds[1] == pytest.approx(seconds[0], abs=0.2)  # A margin at one end.


def test_lengths_are_kept_and_times_count_in_the_first_recording(book, tmp_path):
    segment(book, tmp_path / "long")
    summary = segment(tmp_path / "long", tmp_path / "short", min_seconds=2.5, max_seconds=6)
    short, whole = jd.Corpus(tmp_path / "short"), jd.Corpus(book)[0]["audio"]
    assert summary.rejected["too_short"] == len(short.rejected()) > 0
    assert len(short) > 32
    for record in short:
        assert 2.5 <= len(record["audio"]) / RATE <= 6
        assert record["recording"] == "book"
        first, stop = round(record["start"] * RATE), round(record["end"] * RATE)
        assert np.array_equal(record["audio"], whole[first:stop])


def test_a_stopped_run_carries_on_and_lists_what_has_no_speech(joined, tmp_path, dst):
    sounds = {"a": joined, "hiss": joined[-RATE:], "b": joined[: 30 * RATE]}
    recordings = [Utterance(id, audio=audio, sample_rate=RATE) for id, audio in sounds.items()]
    source = write(tmp_path / "source", [*recordings, Utterance("words", text="No audio.")])
    stop = mock.patch.object(rewrite.Rewriting, "commit", side_effect=KeyboardInterrupt)
    with stop, pytest.raises(KeyboardInterrupt):
        segment(source, dst, workers=2)
    summary = segment(source, dst, workers=0)
    assert summary.reused_shards == summary.shards == 2
    assert summary.rejected == {"no_speech": 1, "no_audio": 1}
    sides = jd.Corpus(dst).split(1, by="recording")
    assert sorted(side.column("recording").unique().to_pylist() for side in sides) == [["a"], ["b"]]


def test_memory_does_not_hold_the_recording(joined, tmp_path, dst):
    audio = np.tile((joined * 32767).astype(np.int16), 5)
    source = write(tmp_path / "source", [Utterance("a", audio=audio, sample_rate=RATE)])
    segment(source, tmp_path / "warm", workers=0)
    tracemalloc.start()
    summary = segment(source, dst, workers=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert abs(summary.records - 5 * 32) <= 2
    assert peak < audio.nbytes * 0.7
