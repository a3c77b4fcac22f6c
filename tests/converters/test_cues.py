"""Recordings with subtitles, labels or Whisper's output beside them, as the tools write those."""

import json

import av
import numpy as np
import pytest

import jaxtts_data as jd

from .corpora import RATE, column, convert, noise, put

SOUND = noise(0, 12 * RATE)
CUES = [(0.5, 2.0, "Good morning."), (2.5, 4.25, "Ça va, 2 < 3 & all?"), (5.0, 6.0, "1984")]


def srt(cues):
    def stamp(seconds):
        return f"00:00:{seconds:06.3f}".replace(".", ",")

    blocks = (f"{n}\n{stamp(a)} --> {stamp(b)}\n{t}\n\n" for n, (a, b, t) in enumerate(cues, 1))
    return "".join(blocks)


def vtt(cues):
    return "WEBVTT\n\n" + "".join(f"00:{a:06.3f} --> 00:{b:06.3f}\n{t}\n\n" for a, b, t in cues)


def labels(cues):
    return "".join(f"{a:f}\t{b:f}\t{t}\n" for a, b, t in cues)


def whisper(cues, **more):
    segments = [{"start": a, "end": b, "text": f" {t}"} for a, b, t in cues]
    return json.dumps({"text": "".join(s["text"] for s in segments), "segments": segments, **more})


def read(src, files, **options):
    put(src / "talk.wav", SOUND)
    for name, content in files.items():
        put(src / name, content)
    corpus, summary = convert(src, **options)
    cues = list(zip(*(column(corpus, name) for name in ("start", "end", "text")), strict=True))
    return cues, corpus, summary


FILES = [
    ("talk.srt", srt(CUES)),
    ("Talk.SRT", srt(CUES).replace("\n\n", "\n").replace("\n", "\r\n").encode("utf-16")),
    ("talk.srt", srt(CUES).replace("\n", "\n\n")),
    ("talk.txt", srt(CUES).replace("Good ", '{\\an8}<font color="red"><i>Good</i></font>\n')),
    ("talk.wav.vtt", vtt(CUES).replace("< 3 &", "&lt; 3 &amp;")),
    ("talk.en.vtt", vtt(CUES).replace("\n\n00:02", "\n\nNOTE a\nremark\n\nsecond cue\n00:02")),
    ("talk.txt", labels(CUES)),
    ("talk.txt", labels(CUES).replace("0.5", "0,5").replace("\n", "\n\\\t100,0\t900,0\n")),
    ("talk.txt", "".join(f'"{a:E}"\t"{b}"\t"{t}"\n' for a, b, t in CUES)),
    ("talk.json", whisper(CUES)),
]


