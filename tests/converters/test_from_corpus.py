"""`convert` with a corpus as its source."""

import dataclasses
import re
from unittest import mock

import numpy as np
import pytest
import soxr

import jaxtts_data as jd
from jaxtts_data.converters import Utterance, convert, dry_run
from jaxtts_data.converters.pipeline import rewrite

from ..support import RATE, assert_same, clip, command, damage, noise, write
from .corpora import contents


@dataclasses.dataclass(frozen=True)
class Energy:
    def extraction(self, corpus):
        def extract(model, records):
            return [{"energy": r["audio"][::1000] ** 2, "size": len(r["text"])} for r in records]

        return jd.extractors.Extraction(
            reads=["audio", "text"], arrays=["energy"], fields=["size"], extract=extract
        )


@pytest.fixture
def source(tmp_path):
    fields = [{"x": 1}, {"x": "one", "y": [1, {"a": None}]}, {"x": 1.5}]
    clips = [
        clip(n, 0.2, speaker="b", fields=f, arrays={"code": np.arange(n + 1)})
        for n, f in enumerate(fields)
    ]
    extras = {"metadata": {"a": [1]}, "shared": {"tag": np.ones(3)}}
    write(tmp_path / "source", [Utterance("words", text="Only text."), *clips], **extras)
    jd.compute(tmp_path / "source", Energy(), workers=0)
    return tmp_path / "source"


def counts(path):
    how = jd.converters.inspect(path).computed["energy"]
    return how["made"], how["stale"]


def test_another_codec_changes_nothing_else(source, dst):
    jd.edit(source, [{"id": "clip-1", "text": "Other words."}])
    assert command("convert", source, dst, "--codec", "flac", "--workers", 1).returncode == 0
    old, new = jd.Corpus(source), jd.Corpus(dst)
    assert repr(old) == repr(new)
    assert old.index == new.index
    for one, other in zip(old, new, strict=True):
        assert_same(one, other)
    assert new.metadata == {"a": [1]}
    assert_same(new.shared, old.shared)
    assert b"flac" in b"".join(path.read_bytes() for path in dst.glob("shards/*.arrayrecord"))
    assert command("verify", dst).returncode == 0
    assert counts(dst) == (2, 1)
    jd.compute(dst, Energy(), workers=0)
    assert counts(dst) == (3, 0)


def test_computed_values_outlive_resampling_and_still_go_stale(source, dst):
    convert(source, dst, sample_rate=16000, workers=0)
    old, new = jd.Corpus(source)[2], jd.Corpus(dst)[2]
    assert np.allclose(new["audio"], soxr.resample(old["audio"], RATE, 16000), atol=1e-4)
    assert np.array_equal(new["energy"], old["energy"])
    assert "before the audio was resampled" in str(jd.converters.inspect(dst))
    jd.edit(dst, [{"id": "clip-0", "speaker": "c"}])
    assert counts(dst) == (3, 0)
    jd.edit(dst, [{"id": "clip-0", "text": "Other words."}])
    assert counts(dst) == (2, 1)


def test_views_can_be_converted_and_appended(source, dst):
    corpus = jd.Corpus(source)
    convert(corpus.select(ids=["clip-2"]), dst)
    summary = convert(corpus, dst, append=True, speaker="a")
    assert summary.rejected == {"duplicate_id": 1}
    new = jd.Corpus(dst)
    assert new.column("speaker").to_pylist() == ["b", "a", "b", "b"]
    for position, earlier in ((0, 3), (2, 1), (3, 2)):
        assert_same(new[position], corpus[earlier])
    assert counts(dst) == (3, 0)


@pytest.mark.parametrize("codec", ["pcm16", "float32"])
def test_a_long_recording_is_copied_in_parts(tmp_path, dst, codec):
    audio = np.tile(noise(0, 1001), 8400) / np.float32(40000)
    corpus = write(tmp_path / "long", [clip(0, audio=audio, text="")], codec=codec)
    convert(corpus, dst, workers=0)
    assert repr(jd.Corpus(dst)) == repr(corpus)


def test_a_stopped_conversion_keeps_its_shards(tmp_path, dst):
    corpus = write(tmp_path / "many", [Utterance(str(n), text="x") for n in range(1100)])
    finish = mock.patch.object(rewrite.Rewriting, "commit", side_effect=KeyboardInterrupt)
    with finish, pytest.raises(KeyboardInterrupt):
        convert(corpus, dst, workers=0)
    assert convert(corpus, dst, workers=0).reused_shards == 2
    assert repr(jd.Corpus(dst)) == repr(corpus)


def test_damage_is_listed_and_mistakes_are_named(own_folder, dst):
    damage(own_folder, "clip-7")
    assert convert(own_folder, dst, workers=0).rejected == {"damaged": 1}
    with pytest.raises(jd.CorpusError, match="already holds a corpus"):
        convert(own_folder, dst)
    with pytest.raises(jd.OptionError, match="another DST"):
        convert(own_folder, own_folder, overwrite=True)
    with pytest.raises(jd.OptionError, match="leave out --separator"):
        convert(own_folder, dst, separator=",")


def test_a_dry_run_estimates_the_new_size(corpus, speech_folder, dst):
    assert "60 rows to convert" in command("convert", speech_folder, "--dry-run").stdout
    options = {"sample_rate": 8000, "codec": "flac"}
    estimate = dry_run(corpus, **options)
    assert estimate.seconds == pytest.approx(convert(corpus, dst, **options).seconds, rel=1e-3)
    stored = sum(path.stat().st_size for path in dst.glob("shards/*.arrayrecord"))
    assert estimate.bytes == pytest.approx(stored, rel=0.15)


@pytest.mark.parametrize("kind", ["files", "corpus"])
def test_a_dry_run_takes_converts_options_and_makes_its_checks(kind, tmp_path, dst):
    src = jd.converters.synthesize(tmp_path / "files", 3)
    convert(src, tmp_path / "corpus", workers=0)
    src = tmp_path / kind
    write(dst, [Utterance("demo-0001", text="x")])
    before = contents(tmp_path)
    estimate = dry_run(src, dst, append=True, workers=1, strict=False, progress=False, split="a")
    assert (estimate.rows, estimate.rejected) == (2, {"duplicate_id": 1})
    assert [(row.split, list(row.fields)) for row in estimate.first] == [("a", ["raw_text"])] * 2
    for folder, options in [
        (dst, {}),
        (src, {"overwrite": True}),
        (tmp_path / "files/wavs", {"overwrite": True}),
        (dst, {"append": True, "strict": True, "workers": 0}),
        (dst, {"append": True, "overwrite": True}),
        (dst, {"workers": -1}),
        (dst, {"workers": 2, "scheduler": "tcp://127.0.0.1:1"}),
        (dst, {"codec": "mp3"}),
        (dst, {"encodng": "gbk"}),
    ]:
        with pytest.raises(jd.Error) as dry:
            dry_run(src, folder, **options)
        assert contents(tmp_path) == before
        with pytest.raises(type(dry.value), match=re.escape(str(dry.value))):
            convert(src, folder, **options)
        before = contents(tmp_path)
    assert command("convert", src, dst, "--dry-run").returncode == 1
