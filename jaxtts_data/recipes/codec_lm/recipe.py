"""Language models over codec tokens, such as Orpheus, Fish Speech, Parler-TTS and CosyVoice 2."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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
    SameSpeakerByLength,
    Spec,
    TorchForm,
    check_options,
    eligible,
    length_mask,
    text_rules,
)
from jaxtts_data.text import Tokenizer, Tokens
from jaxtts_data.transforms import Tokenize

from .layouts import Contents, OneTokenLayout, Turns
from .vocabulary import FRAMES, ONE_TOKEN, Ids, Vocabulary, as_ids, size_of

# The options that only some layouts have.
_LAYOUTS_OF = {
    "delays": ("delayed",),
    "interleave": ("interleaved",),
    **dict.fromkeys(("code_offset", "pad_token"), ONE_TOKEN),
    **dict.fromkeys(("frame_token", "code_start", "code_end", "code_pad"), FRAMES),
}
_IGNORED_LABEL = -100
_NO_IDS = np.zeros(0, np.int32)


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
        layout: "flat" is the text, and then each frame's codes in turn. "interleaved" takes turns
            between text and frames. In "stacked" a position holds a token and a whole frame, and
            in "delayed" each codebook is some positions late.
        array: The stored codes, of shape (codebooks, frames) or (frames,).
        codebooks: How many to use, from the first. By default, all that are stored.
        codebook_size: How many codes a codebook has.
        delays: How late each codebook is. By default, codebook k is k positions late.
        interleave: The text tokens and the frames of a block. By default 5 and 15.
        prompt: "speaker" puts another clip of the speaker first, with its text, and adds
            `prompt_lengths`. "start" takes up to half of the clip's own frames out of the loss.
        max_prompt_frames: The longest prompt of either kind.
        prompt_choices: How many clips a record draws its prompt from. Fewer leave less padding.
        description: A column with a second text, which gives `description`, (B, description)
            int32, and `description_lengths`.
        description_tokenizer: By default, `tokenizer`.
        text_loss: Whether the text and the tokens around it are predicted too.
        text_vocab_size: How many ids the tokenizer has, if it does not say. Special tokens and
            codes that are not given ids get those that follow.
        text_offset: Is added to the text's ids.
        before_text, before_speech, after_speech: Special tokens, each one id or several.
        code_offset: If flat or interleaved, the id of the first codebook's code 0, which the
            other codebooks follow. Or one such id for each codebook.
        pad_token: If flat or interleaved, what padding holds. By default 0, as in the others.
        frame_token: If stacked or delayed, the token beside each frame.
        code_start, code_end, code_pad: If stacked or delayed, what a codebook holds before its
            codes, right after them, and elsewhere. By default, `codebook_size` plus 2, 0 and 1.
        max_tokens: Longer examples are excluded.
        frame_rate: Frames a second, for shares in seconds, if the corpus does not say.
        token_multiple: Buckets' widths are multiples of this.
        train: With False, a record always gets the same prompt.
    """

    tokenizer: Tokenizer | Any | None = None
    layout: Literal["flat", "stacked", "delayed", "interleaved"] = "flat"
    array: str = "code"
    codebooks: int | None = None
    codebook_size: int = 1024
    delays: Sequence[int] | None = None
    interleave: Sequence[int] | None = None
    prompt: Literal["speaker", "start"] | None = None
    max_prompt_frames: int | None = None
    prompt_choices: int = 4
    description: str | None = None
    description_tokenizer: Tokenizer | Any | None = None
    text_loss: bool = False
    text_vocab_size: int | None = None
    text_offset: int = 0
    before_text: Ids = ()
    before_speech: Ids | None = None
    after_speech: Ids | None = None
    code_offset: Ids | None = None
    pad_token: int | None = None
    frame_token: int | None = None
    code_start: int | None = None
    code_end: int | None = None
    code_pad: int | None = None
    max_tokens: int | None = None
    frame_rate: float | None = None
    token_multiple: int = 8
    train: bool = True

    def __post_init__(self) -> None:
        check_options(self, may_be_zero=["text_offset", *_LAYOUTS_OF], above_zero=["frame_rate"])
        for name in ("before_text", "before_speech", "after_speech", "delays", "interleave"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, as_ids(name, value, int(name == "interleave")))
                if name != "before_text" and not getattr(self, name):
                    raise OptionError(f"{name} is empty. Give it a number, or leave it out.")
        if self.code_offset is not None:
            object.__setattr__(self, "code_offset", as_ids("code_offset", self.code_offset))
        self._check_combination()
        self._vocabulary.layout_for(None)

    def _check_combination(self) -> None:
        for name, layouts in _LAYOUTS_OF.items():
            if getattr(self, name) is not None and self.layout not in layouts:
                raise OptionError(
                    f"{name} is for the layout {' or '.join(map(repr, layouts))}, not "
                    f"{self.layout!r}. Leave it out, or change the layout."
                )
        if self.interleave is not None and len(self.interleave) != 2:
            raise OptionError(f"interleave must be (text tokens, frames), not {self.interleave}.")
        if self.layout == "interleaved" and self.tokenizer is None:
            raise OptionError('layout="interleaved" needs a text to interleave. Pass a tokenizer.')
        if self.max_prompt_frames and not self.prompt:
            raise OptionError('max_prompt_frames needs prompt="speaker" or prompt="start".')
        if self.description is None and self.description_tokenizer is not None:
            raise OptionError("description_tokenizer needs description, the name of a column.")
        if self.description is not None and self._describer is None:
            raise OptionError("description needs a tokenizer. Pass description_tokenizer.")

    @property
    def vocab_size(self) -> int:
        """How many ids a model needs for `tokens`, or if stacked or delayed for its column 0."""
        return self._vocabulary.size

    @property
    def code_vocab_size(self) -> int:
        """How many ids a model needs for each codebook's column, if stacked or delayed."""
        if self.layout in ONE_TOKEN:
            raise OptionError(f"The layout {self.layout!r} has one vocabulary. Use vocab_size.")
        return max(self.codebook_size - 1, *self._vocabulary.code_marks.values()) + 1

    def to_tokens(
        self, text: str, codes: ArrayLike | None = None, language: str = ""
    ) -> np.ndarray:
        """A text and its codes as they are in a batch. Without codes, what a model goes on from.

        For a prompt from the same speaker, join the two: the prompt's with codes, then the text's.
        """
        if not isinstance(text, str):
            raise InputError(f"text must be one string, not {text!r:.80}. Call this once for each.")
        vocabulary = self._vocabulary
        ids = _NO_IDS
        if self.tokenizer is not None:
            ids = Tokenize(self.tokenizer).map({"text": text, "language": language})["tokens"]
        if codes is None:
            columns = vocabulary.count_codebooks("to_tokens") if self.layout in FRAMES else None
            layout = vocabulary.layout_for(columns)
            return layout.start(*vocabulary.text_ids([ids], layout))
        given = np.atleast_2d(codes)
        if given.ndim != 2 or given.dtype.kind not in "iu" or len(given) < (self.codebooks or 1):
            raise InputError(
                f"codes must be integers of shape ({self.codebooks or 'codebooks'}, frames), not "
                f"{given.dtype} of shape {given.shape}."
            )
        layout = vocabulary.layout_for(codebooks := self.codebooks or len(given))
        joined = _joined([given], codebooks, self.codebook_size)
        texts, frames = vocabulary.text_ids([ids], layout), np.array(given.shape[1:])
        return np.array(layout.turns(Contents(texts, joined, frames, 0 * frames)).tokens[0])

    def to_codes(self, tokens: ArrayLike) -> np.ndarray:
        """The codes in one example's tokens, as int32 of shape (codebooks, frames).

        The tokens may start with the text, or after it. They are read up to the end of the first
        speech, so leave out a prompt's. A last frame that lacks some of its codes is dropped.
        """
        given = np.asarray(tokens)
        if given.size and given.dtype.kind not in "iu":
            raise InputError(f"tokens must be integers, not {given.dtype}. Sample them first.")
        if self.layout in FRAMES and given.ndim != 2:
            raise InputError(
                f"Pass one example's tokens, of shape (n, 1 + codebooks), not {given.shape}."
            )
        in_columns = max(given.shape[1] - 1, 1) if self.layout in FRAMES else None
        codebooks = self._vocabulary.count_codebooks("to_codes", in_columns)
        return self._vocabulary.layout_for(codebooks).codes(given.astype(np.int64))

    @property
    def columns_read(self) -> tuple[str, ...]:
        texts = ["text"] * (self.tokenizer is not None) + [*filter(None, [self.description])]
        return ("speaker", "language", *texts)

    def spec(self, corpus: Corpus) -> Spec:
        codebooks, odd = _codebooks_of(corpus, self.array, self.codebooks)
        layout, frames = self._vocabulary.layout_for(codebooks), corpus.lengths(self.array)
        text = None if self.tokenizer is None else Tokens(corpus, self.tokenizer)
        text_tokens = np.zeros_like(frames) if text is None else text.lengths
        exclude = [odd, Rule("no_frames", frames == 0, f"whose {self.array!r} is empty")]
        exclude += [] if text is None else text_rules(text)
        count, lengths = [], layout.lengths(text_tokens, frames)
        if isinstance(layout, OneTokenLayout) and layout.ratio:
            why = "laid out flat, since they have too few frames for their text"
            fast = layout.is_too_fast(text_tokens, frames)
            count.append(Rule("not_interleaved", fast, why, "Change interleave."))

        prompts, typical = None, None
        if self.prompt == "speaker":
            usable, _ = eligible("CodecLM", corpus, exclude, [self.array])
            usable &= frames <= (self.max_prompt_frames or np.inf)
            prompts = SameSpeakerByLength(corpus, usable, lengths, self.prompt_choices)
            lengths, typical = lengths + prompts.longest, lengths + prompts.typical
            why = "with no other clip of their speaker to take as a prompt"
            count.append(Rule("no_prompt", prompts.longest == 0, why))
        if self.max_tokens is not None:
            exclude.append(Rule.too_many_tokens(lengths, "max_tokens", self.max_tokens))
        described = None
        if self.description is not None:
            described = Tokens(corpus, self._describer, self.description)
            exclude += _description_rules(described, self.description)
        ids = {key: corpus.column(key).to_numpy() for key in ("speaker_id", "language_id")}

        def turns(positions: np.ndarray, codes: Sequence[np.ndarray], given: np.ndarray) -> Turns:
            texts = [_NO_IDS] * len(codes) if text is None else text.take(positions)
            joined = _joined(codes, codebooks, self.codebook_size)
            own_frames = np.array([each.shape[-1] for each in codes])
            return layout.turns(
                Contents(self._vocabulary.text_ids(texts, layout), joined, own_frames, given)
            )

        @AllRows
        def example(rows: Rows) -> dict[str, Any]:
            columns: dict[str, Any] = {key: values[rows.positions] for key, values in ids.items()}
            own = rows.spans(self.array)
            made = turns(rows.positions, own.read(), self._given_frames(rows, own.lengths))
            if prompts:
                drawn = prompts.draw(rows)
                # A row without a prompt gets its own record here, and does not use it.
                spans, found = rows.others(drawn, name=self.array)
                before = turns(np.where(found, drawn, rows.positions), spans.read(), 0 * drawn)
                for row in np.flatnonzero(found).tolist():
                    made.put_before(row, before.tokens[row])
                columns["prompt_lengths"] = np.array([*map(len, before.tokens)]) * found
            if described:
                columns["description"] = described.take(rows.positions)
            return columns | {"tokens": made.tokens, "loss_mask": made.loss_masks}

        shape = ("tokens",) if self.layout in ONE_TOKEN else ("tokens", 1 + codebooks)
        axes = {"tokens": Axis(lengths, self.token_multiple, typical=typical)}
        fields = {
            "tokens": Field(shape, "int32", pad=self.pad_token or 0, lengths="tokens_lengths"),
            "loss_mask": Field(shape, "bool", filler=False),
            **dict.fromkeys([*ids, *(["prompt_lengths"] if prompts else [])], Field((), "int32")),
        }
        if described:
            axes["description"] = Axis(described.lengths, self.token_multiple)
            fields["description"] = Field(("description",), "int32", lengths="description_lengths")
        token_ids = [tokens and tokens.fingerprint for tokens in (text, described)]
        return Spec(
            axes=axes,
            example=example,
            fields=fields,
            arrays=[self.array],
            exclude=exclude,
            count=count,
            seconds=_seconds_of(corpus, self.array, self.frame_rate),
            depends_on={
                "speaker and language ids": tuple(ids.values()),
                "tokenizer": (*token_ids, self._vocabulary.first_free),
            },
        )

    def expand(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A compact batch of this recipe is the ordinary one."""
        return dict(batch)

    def torch_form(self, corpus: Corpus) -> TorchForm:
        """Adds `input_ids` and `labels`, and to unpacked rows `attention_mask`.

        The labels are not shifted, since the models of `transformers` do that themselves.
        """

        def extras(batch: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            tokens = batch["tokens"].astype(np.int64)
            labels = np.where(batch["loss_mask"], tokens, _IGNORED_LABEL)
            if "tokens_segment_ids" in batch:  # With a mask, transformers would ignore the packing.
                return {"input_ids": tokens, "labels": labels}
            real = length_mask(batch["tokens_lengths"], tokens.shape[1]).astype(np.int64)
            return {"input_ids": tokens, "labels": labels, "attention_mask": real}

        return TorchForm(extras=extras)

    @property
    def _describer(self) -> Any:
        return self.tokenizer if self.description_tokenizer is None else self.description_tokenizer

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        size = self.text_vocab_size or (0 if self.tokenizer is None else size_of(self.tokenizer))
        options = {each.name: getattr(self, each.name) for each in dataclasses.fields(Vocabulary)}
        options["text_vocab_size"] = size
        return Vocabulary(**options)

    def _given_frames(self, rows: Rows, frames: np.ndarray) -> np.ndarray:
        """How many of each row's first frames are its prompt."""
        if self.prompt != "start":
            return np.zeros_like(frames)
        most = np.minimum(frames // 2, self.max_prompt_frames or 2**31)
        return rows.random.integers(most, endpoint=True)


def _description_rules(tokens: Tokens, column: str) -> list[Rule]:
    blank, *others = text_rules(tokens, column=column)
    fix = "Add it with `jaxtts-data edit`, or leave description out."
    return [Rule("no_description", blank.mask, f"without {column!r}", fix)] + [
        replace(rule, reason=f"{rule.reason}_in_description", why=f"{rule.why}, in {column!r}")
        for rule in others
    ]


def _codebooks_of(corpus: Corpus, name: str, wanted: int | None) -> tuple[int, Rule]:
    """How many codebooks to use, and the records whose codes have another shape."""
    fix = "Name the codes in array=, or run: jaxtts-data compute CORPUS codes"
    array = ArrayInfo(corpus, name, fix)
    shape, odd = array.padded_shape(-1, "frames")
    if array.dtype.kind not in "iu" or len(shape) > 2:
        raise OptionError(
            f"{name!r} holds {array.dtype} on {len(shape)} axes. CodecLM needs integers, "
            "of shape (codebooks, frames) or (frames,). Name such an array in array=."
        )
    if len(shape) == 2 and array.varying_axes() == [0]:
        raise OptionError(
            f"{name!r} differs in length on its first axis, and CodecLM needs the frames on the "
            "last. Store it transposed, as (codebooks, frames)."
        )
    stored = shape[0] if isinstance(shape[0], int) else 1
    if (wanted or 0) > stored:
        raise OptionError(f"codebooks={wanted} is more than the {stored} of {name!r}.")
    return wanted or stored, odd


def _seconds_of(corpus: Corpus, name: str, frame_rate: float | None) -> np.ndarray | None:
    """The durations, in which a record without audio gets that of its frames, if that is known."""
    computed = ArrayInfo(corpus, name).frame_rates
    rate = frame_rate or (computed[0] if len(computed) == 1 else None)
    if not (rate := rate or corpus.metadata.get("frame_rate")):
        return None
    durations = corpus.column("duration").to_numpy()
    return np.where(durations > 0, durations, corpus.lengths(name) / rate)


def _joined(stored: Sequence[np.ndarray], codebooks: int, codebook_size: int) -> np.ndarray:
    """Some records' codes end to end, as int32. One that is out of range would be another's id."""
    codes = np.atleast_2d(np.concatenate(stored, axis=-1))[:codebooks]
    lowest, highest = codes.min(initial=0), codes.max(initial=0)
    if lowest < 0 or highest >= codebook_size:
        raise InputError(
            f"There is a code {lowest if lowest < 0 else highest}, and codebook_size="
            f"{codebook_size} allows 0 to {codebook_size - 1}. Pass the codec's own codebook_size."
        )
    return codes.astype(np.int32)