@pytest.mark.parametrize(("name", "content"), FILES, ids=range(len(FILES)))
def test_a_cue_is_a_record(name, content, src):
    cues, corpus, summary = read(src, {name: content})
    assert (cues, summary.format, summary.rejected, summary.warnings) == (CUES, "cues", {}, ())
    assert column(corpus, "recording") == ["talk"] * 3
    np.testing.assert_array_equal(corpus[0]["audio"] * 32768, SOUND[RATE // 2 : 2 * RATE])
    assert column(convert(src / name)[0], "id") == column(corpus, "id")


def test_all_that_whisper_writes_is_read_once_and_a_corrected_transcript_wins(src):
    table = "".join(f"{a * 1000:.0f}\t{b * 1000:.0f}\t{t}\n" for a, b, t in CUES)
    files = {
        "talk.json": whisper(CUES, language="fr"),
        "talk.srt": srt(CUES),
        "talk.vtt": vtt(CUES),
        "talk.tsv": f"start\tend\ttext\n{table}",
        "talk.txt": "".join(f"{t}\n" for *_, t in CUES),
    }
    cues, corpus, summary = read(src, files)
    assert (cues, column(corpus, "language"), summary.warnings) == (CUES, ["fr"] * 3, ())
    assert column(convert(src, format="audio")[0], "id") == ["talk"]
    assert column(convert(src, transcripts="ignore")[0], "text") == [""]
    put(src / "talk.txt", "Good evening.")
    assert column(convert(src)[0], "text") == ["Good evening."]


def test_a_manifest_overrules_subtitles(src):
    put(src / "talk.wav", SOUND)
    put(src / "talk.srt", srt(CUES))
    put(src / "script", "talk.wav|All of it.\n")
    assert column(convert(src)[0], "text") == ["All of it."]


def test_subtitles_that_differ_bring_a_question(src):
    files = {"talk.en.vtt": vtt(CUES), "talk.pt-BR.vtt": vtt([(1, 2, "Bom dia.")])}
    cues, corpus, _ = read(src, files, cue_suffix="pt-BR.vtt")
    assert (cues, column(corpus, "language")) == ([(1, 2, "Bom dia.")], ["pt-BR"])
    with pytest.raises(jd.InputError, match=r"--cue-suffix pt-br\.vtt"):
        convert(src)


LINES = [(0, 2, "so today we"), (2.01, 4, "look at"), (4.01, 6, "the fence"), (6.01, 8, "again")]
YOUTUBE = [
    (0, 2, " \nso<00:00:00.500><c> today</c><00:00:01.000><c> we</c>"),
    (2, 2.01, "so today we\n "),
    (2.01, 4, "so today we\nlook<00:00:02.500><c> at</c>"),
    (4, 4.01, "look at\n "),
    (4.01, 6, "look at\nthe<00:00:04.500><c> fence</c>"),
    (6, 6.01, "the fence\n "),
    (6.01, 8, "the fence\nagain"),
]
ONE = [(0, 2, "Go on")]


@pytest.mark.parametrize(
    ("shown", "said"),
    [
        (YOUTUBE, LINES),
        (
            [(0, 4, "a b"), (2, 6, "c d"), (4, 8, "e f"), (6, 8, "g")],
            [(0, 2, "a b"), (2, 4, "c d"), (4, 6, "e f"), (6, 8, "g")],
        ),
        ([(0, 1, "<u>Go</u> on"), (1, 1.5, "Go on"), (1.5, 2, "Go <u>on</u>")], ONE),
        (ONE * 2, ONE),
        ([*ONE, (3, 4, "Go on")], [*ONE, (3, 4, "Go on")]),
    ],
)
def test_what_is_shown_again_is_stored_once(shown, said, src):
    cues, _, summary = read(src, {"talk.vtt": vtt(shown)})
    assert (cues, summary.rejected) == (said, {})


def test_bad_cues_are_rejected_with_their_lines(src):
    shown = [
        (0, 1, "[door slams] Remember: no milk."),
        (0, 9, "[Music]"),
        (1, 2, "- Who?\n- Me."),
        (2, 3.5, "One talks"),
        (3, 4, "over another."),
        (4, 5, "No."),
        (5, 6, "No."),
        (6, 7, "What the [ __ ]"),
        (7, 7, "A point"),
        (8, 9, "- ANN: (sighs) Kept."),
        (9, 10, "A broken arrow"),
        (11, 14, "Past the end"),
    ]
    content = srt(shown).replace("09,000 --> 00:00:10", "09,000 -- 00:00:10") + "13\nNo times\n"
    cues, corpus, _ = read(src, {"talk.srt": content})
    assert cues == [(0, 1, "Remember: no milk."), (8, 9, "Kept.")]
    assert column(corpus, "speaker") == ["", "ANN"]
    (listed,) = src.parent.rglob("rejected.jsonl")
    rows = map(json.loads, listed.read_text().splitlines())
    assert {int(row["where"].removeprefix("talk.srt, line ")): row["reason"] for row in rows} == {
        6: "no_speech",
        10: "several_speakers",
        15: "overlapping_cues",
        19: "overlapping_cues",
        23: "repeated_cue",
        27: "repeated_cue",
        31: "words_missing",
        35: "empty_segment",
        43: "bad_cue",
        47: "segment_out_of_range",
        50: "bad_cue",
    }


def test_text_that_has_lost_its_times_joins_no_other_cue(src):
    cues, _, summary = read(src, {"talk.vtt": vtt(CUES).replace("00:02.500 --> 00:04.250\n", "")})
    assert (cues, summary.rejected) == (CUES[2:], {"bad_cue": 1})
    content = srt(CUES).replace("00:00:00,500 --> 00:00:02,000\n", "")
    cues, _, summary = read(src, {"talk.srt": content}, cue_suffix="srt")
    assert (cues, summary.rejected) == (CUES[1:], {"bad_cue": 1})


def test_a_diarizers_speakers_belong_to_their_recording(src):
    one, two = ({"speaker": f"SPEAKER_0{n}"} for n in range(2))
    segments = [
        {"start": 0, "end": 1, "text": " Hi.", "words": [one, {"word": "2"}], **one},
        {"start": 1, "end": 2, "text": " So. Yes.", "words": [one, two], **one},
        {"start": None, "end": 3, "text": " Lost."},
    ]
    files = {
        "talk.json": json.dumps({"segments": segments, "word_segments": [], "language": "en"}),
        "b.srt": srt([(0, 1, "[SPEAKER_00]: Hello.")]),
        "c.vtt": vtt([(0, 1, "<v.loud Ann Lee>Hey.</v>"), (1, 2, "<v Ann>A.\n<v Bob>B.")]),
        "d.vtt": vtt([(0, 1, "Ann Lee: From a call."), (1, 2, "Bob: Yes.")]),
        "lost.srt": srt(CUES),
        **{f"{name}.wav": SOUND for name in "bcde"},
    }
    cues, corpus, summary = read(src, files)
    assert [text for *_, text in cues] == ["Hello.", "Hey.", "From a call.", "Yes.", "Hi."]
    speakers = ["b/SPEAKER_00", "Ann Lee", "Ann Lee", "Bob", "talk/SPEAKER_00"]
    assert column(corpus, "speaker") == speakers
    reasons = ("bad_cue", "missing_audio", "missing_transcript")
    assert summary.rejected == {"several_speakers": 2, **dict.fromkeys(reasons, 1)}


def test_a_video_in_another_folder(src, tmp_path):
    put(src / "A film [x1].en-orig.srt", srt(CUES))
    (tmp_path / "films").mkdir()
    with av.open(str(tmp_path / "films/A film [x1].mkv"), "w") as film:
        picture = film.add_stream("mpeg4", rate=1, width=16, height=16)
        sound = film.add_stream("flac", rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(SOUND[None], "s16", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        film.mux([*picture.encode(av.VideoFrame(16, 16, "yuv420p")), *picture.encode()])
        film.mux([*sound.encode(frame), *sound.encode()])
    corpus, _ = convert(src, audio_root=tmp_path / "films")
    assert (column(corpus, "duration"), corpus.languages) == ([1.5, 1.75, 1], ("en",))


def test_remarks_sounds_songs_and_line_breaks_are_not_stored_as_speech(tmp_path):
    shown = [
        "ANN (V.O.): Go on.",
        "*laughs* It was (SIGHS) *so* (very) odd",
        "# La la #",
        "今日は\n雨",
    ]
    cues, corpus, _ = read(
        tmp_path / "src", {"talk.srt": srt((n, n + 1, text) for n, text in enumerate(shown))}
    )
    assert cues == [(0, 1, "Go on."), (1, 2, "It was *so* (very) odd"), (3, 4, "今日は雨")]
    assert column(corpus, "speaker") == ["ANN", "", ""]


def test_whispers_translation_is_no_transcript(tmp_path):
    with pytest.raises(jd.InputError, match="translation"):
        read(tmp_path / "src", {"talk.json": whisper(CUES, task="translate", language="german")})
