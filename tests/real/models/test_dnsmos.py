"""DNSMOS against its makers' own code, which needs librosa."""

import pytest
import soundfile
import soxr
from speechmos import dnsmos

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ...support import write


@pytest.mark.parametrize("name", ["LJ001-0001", "LJ001-0002"])
def test_the_marks_are_those_of_the_makers_code(name, reference, tmp_path):
    path = reference / f"data/ljspeech/wavs/{name}.wav"
    write(tmp_path, [Utterance(name, audio=path)])
    ours = jd.compute(tmp_path, jd.extractors.Quality(), workers=0).corpus[0]
    theirs = dnsmos.run(soxr.resample(*soundfile.read(path, dtype="float32"), 16000), 16000)
    for field, key in [("overall", "ovrl"), ("signal", "sig"), ("background", "bak")]:
        assert ours[f"dnsmos_{field}"] == pytest.approx(theirs[f"{key}_mos"], abs=1e-4)
