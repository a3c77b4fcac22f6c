import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxtts_data import InputError

from .. import layouts
from .recipe_sources import (
    JSON_VALUES,
    RESAVES,
    assert_stored,
    convert,
    damage,
    edit_json,
    only_rejection,
    resave,
    rows_out,
)

KEYS = ("split", "text", "caption", "source", "tag", "audio", "phone_id", "t5")
MANIFEST, JSON, T5 = "manifest/train_PT.txt", "jsons/train_PT.json", "t5/clip_0001.npz"


def build(folder, rows=4, **options):
    return layouts.capspeech(folder / "in", rows, seconds=(0.02, 0.05), **options)


def test_everything_is_stored_with_the_users_own_ids(tmp_path):
    layout = build(tmp_path, 8, splits=("test_AgentDB", "train.v2"), t5_width=1024)
    np.savez(layout.path / "clap_embs/unused.npz", np.ones(8))
    summary, corpus = convert(layout, tmp_path, workers=1)
    assert (summary.format, summary.notes, summary.rejected) == ("capspeech", {}, {})
    assert_stored(corpus, layout.rows, KEYS)
    assert (corpus[0]["t5"].shape, corpus[0]["phone_id"].dtype) == ((1, 1024), np.int16)
    lines = (layout.path / "vocab.txt").read_text().splitlines()
    assert corpus.metadata["phone_vocabulary"] == {s: int(n) for n, s in map(str.split, lines)}
    assert set(corpus.shared) == {f"clap/{tag}" for tag in layouts.TAGS}
    for row in layout.rows:
        np.testing.assert_array_equal(corpus.shared[f"clap/{row['tag']}"], row["clap"], strict=True)
    for one in ("manifest/train.v2.txt", "jsons/train.v2.json"):
        assert_stored(convert(layout, tmp_path, layout.path / one)[1], layout.rows[4:], KEYS)


def test_the_manifest_decides_membership_and_order(tmp_path):
    layout = build(tmp_path)
    (layout.path / MANIFEST).write_text("clip_0002\tnone\nclip_0000\tnone\n")
    edit_json(layout.path / JSON, lambda entries: entries[0].pop("caption"))
    summary, corpus = convert(layout, tmp_path)
    assert_stored(corpus, [layout.rows[2], layout.rows[0]], ["audio"])
    assert (summary.notes, "caption" in corpus[1]) == ({"not_in_manifest": 2}, False)


@pytest.mark.parametrize("way", RESAVES)
def test_text_files_saved_another_way(tmp_path, way):
    layout = build(tmp_path)
    for name in (MANIFEST, JSON, "vocab.txt", "g2p/clip_0001.txt"):
        resave(layout.path / name, way)
    assert_stored(convert(layout, tmp_path)[1], layout.rows, KEYS)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        *(("t5", "t5_folder_name"), ("g2p", "phn_folder_name"), ("manifest", "manifest_name")),
        *(("jsons", "json_name"), ("vocab.txt", "vocab_file"), ("clap_embs", "clap_emb_dir")),
    ],
)
def test_what_was_renamed_is_asked_for_by_its_option(tmp_path, name, option):
    layout = build(tmp_path)
    moved = (layout.path / name).rename(layout.path / "other")
    with pytest.raises(InputError, match=f"--{option.replace('_', '-')}"):
        convert(layout, tmp_path)
    value = "other" if option.endswith("name") else moved
    assert_stored(convert(layout, tmp_path, **{option: value})[1], layout.rows, KEYS)


@pytest.mark.parametrize(
    ("header", "line"),
    [("", "{tag}\t{id}"), ("", "{id}\t{tag}\tok"), ("Note\tTag\tSegment ID\n", "ok\t{tag}\t{id}")],
)
def test_a_manifest_with_other_columns(tmp_path, header, line):
    layout = build(tmp_path)
    (layout.path / MANIFEST).write_text(header + "\n".join(map(line.format_map, layout.rows)))
    assert_stored(convert(layout, tmp_path)[1], layout.rows, KEYS)


def test_a_file_that_is_not_json_is_named_as_the_cause(tmp_path):
    layout = build(tmp_path)
    (layout.path / JSON).write_text("Not found\n")
    with pytest.raises(InputError, match=r"train_PT\.json, line 1: The row is not a JSON object"):
        convert(layout, tmp_path)


def test_audio_from_another_machine(tmp_path):
    layout = build(tmp_path)
    audio = shutil.move(layout.path / "wavs", tmp_path / "disk")
    (audio / "clip_0000.txt").write_text("A transcript, which is not the phones.")
    with pytest.raises(InputError, match="--audio-root"):
        convert(layout, tmp_path)
    assert_stored(convert(layout, tmp_path, audio_root=audio)[1], layout.rows, KEYS)


