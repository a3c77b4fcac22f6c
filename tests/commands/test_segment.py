"""`segment` with a text or with speakers, given what the models heard. tests/real has those."""

import itertools
import random
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.commands import segment as command
from jaxtts_data.converters import Utterance, segment
from jaxtts_data.extractors.listener import Heard
from jaxtts_data.extractors.passages import passages

from ..support import command as run
from ..support import write

RATE = 16_000
ONE = "“It’s 1455,” said Mr. Grey—and the press stood still at last."
TWO = "Nobody in the workshop had seen forty-two lines on a page,"
THREE = "and nobody wished to begin the second volume before morning."
HEARD = [
    "It's fourteen fifty-five, said mister Gray, and the press stood still at last.",
    "Nobody in the work shop had seen 42 lines on a page.",
    "And nobody wish to begin the second volume before mourning.",
]
ASIDE = "This recording is in the public domain."
UNCLEAR = "unclear_boundary"


def found(text, heard, language="en"):
    texts, unread = passages(text, heard, language)
    return [getattr(text, "reason", text) for text in texts], unread


@pytest.mark.parametrize(
    ("unread", "words"),
    [("", 0), ("* * *", 0), ("CHAPTER II", 2), ("The Old House", 3), ("[12]", 1), (ASIDE, 7)],
)
def test_clips_get_their_words_as_written_and_unread_ones_go_nowhere(unread, words):
    text = f"{unread}\n{ONE} {unread}\n\n{TWO} {THREE} {unread}"
    assert found(text, HEARD) == ([ONE, TWO, THREE], 3 * words)


@pytest.mark.parametrize(
    ("two", "unread"),
    [
        (f"{TWO}[12]", 1),
        (f"{TWO}¹", 1),
        (TWO.replace("had", "[Pg 7] had"), 1),
        (TWO.replace("had", "* * * had"), 0),
        (TWO.replace("Nobody", "No- body"), 0),
        (f"— {TWO}", 0),
    ],
)
def test_the_marks_of_a_printed_page_are_not_stored(two, unread):
    assert found(f"{ONE} {two} {THREE}", HEARD) == ([ONE, TWO, THREE], unread)


def test_a_quote_goes_with_the_words_that_it_opens():
    texts = [ONE, f"{TWO[:-1]}--", f'"{THREE}"']
    assert found(f"{ONE} {texts[1]}{texts[2]}", HEARD)[0] == texts


@pytest.mark.parametrize("unread", ["II", "END", "No."])
def test_a_short_heading_or_sentence_within_a_clip_is_no_mishearing(unread):
    text = f"{ONE} {unread} {TWO} {THREE}"
    assert found(text, [" ".join(HEARD[:2]), HEARD[2]])[0] == ["differs_from_text", THREE]
    assert found(text, HEARD)[0] == [ONE, TWO, THREE]


def test_speech_that_is_not_in_the_text_is_rejected():
    heard = [ASIDE, HEARD[0], "Morning.", HEARD[1], f"{HEARD[2]} End of chapter."]
    texts, _ = found(f"{ONE} {TWO} {THREE}", heard)
    assert texts == ["not_in_text", ONE, "not_in_text", TWO, "differs_from_text"]


def test_a_clip_in_which_words_were_skipped_is_rejected():
    heard = [HEARD[0], HEARD[1].replace("in the work shop ", ""), HEARD[2]]
    assert found(f"{ONE} {TWO} {THREE}", heard)[0][1] == "differs_from_text"


@pytest.mark.parametrize(
    ("two", "three"), [(HEARD[1], HEARD[2][4:]), (f"{HEARD[1]} And", HEARD[2])]
)
def test_a_word_that_neither_clip_or_both_have_goes_to_none(two, three):
    assert found(f"{ONE} {TWO} {THREE}", [HEARD[0], two, three])[0] == [ONE, UNCLEAR, UNCLEAR]


def test_a_misheard_word_does_not_pass_for_a_neighbours_or_a_headings():
    one, two = "They were made with care whatever they were,", "the forms of letters being fine."
    heard = ["They were made with care whatever they", "Well the forms of letters being fine"]
    assert found(f"{one} {two}", heard)[0] == [UNCLEAR, UNCLEAR]
    heard = ["It imitates a much freer hand."]
    assert found("CHAPTER II. Imitates a much freer hand.", heard)[0] == [UNCLEAR]


@pytest.mark.parametrize(
    ("language", "texts", "heard"),
    [
        ("zh", ["「今天天气很好，」", "我们去公园散步。"], ["今天天气很好", "我们去公圆散步"]),
        ("fr", ["« Il a 20 ans ! »", "« Déjà ? »"], ["Il a vingt ans.", "Deja"]),
    ],
)
def test_other_languages_keep_their_punctuation(language, texts, heard):
    assert found(" ".join(texts), heard, language) == (texts, 0)


def sentences(count, seed=0):
    rng = random.Random(seed)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(1, 9))) for _ in range(500)]
    return [" ".join(rng.choices(words, k=rng.randint(8, 20))) for _ in range(count)]


@given(st.integers(0, 1000), st.lists(st.tuples(*[st.integers(0, 2)] * 2), min_size=4, max_size=4))
def test_words_that_whisper_misses_never_change_a_text(seed, missed):
    texts = sentences(6, seed)
    heard = [
        " ".join(text.split()[first : -last or None])
        for text, (first, last) in zip(texts, [(0, 0), *missed, (0, 0)], strict=True)
    ]
    for own, text in zip(texts, passages(" ".join(texts), heard, "en").texts, strict=True):
        assert text == own or not isinstance(text, str)


