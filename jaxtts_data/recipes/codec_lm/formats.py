"""What a checkpoint expects of a sequence: your own ids, or those of a published model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxtts_data import InputError, OptionError
from jaxtts_data.recipes import check_options

Ids = Sequence[int] | int

_INT32 = np.iinfo(np.int32).max
# For each of SNAC's three levels, the lines that hold a frame's codes, in order of time.
_SNAC_LINES = ([0], [1, 4], [2, 3, 5, 6])


def as_ids(name: str, value: Any, least: int = 0) -> tuple[int, ...]:
    """An option that is one number or several, as a tuple."""
    ids = np.ravel(value)
    if ids.size and (ids.dtype.kind not in "iu" or ids.min() < least or ids.max() > _INT32):
        raise OptionError(
            f"{name} must be a whole number from {least} to {_INT32:,}, or several, not {value!r}."
        )
    if not ids.size and name != "before_text":
        raise OptionError(f"{name} is empty. Give it a number, or leave it out.")
    return tuple(ids.tolist())


@dataclass(frozen=True, kw_only=True)
class CodecFormat:
    """The ids of a checkpoint that has no ready format, for `CodecLM(format=...)`.

    Special tokens and codes that are not given ids get those that follow the text's.

    Attributes:
        text_vocab_size: How many ids the tokenizer has, if it does not say.
        text_offset: Is added to the text's ids.
        before_text, before_speech, after_speech: Special tokens, each one id or several. Those
            that the tokenizer itself adds are part of the text.
        code_offset: If flat or interleaved, the id of the first codebook's code 0, which the
            other codebooks follow. Or one such id for each codebook: those with the same one share
            their ids, and otherwise a code that reaches another codebook's ids is an error.
        pad_token: If flat or interleaved, what padding holds. By default 0, as in the others.
        frame_token: If stacked or delayed, the token beside each frame.
        code_start, code_end, code_pad: If stacked or delayed, what a codebook holds before its
            codes, right after them, and elsewhere. By default, `codebook_size` plus 2, 0 and 1.
    """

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

    def __post_init__(self) -> None:
        check_options(self, may_be_zero=vars(self).keys() - {"text_vocab_size"})
        for name in ("before_text", "before_speech", "after_speech", "code_offset"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, as_ids(name, value))


class Needed(NamedTuple):
    """What a column must match if the user gives no template, and the words of its `Rule`."""

    column: str
    pattern: str
    reason: str
    why: str
    fix: str


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """All that a model's format decides.

    Attributes:
        fixed, defaults: Options of `CodecLM`, which users may not change, and which they may.
        codec: The name and the frame rate of the codec that it was trained with.
        known_token: A token and its id, by which the model's tokenizer is told from another.
        prompts: The kinds of prompt that it can train on, if not all.
        text_is_described: Whether an encoder reads the transcript, and the sequence has none.
        adds_own_marks: Whether `ids` has the tokens round a text, so that the tokenizer's go.
        drops_repeats: Whether a frame is left out if its first code is that of the frame before.
    """

    ids: CodecFormat
    fixed: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    codec: tuple[str, float] | None = None
    known_token: tuple[str, int] | None = None
    needed: Needed | None = None
    prompts: Sequence[str | None] | None = None
    text_is_described: bool = False
    adds_own_marks: bool = False
    drops_repeats: bool = False

    def frames(self, codes: np.ndarray) -> np.ndarray:
        """The frames of a clip that the model gets."""
        if not self.drops_repeats:
            return codes
        return codes[:, np.diff(codes[0].astype(np.int64), prepend=-1) != 0]


_DAC = ("descript/dac_44khz", 44100 / 512)
READY = {
    "orpheus": Checkpoint(
        ids=CodecFormat(
            text_vocab_size=128266,
            before_text=128259,
            before_speech=(128009, 128260, 128261, 128257),
            after_speech=(128258, 128262),
            code_offset=128266,
            pad_token=128263,
        ),
        fixed={"layout": "flat", "codebooks": 7, "codebook_size": 4096},
        defaults={"template": "{speaker}: {text}", "text_loss": True},
        codec=("hubertsiuzdak/snac_24khz", 24000 / 2048),
        known_token=("<|eot_id|>", 128009),
        drops_repeats=True,
    ),
    "parler": Checkpoint(
        ids=CodecFormat(code_start=1025, code_end=1024, code_pad=1024),
        fixed={"layout": "delayed", "codebooks": 9, "codebook_size": 1024, "delays": (*range(9),)},
        defaults={"description": "description"},
        codec=_DAC,
        prompts=[None],
    ),
    "dia": Checkpoint(
        ids=CodecFormat(code_start=1026, code_end=1024, code_pad=1025),
        fixed={
            "layout": "delayed",
            "codebooks": 9,
            "codebook_size": 1024,
            "delays": (0, *range(8, 16)),
            "description": "text",
        },
        codec=_DAC,
        known_token=("[S1]", 1),
        needed=Needed(
            "text",
            r"^\s*(\[S[12]\]|$)",
            "no_speaker_tag",
            "whose text does not start with [S1] or [S2]",
            'For clips of one speaker, pass template="[S1] {text}".',
        ),
        prompts=[None, "start"],
        text_is_described=True,
    ),
    "csm": Checkpoint(
        ids=CodecFormat(
            text_vocab_size=128256,
            before_text=128000,
            before_speech=128001,
            frame_token=128002,
            after_speech=128003,
            code_start=2050,
            code_end=0,
            code_pad=2050,
        ),
        fixed={"layout": "stacked", "codebooks": 32, "codebook_size": 2048},
        defaults={"template": "[{speaker}]{text}"},
        codec=("kyutai/mimi", 12.5),
        known_token=("<|end_of_text|>", 128001),
        needed=Needed(
            "speaker",
            r"^\d+$",
            "speaker_not_a_number",
            "whose speaker is not a number, as CSM's are",
            'Pass template="[0]{text}", or name a field with numbers, as in "[{role}]{text}".',
        ),
        adds_own_marks=True,
    ),
}


def snac_to_codes(levels: Sequence[ArrayLike]) -> np.ndarray:
    """What SNAC's `encode` gives for one clip, as the seven lines that Orpheus's format reads."""
    flat = [np.ravel(level) for level in levels]
    sizes = [len(level) for level in flat]
    is_one_clip = all(np.shape(level)[:-1] in ((), (1,)) for level in levels)
    if not sizes or not is_one_clip or sizes != [sizes[0] * len(lines) for lines in _SNAC_LINES]:
        raise InputError(
            "Pass one clip's three levels from snac_24khz, with n, 2n and 4n codes, not shapes "
            f"{[tuple(np.shape(level)) for level in levels]}."
        )
    codes = np.empty((7, sizes[0]), np.int16)
    for level, lines in zip(flat, _SNAC_LINES, strict=True):
        codes[lines] = level.reshape(-1, len(lines)).T
    return codes


def codes_to_snac(codes: ArrayLike) -> list[np.ndarray]:
    """Seven lines as the levels that SNAC's `decode` takes: int64 of (1, n), (1, 2n), (1, 4n)."""
    given = np.asarray(codes)
    if given.ndim != 2 or len(given) != 7:
        raise InputError(f"codes must be of shape (7, frames), not {given.shape}.")
    return [given[lines].T.reshape(1, -1).astype(np.int64) for lines in _SNAC_LINES]
