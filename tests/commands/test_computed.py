"""What `inspect` and `preview` show of computed outputs and numeric fields."""

import dataclasses
import json
from unittest import mock

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.corpus.shard import StoredArray

from ..support import RATE, clip, command, write
from .pages import parse

ODD = "<b>\x1b[2J"


@dataclasses.dataclass(frozen=True)
class Timing:
    """Two words in the first second, and pitch for half of the clip."""

    note: str = ODD

    def extraction(self, corpus):
        def one(record):
            if record["id"] == "clip-2":
                return jd.extractors.Failure("too_odd", "It is odd.")
            words = [["one", 0.0, 0.5], [ODD, 0.5, 1.0]]
            pitch = np.arange(len(record["audio"]) * 25 // RATE, dtype=np.float32)
            return {"pitch": pitch, "phone_id": [1, 0], "durations": [25, 75], "words": words}

        return jd.extractors.Extraction(
            reads=["audio", "text"],
            arrays=["pitch", "phone_id", "durations"],
            fields=["words"],
            extract=lambda model, records: list(map(one, records)),
            frame_rate=50,
            model=f"model {ODD}",
            metadata={"phone_vocabulary": {"AH": 0, "W": 1}},
        )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("computed")
    write(folder, [clip(n, 2, fields={"mos": m}) for n, m in enumerate(["9", "10", "2", "?"])])
    jd.compute(folder, Timing(), workers=0)
    jd.edit(folder, [{"id": "clip-1", "text": "Some other words."}])
    return folder


def test_inspect_gives_provenance_counts_timing_and_spreads(folder):
    found = json.loads(command("inspect", folder, "--json").stdout)
    pitch = found["computed"]["pitch"]
    assert (pitch["made"], pitch["stale"], pitch["failed"]) == (2, 1, {"too_odd": 1})
    assert (pitch["extractor"], pitch["options"]) == ("Timing", {"note": ODD})
    assert (pitch["frame_rate"], pitch["covers"]) == (50, [0.5, 0.5])
    assert found["computed"]["durations"]["covers"] == [1, 1]
    mos = found["spreads"]["mos"]
    assert [mos[key] for key in ("min", "median", "max", "not_numbers")] == [2, 9, 10, 1]
    shown = command("inspect", folder).stdout
    assert "pitch has 50 frames a second, and lasts 50.0% to 50.0% of its audio" in shown
    assert "\x1b" not in shown


def test_the_page_draws_arrays_on_the_audios_axis(folder):
    page = parse(jd.converters.preview(folder).html)
    fresh, stale, *_ = (card.tracks() for card in page.one("rows").all("card"))

    def boxes(name):
        return [(box.text, *box.style.values()) for box in fresh[name].one("spans").all("span")]

    assert boxes("words") == [("one", 0, 0.25), ("<b>␛[2J", 0.25, 0.25)]
    assert boxes("phones") == [("W", 0, 0.25), ("AH", 0.25, 0.75)]
    assert [fresh[name].one("img").style["width"] for name in ("audio", "pitch")] == [1, 0.5]
    assert "stale" in stale["pitch"].text
    assert "stale" not in fresh["pitch"].text
    assert "1 stale, 1 failed (1 too_odd)" in page.one("corpus").text
    assert page.one("corpus").one("spread").all("rect")


def test_quality_fields_find_suspects_without_reading_audio(tmp_path):
    usual = {"loudness_lufs": -23.0, "clipped_share": 0.0, "bandwidth_hz": 11e3}
    odd = {
        "clipped": {"clipped_share": 0.01},
        "silent": {"loudness_lufs": -70.0, "leading_silence": 3.0},
        "unusual_loudness": {"loudness_lufs": -40.0},
        "long_silence": {"trailing_silence": 2.5},
        "narrow_band": {"bandwidth_hz": 3400.0},
        "noisy": {"dnsmos_background": 2.0},
        "text_differs": {"character_error_rate": 0.6},
    }
    clips = [clip(0, 0.1, id=id, fields=usual | fields) for id, fields in odd.items()]
    corpus = write(tmp_path, [*clips, clip(1, 0.1, fields=usual), clip(2, 0.1)])
    assert jd.converters.preview(corpus, rows=1, sample=0).suspects == {id: [id] for id in odd}


def test_clean_speech_is_not_narrow_beside_noise(tmp_path):
    noisy = {"bandwidth_hz": 22e3, "dnsmos_background": 2.0}
    clean = {"bandwidth_hz": 9e3, "dnsmos_background": 4.0}
    corpus = write(tmp_path, [clip(n, 0.1, fields=f) for n, f in enumerate([noisy, noisy, clean])])
    suspects = jd.converters.preview(corpus, rows=1, sample=0).suspects
    assert suspects == {"noisy": ["clip-0", "clip-1"]}


def test_only_parts_of_a_long_recording_are_read(tmp_path):
    corpus = write(tmp_path, [clip(0, 600, sample_rate=4000, text="")])
    with mock.patch.object(
        StoredArray, "read", autospec=True, side_effect=StoredArray.read
    ) as read:
        jd.converters.preview(corpus)
    assert sum(call.args[2] - call.args[1] for call in read.call_args_list) == 50 * 4000
