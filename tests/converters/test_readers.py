"""Each format in its true layout, and what is peculiar to it."""

import io
import json

import numpy as np
import pytest

import jaxtts_data as jd

from . import layouts
from .corpora import CLIPS, RATE, assert_holds, column, convert, encoded, noise, pcm, put, put_lines
from .layouts import put_jsonl, put_tar

FIRST_RECORD = {
    "ljspeech": {"speaker": "", "raw_text": CLIPS[0].text.upper()},
    "audiofolder": {"split": "train"},
    "commonvoice": {"split": "train", "language": "fr", "up_votes": "2"},
    "nemo": {"split": "train", "source_duration": 99.0},
    "emilia": {"language": "de", "dnsmos": 3.25},
    "libritts": {"split": "dev-clean", "gender": "F", "raw_text": CLIPS[0].text.upper()},
    "librispeech": {"split": "train-clean-100", "gender": "F"},
    "mls": {"split": "dev", "language": "de", "gender": "F"},
    "vctk": {"age": 23, "gender": "F", "accent": "English", "region": "Old Kent"},
    "kaldi": {"gender": "F"},
    "lhotse": {"split": "dev-clean", "language": "en"},
    "audio": {"speaker": ""},
}


@pytest.mark.parametrize("layout", layouts.ALL)
def test_a_layout_is_found_and_read(layout, src):
    ids = layout(src, CLIPS)
    corpus, summary = convert(src)
    assert (summary.format, summary.rejected, summary.notes) == (layout.__name__, {}, {})
    assert column(corpus, "id") == ids
    assert_holds(corpus, CLIPS)
    labels = {k: v for k, v in corpus[0].items() if k not in ("id", "text", "audio", "sample_rate")}
    usual = {"speaker": "19", "language": "", "split": ""}
    assert labels == usual | FIRST_RECORD.get(layout.__name__, {})
    assert repr(convert(src, format=layout.__name__)[0]) == repr(corpus)


@pytest.mark.parametrize(
    ("layout", "part", "count"),
    [
        (layouts.ljspeech, "metadata.csv", 6),
        (layouts.commonvoice, "cv-corpus-17.0-2024-03-15/fr/train.tsv", 6),
        (layouts.kaldi, "wav.scp", 6),
        (layouts.lhotse, "x_supervisions_dev-clean.jsonl", 6),
        (layouts.mls, "mls_german/dev/transcripts.txt", 6),
        (layouts.libritts, "LibriTTS/dev-clean/19", 3),
        (layouts.librispeech, "LibriSpeech/train-clean-100/19/7/19-7.trans.txt", 3),
        (layouts.webdataset, "EN/EN-B000000.tar", 6),
    ],
)
def test_a_manifest_or_a_part_can_be_the_source(layout, part, count, src, dst):
    ids = layout(src, CLIPS)
    corpus, summary = convert(src / part, dst)
    assert (summary.format, column(corpus, "id")) == (layout.__name__, ids[:count])


@pytest.mark.parametrize(
    ("line", "speaker"),
    [
        ("c{n}|{text}", ""),
        ("c{n}|{text}|", ""),
        ("c{n}|anna|{text}", "anna"),
        ("c{n}.wav|{text}|{text}", ""),
        ("wavs/c{n}.wav|{text}|0", "0"),
        ("{text}\twavs/c{n}.wav", ""),
    ],
)
def test_home_made_lists(line, speaker, src):
    ids = layouts.ljspeech(src, CLIPS)
    put_lines(src / "metadata.csv", (line.format(n=c.number, text=c.text) for c in CLIPS))
    corpus, _ = convert(src)
    assert_holds(corpus, CLIPS)
    assert (column(corpus, "id"), corpus.speakers) == (ids, (speaker,))


def test_ljspeech_takes_the_raw_text_where_the_other_is_missing(src):
    layouts.ljspeech(src, CLIPS)
    put_lines(
        src / "metadata.csv", ["c0|Mr. A|Mister A", "c1|Only raw|", "c2|In 3 days|In three days"]
    )
    corpus, summary = convert(src)
    assert column(corpus, "text") == ["Mister A", "Only raw", "In three days"]
    assert summary.notes == {"audio_without_transcript": 3, "raw_text_used": 1}


def test_libritts_without_its_tables(src):
    ids = layouts.libritts(src, CLIPS)
    for table in src.rglob("*.trans.tsv"):
        table.unlink()
    for clip, file in zip(CLIPS, layouts.audio_files(src), strict=True):
        put(file.with_suffix(".normalized.txt"), clip.text)
        put(file.with_suffix(".original.txt"), "As printed")
    corpus, _ = convert(src)
    assert_holds(corpus, CLIPS)
    assert (column(corpus, "id"), corpus[0]["raw_text"]) == (ids, "As printed")


