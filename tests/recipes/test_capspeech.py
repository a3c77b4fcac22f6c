import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.recipes import CapSpeech

from .. import layouts
from ..support import clip, noise, rows, write


def test_rows_hold_what_the_source_had(tmp_path):
    layout = layouts.capspeech(tmp_path / "source", 24)
    jd.converters.convert(layout.path, tmp_path / "c")
    batches = jd.Batches(
        jd.Corpus(tmp_path / "c"), CapSpeech(), batch_size=4, max_shapes=3, epochs=1
    )
    found = list(rows(batches))
    assert len(found) == 24
    for row in found:
        source = layout.rows[row["record_id"]]
        phones, samples, words = (len(source[key]) for key in ("phone_id", "audio", "t5"))
        assert (row["x_lens"], row["y_samples"], row["c_lens"]) == (phones, samples, words)
        assert row["x"].tolist() == [*source["phone_id"], *[-1] * (len(row["x"]) - phones)]
        np.testing.assert_array_equal(np.trim_zeros(row["y"][0]) * 32768, source["audio"])
        np.testing.assert_array_equal(row["c"][:words], source["t5"], strict=True)
        np.testing.assert_array_equal(row["tag"], source["clap"], strict=True)
        assert row["y_lens"] == np.float32(samples / 24000)
        assert not row["c"][words:].any()
    assert min(row["c_lens"] for row in found) == 1


def corpus_of(folder, *sizes, tag="none", vocabulary=1):
    utterances = [
        clip(
            n,
            audio=noise(n, samples),
            sample_rate=24000,
            arrays={"phone_id": np.ones(phones, np.int16), "t5": np.full((3, 4), 0.5, np.float16)},
            fields={"tag": tag},
        )
        for n, (samples, phones) in enumerate(sizes)
    ]
    extras = {
        "shared": {"clap/none": np.ones(2, "f4")},
        "metadata": {"phone_vocabulary": {"AA": vocabulary}},
    }
    return write(folder, utterances, **extras)


def test_text_is_always_narrower_than_the_frames(tmp_path):
    corpus = corpus_of(tmp_path / "c", (2560, 10), (2561, 10), (3000, 11), (3073, 12), (9000, 35))
    batches = jd.Batches(corpus, CapSpeech(), batch_size=1, epochs=1)
    assert batches.report().ids("too_many_phones") == ["clip-0"]
    assert sorted(row["x_lens"] for row in rows(batches)) == [10, 11, 12, 35]
    for shape in batches.shapes:
        assert shape["x"].shape[1] <= shape["y"].shape[2] // 256 - 1


def test_options_set_the_level_and_the_padding(tmp_path):
    recipe = CapSpeech(norm_audio=True, text_pad_token=-7, audio_pad_token=0.25, sr=12000)
    (row,) = rows(jd.Batches(corpus_of(tmp_path / "c", (9000, 3)), recipe, batch_size=1, epochs=1))
    assert np.abs(row["y"]).max() == pytest.approx(1)
    assert (row["x"][-1], row["y"][0, -1], row["y_samples"], row["y_lens"]) == (
        -7,
        0.25,
        4500,
        0.375,
    )
    assert (row["c"].dtype, row["c"][0, 0]) == (np.float32, 0.5)


def test_three_padded_axes_stay_within_max_shapes(cases):
    for shapes in (1, 2, 5):
        batches = jd.Batches(
            cases["CapSpeech"].corpus, CapSpeech(), batch_size=2, max_shapes=shapes
        )
        seen = {tuple(batches[step][key].shape for key in "xyc") for step in range(40)}
        assert len(seen) == len(batches.shapes) == shapes


def test_unknown_tags_and_mixed_vocabularies_are_not_passed_over(tmp_path):
    one, other = corpus_of(tmp_path / "a", (9000, 3)), corpus_of(tmp_path / "b", (9000, 3), tag="x")
    report = jd.Batches(jd.Corpus.concat([one, other]), CapSpeech(), batch_size=1).report()
    assert report.excluded == {"unknown_tag": 1}
    mixed = jd.Corpus.concat([one, corpus_of(tmp_path / "c", (9000, 3), vocabulary=2)])
    with pytest.raises(jd.InputError, match="'phone_vocabulary' differs"):
        jd.Batches(mixed, CapSpeech(), batch_size=1)


def test_the_phones_of_amphion_are_refused_unless_asked_for(tmp_path):
    arrays = {"phone_id": np.ones(3, "u1"), "durations": np.ones(3, "i4"), "t5": np.ones((2, 4))}
    record = clip(0, arrays=arrays, fields={"tag": "none"})
    corpus = write(tmp_path, [record], shared={"clap/none": np.ones(2, "f4")})
    with pytest.raises(jd.OptionError, match="NaturalSpeech2's"):
        jd.Batches(corpus, CapSpeech(), batch_size=1)
    assert jd.Batches(corpus, CapSpeech(any_phones=True), batch_size=1).report().eligible == 1
