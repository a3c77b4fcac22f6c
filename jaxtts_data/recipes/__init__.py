"""The recipes, and the pieces to write your own with."""

from jaxtts_data.amphion import batch_by_size
from jaxtts_data.recipes.capspeech import CapSpeech
from jaxtts_data.recipes.codec_lm.recipe import CodecLM
from jaxtts_data.recipes.conjoined import Conjoined
from jaxtts_data.recipes.extended import Extended
from jaxtts_data.recipes.f5 import F5
from jaxtts_data.recipes.naturalspeech2 import NaturalSpeech2
from jaxtts_data.recipes.text_to_speech import TextToSpeech
from jaxtts_data.recipes.vocoder import Vocoder
from jaxtts_data.recipes.wavegrad import WaveGrad
from jaxtts_data.recipes.xtts import XTTS
from jaxtts_data.spec import (
    AllRows,
    Axis,
    Expandable,
    Field,
    HasTorchForm,
    Recipe,
    Row,
    Rows,
    Rule,
    Spans,
    Spec,
    TorchForm,
)

__all__ = [
    "F5",
    "XTTS",
    "AllRows",
    "Axis",
    "CapSpeech",
    "CodecLM",
    "Conjoined",
    "Expandable",
    "Extended",
    "Field",
    "HasTorchForm",
    "NaturalSpeech2",
    "Recipe",
    "Row",
    "Rows",
    "Rule",
    "Spans",
    "Spec",
    "TextToSpeech",
    "TorchForm",
    "Vocoder",
    "WaveGrad",
    "batch_by_size",
]
