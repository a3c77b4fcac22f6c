"""A general recipe, for models such as VITS and Matcha."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtts_data import Corpus, OptionError
from jaxtts_data.features import Mel
from jaxtts_data.recipes import (
    AllRows,
    ArrayInfo,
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

_Parts = tuple[dict[str, Axis], dict[str, Field], list[Rule]]


@dataclass(frozen=True, kw_only=True)
class TextToSpeech:
    """Whole records: tokens, audio, ids, a mel and stored arrays, each padded on its own axis.

    A batch of B rows holds `speaker_id` and `language_id`, (B,) int32, and those of these that are
    asked for. Each padded one comes with `<key>_lengths`, (B,) int32.

        tokens  (B, tokens) int32          mel      (B, num_mels, frames) float32
        audio   (B, samples) float32       linear   (B, fft_size // 2 + 1, frames) float32
        <array> (B, ...) int32, float32 or bool

    Attributes:
        tokenizer: Ours, Hugging Face's or your own. Without one there are no `tokens`, and records
            need no text.
        sample_rate: By default the mel's, or else the corpus's own.
        return_audio: By default, whether the corpus has any. If neither it nor a mel is wanted,
            records need none.
        mel: Made in the loader. It is quicker to call it on the device, in the step.
        arrays: Stored arrays' names. Each is padded along the axis on which records differ. A
            mapping gives that axis instead, or None for an array of fixed shape.
        pad_values: What to pad `tokens`, `mel` or an array with, by key, instead of 0.
        min_seconds, max_seconds, max_tokens: Limits, with both ends included.
        frame_rate: Without audio, the first padded array's frames a second. `batch_seconds` and
            the limits in seconds need it.
        sample_multiple, token_multiple, array_multiple: Buckets' widths are multiples of these.
        train: False gives a record the same `segment` every time.
        blank_id: An id to put before, between and after the tokens. `max_tokens` counts those too.
            With a mel, records with more tokens than frames are left out, since no monotonic
            alignment fits them.
        return_linear: Whether to add `linear`, the mel's spectrogram before its filters.
        segment: The samples in a random slice for a waveform decoder, in whole hops of the mel. It
            adds `segment`, (B, segment) float32, and its first frame, `segment_start`, (B,) int32.
    """

    tokenizer: Tokenizer | Any | None = None
    sample_rate: int | None = None
    return_audio: bool | None = None
    mel: Mel | None = None
    arrays: Sequence[str] | Mapping[str, int | None] = ()
    pad_values: Mapping[str, float] = field(default_factory=dict)
    min_seconds: float | None = None
    max_seconds: float | None = None
    max_tokens: int | None = None
    frame_rate: float | None = None
    sample_multiple: int = 1024
    token_multiple: int = 8
    array_multiple: int = 8
    train: bool = True
    blank_id: int | None = None
    return_linear: bool = False
    segment: int | None = None

    def __post_init__(self) -> None:
        check_options(self, above_zero=["max_seconds", "frame_rate"], may_be_zero=["blank_id"])
        if isinstance(self.arrays, str):
            object.__setattr__(self, "arrays", (self.arrays,))
        for name in ("max_tokens", "blank_id"):
            if self.tokenizer is None and getattr(self, name) is not None:
                raise OptionError(f"{name} needs a tokenizer. Pass one, or drop {name}.")
        for name in ("return_linear", "segment"):
            if self.mel is None and getattr(self, name):
                raise OptionError(f"{name} needs a mel for its frames, such as Mel.vits().")
        if self.mel and self.segment and self.segment % self.mel.hop_length:
            raise OptionError(
                f"segment={self.segment} must be a multiple of the mel's hop_length, "
                f"{self.mel.hop_length}. It counts samples."
            )
        if self.mel and self.sample_rate not in (None, self.mel.sample_rate):
            raise OptionError(
                f"sample_rate={self.sample_rate} differs from the mel's {self.mel.sample_rate}. "
                "Leave sample_rate out, or change the mel."
            )
        made = {
            "audio",
            "samples",
            *self._spectrograms(),
            *["tokens"] * (self.tokenizer is not None),
        }
        sliced = {"segment", "segment_start"} if self.segment else set()
        if clash := (made | sliced).intersection(self.arrays):
            raise OptionError(f"arrays has {min(clash)!r}, a name that the recipe uses. Remove it.")
        if unknown := self.pad_values.keys() - (made - {"samples"}) - set(self.arrays):
            raise OptionError(f"pad_values has {min(unknown)!r}, which the batch does not.")

    def _spectrograms(self) -> dict[str, Callable[..., Any]]:
        if self.mel is None:
            return {}
        return {"mel": self.mel} | ({"linear": self.mel.linear} if self.return_linear else {})

    def with_blanks(self, ids: Sequence[int] | np.ndarray) -> np.ndarray:
        """A text's ids as a row of `tokens` holds them, for new text."""
        if self.blank_id is None:
            return np.asarray(ids)
        spaced = np.full(2 * len(ids) + 1, self.blank_id, np.int32)
        spaced[1::2] = ids
        return spaced

    @property
    def columns_read(self) -> tuple[str, ...]:
        return ("speaker", "language", *["text"] * (self.tokenizer is not None))

    def spec(self, corpus: Corpus) -> Spec:
        return_audio = "audio" in corpus.arrays if self.return_audio is None else self.return_audio
        rate = self._rate(corpus) if return_audio or self.mel else None
        tokens = None if self.tokenizer is None else Tokens(corpus, self.tokenizer)
        if not set(self.arrays) <= corpus.computed.keys():
            # Your own array may rely on any metadata. This raises if joined corpora disagree.
            _ = corpus.metadata
        parts = [self._audio(corpus, rate, return_audio)] if rate else []
        parts += [self._array(corpus, name, timed=not rate) for name in self.arrays]
        parts += [] if tokens is None else [self._tokens(corpus, tokens)]
        if not parts:
            raise OptionError(
                "TextToSpeech would load nothing. Pass a tokenizer, or name some of the corpus's "
                f"arrays in arrays=: it has {list(corpus.arrays)}."
            )
        axes = {name: axis for part in parts for name, axis in part[0].items()}
        axes = axes or {"records": Axis(np.ones(len(corpus), int), width=1)}
        fields = {key: made for part in parts for key, made in part[1].items()}
        ids = {key: corpus.column(key).to_numpy() for key in ("speaker_id", "language_id")}
        stored = [*(["audio"] if rate else []), *self.arrays]

        @AllRows
        def example(rows: Rows) -> dict[str, Any]:
            columns: dict[str, Any] = {name: rows.spans(name) for name in stored}
            if tokens is not None:
                columns["tokens"] = list(map(self.with_blanks, tokens.take(rows.positions)))
            if self.mel and self.segment:
                audio, hop = columns["audio"], self.mel.hop_length
                last = np.maximum(audio.lengths - self.segment, 0) // hop
                columns["segment_start"] = starts = rows.random.integers(last, endpoint=True)
                columns["segment"] = audio.crop(starts * hop, self.segment, pad=True)
            return columns | {key: values[rows.positions] for key, values in ids.items()}

        depends_on: dict[str, Any] = {"speaker and language ids": tuple(ids.values())}
        return Spec(
            axes=axes,
            example=example,
            fields=fields | dict.fromkeys(ids, Field((), "int32")),
            arrays=stored,
            exclude=[rule for part in parts for rule in part[2]] + self._limits(axes),
            sample_rate=rate,
            pcm=True,
            depends_on=depends_on | ({} if tokens is None else {"tokenizer": tokens.fingerprint}),
        )

    def expand(self, batch: Mapping[str, Any]) -> dict[str, jax.Array]:
        """The ordinary batch from a compact one. Call it in the jitted step."""
        full = widened(
            batch, audio=["audio", *["segment"] * bool(self.segment)], arrays=self.arrays
        )
        if self.mel and "audio" in full:
            frames = self.mel.frames(full["audio_lengths"])
            for key, make in self._spectrograms().items():
                made = make(full["audio"], full["audio_lengths"])
                mask = length_mask(frames, made.shape[-1])
                full[key] = jnp.where(mask[:, None], made, self.pad_values.get(key, 0))
                full[f"{key}_lengths"] = frames
        return full

    def _rate(self, corpus: Corpus) -> int:
        if rate := self.mel.sample_rate if self.mel else self.sample_rate:
            return rate
        rates = sorted(corpus.whole.sample_rates)
        if len(rates) != 1:
            listed = ", ".join(map(str, rates))
            found = f"audio at {listed} Hz. Pass sample_rate" if rates else "no audio"
            raise OptionError(f"The corpus has {found}.")
        return int(rates[0])

    def _field(self, key: str, shape: tuple[Any, ...], dtype: str, **options: Any) -> Field:
        options.setdefault("lengths", f"{key}_lengths")
        return Field(shape, dtype, pad=self.pad_values.get(key, 0), **options)

    def _audio(self, corpus: Corpus, rate: int, return_audio: bool) -> _Parts:
        samples, fields = corpus.lengths(sample_rate=rate), {}
        if return_audio:
            pcm = None if self.pad_values.get("audio") else pcm_dtype(corpus, rate)
            fields["audio"] = self._field(
                "audio", ("samples",), "float32", audio=True, compact_dtype=pcm
            )
        exclude = []
        if mel := self.mel:
            heights = {"mel": mel.num_mels, "linear": mel.fft_size // 2 + 1}
            for key, make in self._spectrograms().items():
                fields[key] = self._field(
                    key,
                    (heights[key], lambda widths: mel.frames(widths["samples"])),
                    "float32",
                    source=lambda record, make=make: make(record["audio"]),
                    derived=return_audio,
                )
            exclude.append(Rule("no_frames", mel.frames(samples) < 1, "shorter than a mel frame"))
        if self.segment:
            pcm = pcm_dtype(corpus, rate)
            fields["segment"] = Field((self.segment,), audio=True, compact_dtype=pcm)
            fields["segment_start"] = Field((), "int32")
            why = f"shorter than segment={self.segment}"
            exclude.append(Rule("no_segment", samples < self.segment, why, "Lower segment."))
        return {"samples": Axis(samples, self.sample_multiple, per_second=rate)}, fields, exclude

    def _array(self, corpus: Corpus, name: str, timed: bool) -> _Parts:
        stored, axes = ArrayInfo(corpus, name), {}
        varying = [self.arrays[name]] if isinstance(self.arrays, Mapping) else stored.varying_axes()
        if len(varying) > 1:
            raise OptionError(
                f"The array {name!r} varies along the axes {varying}, and one alone can be padded. "
                f"Choose it, as in arrays={{{name!r}: -1}}: records that differ elsewhere are "
                "left out."
            )
        axis = varying[0] if varying else None
        shape, odd = stored.padded_shape(axis, name)
        if axis is not None:
            rate = self.frame_rate if timed else None
            axes[name] = Axis(corpus.lengths(name, axis=axis), self.array_multiple, rate)
        pad = self.pad_values.get(name, 0)
        with np.errstate(invalid="ignore", over="ignore"):
            holds_pad = np.array(pad).astype(stored.dtype).item() == pad
        made = self._field(
            name,
            shape,
            stored.batch_dtype,
            lengths=None if axis is None else f"{name}_lengths",
            compact_dtype=stored.dtype if stored.dtype.itemsize < 4 and holds_pad else None,
        )
        return axes, {name: made}, [odd]

    def _tokens(self, corpus: Corpus, tokens: Tokens) -> _Parts:
        exclude, lengths = text_rules(tokens), tokens.lengths
        if self.blank_id is not None:
            lengths = 2 * lengths.astype(np.int64) + 1
            if self.mel:
                frames = self.mel.frames(corpus.lengths(sample_rate=self.mel.sample_rate))
                why, fix = "with more tokens and blanks than frames", "Check their texts."
                exclude.append(Rule("too_few_frames", frames < lengths, why, fix))
        if self.max_tokens is not None:
            exclude.append(Rule.too_many_tokens(lengths, "max_tokens", self.max_tokens))
        axis = Axis(lengths, self.token_multiple)
        return {"tokens": axis}, {"tokens": self._field("tokens", ("tokens",), "int32")}, exclude

    def _limits(self, axes: Mapping[str, Axis]) -> list[Rule]:
        if self.min_seconds is None and self.max_seconds is None:
            return []
        main = next(iter(axes.values()))
        if main.per_second is None:
            raise OptionError("Without audio, min_seconds and max_seconds need frame_rate.")
        seconds = main.lengths / main.per_second
        return Rule.outside_seconds(seconds, self.min_seconds, self.max_seconds)
