from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxtts_data import InputError, OptionError

from .. import layouts
from .recipe_sources import RESAVES, assert_stored, convert, damage, resave, rows_out

MODES = ("lj", "libritts", "tsv", "mozilla_cv", "voxpopuli", "unpaired")
DETECTED = {"format": None, "fetcher_mode": None}


def build(folder, rows=6, **options):
    return layouts.dlas(folder / "in", rows, **{"seconds": (0.02, 0.05), "speakers": 2, **options})


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_named_or_detected(tmp_path, mode):
    layout = build(tmp_path, mode=mode, similar=2)
    for options in ({}, {"fetcher_mode": None}, {"format": None}, DETECTED):
        summary, corpus = convert(layout, tmp_path, **options)
        assert (summary.format, summary.notes, summary.rejected) == ("dlas", {}, {})
        assert_stored(corpus, layout.rows, ("text", "audio", "similar"))


@pytest.mark.parametrize(
    ("mode", "format"),
    [("lj", "filelist"), ("tsv", "filelist"), ("mozilla_cv", "commonvoice"), ("unpaired", "audio")],
)
def test_without_similarities_the_usual_reader_gives_the_same(tmp_path, mode, format):
    layout = build(tmp_path, mode=mode)
    summary, corpus = convert(layout, tmp_path, **DETECTED)
    assert summary.format == format
    assert_stored(corpus, layout.rows, ("text", "audio"))


@pytest.mark.parametrize("way", RESAVES)
@pytest.mark.parametrize("mode", ["tsv", "voxpopuli"])
def test_a_manifest_saved_another_way(tmp_path, mode, way):
    layout = build(tmp_path, mode=mode)
    resave(layout.path, way)
    assert_stored(convert(layout, tmp_path)[1], layout.rows, ("text", "audio"))


def test_voxpopuli_as_it_ships_and_with_a_clip_missing(tmp_path):
    layout = build(tmp_path, mode="voxpopuli")
    layout.rows[0]["path"].unlink()
    layout.rows[1]["path"].rename(layout.rows[1]["path"].with_suffix(""))
    summary, corpus = convert(layout, tmp_path, layout.path.parent, **DETECTED)
    assert_stored(corpus, layout.rows[1:], ("text", "audio"))
    assert (summary.rejected, corpus.speakers) == ({"missing_audio": 1}, ("0", "1"))


@pytest.mark.parametrize("mode", ["mozilla_cv", "voxpopuli"])
def test_the_wrong_mode_is_an_error(tmp_path, mode):
    with pytest.raises(InputError, match="--fetcher-mode"):
        convert(build(tmp_path), tmp_path, fetcher_mode=mode)


def test_an_option_of_another_mode_is_an_error(tmp_path):
    with pytest.raises(OptionError, match="--speaker-level does not apply to the mode lj"):
        convert(build(tmp_path), tmp_path, speaker_level=1)


def test_an_unpaired_folder_with_exclusions_and_stray_text(tmp_path):
    layout = build(tmp_path, 7, mode="unpaired", speakers=1)
    suffixes = (".wav", ".mp3", ".wma", ".m4b", ".flac", ".aac")
    for row, suffix in zip(layout.rows[1:], suffixes, strict=True):
        row["path"].rename(row["path"].with_suffix(suffix))
    (layout.path / "voice0/0001.txt").write_text("A note.")
    (tmp_path / "exclusions.txt").write_text("/another/machine/voice0/0000.wav\n")
    layouts.write_similarities(layout.path / "voice0", {"0001.wav": ["0000.wav", "0002.mp3"]})
    summary, corpus = convert(
        layout, tmp_path, exclude=tmp_path / "exclusions.txt", audio_root=layout.path
    )
    assert_stored(corpus, layout.rows[1:], ("text", "audio"))
    assert corpus[0]["similar"] == ["voice0/0002"]
    notes = {"excluded": 1, "not_in_similarities": 5, "similar_clip_not_in_source": 1}
    assert summary.notes == notes


def test_pieces_keep_their_recordings_candidates(tmp_path):
    layout = build(tmp_path, 2, mode="unpaired", speakers=1, seconds=(1.5, 1.5), similar=1)
    corpus = convert(layout, tmp_path, piece_seconds=1)[1]
    assert (corpus[1]["id"], corpus[1]["similar"]) == ("voice0/0000#0001", ["voice0/0001"])


@pytest.mark.parametrize("zipped", [True, False])
def test_files_that_torch_writes(tmp_path, zipped):
    torch = pytest.importorskip("torch")
    layout = build(tmp_path, 2, speakers=1)
    path = layout.path.parent / "voice0/similarities.pth"
    table = {"0000.wav": ["0001.wav", "0000.wav"], "0001.wav": ("0000.wav",)}
    torch.save(table, path, _use_new_zipfile_serialization=zipped)
    similar = [record["similar"] for record in convert(layout, tmp_path)[1]]
    assert similar == [["voice0/0001", "voice0/0000"], ["voice0/0000"]]
    torch.save({"0000.wav": torch.ones(1)}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match=r"pickled torch.*--no-similarities"):
        convert(layout, tmp_path)


@pytest.mark.parametrize("table", [{"0000.wav": [Fraction(1)]}, {"0000.wav": [1]}, ["0000.wav"]])
def test_similarities_of_another_kind_can_be_left_out(tmp_path, table):
    layout = build(tmp_path)
    layouts.write_similarities(layout.path.parent / "voice0", table)
    with pytest.raises(InputError, match=r"similarities\.pth.*--no-similarities"):
        convert(layout, tmp_path)
    assert "similar" not in convert(layout, tmp_path, similarities=False)[1].columns


@settings(max_examples=25)
@given(
    mode=st.sampled_from(["lj", "tsv", "voxpopuli"]),
    line=st.text(st.sampled_from("ab/.|\t é\\"), max_size=12).map("x{}x".format),
    spoil=st.none() | st.tuples(st.integers(0, 300), st.none() | st.integers(0, 255)),
)
def test_every_row_is_stored_or_rejected(tmp_path_factory, mode, line, spoil):
    folder = tmp_path_factory.mktemp("dlas")
    layout = build(folder, 4, mode=mode, similar=1)
    layout.path.write_text(f"{layout.path.read_text()}{line}\n", encoding="utf-8")
    if spoil:
        damage(layout.rows[0]["path"].with_name("similarities.pth"), *spoil)
    try:
        summary, corpus = convert(layout, folder)
    except InputError as error:
        said = str(error)
    else:
        assert rows_out(summary) == 5
        assert_stored(corpus, layout.rows, ("text", "audio"))
        assert {id for record in corpus for id in record.get("similar", ())} <= set(layout.ids)
        return
    assert spoil
    assert "--no-similarities" in said
