"""A clip's sidecar: the `.txt` or `.lab` of its name that lies beside it."""

import re
from pathlib import Path

from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import RejectedError

_ALIGNMENT = re.compile(r"([\d.]+\s+[\d.]+\s+\S+(\s+|$)){2}")


def sidecar_text(path: Path, source: Source) -> str:
    """The transcript in a sidecar. Raises `RejectedError` if the file holds something else."""
    words = text.transcript(path, source)
    if path.suffix.lower() == ".lab" and _ALIGNMENT.match(words):
        message = f"{path.name} holds times and labels, not a transcript."
        raise RejectedError("not_a_transcript", message)
    return words