def test_vctk_092_takes_one_microphone(src):
    for id, mics in {
        "p225_001": (1, 2),
        "p280_001": (1,),
        "p315_001": (1,),
        "s5_001": (1, 2),
    }.items():
        speaker = id.partition("_")[0]
        if speaker != "p315":
            put(src / f"txt/{speaker}/{id}.txt", "Please call.\n")
        for mic in mics:
            put(src / f"wav48_silence_trimmed/{speaker}/{id}_mic{mic}.flac", noise(mic))
    first, summary = convert(src)
    assert column(first, "id") == ["p225_001", "p280_001", "s5_001"]
    assert summary.notes == {"audio_without_transcript": 1}
    second, summary = convert(src, mic="mic2")
    assert summary.rejected == {"missing_audio": 1}
    np.testing.assert_array_equal([pcm(first[0]), pcm(second[0])], [noise(1), noise(2)])


def test_common_voice_takes_each_validated_clip_once(src):
    tables = {"train": "a", "test": "b", "validated": "abc", "other": "d"}
    for name, clips in tables.items():
        rows = (f'"Two" of {clip}"\t{clip}\tme' for clip in clips)
        put_lines(src / f"{name}.tsv", ["sentence\tpath\tclient_id", *rows])
    for clip in "abcd":
        put(src / f"clips/{clip}.mp3", noise(0, 8000))
    corpus, summary = convert(src)
    assert column(corpus, "split") == ["train", "test", "validated"]
    assert corpus[0]["text"] == '"Two" of a"'
    assert summary.notes == {"clip_in_no_table_read": 1, "validated_clip_in_a_split": 2}
    assert summary.others == ("other.tsv (commonvoice)",)
    assert column(convert(src, subset="other")[0], "id") == ["d"]
    with pytest.raises(jd.InputError, match=r"no table tset\.tsv"):
        convert(src, subset=["train", "tset"])


def test_nemo_offsets_select_slices(src):
    long = noise(0, 2 * RATE)
    put(src / "long.wav", long)
    row = {"audio_filepath": str(src / "long.wav"), "text": "1", "normalized_text": "one"}
    put_jsonl(src / "m.json", [{**row, "offset": start, "duration": 0.5} for start in (0, 1.25)])
    corpus, _ = convert(src)
    assert column(corpus, "id") == ["long_00000000", "long_00001250"]
    assert (corpus[1]["text"], corpus[1]["raw_text"]) == ("one", "1")
    np.testing.assert_array_equal(pcm(corpus[1]), long[20_000:28_000])


def test_tarred_nemo(src):
    put_tar(src / "audio_0.tar", [(f"_d_c{c.number}.wav", encoded(c.audio)) for c in CLIPS[:5]])
    rows = ({"audio_filepath": f"/d/c{c.number}.wav", "text": c.text, "shard_id": 0} for c in CLIPS)
    put_jsonl(src / "tarred_audio_manifest.json", rows)
    corpus, summary = convert(src)
    assert_holds(corpus, CLIPS[:5])
    assert summary.rejected == {"missing_audio": 1}


def test_kaldi_segments_channels_and_archives(src):
    stereo = np.stack([noise(0, RATE), noise(1, RATE)], axis=1)
    put(src / "audio/two.wav", stereo)
    put(src / "audio/all.ark", b"one " + encoded(noise(2, RATE)) + b"next ...")
    data = src / "data/train"
    put_lines(data / "wav.scp", ["two audio/two.wav", "one audio/all.ark:4"])
    segments = [
        "a two 0 0.5 A",
        "b two 0.5 -1 1",
        "c one 0.25 1.01",
        "d gone 0 1",
        "e two 0",
        "f one 0 1",
    ]
    put_lines(data / "segments", segments)
    put_lines(data / "text", [f"{id} some words" for id in "abcdez"])
    corpus, summary = convert(src)
    for record, expected in zip(
        corpus, [stereo[:8000, 0], stereo[8000:, 1], noise(2, RATE)[4000:]], strict=True
    ):
        np.testing.assert_array_equal(pcm(record), expected)
    assert summary.rejected == {"missing_audio": 2, "wrong_cell_count": 1}
    assert (summary.notes, corpus[0]["split"]) == ({"audio_without_transcript": 1}, "train")


def test_commands_run_only_on_request_and_once_for_all_segments(src):
    put(src / "long.wav", noise(0, RATE))
    command = f"echo ran >> {src}/log; cat {src}/long.wav |"
    put_lines(src / "wav.scp", [f"long {command}", "bad echo oops >&2; false |"])
    put_lines(src / "segments", [*(f"s{n} long 0.{n} 0.{n + 1}" for n in range(8)), "x bad 0 1"])
    with pytest.raises(jd.InputError, match=r"(?s)9 command_not_allowed.*--allow-commands"):
        convert(src)
    assert not (src / "log").exists()
    corpus, _ = convert(src, allow_commands=True)
    assert (len(corpus), (src / "log").read_text()) == (8, "ran\n")
    assert "oops" in corpus.rejected()[0]["message"]


