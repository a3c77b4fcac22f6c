"""The recipes' steps, as Grain transforms. Each takes a dict and returns a new one."""

from jaxtts_data.transforms.audio import Clip, Resample
from jaxtts_data.transforms.pad import Pad
from jaxtts_data.transforms.prompt import SlicePrompt
from jaxtts_data.transforms.tokenize import Tokenize

__all__ = ["Clip", "Pad", "Resample", "SlicePrompt", "Tokenize"]
