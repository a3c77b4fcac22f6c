"""Language models over codec tokens, such as Orpheus, Parler-TTS, Dia and CSM."""

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxtts_data import Corpus, InputError, OptionError
from jaxtts_data.recipes import (
    AllRows,
    ArrayInfo,
    Axis,
    Field,
    Rows,
    Rule,
    Spec,
    Template,
    TorchForm,
    check_options,
    text_rules,
)
from jaxtts_data.text import Tokenizer, Tokens

from .clips import Clips, TurnMaker
from .formats import READY, Checkpoint, CodecFormat, as_ids
from .layouts import Layout, OneTokenLayout
from .model_inputs import BY_FORMAT, causal
from .prompts import Prompts, dropped, named, of_the_speaker, previous
from .vocabulary import FRAMES, ONE_TOKEN, Vocabulary, size_of, vocabulary_of

# The options that only some layouts have.
_LAYOUTS_OF = {
    "delays": ("delayed",),
    "interleave": ("interleaved",),
    **dict.fromkeys(("code_offset", "pad_token"), ONE_TOKEN),
    **dict.fromkeys(("frame_token", "code_start", "code_end", "code_pad"), FRAMES),
}
_COLUMNS_OF: dict[str | None, tuple[str, ...]] = {
    "reference": ("reference",),
    "previous": ("recording", "start"),
}


