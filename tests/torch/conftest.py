import pytest

from jaxtts_data.converters import Utterance

from ..support import write


@pytest.fixture(scope="session")
def labels(tmp_path_factory):
    """501 records without audio: quicker to make, and to select from, than the suite's own."""
    utterances = (Utterance(f"r{n}", text="x") for n in range(501))
    return write(tmp_path_factory.mktemp("few") / "corpus", utterances, workers=0)
