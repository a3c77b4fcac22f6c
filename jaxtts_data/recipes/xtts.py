"""Coqui's XTTS dataset."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxtts_data import Corpus, OptionError
from jaxtts_data.recipes import (
    AllRows,
    Axis,
    Field,
    NamedReference,
    Rows,
    Rule,
    SameSpeaker,
    Spec,
    TorchForm,
    check_options,
    eligible,
    length_mask,
    pcm_dtype,
    text_rules,
    widened,
)
from jaxtts_data.text import Tokenizer, Tokens
from jaxtts_data.transforms import Clip, SlicePrompt


@dataclass(frozen=True, kw_only=True)
class XTTS:
    """Text, audio and a conditioning slice, as Coqui's XTTS trains on.

    A batch of B rows holds:

        padded_text    (B, tokens) int32         text_lengths  (B,) int32
        wav            (B, 1, samples) float32   wav_lengths   (B,) int32
        conditioning   (B, 1, 1, max_conditioning_length) float32
        cond_lens      (B,) int32                cond_idxs     (B, 2) int32

    Attributes:
        tokenizer: Any object with `encode(text, language)`, or a Hugging Face tokenizer. Unless
            it is Hugging Face's, a text that holds id 0 (padding) or 1 (unknown) is excluded.
        prompt: What the conditioning is a slice of: the clip itself ("self"), the record that its
            `reference` field names ("reference"), or another clip of its speaker ("speaker").
            A record without one uses itself, and `cond_is_target`, (B,) bool, says so.
        sample_multiple, token_multiple: Buckets' widths are multiples of these.
        train: False takes a fixed slice from the clip's start, and does not balance languages.
    """

    tokenizer: Tokenizer | Any
    sample_rate: int = 22050
    min_conditioning_length: int = 66150
    max_conditioning_length: int = 132300
    max_wav_length: int = 255995
    max_text_length: int = 200
    prompt: Literal["self", "reference", "speaker"] = "self"
    sample_multiple: int = 1024
    token_multiple: int = 8
    train: bool = True

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def columns_read(self) -> tuple[str, ...]:
        return ("text", "language", *[self.prompt] * (self.prompt != "self"))

    def spec(self, corpus: Corpus) -> Spec:
        tokens = Tokens(corpus, self.tokenizer)
        samples = corpus.lengths(sample_rate=self.sample_rate)
        exclude = [
            *text_rules(tokens, lowest_id=2),
            Rule("too_short", 2 * samples < self.sample_rate, "shorter than 0.5 s"),
            Rule.too_long(samples, "max_wav_length", self.max_wav_length, self.sample_rate),
            Rule.too_many_tokens(tokens.lengths, "max_text_length", self.max_text_length),
        ]
        # A reference may be outside the view.
        clips = corpus.whole if self.prompt == "reference" else None
        pcm = pcm_dtype(clips or corpus, self.sample_rate)
        audio = functools.partial(Field, audio=True, compact_dtype=pcm)
        fields = {
            "padded_text": Field(("tokens",), "int32", lengths="text_lengths", source="tokens"),
            "wav": audio((1, "samples"), lengths="wav_lengths", source="audio"),
            "conditioning": audio(
                (1, 1, self.max_conditioning_length),
                lengths="cond_lens",
                derived=self.prompt == "self",
            ),
            "cond_idxs": Field((2,), "int32"),
        }
        depends_on = {"tokenizer": tokens.fingerprint}
        partner: NamedReference | SameSpeaker | None = None
        if self.prompt == "reference":
            partner = NamedReference(corpus)
            exclude.append(partner.missing)
            depends_on["reference clips"] = partner.fingerprint
        elif self.prompt == "speaker":
            usable, _ = eligible("XTTS", corpus, exclude)
            partner = SameSpeaker(corpus, usable)
        if partner:
            fields["cond_is_target"] = Field((), "bool")
        least, most = self.min_conditioning_length, self.max_conditioning_length
        clip, slice_prompt = Clip(), SlicePrompt(least, most, self.train)

        @AllRows
        def example(rows: Rows) -> dict[str, Any]:
            audio = source = clip.on_spans(rows.spans("audio"))
            made: dict[str, Any] = {"tokens": tokens.take(rows.positions), "audio": audio}
            if partner:
                others, found = rows.others(partner.draw(rows), clips)
                source, made["cond_is_target"] = clip.on_spans(others), ~found
            return made | slice_prompt.on_spans(source, rows.random)

        return Spec(
            axes={
                "samples": Axis(samples, self.sample_multiple, per_second=self.sample_rate),
                "tokens": Axis(tokens.lengths, self.token_multiple),
            },
            example=example,
            fields=fields,
            exclude=exclude,
            count=[partner.alone] if partner else [],
            sample_rate=self.sample_rate,
            pcm=True,
            weights="language",
            depends_on=depends_on,
        )

    def expand(self, batch: Mapping[str, Any]) -> dict[str, jax.Array]:
        """The ordinary batch from a compact one. Call it in the jitted step."""
        full = widened(batch, audio=["wav", "conditioning"])
        if self.prompt == "self":
            starts, ends = full["cond_idxs"].T
            width = self.max_conditioning_length
            sliced = _slices(full["wav"][:, 0], starts, width)
            prompt = jnp.where(length_mask(ends - starts, width), sliced, 0)
            full |= {"conditioning": prompt[:, None, None], "cond_lens": ends - starts}
        return full

    def torch_form(self, corpus: Corpus) -> TorchForm:
        """Coqui's batch also has each row's tokens without padding, and the clips' names."""

        def unpadded_text(batch: Mapping[str, np.ndarray]) -> dict[str, list[np.ndarray]]:
            rows = zip(batch["padded_text"], batch["text_lengths"], strict=True)
            return {"text": [row[: lengths.sum()].copy() for row, lengths in rows]}

        def key_set_to_none(asked: str | None) -> str | None:
            if asked not in ("cond_lens", "cond_idxs", None):
                raise OptionError(
                    f"set_to_none must be 'cond_lens', 'cond_idxs' or None, not {asked!r}."
                )
            if self.prompt == "self":
                return asked
            if asked == "cond_lens":
                raise OptionError(
                    'set_to_none="cond_lens" makes Coqui leave the span cond_idxs out of the '
                    f'target\'s loss, but with prompt="{self.prompt}" that span is in another '
                    'clip. Leave set_to_none out, or use prompt="self".'
                )
            return "cond_idxs"

        return TorchForm(
            keep_int32=["padded_text"],
            strings={"filenames": "id"},
            extras=unpadded_text,
            key_set_to_none=key_set_to_none,
        )


def _slices(rows: jax.Array, starts: jax.Array, width: int) -> jax.Array:
    """`width` values of each row from its own start, with zeros past the row's end."""
    padded = jnp.pad(rows, ((0, 0), (0, width)))
    return jax.vmap(lambda row, start: jax.lax.dynamic_slice(row, (start,), (width,)))(
        padded, starts
    )
