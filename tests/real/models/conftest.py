import itertools

import pytest
import soundfile

from jaxtts_data.converters import Utterance

from . import small


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The folders of the small models, by kind."""
    folder = tmp_path_factory.mktemp("models")
    kinds = ("encodec", "dac", "mimi", "clap")
    return {kind: getattr(small, kind)(folder / kind) for kind in kinds}


@pytest.fixture(scope="session")
def clips(reference):
    """The first eight of LJSpeech's clips. Numbers 1 and 7 are short."""
    folder = reference / "data/ljspeech"
    found = []
    for line in itertools.islice((folder / "filelist.txt").read_text().splitlines(), 8):
        path, text = line.split("|")
        audio, rate = soundfile.read(folder / path, dtype="int16")
        name = (folder / path).stem
        found.append(Utterance(name, text=text, language="en", audio=audio, sample_rate=rate))
    return found
