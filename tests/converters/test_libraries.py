"""Files that Lhotse, `datasets` and PyAV really wrote, and real corpora."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import soundfile

import jaxtts_data as jd

from .corpora import CLIPS, RATE, assert_holds, column, convert, noise, pcm, put

# In a process of its own: these libraries are slow to import, warn, and must stay offline.
WRITE_ALL = """
    import io, json, os, sys
    import datasets, lhotse, lhotse.shar, numpy as np, soundfile, webdataset
    from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet
    from tests.converters.corpora import CLIPS, encoded

    os.chdir(sys.argv[1])
    for name in ("pairs", "cuts", "odd", "shar", "hub/data", "tars"):
        os.makedirs(name)

    recordings = [Recording.from_file(f"wavs/c{c.number}.wav") for c in CLIPS]
    said = [
        SupervisionSegment(r.id, r.id, 0, r.duration, text=c.text.upper(), speaker=c.speaker,
                           custom={"normalized_text": c.text, "snr": 1.5})
        for r, c in zip(recordings, CLIPS)
    ]
    RecordingSet.from_recordings(recordings).to_file("pairs/x_recordings_train.jsonl.gz")
    SupervisionSet.from_segments(said).to_file("pairs/x_supervisions_train.jsonl.gz")
    cuts = CutSet.from_manifests(
        RecordingSet.from_recordings(recordings), SupervisionSet.from_segments(said)
    ).to_eager()
    cuts.to_file("cuts/cuts.json")
    cuts.to_shar("shar", fields={"recording": "flac"}, shard_size=4)

    two = Recording.from_file("wavs/two.wav")
    right = SupervisionSegment("right", two.id, 0.5, 0.25, channel=1, text="right")
    both = SupervisionSegment("both", two.id, 0.25, 0.5, channel=[0, 1], text="both")
    wide = two.to_cut()
    wide.supervisions = [right, both]
    odd = [wide.truncate(offset=0.3, duration=0.6), cuts[0].mix(cuts[1]), cuts[2].perturb_volume(2)]
    CutSet.from_cuts(odd).to_file("odd/cuts.jsonl")

    def shar(cuts, folder, audio="wav", size=None, fields={}, **options):
        os.makedirs(folder, exist_ok=True)
        fields = {"recording": audio, **fields} if audio else fields
        with lhotse.shar.SharWriter(folder, fields, shard_size=size, **options) as writer:
            for cut in cuts:
                writer.write(cut)

    os.makedirs("unsharded")
    cuts.to_shar("unsharded", fields={"recording": "flac"}, shard_size=None)
    shar(cuts, "original", "original", 4)
    shar(cuts, "suffix", shard_suffix="-a")
    shar([cut.with_id(f"/data/v1.0//{cut.id}.wav") for cut in cuts], "paths")
    shar([cut.with_id("same") for cut in cuts], "one_id")
    shar(list(cuts)[:2], "nested/dev")
    shar(list(cuts)[2:], "nested/train", size=3)
    cuts.split_lazy("parts", 4, prefix="x_cuts_train")
    cuts.resample(8000).to_file("resampled.jsonl")

    spoken = two.to_cut()
    spoken.supervisions = [
        SupervisionSegment(id, two.id, start, duration, channel=1, text=id)
        for id, start, duration in [("early", 0.1, 0.2), ("rounded", 0.19, 0.21),
                                    ("inside", 0.4, 0.2), ("late", 0.6, 0.3)]
    ]
    middle = CutSet.from_cuts([spoken.truncate(offset=0.2, duration=0.6)])
    middle.to_file("overhang.jsonl")
    shar(middle, "overhang_shar")
    saved = middle.save_audios("saved_audio", progress_bar=False)
    saved.to_file("overhang_saved.jsonl")
    cut = saved[0]
    for supervision in cut.supervisions:  # save_audios renames only the recording.
        supervision.recording_id = cut.recording_id
    CutSet.from_cuts([cut]).decompose("overhang_pairs")

    rich = lhotse.fastcopy(cuts[0], custom={
        "mood": "glad", "snr": 9.0, "duration": 3, "tags": ["a", "b"], "pitch": float("nan"),
        "normalized_text": "the whole cut", "target": recordings[0],
    })
    word = lhotse.supervision.AlignmentItem("She", 0, 0.01)
    rich.supervisions = [rich.supervisions[0].with_alignment("word", [word])]
    with lhotse.NumpyFilesWriter("arrays") as writer:
        rich.voice = writer.store_array("voice", np.ones(4))
        rich.codes = writer.store_array("codes", np.ones((5, 2)), frame_shift=0.01, temporal_dim=0)
    CutSet.from_cuts([rich]).to_file("custom.jsonl")
    shar([rich], "custom_shar", fields={"mood": "jsonl", "voice": "numpy", "codes": "numpy",
                                        "target": "wav"})
    shar(cuts, "added", size=4)
    later = [lhotse.fastcopy(cut, custom={"score": n} if n else {"voice": rich.voice})
             for n, cut in enumerate(cuts)]
    shar(later, "added", None, 4, {"score": "jsonl", "voice": "numpy"}, include_cuts=False)

    table = datasets.Dataset.from_dict({
        "speech": [{"bytes": encoded(c.audio, "FLAC"), "path": "clip.flac"} for c in CLIPS],
        "sentence": [c.text for c in CLIPS],
        "speaker_id": [int(c.speaker == "26") for c in CLIPS],
        "codes": [[[c.number] * 3] * 2 for c in CLIPS],
        "thumbnail": [b"PNG"] * len(CLIPS),
    })
    table = table.cast_column("speech", datasets.Audio(decode=False))
    table = table.cast_column("speaker_id", datasets.ClassLabel(names=["19", "26"]))
    table.select(range(4)).to_parquet("hub/data/train-00000-of-00001.parquet")
    table.select(range(4, 6)).to_parquet("hub/data/validation-00000-of-00001.parquet")
    datasets.DatasetDict(train=table).save_to_disk("saved")
    datasets.Dataset.from_dict({
        "audio": [{"array": c.audio / 32768, "sampling_rate": 16000} for c in CLIPS],
        "text": [c.text for c in CLIPS],
    }).to_parquet("arrays.parquet")

    with webdataset.ShardWriter("tars/train-%06d.tar", maxcount=4, verbose=0) as sink:
        for c in CLIPS:
            sink.write({"__key__": f"c{c.number}", "wav": encoded(c.audio), "txt": c.text,
                        "json": {"speaker": c.speaker}, "pitch.npy": np.ones(c.number + 1)})
