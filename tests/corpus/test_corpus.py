import json
import pickle
import shutil
import tempfile
from pathlib import Path

import grain
import numpy as np
import pyarrow.compute as pc
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..support import clip, first, noise, python, speech, write


def ids(corpus):
    return corpus.index["id"].to_pylist()


def test_records_keep_their_order_labels_and_samples(corpus):
    assert len(corpus) == 60
    for record, utterance in zip(corpus, speech(), strict=True):
        assert set(record) == {"id", "text", "speaker", "language", "split", "sample_rate", "audio"}
        assert (record["id"], record["speaker"]) == (utterance.id, utterance.speaker)
        assert (record["text"], record["sample_rate"]) == (utterance.text, 22050)
        assert record["audio"].dtype == np.float32
        np.testing.assert_array_equal(record["audio"] * 32768, utterance.audio)
    assert corpus[-1]["id"] == corpus[np.int64(59)]["id"] == "clip-59"
    with pytest.raises(IndexError, match="no record 60 in a corpus of 60"):
        corpus[60]


@pytest.mark.parametrize("codec", ["pcm16", "flac", "float32"])
@pytest.mark.parametrize("rate", [1001, 22050, 192_001])
def test_every_codec_is_exact_for_16_bit_audio(tmp_path, codec, rate):
    samples = np.array([-32768, 32767, 0, *noise(0, 500)], np.int16)
    record = write(tmp_path / "c", [clip(0, audio=samples, sample_rate=rate)], codec=codec)[0]
    np.testing.assert_array_equal(record["audio"], samples / np.float32(32768), strict=True)
    assert record["sample_rate"] == rate
    assert record["audio"].flags.writeable


DTYPES = ["bool", "u1", "i1", "<i2", ">i2", "u4", "i8", "f2", "f4", ">f8"]
SHAPES = arrays.array_shapes(min_dims=1, max_dims=3, min_side=1, max_side=5)
NAMES = st.sampled_from(["code", "pitch", "é"])


@settings(max_examples=25)
@given(
    stored=st.dictionaries(
        NAMES,
        st.sampled_from(DTYPES).flatmap(
            lambda dtype: arrays.arrays(dtype, SHAPES, elements=st.integers(0, 1))
        ),
        min_size=1,
    ),
    note=st.recursive(st.text() | st.integers() | st.booleans(), st.lists, max_leaves=4),
    text=st.text(min_size=1).map(lambda text: f"a{text}z"),
)
def test_any_arrays_and_fields_come_back_without_audio(stored, note, text):
    with tempfile.TemporaryDirectory() as folder:
        transposed = {name: array.T for name, array in stored.items()}
        utterance = Utterance("u", text=text, arrays=transposed, fields={"note": note})
        corpus = write(Path(folder, "c"), [utterance])
        record = corpus[0]
        assert "audio" not in record
        assert (record["text"], record["note"]) == (text, note)
        for name, array in transposed.items():
            np.testing.assert_array_equal(record[name], array)
            assert record[name].dtype.name == array.dtype.name
            assert corpus.lengths(name, axis=0)[0] == array.shape[0]
            assert corpus.lengths(name)[0] == array.shape[-1]


def test_stock_grain_and_safetensors_read_a_shard(speech_folder):
    manifest = json.loads((speech_folder / "manifest.json").read_text())
    paths = [str(speech_folder / shard["path"]) for shard in manifest["shards"]]
    source = grain.sources.ArrayRecordDataSource(paths)
    assert len(source) == 60
    blob = source[7]
    np.testing.assert_array_equal(safetensors.numpy.load(blob)["audio"], speech()[7].audio)
    header = json.loads(blob[8 : 8 + int.from_bytes(blob[:8], "little")])
    assert header["__metadata__"]["id"] == "clip-7"


def test_the_index_has_decoded_lengths(corpus):
    samples = [len(utterance.audio) for utterance in speech()]
    assert corpus.index["num_samples"].to_pylist() == samples == corpus.lengths().tolist()
    np.testing.assert_allclose(corpus.index["duration"], np.array(samples) / 22050)
    assert corpus.speakers == ("voice-0", "voice-1", "voice-2", "voice-3")
    assert corpus.index["speaker_id"].to_pylist() == [n % 4 for n in range(60)]


@pytest.mark.parametrize("rate", [8000, 16000, 24000, 44100])
def test_resampled_lengths_are_known_without_reading(corpus, rate):
    resample = jd.transforms.Resample(rate)
    lengths = [len(resample.map(record)["audio"]) for record in first(corpus, 12)]
    assert corpus.lengths(sample_rate=rate)[:12].tolist() == lengths


def test_select_combines_conditions_and_keeps_ids(corpus):
    view = corpus.select(speaker=["voice-2", "voice-3"], language="en", min_seconds=1)
    expected = [
        u.id
        for u in speech()
        if u.speaker[-1] in "23" and u.language == "en" and len(u.audio) >= 22050
    ]
    assert ids(view) == [record["id"] for record in view] == expected
    assert set(view.index["speaker_id"].to_pylist()) == {2, 3}
    again = view.select(pc.equal(view.index["speaker"], "voice-3"), max_seconds=99)
    assert [record["speaker"] for record in again] == ["voice-3"] * len(again) != []


