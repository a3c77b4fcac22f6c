"""A corpus's records as turns: which can be one, how long each is, and its tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data import Corpus, InputError, OptionError
from jaxtts_data.recipes import ArrayInfo, Rule, Template, eligible, text_rules
from jaxtts_data.text import Tokens
from jaxtts_data.transforms import Tokenize

from .formats import Checkpoint, Needed
from .layouts import Contents, Layout, Turns
from .vocabulary import Vocabulary

NO_IDS = np.zeros(0, np.int32)


@dataclass(frozen=True, kw_only=True)
class TurnMaker:
    """Makes turns of texts' ids and stored codes. Training and generating both use it.

    Attributes:
        tokenizer: That of the sequence's text, if it has one.
    """

    tokenizer: Any
    template: Template | None
    checkpoint: Checkpoint
    vocabulary: Vocabulary

    @cached_property
    def unwanted(self) -> tuple[int, int]:
        """How many tokens go from each end of a text, since the format adds them itself."""
        if not self.checkpoint.adds_own_marks:
            return 0, 0
        added, ids = self.encode("a", "en").tolist(), self.checkpoint.ids
        return int((added[0],) == ids.before_text), int((added[-1],) == ids.before_speech)

    def encode(self, text: str, language: str) -> np.ndarray:
        if self.tokenizer is None:
            return NO_IDS
        return np.asarray(self._tokenize.map({"text": text, "language": language})["tokens"])

    def texts(self, encoded: Sequence[np.ndarray], layout: Layout) -> list[np.ndarray]:
        head, tail = self.unwanted
        if head or tail:
            encoded = [ids[head : len(ids) - tail] for ids in encoded]
        return self.vocabulary.text_ids(encoded, layout)

    def turns(
        self, layout: Layout, encoded: Sequence[np.ndarray], codes: Sequence[np.ndarray], given: Any
    ) -> Turns:
        """`given` is how many first frames of each, or of all, are not predicted."""
        kept = [self.checkpoint.frames(each) for each in codes]
        joined = _joined(kept, layout.codebooks, layout.codebook_size)
        frames = np.array([each.shape[-1] for each in kept])
        given = np.minimum(given, frames // 2)
        return layout.turns(Contents(self.texts(encoded, layout), joined, frames, given))

    @cached_property
    def _tokenize(self) -> Tokenize:
        return Tokenize(self.tokenizer)


class Clips:
    """The turns of one corpus.

    Attributes:
        rules: Those that keep a record from being a turn.
        lengths: The most positions that each one's turn takes.
    """

    def __init__(self, corpus: Corpus, maker: TurnMaker, array: str) -> None:
        self.corpus, self.maker, self.array = corpus, maker, array
        codebooks, odd = _codebooks_of(corpus, array, maker.vocabulary.codebooks, maker.checkpoint)
        self.layout, self.frames = maker.vocabulary.layout_for(codebooks), corpus.lengths(array)
        self.text, self.text_tokens = None, np.zeros_like(self.frames)
        self.rules = [odd, Rule("no_frames", self.frames == 0, f"whose {array!r} is empty")]
        if maker.tokenizer is not None:
            self.text, rules = self.transcripts(maker.tokenizer)
            self.text_tokens = np.maximum(self.text.lengths - sum(maker.unwanted), 0)
            self.rules += rules
        self.lengths = self.layout.lengths(self.text_tokens, self.frames)

    @cached_property
    def usable(self) -> np.ndarray:
        return eligible("CodecLM", self.corpus, self.rules, [self.array])[0]

    def transcripts(self, tokenizer: Any) -> tuple[Tokens, list[Rule]]:
        """The ids of the texts in their template, and the rules that they must meet."""
        template, checkpoint = self.maker.template, self.maker.checkpoint
        tokens = Tokens(self.corpus, tokenizer, template or "text")
        needs, usual = [], checkpoint.defaults.get("template")
        if checkpoint.needed and (template and template.pattern) == usual:
            needs.append(checkpoint.needed)
        for name in sorted({*(template.names if template else ())} - {"text"}):
            fix = 'Add it with `jaxtts-data edit`, or pass a template without it, such as "{text}".'
            needs.append(
                Needed(name, r"\S", f"no_{name}", f"without {name!r} for the template", fix)
            )
        rules = []
        for column, pattern, reason, why, fix in needs:
            cells = self.corpus.column(column).cast(pa.string()).fill_null("")
            rules.append(
                Rule(reason, ~np.asarray(pc.match_substring_regex(cells, pattern)), why, fix)
            )
        return tokens, rules + text_rules(tokens, column=template or "text")

    def turns(self, positions: np.ndarray, codes: Sequence[np.ndarray], given: Any = 0) -> Turns:
        texts = [NO_IDS] * len(codes) if self.text is None else self.text.take(positions)
        return self.maker.turns(self.layout, texts, codes, given)


def _codebooks_of(
    corpus: Corpus, name: str, wanted: int | None, checkpoint: Checkpoint
) -> tuple[int, Rule]:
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
    if checkpoint.codec:
        codec, due = checkpoint.codec
        rates = [rate for rate in array.frame_rates if rate and abs(rate / due - 1) > 0.01]
        if rates or stored != wanted:
            raise OptionError(
                f"The format needs the {wanted} codebooks of {codec}, at {due:.1f} frames a "
                f"second. {name!r} has {stored}{f', at {rates[0]:.1f}' if rates else ''}. "
                "Store that codec's codes, and name them in array=."
            )
    if (wanted or 0) > stored:
        raise OptionError(f"codebooks={wanted} is more than the {stored} of {name!r}.")
    return wanted or stored, odd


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
