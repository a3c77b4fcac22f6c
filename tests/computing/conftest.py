import pytest

from ..support import clip, write


def clips(texts, start=0, seconds=0.1, **labels):
    return [
        clip(n, seconds, id=f"c{n}", text=text, sample_rate=8000, **labels)
        for n, text in enumerate(texts, start)
    ]


@pytest.fixture
def path(dst):
    """Four clips, c0 to c3."""
    write(dst, clips(["one", "two words", "three", "four"]))
    return dst


@pytest.fixture
def log(tmp_path):
    return tmp_path / "batches.log"