def test_select_explains_mistakes(corpus):
    with pytest.raises(jd.OptionError, match=r"no speaker 'bob'\. It has 'voice-0', "):
        corpus.select(speaker="bob")
    with pytest.raises(jd.OptionError, match="one boolean for each of the 60 records"):
        corpus.select([1, 2])


def test_split_goes_by_id_and_seed(corpus, tmp_path):
    train, valid = corpus.split(10, seed=3)
    assert (len(train), len(valid)) == (50, 10)
    assert sorted(ids(train) + ids(valid)) == sorted(ids(corpus))
    backwards = write(tmp_path / "c", speech()[::-1])
    assert set(ids(backwards.split(10, seed=3)[1])) == set(ids(valid))
    assert set(ids(corpus.split(10, seed=4)[1])) != set(ids(valid))
    assert set(ids(corpus.split(0.1, seed=3)[1])) < set(ids(valid))


@pytest.mark.parametrize("n", [0, 60, 256, 0.001, 1.5, -1])
def test_split_needs_records_on_both_sides(corpus, n):
    with pytest.raises(jd.OptionError, match="Pass a count from 1 to 59"):
        corpus.split(n)


def test_concat_merges_names_and_columns(corpus, tmp_path):
    extra = [clip(1, speaker="new", fields={"snr": 3}), clip(2, speaker="voice-1", language="fr")]
    both = jd.Corpus.concat([first(corpus, 2), write(tmp_path / "c", extra)])
    assert [record["speaker"] for record in both] == ["voice-0", "voice-1", "new", "voice-1"]
    assert both.index["speaker_id"].to_pylist() == [0, 1, 4, 1]
    assert both.index["snr"].to_pylist() == [None, None, 3, None]
    assert both.languages == ("de", "en", "fr")
    assert ids(both.select(speaker="voice-1")) == ["clip-1", "clip-2"]


def test_corpora_with_different_metadata_do_not_merge_silently(tmp_path):
    parts = [write(tmp_path / str(n), [clip(n)], metadata={"phones": [n]}) for n in range(2)]
    with pytest.raises(jd.InputError, match="'phones' differs between the corpora"):
        jd.Corpus.concat(parts).metadata  # noqa: B018


def test_a_corpus_pickles_small(labels):
    train, valid = labels.split(256)
    assert len(pickle.dumps(labels)) < 600
    assert len(pickle.dumps(train)) < 2000
    assert ids(pickle.loads(pickle.dumps(valid))) == ids(valid)


def test_a_pickle_notices_a_replaced_corpus(own_folder):
    pickled = pickle.dumps(jd.Corpus(own_folder))
    write(own_folder, [clip(0)], overwrite=True)
    with pytest.raises(jd.CorpusError, match="pruned or overwritten"):
        pickle.loads(pickled)


def test_moving_the_folder_changes_nothing(corpus, own_folder):
    moved = jd.Corpus(own_folder)
    assert repr(moved) == repr(corpus) != repr(first(corpus, 59))
    assert str(own_folder) not in repr(moved)
    assert moved.index == corpus.index


OPEN_FILES = """
import resource, sys
from concurrent.futures import ThreadPoolExecutor
import psutil

resource.setrlimit(resource.RLIMIT_NOFILE, (100, 200))
import jaxtts_data as jd

def open_shards():
    return sum(sys.argv[1] in file.path for file in psutil.Process().open_files())

many = jd.Corpus.concat([jd.Corpus(f"{sys.argv[1]}/{n}") for n in range(250)])
print(len(many.index), open_shards())
with ThreadPoolExecutor(4) as pool:
    print(len(list(pool.map(many.__getitem__, [*range(250)] * 3))), open_shards())
del many
print(open_shards(), *resource.getrlimit(resource.RLIMIT_NOFILE))
"""


def test_shards_open_lazily_and_keep_to_a_quarter_of_the_limit_on_open_files(tmp_path):
    write(tmp_path / "0", [clip(0, 0.01)])
    for n in range(1, 250):
        shutil.copytree(tmp_path / "0", tmp_path / str(n))
    assert python("-c", OPEN_FILES, tmp_path).stdout == "250 0\n750 25\n0 100 200\n"


def test_opening_and_converting_load_no_framework(speech_folder):
    script = (
        "import sys, jaxtts_data as jd, jaxtts_data.cli;"
        "jd.Corpus(sys.argv[1]).split(3)[0][0]; jd.converters.convert; jd.text; jd.features;"
        "print([name for name in ('jax', 'grain', 'torch') if name in sys.modules])"
    )
    assert python("-c", script, speech_folder).stdout == "[]\n"


@pytest.mark.parametrize("rate", [8000, 11_111, 96_000, 100_001])
def test_flac_gives_back_any_samples_at_any_rate(tmp_path, rate):
    """FLAC has other kinds of frame for a steady level, for noise and for unused low bits."""
    rng = np.random.default_rng(0)
    steps = np.repeat([7, 0, -32768, 32767], 9000)
    wild, smooth = rng.integers(-32768, 32768, 20_000), np.sin(np.arange(20_001) / 9) * 3000
    signals = [np.int16(s) for s in (steps, wild, smooth, np.int16(smooth) // 4 * 4, wild[:4097])]
    utterances = [clip(n, audio=audio, sample_rate=rate) for n, audio in enumerate(signals)]
    corpus = write(tmp_path, utterances, codec="flac")
    for record, audio in zip(corpus, signals, strict=True):
        np.testing.assert_array_equal(record["audio"], audio / 32768)
