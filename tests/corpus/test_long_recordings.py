"""Recordings of several entries. The sizes are scaled down, so that a few seconds make one."""

import json
import tracemalloc

import grain
import numpy as np
import pytest
import safetensors.numpy
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.base.audio import resampled_length, to_float
from jaxtts_data.converters import Utterance
from jaxtts_data.corpus.corpus import view_of

from ..support import clip, flip_bit, noise, write

BLOCK, PART, ONE_ENTRY = 16_384, 49_152, 60_000
CODECS = ["pcm16", "flac", "float32"]
# One entry at its longest; then records that end past a block, on a part, and just past a part.
LENGTHS = [ONE_ENTRY, 4 * BLOCK + 1, 3 * PART, 2 * PART + 1]
SAMPLES = [noise(n, length) for n, length in enumerate(LENGTHS)]
CODES = np.random.default_rng(0).integers(0, 1024, (2, 3, 40_001)).astype(np.int16)


@pytest.fixture(scope="module", autouse=True)
def small_parts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxtts_data.base.audio.PART_SAMPLES", PART)
        patch.setattr("jaxtts_data.converters.limits.CLIP_SAMPLES", ONE_ENTRY)
        yield


def utterances():
    more = {"arrays": {"codes": CODES}, "fields": {"chapter": 7}}
    return [clip(n, audio=audio, **(more if n == 2 else {})) for n, audio in enumerate(SAMPLES)]


@pytest.fixture(scope="module", params=CODECS)
def folder(request, tmp_path_factory, small_parts):
    folder = tmp_path_factory.mktemp("long") / request.param
    write(folder, utterances(), codec=request.param)
    return folder


@pytest.fixture(scope="module")
def view(folder):
    return view_of(jd.Corpus(folder))


def crop_of(length):
    """A start and a stop, often on or beside the edge of a block."""
    near_an_edge = st.builds(
        lambda n, by: n * BLOCK // 2 + by, st.integers(0, 18), st.integers(-1, 1)
    )
    end = (near_an_edge | st.integers(0, length)).map(lambda at: min(max(at, 0), length))
    return st.tuples(end, end).map(sorted)


@given(st.data())
def test_any_crop_is_that_of_the_source(view, data):
    for position, source in enumerate(SAMPLES):
        start, stop = data.draw(crop_of(len(source)))
        found = view.find(position, "audio").read(start, stop)
        np.testing.assert_array_equal(to_float(found), to_float(source[start:stop]), strict=True)
    start, stop = data.draw(crop_of(CODES.shape[-1]))
    found = view.find(2, "codes").read(start, stop)
    np.testing.assert_array_equal(found, CODES[..., start:stop], strict=True)