@pytest.mark.parametrize(("name", "mode"), [("a.tar", "w"), ("a.tar.gz", "w:gz")])
def test_hand_made_tars(name, mode, src, tmp_path):
    array = io.BytesIO()
    np.save(array, np.arange(3))
    members = [
        ("./take.1.txt", "first\r\n"),
        ("take.2.wav", encoded(noise(2))),
        ("take.1.wav", encoded(noise(1))),
        ("take.1.codes.npy", array.getvalue()),
        ("take.1.model.pth", b"\x80\2"),
        ("._take.1.wav", b"junk"),
        ("../../escape.flac", encoded(noise(3), "FLAC")),
        ("../../escape.json", json.dumps({"text": "third"})),
        ("lonely.txt", "no audio"),
        ("mute.wav", encoded(noise(4))),
        ("take.2.txt", "second".encode("utf-16")),
    ]
    put_tar(src / name, members, mode)
    put_tar(src / f"b{name}", [("take.1.wav", encoded(noise(5))), ("take.1.txt", "again")], mode)
    corpus, summary = convert(src)
    assert column(corpus, "id") == ["take.2", "take.1", "escape", "ba/take.1"]
    assert column(corpus, "text") == ["second", "first", "third", "again"]
    assert [pcm(record)[0] for record in corpus] == [noise(n)[0] for n in (2, 1, 3, 5)]
    assert corpus[1]["codes"].tolist() == [0, 1, 2]
    assert summary.rejected == {"blank_text": 1, "missing_audio": 1}
    assert summary.notes == {"key_in_an_earlier_shard": 1, "unread_member": 1}
    assert not list(tmp_path.parent.glob("escape*")) + list(tmp_path.rglob("escape*"))


def test_a_sample_with_two_clips_needs_a_choice(src):
    members = [("a.src.wav", encoded(noise(0))), ("a.tgt.wav", encoded(noise(1))), ("a.txt", "x")]
    put_tar(src / "a.tar", members)
    with pytest.raises(jd.InputError, match="--audio-column"):
        convert(src)
    np.testing.assert_array_equal(pcm(convert(src, audio_column="tgt")[0][0]), noise(1))


@pytest.mark.parametrize("size", [7168, 7300, 8000])
def test_a_truncated_tar_keeps_what_is_whole_and_says_so(size, src):
    layouts.webdataset(src, CLIPS)
    tar = src / "EN/EN-B000000.tar"
    tar.write_bytes(tar.read_bytes()[:size])
    corpus, summary = convert(src)
    assert_holds(corpus, CLIPS[:2])
    assert summary.rejected == {"damaged_archive": 1}


def test_audio_folders(src):
    for name in ("anna/x.wav", "anna/x.FLAC", "bob/deep/x.wav", ".hidden/y.wav", "bob/skip.wav"):
        put(src / name, noise(0))
    put(src / "bob/no_extension", encoded(noise(0)))
    put(src / "notes.md", "Recorded on Tuesday")
    (src / "bob/loop").symlink_to(src)
    skipped = put_lines(src.parent / "skip.txt", [src / "bob/skip.wav", "gone.wav"])
    corpus, summary = convert(src, speaker_level=1, exclude=skipped)
    assert column(corpus, "id") == ["anna/x.flac", "anna/x.wav", "bob/no_extension", "bob/deep/x"]
    assert (corpus.speakers, set(column(corpus, "text"))) == (("anna", "bob"), {""})
    assert (summary.notes["excluded"], summary.notes["exclusion_not_found"]) == (1, 1)
    assert column(convert(src, extension="flac")[0], "id") == ["anna/x"]
    listed = put_lines(src / "files.txt", ['"bob\\skip.wav"', "anna/gone.wav", "bob/deep/x.wav"])
    corpus, summary = convert(listed)
    assert (column(corpus, "id"), summary.rejected) == (
        ["bob/skip", "bob/deep/x"],
        {"missing_audio": 1},
    )


def test_transcripts_beside_some_of_the_audio(src):
    layouts.audio(src, CLIPS)
    (src / "c0.txt").unlink()
    put_lines(src / "c1.lab", ["0 100 sil", "100 250 ah"])
    put(src / "c5.lab", bytes(range(9)) * 9)
    assert convert(src)[1].rejected == {"missing_transcript": 1, "not_a_transcript": 2}
    assert column(convert(src, transcripts="optional")[0], "text")[:2] == ["", "NA"]
    assert column(convert(src, transcripts="ignore")[0], "text") == [""] * 6