def test_an_hour_is_found_in_a_longer_text_in_little_memory():
    texts = [f"{text.capitalize()}." for text in sentences(600)]
    book, chapter = " ".join(texts), texts[100:500]
    assert found(book, chapter) == (chapter, len(book.split()) - len(" ".join(chapter).split()))
    tracemalloc.start()
    found(book, chapter[:2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * len(book)


@pytest.fixture
def recordings(monkeypatch, tmp_path):
    """Writes recordings of 12 s, in which any sound counts as speech."""

    def speech(read, length, rate):
        return read(0, length).reshape(-1, 512).any(axis=1).astype(np.float32)

    def make(*ids, spoken=((0, 12),), text=""):
        audio = np.zeros(12 * RATE, np.float32)
        for start, end in spoken:
            audio[start * RATE : end * RATE] = 0.1
        items = [Utterance(id, audio=audio, sample_rate=RATE, text=text) for id in ids]
        write(tmp_path / "recordings", items)
        return tmp_path / "recordings"

    monkeypatch.setattr(command, "speech_probabilities", speech)
    monkeypatch.setattr(command, "model_file", lambda: Path(__file__))
    return make


def test_the_text_is_stored_and_the_rest_is_counted(recordings, monkeypatch, dst):
    heard = iter([ASIDE, *HEARD])
    listener = SimpleNamespace(hear=lambda audio, language: Heard(next(heard)))
    monkeypatch.setattr(command.listening, "find", lambda name: SimpleNamespace(identity=name))
    monkeypatch.setattr(command, "_listener", lambda model: listener)
    spoken = [(start, start + 2) for start in (0, 3, 6, 9)]
    source = recordings("a", spoken=spoken, text=f"CHAPTER I {ONE} {TWO} {THREE}")
    jd.edit(source, {"id": ["a"], "text_labelled_by": ["a model"]})
    printed = run("segment", source, dst, "--keep-text", "--model", "a/b", "--workers", "0").stdout
    assert jd.Corpus(dst).column("text").to_pylist() == [ONE, TWO, THREE]
    assert jd.Corpus(dst).column("text_labelled_by").to_pylist() == ["a model"] * 3
    assert "1 row: 1 not_in_text." in printed
    assert "Notes: 2 unread_words." in printed


def test_options_that_cannot_work_are_refused(recordings, dst):
    source = recordings("a")
    with pytest.raises(jd.InputError, match="no text to keep"):
        segment(source, dst, keep_text=True)
    with pytest.raises(jd.OptionError, match="--keep-text"):
        segment(source, dst, model="openai/whisper-tiny")


PYANNOTE = "SPEAKER {} 1 {:.3f} {:.3f} <NA> <NA> SPEAKER_0{} <NA> <NA>\n"
NEMO = "SPEAKER {} 1   {:.3f}   {:.3f} <NA> <NA> speaker_{} <NA> <NA>\n"


def rttm(path, name, turns=((0, 12, 0),), line=PYANNOTE):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(line.format(name, start, end - start, who) for start, end, who in turns)
    return path.parent


@pytest.mark.parametrize("line", [PYANNOTE, NEMO])
def test_each_clip_has_one_speaker(recordings, tmp_path, dst, line):
    turns = [(0, 1, 0), (1.2, 3, 0), (3, 7, 1), (6, 9, 0), (10.5, 12, 0)]
    folder = rttm(tmp_path / "rttm/my show.rttm", "my show", turns, line)
    summary = segment(recordings("my show"), dst, speakers=folder, workers=0)
    clips = list(jd.Corpus(dst))
    assert [clip["speaker"][-1] for clip in clips] == list("0100")
    times = [clip[name] for clip in clips for name in ("start", "end")]
    assert times[:5] == pytest.approx([0, 3, 3, 6, 7], abs=0.04)
    assert times[5:] == pytest.approx([9, 10.5, 12], abs=0.2)
    assert all(one <= other for one, other in itertools.pairwise(times))
    assert summary.rejected == {"overlapped_speech": 1, "no_speaker": 1}


def test_speakers_of_two_recordings_stay_apart(recordings, tmp_path, dst):
    folder = tmp_path / "rttm"
    rttm(folder / "a/one.rttm", "one")
    rttm(folder / "b/one.rttm", "waveform", [(0, 12, 1)])
    rttm(folder / "all.rttm", "two")
    rttm(folder / "all.rttm", "short", [(0, 60, 0)])
    source = recordings("a/one", "b/one", "b/two", "short", "without")
    printed = run("segment", source, dst, "--speakers", folder, "--workers", "0").stdout
    speakers = jd.Corpus(dst).column("speaker").to_pylist()
    assert speakers == ["a/one/SPEAKER_00", "b/one/SPEAKER_01", "b/two/SPEAKER_00"]
    assert "1 missing_rttm" in printed
    assert "1 wrong_rttm" in printed


@pytest.mark.parametrize(
    ("names", "line", "message"),
    [
        (["one"], PYANNOTE, "may describe any of"),
        (["other"], PYANNOTE, "no RTTM file for any"),
        (["a/one", "old/a/one"], PYANNOTE, "both describe"),
        (["a/one"], PYANNOTE.replace("{}", "{:.0}two", 1), "names another"),
        (["a/one"], PYANNOTE.replace("{:.3f}", "1,5", 1), "line 1 is not a turn"),
    ],
)
def test_doubtful_rttm_files_are_refused(recordings, tmp_path, dst, names, line, message):
    for name in names:
        rttm(tmp_path / f"rttm/{name}.rttm", "waveform", line=line)
    with pytest.raises(jd.InputError, match=message):
        segment(recordings("a/one", "b/one", "two"), dst, speakers=tmp_path / "rttm")
    assert not dst.exists()
