"""A row that needs a second record, which is damaged, gets another in its place."""

import numpy as np
import pytest

import jaxtts_data as jd

from ..support import CHARACTERS, clip, damage, rows, speech, write, xtts


@pytest.mark.parametrize("prompt", ["speaker", "reference"])
def test_masking_keeps_a_record_whose_prompt_clip_is_damaged(prompt, tmp_path):
    write(tmp_path, [clip(n, speaker="ann", fields={"reference": f"clip-{1 - n}"}) for n in (0, 1)])
    damage(tmp_path, "clip-1")
    options = {"batch_size": 2, "epochs": 1}
    masked = jd.Batches(jd.Corpus(tmp_path), xtts(prompt=prompt), on_error="mask", **options)
    (row,) = rows(masked)
    assert (row["record_id"], row["row_flags"]) == (0, jd.RowFlag.STAND_IN)
    assert row["cond_is_target"]
    prompt = row["wav"][0, slice(*row["cond_idxs"])]
    np.testing.assert_array_equal(row["conditioning"][0, 0, : row["cond_lens"]], prompt)


def test_masking_keeps_a_pair_whose_unpaired_speech_is_damaged(corpus, tmp_path):
    write(tmp_path, speech(3))
    damage(tmp_path, "clip-1")
    limits = {
        f"max_{a}_{b}_length": 70_000 if b == "audio" else 99
        for a in ("paired", "solo")
        for b in ("audio", "text")
    }
    recipe = jd.recipes.Conjoined(
        tokenizer=CHARACTERS, speech=jd.Corpus(tmp_path), text=corpus, **limits
    )
    batch = jd.Batches(corpus, recipe, batch_size=6, on_error="mask")[0]
    assert batch["example_mask"].all()
    assert set(batch["speech_record_id"]) == {0, 2}
    assert sorted(batch["row_flags"]) == [0] * 4 + [jd.RowFlag.STAND_IN] * 2
    with pytest.raises(jd.DamageError):
        jd.Batches(corpus, recipe, batch_size=6)[0]
