import re
from unittest import mock

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.extractors import Quality, Transcript
from jaxtts_data.extractors.pretrained import Pretrained
from jaxtts_data.extractors.whisper import Whisper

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


def results(folder, records, **options):
    """Each record's text, or the reason for which it has none."""
    write(folder, [record.replace(text="") for record in records])
    done = jd.compute(folder, Transcript(model=small.WHISPER), workers=0, **options)
    reasons = {failure["id"]: failure["reason"] for failure in done.failures}
    return {record["id"]: record["text"] or reasons[record["id"]] for record in done.corpus}


def melody(rate):
    """Low notes with overtones and vibrato, which the VAD alone takes for speech."""
    time = np.arange(rate // 2) / rate
    phases = [2 * np.pi * hz * time + np.sin(35 * time) for hz in (131, 147, 165, 196, 165, 131)]
    notes = [sum(np.sin(k * phase) / k for k in range(1, 14)) for phase in phases]
    return (np.concatenate(notes) * 3000).astype(np.int16)


def test_only_speech_gets_text_however_quiet_or_far_apart(clips, dst):
    short, rate = clips[1], clips[1].sample_rate
    hum = (600 * np.sin(2 * np.pi * 50 * np.arange(5 * rate) / rate)).astype(np.int16)
    sounds = {
        "hum": hum,
        "music": melody(rate),
        "quiet": short.audio // 300,
        "apart": np.concatenate([short.audio, hum, clips[7].audio, *[hum] * 6]),
    }
    found = results(dst, [short.replace(id=name, audio=audio) for name, audio in sounds.items()])
    assert found["hum"] == found["music"] == "no_speech"
    assert "comparatively modern" in found["quiet"]
    words = re.findall(r"\w+", found["apart"].lower())
    assert " ".join(words[2:]) == "comparatively modern has never been surpassed"


def test_a_wrong_language_gets_no_translation(clips, dst):
    records = [clips[7].replace(id=code, language=code) for code in ("de", "ru")]
    assert results(dst, records) == {"de": "other_language", "ru": "other_language"}


def test_a_batch_gives_each_clip_its_own_text_or_reason(clips, tmp_path):
    short, rate = clips[1], clips[1].sample_rate
    apart = np.concatenate([short.audio, np.zeros(4 * rate, np.int16), clips[7].audio])
    records = [
        short.replace(id="apart", audio=apart),
        clips[3].replace(id="detected", language=""),
        clips[5].replace(id="told"),
        clips[3].replace(id="german", language="de"),
        clips[3].replace(id="klingon", language="tlh"),
        short.replace(id="music", audio=np.tile(melody(rate), 2)),
    ]
    alone = results(tmp_path / "alone", records)
    with mock.patch.object(Whisper, "read", autospec=True, side_effect=Whisper.read) as calls:
        assert results(tmp_path / "batched", records, batch_seconds=60) == alone
    assert len(calls.call_args_list[0].args[1]) >= 4
    assert "surpassed" in alone["apart"]
    assert list(alone.values())[3:] == ["other_language", "unsupported_language", "no_speech"]


@pytest.mark.parametrize(("tokens", "end"), [(28, "exhibition"), (6, "incomplete_text")])
def test_text_is_never_cut_off_at_the_limit_on_tokens(clips, dst, monkeypatch, tokens, end):
    def limited(*arguments):
        network = load(*arguments)
        network.generation_config.max_length = tokens
        return network

    load = Pretrained.network
    monkeypatch.setattr(Pretrained, "network", limited)
    (text,) = results(dst, clips[:1]).values()
    assert text.lower().rstrip(".").endswith(end)
    assert text == end or re.match(r"Printing, .* concerned\W+\w+ from most", text)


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
    jd.compute(dst, Quality(asr=True, model=small.WHISPER), workers=0, batch_seconds=60)
    rate = {record["id"]: record.get("character_error_rate") for record in jd.Corpus(dst)}
    assert (rate["shouted"], rate["silent"], rate["no text"]) == (0, 1, None)
    assert rate["one more word"] == pytest.approx(5 / 31)
    assert rate["swapped"] > 0.7
    assert rate["year"] < 0.1
