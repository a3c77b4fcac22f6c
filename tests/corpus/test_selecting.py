"""Selections that could quietly give the wrong records."""

import re

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..support import clip, write, xtts


def test_codes_alone_have_no_duration(tmp_path):
    codes = Utterance("codes", speaker="ann", arrays={"code": np.zeros((2, 900), np.int16)})
    corpus = write(tmp_path / "a", [codes], metadata={"frame_rate": 75})
    assert "0.0 s" not in str(jd.converters.inspect(corpus))
    mixed = jd.Corpus.concat([corpus, write(tmp_path / "b", [clip(0)])])
    for view in (corpus, mixed):
        with pytest.raises(jd.OptionError, match=re.escape("lengths('code') <= 5 * 75")):
            view.select(max_seconds=5)
    assert len(mixed.select(mixed.lengths() > 0, max_seconds=5)) == 1
    with pytest.raises(jd.OptionError, match="the corpus has none"):
        write(tmp_path / "c", [Utterance("a", text="x")]).select(min_seconds=1)


def test_a_language_can_be_asked_for_as_it_was_typed(tmp_path):
    corpus = write(tmp_path, [clip(0, language="EN"), clip(1, language="JP")])
    assert corpus.languages == ("en", "ja")
    assert corpus.select(language="JP").column("id").to_pylist() == ["clip-1"]
    weights = jd.Weights("language", shares={"EN": 3, "JP": 1})
    report = jd.Batches(corpus, xtts(), batch_size=1, weights=weights).report()
    assert report.shares == {"en": 0.75, "ja": 0.25}
