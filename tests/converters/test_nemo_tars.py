"""Tarred sets, laid out as NeMo's convert_to_tarred_audio_dataset.py names and lists them."""

import numpy as np
import pytest

import jaxtts_data as jd

from .corpora import CLIPS, RATE, assert_holds, column, convert, encoded, noise, pcm, put
from .layouts import put_jsonl, put_tar

LONG = noise(0, 2 * RATE)
MANIFEST = "tarred_audio_manifest.json"


def row(name, text="words", shard=0, **cells):
    return {"audio_filepath": name, "text": text, "shard_id": shard, **cells}


def tarred(folder, clips):
    """Two clips in each tar. Returns the rows."""
    rows = []
    for shard in range(len(clips) // 2):
        pair = {f"_data_c{c.number}.wav": c for c in clips[2 * shard : 2 * shard + 2]}
        put_tar(folder / f"audio_{shard}.tar", [(n, encoded(c.audio)) for n, c in pair.items()])
        own = [row(n, c.text, shard, duration=len(c.audio) / RATE) for n, c in pair.items()]
        put_jsonl(folder / f"sharded_manifests/manifest_{shard}.json", own)
        rows += own
    put_jsonl(folder / MANIFEST, rows)
    return rows


def assert_audio(corpus, expected):
    for record, samples in zip(corpus, expected, strict=True):
        np.testing.assert_array_equal(pcm(record), samples)


@pytest.mark.parametrize(("stored", "listed"), [("wav", "wav"), ("flac", "wav"), ("flac", "flac")])
@pytest.mark.parametrize("first", [{"offset": 0}, {}])
def test_later_segments_and_forced_codecs(stored, listed, first, src):
    for shard in (0, 1):
        put_tar(src / f"audio_{shard}.tar", [(f"_d_x.{stored}", encoded(LONG, stored.upper()))])
    rows = [
        row(f"_d_x.{listed}", duration=0.5, offset=1.5),
        row(f"_d_x-sub1.{listed}", duration=0.25, offset=0.5),
        row(f"_d_x-sub12.{listed}", duration=0.5, offset=1),
        row(f"_d_x.{listed}", shard=1, duration=0.5, **first),
    ]
    put_jsonl(src / MANIFEST, rows)
    corpus, summary = convert(src)
    assert column(corpus, "id") == [f"d_x_{start:08d}" for start in (1500, 500, 1000, 0)]
    assert_audio(corpus, [LONG[24000:], LONG[8000:12000], LONG[16000:24000], LONG[:8000]])
    assert (summary.rejected, summary.notes) == ({}, {})


def test_slices_that_the_script_cut_are_not_cut_again(src):
    put_tar(src / "audio_0.tar", [("x_1_5_0_5.wavex", encoded(LONG[24000:]))])
    put_jsonl(src / MANIFEST, [row("x_1_5_0_5.wav", duration=0.5, source_audio_offset=1.5)])
    corpus, _ = convert(src)
    assert_audio(corpus, [LONG[24000:]])
    assert corpus[0]["source_audio_offset"] == 1.5


def test_manifests_without_tars_give_the_original_files(src):
    original = str(put(src / "wavs/x.wav", LONG))
    cells = {"abs_audio_filepath": original, "source_audio_offset": 1.5, "duration": 0.25}
    put_jsonl(src / MANIFEST, [row("_wavs_x_1_5_0_25.wav", **cells)])
    assert_audio(convert(src)[0], [LONG[24000:28000]])


def test_names_that_look_alike(src):
    names = ["a.wav", "a-sub1.wav", "_v1_0_b_c.wav", "two.flac", "two.flac", "unlisted.wav"]
    put_tar(src / "audio_0.tar", [(name, encoded(noise(n))) for n, name in enumerate(names)])
    listed = ["a.wav", "a-sub1.wav", "/v1.0/b.c.wav", "two.wav", "two.mp3"]
    put_jsonl(src / MANIFEST, map(row, listed))
    corpus, summary = convert(src)
    assert_audio(corpus, map(noise, range(3)))
    assert summary.rejected == {"ambiguous_audio": 2}
    assert summary.notes == {"audio_without_transcript": 3}


@pytest.mark.parametrize(
    ("part", "clips"),
    [
        ("", CLIPS),
        (MANIFEST, CLIPS),
        ("sharded_manifests", CLIPS),
        ("sharded_manifests/manifest_1.json", CLIPS[2:4]),
        ("audio_2.tar", CLIPS[4:]),
    ],
)
def test_any_part_of_a_set_as_the_source(part, clips, src, dst):
    tarred(src, CLIPS)
    corpus, summary = convert(src / part, dst)
    assert_holds(corpus, clips)
    assert (summary.format, summary.rejected, summary.notes) == ("nemo", {}, {})
    assert not [other for other in summary.others if ".tar" in other]


def test_a_set_with_only_sharded_manifests(src):
    tarred(src, CLIPS)
    (src / MANIFEST).unlink()
    assert_holds(convert(src)[0], CLIPS)


def test_an_extended_set_is_read_from_its_last_manifest(src):
    rows = tarred(src, CLIPS)
    put_jsonl(src / MANIFEST, rows[:2])
    put_jsonl(src / "tarred_audio_manifest_version_9.json", rows[:4])
    put_jsonl(src / "tarred_audio_manifest_version_10.json", rows)
    corpus, summary = convert(src)
    assert_holds(corpus, CLIPS)
    assert len(summary.others) == 2


def test_buckets_and_splits(src, tmp_path):
    for number, folder in enumerate(["dev", "train/bucket1", "train/bucket2"]):
        tarred(src / folder, CLIPS[2 * number : 2 * number + 2])
    assert_holds(convert(src / "train", tmp_path / "train")[0], CLIPS[2:])
    corpus, _ = convert(src)
    assert_holds(corpus, CLIPS)
    assert column(corpus, "split") == ["dev"] * 2 + ["train"] * 4
    tarred(src / "copy", CLIPS)
    with pytest.raises(jd.InputError, match="several nemo manifests"):
        convert(src)


def test_tars_elsewhere(src, tmp_path):
    put_jsonl(src / MANIFEST, tarred(tmp_path / "tars", CLIPS))
    assert_holds(convert(src, audio_root=tmp_path / "tars")[0], CLIPS)


def test_skipped_rows_and_a_missing_tar(src):
    rows = tarred(src, CLIPS)
    rows[0]["_skipme"], rows[1]["_skipme"], rows[2]["_skipme"] = "low quality", "", 0
    put_jsonl(src / MANIFEST, rows)
    (src / "audio_2.tar").unlink()
    corpus, summary = convert(src)
    assert_holds(corpus, CLIPS[1:4])
    assert (summary.rejected, summary.notes) == ({"marked_skipme": 1, "missing_audio": 2}, {})
    assert "audio_2.tar does not exist" in str(corpus.rejected())
