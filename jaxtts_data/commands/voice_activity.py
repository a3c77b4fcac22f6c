"""Where a recording has speech, by Silero's voice activity model (MIT)."""

import functools
import importlib.util
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array, resample, to_float
from jaxtts_data.base.errors import MissingExtraError, import_extra
from jaxtts_data.corpus.parts import read_part
from jaxtts_data.store.stored_array import StoredArray

_RATE, _FRAME, _CONTEXT = 16_000, 512, 64
FRAME_SECONDS = _FRAME / _RATE
# The model hears about a minute at a time, after two seconds of what came before. So memory does
# not grow with a recording, and what the model makes of one place cannot spoil the hours after it.
_WINDOW_FRAMES, _LEAD_FRAMES = 2048, 64
_MODEL = "data/silero_vad_16k_sequence.onnx"


def model_file() -> Path:
    """The model inside `silero_vad`. Importing that would load torch and take away its threads."""
    package = importlib.util.find_spec("silero_vad")
    if package and package.origin and (file := Path(package.origin).parent / _MODEL).exists():
        return file
    raise MissingExtraError(
        "Segmenting needs silero-vad 6.3 or later, which is not installed. "
        'In a clone of jaxtts_data, run: pip install ".[segment]"'
    )


def speech_probabilities(audio: StoredArray | Array, rate: int) -> Array:
    """How likely each whole frame of the audio is to hold speech."""
    frames = audio.shape[0] * _RATE // (rate * _FRAME)
    probabilities = np.zeros(frames, np.float32)
    for first in range(0, frames, _WINDOW_FRAMES):
        lead, end = min(first, _LEAD_FRAMES), min(first + _WINDOW_FRAMES, frames)
        samples = read_part(audio, sample_at(first - lead, rate), sample_at(end, rate))
        heard = _run(resample(to_float(samples), rate, _RATE), lead + end - first)
        probabilities[first:end] = heard[lead:]
    return probabilities


def sample_at(frame: int, rate: int) -> int:
    return frame * _FRAME * rate // _RATE


def _run(samples: Array, frames: int) -> Array:
    """The model takes each frame together with the last samples of the one before it."""
    padded = np.pad(samples, (_CONTEXT, _FRAME))
    rows = np.lib.stride_tricks.sliding_window_view(padded, _CONTEXT + _FRAME)[::_FRAME][:frames]
    state = np.zeros((1, 1, 128), np.float32)
    inputs = {"input": np.ascontiguousarray(rows), "h": state, "c": state}
    return np.ravel(_session().run(["speech_probs"], inputs)[0])


@functools.cache
def _session() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_extra("onnxruntime", extra="segment", purpose="Segmenting")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # Each core has a worker.
    return runtime.InferenceSession(str(model_file()), options, ["CPUExecutionProvider"])