"""
STEREO = np.stack([noise(10, RATE), noise(11, RATE)], axis=1)


@pytest.fixture(scope="module")
def written(tmp_path_factory, pytestconfig):
    root = tmp_path_factory.mktemp("libraries")
    for clip in CLIPS:
        put(root / f"wavs/c{clip.number}.wav", clip.audio)
    put(root / "wavs/two.wav", STEREO)
    offline = ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN")
    env = {**os.environ, **dict.fromkeys(offline, "1"), "HF_HOME": str(root / "home")}
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(WRITE_ALL), root],
        cwd=pytestconfig.rootpath,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return root


@pytest.mark.parametrize(
    "name",
    [
        *("pairs", "cuts", "parts", "resampled.jsonl"),
        *("shar", "unsharded", "original", "suffix", "paths", "one_id", "nested"),
    ],
)
def test_lhotse(name, written):
    corpus, summary = convert(written / name)
    assert (summary.format, summary.rejected, corpus.speakers) == ("lhotse", {}, ("19", "26"))
    assert_holds(corpus, CLIPS)
    assert not [other for other in summary.others if "recording" in other]
    assert (corpus[0]["raw_text"], corpus[0]["snr"]) == (CLIPS[0].text.upper(), 1.5)


def test_shar_folders_give_their_splits(written):
    assert column(convert(written / "nested")[0], "split") == ["dev"] * 2 + ["train"] * 4


@pytest.mark.parametrize(
    "name", ["overhang.jsonl", "overhang_shar", "overhang_saved.jsonl", "overhang_pairs"]
)
def test_a_supervision_that_overhangs_its_cut_has_all_its_audio_or_is_rejected(name, written):
    corpus, summary = convert(written / name)
    expected = {"rounded": (3200, 6400), "inside": (6400, 9600)}
    if name == "overhang.jsonl":  # Its cut refers to the whole recording.
        expected |= {"early": (1600, 4800), "rounded": (3040, 6400), "late": (9600, 14400)}
    else:
        assert summary.rejected == {"supervision_outside_audio": 2}
    assert sorted(column(corpus, "text")) == sorted(expected)
    for record in corpus:
        np.testing.assert_array_equal(pcm(record), STEREO[slice(*expected[record["text"]]), 1])


@pytest.mark.parametrize("name", ["custom.jsonl", "custom_shar"])
def test_a_cuts_custom_values_are_stored_or_noted(name, written):
    corpus, summary = convert(written / name)
    expected = {"mood": "glad", "snr": 1.5, "cut_snr": 9.0, "source_duration": 3}
    expected |= {"tags": ["a", "b"], "text": CLIPS[0].text, "normalized_text": "the whole cut"}
    assert {key: corpus[0][key] for key in expected} == expected
    assert np.isnan(corpus[0]["pitch"])
    unstored = ("alignment", "codes", "target", "voice")
    assert summary.notes == {f"unstored_{key}": 1 for key in unstored}


def test_fields_that_were_added_to_a_shar_later(written):
    corpus, summary = convert(written / "added")
    assert column(corpus, "score") == [None, 1, 2, 3, 4, 5]
    assert summary.notes == {"unstored_voice": 1}
    assert not [other for other in summary.others if "score" in other]


def test_lhotse_channels_offsets_and_what_cannot_be_stored(written):
    corpus, summary = convert(written / "odd", codec="float32")
    assert summary.rejected == {"mixed_cut": 1, "audio_transform": 1}
    audio = {record["id"]: record["audio"] * 32768 for record in corpus}
    np.testing.assert_array_equal(audio["right"], STEREO[8000:12000, 1])
    np.testing.assert_array_equal(audio["both"], STEREO[4000:12000].mean(axis=1))


@pytest.mark.parametrize(("name", "last_split"), [("hub", "validation"), ("saved", "train")])
def test_datasets(name, last_split, written):
    corpus, summary = convert(written / name)
    assert_holds(corpus, CLIPS)
    assert (summary.format, summary.notes) == ("parquet", {"unstored_column_thumbnail": 6})
    assert (corpus.speakers, corpus[5]["split"]) == (("19", "26"), last_split)
    assert corpus[5]["codes"].tolist() == [[5, 5, 5]] * 2


def test_parquet_of_decoded_samples(written):
    assert_holds(convert(written / "arrays.parquet")[0], CLIPS)


def test_truncated_parquet(written, src):
    put(src / "train.parquet", (written / "arrays.parquet").read_bytes()[:-100])
    with pytest.raises(jd.InputError, match=r"train\.parquet is damaged"):
        convert(src)


def test_webdataset(written):
    corpus, _ = convert(written / "tars")
    assert_holds(corpus, CLIPS)
    assert (corpus[5]["speaker"], corpus[5]["split"]) == ("26", "train")
    assert corpus.lengths("pitch").tolist() == [1, 2, 3, 4, 5, 6]


def test_real_ljspeech(reference, tmp_path):
    folder = reference / "data/ljspeech"
    corpus, summary = convert(folder, tmp_path / "a", language="en")
    assert (summary.inputs, len(summary.others), corpus.languages) == (
        ("metadata.csv",),
        4,
        ("en",),
    )
    for record in corpus:
        original = soundfile.read(folder / f"wavs/{record['id']}.wav", dtype="int16")[0]
        np.testing.assert_array_equal(pcm(record), original)
    for name in ("filelist.txt", "metadata_mp3.csv", "metadata_flac.csv"):
        other, _ = convert(folder / name, tmp_path / name)
        assert column(other, "id")[:8] == column(corpus, "id")


def test_all_of_ljspeechs_texts_stay_as_written(reference, src):
    lines = (reference / "data/lengths/ljspeech.tsv").read_text().split("\n")[1:-1]
    texts = [line.split("\t")[-1].strip() for line in lines]
    put(
        src / "t.psv", "id|raw_text|text\n" + "".join(f"{n}|{t}|{t}\n" for n, t in enumerate(texts))
    )
    assert column(convert(src / "t.psv", audio_column="none")[0], "text") == texts


@pytest.mark.parametrize("name", ["audio", "lhotse", "libritts_clips"])
def test_real_audio_agrees_with_ffmpeg(name, reference, dst):
    import av

    folder = reference / "data" / name
    corpus, summary = convert(folder, dst, format="audio", codec="float32")
    assert summary.rejected == {}
    for record in corpus:
        (path,) = [*folder.glob(record["id"] + ".[wfmos]*[!t]"), *folder.glob(record["id"])]
        if "-be" in path.name or len(record["audio"]) < 20:
            continue  # FFmpeg reads few of these byte orders and odd widths.
        with av.open(str(path)) as file:
            to_float = av.AudioResampler(format="fltp", rate=record["sample_rate"])
            frames = [*file.decode(audio=0), None]
            planar = [p.to_ndarray() for frame in frames for p in to_float.resample(frame)]
        expected = np.concatenate(planar, axis=1).mean(axis=0).clip(-1, 1)
        # Decoders differ on the delay at the start of an MP3 that has no header.
        assert abs(len(expected) - len(record["audio"])) <= (
            1152 if path.suffix == ".mp3" else 1
        ), path
        if path.suffix not in (".mp3", ".opus"):
            np.testing.assert_allclose(record["audio"], expected, atol=1e-6, err_msg=path.name)


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("ami/cuts.json", [1.36, 1.0]),
        ("ljspeech/cuts.json", [33949 / 22050, 35229 / 22050]),
        ("libri/cuts_no_feats.json", [10.0]),
        ("libri/audio.json", [16.04]),
        ("supervision.json", [0.3]),
        ("libri/cuts_no_recording.json", "1 no_recording"),
        ("libri/cuts_multi.json", "1 missing_audio"),
        ("mix_cut_test/overlayed_audio_cut_manifest.json", "1 mixed_cut"),
        ("mini_librispeech", r"\d+ command_not_allowed"),
        ("mini_librispeech/lhotse", r"\d+ command_not_allowed"),
    ],
)
def test_lhotses_own_fixtures(name, outcome, reference, dst):
    path = reference / "data/lhotse/test/fixtures" / name
    if isinstance(outcome, str):
        with pytest.raises(jd.InputError, match=outcome):
            convert(path, dst)
    else:
        assert column(convert(path, dst)[0], "duration") == pytest.approx(outcome)


def test_channels_in_separate_files(reference, dst, monkeypatch):
    monkeypatch.chdir(reference / "data/lhotse")
    folder = reference / "data/lhotse/test/fixtures"
    corpus, _ = convert(folder / "audio.json", dst, allow_commands=True, codec="float32")
    channels = [soundfile.read(folder / f"mono_c{n}.wav")[0] for n in (0, 1)]
    np.testing.assert_array_equal(corpus[0]["audio"], np.mean(channels, axis=0))