def test_records_and_the_fingerprint_are_those_of_single_entries(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxtts_data.converters.limits.CLIP_SAMPLES", 10**6)
    corpus, single = jd.Corpus(folder), write(tmp_path, utterances(), codec=folder.name)
    assert view_of(corpus).fingerprint == view_of(single).fingerprint
    np.testing.assert_equal(list(corpus), list(single))
    assert jd.converters.upgrade(folder).shards == 0


def test_stock_grain_and_safetensors_can_join_the_parts(folder, tmp_path):
    parts = {}
    for entry in grain.sources.ArrayRecordDataSource(
        sorted(map(str, folder.glob("*/*.arrayrecord")))
    ):
        about = json.loads(entry[8 : 8 + int.from_bytes(entry[:8], "little")])["__metadata__"]
        audio = safetensors.numpy.load(entry)["audio"]
        if about["codec"] == "flac":
            (tmp_path / "part.flac").write_bytes(audio.tobytes())
            audio = soundfile.read(tmp_path / "part.flac", dtype="int16")[0]
        assert int(about.get("part", 0)) == len(parts.setdefault(about["id"], []))
        parts[about["id"]].append(to_float(audio))
    assert list(map(len, parts.values())) == [1, 2, 3, 3]
    for found, source in zip(parts.values(), SAMPLES, strict=True):
        np.testing.assert_array_equal(np.concatenate(found), to_float(source))


@pytest.mark.parametrize("rf64", [False, True])
def test_verify_passes_and_an_export_converts_to_the_same(folder, tmp_path, monkeypatch, rf64):
    if rf64:
        monkeypatch.setattr("jaxtts_data.commands.export._MOST_WAV_BYTES", 250_000)
    assert jd.converters.verify(folder).ok
    as_flac = folder.name == "flac" and not rf64
    jd.converters.export(folder, tmp_path / "out", audio_format="flac" if as_flac else "wav")
    assert (soundfile.info(*tmp_path.glob("out/audio/clip-2.*")).format == "RF64") == rf64
    jd.converters.convert(tmp_path / "out", tmp_path / "again", workers=0)
    assert (
        view_of(jd.Corpus(tmp_path / "again")).fingerprint == view_of(jd.Corpus(folder)).fingerprint
    )


def test_damage_in_a_late_part_spoils_only_the_crops_that_touch_it(tmp_path):
    view = view_of(write(tmp_path, utterances()))
    shard = flip_bit(tmp_path, SAMPLES[2][2 * PART + 5 :][:8].tobytes())
    np.testing.assert_array_equal(view.find(2, "audio").read(9, 2 * PART), SAMPLES[2][9 : 2 * PART])
    with pytest.raises(jd.DamageError, match=f"{shard.name}.*clip-2"):
        view.find(2, "audio").read(2 * PART - 1, 2 * PART + 1)
    assert jd.converters.verify(tmp_path).damaged_ids == ("clip-2",)


@pytest.mark.parametrize(
    ("length", "rate", "new_rate"),
    [
        (150_001, 22050, 24000),
        (150_001, 48000, 24000),
        (100_003, 44100, 16000),
        (50_000, 8000, 48000),
    ],
)
def test_resampling_in_parts_gives_what_resampling_the_whole_does(tmp_path, length, rate, new_rate):
    source = noise(0, length)
    soundfile.write(tmp_path / "a.flac", source, rate)
    options = {"sample_rate": new_rate, "codec": "float32"}
    (record,) = write(tmp_path / "c", [Utterance("a", audio=tmp_path / "a.flac")], **options)
    assert len(record["audio"]) == resampled_length(length, rate, new_rate)
    np.testing.assert_allclose(
        record["audio"], soxr.resample(to_float(source), rate, new_rate), atol=1e-6
    )


def test_lossy_files_segments_and_pieces_can_be_long(tmp_path):
    soundfile.write(path := tmp_path / "a.ogg", noise(0, 160_000), 16_000)
    items = [Utterance("whole", audio=path, text="x"), Utterance("cut", audio=path)]
    items.append(Utterance("segment", audio=path, start=1, end=9, text="x"))
    corpus = write(tmp_path / "c", items, piece_seconds=5, codec="float32")
    decoded = soundfile.read(path, dtype="float32")[0]
    expected = [decoded, decoded[:80_000], decoded[80_000:], decoded[16_000:144_000]]
    np.testing.assert_equal([record["audio"] for record in corpus], expected)


def test_a_late_fault_rejects_the_record_and_spoils_no_other(tmp_path):
    faulty = to_float(SAMPLES[2])
    faulty[-1] = np.nan
    corpus = write(tmp_path, [clip(0), clip(1, audio=faulty), clip(2, audio=SAMPLES[3])])
    assert [(e["id"], e["reason"]) for e in corpus.rejected()] == [("clip-1", "nan_audio")]
    np.testing.assert_array_equal(corpus[1]["audio"], SAMPLES[3] / 32768)
    assert jd.converters.verify(tmp_path).ok


def test_no_command_holds_a_whole_recording(src, dst, tmp_path):
    soundfile.write(src / "a.wav", noise(0, 3_000_000), 16_000)

    def go_through(name):
        estimate = jd.converters.dry_run(src, sample_rate=24_000)
        jd.converters.convert(src, dst / name, sample_rate=24_000, workers=0)
        assert jd.converters.verify(dst / name).ok
        jd.converters.export(dst / name, tmp_path / name)
        return estimate

    go_through("to import everything")
    tracemalloc.start()
    try:
        estimate = go_through("measured")
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()
    assert (estimate.seconds, estimate.bytes) == pytest.approx((187.5, 9_000_000), rel=0.01)