def test_float16_refuses_what_would_overflow(tmp_path):
    layout = build(tmp_path)
    np.savez(layout.path / T5, np.full((1, 2, 16), 7e4, np.float32))
    corpus = convert(layout, tmp_path, t5_dtype="float16")[1]
    np.testing.assert_array_equal(corpus[0]["t5"], layout.rows[0]["t5"].astype("f2"), strict=True)
    assert only_rejection(corpus)[0] == "float16_overflow"
    assert len(convert(layout, tmp_path)[1]) == 4


def test_large_ids_are_kept(tmp_path):
    layout = build(tmp_path, 1)
    (layout.path / "vocab.txt").write_text("70000 AH0\n0 ,\n")
    (layout.path / "g2p/clip_0000.txt").write_text("AH0 ,")
    assert convert(layout, tmp_path)[1][0]["phone_id"].tolist() == [70_000, 0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("0 A\n1 A\n", "line 2 gives 'A' the id 1"),
        ("0 A\nB\n", "line 2 should be"),
        ("\n", "empty"),
    ],
)
def test_a_vocabulary_in_doubt_stops_the_conversion(tmp_path, text, said):
    layout = build(tmp_path, 1)
    (layout.path / "vocab.txt").write_text(text)
    with pytest.raises(InputError, match=said):
        convert(layout, tmp_path)


def test_an_id_of_two_clips_is_rejected_in_every_split(tmp_path):
    layout = build(tmp_path, splits=("test", "train"))
    edit_json(layout.path / "jsons/train.json", lambda e: e[0].update(segment_id="clip_0000"))
    (layout.path / "manifest/train.txt").write_text("clip_0000\tnone\nclip_0003\tnone\n")
    summary, corpus = convert(layout, tmp_path)
    assert_stored(corpus, layout.rows[1::2], ["audio"])
    assert summary.rejected == {"id_collision": 2}


def oversized(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("arr_0.npy", "w") as member,
    ):
        for _ in range(129):
            member.write(bytes(1 << 20))


@pytest.mark.parametrize(
    ("name", "spoil", "reason"),
    [
        ("g2p/clip_0001.txt", lambda p: p.write_text("AH0 QQ"), "unknown_phone"),
        ("g2p/clip_0001.txt", lambda p: p.write_text("AH0\nB"), "bad_phones"),
        ("g2p/clip_0001.txt", lambda p: p.write_text(""), "bad_phones"),
        ("g2p/clip_0001.txt", lambda p: p.unlink(), "missing_phones"),
        ("wavs/clip_0001.wav", lambda p: p.unlink(), "missing_audio"),
        (T5, lambda p: p.unlink(), "missing_array"),
        (T5, lambda p: np.savez(p, np.array([{}])), "bad_array"),
        (T5, lambda p: np.savez(p, np.ones((1, 16, 3))), "array_shape_mismatch"),
        (T5, lambda p: np.savez(p, np.full((1, 3, 16), np.nan)), "nan_array"),
        (T5, oversized, "array_too_large"),
        ("clap_embs/Dog, bark (large).npz", lambda p: p.unlink(), "missing_tag_vector"),
        ("clap_embs/Dog, bark (large).npz", lambda p: np.savez(p, [1.0]), "array_shape_mismatch"),
        (JSON, lambda p: edit_json(p, lambda entries: entries.pop(1)), "missing_json_entry"),
        (MANIFEST, lambda p: p.write_text(p.read_text().replace("1\t", "1 ")), "wrong_cell_count"),
    ],
)
def test_a_bad_file_costs_its_row_alone(tmp_path, name, spoil, reason):
    layout = build(tmp_path)
    spoil(layout.path / name)
    corpus = convert(layout, tmp_path)[1]
    assert_stored(corpus, layout.rows[:1] + layout.rows[2:], KEYS)
    assert only_rejection(corpus)[0] == reason


@settings(max_examples=25)
@given(
    cells=st.dictionaries(st.sampled_from(["segment_id", "audio_path", "text"]), JSON_VALUES),
    name=st.sampled_from([T5, "g2p/clip_0001.txt", "clap_embs/Mr. Rooster [far].npz"]),
    place=st.integers(0, 2000),
    byte=st.none() | st.integers(0, 255),
)
def test_every_row_is_stored_or_rejected(tmp_path_factory, cells, name, place, byte):
    folder = tmp_path_factory.mktemp("capspeech")
    layout = build(folder)
    edit_json(layout.path / JSON, lambda entries: entries[0].update(cells))
    damage(layout.path / name, place, byte)
    summary, corpus = convert(layout, folder)
    assert rows_out(summary) == 4
    for record in corpus:
        np.testing.assert_array_equal(record["t5"], layout.rows[int(record["id"][-1])]["t5"])
