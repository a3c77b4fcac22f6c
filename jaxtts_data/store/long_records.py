"""Going through records of any length in bounded memory."""

from typing import Any

from jaxtts_data.base import audio
from jaxtts_data.store.folder import Folder
from jaxtts_data.store.stored_array import StoredArray


def read_sparingly(folder: Folder, position: int, samples: int) -> dict[str, Any]:
    """As `Folder.read`, but audio of more than one part is `LongAudio`, which is not read yet.

    Args:
        samples: The record's `num_samples` in the index.
    """
    if samples <= audio.PART_SAMPLES:
        return folder.read(position)
    others = folder.manifest.arrays.keys() - {"audio"}
    arrays = {
        name: value for name, value in folder.read(position, others).items() if name in others
    }
    stored = folder.find(position, "audio")
    record = folder.read_own(position, ()) | arrays | {"audio": stored}
    if isinstance(stored, StoredArray):
        record["audio"] = audio.LongAudio(stored.read, stored.dtype, stored.shape[0])
    return record
