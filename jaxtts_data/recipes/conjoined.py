"""DL-Art-School's GrandConjoined dataset."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxtts_data import Corpus, DamageError, OptionError, RowFlag
from jaxtts_data.recipes import (
    AllRows,
    Axis,
    Field,
    Rows,
    Rule,
    SimilarClips,
    Spans,
    Spec,
    TorchForm,
    check_options,
    eligible,
    pcm_dtype,
    strings_at,
    text_rules,
    widened,
)
from jaxtts_data.text import Tokenizer, Tokens
from jaxtts_data.transforms import Clip, Crop

_MOST_ATTEMPTS = 16


@dataclass(frozen=True, kw_only=True)
class Conjoined:
    """Paired speech, unpaired speech and unpaired text, in one batch.

    Pass the paired corpus to `Batches`: epochs, weights and `record_id` refer to that one. The
    other two are each gone through in a shuffled order, again and again, so a record's partners
    change. A batch of B rows holds:

        paired_audio        (B, 1, max_paired_audio_length) float32   paired_audio_lengths
        paired_text_tokens  (B, max_paired_text_length) int32         paired_text_lengths
        speech_audio        (B, 1, max_solo_audio_length) float32     speech_lengths
        text_tokens         (B, max_solo_text_length) int32           text_lengths
        speech_record_id, text_record_id   (B,) int32: positions in `speech` and `text`

    `speech_audio_lengths`, the later name of `speech_lengths`, is there too.

    Attributes:
        speech, text: The unpaired corpora. Longer speech is cropped at random. Longer text is
            truncated, and its row is flagged.
        only_paired: Fill the unpaired keys from the pair too, as the original's validation does.
        needs_collate: Whether the pair is padded to buckets instead of to its limits.
        min_paired_audio_length: Shorter pairs are excluded. Later versions of the original use
            13230 (0.6 s).
        num_conditioning_candidates: The number of voice prompts, K. `paired_audio_conditioning` and
            `speech_audio_conditioning` are (B, K, 1, conditioning_length), without the K axis if it
            is 1, each with `_lengths`. They are crops of the clips that a record's `similar` field
            names, or else of the clip itself.
        train: False makes each record's partners and crops depend on its id alone.
    """

    tokenizer: Tokenizer | Any
    speech: Corpus | None = None
    text: Corpus | None = None
    max_paired_audio_length: int
    max_paired_text_length: int
    max_solo_audio_length: int
    max_solo_text_length: int
    min_paired_audio_length: int = 0
    only_paired: bool = False
    needs_collate: bool = False
    num_conditioning_candidates: int = 0
    conditioning_length: int = 44000
    sample_rate: int = 22050
    sample_multiple: int = 1024
    token_multiple: int = 8
    train: bool = True

    def __post_init__(self) -> None:
        check_options(self, may_be_zero=("min_paired_audio_length", "num_conditioning_candidates"))
        for name in ("speech", "text"):
            if not self.only_paired and not isinstance(getattr(self, name), Corpus):
                raise OptionError(
                    f"{name} must be a Corpus of unpaired {name}, not {getattr(self, name)!r}. "
                    "To do without, pass only_paired=True."
                )

    @property
    def columns_read(self) -> tuple[str, ...]:
        return ("text", "language", *["similar"] * bool(self.num_conditioning_candidates))

    def spec(self, corpus: Corpus) -> Spec:
        speech, text = self._unpaired(corpus)
        tokens = Tokens(corpus, self.tokenizer)
        lines = tokens if text is corpus else Tokens(text, self.tokenizer)
        samples = corpus.lengths(sample_rate=self.sample_rate)
        least, most = self.min_paired_audio_length, self.max_paired_audio_length
        exclude = [
            *text_rules(tokens, lowest_id=2),
            Rule("too_short", samples < least, f"shorter than min_paired_audio_length={least}"),
            Rule.too_long(samples, "max_paired_audio_length", most, self.sample_rate),
            Rule.too_many_tokens(
                tokens.lengths, "max_paired_text_length", self.max_paired_text_length
            ),
        ]
        if self.only_paired:
            usable_speech = usable_text = eligible("Conjoined", corpus, exclude)[0]
            count = []
        else:
            usable_speech, no_speech = _usable("speech", speech, [], ["audio"])
            usable_text, no_text = _usable("text", text, text_rules(lines, lowest_id=2), [])
            count = no_speech + no_text
        truncated = usable_text & (lines.lengths > self.max_solo_text_length)
        why = f"cut to max_solo_text_length={self.max_solo_text_length} tokens"
        count.append(Rule("text_truncated", truncated, why, corpus=text))
        clips, texts = np.flatnonzero(usable_speech), np.flatnonzero(usable_text)
        crop = Crop(self.max_solo_audio_length)
        corpora = {"paired": corpus, "speech": speech}
        prompted = corpora if self.num_conditioning_candidates else {}
        similar = {name: SimilarClips(each) for name, each in prompted.items()}

        @AllRows
        def example(rows: Rows) -> dict[str, Any]:
            clip = line = rows.positions
            paired = solo = rows.spans("audio")
            if not self.only_paired:
                clip, solo = _readable(speech, clips, rows.pick("speech", len(clips)), rows)
                line = texts[rows.pick("text", len(texts))]
            cropped = crop.on_spans(solo, rows.random)
            made: dict[str, Any] = {
                "paired_audio": Clip().on_spans(paired),
                "speech_audio": Clip().on_spans(cropped),
                "paired_text_tokens": tokens.take(rows.positions),
                "speech_audio_lengths": cropped.lengths,
                "speech_record_id": clip,
                "text_tokens": [ids[: self.max_solo_text_length] for ids in lines.take(line)],
                "text_record_id": line,
                "row_flags": truncated[line] * RowFlag.TRUNCATED.value,
            }
            own = {"paired": (rows.positions, paired), "speech": (clip, solo)}
            for name in similar:
                made |= self._conditioning(name, similar[name], corpora[name], *own[name], rows)
            return made

        fixed = not self.needs_collate
        return Spec(
            axes={
                "samples": Axis(
                    samples,
                    1 if fixed else self.sample_multiple,
                    per_second=self.sample_rate,
                    width=most if fixed else None,
                ),
                "tokens": Axis(
                    tokens.lengths,
                    1 if fixed else self.token_multiple,
                    width=self.max_paired_text_length if fixed else None,
                ),
            },
            example=example,
            fields=self._fields(corpora),
            exclude=exclude,
            count=count,
            sample_rate=self.sample_rate,
            pcm=True,
            depends_on={
                "tokenizer": tokens.fingerprint,
                "speech corpus": speech,
                "text corpus": lines.fingerprint,
            },
        )

    def expand(self, batch: Mapping[str, Any]) -> dict[str, jax.Array]:
        """The ordinary batch from a compact one. Call it in the jitted step."""
        keys = ("paired_audio", "speech_audio")
        return widened(batch, audio=[*keys, *(f"{key}_conditioning" for key in keys)])

    def _unpaired(self, corpus: Corpus) -> tuple[Corpus, Corpus]:
        if self.only_paired or self.speech is None or self.text is None:
            return corpus, corpus
        return self.speech, self.text

    def _conditioning(
        self,
        name: str,
        similar: SimilarClips,
        corpus: Corpus,
        positions: np.ndarray,
        own: Spans,
        rows: Rows,
    ) -> dict[str, Any]:
        """Crops of the clips that are like those at `positions`, or else of those themselves."""
        count, crop = self.num_conditioning_candidates, Crop(self.conditioning_length)
        pcm = pcm_dtype(corpus, self.sample_rate)
        stacked = np.zeros((len(positions), count, 1, crop.length), pcm or np.float32)
        lengths = np.zeros((len(positions), count), np.int32)
        for candidate in range(count):
            others, found = rows.others(similar.draw(positions, rows), corpus)
            crops = Clip().on_spans(crop.on_spans(others.where(found, own), rows.random))
            lengths[:, candidate] = crops.lengths
            for row, samples in zip(
                stacked, (crops if pcm else crops.scaled(1)).read(), strict=True
            ):
                row[candidate, 0, : len(samples)] = samples
        key, kept = f"{name}_audio_conditioning", 0 if count == 1 else slice(None)
        return {key: stacked[:, kept], f"{key}_lengths": lengths[:, kept]}

    def _fields(self, corpora: dict[str, Corpus]) -> dict[str, Field]:
        audio = {
            name: functools.partial(
                Field, audio=True, compact_dtype=pcm_dtype(corpus, self.sample_rate)
            )
            for name, corpus in corpora.items()
        }
        fields = {
            "paired_audio": audio["paired"]((1, "samples"), lengths="paired_audio_lengths"),
            "paired_text_tokens": Field(("tokens",), "int32", lengths="paired_text_lengths"),
            "speech_audio": audio["speech"](
                (1, self.max_solo_audio_length), lengths="speech_lengths"
            ),
            "speech_audio_lengths": Field((), "int32"),
            "speech_record_id": Field((), "int32", filler=-1),
            "text_tokens": Field((self.max_solo_text_length,), "int32", lengths="text_lengths"),
            "text_record_id": Field((), "int32", filler=-1),
        }
        count = self.num_conditioning_candidates
        leading = (count,) if count > 1 else ()
        for name in ("paired", "speech") if count else ():
            fields[f"{name}_audio_conditioning"] = audio[name](
                (*leading, 1, self.conditioning_length)
            )
            fields[f"{name}_audio_conditioning_lengths"] = Field(leading, "int32")
        return fields

    def torch_form(self, corpus: Corpus) -> TorchForm:
        """DL-Art-School's batch has int32 tokens, and each stream's raw text or name."""
        speech, text = self._unpaired(corpus)
        return TorchForm(
            keep_int32=["paired_text_tokens", "text_tokens"],
            strings={"paired_text": "text", "paired_file": "id"},
            extras=lambda batch: {
                "speech_file": strings_at(speech, "id", batch["speech_record_id"]),
                "text_text": strings_at(text, "text", batch["text_record_id"]),
            },
        )


def _readable(
    speech: Corpus, clips: np.ndarray, drawn: np.ndarray, rows: Rows
) -> tuple[np.ndarray, Spans]:
    """The clips that were drawn. If one is damaged and masked, one from elsewhere in the corpus."""
    for _ in range(_MOST_ATTEMPTS):
        spans, found = rows.others(clips[drawn], speech)
        if found.all():
            return clips[drawn], spans
        drawn = np.where(found, drawn, (drawn + len(clips) // _MOST_ATTEMPTS + 1) % len(clips))
    raise DamageError(f"None of {_MOST_ATTEMPTS} clips of unpaired speech could be read.")


def _usable(
    name: str, corpus: Corpus, exclude: list[Rule], arrays: list[str]
) -> tuple[np.ndarray, list[Rule]]:
    """An unpaired corpus's eligible records, and the rules under which the others are counted."""
    usable, applied = eligible(f"Conjoined's {name}", corpus, exclude, arrays)
    return usable, [
        replace(rule, reason=f"{name}_{rule.reason}", why=f"{rule.why}, left out", corpus=corpus)
        for rule in applied
    ]
