import json
import pickle
import shutil
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from jaxtts_data import InputError
from jaxtts_data.amphion import PHONES

from .. import layouts
from .recipe_sources import (
    JSON_VALUES,
    RESAVES,
    assert_stored,
    convert,
    edit_json,
    only_rejection,
    resave,
    rows_out,
)

KEYS = ("speaker", "split", "text", "code", "pitch", "durations", "phone_id")


def edit_array(layout, name, change, row=0):
    row = layout.rows[row]
    path = layout.path / name / row["speaker"] / f"{row['id']}.npy"
    np.save(path, change(np.load(path)))


@pytest.mark.parametrize("pkl", [False, True])
def test_both_layouts_are_detected_and_stored_compactly(tmp_path, pkl):
    layout = layouts.amphion(tmp_path / "in", pkl=pkl, splits=("train", "valid", "test"))
    summary, corpus = convert(layout, tmp_path, workers=int(pkl))
    assert (summary.format, summary.notes, summary.rejected) == ("amphion", {}, {})
    assert_stored(corpus, layout.rows, KEYS)
    dtypes = {"code": "int16", "pitch": "float32", "durations": "int32", "phone_id": "uint8"}
    assert corpus.arrays == dtypes
    assert_stored(convert(layout, tmp_path, layout.path / "test.json")[1], layout.rows[8:], KEYS)


def test_datasets_that_share_uids_and_speakers_stay_apart(tmp_path):
    first = layouts.amphion(tmp_path / "in", 2, dataset="a")
    second = layouts.amphion(tmp_path / "in", 3, dataset="b", seed=1, pkl=True)
    summary, corpus = convert(first, tmp_path, tmp_path / "in")
    for row in second.rows[:2]:
        row.update(id=f"b/{row['id']}", speaker=f"b/{row['speaker']}")
    assert_stored(corpus, first.rows + second.rows, KEYS)
    assert summary.notes == {"id_prefixed_with_dataset": 2, "speaker_prefixed_with_dataset": 2}


def test_the_golden_toy_needs_each_kind_of_alignment(reference, tmp_path):
    summary, corpus = convert(layouts.Layout(reference / "golden/ns2/toy", []), tmp_path)
    assert corpus.lengths("code").tolist() == [55, 110, 49, 71, 143, 26]
    assert set(summary.notes) == {
        *("code_cut", "last_duration_shortened", "pitch_cut", "pitch_extended")
    }


def test_lengths_are_aligned_and_counted(tmp_path):
    layout = layouts.amphion(tmp_path / "in", 5)
    edit_array(layout, "code", lambda code: np.pad(code, ((0, 0), (0, 2))), 0)
    edit_array(layout, "duration", lambda d: np.r_[d[:-1], d[-1] + 2], 1)
    edit_array(layout, "pitch", lambda pitch: np.r_[pitch, pitch], 2)
    edit_array(layout, "pitch", lambda pitch: pitch[:-1], 3)
    edit_array(layout, "pitch", lambda pitch: np.r_[0, pitch[1:]], 4)
    layout.rows[3]["pitch"][-1] = layout.rows[3]["pitch"][-2]
    layout.rows[4]["pitch"][0] = 0
    summary, corpus = convert(layout, tmp_path)
    assert_stored(corpus, layout.rows, KEYS)
    kinds = ["code_cut", "last_duration_shortened", "lengths_far_apart", "pitch_cut"]
    assert [name.split()[0] for name in summary.notes] == [*kinds, "pitch_extended", "zero_pitch"]
    assert 'zero_pitch="interpolate"' in str(summary)


def test_other_dtypes_and_spellings_give_the_same_corpus(tmp_path):
    layout = layouts.amphion(tmp_path / "in", 4)
    edit_array(layout, "code", lambda code: code[None].astype(">f4"))
    edit_array(layout, "code", lambda code: np.asfortranarray(code, np.uint16), 1)
    edit_array(layout, "pitch", lambda pitch: pitch[:, None].astype(np.float64))
    edit_array(layout, "duration", lambda durations: durations.astype(np.float16))
    edit_array(layout, "duration", lambda durations: durations.astype(np.uint8), 1)

    def respell(entries):
        entries[0]["phones"] = entries[0]["phones"].replace(" ", "}{")
        entries[1]["phones"] = layout.rows[1]["text"].split()
        del entries[2]["phones"]

    edit_json(layout.path / "train.json", respell)
    (layout.path / "phones").mkdir()
    (layout.path / "phones/book#0002.phone").write_text(layout.rows[2]["text"])
    moved = shutil.move(layout.path, tmp_path / "renamed")
    assert_stored(convert(layout, tmp_path, moved)[1], layout.rows, KEYS)


@pytest.mark.parametrize("way", RESAVES)
def test_json_saved_another_way(tmp_path, way):
    layout = layouts.amphion(tmp_path / "in", 3)
    resave(layout.path / "train.json", way)
    assert_stored(convert(layout, tmp_path)[1], layout.rows, KEYS)


def test_a_file_that_is_not_json_is_named_as_the_cause(tmp_path):
    layout = layouts.amphion(tmp_path / "in", 1)
    (layout.path / "train.json").write_text("Not found\n")
    with pytest.raises(InputError, match=r"train\.json, line 1: The row is not a JSON object"):
        convert(layout, tmp_path)


