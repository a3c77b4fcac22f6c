import sys

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.amphion import PHONES
from jaxtts_data.extractors import Alignment, Phonemizer
from jaxtts_data.extractors.times import Interval, in_frames

from ..support import clip, write
from .results import failures, phones
from .test_textgrids import mfa


@given(st.lists(st.floats(0, 3), min_size=2, max_size=20), st.integers(1, 250))
def test_durations_always_sum_to_the_frames(times, frames):
    times = sorted(times)
    said = [Interval("a", *pair) for pair in zip(times[::2], times[1::2], strict=False)]
    labels, durations = in_frames(said, 75, frames)
    assert (len(labels), labels.count("a")) == (len(durations), len(said))
    assert durations.sum() == frames
    assert durations.min() >= 0


def test_the_built_in_aligner_finds_words_and_refuses_other_text(reference, dst):
    audio, rate = soundfile.read(reference / "data/ljspeech/wavs/LJ001-0008.wav", dtype="int16")
    audio = np.concatenate([np.zeros(rate, np.int16), audio])
    said = [("Has never been surpassed.", "en"), ("Good morning to you", "en"), ("?", "en")]
    said += [("Grüß dich", "de"), said[0]]
    write(dst, [clip(n, audio=audio, text=t, language=code) for n, (t, code) in enumerate(said)])
    reasons = [message.split(":")[0] for message in failures(dst, Alignment()).values()]
    assert reasons == ["text_does_not_fit", "no_words", "not_english"]
    first, *_, last = corpus = jd.Corpus(dst)
    assert phones(corpus).startswith("sil HH A")
    assert "N EH1 V ER0" in phones(corpus)
    assert [word for word, _, _ in first["words"]] == ["has", "never", "been", "surpassed"]
    assert first["words"][0][1] == pytest.approx(1, abs=0.05)
    assert first["durations"].sum() == np.ceil(len(audio) / rate * 75)
    assert last["words"] == first["words"]


def test_the_aligner_takes_a_lexicon_and_passes_over_tags(reference, dst, tmp_path):
    audio, rate = soundfile.read(reference / "data/ljspeech/wavs/LJ001-0008.wav", dtype="int16")
    (lexicon := tmp_path / "a.dict").write_text("has HH AE1 Z\nbeen B IH1 N\nn(v)r N EH1 V ER0")
    text = "[S1] Has n(v)r <sigh> been surpassed."
    write(dst, [clip(0, audio=audio, sample_rate=rate, text=text, language="en")])
    assert failures(dst, Alignment(lexicon=lexicon)) == {}
    corpus = jd.Corpus(dst)
    assert [word for word, _, _ in corpus[0]["words"]] == ["has", "n(v)r", "been", "surpassed"]
    reader = Phonemizer(corpus)
    assert reader.phones(text) == [p for p in phones(corpus).split() if p not in ("sil", "sp")]
    assert reader.phones("No, no.") == ["N", "OW1", "sp", "N", "OW1"]
    with pytest.raises(jd.OptionError, match="NaturalSpeech2's"):
        jd.Batches(corpus, jd.recipes.CapSpeech(), batch_size=1)


def test_new_text_gets_the_phones_of_textgrids_from_their_dictionary(dst, src):
    mfa(src / "clip-0.TextGrid")
    (lexicon := src / "a.dict").write_text("no N OW1")
    write(dst, [clip(0, 1, text="")])
    failures(dst, Alignment(textgrids=src))
    with pytest.raises(jd.OptionError, match="aligner's dictionary"):
        Phonemizer(jd.Corpus(dst))
    reader = Phonemizer(jd.Corpus(dst), lexicon=lexicon)
    assert reader.encode("No, no.") == [PHONES.index(p) for p in ("N", "OW1", "sp", "N", "OW1")]
    with pytest.raises(jd.text.UnsupportedTextError, match="'yes'"):
        reader.encode("yes")


def test_a_long_recording_is_not_searched(dst):
    write(dst, [clip(0, 121, sample_rate=8000)])
    assert failures(dst, Alignment())["clip-0"].startswith("too_long")


@pytest.mark.parametrize("module", ["pocketsphinx", "praatio.utilities.textgrid_io"])
def test_a_missing_library_is_named_with_its_extra(corpus, src, monkeypatch, module):
    mfa(src / "clip-0.TextGrid")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(jd.Error, match=r'pip install "\.\[alignment\]"'):
        Alignment(textgrids=src if "praatio" in module else None).extraction(corpus)
