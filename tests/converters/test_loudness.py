"""`convert --loudness`."""

import numpy as np
import pyloudnorm
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import limits

from ..computing.extractors import Letters
from ..support import RATE, clip, command, write
from .corpora import convert, put


def hiss(level, seconds=1.0):
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE)).astype("f4")


def lufs(record):
    meter = pyloudnorm.Meter(record["sample_rate"], filter_class="DeMan")
    return meter.integrated_loudness(record["audio"])


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("rate", [None, 8000])
def test_records_are_levelled_and_never_clipped(rate, long, tmp_path, monkeypatch):
    if long:
        monkeypatch.setattr(limits, "CLIP_SAMPLES", 4000)
    click = hiss(0.002)
    click[4000] = 0.9
    fading = hiss(0.0008, 4) * np.repeat([1, 0.25], 2 * RATE)  # Half is under the gate for silence.
    sounds = {"quiet": hiss(0.003), "hot": hiss(0.4), "fading": fading}
    sounds |= {"click": click, "silent": hiss(0)}
    rows = [clip(0, id=id, audio=audio) for id, audio in sounds.items()]
    summary = jd.converters.write(rows, tmp_path, loudness=-20, sample_rate=rate, workers=0)
    *levelled, click, silent = jd.Corpus(tmp_path)
    assert [lufs(record) for record in levelled] == pytest.approx([-20] * 3, abs=0.05)
    assert np.abs(click["audio"]).max() == pytest.approx(10 ** (-1 / 20), abs=0.006)
    assert not silent["audio"].any()
    assert summary.notes == {"quieter_to_avoid_clipping": 1, "too_quiet_to_level": 1}


def test_the_command_levels_files_and_refuses_a_missing_minus(tmp_path):
    src = put(tmp_path / "src/a.wav", hiss(0.01)).parent
    assert "such as -23" in command("convert", src, tmp_path / "c", "--loudness", "23").stderr
    assert not command(
        "convert", src, tmp_path / "c", "--loudness", "-23", "--workers", "0"
    ).returncode
    assert lufs(jd.Corpus(tmp_path / "c")[0]) == pytest.approx(-23, abs=0.05)


def test_measures_that_came_in_files_do_not_outlive_their_level(tmp_path):
    fields = {"loudness_lufs": -40.0, "mood": "calm"}
    (record,) = write(tmp_path, [clip(0, audio=hiss(0.01), fields=fields)], loudness=-23)
    assert record.keys() & fields.keys() == {"mood"}


def test_only_the_values_that_still_hold_are_kept(tmp_path):
    source = tmp_path / "a"
    write(source, [clip(0, audio=hiss(0.01, 2.5))])
    write(source, [clip(1, 2.5)], loudness=-23, append=True)
    for extractor in (jd.extractors.Quality(), jd.extractors.Pitch(), Letters()):
        before = jd.compute(source, extractor, workers=0).corpus
    after, summary = convert(source, loudness=-23)
    kept = {"pitch", "bandwidth_hz", "characters_per_second"}
    assert after[0].keys() & before.computed.keys() == kept
    assert after[1].keys() == before[1].keys()  # It was at that loudness already.
    assert after.computed["letters"].stale.tolist() == [True, False]
    assert summary.notes["stale_loudness_lufs"] == 1
    renewed = jd.compute(after, jd.extractors.Quality(), workers=0)
    assert renewed.computed == 1
    assert renewed.corpus[0]["loudness_lufs"] == pytest.approx(-23, abs=0.05)
    for rate, holds in [(16000, True), (8000, False)]:
        assert ("dnsmos_overall" in convert(source, sample_rate=rate)[0][0]) == holds
