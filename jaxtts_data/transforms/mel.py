"""A mel spectrogram, made in the loader."""

from dataclasses import dataclass
from typing import Any

import grain

from jaxtts_data.base.errors import InputError
from jaxtts_data.features.mel import Mel


@dataclass(frozen=True)
class MelSpectrogram(grain.transforms.Map):
    """Adds `mel`, float32 of shape `(num_mels, frames)`, from `audio`.

    Attributes:
        drop_last: Whether to drop the last frame, so that a vocoder gets one frame for each hop.
    """

    mel: Mel
    drop_last: bool = False

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        if record["sample_rate"] != self.mel.sample_rate:
            raise InputError(
                f"Record {record['id']!r} is at {record['sample_rate']} Hz, but the mel is for "
                f"{self.mel.sample_rate} Hz. Put Resample({self.mel.sample_rate}) before it."
            )
        mel = self.mel(record["audio"])
        return {**record, "mel": mel[:, :-1] if self.drop_last else mel}
