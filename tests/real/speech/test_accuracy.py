"""Alignment against the Montreal Forced Aligner, and pitch against Praat, on LJSpeech's clips.

Run with -s to see the figures that docs/computing.md gives.
"""

import functools
import random
import shutil

import numpy as np
import parselmouth
import pytest
from praatio import textgrid

import jaxtts_data as jd
from jaxtts_data.amphion import PHONES
from jaxtts_data.extractors import Alignment, Phones, Pitch
from jaxtts_data.extractors.pronunciation import arpabet
from jaxtts_data.extractors.pronunciation.arpabet import dictionary, pronunciations

from ...extractors.results import computed, failures
from ...support import write


@pytest.fixture(scope="module")
def plain(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech") / "plain"
    source = reference / "data/ljspeech/filelist.txt"
    jd.converters.convert(source, folder, language="en", workers=0)
    return folder


@pytest.fixture(scope="module")
def speech(plain):
    folder = shutil.copytree(plain, plain.with_name("computed"))
    assert failures(folder, Alignment()) == {}
    return computed(folder, Pitch())


def mfa_tier(reference, record, name):
    path = reference / f"data/alignments/{record['id']}.TextGrid"
    return textgrid.openTextgrid(str(path), False).getTier(name).entries if path.exists() else []


def test_every_clip_aligns_to_the_frames_of_encodec(speech):
    frames = -(-speech.lengths(sample_rate=24000) // 320)
    assert len(speech) == 32
    assert [record["durations"].sum() for record in speech] == frames.tolist()
    assert speech.lengths("pitch").tolist() == frames.tolist()
    assert speech.lengths("phone_id").tolist() == speech.lengths("durations").tolist()
    assert all(record["durations"].min() > 0 for record in speech)


def test_word_boundaries_are_near_those_of_mfa(speech, reference):
    milliseconds = []
    for record in speech:
        if theirs := mfa_tier(reference, record, "words"):
            for (word, *times), entry in zip(record["words"], theirs, strict=True):
                assert entry.label in (word, "<unk>")
                milliseconds += list(np.abs(np.subtract(times, entry[:2])) * 1000)
    near = np.mean(np.round(milliseconds) <= 50)
    print(f"{near:.1%} of {len(milliseconds)} within 50 ms, median {np.median(milliseconds):.0f}")
    assert len(milliseconds) > 600
    assert near >= 0.9


def test_pitch_is_near_that_of_praat(speech):
    ours, theirs = [], []
    for record in speech:
        sound = parselmouth.Sound(record["audio"].astype(float), record["sample_rate"])
        track = sound.to_pitch()
        ours += list(record["pitch"])
        theirs += [track.get_value_at_time(n / 75) for n in range(len(record["pitch"]))]
    ours, theirs = np.array(ours), np.nan_to_num(theirs)
    both = (ours > 0) & (theirs > 0)
    cents = np.abs(1200 * np.log2(ours[both] / theirs[both]))
    near, octaves, agreed = np.mean(cents <= 50), np.mean(cents > 600), (ours > 0) == (theirs > 0)
    print(f"{near:.1%} of {both.sum()} near, {octaves:.1%} far, voicing {agreed.mean():.1%}")
    assert near >= 0.85
    assert octaves < 0.02
    assert agreed.mean() > 0.85


def test_values_depend_on_neither_workers_nor_other_records(speech, dst):
    keys = ("text", "language", "audio", "sample_rate")
    records = [speech[position] for position in (30, 12, 7, 1)]
    write(dst, [jd.converters.Utterance(r["id"], **{key: r[key] for key in keys}) for r in records])
    computed(dst, Alignment(), workers=2)
    for record, again in zip(records, computed(dst, Pitch(), workers=2), strict=True):
        for name in ("phone_id", "durations", "words", "pitch"):
            np.testing.assert_array_equal(again[name], record[name])


def test_the_textgrids_of_mfa_keep_their_phones_and_get_amphions_ids(plain, reference, dst):
    shutil.copytree(plain, dst)
    failed = failures(dst, Alignment(textgrids=reference / "data/alignments"))
    aligned = [record for record in jd.Corpus(dst) if record["id"] not in failed]
    assert len(aligned) >= 16
    assert all(message.startswith("missing_textgrid") for message in failed.values())
    for record in aligned:
        ours = [PHONES[number] for number in record["phone_id"]]
        theirs = [entry.label for entry in mfa_tier(reference, record, "phones")]
        assert [phone for phone in ours if phone != "sil"] == theirs


def test_every_transcript_has_phones(plain, dst):
    shutil.copytree(plain, dst)
    assert failures(dst, Phones(word_separator="<BLK>")) == {}
    assert jd.Corpus(dst).lengths("phone_id").min() > 10


def test_most_words_that_are_taken_out_of_the_dictionary_are_guessed_right(monkeypatch):
    def unstressed(phones):
        return [phone.rstrip("012") for phone in phones]

    words = dict(dictionary())
    hidden = random.Random(0).sample(sorted(filter(str.isalpha, words)), 200)
    known = {word: [unstressed(way.split()) for way in words.pop(word)] for word in hidden}
    monkeypatch.setattr("jaxtts_data.extractors.pronunciation.arpabet.dictionary", lambda: words)
    analogy = functools.cache(arpabet._analogy.__wrapped__)  # noqa: SLF001
    monkeypatch.setattr(arpabet, "_analogy", analogy)
    right = np.mean([unstressed(pronunciations(word, {})[0]) in known[word] for word in hidden])
    print(f"{right:.1%} of {len(hidden)} words")
    assert right > 0.6
