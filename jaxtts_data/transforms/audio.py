"""Steps without draws on a record's `audio`, which may be int16 or float32."""

from dataclasses import dataclass
from typing import Any

import grain
import numpy as np

from jaxtts_data.audio import resample


@dataclass(frozen=True)
class Resample(grain.transforms.Map):
    """Resamples `audio` with soxr, unless it is at `sample_rate` already."""

    sample_rate: int

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        if record["sample_rate"] == self.sample_rate:
            return record
        audio = resample(record["audio"], record["sample_rate"], self.sample_rate)
        return {**record, "audio": audio, "sample_rate": self.sample_rate}


@dataclass(frozen=True)
class Clip(grain.transforms.Map):
    """Limits `audio` to [-1, 1], which resampling and the float32 codec can exceed."""

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        if record["audio"].dtype == np.int16:
            return record
        return {**record, "audio": np.clip(record["audio"], -1, 1)}