def test_the_generic_tools_layout_is_diagnosed_step_by_step(tmp_path):
    generic = {"flat": True, "speaker_key": "Singer", "frames_first": True, "codebooks": 8}
    layout = layouts.amphion(tmp_path / "in", 4, folders=("code", "pitches", "duration"), **generic)
    with pytest.raises(InputError, match=r"no folder 'pitch'.*'pitches'.*--pitch-dir"):
        convert(layout, tmp_path)
    with pytest.raises(InputError, match=r"\((\d+), 8\), where \(8, \1\).*--code-axes frames_"):
        convert(layout, tmp_path, pitch_dir="pitches")
    summary, corpus = convert(layout, tmp_path, pitch_dir="pitches", code_axes="frames_first")
    assert_stored(corpus, layout.rows, KEYS)
    assert summary.notes == {"flat_feature_folder": 4, "singer_read_as_speaker": 4}


def test_pickles_win_over_npy_files_and_say_so(tmp_path):
    npy = layouts.amphion(tmp_path / "in", 3)
    layouts.amphion(tmp_path / "in", 3, pkl=True, codebooks=16)
    assert "--no-read-metadata" in str(convert(npy, tmp_path)[0])
    (tmp_path / "in/metadata/toy/book#0000.pkl").unlink()
    assert convert(npy, tmp_path)[0].rejected == {"missing_array": 1}
    assert_stored(convert(npy, tmp_path, read_metadata=False)[1], npy.rows, KEYS)


@pytest.mark.parametrize(
    ("name", "change", "reason", "said"),
    [
        ("code", np.transpose, "swapped_code_axes", "16), where (16, "),
        ("code", lambda a: a[:8], "codebook_count_mismatch", "(16, frames)"),
        ("code", lambda a: a + 65_536, "code_out_of_range", "--codebook-size"),
        ("code", lambda a: a - 1024, "code_out_of_range", "0 to 1023"),
        ("code", lambda a: a / 3, "bad_code", "indices"),
        ("code", lambda a: a[:, :-20], "negative_last_duration", "cannot absorb"),
        ("code", lambda a: np.stack([a, a]), "array_shape_mismatch", "(2, 16, "),
        ("pitch", lambda a: a * np.nan, "nan_array", "NaN"),
        ("pitch", lambda a: -a, "negative_pitch", "Hz"),
        ("pitch", lambda a: a[:0], "empty_array", "(0,)"),
        ("duration", lambda a: a[1:], "phone_count_mismatch", "one alignment"),
        ("duration", lambda a: a / 75, "bad_duration", "not seconds"),
        ("duration", lambda a: a * 0, "bad_duration", "0 frames"),
        ("duration", lambda a: np.r_[a[:-1], -1], "negative_last_duration", "-1 frames"),
    ],
)
def test_a_bad_array_costs_its_row_alone(tmp_path, name, change, reason, said):
    layout = layouts.amphion(tmp_path / "in", 4)
    edit_array(layout, name, change)
    corpus = convert(layout, tmp_path)[1]
    assert_stored(corpus, layout.rows[1:], KEYS)
    assert only_rejection(corpus)[0] == reason
    assert said in only_rejection(corpus)[1]


@pytest.mark.parametrize(
    ("cells", "reason", "said"),
    [
        ({"phones": "{AH0 QQ}"}, "unknown_phone", "'QQ'"),
        ({"phones": "{}"}, "missing_phones", "no phones"),
        ({"Uid": None}, "blank_id", "no Uid"),
        ({"Uid": "gone"}, "missing_array", "s1/gone.npy"),
        ({"Uid": "book#0000", "speaker": "s0"}, "duplicate_id", "book#0000"),
    ],
)
def test_a_bad_row_is_named(tmp_path, cells, reason, said):
    layout = layouts.amphion(tmp_path / "in", 2)
    edit_json(layout.path / "train.json", lambda entries: entries[1].update(cells))
    found, message = only_rejection(convert(layout, tmp_path)[1])
    assert (found, said in message) == (reason, True)


@pytest.mark.parametrize(
    ("content", "said"),
    [({"code": Fraction(1)}, "fractions.Fraction"), ({"code": [1]}, "'pitch'"), ([], "a list")],
)
def test_a_pickle_holds_a_dict_of_arrays_only(tmp_path, content, said):
    layout = layouts.amphion(tmp_path / "in", 2, pkl=True)
    (tmp_path / "in/metadata/toy/book#0000.pkl").write_bytes(pickle.dumps(content))
    reason, message = only_rejection(convert(layout, tmp_path)[1])
    assert (reason, said in message) == ("bad_pickle", True)


@settings(max_examples=25)
@given(
    cells=st.dictionaries(st.sampled_from(["Dataset", "Uid", "speaker", "phones"]), JSON_VALUES),
    name=st.sampled_from(["code", "pitch", "duration"]),
    value=JSON_VALUES
    | arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)),
)
def test_every_row_is_stored_sound_or_rejected(tmp_path_factory, cells, name, value):
    folder = tmp_path_factory.mktemp("amphion")
    layout = layouts.amphion(folder / "in", 5, pkl=True, phones=(2, 2), codebooks=2)
    edit_json(layout.path / "train.json", lambda entries: entries[0].update(cells))
    path = folder / "in/metadata/toy/book#0001.pkl"
    path.write_bytes(pickle.dumps({**pickle.loads(path.read_bytes()), name: value}))
    summary, corpus = convert(layout, folder)
    assert rows_out(summary) == len(json.loads((layout.path / "train.json").read_text()))
    for record in corpus:
        assert record["code"].shape == (2, len(record["pitch"])) == (2, record["durations"].sum())
        assert [PHONES[n] for n in record["phone_id"]] == record["text"].split()
