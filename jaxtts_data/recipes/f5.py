"""The dataset of F5-TTS and E2, with the span that their training step draws."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxtts_data import Corpus, OptionError, RowFlag
from jaxtts_data.features import Mel
from jaxtts_data.recipes import Axis, Field, Row, Rule, Spec, check_options, text_rules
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

        def example(record: dict[str, Any], row: Row) -> dict[str, Any]:
            bands = mel(record["audio"])
            length, ids = bands.shape[1], tokens[row.position]
            # The text fits, unless a transform has shortened the audio.
            text, kept = np.full(length, _PADDING_ID, np.int32), min(len(ids), length)
            text[:kept] = ids[:kept]
            return {
                "mel": bands,
                "text": text,
                "text_lengths": kept,
                "span_mask": self._span(length, row),
                "row_flags": RowFlag.TRUNCATED.value * (kept < len(ids)),
            }

        per_second = mel.sample_rate / mel.hop_length
        return Spec(
            axes={"frames": Axis(frames, self.frame_multiple, per_second=per_second)},
            example=example,
            fields={
                "mel": Field((mel.num_mels, "frames"), lengths="mel_lengths"),
                "text": Field(("frames",), "int32", pad=_PADDING_ID),
                "text_lengths": Field((), "int32"),
                "span_mask": Field(("frames",), "bool", filler=False),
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
            depends_on={"tokenizer": tokens.fingerprint},
        )

    def _span(self, frames: int, row: Row) -> np.ndarray:
        least, most = self.frac_lengths_mask
        length = max(1, int((least + (most - least) * row.random.random()) * frames))
        start = row.random.integers(max(1, frames - length))
        mask = np.zeros(frames, bool)
        mask[start : start + length] = True
        return mask
