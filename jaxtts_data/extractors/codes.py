"""The tokens of a neural audio codec."""

import contextlib
import math
from collections.abc import Iterator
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
# EnCodec mirrors a clip's start. In one that is shorter than this, the mirror may reach its end.
_LEAST_SECONDS_IN_A_BATCH = 0.25


@dataclass(frozen=True, kw_only=True)
class Codes:
    """Codec tokens from EnCodec, DAC or Mimi, of shape `(codebooks, frames)`.

    Each clip is resampled to the codec's rate. In a batch, the padding reaches none of its frames.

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

        def too_long(audio: Array) -> Failure | None:
            if (seconds := len(audio) / codec.sample_rate) <= self.max_seconds:
                return None
            return Failure(
                "too_long",
                f"It lasts {seconds:.1f} s, and max_seconds is {self.max_seconds:g}. Cut it "
                "with `jaxtts-data segment`, or raise max_seconds.",
            )

        def extract(network: Any, records: list[Record]) -> list[Record | Failure]:
            clips = [record["audio"] for record in records]
            codes = iter(codec.encode(network, [c for c in clips if not too_long(c)], codebooks))
            return [too_long(clip) or {self.name: next(codes)} for clip in clips]

        return Extraction(
            reads=["audio"],
            arrays=[self.name],
            load=codec.load,
            extract=extract,
            sample_rate=codec.sample_rate,
            frame_rate=codec.frame_rate,
            model=codec.model.identity,
            batch_records=256,
            pads=True,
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

    def encode(self, network: Any, clips: list[Array], codebooks: int) -> list[Array]:
        """Each clip's own codes. A last frame that is not full counts as one."""
        if self.model.model_type == "dac":  # Its feature extractor does this.
            clips = [np.pad(clip, (0, -len(clip) % self.hop)) for clip in clips]
        lengths, layers = [len(clip) for clip in clips], _layers_that_pad(network)
        shortest = min(lengths, default=0) / self.sample_rate
        if len(clips) == 1 or not layers or shortest < _LEAST_SECONDS_IN_A_BATCH:
            return [self._codes(network, clip[None], codebooks)[0] for clip in clips]
        frames = [math.ceil(length / self.hop) for length in lengths]
        width = max(frames) * self.hop
        rows = np.stack([np.pad(clip, (0, width - len(clip))) for clip in clips])
        with _padding_each_row(layers, lengths, width):
            codes = self._codes(network, rows, codebooks)
        return [row[:, :count].copy() for row, count in zip(codes, frames, strict=True)]

    def _codes(self, network: Any, rows: Array, codebooks: int) -> Array:
        import torch

        config, kind = network.config, self.model.model_type
        with pretrained.repeatably():
            samples = torch.tensor(rows, device=network.device)[:, None]
            # Each codebook refines those before it, so the first few do not depend on the rest.
            if kind == "encodec":
                count = network.quantizer.get_num_quantizers_for_bandwidth
                enough = min(b for b in config.target_bandwidths if count(b) >= codebooks)
                codes = network.encode(samples, bandwidth=enough).audio_codes[0]
            elif kind == "dac":
                codes = network.encode(samples, n_quantizers=codebooks).audio_codes
            else:
                enough = max(codebooks, config.num_semantic_quantizers)
                codes = network.encode(samples, num_quantizers=enough).audio_codes
        dtype = np.int16 if config.codebook_size <= 2**15 else np.int32
        return np.ascontiguousarray(codes[:, :codebooks].cpu().numpy(), dtype)


def _layers_that_pad(network: Any) -> list[Any]:
    """The layers that read past a clip's end. Empty for a codec whose clips must go alone."""
    import torch

    config, layers = network.config, list(network.modules())
    if config.model_type == "dac":
        return [each for each in layers if isinstance(each, torch.nn.Conv1d) and each.padding[0]]
    if not config.use_causal_conv or any(isinstance(each, torch.nn.GroupNorm) for each in layers):
        return []
    return [each for each in layers if hasattr(each, "pad_mode") and each.conv.stride[0] > 1]


@contextlib.contextmanager
def _padding_each_row(layers: list[Any], lengths: list[int], width: int) -> Iterator[None]:
    """Makes each layer see after a row's end what it would pad that clip with, were it alone.

    Zeros after the audio are not enough: the layers before have made them into other values.
    """
    import torch

    def pad(layer: Any, inputs: tuple[Any, ...]) -> None:
        for row, length in zip(inputs[0], lengths, strict=True):
            end = math.ceil(length * row.shape[1] / width)
            if isinstance(layer, torch.nn.Conv1d):
                row[:, end:] = 0
            elif more := -end % layer.conv.stride[0]:  # A causal layer only fills its last stride.
                last = row[:, end - more - 1 : end]
                padded = torch.nn.functional.pad(last, (0, more), layer.pad_mode)
                row[:, end : end + more] = padded[:, -more:]

    with contextlib.ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(pad))
        yield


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
