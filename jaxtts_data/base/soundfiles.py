"""Audio files held in memory, written and read by libsndfile.

Never give soundfile or PyAV a Python object such as `io.BytesIO`. They would call back into Python
for each read and write, and an exception in such a callback, Ctrl-C included, is dropped: the work
goes on with bytes missing. With a file descriptor there are no callbacks.
"""

import io
import os
import tempfile

import soundfile

from jaxtts_data.base.audio import Array


def memory_file() -> io.FileIO:
    """An empty file that has a descriptor and no name. It is gone once it is closed."""
    if hasattr(os, "memfd_create"):
        return io.FileIO(os.memfd_create("jaxtts"), "r+")
    return tempfile.TemporaryFile(buffering=0)


def encode_audio(samples: Array, rate: int, format: str, subtype: str | None = None) -> bytes:
    """An audio file's bytes. `format` and `subtype` are soundfile's, such as "WAV", "FLOAT"."""
    with memory_file() as file:
        soundfile.write(file.fileno(), samples, rate, subtype, format=format, closefd=False)
        file.seek(0)
        return file.readall()


class ForwardOnly(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after each read, which garbles MP3 and fails in a FLAC of unknown length.

    Give it a descriptor of its own: libsndfile closes that of a file that it refuses.
    """

    def seekable(self) -> bool:
        return False
