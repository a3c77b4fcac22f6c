"""CapSpeech's non-autoregressive dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data import Corpus, OptionError
from jaxtts_data.recipes import (
    AllRows,
    ArrayInfo,
    Axis,
    Field,
    Rows,
    Rule,
    Spec,
    TorchForm,
    check_options,
    pcm_dtype,
    widened,
)
from jaxtts_data.transforms import NormalizePeak

_ARRAYS = ("audio", "phone_id", "t5")
_FIX = (
    "CapSpeech needs it. Convert the source with --format capspeech, or compute it from the audio: "
    "jaxtts-data compute CORPUS --for capspeech"
)
_HOP = 256
_TAGS = "clap/"
_COMPUTE_TAGS = "Run `jaxtts-data compute CORPUS tags`."


@dataclass(frozen=True, kw_only=True)
class CapSpeech:
    """Phones, audio, a caption's T5 vectors, and a sound tag's CLAP vector.

    A batch of B rows holds:

        x    (B, phones) int32, padded with -1   x_lens     (B,) int32
        y    (B, 1, samples) float32             y_lens     (B,) float32, in seconds
        c    (B, caption, 1024) float32          y_samples  (B,) int32
        tag  (B, 512) float32                    c_lens     (B,) int32

    In every bucket `x` is narrower than `samples // 256`, as the model needs.

    Attributes:
        norm_audio: Whether to scale each clip's peak to 1.
        sample_multiple, phone_multiple, caption_multiple: Buckets' widths are multiples of these.
        any_phones: Whether to accept phones that were made for NaturalSpeech2.
        train: Nothing here is random, so evaluation gets the same examples.
    """

    sr: int = 24000
    text_pad_token: int = -1
    audio_pad_token: float = 0.0
    norm_audio: bool = False
    sample_multiple: int = 1024
    phone_multiple: int = 8
    caption_multiple: int = 8
    any_phones: bool = field(default=False, compare=False)
    train: bool = True

    columns_read = ("tag",)

    def __post_init__(self) -> None:
        check_options(self, may_be_negative=("text_pad_token", "audio_pad_token"))

    def spec(self, corpus: Corpus) -> Spec:
        if _has_aligned_phones(corpus) and not self.any_phones:
            raise OptionError(
                "These phones are NaturalSpeech2's, with pauses and without <BLK> or punctuation. "
                "For CapSpeech's own, run `jaxtts-data compute CORPUS --for capspeech --overwrite` "
                "on a copy of the corpus. To go on with a run on these, pass any_phones=True."
            )
        stored = {name: ArrayInfo(corpus, name, _FIX) for name in _ARRAYS}
        tags = {k.removeprefix(_TAGS): v for k, v in corpus.shared.items() if k.startswith(_TAGS)}
        names = _tag_names(corpus)
        if names is None or len({vector.shape for vector in tags.values()}) != 1:
            raise OptionError(
                f"CapSpeech needs a `tag` field, and shared arrays '{_TAGS}<tag>' of one shape. "
                f"{_COMPUTE_TAGS} Or convert the corpus's source with --format capspeech."
            )
        # Ids from two vocabularies must not mix: this raises if concatenated corpora disagree.
        vocabulary = corpus.metadata.get("phone_vocabulary")
        samples, phones = corpus.lengths(sample_rate=self.sr), corpus.lengths("phone_id")
        caption = corpus.lengths("t5", axis=0)
        caption_shape, odd_captions = stored["t5"].padded_shape(0, "caption", rank=2)
        tagged = np.asarray(pc.is_in(names, pa.array(tags, pa.string())))
        used = sorted(names.filter(tagged).unique().to_pylist())
        changed, halves = self.norm_audio or self.audio_pad_token, stored["t5"].dtype == np.float16
        tag_of = pc.index_in(names, pa.array(tags, pa.string())).fill_null(0).to_numpy()
        vectors = np.stack(list(tags.values()))

        @AllRows
        def example(rows: Rows) -> dict[str, Any]:
            spans = {name: rows.spans(name) for name in _ARRAYS}
            seconds = spans["audio"].lengths / self.sr
            return {**spans, "tag": vectors[tag_of[rows.positions]], "y_lens": seconds}

        def text_width(widths: Mapping[str, int]) -> int:
            return min(widths["phones"], widths["samples"] // _HOP - 1)

        return Spec(
            axes={
                # The model puts the tag before the phones, and needs a frame for each.
                "samples": Axis(
                    np.maximum(samples, (phones + 1) * _HOP),
                    self.sample_multiple,
                    per_second=self.sr,
                    typical=samples,
                    frames=lambda width: width // _HOP,
                ),
                "phones": Axis(phones, self.phone_multiple),
                "caption": Axis(caption, self.caption_multiple),
            },
            example=example,
            fields={
                "x": Field(
                    (text_width,),
                    "int32",
                    pad=self.text_pad_token,
                    lengths="x_lens",
                    source="phone_id",
                ),
                "y": Field(
                    (1, "samples"),
                    pad=self.audio_pad_token,
                    lengths="y_samples",
                    audio=True,
                    source="audio",
                    compact_dtype=None if changed else pcm_dtype(corpus, self.sr),
                ),
                "y_lens": Field(),
                "c": Field(
                    caption_shape,
                    lengths="c_lens",
                    source="t5",
                    compact_dtype="float16" if halves else None,
                ),
                "tag": Field(next(iter(tags.values())).shape),
            },
            arrays=_ARRAYS,
            exclude=[
                odd_captions,
                Rule("empty", (phones == 0) | (caption == 0), "without phones or a caption"),
                Rule("unknown_tag", ~tagged, "whose tag has no vector", _COMPUTE_TAGS),
                Rule(
                    "too_many_phones",
                    samples <= phones * _HOP,
                    f"with no more frames of {_HOP} samples than phones",
                    "Their transcripts are probably not those of their audio.",
                ),
            ],
            sample_rate=self.sr,
            pcm=True,
            prepare=NormalizePeak(1.0).map if self.norm_audio else None,
            depends_on={
                "tags": (used, *(tags[tag] for tag in used)),
                "vocabulary": (vocabulary,),
            },
        )

    def expand(self, batch: Mapping[str, Any]) -> dict[str, jax.Array]:
        """The ordinary batch from a compact one. Call it in the jitted step."""
        return widened(batch, audio=["y"], arrays=["c"])

    def torch_form(self, corpus: Corpus) -> TorchForm:
        """The model needs a frame of audio for each phone, and one for the tag before them."""
        return TorchForm(least_widths=lambda longest: {"y": (longest["x"] + 1) * _HOP})


def _has_aligned_phones(corpus: Corpus) -> bool:
    """Whether they come from `compute alignment`, or from Amphion, which has no vocabulary."""
    if made := corpus.computed.get("phone_id"):
        return made.extractor == "alignment"
    return "durations" in corpus.arrays and "phone_vocabulary" not in corpus.metadata


def _tag_names(corpus: Corpus) -> pa.ChunkedArray | None:
    """Each record's tag. The `tags` extractor notes which one stands in for a missing tag."""
    default = corpus.metadata.get("default_tag")
    if "tag" not in corpus.columns:
        return pa.chunked_array([pa.repeat(default, len(corpus))]) if default else None
    names = corpus.column("tag").cast(pa.string())
    return pc.if_else(pc.equal(names.fill_null(""), ""), default, names) if default else names