@dataclass(frozen=True, kw_only=True)
class CodecLM:
    """A text and its codec tokens as one sequence, with a mask of what is to be predicted.

    A batch of B rows holds `speaker_id` and `language_id`, (B,) int32, and:

        tokens     (B, tokens) int32, or (B, tokens, 1 + codebooks) if stacked or delayed
        loss_mask  bool, of the same shape
        tokens_lengths  (B,) int32

    `loss_mask[t]` says that `tokens[t]` is predicted from those before it. It is False at an
    example's first position, so a shifted loss never crosses from one packed example to the next.

    Attributes:
        tokenizer: Ours, Hugging Face's or your own. Without one the sequence has no text.
        format: "orpheus", "parler", "dia" or "csm" sets all that those checkpoints expect, the
            layout and the codebooks included. For another checkpoint's ids, a `CodecFormat`.
        template: The text, made of labels and fields, such as "{speaker}: {text}".
        layout: "flat" is the text, and then each frame's codes in turn. "interleaved" takes turns
            between text and frames. In "stacked" a position holds a token and a whole frame, and
            in "delayed" each codebook is some positions late.
        array: The stored codes, of shape (codebooks, frames) or (frames,).
        codebooks: How many to use, from the first. By default, all that are stored.
        codebook_size: How many codes a codebook has.
        delays: How late each codebook is. By default, codebook k is k positions late.
        interleave: The text tokens and the frames of a block. By default 5 and 15.
        prompt: Other clips that come first, with their texts, and add `prompt_lengths`: one of the
            "speaker", the one that the field "reference" names, or those "previous" to it in its
            recording. "start" takes up to half of the clip's own frames out of the loss.
        max_prompt_frames: The longest prompt of any kind.
        prompt_choices: How many clips a record draws a "speaker" prompt from. Fewer pad less.
        prompt_turns: The most "previous" clips. There are fewer if `pack` has no room for them.
        drop_prompt: The share of examples that get no prompt, for guidance.
        description: A column with a second text, which gives `description`, (B, description)
            int32, and `description_lengths`.
        description_tokenizer: By default, `tokenizer`.
        drop_description: The share of examples whose description is all zeros, for guidance. It
            adds `description_dropped`, (B,) bool.
        text_loss: Whether the text and the tokens around it are predicted too. By default, only
            in Orpheus's format.
        max_tokens: Longer examples take fewer "previous" clips, or else are excluded.
        frame_rate: Frames a second, for shares in seconds, if the corpus does not say.
        token_multiple: Buckets' widths are multiples of this.
        train: With False, a record always gets the same prompt, and nothing is dropped.
    """

    tokenizer: Tokenizer | Any | None = None
    format: str | CodecFormat | None = field(default=None, metadata={"inline": True})
    template: str | None = None
    layout: Literal["flat", "stacked", "delayed", "interleaved"] = "flat"
    array: str = "code"
    codebooks: int | None = None
    codebook_size: int = 1024
    delays: Sequence[int] | None = None
    interleave: Sequence[int] | None = None
    prompt: Literal["speaker", "reference", "previous", "start"] | None = None
    max_prompt_frames: int | None = None
    prompt_choices: int = 4
    prompt_turns: int = 1
    drop_prompt: float = 0.0
    description: str | None = None
    description_tokenizer: Tokenizer | Any | None = None
    drop_description: float = 0.0
    text_loss: bool | None = None
    max_tokens: int | None = None
    frame_rate: float | None = None
    token_multiple: int = 8
    train: bool = True
    _pack = math.inf

    def __post_init__(self) -> None:
        check_options(self, above_zero=["frame_rate"])
        for name, least in ("delays", 0), ("interleave", 1):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, as_ids(name, value, least))
        self._apply_format()
        self._check_combination()
        self._maker.vocabulary.layout_for(None)

    def _apply_format(self) -> None:
        """Sets the options that a ready format decides, and refuses those that go against it."""
        ready, name = self._checkpoint, f"format={self.format!r}"
        for option, value in {**ready.fixed, **ready.defaults}.items():
            if (given := getattr(self, option)) == getattr(CodecLM, option):
                object.__setattr__(self, option, value)
            elif option in ready.fixed and given != value:
                raise OptionError(f"{name} has {option}={value!r}, not {given!r}. Leave it out.")
        if not self.text_loss and "text_loss" not in ready.defaults:  # One stream, one fingerprint.
            object.__setattr__(self, "text_loss", None)
        if ready.prompts and self.prompt not in ready.prompts:
            raise OptionError(f"{name} has no place for prompt={self.prompt!r}. Leave it out.")
        if isinstance(self.format, str) and self.tokenizer is None:
            raise OptionError(f"{name} needs a tokenizer. Pass the checkpoint's own.")
        if ready.known_token and (vocabulary := vocabulary_of(self.tokenizer)):
            token, due = ready.known_token
            if vocabulary.get(token) != due:
                raise OptionError(
                    f"{name} needs the checkpoint's own tokenizer, in which {token} is {due}. "
                    "For other ids, pass format=CodecFormat(...)."
                )

    def _check_combination(self) -> None:
        options = vars(self) | vars(self._checkpoint.ids)
        for name, layouts in _LAYOUTS_OF.items():
            if options[name] is not None and self.layout not in layouts:
                raise OptionError(
                    f"{name} is for the layout {' or '.join(map(repr, layouts))}, not "
                    f"{self.layout!r}. Leave it out, or change the layout."
                )
        if self.interleave is not None and len(self.interleave) != 2:
            raise OptionError(f"interleave must be (text tokens, frames), not {self.interleave}.")
        if self.layout == "interleaved" and self.tokenizer is None:
            raise OptionError('layout="interleaved" needs a text to interleave. Pass a tokenizer.')
        for name, is_met, needed in [
            ("max_prompt_frames", self.prompt, 'prompt=, such as "speaker"'),
            ("drop_prompt", self.prompt, 'prompt=, such as "speaker"'),
            ("prompt_turns", self.prompt == "previous", 'prompt="previous"'),
            ("description_tokenizer", self.description, "description, the name of a column"),
            ("drop_description", self.description, "description, the name of a column"),
            ("description", self._describer is not None, "a tokenizer. Pass description_tokenizer"),
            ("template", self._reads_text, "a tokenizer"),
        ]:
            if not is_met and options[name] != getattr(CodecLM, name):
                raise OptionError(f"{name} needs {needed}.")
            if name.startswith("drop_") and options[name] > 1:
                raise OptionError(f"{name} is a share from 0 to 1, not {options[name]}.")

    @property
    def vocab_size(self) -> int:
        """How many ids a model needs for `tokens`, or if stacked or delayed for its column 0."""
        return self._maker.vocabulary.size

    @property
    def code_vocab_size(self) -> int:
        """How many ids a model needs for each codebook's column, if stacked or delayed."""
        if self.layout in ONE_TOKEN:
            raise OptionError(f"The layout {self.layout!r} has one vocabulary. Use vocab_size.")
        return max(self.codebook_size - 1, *self._maker.vocabulary.code_marks.values()) + 1

    def to_tokens(
        self, text: str, codes: ArrayLike | None = None, language: str = "", **fields: Any
    ) -> np.ndarray:
        """A text and its codes as they are in a batch. Without codes, what a model goes on from.

        For a prompt of other clips, join them: each one's tokens with codes, and then the text's.

        Args:
            fields: What else the template names, such as `speaker="tara"`.
        """
        if not isinstance(text, str):
            raise InputError(f"text must be one string, not {text!r:.80}. Call this once for each.")
        maker, vocabulary = self._maker, self._maker.vocabulary
        ids = maker.encode(self._filled({"text": text, "language": language}, fields), language)
        if codes is None:
            columns = vocabulary.count_codebooks("to_tokens") if self.layout in FRAMES else None
            layout = vocabulary.layout_for(columns)
            return layout.start(*maker.texts([ids], layout))
        given = np.atleast_2d(codes)
        if given.ndim != 2 or given.dtype.kind not in "iu" or len(given) < (self.codebooks or 1):
            raise InputError(
                f"codes must be integers of shape ({self.codebooks or 'codebooks'}, frames), not "
                f"{given.dtype} of shape {given.shape}."
            )
        layout = vocabulary.layout_for(self.codebooks or len(given))
        return np.array(maker.turns(layout, [ids], [given], 0).tokens[0])

    def to_codes(self, tokens: ArrayLike) -> np.ndarray:
        """The codes of the last speech in one row, as int32 of shape (codebooks, frames).

        The row may start with padding, a prompt and the text, or after them. A last frame that
        lacks some of its codes is dropped.

        Raises:
            InputError: if an id has no place where it stands in the speech.
        """
        layout, given = self._generated(tokens, "to_codes")
        return layout.codes(given)

    def next_ids(self, tokens: ArrayLike) -> np.ndarray | list[np.ndarray]:
        """The ids that may follow one row's tokens. If stacked or delayed, those of each column.

        There are none once the speech is over, nor if interleaved where a block of text is due.
        """
        layout, given = self._generated(tokens, "next_ids")
        return layout.next_ids(given)

    @property
    def columns_read(self) -> tuple[str, ...]:
        template = self._maker.template
        texts = (template.names if template else ("text",)) if self._reads_text else ()
        others = (*filter(None, [self.description]), *_COLUMNS_OF.get(self.prompt, ()))
        return tuple(dict.fromkeys(("speaker", "language", *texts, *others)))

    def spec(self, corpus: Corpus) -> Spec:
        clips = Clips(corpus, self._maker, self.array)
        layout, exclude, lengths = clips.layout, clips.rules, clips.lengths
        typical, count = None, []
        if isinstance(layout, OneTokenLayout) and layout.ratio:
            why = "laid out flat, since they have too few frames for their text"
            fast = layout.is_too_fast(clips.text_tokens, clips.frames)
            count.append(Rule("not_interleaved", fast, why, "Change interleave."))
        drop_prompt, drop_description = (
            share * self.train for share in (self.drop_prompt, self.drop_description)
        )
        if prompts := self._prompts(clips):
            typical = lengths + prompts.typical * (1 - drop_prompt)
            lengths, exclude = lengths + prompts.longest, [*exclude, *prompts.exclude]
            count.append(Rule("no_prompt", prompts.longest == 0, prompts.why_none))
        if self.max_tokens is not None:
            exclude = [*exclude, Rule.too_many_tokens(lengths, "max_tokens", self.max_tokens)]
        described, description_rules = self._descriptions(clips)
        ids = {key: corpus.column(key).to_numpy() for key in ("speaker_id", "language_id")}

        @AllRows
        def example(rows: Rows) -> dict[str, Any]:
            columns: dict[str, Any] = {key: values[rows.positions] for key, values in ids.items()}
            own, given = rows.spans(self.array), np.zeros((), int)
            if self.prompt == "start":
                most = np.minimum(own.lengths // 2, self.max_prompt_frames or 2**31)
                given = rows.random.integers(most, endpoint=True) * ~dropped(rows, drop_prompt)
            made = clips.turns(rows.positions, own.read(), given)
            if prompts:
                columns["prompt_lengths"] = prompts.put_before(made, rows, drop_prompt, clips)
            if described:
                texts, gone = described.take(rows.positions), dropped(rows, drop_description)
                columns["description"] = [
                    0 * t if g else t for t, g in zip(texts, gone, strict=True)
                ]
                columns |= {"description_dropped": gone} if self.drop_description else {}
            return columns | {"tokens": made.tokens, "loss_mask": made.loss_masks}

        shape = ("tokens",) if self.layout in ONE_TOKEN else ("tokens", 1 + layout.codebooks)
        axes = {"tokens": Axis(lengths, self.token_multiple, typical=typical)}
        pad = self._checkpoint.ids.pad_token or 0
        fields = {
            "tokens": Field(shape, "int32", pad=pad, lengths="tokens_lengths"),
            "loss_mask": Field(shape, "bool", filler=False),
            **dict.fromkeys([*ids, *(["prompt_lengths"] if prompts else [])], Field((), "int32")),
        }
        if described:
            axes["description"] = Axis(described.lengths, self.token_multiple)
            fields["description"] = Field(("description",), "int32", lengths="description_lengths")
        if self.drop_description:
            fields["description_dropped"] = Field((), "bool")
        token_ids = [tokens and tokens.fingerprint for tokens in (clips.text, described)]
        return Spec(
            axes=axes,
            example=example,
            fields=fields,
            arrays=[self.array],
            exclude=[*exclude, *description_rules],
            count=count,
            seconds=_seconds_of(corpus, self.array, self.frame_rate),
            depends_on={
                "speaker and language ids": tuple(ids.values()),
                "tokenizer": (*token_ids, self._maker.vocabulary.first_free),
                **(prompts.depends_on if prompts else {}),
            },
        )

    def expand(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A compact batch of this recipe is the ordinary one."""
        return dict(batch)

    def fitted_to_pack(self, width: int) -> "CodecLM":
        """`Batches` calls this, so that an example takes the "previous" clips that fit a row."""
        if self.prompt != "previous":
            return self
        fitted = copy.copy(self)
        object.__setattr__(fitted, "_pack", width)
        return fitted

    def torch_form(self, corpus: Corpus) -> TorchForm:
        """Adds the arguments of the format's model, or else of a causal one of `transformers`."""
        return TorchForm(extras=BY_FORMAT.get(self.format, causal))

    @property
    def _describer(self) -> Any:
        return self.tokenizer if self.description_tokenizer is None else self.description_tokenizer

    @property
    def _reads_text(self) -> bool:
        return self.tokenizer is not None or self.description == "text"

    @property
    def _checkpoint(self) -> Checkpoint:
        if self.format is None or isinstance(self.format, CodecFormat):
            return Checkpoint(ids=self.format or CodecFormat())
        if not isinstance(self.format, str) or self.format not in READY:
            names = ", ".join(map(repr, READY))
            raise OptionError(f"format must be {names} or a CodecFormat, not {self.format!r}.")
        return READY[self.format]

    @cached_property
    def _maker(self) -> TurnMaker:
        ready = self._checkpoint
        tokenizer = None if ready.text_is_described else self.tokenizer
        size = ready.ids.text_vocab_size or (0 if tokenizer is None else size_of(tokenizer))
        given = vars(self) | vars(ready.ids)
        given |= {"text_vocab_size": size, "text_loss": bool(self.text_loss)}
        options = {each.name: given[each.name] for each in dataclasses.fields(Vocabulary)}
        return TurnMaker(
            tokenizer=tokenizer,
            template=None if self.template is None else Template(self.template),
            checkpoint=ready,
            vocabulary=Vocabulary(**options),
        )

    def _prompts(self, clips: Clips) -> Prompts | None:
        frames = self.max_prompt_frames or math.inf
        if self.prompt == "speaker":
            return of_the_speaker(clips, frames, self.prompt_choices)
        if self.prompt == "previous":
            tokens = min(self.max_tokens or math.inf, self._pack)
            return previous(clips, frames, tokens, self.prompt_turns)
        return named(clips, frames) if self.prompt == "reference" else None

    def _descriptions(self, clips: Clips) -> tuple[Tokens | None, list[Rule]]:
        if self.description is None:
            return None, []
        if self.description == "text" and (self.template or self._checkpoint.text_is_described):
            return clips.transcripts(self._describer)
        tokens = Tokens(clips.corpus, self._describer, self.description)
        return tokens, _description_rules(tokens, self.description)

    def _filled(self, labels: Mapping[str, str], fields: Mapping[str, Any]) -> str:
        """A text in the template."""
        template, values = self._maker.template, {**labels, **fields}
        names = template.names if template else ()
        for name in fields.keys() - {*names}:
            raise InputError(f"{name}= has no place in the text. Name it in the recipe's template.")
        for name in (n for n in names if values.get(n) is None or not str(values[n]).strip()):
            raise InputError(f"The template {self.template!r} needs a {name}. Pass {name}=...")
        return template.fill(values.get) if template else values["text"]

    def _generated(self, tokens: ArrayLike, use: str) -> tuple[Layout, np.ndarray]:
        given = np.asarray(tokens)
        if given.size and given.dtype.kind not in "iu":
            raise InputError(f"tokens must be integers, not {given.dtype}. Sample them first.")
        if self.layout in FRAMES and given.ndim != 2:
            raise InputError(
                f"Pass one example's tokens, of shape (n, 1 + codebooks), not {given.shape}."
            )
        in_columns = max(given.shape[1] - 1, 1) if self.layout in FRAMES else None
        vocabulary = self._maker.vocabulary
        layout = vocabulary.layout_for(vocabulary.count_codebooks(use, in_columns))
        return layout, given.astype(np.int64)


def _description_rules(tokens: Tokens, column: str) -> list[Rule]:
    blank, *others = text_rules(tokens, column=column)
    fix = "Add it with `jaxtts-data edit`, or leave description out."
    return [Rule("no_description", blank.mask, f"without {column!r}", fix)] + [
        replace(rule, reason=f"{rule.reason}_in_description", why=f"{rule.why}, in {column!r}")
        for rule in others
    ]


def _seconds_of(corpus: Corpus, name: str, frame_rate: float | None) -> np.ndarray | None:
    """The durations, in which a record without audio gets that of its frames, if that is known."""
    computed = ArrayInfo(corpus, name).frame_rates
    rate = frame_rate or (computed[0] if len(computed) == 1 else None)
    if not (rate := rate or corpus.metadata.get("frame_rate")):
        return None
    durations = corpus.column("duration").to_numpy()
    return np.where(durations > 0, durations, corpus.lengths(name) / rate)
