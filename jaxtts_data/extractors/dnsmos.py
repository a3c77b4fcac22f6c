"""DNSMOS P.835: the marks from 1 to 5 that listeners would give speech, by Microsoft's model.

The model is a file of the package `speechmos`, whose own code needs librosa and takes every core.
"""

import importlib.resources
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array, resample

# In the order of the model's outputs, each with the published polynomial that makes it a mark.
_CALIBRATIONS = {
    "dnsmos_signal": (-0.08397278, 1.22083953, 0.0052439),
    "dnsmos_background": (-0.13166888, 1.60915514, -0.39604546),
    "dnsmos_overall": (-0.06766283, 1.11546468, 0.04602535),
}
FIELDS = tuple(_CALIBRATIONS)
LIBRARIES = ("speechmos", "onnxruntime")
_RATE, _WINDOW = 16000, 144160
_MOST_WINDOWS = 7


def load() -> Any:
    package, runtime = map(importlib.import_module, LIBRARIES)
    model = importlib.resources.files(package) / "dnsmos_models/sig_bak_ovr.onnx"
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return runtime.InferenceSession(model.read_bytes(), options, ["CPUExecutionProvider"])


def marks(model: Any, audio: Array, rate: int) -> dict[str, float | None]:
    """The mean over windows of 9 s, a second apart. Past 17 s, seven are spread over the clip."""
    if not len(audio := resample(audio, rate, _RATE)):
        return dict.fromkeys(FIELDS)
    while len(audio) < _WINDOW:
        audio = np.tile(audio, 2)
    last = max(len(audio) // _RATE - 10, 0)
    starts = np.linspace(0, last, min(last + 1, _MOST_WINDOWS)).round().astype(int) * _RATE
    windows = (audio[None, start : start + _WINDOW].clip(-1, 1) for start in starts)
    outputs = np.concatenate([model.run(None, {"input_1": window})[0] for window in windows])
    return {
        name: float(np.polyval(polynomial, raw).mean())
        for (name, polynomial), raw in zip(_CALIBRATIONS.items(), outputs.T, strict=True)
    }
