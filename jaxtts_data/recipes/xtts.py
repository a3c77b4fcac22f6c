"""Coqui's XTTS dataset."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import check_types, one_of
from jaxtts_data.corpus.corpus import Corpus, corpus_of
from jaxtts_data.recipes import compact
from jaxtts_data.recipes.partners import NamedReference, SameSpeaker
from jaxtts_data.spec import (
    AllRows,
    Axis,
    Columns,
    Field,
    Rows,
    Rule,
    Spec,
    TorchForm,
    eligible,
    own_prompt,
    text_rules,
    too_long,
    too_many_tokens,
)
from jaxtts_data.spec.padding import length_mask
from jaxtts_data.text.tokenizer import AnyTokenizer
from jaxtts_data.text.tokens import Tokens, check_tokenizer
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

    tokenizer: AnyTokenizer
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
        check_tokenizer(self.tokenizer)
        one_of("prompt", self.prompt, ("self", "reference", "speaker"))
        check_types(self)
        self._slice_prompt()

    def _slice_prompt(self) -> SlicePrompt:
        return SlicePrompt(self.min_conditioning_length, self.max_conditioning_length, self.train)

    def spec(self, corpus: Corpus) -> Spec:
        tokens = Tokens(corpus, self.tokenizer)
        samples = corpus.lengths(sample_rate=self.sample_rate)
        exclude = [
            *text_rules(tokens, unknown=tokens.lowest <= 1),
            Rule("too_short", 2 * samples < self.sample_rate, "shorter than 0.5 s"),
            too_long(samples, "max_wav_length", self.max_wav_length, self.sample_rate),
            too_many_tokens(tokens, "max_text_length", self.max_text_length),
        ]
        clips = corpus_of(corpus.view.whole()) if self.prompt == "reference" else corpus
        audio = functools.partial(
            Field, audio=True, compact_dtype=compact.pcm_dtype(clips, self.sample_rate)
        )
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
        count = []
        if self.prompt == "reference":
            if "reference" not in corpus.columns:
                raise OptionError(
                    'prompt="reference" needs a `reference` field, and the corpus has none. '
                    'Convert a manifest with a reference column, or use prompt="speaker".'
                )
            partner = NamedReference(corpus, eligible(corpus, ["audio"], exclude))
            exclude.append(partner.missing)
            depends_on["reference clips"] = partner.fingerprint
        elif self.prompt == "speaker":
            partner = SameSpeaker(corpus, eligible(corpus, ["audio"], exclude))
        if partner:
            fields["cond_is_target"] = Field((), "bool")
            count = [own_prompt(partner.alone)]
        clip, slice_prompt = Clip(), self._slice_prompt()

        @AllRows
        def example(rows: Rows) -> Columns:
            audio = source = clip.on_spans(rows.spans("audio"))
            made: Columns = {"tokens": tokens.take(rows.positions), "audio": audio}
            if partner:
                others, found = partner.spans(rows)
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
            count=count,
            sample_rate=self.sample_rate,
            pcm=True,
            weights="language",
            depends_on=depends_on,
        )

    def expand(self, batch: compact.Arrays) -> dict[str, jax.Array]:
        """The ordinary batch from a compact one. Call it in the jitted step."""
        full = compact.with_float_audio(batch, "wav", "conditioning")
        if self.prompt == "self":
            starts, ends = full["cond_idxs"].T
            width = self.max_conditioning_length
            sliced = compact.slices(full["wav"][:, 0], starts, width)
            prompt = jnp.where(length_mask(ends - starts, width), sliced, 0)
            full |= {"conditioning": prompt[:, None, None], "cond_lens": ends - starts}
        return full

    def torch_form(self, corpus: Corpus) -> TorchForm:
        """Coqui's batch also has each row's tokens without padding, and the clips' names."""

        def unpadded_text(batch: Mapping[str, Array]) -> dict[str, list[Array]]:
            rows = zip(batch["padded_text"], batch["text_lengths"], strict=True)
            return {"text": [row[: lengths.sum()].copy() for row, lengths in rows]}

        def key_set_to_none(asked: str | None) -> str | None:
            one_of("set_to_none", asked, ("cond_lens", "cond_idxs", None))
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
