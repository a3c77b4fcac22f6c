import dataclasses
from collections import Counter

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..support import CHARACTERS, clip, first, rows, write


def changed(case, **options):
    return dataclasses.replace(case.recipe, **options)


def test_three_streams_fill_one_batch_of_the_configured_widths(cases):
    case = cases["Conjoined"]
    batches = jd.Batches(case.corpus, case.recipe, batch_size=4)
    (shape,) = batches.shapes
    assert {key: leaf.shape[1:] for key, leaf in shape.items() if leaf.shape[1:]} == {
        "paired_audio": (1, 44_100),
        "paired_text_tokens": (80,),
        "speech_audio": (1, 30_000),
        "text_tokens": (100,),
        "paired_audio_conditioning": (2, 1, 20_000),
        "paired_audio_conditioning_lengths": (2,),
        "speech_audio_conditioning": (2, 1, 20_000),
        "speech_audio_conditioning_lengths": (2,),
    }
    truncated = set()
    for row in rows(batches, 50):
        pair, line = case.corpus[row["record_id"]], case.recipe.text[row["text_record_id"]]
        speech = case.recipe.speech[row["speech_record_id"]]["audio"]
        np.testing.assert_array_equal(np.trim_zeros(row["paired_audio"][0]), pair["audio"])
        assert list(np.trim_zeros(row["paired_text_tokens"])) == list(
            CHARACTERS.encode(pair["text"], "")
        )
        ids = list(CHARACTERS.encode(line["text"], ""))
        assert row["text_tokens"][: row["text_lengths"]].tolist() == ids[:100]
        assert row["speech_lengths"] == row["speech_audio_lengths"] == min(len(speech), 30_000)
        assert np.trim_zeros(row["speech_audio"][0]).tobytes() in speech.tobytes()
        assert row["row_flags"] == (jd.RowFlag.TRUNCATED if len(ids) > 100 else 0)
        truncated |= {line["id"]} if len(ids) > 100 else set()
    assert truncated == set(batches.report().ids("text_truncated")) != set()


