"""Choosing a format, and the dry run."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxtts_data as jd

from . import layouts
from .corpora import CLIPS, column, contents, convert, encoded, noise, put, put_lines


def test_metadata_wins_and_the_rest_is_named(src):
    for layout in (layouts.ljspeech, layouts.filelist, layouts.coqui):
        layout(src, CLIPS)
    summary = convert(src)[1]
    assert (summary.format, summary.inputs) == ("ljspeech", ("metadata.csv",))
    assert summary.others == ("list.txt (filelist)", "clips.csv (coqui)")


def test_two_formats_that_fit_are_both_named(src):
    layouts.filelist(src, CLIPS)
    layouts.coqui(src, CLIPS)
    with pytest.raises(jd.InputError, match=r"filelist \('list.txt'\) and coqui \('clips.csv'\)"):
        convert(src)
    assert convert(src, format="coqui")[1].inputs == ("clips.csv",)


def test_manifests_of_different_splits_are_read_together(src):
    for name, clips in (("metadata_train.csv", CLIPS[:4]), ("metadata_eval.csv", CLIPS[4:])):
        layouts.coqui(src, clips)
        (src / "clips.csv").rename(src / name)
    assert column(convert(src)[0], "split") == ["eval"] * 2 + ["train"] * 4
    layouts.coqui(src, CLIPS)
    with pytest.raises(jd.InputError, match="several coqui manifests"):
        convert(src)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("metadata.xlsx", b"PK\3\4", "spreadsheet. Unpack it, or save it as CSV"),
        ("list.txt", b"", "is empty"),
        ("corpus.tar.bz2", b"BZh9", r"Unpack corpus\.tar\.bz2"),
        ("notes.txt", b"Dear diary", "no format that is known. It starts 'Dear diary'"),
        ("model.bin", bytes(range(9)) * 99, "not a text file"),
    ],
)
def test_files_that_are_no_corpus(name, content, message, src):
    with pytest.raises(jd.InputError, match=message):
        convert(put(src / name, content))


def test_an_unknown_manifest_is_not_dropped_for_its_audio(src):
    put(src / "part/a.wav", noise(0))
    put_lines(src / "part/metadata.csv", ["a says hello"])
    with pytest.raises(jd.InputError, match=r"part/metadata\.csv.*--format audio"):
        convert(src)


def test_text_that_bare_audio_leaves_unread_is_named(src):
    put(src / "wavs/a.wav", noise(0))
    for name in ("README.txt", "script.xlsx", "txt/a.txt"):
        put(src / name, "Hello")
    assert convert(src)[1].others == ("script.xlsx", "txt/a.txt")


def test_what_a_folder_of_audio_lacks_is_counted(src):
    put(src / "a.wav", noise(0))
    for name in ("a.normalized.txt", "a.original.txt", "gone.txt"):
        put(src / name, "Hello")
    notes = convert(src, speaker_level=1)[1].notes
    assert notes == {"text_file_without_audio": 1, "no_folder_at_speaker_level": 1}


def test_an_early_common_voice_takes_its_language_from_its_folder(src):
    put(src / "cv-corpus-3/de/clips/a.wav", noise(0))
    put_lines(src / "cv-corpus-3/de/dev.tsv", ["client_id\tpath\tsentence", "ann\ta\tHallo"])
    assert convert(src)[0].languages == ("de",)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"format": "ljspeach"}, jd.OptionError, "must be one of.*ljspeech"),
        ({"format": "kaldi"}, jd.InputError, r"not in the format kaldi.*wav\.scp"),
        ({"text_colum": "x"}, jd.OptionError, "Did you mean 'text_column'"),
        ({"mic": "mic2"}, jd.OptionError, "--mic is for vctk, but the format is ljspeech"),
        ({"speaker_level": 1}, jd.OptionError, "audio, but the format is ljspeech"),
        ({"encoding": "klingon"}, jd.OptionError, "--encoding"),
        ({"quoting": "yes"}, jd.OptionError, "csv, none"),
        ({"audio_root": "/no/such"}, jd.OptionError, "not a folder"),
    ],
)
def test_wrong_options(options, error, message, src):
    layouts.ljspeech(src, CLIPS)
    with pytest.raises(error, match=message):
        convert(src, **options)


def test_wrong_places(src, dst):
    layouts.ljspeech(src, CLIPS)
    convert(src, dst)
    with pytest.raises(jd.InputError, match="does not exist"):
        convert(src / "gone")
    with pytest.raises(jd.OptionError, match="inside, the destination"):
        convert(src / "metadata.csv", src, overwrite=True)


def test_a_dry_run_estimates_from_a_sample_and_writes_nothing(src, dst):
    for n in range(100):
        put(src / f"{n}.wav", noise(n, 4000 + 100 * n))
    put_lines(src / "list.txt", (f"{n}.wav|Number {n}" for n in range(101)))
    before = contents(src.parent)
    estimate = jd.converters.dry_run(src, sample_rate=24000)
    assert contents(src.parent) == before
    assert (estimate.rows, estimate.rejected) == (100, {"missing_audio": 1})
    assert "Number 4" in str(estimate)
    summary = convert(src, dst, sample_rate=24000)[1]
    assert estimate.seconds == pytest.approx(summary.seconds, rel=0.02)
    assert estimate.bytes == pytest.approx(sum(map(len, contents(dst).values())), rel=0.1)


def test_a_transcript_is_not_taken_for_a_manifest(src):
    put(src / "yes.wav", noise(0))
    put(src / "yes.txt", "Yes, please.")
    assert column(convert(src)[0], "text") == ["Yes, please."]


def test_a_corpus_inside_its_source_is_not_read(src):
    table = pa.table({"audio": [{"bytes": encoded(noise(0)), "path": "a.wav"}], "text": ["A"]})
    pq.write_table(table, src / "train.parquet")
    for _ in range(2):
        assert convert(src, src / "out", overwrite=True)[1].inputs == ("train.parquet",)
