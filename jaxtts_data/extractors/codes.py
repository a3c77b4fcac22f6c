"""The tokens of a neural audio codec."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import check_types, positive
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.extractors import pretrained
from jaxtts_data.extractors.contract import Extraction, Failure, Record

_CLASSES = {"encodec": "EncodecModel", "dac": "DacModel", "mimi": "MimiModel"}


@dataclass(frozen=True, kw_only=True)
class Codes:
    """Codec tokens from EnCodec, DAC or Mimi, of shape `(codebooks, frames)`.

    Each clip is resampled to the codec's rate and encoded alone, since padding changes tokens.

    Attributes:
        model: The codec's name on the Hugging Face Hub, or its folder.
        codebooks: How many codebooks to keep, from the coarsest. By default, all of them.
        name: The name of the array.
        max_seconds: Longer clips are left out, since a codec's memory grows with the length.
    """

    model: str = "facebook/encodec_24khz"
    codebooks: int | None = None
    name: str = "code"
    max_seconds: float = 120.0

    def __post_init__(self) -> None:
        check_types(self)
        positive("max_seconds", self.max_seconds)
        pretrained.check_model_option(self)

    def extraction(self, corpus: Corpus) -> Extraction:
        codec = find_codec(self.model)
        codebooks = self.codebooks or codec.codebooks
        if codebooks > codec.codebooks:
            raise OptionError(
                f"{self.model} has {codec.codebooks} codebooks, so codebooks cannot be {codebooks}."
            )

        def result(network: Any, audio: Array) -> Record | Failure:
            if (seconds := len(audio) / codec.sample_rate) > self.max_seconds:
                return Failure(
                    "too_long",
                    f"It lasts {seconds:.1f} s, and max_seconds is {self.max_seconds:g}. Cut it "
                    "with `jaxtts-data segment`, or raise max_seconds.",
                )
            return {self.name: codec.encode(network, audio, codebooks)}

        return Extraction(
            reads=["audio"],
            arrays=[self.name],
            load=codec.load,
            extract=lambda network, records: [result(network, r["audio"]) for r in records],
            sample_rate=codec.sample_rate,
            frame_rate=codec.frame_rate,
            model=codec.model.identity,
        )


@dataclass(frozen=True)
class Codec:
    """What the three kinds of codec have in common.

    Attributes:
        hop: The samples in a frame.
        codebooks: The most that it can give.
    """

    model: pretrained.Pretrained
    sample_rate: int
    hop: int
    codebooks: int

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.hop

    def load(self, device: str) -> Any:
        return self.model.network(_CLASSES[self.model.model_type], device)

    def encode(self, network: Any, audio: Array, codebooks: int) -> Array:
        """One clip's codes. A last frame that is not full counts as one."""
        import torch

        config, kind = network.config, self.model.model_type
        if kind == "dac":  # Its feature extractor does this. The others pad inside the model.
            audio = np.pad(audio, (0, -len(audio) % self.hop))
        with pretrained.repeatably():
            samples = torch.tensor(audio, device=network.device)[None, None]
            # Each codebook refines those before it, so the first few do not depend on the rest.
            if kind == "encodec":
                count = network.quantizer.get_num_quantizers_for_bandwidth
                enough = min(b for b in config.target_bandwidths if count(b) >= codebooks)
                codes = network.encode(samples, bandwidth=enough).audio_codes[0, 0]
            elif kind == "dac":
                codes = network.encode(samples, n_quantizers=codebooks).audio_codes[0]
            else:
                enough = max(codebooks, config.num_semantic_quantizers)
                codes = network.encode(samples, num_quantizers=enough).audio_codes[0]
        dtype = np.int16 if config.codebook_size <= 2**15 else np.int32
        return np.ascontiguousarray(codes[:codebooks].cpu().numpy(), dtype)


def find_codec(name: str) -> Codec:
    model = pretrained.find(
        name, types=_CLASSES, wanted="an EnCodec, DAC or Mimi model", extra="codes"
    )
    config = model.config()
    if model.model_type == "dac":
        hop = math.prod(config.downsampling_ratios)
        return Codec(model, config.sampling_rate, hop, config.n_codebooks)
    if config.audio_channels != 1 or (
        model.model_type == "encodec" and (config.normalize or config.chunk_length_s)
    ):
        raise OptionError(
            f"{name} takes stereo, or encodes in chunks or with a scale, so one array of codes "
            "cannot hold a clip. Use a mono codec, such as facebook/encodec_24khz."
        )
    hop = config.hop_length if model.model_type == "encodec" else config.frame_size
    return Codec(model, config.sampling_rate, hop, config.num_quantizers)
