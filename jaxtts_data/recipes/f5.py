"""The dataset of F5-TTS and E2, with the span that their training step draws."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxtts_data import Corpus, OptionError, RowFlag
from jaxtts_data.features import Mel
from jaxtts_data.recipes import (
    AllRows,
    Axis,
    Field,
    Rows,
    Rule,
    Spec,
    check_options,
    length_mask,
    pcm_dtype,
    text_rules,
    widened,
)
from jaxtts_data.text import Tokenizer, Tokens

_PADDING_ID = -1


@dataclass(frozen=True, kw_only=True)
class F5:
    """A mel, its text, and a span of it to fill in, as F5-TTS and E2 train on.

    A batch of B rows holds:

        mel        (B, num_mels, frames) float32    mel_lengths   (B,) int32
        text       (B, frames) int32                text_lengths  (B,) int32
        span_mask  (B, frames) bool

    These models read a token beside each frame. So an example's text starts at its first frame, and
    is filled up with -1 to its last, in a packed row too.

    A compact batch has `mel_audio` and `mel_audio_lengths` in the place of the mel and its lengths.

    Attributes:
        tokenizer: An `F5Tokenizer` for a released checkpoint, or else any other.
        mel: Vocos's by default. A checkpoint for BigVGAN takes `Mel.capspeech()`.
        frac_lengths_mask: The least and the greatest share of an example that its span covers.
        min_seconds, max_seconds: Limits, with both ends included.
        frame_multiple: Buckets' widths are multiples of this.
        train: False makes a record's span depend on its id alone.
    """

    tokenizer: Tokenizer | Any
    mel: Mel = field(default_factory=Mel.vocos)
    frac_lengths_mask: tuple[float, float] = (0.7, 1.0)
    min_seconds: float = 0.3
    max_seconds: float = 30.0
    frame_multiple: int = 8
    train: bool = True

    def __post_init__(self) -> None:
        check_options(self, above_zero=["max_seconds"])
        shares = self.frac_lengths_mask
        ends = np.asarray(shares)
        if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not 0 < ends[0] <= ends[1] <= 1:
            raise OptionError(
                "frac_lengths_mask must be (least, most), both above 0 and at most 1, such as "
                f"(0.7, 1.0), not {shares!r}."
            )
        object.__setattr__(self, "frac_lengths_mask", tuple(ends.tolist()))

    columns_read = ("text", "language")

    def spec(self, corpus: Corpus) -> Spec:
        mel, tokens = self.mel, Tokens(corpus, self.tokenizer)
        samples = corpus.lengths(sample_rate=mel.sample_rate)
        frames, seconds = mel.frames(samples), samples / mel.sample_rate

        @AllRows
        def example(rows: Rows) -> dict[str, Any]:
            audio = rows.spans("audio")
            lengths, needed = mel.frames(audio.lengths), tokens.lengths[rows.positions]
            # A text fits, unless a transform has shortened its audio.
            kept = np.minimum(needed, lengths)
            return {
                "audio": audio,
                "text": _filled_up(tokens.take(rows.positions), lengths),
                "text_lengths": kept,
                "span_mask": self._span_masks(lengths, rows),
                "row_flags": RowFlag.TRUNCATED.value * (kept < needed),
            }

        per_second = mel.sample_rate / mel.hop_length
        return Spec(
            axes={"frames": Axis(frames, self.frame_multiple, per_second=per_second)},
            example=example,
            fields={
                "mel": Field(
                    (mel.num_mels, "frames"),
                    lengths="mel_lengths",
                    source=lambda example: mel(example["audio"]),
                    derived=True,
                ),
                "text": Field(("frames",), "int32", pad=_PADDING_ID),
                "text_lengths": Field((), "int32"),
                "span_mask": Field(("frames",), "bool", filler=False),
            },
            compact_fields={
                "mel_audio": Field(
                    # A clip may reach up to a hop beyond its frames.
                    (lambda widths: (widths["frames"] + 1) * mel.hop_length,),
                    lengths="mel_audio_lengths",
                    audio=True,
                    source="audio",
                    compact_dtype=pcm_dtype(corpus, mel.sample_rate),
                )
            },
            exclude=[
                *text_rules(tokens),
                *Rule.outside_seconds(seconds, self.min_seconds, self.max_seconds),
                Rule(
                    "too_many_tokens",
                    tokens.lengths > frames,
                    "with more tokens than frames",
                    "Check that their text belongs to their audio.",
                ),
            ],
            sample_rate=mel.sample_rate,
            pcm=True,
            depends_on={"tokenizer": tokens.fingerprint},
        )

    def expand(self, batch: Mapping[str, Any]) -> dict[str, jax.Array]:
        """The ordinary batch from a compact one. Call it in the jitted step."""
        full = widened(batch)
        if "mel" in full:
            return full
        audio, samples = full.pop("mel_audio"), full.pop("mel_audio_lengths")
        bands = self.mel(audio, samples)[..., : full["text"].shape[-1]]
        return full | {"mel": bands, "mel_lengths": self.mel.frames(samples)}

    def _span_masks(self, frames: np.ndarray, rows: Rows) -> list[np.ndarray]:
        least, most = self.frac_lengths_mask
        shares = least + (most - least) * rows.random.random()
        lengths = np.maximum(1, (shares * frames).astype(np.int64))
        starts = rows.random.integers(np.maximum(1, frames - lengths))
        masks = length_mask(starts + lengths, frames.max()) & ~length_mask(starts, frames.max())
        return [mask[:count] for mask, count in zip(masks, frames.tolist(), strict=True)]


def _filled_up(texts: list[np.ndarray], frames: np.ndarray) -> list[np.ndarray]:
    """Each text with an id for each of its frames, so that all fields have one length."""
    rows = np.full((len(texts), frames.max()), _PADDING_ID, np.int32)
    filled = [row[:count] for row, count in zip(rows, frames.tolist(), strict=True)]
    for row, ids in zip(filled, texts, strict=True):
        row[: len(ids)] = ids[: len(row)]
    return filled
