"""What a stream says about its records and its options."""

import re

import numpy as np
import pytest

import jaxtts_data as jd

from ..support import clip, write, xtts


def test_many_exclusions_are_logged_with_their_characters(tmp_path, caplog):
    texts = ["ðə kɛtl"] * 36 + ["the kettle"] * 4
    corpus = write(tmp_path, [clip(n, 0.6, text=text) for n, text in enumerate(texts)])
    report = jd.Batches(corpus, xtts(), batch_size=4).report(compare_shapes=[1, 2])
    (message,) = caplog.messages
    assert re.search(r"leaves out 36 of 40 records.*\n  unknown_token: 36 .*ə.*ɛ", message)
    assert "ə" in str(report)
    assert "The same few batches come again and again: in 1 of 1 bucket," in str(report)
    assert "Lower the batch size" in str(report)
    assert "Lower max_shapes" not in str(report)


def test_a_few_exclusions_and_varied_batches_are_not_remarked_on(tmp_path, caplog):
    corpus = write(tmp_path, [*(clip(n, 0.6) for n in range(49)), clip(49, 0.1)])
    report = jd.Batches(corpus, xtts(), batch_size=4).report()
    assert (report.excluded, report.notes, caplog.messages) == ({"too_short": 1}, [], [])


@pytest.mark.parametrize(
    "option", ["weights", "on_error", "compact", "epochs", "seed", "batch_size", "max_shapes"]
)
def test_an_array_as_an_option_is_explained(option, corpus):
    with pytest.raises(jd.OptionError, match=option):
        jd.Batches(corpus, xtts(), **{"batch_size": 4, option: np.ones(len(corpus))})
