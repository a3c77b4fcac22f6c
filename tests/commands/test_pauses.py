"""Where `segment` cuts, given what the model heard. tests/real/models has the model itself."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.converters.audio.pauses import find_utterances


def heard(*lengths):
    """Frames of silence, of speech, of silence, and so on."""
    return np.repeat(np.arange(len(lengths)) % 2, lengths).astype(np.float32)


def cuts(probabilities, least=30, most=200, pause=20):
    return [stretch[:2] for stretch in find_utterances(probabilities, least, most, pause)]


def test_long_pauses_cut_and_short_ones_do_not():
    assert cuts(heard(50, 40, 19, 40, 20, 40, 3)) == [(45, 154), (164, 212)]


def test_short_speech_joins_its_nearer_neighbour_or_stays_alone():
    assert cuts(heard(0, 50, 40, 10, 25, 50, 99, 10)) == [(0, 55), (85, 180), (269, 284)]


def test_long_speech_is_cut_at_its_longest_pause():
    assert cuts(heard(0, 60, 4, 60, 14, 40, 6, 80)) == [(0, 129), (133, 264)]


@given(
    st.lists(st.integers(0, 300), max_size=16),
    st.integers(1, 60),
    st.integers(0, 200),
    st.integers(0, 40),
)
def test_all_speech_is_kept_once_and_nothing_is_too_long(lengths, least, more, pause):
    probabilities, most = heard(0, *lengths), 2 * least + more
    found, covered = cuts(probabilities, least, most, pause), np.zeros(len(probabilities))
    for start, end in found:
        assert 0 <= start < end <= min(start + most, len(probabilities))
        covered[start:end] = 1
    assert all(one[1] <= other[0] for one, other in itertools.pairwise(found))
    assert (covered >= probabilities).all()


def test_lengths_that_cannot_be_kept_are_refused(corpus, dst):
    with pytest.raises(jd.OptionError, match="twice min_seconds"):
        jd.converters.segment(corpus, dst, min_seconds=5, max_seconds=8)
    assert not dst.exists()
