import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.extractors import Quality, Transcript

from ...support import command, write
from . import small


def test_only_records_without_text_get_it(clips, dst):
    short, long = clips[1], np.concatenate([clip.audio for clip in clips[:5]])
    assert len(long) > 34 * short.sample_rate
    hiss = np.random.default_rng(0).normal(0, 300, 40000).astype(np.int16)
    blank = short.replace(text="")
    records = [
        short.replace(id="given", text="As it was typed"),
        blank.replace(id="regional", language="en-GB"),
        blank.replace(id="detected", language=""),
        blank.replace(id="long", audio=long),
        blank.replace(id="silence", audio=np.zeros(30000, np.int16)),
        blank.replace(id="hiss", audio=hiss),
        blank.replace(id="klingon", language="tlh"),
    ]
    write(dst, records)
    result = command("compute", dst, "transcript", "--model", small.WHISPER, "--workers", 0)
    text = {record["id"]: record["text"] for record in jd.Corpus(dst)}
    assert text["given"] == "As it was typed"
    assert "being comparatively modern" in text["regional"]
    assert text["detected"] == text["regional"]
    assert text["long"].lower().startswith("printing")
    assert text["long"].endswith("the art of printing.")
    assert text["silence"] == text["hiss"] == text["klingon"] == ""
    marks = jd.Corpus(dst).column("text_labelled_by").to_pylist()
    assert [bool(mark) for mark in marks] == [False, True, True, True, False, False, False]
    assert marks[1].startswith(f"{small.WHISPER}@")
    for reason in ("no_speech", "unsupported_language"):
        assert reason in result.stdout + result.stderr


def test_whisper_is_told_the_records_language(clips, dst):
    write(dst, [clips[7].replace(id=code, text="", language=code) for code in ("en", "ru")])
    jd.compute(dst, Transcript(model=small.WHISPER), workers=0)
    english, russian = jd.Corpus(dst).column("text").to_pylist()
    assert english
    assert russian != english


def test_the_error_rate_finds_a_wrong_text_and_forgives_spelling(clips, dst):
    short = clips[1]
    assert "fourteen fifty-five" in clips[6].text
    records = [
        short.replace(id="shouted", text="IN BEING (COMPARATIVELY) MODERN!"),
        short.replace(id="one more word", text="in being comparatively modern times"),
        short.replace(id="swapped", text=clips[7].text),
        short.replace(id="silent", audio=np.zeros(30000, np.int16)),
        short.replace(id="no text", text=""),
        clips[6].replace(id="year"),
    ]
    write(dst, records)
    jd.compute(dst, Quality(asr=True, model=small.WHISPER), workers=0)
    rate = {record["id"]: record.get("character_error_rate") for record in jd.Corpus(dst)}
    assert (rate["shouted"], rate["silent"], rate["no text"]) == (0, 1, None)
    assert rate["one more word"] == pytest.approx(5 / 31)
    assert rate["swapped"] > 0.7
    assert rate["year"] < 0.1
