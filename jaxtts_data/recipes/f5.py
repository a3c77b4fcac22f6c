"""The dataset of F5-TTS and E2, with the span that their training step draws."""

from dataclasses import dataclass, field

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import check_types, positive
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.features.mel import Mel
from jaxtts_data.plan.randomness import Random
from jaxtts_data.spec import (
    Axis,
    Example,
    Field,
    Row,
    RowFlag,
    Rule,
    Spec,
    check_seconds,
    outside_seconds,
    text_rules,
)
from jaxtts_data.text.f5 import PADDING_ID
from jaxtts_data.text.tokenizer import AnyTokenizer, check_tokenizer
from jaxtts_data.text.tokens import Tokens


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

    tokenizer: AnyTokenizer
    mel: Mel = field(default_factory=Mel.vocos)
    frac_lengths_mask: tuple[float, float] = (0.7, 1.0)
    min_seconds: float = 0.3
    max_seconds: float = 30.0
    frame_multiple: int = 8
    train: bool = True

    def __post_init__(self) -> None:
        check_tokenizer(self.tokenizer)
        if not isinstance(self.mel, Mel):
            raise OptionError(f"mel must be such as features.Mel.vocos(), not {self.mel!r}.")
        shares = self.frac_lengths_mask
        is_pair = isinstance(shares, tuple | list) and len(shares) == 2
        ends = [positive("frac_lengths_mask", share) for share in shares] if is_pair else []
        if not ends or not ends[0] <= ends[1] <= 1:
            raise OptionError(
                "frac_lengths_mask must be (least, most), with neither above 1, such as "
                f"(0.7, 1.0), not {shares!r}."
            )
        object.__setattr__(self, "frac_lengths_mask", tuple(ends))
        check_types(self)
        check_seconds(self.min_seconds, self.max_seconds)

    def spec(self, corpus: Corpus) -> Spec:
        mel, tokens = self.mel, Tokens(corpus, self.tokenizer)
        samples = corpus.lengths(sample_rate=mel.sample_rate)
        frames = mel.frames(samples)

        def example(record: Example, row: Row) -> Example:
            bands = mel(record["audio"])
            length, ids = bands.shape[1], tokens[row.position]
            # The text fits, unless a transform has shortened the audio.
            text, kept = np.full(length, PADDING_ID, np.int32), min(len(ids), length)
            text[:kept] = ids[:kept]
            return {
                "mel": bands,
                "text": text,
                "text_lengths": kept,
                "span_mask": self._span(length, row.random),
                "row_flags": RowFlag.TRUNCATED.value * (kept < len(ids)),
            }

        per_second = mel.sample_rate / mel.hop_length
        return Spec(
            axes={"frames": Axis(frames, self.frame_multiple, per_second=per_second)},
            example=example,
            fields={
                "mel": Field((mel.num_mels, "frames"), lengths="mel_lengths"),
                "text": Field(("frames",), "int32", pad=PADDING_ID),
                "text_lengths": Field((), "int32"),
                "span_mask": Field(("frames",), "bool", filler=False),
            },
            exclude=[
                *text_rules(tokens),
                *outside_seconds(samples / mel.sample_rate, self.min_seconds, self.max_seconds),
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

    def _span(self, frames: int, random: Random) -> Array:
        least, most = self.frac_lengths_mask
        length = max(1, int((least + (most - least) * random.random()) * frames))
        start = random.integers(max(1, frames - length))
        mask = np.zeros(frames, bool)
        mask[start : start + length] = True
        return mask
