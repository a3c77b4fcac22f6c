"""The recipes, and the pieces to write your own with.

The recipes use public names alone, so that anyone can copy one and change it. They import the
pieces from here, which is why those come first.
"""

from jaxtts_data.amphion import batch_by_size
from jaxtts_data.plan.randomness import Random, Randoms
from jaxtts_data.recipes.arrays import ArrayInfo, pcm_dtype, widened
from jaxtts_data.recipes.checks import check_options, text_rules
from jaxtts_data.recipes.partners import (
    NamedReference,
    PreviousClips,
    SameSpeaker,
    SameSpeakerByLength,
    SimilarClips,
)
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
    eligible,
    strings_at,
)
from jaxtts_data.spec.padding import length_mask
from jaxtts_data.text.tokens import Template

# isort: split
from jaxtts_data.recipes.capspeech import CapSpeech
from jaxtts_data.recipes.codec_lm.formats import CodecFormat, codes_to_snac, snac_to_codes
from jaxtts_data.recipes.codec_lm.recipe import CodecLM
from jaxtts_data.recipes.conjoined import Conjoined
from jaxtts_data.recipes.extended import Extended
from jaxtts_data.recipes.f5 import F5
from jaxtts_data.recipes.fastspeech import FastSpeech
from jaxtts_data.recipes.naturalspeech2 import NaturalSpeech2
from jaxtts_data.recipes.text_to_speech import TextToSpeech
from jaxtts_data.recipes.vocoder import Vocoder
from jaxtts_data.recipes.wavegrad import WaveGrad
from jaxtts_data.recipes.xtts import XTTS

__all__ = [
    "F5",
    "XTTS",
    "AllRows",
    "ArrayInfo",
    "Axis",
    "CapSpeech",
    "CodecFormat",
    "CodecLM",
    "Conjoined",
    "Expandable",
    "Extended",
    "FastSpeech",
    "Field",
    "HasTorchForm",
    "NamedReference",
    "NaturalSpeech2",
    "PreviousClips",
    "Random",
    "Randoms",
    "Recipe",
    "Row",
    "Rows",
    "Rule",
    "SameSpeaker",
    "SameSpeakerByLength",
    "SimilarClips",
    "Spans",
    "Spec",
    "Template",
    "TextToSpeech",
    "TorchForm",
    "Vocoder",
    "WaveGrad",
    "batch_by_size",
    "check_options",
    "codes_to_snac",
    "eligible",
    "length_mask",
    "pcm_dtype",
    "snac_to_codes",
    "strings_at",
    "text_rules",
    "widened",
]
