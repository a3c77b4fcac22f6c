"""The recipes' steps, as Grain transforms. Each takes a dict and returns a new one."""

from jaxtts_data.transforms.audio import (
    AddNoise,
    Clip,
    NormalizePeak,
    NormalizeRMS,
    Resample,
    TrimSilence,
)
from jaxtts_data.transforms.mel import MelSpectrogram
from jaxtts_data.transforms.pad import Pad
from jaxtts_data.transforms.prompt import SlicePrompt
from jaxtts_data.transforms.reference import (
    AlignFrames,
    InterpolatePitch,
    ShortenPhones,
    SplitReference,
)
from jaxtts_data.transforms.segment import Crop, PadToHop, Segment
from jaxtts_data.transforms.tokenize import Tokenize

__all__ = [
    "AddNoise",
    "AlignFrames",
    "Clip",
    "Crop",
    "InterpolatePitch",
    "MelSpectrogram",
    "NormalizePeak",
    "NormalizeRMS",
    "Pad",
    "PadToHop",
    "Resample",
    "Segment",
    "ShortenPhones",
    "SlicePrompt",
    "SplitReference",
    "Tokenize",
    "TrimSilence",
]
