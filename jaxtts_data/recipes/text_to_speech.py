"""A general recipe, for models such as VITS and Matcha."""

from collections.abc import Mapping, Sequence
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
        audio   (B, samples) float32       <array>  (B, ...) int32, float32 or bool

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
        train: Nothing here is random, so evaluation gets the same examples.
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

    def __post_init__(self) -> None:
        check_options(self, above_zero=["max_seconds", "frame_rate"])
        if isinstance(self.arrays, str):
            object.__setattr__(self, "arrays", (self.arrays,))
        if self.tokenizer is None and self.max_tokens is not None:
            raise OptionError("max_tokens needs a tokenizer. Pass one, or drop max_tokens.")
        if self.mel and self.sample_rate not in (None, self.mel.sample_rate):
            raise OptionError(
                f"sample_rate={self.sample_rate} differs from the mel's {self.mel.sample_rate}. "
                "Leave sample_rate out, or change the mel."
            )
        made = {"audio", "samples"} | {key for key in ("tokens", "mel") if self._makes(key)}
        if clash := made.intersection(self.arrays):
            raise OptionError(f"arrays has {min(clash)!r}, a name that the recipe uses. Remove it.")
        if unknown := self.pad_values.keys() - (made - {"samples"}) - set(self.arrays):
            raise OptionError(f"pad_values has {min(unknown)!r}, which the batch does not.")

    def _makes(self, key: str) -> bool:
        return (self.tokenizer if key == "tokens" else self.mel) is not None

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
        parts += [] if tokens is None else [self._tokens(tokens)]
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
                columns["tokens"] = tokens.take(rows.positions)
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
        full = widened(batch, audio=["audio"], arrays=self.arrays)
        if self.mel and "audio" in full:
            mel = self.mel(full["audio"], full["audio_lengths"])
            full["mel_lengths"] = self.mel.frames(full["audio_lengths"])
            mask = length_mask(full["mel_lengths"], mel.shape[-1])
            full["mel"] = jnp.where(mask[:, None], mel, self.pad_values.get("mel", 0))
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
            shape = (mel.num_mels, lambda widths: mel.frames(widths["samples"]))
            fields["mel"] = self._field(
                "mel",
                shape,
                "float32",
                source=lambda record: mel(record["audio"]),
                derived=return_audio,
            )
            exclude.append(Rule("no_frames", mel.frames(samples) < 1, "shorter than a mel frame"))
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

    def _tokens(self, tokens: Tokens) -> _Parts:
        exclude = text_rules(tokens)
        if self.max_tokens is not None:
            exclude.append(Rule.too_many_tokens(tokens.lengths, "max_tokens", self.max_tokens))
        axis = Axis(tokens.lengths, self.token_multiple)
        return {"tokens": axis}, {"tokens": self._field("tokens", ("tokens",), "int32")}, exclude

    def _limits(self, axes: Mapping[str, Axis]) -> list[Rule]:
        if self.min_seconds is None and self.max_seconds is None:
            return []
        main = next(iter(axes.values()))
        if main.per_second is None:
            raise OptionError("Without audio, min_seconds and max_seconds need frame_rate.")
        seconds = main.lengths / main.per_second
        return Rule.outside_seconds(seconds, self.min_seconds, self.max_seconds)
