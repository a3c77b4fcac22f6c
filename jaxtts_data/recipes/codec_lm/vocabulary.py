"""The ids of a codec language model: the user's where they are given, and else the next free."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tokenizers

from jaxtts_data import InputError, OptionError

from .formats import Ids
from .layouts import FrameLayout, Layout, Marks, OneTokenLayout, cut

# The layouts in which a position holds one token, and those in which it holds a whole frame.
ONE_TOKEN, FRAMES = ("flat", "interleaved"), ("stacked", "delayed")


def vocabulary_of(tokenizer: Any) -> dict[str, int]:
    """The id of each token of a Hugging Face tokenizer, those that were added to it included."""
    if isinstance(tokenizer, tokenizers.Tokenizer) and hasattr(tokenizer, "compile"):
        tokenizer = tokenizer.compile()  # From 1.0, `tokenizers` shows its vocabulary only then.
    return dict(tokenizer.get_vocab()) if hasattr(tokenizer, "get_vocab") else {}


def size_of(tokenizer: Any) -> int | None:
    """How many ids a tokenizer has, if it says."""
    if known := vocabulary_of(tokenizer):  # The `vocab_size` of transformers leaves out added ids.
        return int(max(known.values())) + 1
    size = getattr(tokenizer, "vocab_size", None)
    size = size() if callable(size) else size
    return None if size is None else int(size)


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """Gives every token its id, and so makes the layout. See `CodecLM` and `CodecFormat`."""

    layout: str
    codebooks: int | None
    codebook_size: int
    delays: Sequence[int] | None
    interleave: Sequence[int] | None
    text_loss: bool
    text_vocab_size: int | None
    text_offset: int
    before_text: Ids
    before_speech: Ids | None
    after_speech: Ids | None
    code_offset: Ids | None
    pad_token: int | None
    frame_token: int | None
    code_start: int | None
    code_end: int | None
    code_pad: int | None

    @property
    def first_free(self) -> int | None:
        """The first id after the text's, if the tokenizer's size is known."""
        return None if self.text_vocab_size is None else self.text_offset + self.text_vocab_size

    @property
    def size(self) -> int:
        """How many ids a model needs for the tokens, or if stacked or delayed for column 0."""
        layout = self.layout_for(
            self.count_codebooks("vocab_size") if self.layout in ONE_TOKEN else None
        )
        if self.first_free is None:
            raise OptionError(
                "The tokenizer does not say how many ids it has. "
                "Pass format=CodecFormat(text_vocab_size=...)."
            )
        if isinstance(layout, FrameLayout):
            last = layout.frame_token
        else:
            last = max(layout.offsets.max() + self.codebook_size - 1, self.pad_token or 0)
        return max(self.first_free, int(last) + 1, int(layout.marks.all().max()) + 1)

    @property
    def _offsets_given(self) -> int:
        """The number of codebooks, if `code_offset` has an id for each of several, or else 0."""
        given = 0 if self.code_offset is None else np.size(self.code_offset)
        return given if given > 1 else 0

    @property
    def code_marks(self) -> dict[str, int]:
        given = {name: getattr(self, name) for name in ("code_end", "code_pad", "code_start")}
        return {
            name: self.codebook_size + number if value is None else value
            for number, (name, value) in enumerate(given.items())
        }

    def count_codebooks(self, needed_by: str, otherwise: int | None = None) -> int:
        if known := self.codebooks or len(self.delays or ()) or self._offsets_given or otherwise:
            return known
        raise OptionError(
            f"{needed_by} needs the number of codebooks. Pass CodecLM(codebooks=...)."
        )

    def layout_for(self, codebooks: int | None) -> Layout:
        """`codebooks` may be None for a use that does not depend on them."""
        codebooks = codebooks or self.count_codebooks("", 1)
        for name, given in ("delays", len(self.delays or ())), ("code_offset", self._offsets_given):
            if given not in (0, codebooks):
                raise OptionError(
                    f"{name} has {given} numbers, and there are {codebooks} codebooks. Give one "
                    f"for each, or pass codebooks={given}."
                )
        marks = Marks(
            before_text=np.array(self.before_text, np.int32),
            before_speech=self._given_or_free("before_speech", 0),
            after_speech=self._given_or_free("after_speech", 1),
        )
        shared: dict[str, Any] = {
            "marks": marks,
            "codebook_size": self.codebook_size,
            "text_loss": self.text_loss,
        }
        layout: Layout
        if self.layout in FRAMES:
            late = range(codebooks) if self.layout == "delayed" else [0] * codebooks
            frame_token = int(self._given_or_free("frame_token", 2)[0])
            shared |= self.code_marks
            layout = FrameLayout(
                **shared, delays=(*(self.delays or late),), frame_token=frame_token
            )
        else:
            offsets = self._given_or_free("code_offset", 2)
            if len(offsets) == 1:
                offsets = offsets + self.codebook_size * np.arange(codebooks, dtype=np.int32)
            text, frames = self.interleave or (5, 15)
            ratio = (text, frames) if self.layout == "interleaved" else None
            layout = OneTokenLayout(**shared, offsets=offsets, ratio=ratio, pad=self.pad_token or 0)
        if len(clash := marks.all()[layout.is_speech(marks.all())]):
            raise OptionError(
                f"The special token {clash[0]} is also an id of speech. Change it, or "
                f"{self._speech_option}."
            )
        return layout

    @property
    def _speech_option(self) -> str:
        return "code_offset" if self.layout in ONE_TOKEN else "frame_token"

    def text_ids(self, texts: Sequence[np.ndarray], layout: Layout) -> list[np.ndarray]:
        """The texts plus `text_offset`. None may hold an id that is also one of speech."""
        joined = np.concatenate(texts) + self.text_offset
        if self.first_free is not None and joined.max(initial=-1) >= self.first_free:
            raise InputError(
                f"The text has the id {joined.max() - self.text_offset}, and the tokenizer should "
                f"have only {self.first_free - self.text_offset}. Pass its true text_vocab_size."
            )
        if (clash := layout.is_speech(joined)).any():
            raise InputError(
                f"The text has the id {joined[clash][0]}, which is also one of speech. Change "
                f"text_offset or {self._speech_option}."
            )
        return cut(joined, np.array([*map(len, texts)])) if self.text_offset else list(texts)

    def _given_or_free(self, name: str, number: int) -> np.ndarray:
        """The ids that the option `name` gives, or else the free id of that number."""
        if (given := getattr(self, name)) is not None:
            return np.array(given, np.int32, ndmin=1)
        if self.first_free is None:
            raise OptionError(
                "The tokenizer does not say how many ids it has, so CodecLM cannot tell which are "
                f"free. Pass format=CodecFormat(text_vocab_size=...), or give it {name}."
            )
        return np.array([self.first_free + number], np.int32)
