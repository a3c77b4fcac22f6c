import math
import sys

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.extractors import Pitch

from ..support import clip, write
from .results import computed, failures


def voice(hertz, samples, rate=22050):
    """A buzz with ten harmonics. `hertz` is one pitch, or one for each sample."""
    phase = 2 * np.pi * np.cumsum(np.broadcast_to(hertz, samples)) / rate
    return sum(np.sin(n * phase) / n for n in range(1, 11)).astype(np.float32) / 4


def cents(found, wanted):
    return np.abs(1200 * np.log2(found / wanted))


@pytest.mark.parametrize(("rate", "level"), [(8000, 1), (22050, 0.01), (48000, 1)])
def test_each_frame_has_the_pitch_of_its_own_time(dst, rate, level):
    glide = voice(np.geomspace(100, 300, rate), rate, rate)
    write(dst, [clip(0, audio=level * glide, sample_rate=rate)])
    pitch = computed(dst, Pitch())[0]["pitch"]
    assert (pitch.dtype, pitch.shape) == (np.float32, (75,))
    assert cents(pitch[3:-3], 100 * 3 ** (np.arange(3, 72) / 75)).max() < 15


def test_there_are_as_many_frames_as_encodec_makes(dst):
    sizes = [(24000, 1), (24000, 640), (24000, 641), (22050, 588), (22050, 589), (44100, 1176)]
    clips = [clip(n, audio=voice(200, s, r), sample_rate=r) for n, (r, s) in enumerate(sizes)]
    write(dst, clips)
    assert computed(dst, Pitch()).lengths("pitch").tolist() == [1, 2, 3, 2, 3, 2]
    slow = computed(dst, Pitch(frame_rate=12.5, name="slow")).lengths("slow")
    assert slow.tolist() == [math.ceil(samples / rate * 12.5) for rate, samples in sizes]


def test_a_stored_array_can_give_the_number_of_frames(dst):
    codes = [{"code": np.zeros((2, frames), np.int16)} for frames in (74, 50)]
    write(dst, [clip(n, audio=voice(200, 22050), arrays=codes[n]) for n in range(2)])
    failed = failures(dst, Pitch(frames_of="code"))
    assert list(failed) == ["clip-1"]
    assert "75 frames at 75 a second, but 'code' has shape (2, 50)" in failed["clip-1"]
    assert jd.Corpus(dst).lengths("pitch").tolist() == [74, 0]


def test_silence_is_zero_unless_it_is_interpolated(dst):
    gap = np.concatenate([voice(120, 11025), np.zeros(11025, np.float32), voice(240, 11025)])
    write(dst, [clip(0, audio=gap), clip(1, audio=np.zeros(9000, np.float32))])
    failed = failures(dst, Pitch(interpolate=True, name="filled"))
    assert failed == {"clip-1": "unvoiced: The audio has no voiced frame to interpolate from."}
    record, silent = computed(dst, Pitch())
    pitch, filled = record["pitch"], record["filled"]
    assert not pitch[42:71].any()
    assert not silent["pitch"].any()
    np.testing.assert_array_equal(filled[pitch > 0], pitch[pitch > 0])
    assert filled.all()
    assert (np.diff(filled[42:71]) > 0).all()


def test_pitch_stays_in_its_range(dst):
    write(dst, [clip(0, audio=voice(np.geomspace(80, 400, 22050), 22050))])
    pitch = computed(dst, Pitch(fmin=150, fmax=250))[0]["pitch"]
    assert 150 <= pitch[pitch > 0].min() < pitch.max() <= 250


@pytest.mark.parametrize(
    "options", [{"fmin": 20}, {"fmax": 5000}, {"fmin": 300, "fmax": 200}, {"frame_rate": 0}]
)
def test_options_out_of_range_are_refused(options):
    with pytest.raises(jd.OptionError, match=next(iter(options))):
        Pitch(**options)


def test_a_missing_library_is_named_with_its_extra(corpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "swift_f0", None)
    with pytest.raises(jd.Error, match=r'pip install "\.\[pitch\]"'):
        Pitch().extraction(corpus)