@pytest.mark.parametrize("needs_collate", [False, True])
def test_unpaired_corpora_are_endless_permutations_so_partners_change(cases, needs_collate):
    case = cases["Conjoined"]
    recipe = changed(case, needs_collate=needs_collate, num_conditioning_candidates=0)
    batches = jd.Batches(case.corpus, recipe, batch_seconds=6)
    assert (len(batches.shapes) > 1) == needs_collate
    found = [
        (r["record_id"], r["speech_record_id"], r["text_record_id"]) for r in rows(batches, 200)
    ]
    paired, speech, text = np.array(found).T
    for drawn, size in ((speech, 7), (text, 200)):
        passes = drawn[: len(drawn) // size * size].reshape(-1, size)
        assert (np.sort(passes) == np.arange(size)).all()
        assert (passes[0] != passes[1]).any()
    assert len(set(speech[paired == 0])) > 3


def test_filler_has_no_partners(cases):
    case = cases["Conjoined"]
    batch = jd.Batches(first(case.corpus, 2), case.recipe, batch_size=3, epochs=1)[0]
    for key in ("record_id", "speech_record_id", "text_record_id"):
        assert (batch[key] >= 0).tolist() == [True, True, False]


def test_every_crop_offset_is_reached_the_last_too(cases, tmp_path):
    case = cases["Conjoined"]
    ramp = write(tmp_path / "c", [clip(0, audio=np.arange(1, 11, dtype=np.int16))])
    recipe = changed(case, speech=ramp, max_solo_audio_length=7, num_conditioning_candidates=0)
    batches = jd.Batches(case.corpus, recipe, batch_size=20)
    starts = Counter(row["speech_audio"][0, 0] * 32768 - 1 for row in rows(batches, 50))
    assert starts == pytest.approx(dict.fromkeys(range(4), 250), rel=0.2)


def test_unusable_unpaired_records_are_counted_and_never_drawn(cases, tmp_path):
    case = cases["Conjoined"]
    mixed = write(tmp_path / "c", [Utterance("snow", text="☃"), clip(1, text=""), clip(2)])
    batches = jd.Batches(case.corpus, changed(case, speech=mixed, text=mixed), batch_size=8)
    report = batches.report()
    assert {reason: report.ids(reason) for reason in report.counted} == {
        "speech_no_audio": ["snow"],
        "text_blank_text": ["clip-1"],
        "text_unknown_token": ["snow"],
    }
    assert (set(batches[0]["speech_record_id"]), set(batches[0]["text_record_id"])) == ({1, 2}, {2})
    with pytest.raises(jd.OptionError, match="No record fits Conjoined's text: 1 "):
        jd.Batches(case.corpus, changed(case, text=first(mixed, 2)), batch_size=8)
    assert batches.fingerprint != jd.Batches(case.corpus, case.recipe, batch_size=8).fingerprint


def test_conditioning_comes_from_similar_clips_or_else_the_clip_itself(cases, corpus):
    case = cases["Conjoined"]
    recipe = changed(case, num_conditioning_candidates=1)
    for paired in (case.corpus, corpus):
        audio = {record["id"]: record["audio"].tobytes() for record in paired}
        for row in rows(jd.Batches(paired, recipe, batch_size=4), 5):
            record, crop = paired[row["record_id"]], row["paired_audio_conditioning"]
            assert crop.shape == (1, 20_000)
            real = crop[0, : row["paired_audio_conditioning_lengths"]].tobytes()
            (source,) = [name for name in audio if real in audio[name]]
            assert source in record.get("similar", [record["id"]])


def test_only_paired_fills_the_solo_keys_from_the_pair(cases):
    case = cases["Conjoined"]
    recipe = changed(case, speech=None, text=None, only_paired=True, min_paired_audio_length=22050)
    batches = jd.Batches(case.corpus, recipe, batch_size=4)
    assert batches.report().excluded["too_short"] == (case.corpus.lengths() < 22050).sum() > 0
    for row in rows(batches, 3):
        assert (row["text_tokens"][:80] == row["paired_text_tokens"]).all()
        assert np.trim_zeros(row["speech_audio"][0]).tobytes() in row["paired_audio"].tobytes()
    with pytest.raises(jd.OptionError, match=r"text must be a Corpus.*only_paired=True"):
        changed(case, text=None)


def test_a_similar_recording_is_found_as_its_pieces(cases, tmp_path):
    pieces = [clip(n + 1, 0.5, id=f"long#{n:04d}", text="") for n in range(3)]
    paired = write(tmp_path / "c", [clip(0, fields={"similar": ["long", "gone"]}), *pieces])
    recipe = changed(cases["Conjoined"], num_conditioning_candidates=1)
    batch = jd.Batches(paired, recipe, batch_size=40)[0]
    found = {crop[:11025].tobytes() for crop in batch["paired_audio_conditioning"][:, 0]}
    assert found == {paired[n]["audio"].tobytes() for n in (1, 2, 3)}


def test_a_similar_clip_is_never_another_corpus_s_of_the_same_id(cases, tmp_path):
    other = write(tmp_path / "other", [clip(1, 0.5, id="a"), clip(2, 0.5, id="gone")])
    own = write(tmp_path / "c", [clip(0, fields={"similar": ["a", "gone"]}), clip(3, 0.5, id="a")])
    paired = jd.Corpus.concat([other, own.select(positions=[0]), own.select(positions=[1])])
    recipe = changed(cases["Conjoined"], num_conditioning_candidates=1)
    batch = jd.Batches(paired, recipe, batch_size=40)[0]
    crops = batch["paired_audio_conditioning"][batch["record_id"] == 2, 0]
    assert {crop[:11025].tobytes() for crop in crops} == {own[1]["audio"].tobytes()}
